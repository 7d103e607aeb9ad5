"""Every answer is applied to its file: as keywords, as flags and in the recipe."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest

from trajlake.cli import main
from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import ACTIONS, FLAT, OBS, REWARDS, digest, lengths, write
from support import in_order, shell_words

FIELD = Path(__file__).with_name("field")
SIX, PICTURES = np.arange(6.0) + 1, np.ones((5, 4, 4, 3), np.uint8)
ONE_STEP = FLAT | {"dones": [0, 1, 1, 1, 1]}
BATCH = {"obs": OBS[..., None], "actions": OBS + 1, "rewards": OBS + 1}
GAME = {"obs": range(21), "action": np.arange(21) % 9, "reward": np.arange(21) == 9, "is_first": np.arange(21) == 0}
TURNS = {"obs": SIX, "action": SIX}


def shape(episodes):
    """Their lengths, then the numbers of observation columns and of extras, and the return."""
    first = episodes[0]
    observed = sum(name.startswith("obs_") for name in first.columns)
    return lengths(episodes), observed, len(first.extras), sum(e.rewards["total"].sum() for e in episodes if e.rewards)


# By what the question says: the file, and what each answer makes of it.
DOUBTS = {
    "either axis": (BATCH, [([5, 5], 1, 0, 55), ([2] * 5, 1, 0, 55)]),
    "row after row": (ONE_STEP, [([2, 1, 1, 1], 2, 0, 15), ([5], 2, 1, 15)]),
    "runs on": (
        FLAT | {"dones": [1, 0, 1, 0, 0], "next_obs": OBS + np.array([[2], [2], [50], [2], [2]])},
        [([1, 2, 2], 2, 0, 15), ([3, 2], 2, 1, 15)],
    ),
    "leaps just before": (
        {"obs": [1, 2, 3, 90, 91, 92], "action": SIX, "dones": SIX == 4},
        [([3, 3], 1, 0, 0), ([4, 2], 1, 0, 0)],
    ),
    "no rewards": (TURNS | {"terminals": SIX % 3 == 0}, [([2, 2], 1, 0, 0), ([3, 3], 1, 0, 0)]),
    "spends on its reset": (
        {"obs": [1, 2, 3, 4, 90, 91], "action": SIX, "reward": SIX == 3, "terminated": SIX == 3},
        [([3, 2], 1, 0, 1), ([3, 3], 1, 0, 1)],
    ),
    "may be a filler": (GAME, [([20], 1, 0, 1), ([21], 1, 0, 1)]),
    "ends with an action of zero": (
        GAME | {"action": (np.arange(21) + 1) % 21, "reward": np.arange(21) == 20, "is_last": np.arange(21) == 20},
        [([20], 1, 0, 1), ([21], 1, 0, 1)],
    ),
    "led to its row": (
        {"obs": SIX, "action_fan": SIX, "action_valve_prev": SIX},
        [([5], 1, 0, 0), ([6], 1, 0, 0)],
    ),
    "nothing but zeros": ({"obs": SIX * (SIX < 4), "action": SIX < 4}, [([3], 1, 0, 0), ([6], 1, 0, 0)]),
    "writes next": (FLAT | {"ptr": 2}, [([5], 2, 0, 15), ([2], 2, 0, 3), ([5], 2, 0, 15)]),
    "earlier value": (TURNS | {"episode": [0, 0, 1, 1, 0, 0]}, [([4, 2], 1, 0, 0), ([2, 2, 2], 1, 0, 0)]),
    "does not rise": (FLAT | {"step": [4, 3, 2, 1, 0]}, [([5], 2, 1, 15), ([5], 2, 1, 15)]),
    "in most rows": (FLAT | {"next_obs": OBS + 0.5}, [([1] * 5, 2, 0, 15), ([5], 2, 0, 15)]),
    "whose row": (TURNS | {"player": list("ababab")}, [([3, 3], 1, 0, 0), ([6], 1, 1, 0)]),
    "blank in some rows": (
        {"obs": range(8), "action": range(8), "env_id": [0, 1, 0, 1, 0, 1, np.nan, 1]},
        [([8], 1, 1, 0)],
    ),
    "row before's": ({"obs": SIX, "next_obs": SIX + 1, "prev_action": SIX}, [([5], 1, 0, 0), ([6], 1, 0, 0)]),
    "0 on a few rows": (FLAT | {"mask": [1, 1, 0, 1, 1]}, [([3, 2], 2, 0, 15), ([5], 2, 1, 15)]),
    "observed too": (FLAT | {"render": PICTURES}, [([5], 3, 0, 15), ([5], 2, 1, 15)]),
    "may be next observations": (
        dict.fromkeys(["obs_x", "obs_y", "obs_next_x", "action"], SIX),
        [([6], 2, 1, 0), ([6], 3, 0, 0)],
    ),
    "versions of one reward": (
        TURNS | {"reward_sparse": SIX == 6, "reward_dense": SIX},
        [([6], 1, 1, 1), ([6], 1, 1, 21), ([6], 1, 0, 22)],
    ),
    "numbered alike": (
        {f"{name}_{n}": values for name, values in FLAT.items() for n in (0, 1)},
        [([5, 5], 2, 0, 30), ([5], 4, 0, 30)],
    ),
    "prefixes": (
        {f"{prefix}_{name}": values[:n] for name, values in FLAT.items() for prefix, n in (("train", 5), ("test", 2))},
        [([5], 2, 0, 15), ([2], 2, 0, 3)],
    ),
    "could both be": (FLAT | {"done": [0, 0, 1, 0, 0], "dones": [0] * 5}, [([5], 2, 0, 15), ([3, 2], 2, 0, 15)]),
    "true and false": (FLAT | {"timeout": ACTIONS}, [([5], 2, 1, 15)]),
    "does not split": (FLAT | {"indices": range(5)}, [([5], 2, 1, 15)]),
    "not one value": (FLAT | {"first": OBS}, [([5], 2, 1, 15)]),
    "not real numbers": (FLAT | {"obs_mode": list("abcde")}, [([5], 2, 1, 15)]),
    "among s, a, r, d, s2": (
        {"s": OBS, "a": ACTIONS, "r": REWARDS, "d": [0, 0, 1, 0, 0], "s2": OBS + 2},
        [([3, 2], 2, 0, 15)],
    ),
    "no observations found among Room": (
        {"Room (°C)": SIX, "Valve, % $open": -SIX, "rh=": SIX, "id": range(6), "reward": SIX},
        [([6], 2, 1, 21)],
    ),
}


def question_on(source, lake, **options):
    with pytest.raises(DataError) as caught:
        ingest(source, lake, **options)
    (question,) = caught.value.report.questions
    return question, caught.value.report


@pytest.mark.parametrize("text", DOUBTS)
def test_every_answer_works_as_keywords_as_flags_and_in_the_recipe(tmp_path, text):
    content, shapes = DOUBTS[text]
    path = write(tmp_path / ("a.parquet" if "Room" in text else "a.npz"), content)
    question, report = question_on(path, tmp_path / "none")
    assert text in question.text and question.files == [path.as_posix()] and not (tmp_path / "none").exists()
    for number, (answer, expected) in enumerate(zip(question.answers, shapes, strict=True)):
        by_keywords, by_flags, by_recipe = (tmp_path / f"{way}{number}" for way in "kfr")
        assert ingest(path, by_keywords, **answer.options).warnings == []
        assert shape(in_order(Lake(by_keywords))) == expected, answer
        assert main(["ingest", str(path), "--into", str(by_flags), *shell_words(answer.flags)]) == 0
        chosen = (line[2:] if line.endswith(f"  # {answer.meaning}") else line for line in report.recipe.splitlines())
        (tmp_path / "r.toml").write_text("\n".join(chosen), encoding="utf-8")
        ingest(path, by_recipe, recipe=tmp_path / "r.toml")
        assert digest(by_keywords) == digest(by_flags) == digest(by_recipe)


@pytest.mark.parametrize("name", json.loads((FIELD / "expected.json").read_text()))
def test_answers_lead_on_until_a_field_file_is_read(tmp_path, name):
    def follow(options, asked):
        try:
            ingest(FIELD / name, tmp_path, dry_run=True, **options)
        except DataError as error:
            assert error.report.questions or not asked, (options, error)
            for question in error.report.questions[:1]:
                assert str(question) not in asked and question.answers
                for answer in question.answers:
                    follow(options | answer.options, [*asked, str(question)])

    follow({}, [])


def test_an_answer_keeps_the_keys_that_were_given(tmp_path):
    path = write(tmp_path / "a.npz", {"x": OBS, "u": ACTIONS, "junk": OBS, "done": [0] * 5, "dones": [0] * 5})
    question, _ = question_on(path, tmp_path / "lake", keys={"obs": "x", "action": "u", "ignore": "junk"})
    assert question.answers[0].flags == "--key ignore=done"
    ingest(path, tmp_path / "lake", **question.answers[0].options)
    assert shape(in_order(Lake(tmp_path / "lake"))) == ([5], 2, 0, 0)


def test_a_second_answer_does_not_undo_the_first(tmp_path):
    path, options = write(tmp_path / "a.npz", FLAT | {"timeout": ACTIONS, "indices": range(5)}), {}
    for _ in range(2):
        options |= question_on(path, tmp_path / "lake", **options)[0].answers[0].options
    assert ingest(path, tmp_path / "lake", **options).steps == 5


@pytest.fixture
def mixed(tmp_path):
    """Two kinds of file that are in doubt, and one that is not."""
    (tmp_path / "in").mkdir()
    for number in range(3):
        write(tmp_path / f"in/flags{number}.npz", ONE_STEP | {"observations": OBS + number})
    write(tmp_path / "in/batch.npz", BATCH)
    write(tmp_path / "in/plain.npz", FLAT)
    return ["ingest", str(tmp_path / "in"), "--into", str(tmp_path / "lake")]


def test_there_is_one_question_for_a_kind_and_the_other_files_go_in(tmp_path, mixed, capsys):
    assert main(mixed) == 1 and len(Lake(tmp_path / "lake")) == 1
    errors = capsys.readouterr().err
    assert errors.count("goal_flag=true") == errors.count("--time-axis 0") == errors.count("and 2 more files") == 1
    report = ingest(tmp_path / "in", tmp_path / "lake", skip_bad=True)
    assert [len(question.files) for question in report.questions] == [1, 3] and len(report.rejected) == 4


@pytest.mark.parametrize(("typed", "status", "episodes"), [("x\n1\n2\n", 0, 6), ("\n2\n", 1, 4), ("", 1, 1)])
def test_a_terminal_is_asked_and_told_the_flags(tmp_path, mixed, monkeypatch, capsys, typed, status, episodes):
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    for stream in (sys.stdin, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    assert main(mixed) == status and len(Lake(tmp_path / "lake")) == episodes
    assert ("and 2 more files, add: --rule goal_flag=true" in capsys.readouterr().err) == bool(typed)
