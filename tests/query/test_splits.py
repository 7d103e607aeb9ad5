import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.ingest import Writer, compact, export, ingest, vacuum
from trajlake.query import Lake
from trajlake.query.lake import selection_of
from trajlake.schema import DataError, Episode

from support import counting, episode, lake_of


def values(lake, name="n"):
    return set(lake.episodes()[name])


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return lake_of(tmp_path_factory.mktemp("many"), *(episode(6, n, labels={"n": n}) for n in range(200)))


@settings(max_examples=15)
@given(st.integers(0, 99), st.floats(0.2, 0.8), st.sampled_from([None, "n"]), st.integers(2, 4))
def test_a_side_depends_only_on_the_key_and_the_seed(many, seed, fraction, by, every):
    train, held = many.split(fraction, by=by, seed=seed)
    assert values(train) | values(held) == set(range(200)) and abs(len(held) / 200 - fraction) < 0.15
    fewer = many.filter(pl.col("n") % every == 0).with_columns(obs_x="obs_hour + 1").cut(4)
    assert values(fewer.split(fraction, by=by, seed=seed)[1]) == {n for n in values(held) if n % every == 0}


def test_exact_gives_the_count_and_no_side_is_ever_empty(many):
    assert [len(many.split(0.2, seed=seed, exact=True)[1]) for seed in range(3)] == [40] * 3
    two = many.filter("n < 2")
    assert {len(side) for fraction in (1e-9, 0.999999) for side in two.split(fraction)} == {1}
    with pytest.raises(DataError, match="at least two groups"):
        two.split(0.5, by="length")


@pytest.mark.parametrize("is_image", [False, True])
def test_equal_episodes_stay_together_in_any_file_and_different_ones_do_not(tmp_path, is_image):
    for copy in range(2):
        with Writer(tmp_path) as writer:
            for n in range(30):
                image = Episode(np.full((3, 2, 2), n, np.uint8), [0, 0, 1], labels={"n": n, "copy": copy})
                writer.add(image if is_image else episode(50, n, labels={"n": n, "copy": copy}))
    train, held = Lake(tmp_path).split(0.5)
    assert not values(train) & values(held) and len(train) > 10 < len(held)
    compact(tmp_path)
    assert values(Lake(tmp_path).split(0.5)[1]) == values(held)


def test_a_label_of_whole_numbers_keeps_its_sides_when_it_turns_to_floats(many):
    as_floats = many.with_labels(n=pl.col("n") * 1.0)
    assert values(as_floats.split(0.3, by="n")[1]) == values(many.split(0.3, by="n")[1])


def test_pieces_stay_with_their_episode_also_in_an_export_or_a_writer(many, tmp_path):
    days = many.filter("n < 40").with_columns(obs_x="obs_hour * 2").cut(2)
    export(days, tmp_path / "exported")
    assert values(Lake(tmp_path / "exported").split(0.3)[1]) == values(days.split(0.3)[1])
    train, held = lake_of(tmp_path, *days).split(0.3)
    assert len(held) > 3 and not values(train) & values(held)


def test_of_a_single_group_the_end_is_held_out(tmp_path):
    lake = lake_of(tmp_path, counting(100))
    assert [item.obs[[0, -1], 0].tolist() for side in lake.split(0.2) for item in side] == [[1, 80], [81, 100]]
    train, held = lake.cut(12).split(0.2)
    assert values(train, "first_step") == set(range(0, 84, 12)) and values(held, "first_step") == {84, 96}
    assert [len(side) for side in lake_of(tmp_path, counting(9), counting(9)).split(0.5)] == [2, 2]
    with pytest.raises(DataError, match="at least two steps"):
        lake_of(tmp_path, counting(1)).split(0.5)


