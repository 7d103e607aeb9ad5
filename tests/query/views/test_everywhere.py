"""A view through everything that takes a lake, and through the cache."""

import pickle
import shutil

import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, assume, example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from torch.utils.data import DataLoader

from trajlake.ingest import Writer, compact, export
from trajlake.loader import Samples, Take, Tokenizer, Transitions, WindowDataset
from trajlake.query import Lake, mending, parts
from trajlake.schema import DataError, Episode
from trajlake.schema.format.files import StepReader

from support import assert_same, episode, in_order, lake_of, python, trajlake

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
OUTDOOR = pl.col("obs_outdoor_temperature")

CALLS = {
    "reward": lambda lake: lake.with_columns(reward_cost=-pl.col("next_obs_x") * pl.col("price")),
    "total": lambda lake: lake.with_columns(reward_total=pl.col("obs_x").cum_sum()),
    "forecast": lambda lake: lake.with_columns(obs_coming=OUTDOOR.shift(-2), extra_hour=pl.col("time").dt.hour()),
    "replace": lambda lake: lake.with_columns(obs_x="obs_x * 2 + step"),
    "action": lambda lake: lake.with_columns(action_u=pl.col("action_u").diff(), action_on="action_u > 0"),
    "drop": lambda lake: lake.drop_columns("obs_y", "reward_a"),
    "swap": lambda lake: lake.rename_columns({"obs_x": "obs_y", "obs_y": "obs_x"}),
    "warm-up": lambda lake: lake.keep_steps("step >= 2"),
    "holes": lambda lake: lake.keep_steps(pl.col("obs_x") > -0.7),
    "cut": lambda lake: lake.cut(5),
    "days": lambda lake: lake.cut("1d"),
    "best": lambda lake: lake.top_k(0.6, by="return_total"),
    "split": lambda lake: lake.split(0.3)[0],
    "label": lambda lake: lake.with_labels(price="MAX(step)"),
    "unstack": lambda lake: lake.unstack("action_{zone}_sp"),
    "join": lambda lake: lake.join(TARIFF, by="policy"),
    "concat": lambda lake: Lake.concat([lake, lake.with_columns(obs_x="-obs_x").cut(4)]),
    "saved": lambda lake: lake.save("it", overwrite=True) or Lake(lake.path, "it"),
}
TARIFF = pl.DataFrame(
    [
        (policy, f"2031-03-{29 + hour // 24}T{hour % 24:02}:00Z", hour, hour / 8)
        for policy, every in (("p", 3), ("q", 6))
        for hour in range(0, 42, every)
    ],
    ["policy", "time", "obs_tariff", "reward_fee"],
    orient="row",
)


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Three files of two layouts, with zones, gaps, a clock, and every kind of ending."""
    path, random = tmp_path_factory.mktemp("varied"), np.random.default_rng(0)
    with Writer(path) as writer:
        for number, steps in enumerate((14, 1, 9, 12, 7, 11)):
            x, y, outdoor, z = random.normal(size=(4, steps + number % 2)).astype(np.float32)
            x[4:5] = np.nan if number % 3 else x[4:5]
            obs = {"x": x, "y": y, "outdoor_temperature": outdoor} | ({"z": z} if number > 3 else {})
            u, a, b = random.normal(size=(3, steps))
            labels = {"price": number + 1, "policy": "pq"[number % 2]}
            zones = ("east", "west", "core")[: 2 + (number > 3)]
            obs |= {f"{zone}_t": y + place for place, zone in enumerate(zones)}
            actions = {"u": u} | {f"{zone}_sp": u * place for place, zone in enumerate(zones, 2)}
            made = Episode(obs, actions, {"a": a, "b": b}, terminated=number < 3, labels=labels)
            made.columns["time"] = np.datetime64("2031-03-29T00") + np.arange(steps) * np.timedelta64(4, "h")
            made.clock = "Europe/Berlin"
            writer.add(made)
            if number % 2:
                writer.commit()
    return Lake(path)


def batches(lake, tokenizer):
    takes = {
        "later": Take("obs_x", [-1, 0, 3]),
        "reward": Take("reward_total", range(-2, 6)),
    }
    for options in (
        {"sampling": "sweep", "takes": {f"take_{name}": take for name, take in takes.items()}},
        {"sampling": "reward", "windows": 32},
        {"tokenizer": tokenizer, "windows": 32, "kernel": "numpy"},
        {"tokenizer": tokenizer, "windows": 32},
    ):
        yield from WindowDataset(lake, length=4, batch_size=32, **options)
    takes |= {
        "next": Take("obs_x", [0, 4], final=True, pad="edge", scale="standard"),
        **{name: Take(name, range(6), final=True) for name in ("time", "step", "is_terminal", "action_u")},
    }
    for samples in (Samples(lake, takes, length=2), Samples(lake, tokenizer=tokenizer, length=3, stride=2)):
        yield samples[np.arange(len(samples))]
    if len(transitions := Transitions(lake, n_step=2)):
        yield transitions.sample(64)


def plain_ids(table):
    """Without the mark that an episode of a view gets when it is stored."""
    return table.with_columns(pl.col(pl.String).str.replace_all(r"\+[0-9a-f]{12}", ""))


@settings(max_examples=12, phases=[Phase.explicit, Phase.generate])  # Shrinking would take many minutes.
@given(st.lists(st.sampled_from(list(CALLS)), min_size=1, max_size=5))
@example(["reward", "unstack", "join", "cut", "saved", "forecast"])
@example(["join", "saved", "unstack", "concat", "split"])
def test_a_view_and_its_export_agree(varied, tmp_path_factory, names):
    view = varied
    for name in names:
        try:
            view = CALLS[name](view)
        except DataError:
            assume(False)
    export(view, path := tmp_path_factory.mktemp("export") / "lake")
    copy = Lake(path)
    assert view.layouts == copy.layouts
    for table in (
        Lake.episodes,
        lambda lake: lake.stats(quantiles=[0.3]).table,
        lambda lake: lake.filter("length > 2").stats().table,
        lambda lake: lake.steps().sort("episode_id", "step").collect(),
        lambda lake: lake.sql(
            "SELECT policy, SUM(reward_total) FROM steps JOIN episodes USING (episode_id) GROUP BY 1 ORDER BY 1"
        ),
        lambda lake: lake.audit().filter(pl.col("check") != "dropped_group").sort(pl.all()),
    ):
        assert_frame_equal(
            plain_ids(table(view)), plain_ids(table(copy)), check_column_order=False, rel_tol=1e-9, abs_tol=1e-12
        )
    for ours, theirs in zip(in_order(view), in_order(copy), strict=True):
        assert_same(ours.final_columns, theirs.final_columns)
    fits = [Tokenizer.fit(lake, gamma=0.9, horizon=2) for lake in (view, copy)]
    for ours, theirs in zip(batches(view, fits[0]), batches(copy, fits[1]), strict=True):
        assert_same(ours, theirs, atol=1e-5)


def test_a_take_of_time_is_in_seconds_also_beside_a_derived_column(varied):
    view = varied.with_columns(obs_w=OUTDOOR + 1).cut(5).filter("first_step = 5")
    batch = Samples(view, {"time": Take("time"), "w": Take("obs_w")}, numpy=True).at([0], [1])
    assert batch["time"].item() == np.datetime64("2031-03-30T00", "s").astype(int)
    assert batch["w"].item() == varied.episode(view.episodes()["parent_id"][0]).obs[6, 2] + 1


def first(lake, **options):
    return next(iter(WindowDataset(lake, length=4, batch_size=8, **options)))


def files(cache):
    return {path: path.stat().st_mtime_ns for path in cache.rglob("*.*") if path.suffix in (".arrow", ".npz")}


def test_a_new_reward_builds_no_observations_even_if_it_drops_each_last_step(tmp_path, cache):
    lake = lake_of(tmp_path, episode(2000), episode(1000))
    first(lake)
    before = files(cache)
    first(lake.with_columns(reward_energy="-next_obs_outdoor_temperature").rename_columns({"obs_hour": "obs_h"}))
    new = [path for path in files(cache).keys() - before.keys() if path.suffix == ".arrow"]
    assert new and max(path.stat().st_size for path in new) < 3000 * 4 * 3


AGAIN = """
import sys, polars as pl
from trajlake.loader import WindowDataset
from trajlake.query import Lake, parts
if len(sys.argv) > 2:
    parts.StepReader = None
