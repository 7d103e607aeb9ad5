"""Run by test_servers.py, against SeaweedFS on loopback."""

import itertools
import json
import os
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from torch.utils.data import DataLoader

from trajlake.cli import SAMPLE
from trajlake.ingest import Writer, compact, export, ingest, remove, vacuum, verify
from trajlake.loader import Tokenizer, WindowDataset
from trajlake.query import Lake
from trajlake.query.lake import selection_of
from trajlake.schema import DataError
from trajlake.schema.storage import open_store
from trajlake.schema.storage.remote import RemoteStore

from support import LABELS, ROOT, assert_same, episode, free_port, picks, run_examples, save, shared


class Server:
    def __init__(self, folder):
        self.folder, self.process = folder, None
        self.ports = {}
        while len(set(self.ports.values())) < 8:
            self.ports = {
                f"{part}.port{grpc}": free_port()
                for part in ("master", "volume", "filer", "s3")
                for grpc in ("", ".grpc")
            }
        identity = {
            "name": "test",
            "credentials": [{"accessKey": "dummy", "secretKey": "dummy"}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        os.environ.update(
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{self.ports['s3.port']}", AWS_ALLOW_HTTP="true", AWS_REGION="us-east-1"
        )
        os.environ.update(AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy", AWS_EC2_METADATA_DISABLED="true")

    def start(self):
        options = {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            **self.ports,
        }
        options |= {
            "s3.config": self.folder / "s3.json",
            "s3.port.iceberg": 0,
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
        }
        options |= {"master.raftHashicorp": "true", "master.electionTimeout": "1s", "volume.minFreeSpace": "0"}
        options |= {f"{part}.localSocket": f"{part}.sock" for part in ("filer", "s3")}
        command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def make_bucket(self):
        request = urllib.request.Request(f"http://127.0.0.1:{self.ports['filer.port']}/buckets/bucket/", method="POST")
        for _ in range(600):
            try:
                return urllib.request.urlopen(request, timeout=5).close()
            except OSError:
                time.sleep(0.1)
        pytest.fail((self.folder / "log").read_text()[-3000:])


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    running = Server(tmp_path_factory.mktemp("s3"))
    running.start()
    try:
        running.make_bucket()
        upload(SAMPLE, "runs")
        yield running
    finally:
        running.kill()


def upload(folder, prefix):
    store = open_store(f"s3://bucket/{prefix}")
    for path in folder.rglob("*.*"):
        assert store.create(path.relative_to(folder).as_posix(), path.read_bytes(), via="")


def assert_tidy(url):
    lake, store = Lake(url), open_store(url)
    published = {entry.key for folder in ("steps", "episodes") for entry in store.entries(folder)}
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


@pytest.mark.parametrize(("folder", "steps"), [("sinergym", 382), ("lerobot", 1000), ("minari", 3000)])
def test_datasets_of_several_files(tmp_path, folder, steps):
    upload(shared(f"data/formats/{folder}"), folder)
    assert ingest(f"s3://bucket/{folder}", tmp_path).steps == steps


def test_awkward_labels_in_object_names():
    texts = ["a/b", "50%25", "größe ?#", ".."]
    with Writer("s3://bucket/awkward", partition_by=["k"]) as writer:
        for text in texts:
            writer.add(episode(labels={"k": text}))
    assert sorted(item.labels["k"] for item in Lake("s3://bucket/awkward")) == sorted(texts)
    assert_tidy("s3://bucket/awkward")


def test_forked_workers_fetch_their_own_blocks(cache):
    ingest("s3://bucket/runs", "s3://bucket/blocks", labels=LABELS, partition_by=["policy"])
    dataset = WindowDataset(Lake("s3://bucket/blocks"), batch_size=4, windows=80, block_files=2)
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


def test_the_manual_s_examples(tmp_path):
    run_examples(ROOT / "docs/scale.md", tmp_path, needs="s3")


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
            with pytest.raises(ConnectionError, match="run again"):
                ingest(tmp_path, url)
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