def test_the_episodes_of_a_log_keep_their_sides_as_it_grows(tmp_path):
    def deliver(name, days, hours):
        times = [dt.datetime(2031, 1, day, hour) for day in days for hour in hours]
        (tmp_path / name).write_text("time,x,u\n" + "".join(f"{t},{t.day + t.hour / 100},{t.hour}\n" for t in times))
        ingest(tmp_path / name, tmp_path / "lake", every="1h", max_gap="3h", keys={"obs": "x", "action": "u"})
        return Lake(tmp_path / "lake")

    early = deliver("a.csv", range(1, 21), range(6))
    held = [values(early.split(0.4, seed=seed)[1], "start_time") for seed in range(5)]
    grown = deliver("b.csv", range(1, 21), range(6, 9))
    assert not values(early, "episode_id") & values(grown, "episode_id")
    assert [values(grown.split(0.4, seed=seed)[1], "start_time") for seed in range(5)] == held


def hourly(clock, first="2031-03-01T00", **options):
    item = counting(48, **options)
    times = np.arange(48).astype("m8[h]")
    item.columns["time"], item.clock = times if clock == "duration" else np.datetime64(first) + times, clock
    return item


@pytest.mark.parametrize(
    ("clock", "time", "before"),
    [
        ("America/Chicago", "2031-03-02", 30),
        ("America/Chicago", dt.date(2031, 3, 1), 6),
        ("America/Chicago", "2031-03-01T10:30+00:00", 11),
        ("America/Chicago", dt.datetime(2031, 3, 1, 12, tzinfo=ZoneInfo("Europe/Berlin")), 11),
        ("naive", np.datetime64("2031-03-01T05"), 5),
        ("duration", "1d", 24),
        ("duration", dt.timedelta(hours=2), 2),
    ],
)
def test_split_at_cuts_the_episode_that_spans_the_time(tmp_path, clock, time, before):
    (first,), (second,) = lake_of(tmp_path, hourly(clock)).split_at(time)
    assert (len(first), second.obs[0, 0], len(second)) == (before, before + 1, 48 - before) and first.truncated


def test_split_at_is_local_to_each_episode_and_refuses_what_it_cannot_place(tmp_path):
    lake = lake_of(tmp_path, hourly("UTC"), hourly("Asia/Tokyo"), hourly("UTC", "2030-01-01T00"))
    assert [sorted(side.episodes()["length"]) for side in lake.split_at("2031-03-02")] == [[15, 24, 48], [24, 33]]
    for some, time, cause in (
        (lake, "2040-01-01", "leaves one side empty"),
        (lake, "soon", "must be a date"),
        (lake_of(tmp_path, hourly("naive")), "2031-03-02T00:00Z", "has no zone"),
        (lake_of(tmp_path, hourly("naive"), counting(3)), "2031-03-02", "have no clock"),
    ):
        with pytest.raises(ValueError, match=cause):
            some.split_at(time)


def training_mean(lake, name):
    return selection_of(lake).training.moments.filter(feature=name)["mean"].item()


def test_every_side_carries_the_statistics_of_the_first_training_side(tmp_path):
    lake = lake_of(tmp_path, *(counting(4, 10 * n, labels={"n": n}) for n in range(12)))
    train, rest = lake.split(0.5, exact=True)
    mean, (val, test) = np.mean([item.obs for item in train]), rest.split(0.5, exact=True)
    val.with_columns(obs_x="obs_0 * 2").save("val")
    train.filter("n > 0").save("train")
    compact(lake.path), vacuum(lake.path)
    sides = (test, train.top_k(1, by="n"), Lake(lake.path, "train"), Lake(lake.path, "val"), Lake.concat([val, test]))
    assert [training_mean(side, "obs_0") for side in sides] == pytest.approx([mean] * 5)
    further = Lake(lake.path, "val").with_labels(k="n * 0 + 1").with_columns(obs_y="obs_x + k").filter("n >= 0")
    assert training_mean(further, "obs_y") == pytest.approx(2 * mean + 1) and Lake(lake.path).selections == [
        "train",
        "val",
    ]


def test_a_view_that_cannot_be_made_of_the_training_side_is_still_saved(tmp_path):
    lake = lake_of(tmp_path, Episode({"a": [1]}, [0]), Episode({"b": [2]}, [0]))
    held = lake.split(0.5)[1]
    held.with_columns(reward_total=f"obs_{next(iter(held)).obs_keys[0]}").save("held")
    with pytest.raises(DataError, match="Make the view before the split"):
        training_mean(Lake(lake.path, "held"), "reward_total")
