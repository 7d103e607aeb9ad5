"""An expression gives what it says, in every place that takes one."""

import threading
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajlake.cli import main
from trajlake.query.decimals import as_printed
from trajlake.query.lake import selection_of
from trajlake.query.live.examine import examined
from trajlake.query.live.probes import view_for
from trajlake.schema import DataError, Episode

from support import lake_of

pytestmark = pytest.mark.filterwarnings("error")
BERLIN = ZoneInfo("Europe/Berlin")
X, N, TIME = pl.col("obs_x"), pl.col("obs_n"), pl.col("time")
XS, NS = [3.1, 4.1, -999.9, -0.1], [200, 0, 3, 100]
TIMES = [
    datetime(2031, 1, 31, 18, 30),
    datetime(2031, 1, 31, 23, 30),
    datetime(2031, 2, 1, 0, 30),
    datetime(2031, 2, 2),
]
HOUR, FEBRUARY = TIME.dt.hour(), [0, 0, 1, 1]


def timed(rows, **options):
    obs = {"x": np.float32(XS)[rows], "n": np.uint8(NS)[rows]}
    made = Episode(obs, np.zeros(len(rows)), np.ones(len(rows)), **options)
    made.columns["time"] = np.array(TIMES, "datetime64[us]")[rows] - np.timedelta64(1, "h")
    made.clock = BERLIN.key
    return made


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return lake_of(tmp_path_factory.mktemp("lake"), timed([0, 1, 2, 3]))


