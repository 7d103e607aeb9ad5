"""Frames in a lake are those of a decode from the start, however they got there."""

import json
import pickle
import shutil
import sys

import av
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from robot_files import CODECS, encoded, from_the_start, moving, robot, video_path, write_tables, write_video

from trajlake.ingest import Limits, Writer, compact, export, ingest, remove, vacuum, verify
from trajlake.loader import Samples, Take
from trajlake.query import Lake
from trajlake.schema import DataError, Episode, decoding

from reading_formats import SAMPLES
from support import lake_of

TOP, FEATURE = "obs_images.top", "observation.images.top"


@pytest.fixture(scope="module", params=[*CODECS, "JPEG"])
def made(request, tmp_path_factory):
    """Episodes begin in the middle of groups of pictures, since one video holds them all."""
    folder = tmp_path_factory.mktemp("robot")
    frames = robot(folder / "robot", request.param)["top"]
    ingest(folder / "robot", folder / "lake")
    shutil.rmtree(folder / "robot")
    return Lake(folder / "lake"), frames


def assert_frames(lake, frames, steps=None, name=TOP):
    episodes = list(lake)
    assert sum(map(len, episodes)) == (steps or len(frames))
    for item in episodes:
        np.testing.assert_array_equal(item.columns[name], frames[item.columns["obs_index"].astype(int)], strict=True)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_each_frame_alone_is_that_of_a_decode_from_the_start(made):
    lake, frames = made
    assert_frames(lake, frames)
    column = np.concatenate([item.columns[TOP] for item in sorted(lake, key=lambda e: e.columns["obs_index"][0])])
    for step in np.random.default_rng(0).permutation(len(frames)):
        np.testing.assert_array_equal(column[step], frames[step], strict=True)

    @given(st.lists(st.integers(0, len(frames) - 1), min_size=1, max_size=5))
    def any_rows(rows):
        np.testing.assert_array_equal(column[rows].in_memory(), frames[rows])

    any_rows()


@pytest.mark.parametrize("codec", ["av1-long", "h264", "h264-open", "hevc"])
def test_a_late_frame_is_decoded_from_a_key_frame_near_it(tmp_path, codec):
    robot(tmp_path / "robot", codec, [40])
    ingest(tmp_path / "robot", tmp_path / "lake")
    column = next(iter(Lake(tmp_path / "lake"))).columns[TOP]
    late, whole = (len(frames.in_memory().reels[0].content) for frames in (column[33:34], column))
    assert late < 0.6 * whole


def test_frames_stand_for_an_array(made):
    item = next(item for item in made[0] if len(item) == 13)
    column, frames = pickle.loads(pickle.dumps(item)).columns[TOP], made[1][:13]
    assert (column.shape, column.dtype, column.mean()) == (frames.shape, np.uint8, frames.mean())
    for where in (-1, (2, 3), (slice(1, 9, 3), ..., 0), (..., 1), ([1, 2], [3, 4]), np.arange(13) < 2, None):
        np.testing.assert_array_equal(column[where], frames[where], strict=True)
    np.testing.assert_array_equal(np.stack([column / 255, list(column)]), [frames / 255, frames])
    with pytest.raises(TypeError, match="read-only"):
        column[0] = 0


@pytest.mark.parametrize("format", ["lake", "lerobot", "npz"])
def test_pieces_keep_their_frames_through_an_export(made, tmp_path, format):
    lake, frames = made
    assert_frames(pieces := lake.cut(5), frames)
    first = next(iter(pieces))
    np.testing.assert_array_equal(first.final_columns[TOP], frames[int(first.columns["obs_index"][-1]) + 1])
    export(pieces, tmp_path / "out", format=format)
    ingest(tmp_path / "out", tmp_path / "again")
    again = Lake(tmp_path / "again")
    assert len(again) == len(pieces) == 10
    assert_frames(again, frames, name=next(f.name for f in next(iter(again)).layout.fields if len(f.shape) == 3))
    for item in again if format == "lake" else ():
        if item.final_columns:
            np.testing.assert_array_equal(item.final_columns[TOP], frames[int(item.final_columns["obs_index"])])