view = Lake(sys.argv[1]).with_columns(reward_c=pl.col("next_obs_x") * pl.col("price"), obs_w="obs_x * 2")
view = view.keep_steps("step > 0").cut("1d").filter("length > 1")
print(view.episodes().rows(), view.stats().table.rows(), next(iter(WindowDataset(view, batch_size=4))))
"""


def test_a_view_that_another_process_used_reads_no_step_again(varied, cache):
    expected, built = python(AGAIN, varied.path).stdout, files(cache)
    assert python(AGAIN, varied.path, "without a reader").stdout == expected and files(cache) == built
    trajlake("cache", "--clear")
    assert files(cache) == {}


FACTOR = 1


def scaled(series):
    return series * FACTOR


@pytest.mark.parametrize(
    "expr",
    [
        OUTDOOR.map_batches(scaled, return_dtype=pl.Float32),
        OUTDOOR.rolling_map(lambda s: scaled(s).sum(), 1),
        pl.fold(pl.lit(0.0, pl.Float32), lambda _, s: scaled(s), [OUTDOOR]),
    ],
)
def test_a_python_function_is_run_every_time(tmp_path, cache, monkeypatch, expr):
    lake = lake_of(tmp_path, episode())
    old = lake.with_columns(reward_total=expr)
    once = first(old)["reward"]
    monkeypatch.setitem(globals(), "FACTOR", 2)
    new = lake.with_columns(reward_total=expr)
    assert np.array_equal(first(new)["reward"], 2 * once) and np.array_equal(first(old)["reward"], once)
    trajlake("cache", "--clear")
    with pytest.raises(DataError, match="now gives other values"):
        first(old)


def test_no_result_is_served_for_another_expression_label_or_input(tmp_path, cache):
    lake = lake_of(tmp_path, Episode({"x": [1.0, 2.0], "y": [3.0, 4.0]}, [0, 0], labels={"price": 1}))
    x, price = pl.col("obs_x"), pl.col("price")

    def total(source, expr):
        view = source.with_columns(reward_total=expr)
        assert first(view)["reward"][0].sum() == view.episodes()["return_total"].item()
        return view.episodes()["return_total"].item()

    assert total(lake, x * price) == 3 and total(lake.with_labels(price="price * 5"), x * price) == 15
    assert total(lake.rename_columns({"obs_x": "obs_y", "obs_y": "obs_x"}), x * price) == 7
    assert total(lake.with_columns(obs_x=-x), x * price) == -3
    assert [total(lake, x < limit) for limit in (np.inf, -np.inf)] == [2, 0]
    assert [total(lake, x.cast(int).is_in([*range(10, 500), middle, *range(500, 999)])) for middle in (1, 7)] == [1, 0]


@pytest.mark.parametrize(
    "expr",
    [
        (OUTDOOR * 0).rank("random"),
        pl.concat_list(OUTDOOR, -OUTDOOR).list.sample(1).list.first(),
        pl.concat_list(OUTDOOR, -OUTDOOR).list.eval(pl.element().shuffle()).list.first(),
    ],
)
def test_random_numbers_are_drawn_anew(tmp_path, expr):
    lake = lake_of(tmp_path, episode(200))
    one, other = (lake.with_columns(extra_y=expr).steps().collect()["extra_y"] for _ in range(2))
    assert not one.equals(other)


def test_a_result_of_other_rules_is_not_served(tmp_path, cache, monkeypatch):
    lake, wrapping = lake_of(tmp_path, episode()), pl.col("obs_hour").cast(pl.Int8) * 60
    with monkeypatch.context() as patch:
        patch.setattr(mending, "VERSION", 0)
        patch.setattr(mending, "mended", lambda expr, _: expr)
        assert next(iter(lake.with_columns(obs_y=wrapping))).columns["obs_y"][18] == 56
    assert next(iter(lake.with_columns(obs_y=wrapping))).columns["obs_y"][18] == 1080


def test_a_long_chain_of_calls_is_computed_again(tmp_path, cache):
    view = lake_of(tmp_path, Episode({"x": [0.0, 1.0, 2.0]}, [0, 0]))
    for _ in range(250):
        view = view.with_columns(obs_x=pl.col("obs_x") + 1)
    shutil.rmtree(cache, ignore_errors=True)  # Windows keeps what is open or mapped.
    (found,) = view
    assert found.obs[:, 0].tolist() == [250, 251] and found.final_obs.tolist() == [252]


def test_the_columns_of_one_call_are_read_together(tmp_path, cache, monkeypatch):
    lake, opened = lake_of(tmp_path, Episode(np.arange(90.0).reshape(3, 30), [0, 0])), []
    monkeypatch.setattr(parts, "StepReader", lambda *args: opened.append(args) or StepReader(*args))
    view = lake.with_columns(**{f"obs_{n}": -pl.col(f"obs_{n}") for n in range(30)})
    assert len(opened) == 2  # Without the final observations, and with them.
    assert next(iter(view)).final_obs.tolist() == list(range(-60, -90, -1))


def test_a_cleared_or_damaged_result_is_computed_again(tmp_path, cache):
    view = lake_of(tmp_path, episode(5000)).with_columns(obs_twice=2 * OUTDOOR)
    expected = view.steps().collect()
    for damage in (lambda b: b[:100], lambda b: b[:9000] + bytes(50) + b[9050:], lambda b: b""):
        for path in files(cache):
            path.chmod(0o644)
            path.write_bytes(damage(path.read_bytes()))
        assert view.steps().collect().equals(expected)
    elsewhere = pickle.loads(pickle.dumps(view))
    assert elsewhere.stats().table.equals(view.stats().table)
    trajlake("cache", "--clear")
    with pytest.raises(DataError, match="Make the view again"):
        next(iter(elsewhere))
    assert view.steps().collect().equals(expected)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_stream_a_view_whose_files_they_build(varied, cache, context):
    view = varied.with_columns(obs_w=OUTDOOR.map_batches(lambda s: s * 2, return_dtype=pl.Float32)).cut(5)
    dataset = WindowDataset(view, length=3, batch_size=8, windows=64, block_files=1, advance=False)
    found = list(DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context=context, timeout=100))
    for ours, theirs in zip(found, dataset, strict=True):
        assert_same(ours, theirs)


def test_a_loader_state_belongs_to_its_view_in_whatever_files(tmp_path):
    for seed in (0, 1):
        with Writer(tmp_path) as writer:
            writer.add(episode(seed=seed))
    swap = {"obs_hour": "obs_outdoor_temperature"}
    views = [
        lambda lake: lake,
        lambda lake: lake.with_columns(obs_outdoor_temperature=OUTDOOR + 1),
        lambda lake: lake.with_columns(obs_outdoor_temperature=OUTDOOR + 2),
        lambda lake: lake.drop_columns("obs_hour"),
        lambda lake: lake.drop_columns("obs_outdoor_temperature").rename_columns(swap),
        lambda lake: lake.keep_steps("step < 30"),
        lambda lake: lake.keep_steps("step >= 30"),
    ]
    states = [WindowDataset(make(Lake(tmp_path))).state_dict() for make in views]
    assert compact(tmp_path) == (2, 1)
    for own, make in zip(states, views, strict=True):
        dataset = WindowDataset(make(Lake(tmp_path)))
        dataset.load_state_dict(own)
        for other in (state for state in states if state is not own):
            with pytest.raises(DataError, match="selection"):
                dataset.load_state_dict(other)