CASES = [
    # Fractions that were stored as float32
    ("obs_x = -0.1", [0, 0, 0, 1]),
    ("obs_x BETWEEN 3.1 AND 4.1", [1, 1, 0, 0]),
    ("obs_x NOT IN (3.1, -0.1)", [0, 1, 1, 0]),
    ("NULLIF(obs_x, -999.9) IS NULL", [0, 0, 1, 0]),
    ("CASE obs_x WHEN 4.1 THEN 1 ELSE 0 END", [0, 1, 0, 0]),
    ("obs_x IS DISTINCT FROM 3.1", [0, 1, 1, 1]),
    ("COALESCE(obs_x, 0.5) = 3.1 OR GREATEST(obs_x, 0.5) >= 4.1", [1, 1, 0, 0]),
    ("CAST(obs_x AS DOUBLE) <= -0.1", [0, 0, 1, 1]),
    ("ABS(obs_x) IN (0.1, 999.9)", [0, 0, 1, 1]),
    (X.is_in([3.1, -999.9]), [1, 0, 1, 0]),
    (X.is_between(np.float64(3.1), np.float64(4.1)), [1, 1, 0, 0]),
    (X.eq(np.float32(4.1)), [0, 1, 0, 0]),
    (pl.any_horizontal(pl.col("^obs_x.*$").is_in([3.1])), [1, 0, 0, 0]),
    ((X.sqrt() > 0).fill_null(False), [1, 1, 0, 0]),
    ("COALESCE(SQRT(obs_x) > 0, FALSE)", [1, 1, 0, 0]),
    ("CASE WHEN obs_n / obs_n >= 1 THEN 1 ELSE 0 END", [1, 0, 1, 1]),
    (X.bin_intervals([3.1, 4.1], labels=False), [1, 2, 0, 0]),
    # Whole numbers
    (pl.struct(hour=HOUR).struct.field("hour") * 60, [1080, 1380, 0, 0]),
    (HOUR * 60 + TIME.dt.minute(), [1110, 1410, 30, 0]),
    (np.sqrt(HOUR * HOUR), [18, 23, 0, 0]),
    (pl.when(np.inf > X).then(HOUR * 60), [1080, 1380, 0, 0]),
    ((TIME + pl.duration(minutes=HOUR * 60)).dt.hour(), [12, 22, 0, 0]),
    (HOUR**3, [5832, 12167, 0, 0]),
    (TIME.dt.ordinal_day() * 86400, [2678400, 2678400, 2764800, 2851200]),
    (1 - pl.sum_horizontal(X > 4, N < 50), [1, -1, 0, 1]),
    (pl.sum_horizontal([HOUR] * 10), [180, 230, 0, 0]),
    ((X > 0).cast(pl.UInt8) - 1, [0, 0, -1, -1]),
    ("EXTRACT(hour FROM time) * 60 + EXTRACT(minute FROM time)", [1110, 1410, 30, 0]),
    ("DATE_PART('doy', time) * 2000 + 0.5", [62000.5, 62000.5, 64000.5, 66000.5]),
    ("obs_n * obs_n - 201", [39799, -201, -192, 9799]),
    ("(obs_x > 0) + (obs_x > 4) - 1", [0, 1, -1, -1]),
    ("CASE WHEN obs_x > 4 THEN 100000 ELSE 0 END * 100000", [0, 10**10, 0, 0]),
    ("LENGTH(CAST(obs_n AS VARCHAR)) - 2", [1, -1, -1, 1]),
    # Local time
    ("EXTRACT(day FROM CAST(time AS DATE))", [31, 31, 1, 2]),
    ("time::date = '2031-02-01'", [0, 0, 1, 0]),
    ("DATE(time) >= DATE '2031-02-01'", FEBRUARY),
    ("CAST(time AS TIME) < TIME '00:45:00'", FEBRUARY),
    ("EXTRACT(hour FROM time::timestamp)", [18, 23, 0, 0]),
    ("time >= DATE '2031-02-01'", FEBRUARY),
    ("TIMESTAMP '2031-02-01 00:00:00' <= time", FEBRUARY),
    ("time + INTERVAL '1 hour' >= '2031-02-01'", [0, 1, 1, 1]),
    ("time BETWEEN DATE '2031-02-01' AND DATE '2031-02-02' AND obs_n < 50", [0, 0, 1, 0]),
    ("time IN ('2031-02-02', '2031-02-01')", [0, 0, 0, 1]),
    ("time IN (DATE '2031-02-02', DATE '2031-02-01')", [0, 0, 0, 1]),
    ("time - CAST(time AS DATE) < INTERVAL '45 minutes'", FEBRUARY),
    ("GREATEST(time, DATE '2031-02-01') = time", FEBRUARY),
    (TIME.cast(pl.Date) == date(2031, 2, 1), [0, 0, 1, 0]),
    (TIME.cast(pl.Time) == time(0, 30), [0, 0, 1, 0]),
    (TIME.dt.truncate("1d") == date(2031, 2, 1), [0, 0, 1, 0]),
    (TIME.dt.offset_by("1h") >= datetime(2031, 2, 1), [0, 1, 1, 1]),
    ((pl.date(2031, 2, 1) <= TIME) & (np.inf > X), FEBRUARY),
    (TIME.dt.date() == TIME, [0, 0, 0, 1]),
    (TIME.is_in([date(2031, 2, 2)]), [0, 0, 0, 1]),
    (datetime(2031, 1, 31, 23, tzinfo=UTC) <= TIME, FEBRUARY),
    ((TIME - date(2031, 2, 1)).dt.total_minutes(), [-330, -30, 30, 1440]),
]