@pytest.mark.parametrize("codec", ["av1", "h264-open", "hevc"])
def test_an_export_to_lerobot_copies_the_packets(tmp_path, codec):
    def packets(paths):
        return sorted(bytes(p) for path in paths for p in av.open(str(path)).demux() if p.size)

    frames = robot(tmp_path / "robot", codec, (11, 18), version=2)["top"]
    ingest(tmp_path / "robot", tmp_path / "lake")
    export(Lake(tmp_path / "lake"), out := tmp_path / "out", format="lerobot")
    assert packets(out.rglob("*.mp4")) == packets((tmp_path / "robot").rglob("*.mp4"))
    data, info = pq.read_table(out / "data"), json.loads((out / "meta/info.json").read_text())
    order = [int(state[0]) for state in data["observation.state"].to_pylist()]
    np.testing.assert_array_equal(
        np.concatenate([from_the_start(p) for p in sorted(out.rglob("*.mp4"))]), frames[order]
    )
    assert (info["fps"], info["features"]["observation.state"]["names"]) == (30, ["index", "sine"])
    assert json.loads((out / "meta/stats.json").read_text())["observation.state"]["max"][0] == 28
    ingest(out, tmp_path / "again")
    assert Lake(tmp_path / "again").episodes()["task"].to_list() == ["push the block"] * 2


def test_frames_that_were_thinned_or_are_raw_are_exported_without_loss(tmp_path):
    frames = robot(tmp_path / "robot", lengths=[12])["top"]
    ingest(tmp_path / "robot", tmp_path / "lake")
    video = next(iter(Lake(tmp_path / "lake"))).columns[TOP][::2]
    thinned = Episode({"index": np.arange(0.0, 12, 2), "images.top": video, "raw": frames[::2]}, np.ones(6))
    assert "encoded again" in " ".join(export([thinned], tmp_path / "out", format="lerobot").notes)
    ingest(tmp_path / "out", tmp_path / "again")
    for name in (TOP, "obs_raw"):
        assert_frames(Lake(tmp_path / "again"), frames, 6, name)


def test_views_concat_and_queries(made, tmp_path):
    lake, frames = made
    view = lake.keep_steps("obs_index % 7 != 3").rename_columns({TOP: "obs_eye"}).with_columns(obs_two=pl.lit(2.0))
    assert_frames(view, frames, 37, "obs_eye")
    assert_frames(Lake.concat([lake, lake.cut(6)]), frames, 2 * len(frames))
    assert not next(iter(lake.drop_columns("obs_images.*"))).layout.encoded
    assert lake.sql("SELECT SUM(obs_index) FROM steps").item() == 42 * 43 / 2
    assert (TOP in lake.steps().collect().columns) == (not next(iter(lake)).layout.videos)
    assert "duplicate" not in " ".join(lake.audit()["check"])


def test_a_saved_selection_keeps_its_frames_through_compact_and_vacuum(tmp_path):
    path, found = tmp_path / "lake", []
    for seed in range(2):  # Their tables are equal, and only their videos differ.
        found.append(robot(tmp_path / f"robot{seed}", "h264-open", seed=seed)["top"])
        assert ingest(tmp_path / f"robot{seed}", path, labels=None).added == 3
        if not seed:
            Lake(path).cut(5).save("first")
            early = Lake(path)
    assert compact(path) == (2, 1) and len(list(path.glob("frames/*"))) == 1
    early.save("late")
    vacuum(path)
    remove(path, set(Lake(path).episodes()["episode_id"]) - set(early.episodes()["episode_id"]))
    for name in ("first", "late", None):
        assert_frames(Lake(path, name), found[0])
    (pinned,) = (
        file for file in path.glob("_meta/retired/*.packets") if file.stat().st_size < size_of(path / "frames") * 1.5
    )
    vacuum(path)
    assert verify(path) == [] and list(path.glob("_meta/retired/*.packets")) == [pinned]
    pinned.write_bytes(pinned.read_bytes()[:-9] + bytes(9))
    assert verify(path, selection="first") == [(str(pinned), "does not match its recorded hash")]
    with pytest.raises(DataError, match="is damaged: a frame does not match"):
        assert_frames(Lake(path, "first"), found[0])
    for name in ("first", "late"):
        Lake(path).delete_selection(name)
    vacuum(path)
    assert len(list(path.rglob("*.packets"))) == 1


