"""Headers, legends, footers and uneven rows, in the shapes that loggers and building systems export."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajlake.ingest.formats.table_files import read_tables
from trajlake.ingest.infer.naming import UsualNaming
from trajlake.ingest.options import Options
from trajlake.ingest.questions import Question
from trajlake.ingest.reading import Reading
from trajlake.schema import DataError

BODY = "2031-01-14 06:00,20.5,1\n2031-01-14 06:15,21,0\n2031-01-14 06:30,21.5,1\n"
ROWS = [line.split(",") for line in BODY.splitlines()]
PLAIN = f"time,temp,fan\n{BODY}"


def loaded(folder, text, **given):
    (folder / "a.csv").write_text(text, "utf-8", newline="")
    options = Options.of(given)
    (table,) = read_tables(folder / "a.csv", options, reading := Reading(UsualNaming(options.keys)))
    return table, reading


def grid(folder, text, **given):
    """The names, and the rows."""
    columns = loaded(folder, text, **given)[0].columns
    return list(columns), [list(row) for row in zip(*(column.to_pylist() for column in columns.values()), strict=True)]


def answered(folder, text):
    """What each answer to the file's question gives."""
    with pytest.raises(Question) as caught:
        grid(folder, text)
    return [grid(folder, text, **answer.options) for answer in caught.value.answers]


def legend(count):
    return "".join(f'"Point_{n}:","B2.P{n}","","15 minutes"\n' for n in range(1, count + 1))


HEADS = {
    "Campbell TOA5": '"TOA5","Roof","CR1000","4711","CR1000.Std.32","CPU:roof.CR1","6162","Table15"\n'
    '"time","temp","fan"\n"TS","Deg C","unitless"\n"","Avg","Smp"\n',
    "HOBO": '"Plot Title: roof"\n"time","temp","fan"\n',
    "a station's row above": "Source,Latitude,Longitude,Elevation\nNSRDB,39.7,-105.2,1820\ntime,temp,fan\n",
    "settings": "Site:,North\nFrom,2031-01-14\nInterval,900\nMin,20.5,0\n\ntime,temp,fan\n",
    "a title with commas": "Trend, north wing, level 2\n\ntime,temp,fan\n",
    "padded by a spreadsheet": "Trend report,,\n2031-01-15,,\n,,\ntime,temp,fan\n,°C,-\n",
    "comments": "# written by rig 2, at 10:00\n# gain = 1.5\ntime,temp,fan\n",
    "a group, and kinds": ",AHU 1,AHU 1\ntime,temp,fan\n,Analog,Analog\nyyyy-mm-dd,[°C],[-]\n",
    "a name that spans the rows": "time,AHU 1,\n,temp,fan\n",
    "ids below the names": "time,temp,fan\nPoint ID,1001,1002\nUnit,°C,%\n",
    "a ruled line": "time,temp,fan\n----,----,----\n",
    "a long legend": "Key\n" + legend(120) + "\ntime,temp,fan\n",
}
FOOTERS = [
    '" **** End of Report ****"\n',
    "Total,63,2\nAverage,21,0.67\nStd Dev,0.5,0.58\n",
    "\nRows,3\nExported by,admin\nExported,2031-01-15 08:00\n",
    "Generated:,2031-01-15,08:00,by,admin\n",
    "(3 rows affected)",
    "# end\n",
    "\nProvided by ACME, Inc., as is\n",
    "\nSummary,,\n,temp,fan\nLowest,20.5,0\n",
]


@pytest.mark.parametrize("head", HEADS)
def test_the_names_are_found_among_the_rows_above_the_values(tmp_path, head):
    assert grid(tmp_path, HEADS[head] + BODY) == (["time", "temp", "fan"], ROWS)


@pytest.mark.parametrize("footer", FOOTERS)
def test_a_footer_is_left_out_and_said_to_be(tmp_path, footer):
    assert grid(tmp_path, PLAIN + footer) == (["time", "temp", "fan"], ROWS)
    assert [note for note in loaded(tmp_path, PLAIN + footer)[1].notes if "the table ends above" in note]


@given(
    head=st.sampled_from(list(HEADS.values())),
    footer=st.sampled_from(["", *FOOTERS]),
    delimiter=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    pages=st.integers(1, 30),
)
def test_any_head_and_footer_in_any_dialect(tmp_path_factory, head, footer, delimiter, ending, pages):
    text = (head + BODY * pages + footer).replace(",", delimiter).replace("\n", ending)
    assert grid(tmp_path_factory.mktemp("csv"), text) == (["time", "temp", "fan"], ROWS * pages)


