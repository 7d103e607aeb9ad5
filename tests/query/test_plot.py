import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajlake.query.report.trends import thinned
from trajlake.schema import DataError, Episode

from support import lake_of, trajlake


def logged(first, obs, **labels):
    item = Episode({"room": np.array(obs, float)}, {"valve": np.arange(len(obs))}, labels=labels)
    item.columns["time"], item.clock = np.datetime64(first) + np.arange(len(obs)).astype("m8[h]"), "Europe/Berlin"
    return item


def test_a_log_is_one_line_in_local_time_with_gaps_as_gaps_and_actions_as_steps(tmp_path):
    lake = lake_of(tmp_path, logged("2031-01-02T00", [4, 5]), logged("2031-01-01T00", [1, np.nan, 2, 3]))
    for some in (lake, lake.cut(1)):
        room, valve = some.plot().data
        np.testing.assert_array_equal(room.y, [1, np.nan, 2, 3, np.nan, 4, 5, np.nan])
        assert room.x[0] == np.datetime64("2031-01-01T01") and room.marker.size.tolist() == [4, 0, 0, 0, 0, 0, 0, 0]
        assert (room.line.shape, valve.line.shape) == ("linear", "hv")


def test_buildings_that_share_their_time_get_a_line_each(tmp_path):
    made = [logged(day, [n, n], site=site) for n, site in enumerate("ab") for day in ("2031-01-01T00", "2031-01-02T00")]
    assert sorted(trace.name for trace in lake_of(tmp_path, *made).plot("room").data) == ["a", "b"]


def test_columns_and_episodes_are_chosen_and_what_is_left_out_is_said(sample):
    figure = sample.plot(["obs_outdoor_temperature", "reward_[ec]*"])
    assert len(figure.data) == 3 * 5 and figure.layout.title.text == "Drawn: 5 of 34 episodes."
    assert [len(trace.y) for trace in sample.plot("*bulk_storage_air_temp*").data] == [433] * 4
    item = next(iter(sample))
    (trace,) = sample.plot("hour", item.id).data
    assert trace.y[:-1].tolist() == item.columns["obs_hour"].tolist() and trace.x[:-1].tolist() == list(range(432))
    with pytest.raises(DataError, match="Did you mean 'obs_hour'"):
        sample.plot("obs_huor")
    with pytest.raises(DataError, match="no episode 'x'"):
        sample.plot(episodes=["x"])


@given(st.integers(5_000, 200_000), st.integers(0, 99))
def test_thinning_keeps_peaks_and_gaps(count, seed):
    random = np.random.default_rng(seed)
    values, (peak, dip, gap) = random.random(count), random.choice(count, 3, replace=False)
    values[[peak, dip, gap]] = 9, -9, np.nan
    kept = thinned(values)
    assert {0, peak, dip, gap, count - 1} <= set(kept.tolist()) and len(kept) <= 6_000


def test_the_shell_writes_a_page_that_needs_no_network(tmp_path):
    lake = lake_of(
        tmp_path, logged("2031-01-01T00", [1, 2], site="</script><b>"), logged("2031-01-01T00", [3], site="b")
    )
    trajlake("plot", lake.path, "room", "-o", tmp_path / "plot.html", check=True)
    page = (tmp_path / "plot.html").read_text("utf-8")
    assert "obs_room" in page and "<script src" not in page and "</script><b>" not in page
