"""Run by test_servers.py, against SeaweedFS on loopback."""

import io
import itertools
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from robot_files import robot
from torch.utils.data import DataLoader

from trajlake.cli import SAMPLE
from trajlake.ingest import Writer, compact, export, ingest, remove, vacuum, verify
from trajlake.loader import Samples, Take, Tokenizer, WindowDataset
from trajlake.query import Lake
from trajlake.query.lake import selection_of
from trajlake.schema import DataError
from trajlake.schema.storage import open_store
from trajlake.schema.storage.remote import RemoteStore

from manual import run_examples
from s3_server import Server
from support import LABELS, ROOT, assert_same, episode, picks, python, save, shared


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("s3")) as running:
        upload(SAMPLE, "runs")
        yield running


def upload(folder, prefix):
    store = open_store(f"s3://bucket/{prefix}")
    for path in filter(Path.is_file, folder.rglob("*.*")):
        assert store.create(path.relative_to(folder).as_posix(), path.read_bytes(), via="")


def assert_tidy(url):
    lake, store = Lake(url), open_store(url)
    published = {entry.key for folder in ("steps", "episodes", "frames") for entry in store.entries(folder)}
    assert published == {
        file.path for file in selection_of(lake).snapshot.manifest.files() if not file.path.startswith("_meta")
    }
    assert store.entries("_meta/staging") == [] and verify(url) == []


def test_urls_work_wherever_paths_do(sample, cache):
    url = "s3://bucket/whole"
    assert ingest("s3://bucket/runs", url, labels=LABELS, partition_by=["building"]).added == 34
    assert ingest("s3://bucket/runs/*/hot/**/*.npz", url).known == 12
    lake = Lake(url)
    assert lake.episodes().equals(sample.episodes()) and lake.sql("SELECT COUNT(*) FROM steps").item() == 34 * 432
    lake.filter("building = 'warehouse'").add_labels(month="FIRST(obs_month)").save("small")
    Tokenizer.fit(sample).save("s3://bucket/tokens.json")
    tokenizer = Tokenizer.load("s3://bucket/tokens.json")
    batches = [next(iter(WindowDataset(small, tokenizer, batch_size=8))) for small in (Lake(url, "small"),)]
    # Four column groups of the one file that holds these episodes.
    assert len(list(cache.glob("*.arrow"))) == 4 and not list(cache.glob("*.download"))
    assert_same(batches[0], next(iter(WindowDataset(sample.filter("building = 'warehouse'"), tokenizer, batch_size=8))))
    assert export(Lake(url, "small"), "s3://bucket/exported").episodes == len(Lake("s3://bucket/exported")) == 4
    remove(url, lake.filter("policy = 'random'").episodes()["episode_id"])
    compact(url)
    assert vacuum(url) > 0 and sum(map(len, Lake(url))) == 28 * 432
    assert_tidy(url)


@pytest.mark.parametrize("version", [2, 3])
def test_cameras_from_a_bucket_into_a_bucket(tmp_path, cache, monkeypatch, version):
    frames, url = robot(tmp_path / "robot", "hevc", version=version)["top"], f"s3://bucket/cameras{version}"
    upload(tmp_path / "robot", f"robot{version}")
    assert ingest(f"s3://bucket/robot{version}", url).steps == len(frames)
    Lake(url).cut(5).save("pieces")
    remove(url, Lake(url).episodes()["episode_id"][:1], force=True)
    vacuum(url)
    assert_tidy(url)
    for limit, lake in itertools.product(["40KB", "40MB"], [Lake(url), Lake(url, "pieces")]):
        monkeypatch.setenv("TRAJLAKE_CACHE_LIMIT", limit)
        samples = Samples(lake, {"index": Take("obs_index"), "x": Take("obs_images.top")})
        (batch,) = DataLoader(samples, batch_size=64, num_workers=1, multiprocessing_context="fork")
        np.testing.assert_array_equal(batch["x"], frames[batch["index"].long()])


@pytest.mark.parametrize(("folder", "steps"), [("sinergym", 382), ("lerobot", 1000), ("minari", 3000)])
def test_datasets_of_several_files(tmp_path, folder, steps):
    upload(shared(f"data/formats/{folder}"), folder)
    assert ingest(f"s3://bucket/{folder}", tmp_path).steps == steps


def test_awkward_labels_in_object_names():
    texts = ["a/b", "50%25", "größe ?#", "..", "New York"]
    with Writer("s3://bucket/awkward", partition_by=["k"]) as writer:
        for text in texts:
            writer.add(episode(labels={"k": text}))
    assert sorted(item.labels["k"] for item in Lake("s3://bucket/awkward")) == sorted(texts)
    assert "/k=New%20York/" in " ".join(entry.key for entry in open_store("s3://bucket/awkward").entries("steps"))
    assert_tidy("s3://bucket/awkward")