@pytest.mark.parametrize(
    ("head", "names"),
    [
        (",north,south\n,temp,temp\ntime,,\n", ["time", "north", "south"]),
        (",obs,obs\n,temp,fan\ntime,,\n", ["time", "obs/temp", "obs/fan"]),
        ("role,obs,obs\nname,temp,fan\ntime,,\n", ["time", "obs/temp", "obs/fan"]),
        ('time,"Room\n(°C)",fan\n', ["time", "Room\n(°C)", "fan"]),
        ("# obs_time,obs_temp,action\n", ["obs_time", "obs_temp", "action"]),
        ("Key\n" + legend(2) + "\nDate,Point_1,Point_2\n", ["Date", "B2.P1", "B2.P2"]),
        ("time,time,time\n", ["time", "time.1", "time.2"]),
    ],
)
def test_names_of_several_parts(tmp_path, head, names):
    assert grid(tmp_path, head + BODY) == (names, ROWS)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_name_of_two_lines_is_the_same_on_every_page_and_system(tmp_path, ending):
    text = ('time,"Room\n(°C)",fan\n' + BODY).replace("\n", ending) * 2
    assert grid(tmp_path, text) == (["time", "Room\n(°C)", "fan"], ROWS * 2)


@pytest.mark.parametrize(
    "above", ["", "seed,lr\n3,0.1\n", "2031-01-14,12:00\n", "id,name,floor\n1,AHU,2\n2,VAV,3\n\n", '"An open quote\n']
)
@pytest.mark.parametrize("names", ["obs,action", "0,obs,action", "10 m,2 m,obs,action"])
def test_names_with_roles_mark_the_header(tmp_path, above, names):
    row = ["5"] * len(names.split(","))
    assert grid(tmp_path, f"{above}{names}\n" + f"{','.join(row)}\n" * 2) == (names.split(","), [row, row])


def test_steps_above_the_header_or_in_words_below_it_are_not_just_left_out(tmp_path):
    assert answered(tmp_path, "1,2\n3,4\nobs,action\n5,6\n") == [(["obs", "action"], [["5", "6"]])]
    assert grid(tmp_path, "obs,action\nOcc,Heat\n1,2\n")[1] == [["Occ", "Heat"], ["1", "2"]]


def test_two_devices_with_the_same_channels(tmp_path):
    text = "time,A,,B,\n,Wh,W,Wh,W\n,Sum,Mean,Sum,Mean\n2031-01-14 06:00,1,2,3,4\n"
    assert grid(tmp_path, text)[0] == ["time", "A/Wh", "A/W", "B/Wh", "B/W"]


def test_the_numbers_that_pandas_gives_its_columns_are_no_step(tmp_path):
    assert grid(tmp_path, "0,1,2\n0.5,1.5,2\n") == (["0", "1", "2"], [["0.5", "1.5", "2"]])


def test_rows_that_could_each_name_the_columns_are_a_question(tmp_path):
    text = f"time,T1,F1\nlocal time,Room air,Supply fan\n{BODY}"
    assert answered(tmp_path, text) == [(["time", "T1", "F1"], ROWS), (["local time", "Room air", "Supply fan"], ROWS)]
    assert grid(tmp_path, text, keys={"obs": "T1", "action": "F1"})[0] == ["time", "T1", "F1"]


@pytest.mark.parametrize(
    "rows",
    [
        ["max,1,2", "mean,3,4", "rule,5,6", "total,7,8", "total,9,1"],
        ["#1,1,2", "#2,3,4"],
        ["rule,,", "rule,NaN,off", "rule,5,6", "rule,-,-", "rule,,"],
        ["a,1,2", "b,unavailable,unknown", "c,5,6"],
        ["a,Occ,2", "b,1,3", "c,Unocc,6"],
    ],
)
def test_rows_that_only_resemble_captions_are_kept(tmp_path, rows):
    expected = [[cell or None for cell in row.split(",")] for row in rows]
    assert grid(tmp_path, "\n".join(["name,x,y", *rows, ""])) == (["name", "x", "y"], expected)


def test_the_head_of_each_page_and_subtotals_are_left_out(tmp_path):
    page = f"Trend report\ntime,temp,fan\n,°C,%\n{BODY}Subtotal,63,2\n"
    assert grid(tmp_path, f"{page}Page 1 of 2\n{page}")[1] == ROWS * 2
    with pytest.raises(DataError, match="line 10, the unit of 'temp' changes from °C to °F"):
        grid(tmp_path, page + page.replace("°C", "°F"))


def test_a_later_header_may_reorder_and_add_columns(tmp_path):
    names, rows = grid(tmp_path, f"{PLAIN}time,fan,co2,temp\n2031-01-14 06:45,0,400,22\n")
    assert names == ["time", "temp", "fan", "co2"]
    assert rows == [*([*row, None] for row in ROWS), ["2031-01-14 06:45", "22", "0", "400"]]