@pytest.mark.parametrize(("expr", "expected"), CASES, ids=lambda value: str(value)[:50])
def test_an_expression_is_right_in_views_labels_sql_and_live(lake, expr, expected):
    (episode,) = lake.with_columns(obs_y=expr)
    assert episode.columns["obs_y"].tolist() == expected
    parsed = pl.sql_expr(expr) if isinstance(expr, str) else expr
    labelled = lake.with_labels(**{f"at{step}": parsed.get(step) for step in range(4)})
    assert list(labelled.episodes().select("^at.$").row(0)) == expected
    if isinstance(expr, str):
        assert lake.sql(f"SELECT {expr} AS y FROM steps")["y"].to_list() == expected
    (derivation,), asked = examined(selection_of(lake.with_columns(obs_y=expr)))
    live, steps, found = view_for(derivation, 0, {}, [{"obs_y": expr}] if "python_udf" in str(expr) else []), None, []
    for x, n, wall in zip(XS, NS, TIMES, strict=True):
        now = {"x": x, "n": n, "time": wall.replace(tzinfo=BERLIN)}
        steps = live.observed(steps or live.begun(now), now)
        found.append(live.values(steps, ["obs_y"]).item())
    assert not asked
    assert found == expected


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT SUM(obs_x > 0) - 3 FROM steps", -1),
        ("SELECT SUM(CASE WHEN obs_n < 150 THEN 2000000000 ELSE 0 END) FROM steps", 6_000_000_000),
        ("SELECT MAX(h * 60) m FROM (SELECT EXTRACT(hour FROM time) h FROM steps) AS s", 1380),
        ("SELECT -EXTRACT(hour FROM s.time)*60 early FROM steps s ORDER BY 1 LIMIT 1", -1380),
        ("WITH a AS (SELECT time t FROM steps), b AS (SELECT t u FROM a) SELECT SUM(u::date = '2031-01-31') FROM b", 2),
        ("SELECT COUNT(*) FROM steps s JOIN episodes e USING (episode_id) WHERE s.time::date > e.start_time", 2),
        ("SELECT COUNT(*) FROM steps a JOIN steps b ON a.step = b.step + 1 LEFT JOIN episodes ON TRUE", 3),
        ("SELECT COUNT(*) n FROM steps GROUP BY CAST(time AS DATE) ORDER BY n DESC LIMIT 1", 2),
        ("SELECT COUNT(*) FROM steps WHERE time >= (SELECT MAX(time)::date FROM steps)", 1),
        ("SELECT SUM(obs_n) FROM (SELECT * REPLACE (obs_n * 2 AS obs_n) FROM steps) t", 606),
        ("SELECT MAX(time)::date FROM steps", date(2031, 2, 2)),
        ("SELECT MIN(time) + 2 * INTERVAL '1 hour' - MIN(time) FROM steps", timedelta(hours=2)),
        ("SELECT SUM(step * 2) OVER (ORDER BY step - 1) - 13 AS y FROM steps ORDER BY y DESC LIMIT 1", -1),
        ("SELECT /* ( */ 'time::date, {it''s} - 1' -- case\n FROM steps LIMIT 1 -- )", "time::date, {it's} - 1"),
        ("SELECT COUNT(*) FROM (SELECT * FROM steps WHERE obs_n IN (3) OR NOT (obs_n - 1) * 2 > 0) t", 2),
    ],
)
def test_a_whole_query_is_right(lake, query, expected):
    assert lake.sql(query).item() == expected


def test_expressions_over_episodes_are_right_too(tmp_path, capsys):
    lake = lake_of(tmp_path, *(timed([row], labels={"n": row}) for row in range(4))).add_labels(x="MAX(obs_x)")
    start = pl.col("start_time")

    def chosen(some):
        return sorted(some.episodes()["n"])

    assert chosen(lake.filter("x BETWEEN 3.1 AND 4.1")) == [0, 1]
    assert chosen(lake.filter("CAST(start_time AS DATE) = '2031-02-01'")) == [2]
    assert chosen(lake.top_k(1, by=start.dt.hour() * 60)) == [1]
    assert chosen(lake.top_k(1, by="n", within=start.cast(pl.Date))) == [1, 2, 3]
    assert chosen(lake.boost(start.dt.hour() * 60 > 1100, 2).filter("weight = 2")) == [1]
    assert chosen(lake.keep_steps("obs_x IN (3.1) OR obs_x = x AND time >= '2031-02-02'")) == [0, 3]
    flags = ["--where", "start_time::date < '2031-02-01'", "--sort", "n", "--columns", "HOUR(start_time) * 60"]
    assert main(["episodes", lake.path, *flags]) == 0
    assert capsys.readouterr().out.split()[-2:] == ["1080", "1380"]


def test_a_label_that_is_no_number_is_missing(tmp_path):
    lake = lake_of(tmp_path, timed([0], labels={"v": np.nan}), timed([1], labels={"v": 2.0}))
    assert len(lake.filter("v > 1")) == len(lake.filter("v IS NULL")) == 1
    assert lake.with_labels(root=(pl.col("v") - 3).sqrt()).episodes()["root"].null_count() == 2