def test_forked_workers_fetch_their_own_blocks(cache):
    ingest("s3://bucket/runs", "s3://bucket/blocks", labels=LABELS, partition_by=["policy"])
    dataset = WindowDataset(Lake("s3://bucket/blocks"), batch_size=4, windows=80, block_files=2, advance=False)
    assert picks(DataLoader(dataset, batch_size=None, num_workers=2, timeout=60)) == picks(dataset)


def test_only_one_conditional_write_wins():
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: open_store("s3://bucket/race").create("key", bytes([n]), via=""), range(8)))
    assert won.count(True) == 1 and open_store("s3://bucket/race").read("key") == bytes([won.index(True)])


def test_concurrent_writers_all_land():
    code = """
import sys
from trajlake.ingest import Writer
from trajlake.schema import Episode
with Writer("s3://bucket/busy") as writer:
    for n in range(5):
        writer.add(Episode([n], [0]))
        writer.commit()
"""
    running = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [process.wait(200) for process in running] == [0] * 3
    assert sorted(item.obs.item() for item in Lake("s3://bucket/busy")) == sorted([*range(5)] * 3)
    assert_tidy("s3://bucket/busy")


def test_a_damaged_object_is_never_served(cache):
    with Writer("s3://bucket/damaged") as writer:
        writer.add(episode())
    store = open_store("s3://bucket/damaged")
    (entry,) = store.entries("steps")
    store.draft(entry.key).write_bytes(bytes(entry.size))
    store.seal(entry.key)
    with pytest.raises(DataError, match="damaged"):
        WindowDataset(Lake("s3://bucket/damaged"))


