import numpy as np
import pytest
from scipy import stats

from trajlake.schema import DataError, Episode

from support import lake_of


def lake_with(folder, rows):
    return lake_of(
        folder, *(Episode([0], [0], {"a": [r], "b": [-r]}, labels={"policy": p, "site": s}) for p, s, r in rows)
    )


def test_means_are_of_the_groups_that_hold_both(tmp_path):
    base = [("base", 1, 10), ("base", 2, 100), ("base", 3, 1000)]
    new = [("new", 1, 11), ("new", 1, 13), ("new", 1, 15), ("new", 2, 107), ("new", 4, 5), ("lone", 4, 0)]
    table = lake_with(tmp_path, base + new).compare("policy", baseline="base", within="site")
    assert table.columns == ["policy", "objective", "groups", "mean", "baseline", "difference", "low", "high"]
    margin = 12.706205 * 2  # The differences 3 and 7 have a standard error of 2.
    assert table.rows() == [
        ("lone", "a", 0, None, None, None, None, None),
        ("lone", "b", 0, None, None, None, None, None),
        ("new", "a", 2, 60, 55, 5, pytest.approx(5 - margin), pytest.approx(5 + margin)),
        ("new", "b", 2, -60, -55, -5, pytest.approx(-5 - margin), pytest.approx(-5 + margin)),
    ]


@pytest.mark.parametrize("count", [2, 3, 4, 30, 700])
@pytest.mark.parametrize("within", ["site", ()])
def test_the_interval_is_scipy_s(tmp_path, within, count):
    base, gain = np.random.default_rng(0).normal(size=(2, count)) * [[10], [7]]
    rows = [(p, s, r) for p, returns in ((0, base), (1, base + gain)) for s, r in enumerate(returns)]
    table = lake_with(tmp_path, rows).compare("policy", baseline="0", within=within)
    test = stats.ttest_rel(base + gain, base) if within else stats.ttest_ind(base + gain, base, equal_var=False)
    assert table.select("low", "high").row(0) == pytest.approx(test.confidence_interval(), rel=1e-4)


def test_equal_policies_seem_to_differ_in_one_trial_of_twenty(tmp_path):
    trials = np.random.default_rng(1).normal(size=(2, 2, 400))
    episodes = (
        Episode([0], [0], {str(n): [r] for n, r in enumerate(trials[p, s])}, labels={"policy": p, "site": s})
        for p, s in np.ndindex(2, 2)
    )
    table = lake_of(tmp_path, *episodes).compare("policy", baseline=0, within="site")
    assert 0.025 < (table["low"] * table["high"] > 0).mean() < 0.075


def test_one_episode_of_each_gives_no_interval(tmp_path):
    table = lake_with(tmp_path, [("x", 1, 1), ("y", 1, 3)]).compare("policy", baseline="x")
    assert table.select("difference", "low", "high").row(0) == (2, None, None)


def lasting(folder, base, new):
    """Lengths, negative where the episode terminated. Each step earns 1."""
    return lake_of(
        folder,
        *(
            Episode(*np.ones((3, abs(n))), terminated=n < 0, labels={"policy": policy})
            for policy, lengths in (("base", base), ("new", new))
            for n in lengths
        ),
    )


@pytest.mark.parametrize(
    ("base", "new"),
    [([31, 365], [31, 31]), ([30], [31]), ([-20, -30], [7]), ([-20], [50, 50, 27]), ([31, -365], [31, 31])],
)
def test_episodes_that_were_stopped_at_other_lengths_are_refused(tmp_path, base, new):
    for sides in ((base, new), (new, base)):
        with pytest.raises(DataError, match=r"differ in length .* Add 'length' to within"):
            lasting(tmp_path, *sides).compare("policy", baseline="base")


@pytest.mark.parametrize(
    ("base", "new", "difference"), [([28, 31], [31, 28], 0), ([-20, -30], [-45], 20), ([-20, 50], [50, 50], 15)]
)
def test_lengths_that_were_earned_or_are_alike_are_compared(tmp_path, base, new, difference):
    assert lasting(tmp_path, base, new).compare("policy", baseline="base")["difference"].item() == difference


def test_the_way_out_compares_like_with_like(tmp_path):
    table = lasting(tmp_path, [31, 365], [31, 31]).compare("policy", baseline="base", within="length")
    assert table.select("groups", "difference").row(0) == (1, 0)


def test_a_wrong_baseline_is_named(sample):
    with pytest.raises(DataError, match="Did you mean 'rule_based'"):
        sample.compare("policy", baseline="rulebased")
    with pytest.raises(DataError, match="nothing to compare"):
        sample.filter("policy = 'noisy'").compare("policy", baseline="noisy")