def test_influx_tables_with_other_tags_are_joined(tmp_path):
    def block(tags, value):
        more = ",true" * len(tags)
        return (
            f"#group,false,false,false,false{more}\n#datatype,string,long,dateTime:RFC3339,double{more}\n"
            f"#default,_result,,,{',' * len(tags)}\n,result,table,_time,_value,{','.join(tags)}\n"
            f",,0,2031-01-14T06:00:00Z,{value},{','.join(tags.values())}\n\n"
        )

    names, rows = grid(tmp_path, block({"_field": "temp"}, 20) + block({"_field": "valve", "room": "loft"}, 5))
    assert names == ["result", "table", "_time", "_value", "_field", "room"]
    assert [row[3:] for row in rows] == [["20", "temp", None], ["5", "valve", "loft"]]


def test_another_table_is_a_question(tmp_path):
    second = (["alarm", "level"], [["4", "2"], ["7", "1"]])
    assert answered(tmp_path, f"{PLAIN}\nalarm,level\n4,2\n7,1\n") == [(["time", "temp", "fan"], ROWS), second]


def test_text_between_the_rows_is_a_question_as_it_may_say_whose_they_are(tmp_path):
    assert answered(tmp_path, f"Room 1\n{PLAIN}\nRoom 2\n{PLAIN}") == [(["time", "temp", "fan"], ROWS * 2)]


@pytest.mark.parametrize(
    ("last", "full", "short"),
    [
        ("Meter [J](Daily)", 0, 3),
        ("meter", 1, 60),
        ("meter", 60, 2),
    ],
)
def test_rows_that_lack_their_last_cells_are_padded(tmp_path, last, full, short):
    text = f"step,temp,{last}\n" + "1,20.5,8000\n" * full + "2,21\n" * short
    assert grid(tmp_path, text)[1] == [["1", "20.5", "8000"]] * full + [["2", "21", None]] * short


def test_a_note_may_be_missing_from_any_row(tmp_path):
    assert grid(tmp_path, "x,y,note\n1,2,a\n3,4\n5,6,b\n")[1][1] == ["3", "4", None]


@pytest.mark.parametrize("rows", ["1,20.5,8000\n" * 5 + "2,8001\n" * 2, "1,20.5,8000\n2,21\n3,21,8002\n", "1,2\n3,4\n"])
def test_a_short_row_that_may_have_lost_a_middle_cell_is_a_question(tmp_path, rows):
    ((_, padded),) = answered(tmp_path, f"step,temp,meter\n{rows}")
    assert padded == [[*line.split(","), None][:3] for line in rows.splitlines()]


def test_rows_of_several_widths_keep_their_order(tmp_path):
    rows = [[str(n), "1", "a", "b"][: 2 + n % 3] for n in range(100)]
    table, _ = loaded(tmp_path, "".join(",".join(row) + "\n" for row in [["n", "x", "y", "z"], *rows]))
    assert table.columns["n"].to_pylist() == [row[0] for row in rows] and list(table.lines) == list(range(2, 102))
    assert table.columns["z"].to_pylist() == [row[3] if len(row) > 3 else None for row in rows]


@pytest.mark.parametrize("half", ["2031-01-14 06:4", "2031-01-14 06:45,2", '"2031-01-14 06:45","22","'])
def test_half_a_last_line_is_set_apart(tmp_path, half):
    table, _ = loaded(tmp_path, PLAIN + half)
    assert (table.cut_off, table.columns["temp"].to_pylist()) == (5, ["20.5", "21", "21.5"])


def test_padding_is_bounded(tmp_path):
    names = ",".join(f"p{n}" for n in range(200))
    with pytest.raises(DataError, match="--max-bytes"):
        grid(tmp_path, f"{names}\n" + "1,2\n" * 1000, limits={"decoded_bytes": 100_000})
    with pytest.raises(DataError, match="over 100 different numbers of cells"):
        grid(tmp_path, f"{names}\n" + "".join("1," * n + "1\n" for n in range(200)))
    assert grid(tmp_path, "x,y\n" + "".join("1,2" + "," * n + "\n" for n in range(200)))[1] == [["1", "2"]] * 200


def test_a_table_of_words_loses_only_its_repeated_header(tmp_path):
    assert grid(tmp_path, "Fan,Pump\non,off\n\nFan,Pump\noff,on\n")[1] == [["on", "off"], ["off", "on"]]


def test_an_open_quote_does_not_pass_for_a_short_row(tmp_path):
    with pytest.raises(DataError, match="line 3 has a quote"):
        grid(tmp_path, 'x,y,note\n1,2,a\n3,"4,b\n5,6,c\n')