def test_wrong_places_and_keys_fail_at_once(monkeypatch):
    with pytest.raises(DataError, match="not a lake"):
        Lake("s3://bucket/nothing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(OSError, match="credentials"):
        Lake("s3://bucket/whole")


def test_a_job_with_another_temporary_folder_leaves_a_live_writer_alone(tmp_path, monkeypatch):
    url, create = "s3://bucket/two-jobs", RemoteStore.create
    rival = "import sys; from trajlake.ingest import vacuum; vacuum(sys.argv[1])"

    def at_the_worst_moment(*args, **options):
        monkeypatch.undo()
        python(rival, url, env=os.environ | {"TMPDIR": str(tmp_path)})
        return create(*args, **options)

    with Writer(url) as writer:
        writer.add(episode(7))
        monkeypatch.setattr(RemoteStore, "create", at_the_worst_moment)
    assert [len(item) for item in Lake(url)] == [7]
    assert_tidy(url)


def test_a_claim_that_arrives_after_its_writer_gave_up_finds_its_files(monkeypatch):
    url, late = "s3://bucket/late", []

    def unanswered(*args, **options):
        late.append((args, options))
        raise ConnectionError("No answer.")

    with monkeypatch.context() as patch, pytest.raises(ConnectionError, match="may have landed"), Writer(url) as writer:
        writer.add(episode(7))
        patch.setattr(RemoteStore, "create", unanswered)
    ((args, options),) = late
    assert RemoteStore.create(*args, **options)
    vacuum(url)
    assert [len(item) for item in Lake(url)] == [7]
    assert_tidy(url)


def test_a_copy_that_lands_after_its_file_was_vacuumed_goes_with_the_next_vacuum(monkeypatch):
    url = "s3://bucket/late-copy"
    with Writer(url) as writer:
        for steps in (7, 8):
            writer.add(episode(steps))
            writer.commit()
    store = open_store(url)
    copies = {file.path: store.read(file.path) for file in selection_of(Lake(url)).snapshot.manifest.files()}
    compact(url)
    assert vacuum(url) > 0 and vacuum(url) == 0
    for key, content in (copies | {"steps/by-the-user.parquet": b"kept"}).items():
        store.write(key, content)
    with monkeypatch.context() as patch:
        patch.setattr("trajlake.ingest.maintenance._REMEMBERED_SECONDS", -60)
        vacuum(url)
    assert [key for key in copies if store.exists(key)] == [] and store.entries("_meta/vacuumed") == []
    assert store.read("steps/by-the-user.parquet") == b"kept"
    assert sorted(map(len, Lake(url))) == [7, 8] and verify(url) == []


def test_a_transfer_that_outlasts_the_timeout_ends(server, tmp_path, monkeypatch):
    content = np.random.default_rng(0).bytes(3 << 20)
    monkeypatch.setenv("AWS_TIMEOUT", "1s")
    monkeypatch.setenv("TRAJLAKE_RETRY_SECONDS", "1")
    with server.relayed(bytes_a_second=1 << 20) as requests:
        store = open_store("s3://bucket/slow")
        store.write("file", content)
        assert store.download("file", tmp_path / "file").read_bytes() == content
        assert store.read("file", 5, len(content) - 5) == content[5:-5]
    starts = [int(start) for head in requests for start in re.findall(r"range: bytes=(\d+)", head)]
    assert max(starts) > len(content) / 2


def test_a_download_is_never_pieced_together_from_two_objects(server, monkeypatch):
    direct = open_store("s3://bucket/changing")
    direct.write("file", bytes(4 << 20))
    monkeypatch.setenv("AWS_TIMEOUT", "1s")

    class Sink(io.BytesIO):
        def write(self, chunk):
            if not self.tell():
                direct.write("file", b"x" * (4 << 20))
            return super().write(chunk)

    with server.relayed(bytes_a_second=1 << 20), pytest.raises(ConnectionError, match="changed while"):
        open_store("s3://bucket/changing")._fetch("file", Sink())


def test_a_file_that_is_retired_in_mid_read_is_followed(monkeypatch):
    url, opening = "s3://bucket/moving", RemoteStore.open
    with Writer(url) as writer:
        for steps in (7, 8):
            writer.add(episode(steps))
            writer.commit()

    def then_compacted(*args):
        monkeypatch.undo()
        file = opening(*args)
        assert compact(url) == (2, 1)
        return file

    lake = Lake(url)
    monkeypatch.setattr(RemoteStore, "open", then_compacted)
    assert sorted(map(len, lake)) == [7, 8]


def test_opening_takes_few_requests_after_any_commit(server):
    counts = []
    with Writer("s3://bucket/many") as writer:
        for number in range(40):
            writer.add(episode(2, number))
            writer.commit()
            with server.relayed() as requests:
                assert len(Lake("s3://bucket/many")) == number + 1
            counts.append(len(requests))
    assert 5 < max(counts) <= 35


@pytest.mark.parametrize("profile", ["default", "lab"])
def test_aws_profiles_give_keys_and_endpoints(tmp_path, monkeypatch, profile):
    open_store("s3://bucket/profiles").write("file", b"content")
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text(f"[{profile}]\naws_access_key_id=dummy\naws_secret_access_key=dummy")
    monkeypatch.setenv("HOME", str(tmp_path))
    # Should the profile be passed over, its keys are missed here and not asked of any other host.
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", endpoint := os.environ["AWS_ENDPOINT_URL"])
    monkeypatch.setenv("TRAJLAKE_RETRY_SECONDS", "0")
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION"):
        monkeypatch.delenv(f"AWS_{name}")
    if profile != "default":
        monkeypatch.setenv("AWS_PROFILE", profile)
    assert open_store("s3://bucket/profiles").read("file") == b"content"
    section = profile if profile == "default" else f"profile {profile}"
    (tmp_path / ".aws/config").write_text(f"[{section}]\nregion=eu-west-1\nendpoint_url={endpoint}")
    with monkeypatch.context() as patch:
        patch.delenv("AWS_ENDPOINT_URL")
        config = open_store("s3://bucket/profiles")._connect(False).config
        assert (config["region"], config["endpoint"]) == ("eu-west-1", endpoint)
    monkeypatch.setenv("AWS_PROFILE", "other")
    with pytest.raises(PermissionError, match=r"other.*Check AWS_PROFILE"):
        Lake("s3://bucket/profiles")


def test_the_manual_s_examples(sample, tmp_path):
    run_examples(ROOT / "docs/scale.md", tmp_path, sample.path, needs="s3")


@pytest.mark.parametrize("patient", [True, False])
def test_a_server_that_dies_mid_commit_and_comes_back(server, tmp_path, monkeypatch, patient):
    url, calls, move = f"s3://bucket/outage-{patient}", itertools.count(), RemoteStore.move
    saved = [save(tmp_path / f"{seed}.npz", seed=seed) for seed in range(3)]
    restart = threading.Timer(1, server.start)

    def dying(*args):
        if next(calls) == 2:
            server.kill()
            if patient:
                restart.start()
        move(*args)

    with monkeypatch.context() as patch:
        patch.setattr(RemoteStore, "move", dying)
        patch.setenv("TRAJLAKE_RETRY_SECONDS", "120" if patient else "0")
        if not patient:
            with pytest.warns(UserWarning, match="the commit landed"):
                assert ingest(tmp_path, url).added == 3
            restart.start()
            patch.setenv("TRAJLAKE_RETRY_SECONDS", "120")
            assert len(Lake(url)) == 3
        ingest(tmp_path, url)
    restart.join()
    assert (
        all(np.array_equal(item.obs, saved[int(item.source[0])]["observations"]) for item in Lake(url))
        and len(Lake(url)) == 3
    )
    assert_tidy(url)