def test_an_edited_episode_is_written_with_its_frames_still_encoded(made, tmp_path):
    item = next(item for item in made[0].cut(10) if item.final_columns)
    item.columns["action_0"] = item.columns["action_0"] + 1
    (stored,) = lake_of(tmp_path, item)
    assert stored.id != item.id and stored.layout == item.layout
    assert_frames([stored], made[1], 10)
    item.final_columns[TOP] = made[1][0]
    (stored,) = lake_of(tmp_path, item)
    assert_frames([stored], made[1], 10)
    np.testing.assert_array_equal(stored.final_columns[TOP], made[1][0])


@pytest.mark.parametrize(("codec", "version"), [("h264", 2), ("h264", 3), ("JPEG", 3)])
def test_ingest_decodes_nothing_and_the_lake_is_as_small_as_its_source(tmp_path, monkeypatch, codec, version):
    frames = robot(tmp_path / "robot", codec, (40, 40), version=version, size=(240, 320))["top"]
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "_runs", None)
        ingest(tmp_path / "robot", tmp_path / "lake", workers=1)
        assert ingest(tmp_path / "robot", tmp_path / "lake", workers=1, keys={"episode_id": "episode_index"}).added == 0
    assert size_of(tmp_path / "lake") < 1.1 * size_of(tmp_path / "robot") + 15_000
    assert_frames(Lake(tmp_path / "lake"), frames)


def test_rlds_keeps_its_pictures_and_the_final_one_encoded(tmp_path):
    ingest(SAMPLES / "rlds", tmp_path / "lake")
    Lake(tmp_path / "lake").add_labels(new=pl.lit(1))
    vacuum(tmp_path / "lake")
    (item,) = Lake(tmp_path / "lake").filter("instruction = 'sweep'")
    assert [(field.name, field.encoding) for field in item.layout.encoded] == [("obs_image", "pictures")]
    np.testing.assert_array_equal(item.final_columns["obs_image"], np.full((4, 4, 3), 51, np.uint8), strict=True)


def test_frames_that_an_edit_hides_are_no_steps(tmp_path):
    write_tables(tmp_path / "robot", [15], {"top": None}, 2)
    write_video(path := video_path(tmp_path / "robot", episode=0), moving(18, (64, 64)), "h264", first_pts=-3)
    ingest(tmp_path / "robot", tmp_path / "lake")
    assert_frames(Lake(tmp_path / "lake"), from_the_start(path))


