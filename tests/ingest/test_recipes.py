import pytest

from trajlake.cli import SAMPLE, main
from trajlake.ingest import ingest
from trajlake.ingest.options import Options
from trajlake.query import Lake

from reading import FLAT, write

RECIPE = """
labels = "{name}.npz"
action-row = "next"
[keys]
obs = ["observations"]
reward = "absent"
[values]
Occ = 1
"-999" = nan
[limits]
features = 3
"""


def test_a_recipe_gives_options_and_arguments_override_them(tmp_path):
    (tmp_path / "r.toml").write_text(RECIPE, encoding="utf-8-sig")
    write(tmp_path / "a.npz", FLAT)
    command = [
        "ingest",
        str(tmp_path / "a.npz"),
        "--into",
        str(tmp_path / "lake"),
        "--recipe",
        str(tmp_path / "r.toml"),
    ]
    assert main([*command, "--key", "reward=rewards", "--max-nesting", "4"]) == 1
    assert main([*command, "--key", "reward=rewards", "--max-features", "4", "--value", "-1=none"]) == 0
    (item,) = Lake(tmp_path / "lake")
    assert (item.labels, item.actions[:, 0].tolist()) == ({"name": "a"}, [101, 102, 103, 104])
    assert Options.of({"recipe": tmp_path / "r.toml", "values": {0: None}}).values == {
        "Occ": 1,
        "-999": None,
        "0": None,
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lables = 'x'", "Did you mean 'labels'"),
        ("every = 15m", "not TOML"),
        ("every = 15", "every must be text"),
        ("replace = 'no'", "true or false"),
        ("[keys]\nobs = 'a'\nevery = '15m'", "Move it to the top"),
        ("[how]\nB1.kwh = 'mean'", "Put it in quotes"),
        ("[keys]\nobs = 3", "a name, or a list"),
        ("[limits]\nfeature = 3", "Did you mean 'features'"),
        ("[values]\nOcc = 'on'", "Give a number"),
        ("encoding = 'klingon'", "No encoding"),
        ("action_row = 'previous'", "'same' or 'next'"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(tmp_path, text, cause):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(ValueError, match=cause):
        ingest(SAMPLE, tmp_path / "lake", recipe=tmp_path / "r.toml")