def test_a_whole_number_beyond_64_bits_is_refused(lake):
    for call in (lambda text: lake.with_columns(obs_y=text), lambda text: lake.sql(f"SELECT {text} FROM steps")):
        with pytest.raises(DataError, match="beyond 64 bits"):
            call("obs_n * 4000000000 * 4000000000")


def test_counts_ranks_tensors_and_unsigned_columns_do_not_wrap(tmp_path):
    obs = {"im": np.full((2, 1, 2), 200, np.uint8), "u": np.uint64([1, 7])}
    lake = lake_of(tmp_path, Episode(obs, [0, 0]))
    (episode,) = lake.with_columns(
        obs_im=pl.col("obs_im") + pl.col("obs_im"), obs_v="obs_u - 2", obs_r=pl.col("obs_u").rank("min") - pl.len()
    )
    found = [episode.columns[name].tolist() for name in ("obs_im", "obs_v", "obs_r")]
    assert found == [[[[400, 400]]] * 2, [-1, 5], [-1, 0]]
    assert lake.sql("SELECT obs_u - 2 FROM steps").to_series().to_list() == [-1, 5]


def test_a_view_keeps_the_types_and_bits_that_a_loader_state_rests_on(lake):
    (episode,) = lake.with_columns(obs_a=X * 0.3 + 1, obs_b=(HOUR - 12) * X, obs_day=TIME.dt.weekday() - 1)
    x = np.float32(XS)
    np.testing.assert_array_equal(episode.columns["obs_a"], x * np.float32(0.3) + 1, strict=True)
    np.testing.assert_array_equal(episode.columns["obs_b"], np.float32([6, 11, -12, -12]) * x, strict=True)
    np.testing.assert_array_equal(episode.columns["obs_day"], np.int8([4, 4, 5, 6]), strict=True)


def test_a_derived_date_is_local(lake):
    view = lake.with_columns(extra_day=TIME.dt.truncate("1d"))
    (episode,) = view.with_columns(obs_y=(TIME - pl.col("extra_day")).dt.total_minutes())
    assert episode.columns["extra_day"][2] == np.datetime64("2031-02-01")
    assert episode.columns["obs_y"].tolist() == [1110, 1410, 30, 0]


def test_a_function_that_cannot_be_pickled_runs_unless_its_input_would_wrap(lake):
    lock = threading.Lock()

    def locked(series):
        with lock:
            return series.cast(pl.Float64)

    (episode,) = lake.with_columns(obs_y=HOUR.map_batches(locked, return_dtype=pl.Float64))
    assert episode.columns["obs_y"].tolist() == [18, 23, 0, 0]
    with pytest.raises(DataError, match="columns of their own"):
        lake.with_columns(obs_y=(HOUR * 60).map_batches(locked, return_dtype=pl.Float64))


def test_a_long_chain_of_operations_is_mended(lake):
    (episode,) = lake.with_columns(obs_y=1 - sum(X > 0 for _ in range(200)))
    assert episode.columns["obs_y"].tolist() == [-199, -199, 1, 1]


@given(st.lists(st.floats(width=32) | st.floats(-1024, 1024).map(lambda value: round(value, 2)), min_size=1))
def test_a_float32_is_widened_to_what_it_prints_as(numbers):
    values = np.float32(numbers)
    is_whole = (np.abs(values) >= 2**23) & (np.abs(values) < 2**32)
    np.testing.assert_array_equal(as_printed(values), np.where(is_whole, values, [float(str(v)) for v in values]))


@pytest.mark.parametrize("name", ["obs_VAV-10_ZN-T", "obs_ZN-T", "obs_B1.OAT", "obs_room temp"])
def test_a_name_that_needs_quotes_in_sql_is_told_so(tmp_path, name):
    lake = lake_of(tmp_path, Episode({name[4:]: [1.0, 2]}, [0.0, 0]))
    with pytest.raises(DataError, match="double quotes"):
        lake.with_columns(extra_x=f"ABS({name} - 74)")
    with pytest.raises(DataError, match="double quotes"):
        lake.sql(f"SELECT ABS({name}) FROM steps")