def blanked(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 3] + bytes(len(content) // 3) + content[2 * (len(content) // 3) :])


DAMAGE = {
    "is missing": lambda path, _: path.unlink(),
    "is a Git LFS pointer": lambda path, _: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
    "is cut short, damaged or not an mp4": lambda path, _: path.write_bytes(path.read_bytes()[:900]),
    "damaged, at its packet": lambda path, _: blanked(path),
    "has (22|44) frames": lambda path, count: write_video(path, moving(count + 1, (64, 96)), "h264"),
    "has (20|42) frames": lambda path, count: write_video(path, moving(count - 1, (64, 96)), "h264"),
}


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_video_is_rejected_with_its_cause_and_can_be_left_out(tmp_path, cause, version):
    frames = robot(root := tmp_path / "robot", version=version, cameras=["top", "wrist"])
    DAMAGE[cause](video_path(root, "wrist", 1 if version == 2 else None), 21 if version == 2 else 43)
    with pytest.raises(DataError, match=rf"wrist.*\.mp4 .*{cause}.*--key ignore=observation.images.wrist"):
        ingest(root, tmp_path / "rejected")
    ingest(root, tmp_path / "lake", keys={"ignore": "observation.images.wrist"})
    assert_frames(lake := Lake(tmp_path / "lake"), frames["top"])
    assert [field.name for field in next(iter(lake)).layout.videos] == [TOP]


def test_damage_inside_av1_is_found_too(tmp_path):
    robot(tmp_path / "robot", "av1", [12])
    blanked(video_path(tmp_path / "robot"))
    with pytest.raises(DataError, match="damaged, at its packet"):
        ingest(tmp_path / "robot", tmp_path / "lake")


def test_replace_adds_the_video_to_a_dataset_that_lacks_it(tmp_path):
    frames = robot(root := tmp_path / "robot")["top"]
    ingest(root, path := tmp_path / "lake", keys={"ignore": FEATURE})
    with pytest.raises(DataError, match="--replace"):
        ingest(root, path, keys={"ignore": []})
    ingest(root, path, keys={"ignore": []}, replace=True)
    assert_frames(Lake(path), frames)


def test_without_pyav_all_but_the_frames_is_there(tmp_path, monkeypatch, cache):
    robot(tmp_path / "robot")
    ingest(tmp_path / "robot", path := tmp_path / "lake")
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.setattr(decoding, "_shelf", decoding._Shelf())
    lake = Lake(path).cut(8)
    assert sum(len(item.obs) for item in lake) == len(lake.steps().collect()) == len(Samples(lake)) == 43
    assert export(lake, tmp_path / "copy").steps == 43 and all(lake.split(0.5, exact=True))
    lake.report(tmp_path / "report.html")
    assert "trajlake[video]" in (tmp_path / "report.html").read_text("utf-8")
    for ask in (lambda: next(iter(lake)).columns[TOP][0], lambda: Samples(lake, {"x": Take(TOP)})):
        with pytest.raises(ImportError, match=r"pip install 'trajlake\[video\]'"):
            ask()
    with pytest.raises(DataError, match=r"(?s)trajlake\[video\].*ignore=observation.images.top"):
        ingest(tmp_path / "robot", tmp_path / "other")


def test_limits_on_a_frames_size_and_on_their_count(tmp_path, monkeypatch):
    robot(tmp_path / "robot")
    with pytest.raises(DataError, match=r"43 frames, over the limit of 40.*--max-rows"):
        ingest(tmp_path / "robot", tmp_path / "lake", limits=Limits(rows=40))
    monkeypatch.setattr("trajlake.ingest.formats.video.MOST_PIXELS", 6000)
    with pytest.raises(DataError, match="96 x 64, over the limit of 6,000 pixels"):
        ingest(tmp_path / "robot", tmp_path / "lake")
    huge = bytearray(encoded(np.zeros((8, 8, 3), np.uint8), "JPEG"))
    at = huge.index(b"\xff\xc0") + 5
    huge[at : at + 4] = b"\xf0\x00\xf0\x00"
    write_tables(tmp_path / "huge", [2], {"top": [bytes(huge)] * 2})
    with pytest.raises(DataError, match="more pixels than the limit"):
        ingest(tmp_path / "huge", tmp_path / "lake")


def test_a_path_that_leaves_the_dataset_is_not_followed(tmp_path):
    robot(root := tmp_path / "robot", lengths=[4])
    video_path(root).rename(tmp_path / "other.mp4")
    info = json.loads((root / "meta/info.json").read_text())
    (root / "meta/info.json").write_text(json.dumps(info | {"video_path": "../other.mp4"}))
    with pytest.raises(DataError, match="does not say where in the dataset"):
        ingest(root, tmp_path / "lake")


def test_the_report_shows_the_first_and_last_frame(tmp_path):
    from trajlake.query.lake import selection_of
    from trajlake.query.report.cameras import frames

    pixels = robot(tmp_path / "robot", lengths=[20], cameras=["top", "wrist"])
    ingest(tmp_path / "robot", tmp_path / "lake")
    lake = Lake(tmp_path / "lake")
    ((_, figure),) = frames(selection_of(lake), lake.episodes()["episode_id"][0])
    np.testing.assert_array_equal([figure.data[0].z, figure.data[-1].z], [pixels["top"][0], pixels["wrist"][-1]])


def test_a_writer_takes_frames_from_several_lakes(tmp_path):
    found = {codec: robot(tmp_path / codec, codec, [9])["top"] for codec in ("h264", "hevc")}
    with Writer(tmp_path / "both") as writer:
        for codec in found:
            ingest(tmp_path / codec, tmp_path / f"{codec}.lake")
            (item,) = Lake(tmp_path / f"{codec}.lake")
            item.labels["codec"] = codec
            writer.add(item)
    for codec, frames in found.items():
        assert_frames(Lake(tmp_path / "both").filter(f"codec = '{codec}'"), frames)
