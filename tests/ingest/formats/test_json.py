import base64
import gzip
import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from trajlake.ingest import ingest
from trajlake.ingest.formats.tables import records
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import OBS, Maker
from reading_formats import PARTS, ROWS, STEPS, both_episodes
from support import in_order, shared


def dumps(value, **options):
    return json.dumps(value, default=np.ndarray.tolist, **options)


def lines(values, **options):
    return "".join(dumps(value, **options) + "\n" for value in values)


def saved(folder, text, name="a.json"):
    (folder / name).write_text(text, "utf-8", newline="")
    return folder / name


NESTED = [
    {"obs": {"at": [r["obs_0"], r["obs_1"]]}, "action": [r["action"]], "reward": r["reward"], "done": r["done"]}
    for r in ROWS
]
LAYOUTS = {
    "a step a line": lines(ROWS),
    "blank lines and a BOM": "\ufeff\r\n" + lines(ROWS).replace("\n", "\r\n\r\n"),
    "steps spread over lines": lines(ROWS, indent=1),
    "nested steps": lines(NESTED),
    "numbers as text": lines({name: str(value) for name, value in row.items()} for row in ROWS),
    "a list of steps": dumps(ROWS, indent=2),
    "a list, a step a line": "[" + ",\n".join(map(dumps, ROWS)) + "]",
    "steps in a wrapper": dumps({"version": 2, "data": ROWS}),
    "columns": dumps(STEPS),
    "an episode a line": lines(PARTS),
    "a list of episodes": dumps({"episodes": PARTS}),
    "lists of steps": dumps([ROWS[:3], ROWS[3:]]),
    "a list of steps a line": lines([ROWS[:3], ROWS[3:]]),
    "pandas by column": dumps({name: {str(at): row[name] for at, row in enumerate(ROWS)} for name in ROWS[0]}),
    "pandas split": dumps({"columns": list(ROWS[0]), "index": [*range(5)], "data": [[*r.values()] for r in ROWS]}),
}


@pytest.mark.parametrize("batch", [1, 200, 1 << 20])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_episodes(tmp_path, monkeypatch, layout, batch):
    monkeypatch.setattr(records, "_BATCH_CHARACTERS", batch)
    both_episodes(saved(tmp_path, LAYOUTS[layout]), tmp_path)


def test_compressed_lines(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(lines(ROWS).encode()))
    both_episodes(tmp_path, tmp_path)


@pytest.mark.parametrize("batch", [1, 1 << 20])
def test_null_nan_words_and_missing_keys_are_gaps(tmp_path, monkeypatch, batch):
    monkeypatch.setattr(records, "_BATCH_CHARACTERS", batch)
    steps = [{"obs": value, "action": 1} for value in (20, None, float("nan"), "unavailable", 21.5)] + [{"action": 1}]
    ingest(saved(tmp_path, lines(steps)), tmp_path / "lake")
    (item,) = Lake(tmp_path / "lake")
    np.testing.assert_array_equal(item.obs[:, 0], [20, np.nan, np.nan, np.nan, 21.5, np.nan])


def test_null_in_an_episodes_array_is_a_gap(tmp_path):
    ingest(saved(tmp_path, dumps({"obs": [[1, None], [3, 4], [5, 6]], "actions": [0, 1, 0]})), tmp_path / "lake")
    np.testing.assert_array_equal(next(iter(Lake(tmp_path / "lake"))).obs, [[1, np.nan], [3, 4], [5, 6]])


def test_whole_observations_are_stored_as_those_with_a_point(tmp_path):
    for name, value in (("a.jsonl", 20), ("b.jsonl", 20.5)):
        saved(tmp_path, lines([{"obs": value, "action": 1}] * 2), name)
    ingest(tmp_path, tmp_path / "lake")
    assert Lake(tmp_path / "lake").episodes()["layout"].n_unique() == 1


def test_what_is_said_of_an_episode_becomes_its_labels(tmp_path):
    text = lines(part | {"success": not at, "task": "stack"} for at, part in enumerate(PARTS))
    episodes = both_episodes(saved(tmp_path, text), tmp_path)
    assert [(item.labels["success"], item.labels["task"]) for item in episodes] == [(True, "stack"), (False, "stack")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lines(ROWS)[:-9], "cut short within line 5"),
        (lines(ROWS) + "7\n", "line 6 is not an object"),
        (lines(ROWS).replace('"', "'"), "line 1 is not valid JSON.*single quotes"),
        (lines([*ROWS, ROWS[0] | {"obs_0": "warm"}]), "line 6: 'warm' in column 'obs_0'"),
        (lines([PARTS[0], {"observations": OBS}]), "line 2: no actions"),
        ("[" * 100_000, "--max-nesting"),
    ],
    ids=range(6),
)
def test_faults_are_named(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause):
        ingest(saved(tmp_path, text), tmp_path / "lake")


