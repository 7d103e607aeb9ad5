"""Cameras in batches."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from robot_files import CODECS, from_the_start, moving, robot, video_path, write_tables, write_video
from torch.utils.data import DataLoader

from trajlake.ingest import export, ingest
from trajlake.loader import Samples, Take, Tokenizer, Transitions, WindowDataset
from trajlake.query import Lake
from trajlake.schema import DataError, Episode, decoding

from support import assert_same, lake_of

TOP = "obs_images.top"
INDEX = Take("obs_index", [-1, 0, 3], pad="edge", final=True)


def ingested(folder, *args, **options):
    frames = robot(folder / "robot", *args, **options)
    ingest(folder / "robot", folder / "lake")
    return Lake(folder / "lake"), frames


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    return ingested(tmp_path_factory.mktemp("two"), "h264-open", cameras=["top", "wrist"])


@pytest.fixture(params=["cached", "drawn"])
def is_cached(request, cache, monkeypatch):
    if request.param == "drawn":
        monkeypatch.setenv("TRAJLAKE_CACHE_LIMIT", "40KB")
    return request.param == "cached"


def everything(lake, **takes):
    return Samples(lake, takes, numpy=True)[:]


def by_pillow(frames, size):
    return np.stack([Image.fromarray(frame).resize(size[::-1], Image.Resampling.BILINEAR) for frame in frames])


@pytest.mark.parametrize("codec", [*CODECS, "PNG"])
def test_cached_and_drawn_frames_are_those_of_a_decode_from_the_start(tmp_path, cache, monkeypatch, codec):
    lake, frames = ingested(tmp_path, codec)
    view = lake.cut(6).rename_columns({TOP: "obs_eye"})
    takes = {
        "index": INDEX,
        "full": Take("obs_eye", INDEX.offsets, pad="edge", final=True),
        "small": Take("obs_eye", INDEX.offsets, size=(20, 28)),
    }
    monkeypatch.setenv("TRAJLAKE_CACHE_LIMIT", "40KB")
    drawn = everything(view, **takes)
    assert sum(path.stat().st_size for path in cache.glob("*.arrow")) < 10_000
    monkeypatch.delenv("TRAJLAKE_CACHE_LIMIT")
    assert_same(drawn, everything(view, **takes))
    monkeypatch.setattr(decoding, "_runs", None)  # From now on nothing is decoded.
    assert_same(drawn, everything(view, **takes))
    index, inside = drawn["index"].astype(int), drawn["small_mask"]
    np.testing.assert_array_equal(drawn["full"], frames["top"][index], strict=True)
    errors = np.abs(drawn["small"][inside] - by_pillow(frames["top"], (20, 28))[index[inside]].astype(float))
    assert errors.mean() < (3 if codec in CODECS else 1e-9) and not drawn["small"][~inside].any()


@pytest.mark.parametrize(
    "tags",
    [{"pix_fmt": "yuvj420p"}, {"color_range": 2, "colorspace": 1}, {"colorspace": 1}, {"pix_fmt": "yuv420p10le"}],
)
def test_colours_follow_the_videos_tags_at_any_size(tmp_path, cache, tags):
    write_tables(tmp_path / "robot", [4], {"top": None})
    write_video(path := video_path(tmp_path / "robot"), moving(4, (64, 96)), "h264", **tags)
    ingest(tmp_path / "robot", tmp_path / "lake")
    export(Lake(tmp_path / "lake"), tmp_path / "out", format="lerobot")
    batch, frames = everything(Lake(tmp_path / "lake"), x=Take(TOP), y=Take(TOP, size=(20, 28))), from_the_start(path)
    np.testing.assert_array_equal([batch["x"], from_the_start(video_path(tmp_path / "out"))], [frames, frames])
    assert np.abs(batch["y"] - by_pillow(frames, (20, 28)).astype(float)).mean() < 3


def test_a_list_or_glob_of_cameras_adds_an_axis(two, is_cached):
    lake, frames = two
    batch = everything(
        lake, index=Take("obs_index"), glob=Take("obs_images.*"), list=Take(["obs_images.wrist", TOP], [0])
    )
    both = np.stack([frames["top"], frames["wrist"]], axis=1)[batch["index"].astype(int)]
    np.testing.assert_array_equal(batch["glob"], both, strict=True)
    np.testing.assert_array_equal(batch["list"], both[:, None, ::-1], strict=True)


def test_frames_are_decoded_as_drawn_where_another_loader_holds_the_room(two, cache, monkeypatch):
    monkeypatch.setenv("TRAJLAKE_CACHE_LIMIT", "1MB")  # One camera takes 0.85.
    first = Samples(two[0], {"x": Take(TOP)})
    batch = everything(two[0], index=Take("obs_index"), x=Take("obs_images.wrist"))
    np.testing.assert_array_equal(batch["x"], two[1]["wrist"][batch["index"].astype(int)])
    np.testing.assert_array_equal(first[:]["x"], two[1]["top"][batch["index"].astype(int)])


def test_shrinking_does_not_alias(tmp_path):
    stripes = np.zeros((3, 60, 90, 3), np.uint8)
    stripes[:, :, ::2] = 200
    depth = np.where(stripes[..., 0], 40_000, 0).astype(np.uint16)
    lake = lake_of(tmp_path, Episode({"camera": stripes, "depth": depth}, np.ones(2)))
    batch = everything(lake, x=Take("obs_camera", [2], size=(7, 9), final=True), y=Take("obs_depth", size=(7, 9)))
    assert batch["x"].shape == (2, 1, 7, 9, 3) and np.abs(batch["x"][0] - 100.0).max() < 5
    assert batch["y"].dtype == np.uint16 and np.abs(batch["y"] - 20_000.0).max() < 1000


def test_cameras_of_other_sizes_and_encodings_join_at_one_size(two, tmp_path, cache, monkeypatch):
    jpeg, frames = ingested(tmp_path, "JPEG", [5], size=(32, 32))
    raw = lake_of(tmp_path, Episode({"index": np.arange(2.0), "images.top": frames["top"][:2]}, np.ones(2)))
    lake = Lake.concat({"video": two[0], "jpeg": jpeg, "raw": raw}, label="kind")
    with pytest.raises(DataError, match="Give them one size"):
        Samples(lake, {"x": Take(TOP)})
    takes = {"x": Take("obs_images.*", size=(16, 16)), "index": Take("obs_index"), "kind": Take("kind")}
    batch = everything(lake, **takes)
    other = np.array(batch["kind"]) != "video"
    np.testing.assert_array_equal(
        batch["x"][other, 0], by_pillow(frames["top"], (16, 16))[batch["index"][other].astype(int)]
    )
    np.testing.assert_array_equal(batch["x_known"], np.stack([other | True, ~other], axis=1))
    assert not batch["x"][other, 1].any()
    monkeypatch.setenv("TRAJLAKE_CACHE", str(tmp_path / "small"))
    monkeypatch.setenv("TRAJLAKE_CACHE_LIMIT", "40KB")
    assert_same(batch, everything(lake, **takes))


@pytest.mark.filterwarnings("ignore:None of the observations")
def test_video_is_only_where_it_is_asked_for_but_pictures_are_in_windows(two, tmp_path, cache):
    lake = two[0]
    batches = Samples(lake, length=2)[:2], Transitions(lake).sample(2), Samples(lake, tokenizer=Tokenizer.fit(lake))[:2]
    assert not any("images" in key for batch in batches for key in batch)
    assert everything(lake, x=Take("obs_*"))["x"].shape == (43, 2)
    lake, frames = ingested(tmp_path, "JPEG")
    rows = Transitions(lake).sample(20)
    np.testing.assert_array_equal(rows[f"next_{TOP}"], frames["top"][rows["obs"][:, 0].long() + 1])


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_give_the_same_frames(two, is_cached, context):
    samples = Samples(two[0], {"index": Take("obs_index"), "x": Take(TOP)})
    samples[0]  # A fork then finds a decoder open.
    batches = list(DataLoader(samples, batch_size=16, num_workers=1, multiprocessing_context=context))
    index, frames = (torch.cat([batch[name] for batch in batches]) for name in ("index", "x"))
    np.testing.assert_array_equal(frames, two[1]["top"][index.long()])


def test_a_resumed_stream_is_exact_on_any_threads_with_or_without_the_cache(two, cache, monkeypatch):
    def dataset(size=(24, 32), **options):
        return WindowDataset(
            two[0], length=2, batch_size=4, windows=40, takes={"x": Take(TOP, [-1, 0], size=size)}, **options
        )

    batches = iter(first := dataset())
    list(itertools.islice(batches, 3))
    state, rest = first.state_dict(), list(batches)
    monkeypatch.setenv("TRAJLAKE_CACHE", str(cache / "small"))
    monkeypatch.setenv("TRAJLAKE_CACHE_LIMIT", "40KB")
    (resumed := dataset(threads=2)).load_state_dict(state)
    assert rest
    for expected, batch in zip(rest, resumed, strict=True):
        assert_same(expected, batch)
    with pytest.raises(DataError, match="takes"):
        dataset((8, 8)).load_state_dict(state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"field": TOP, "size": 224}, r"size must be \(height, width\)"),
        ({"field": TOP, "size": (10**6, 4)}, "over the limit"),
        ({"field": "obs", "size": (8, 8)}, "size= is for cameras.*obs_images.top"),
        ({"field": [TOP, "obs_sine"]}, "cannot join a vector"),
        ({"field": TOP, "scale": "minmax"}, "no statistics"),
        ({"field": TOP, "dtype": "int8"}, "cannot hold"),
    ],
)
def test_a_take_that_cannot_be_met_says_why(two, options, message):
    with pytest.raises(ValueError, match=message):
        Samples(two[0], {"x": Take(**options)})


def test_quantile_scaling_clips_by_the_training_side(tmp_path):
    rng, gripper = np.random.default_rng(0), 3.0 * (np.arange(300) == 7)
    episodes = [Episode(np.ones(300), np.stack([rng.standard_cauchy(300) + n, gripper], axis=1)) for n in range(4)]
    train, val = lake_of(tmp_path, *episodes).split(0.5, exact=True)
    take = {"a": Take("action", scale="quantile")}
    low, high = np.quantile(np.concatenate([item.actions[:, 0] for item in train]), [0.01, 0.99])
    actions, scaled = np.concatenate([item.actions for item in val]), everything(val, **take)["a"]
    np.testing.assert_allclose(scaled[:, 0], np.clip(2 * (actions[:, 0] - low) / (high - low) - 1, -1, 1), atol=1e-6)
    np.testing.assert_array_equal(scaled[:, 1], np.where(actions[:, 1], 1, -1))
    given = Samples(val, take, stats=train.stats(quantiles=[0.01, 0.99]), numpy=True)
    np.testing.assert_array_equal(given[:]["a"], scaled)
    assert next(iter(WindowDataset(val, length=2, batch_size=8, takes=take)))["a"].abs().max() <= 1
    with pytest.raises(DataError, match=r"stats\(quantiles=\[0.01, 0.99\]\)"):
        Samples(val, take, stats=train.stats())
