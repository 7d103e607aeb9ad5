"""Columns and rows under no usual name that explain a file are never just kept."""

import json
import pickle

import numpy as np
import pytest

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import lengths, read, read_all, write

ROWS = np.arange(24)
ENDS = np.isin(ROWS, [4, 13, 23])
NOISE = np.random.default_rng(0).normal(size=24).round(3)
STEPS = {"obs": NOISE, "action": ROWS + 0.5, "reward": ROWS + 1.0}
RESETTING = STEPS | {"obs": ROWS / 10 + np.repeat([0, 50, 20], [5, 9, 10])}
LINES = [f"{NOISE[row]},{row + 0.5},{row + 1}" for row in ROWS]


def question_of(path):
    with pytest.raises(DataError) as caught:
        ingest(path, path.with_name("lake"))
    (question,) = caught.value.report.questions
    return question


def table(folder, lines):
    (folder / "a.csv").write_text("\n".join(lines) + "\n", "utf-8")
    return folder / "a.csv"


@pytest.mark.parametrize(
    ("content", "answer", "expected"),
    [
        (STEPS | {"reset": np.roll(ENDS, 1)}, 1, [5, 9, 10]),
        (STEPS | {"finished": ENDS}, 0, [5, 9, 10]),
        (RESETTING | {"fertig": ENDS}, 0, [5, 9, 10]),
        (STEPS | {"discounts": 1.0 - ENDS}, 0, [5, 9, 10]),
        (STEPS | {"done_idxs": [5, 14, 24]}, 0, [5, 9, 10]),
        (STEPS | {"episode_start_indices": [0, 5, 14]}, 0, [5, 9, 10]),
        (RESETTING | {"kiln": np.repeat([7, 3, 4], [5, 9, 10])}, 0, [5, 9, 10]),
        (STEPS | {"turbine_id": ROWS // 12}, 0, [12, 12]),
        (STEPS | {"run": ROWS // 8}, 0, [8, 8, 8]),
        (STEPS | {"Anlage": ["Nord", "Ost"] * 12}, 0, [12, 12]),
        (STEPS | {"rank": [0, 1, 1, 0, 1, 0] * 4}, 0, [12, 12]),
    ],
)
def test_what_may_part_the_episodes_is_asked_about(tmp_path, content, answer, expected):
    options = question_of(write(tmp_path / "data.npz", content)).answers[answer].options
    assert sorted(lengths(read(tmp_path, content, **options))) == expected


@pytest.mark.parametrize(
    "content",
    [
        STEPS | {"contact": ENDS},
        STEPS | {"phase": np.repeat(["reach", "grasp", "lift"], 8)},
        STEPS | {"obs": ROWS / 10, "option_id": ROWS // 8},
        STEPS | {"obs": ROWS / 10, "gait": ROWS % 4},
        STEPS | {"term": ["spring"] * 24},
    ],
)
def test_a_column_of_one_series_asks_nothing(tmp_path, content):
    assert lengths(read(tmp_path, content)) == [24]


@pytest.mark.parametrize(
    ("flags", "terminated"),
    [({"done_flags": ENDS}, [True] * 3), ({"term": ROWS == 4, "trunc": ENDS & (ROWS > 4)}, [True, False, False])],
)
def test_rarer_names_of_flags_end_episodes(tmp_path, flags, terminated):
    episodes = read(tmp_path, STEPS | flags)
    assert (lengths(episodes), [episode.terminated for episode in episodes]) == ([5, 9, 10], terminated)


@pytest.mark.parametrize(
    ("more", "text"),
    [
        ({"step_type": 1 + ENDS - np.roll(ENDS, 1)}, "is_first"),
        ({"done_idxs": [4, 13, 23]}, "plus one"),
        ({"temp_unit": ["°C"] * 20 + ["degF"] * 4}, "several units"),
        ({"quality": ["Good"] * 23 + ["Bad"]}, "'Bad'"),
    ],
)
def test_what_no_option_can_apply_is_named(tmp_path, more, text):
    question = question_of(write(tmp_path / "data.npz", STEPS | more))
    assert text in question.text
    assert lengths(read(tmp_path, STEPS | more, **question.answers[0].options)) == [24]


def test_two_columns_tell_apart_the_rows_of_one_time(tmp_path):
    content = STEPS | {"time": ROWS // 4 * 60.0, "floor": ROWS // 2 % 2, "box": ["A", "B"] * 12}
    assert lengths(read(tmp_path, content, ".parquet")) == [6] * 4


def test_a_first_action_of_minus_one_is_a_filler(tmp_path):
    files = [{"obs": NOISE[:4] + n, "action": [-1, 2, 0, 1], "reward": [0, 1, 2, 3]} for n in range(3)]
    assert [episode.columns["action_0"].tolist() for episode in read_all(tmp_path, files)] == [[2, 0, 1]] * 3


@pytest.mark.parametrize(
    "lines",
    [
        ["obs,action,reward", *LINES, "", f"{NOISE.sum():.3f},288,300"],
        ["obs,action,reward", *LINES, ",,300"],
        ["step,obs,action,reward", *(f"{row},{LINES[row]}" for row in ROWS), f",{NOISE.mean():.3f},12,12.5"],
        ["step,obs,action,reward", *(f"{row},{LINES[row]}" for row in sorted([*ROWS, 9]))],
        ["obs,action,reward", "[°C],[1],[]", *LINES],
        ["| obs | action | reward |", "|---|---|---|", *(f"| {line.replace(',', ' | ')} |" for line in LINES)],
    ],
    ids=["sums", "one sum", "means", "a copied step", "units", "markdown"],
)
def test_rows_that_are_no_steps_are_left_out(tmp_path, lines):
    ingest(table(tmp_path, lines), tmp_path / "lake")
    (episode,) = Lake(tmp_path / "lake")
    np.testing.assert_allclose(episode.columns["obs_0"], NOISE)
    np.testing.assert_allclose(episode.rewards["total"], ROWS + 1)


def test_a_last_step_after_an_empty_line_stays(tmp_path):
    assert ingest(table(tmp_path, ["obs,action,reward", *LINES[:-1], "", LINES[-1]]), tmp_path / "lake").steps == 24


def test_the_greatest_float32_is_a_sentinel(tmp_path):
    assert "e+38" in question_of(table(tmp_path, ["obs,action,reward", *LINES, "3.4028235e38,1,1"])).text


def test_json_episodes_may_list_their_steps(tmp_path):
    steps = [{"state": [row, 1], "action": row, "reward": 1} for row in range(5)]
    content = {"env": "x", "episodes": [{"seed": 1, "steps": steps[:2]}, {"seed": 2, "steps": steps[2:]}]}
    (tmp_path / "a.json").write_text(json.dumps(content))
    ingest(tmp_path / "a.json", tmp_path / "lake")
    found = {e.labels["seed"]: e.columns["action_0"].tolist() for e in Lake(tmp_path / "lake")}
    assert found == {1: [0, 1], 2: [2, 3, 4]}


class Held:
    def __init__(self, **content):
        vars(self).update(content)


def test_in_a_folder_only_unread_files_that_may_hold_steps_are_rejected(tmp_path):
    (folder := tmp_path / "in").mkdir()
    write(folder / "good.npz", STEPS)
    (folder / "rooms.csv").write_text("Raum,Fläche\nBüro,12\n", "cp1252")
    (folder / "steps.csv").write_text("obs_Büro,action\n1,2\n", "cp1252")
    (folder / "rollout.pkl").write_bytes(pickle.dumps(Held(**STEPS)))
    report = ingest(folder, tmp_path / "lake", skip_bad=True)
    assert report.added == 1
    assert all((name in str(report.rejected)) for name in ("steps.csv", "rollout.pkl")) and len(report.rejected) == 2