@pytest.mark.parametrize(
    "content",
    [
        dumps(PARTS[0])[:-9].encode(),
        dumps(PARTS[0], indent=1)[:7].encode(),
        lines(PARTS)[:-9].encode(),
        lines(ROWS)[:20].encode(),
        dumps(PARTS[0]).replace("]}", "],}").encode(),
        dumps(ROWS).replace('"', "'").encode(),
        dumps(PARTS[0] | {"site": "Zürich"}, ensure_ascii=False).encode("cp1252"),
    ],
    ids=range(7),
)
def test_a_faulty_episode_in_a_folder_is_rejected_but_faulty_settings_are_not(tmp_path, content):
    saved(tmp_path, dumps(PARTS[1]))
    saved(tmp_path, '{"obs_shape": [2], "action_dim": 1 // discrete\n}', "settings.json")
    (tmp_path / "b.json").write_bytes(content)
    report = ingest(tmp_path, tmp_path / "lake", skip_bad=True)
    assert report.steps == 2 and [path for path, _ in report.rejected] == [(tmp_path / "b.json").as_posix()]


def packed(value):
    """As ray.rllib.utils.compression.pack does."""
    return base64.b64encode(pa.compress(pickle.dumps(value), "lz4", asbytes=True)).decode()


def batch(rows, pack=lambda value: value, **changes):
    columns = {"actions": STEPS["actions"], "rewards": STEPS["rewards"], "terminateds": STEPS["dones"]}
    columns |= {"eps_id": np.array([7, 7, 7, 2, 2]), "t": np.array([0, 1, 2, 0, 1]), "agent_index": np.zeros(5, int)}
    observed = {
        "obs": pack(OBS[rows]),
        "new_obs": pack((OBS + 2 + 50 * STEPS["dones"][:, None])[rows]),
        "infos": [{}] * len(rows),
    }
    return {"type": "SampleBatch"} | observed | {name: values[rows] for name, values in columns.items()} | changes


@pytest.mark.parametrize("pack", [packed, lambda value: value])
def test_rllib_episodes_go_on_over_batches_and_interleave(tmp_path, pack):
    episodes = both_episodes(saved(tmp_path, lines([batch([0, 1, 3], pack), batch([2, 4], pack)])), tmp_path)
    assert [item.final_obs.tolist() for item in episodes] == [[56, 57], [60, 61]] and episodes[0].terminated


def test_rllib_agents_are_kept_apart(tmp_path):
    shared_policy = batch([0, 3, 1, 4, 2], eps_id=[7] * 5, agent_index=[0, 1, 0, 1, 0])
    record = {"type": "MultiAgentBatch", "count": 3, "policy_batches": {"main": shared_policy}}
    episodes = both_episodes(saved(tmp_path, lines([record])), tmp_path)
    assert [(item.labels["policy_id"], item.labels["agent"]) for item in episodes] == [("main", 0), ("main", 1)]


def test_a_packed_column_runs_no_code(tmp_path):
    with pytest.raises(DataError, match="mkdir, which is never run"):
        ingest(saved(tmp_path, lines([batch([0, 1], obs=packed(Maker(tmp_path / "ran")))])), tmp_path / "lake")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("columns", "way_out"),
    [
        ({"item": [b"\x8f\xa3id_"]}, "SingleAgentEpisode.from_state"),
        ({"eps_id": ["a"], "module_id": [None], "obs": [packed(OBS[0])], "actions": [1]}, "unpack_if_needed"),
    ],
)
def test_rllibs_parquet_is_named_with_how_to_convert_it(tmp_path, columns, way_out):
    pq.write_table(pa.table(columns), tmp_path / "run-000001.parquet")
    with pytest.raises(DataError, match=f"RLlib.*{way_out}"):
        ingest(tmp_path, tmp_path / "lake")


def test_a_real_rllib_batch(tmp_path):
    ingest(shared("data/public/rllib_batch.json"), tmp_path)
    episodes = in_order(Lake(tmp_path))
    assert list(map(len, episodes)) == [61, 87, 52] and sum(item.rewards["total"].sum() for item in episodes) == 384
