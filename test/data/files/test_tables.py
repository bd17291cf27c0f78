import gzip
import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from gymnasium import spaces

from mylib.cli import main
from mylib.core import UsageError
from mylib.data import ReplayBuffer
from mylib.data.files import AssumptionWarning, load_buffer
from mylib.data.tables import sorting, spreadsheets
from mylib.data.tables.schema import Schema

CLEAN = """day,when,soc,weather,kw,profit,done
1,2024-01-13 08:00,0.5,sunny,1.5,1250.25,false
1,2024-01-13 09:00,0.75,rain,-2,-3,true
2,2024-02-01 08:00,0.25,rain,0.5,0,false
2,2024-02-01 09:00,0.125,cloudy,2,7.5,false
"""
COLUMNS = dict(obs="soc,weather", act="kw", reward="profit")
ALL = dict(COLUMNS, episode="day", time="when", terminated="done")
FLAGS = "--obs soc,weather --act kw --reward profit --episode day"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, encoded="utf-8", **options):
    with open("log.csv", "w", encoding=encoded, newline="") as file:  # noqa: PTH123
        file.write(text)
    return ReplayBuffer.from_table("log.csv", **ALL | options)


def content(buffer):
    rows = buffer[:]
    fields = rows.obs.numbers, rows.obs.categories, rows.act, rows.rew, rows.terminated, rows.done
    return [one.tolist() for one in fields], buffer.origin


def semicolons(text):
    return text.replace(",", ";").replace(".", ",")


def dated(form):
    return re.sub(r"2024-(\d\d)-(\d\d)", form, CLEAN)


def test_a_clean_table_by_hand():
    buffer = read(CLEAN)
    rows = buffer[:]
    assert rows.obs.numbers.ravel().tolist() == [0.5, 0.75, 0.25, 0.125]
    assert rows.obs.categories.ravel().tolist() == [2, 1, 1, 0]  # cloudy, rain, sunny
    assert rows.act.ravel().tolist() == [1.5, -2, 0.5, 2]
    assert rows.rew.tolist() == [1250.25, -3, 0, 7.5]
    assert rows.terminated.tolist() == [0, 1, 0, 0] and rows.truncated.tolist() == [0, 0, 0, 1]
    assert rows.obs_next.numbers[[0, 2], 0].tolist() == [0.75, 0.125]
    assert set(buffer.sample_indices(200)) == {0, 1, 2}  # nobody knows what followed the last
    assert buffer.origin.action_space == spaces.Box(-2, 2, (1,))


LINES = CLEAN.splitlines(keepends=True)
SAVED = {
    "semicolons and decimal commas": semicolons(CLEAN),
    "groups of thousands": semicolons(CLEAN).replace("1250,", "1.250,"),
    "quoted thousands and a currency": CLEAN.replace("1250.25", '"$1,250.25"').replace("-3", "(3)"),
    "a percentage and a true minus": CLEAN.replace("0.75", "75%").replace("-2,", "−2,"),
    "tabs": CLEAN.replace(",", "\t"),
    "a byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "headers in capitals with spaces": LINES[0].upper().replace(",", " , ") + "".join(LINES[1:]),
    "spaces in cells": CLEAN.replace(",", " , "),
    "a title": 'Site 4, "north"\n\n,,,,,,\nkw is power\n' + CLEAN,
    "a line that names the separator": "sep=;\n" + semicolons(CLEAN),
    "empty rows": "".join([*LINES[:2], "\n", ",,,,,,\n", "  \n", ",,\n", *LINES[2:], "\n\n"]),
    "a repeated header": "".join([*LINES[:3], LINES[0], *LINES[3:]]),
    "a separator after each row": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "rows in any order": "".join(LINES[k] for k in (0, 4, 2, 3, 1)),
    "the day first": dated(r"\2/\1/2024"),
    "the month first": dated(r"\1/\2/24"),
    "dotted dates": dated(r"\2.\1.2024"),
    "named months": CLEAN.replace("2024-01-13", "13 Jan 2024").replace("2024-02-01", "1-Feb-24"),
    "booleans in words": CLEAN.replace("false", "No").replace("true", "YES"),
    "booleans as numbers": CLEAN.replace("false", "0").replace("true", "1"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_gives_the_same_buffer(way):
    assert content(read(SAVED[way])) == content(read(CLEAN))


def test_other_containers_give_the_same_buffer(tmp_path):
    wanted, table = content(read(CLEAN)), pyarrow.csv.read_csv("log.csv")
    table = table.set_column(3, "weather", table["weather"].dictionary_encode())
    pyarrow.parquet.write_table(table, "log.parquet")
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    for source in (table, table.to_pydict(), "log.parquet", "log.csv.gz"):
        assert content(ReplayBuffer.from_table(source, **ALL)) == wanted
    assert content(read(CLEAN, "utf-16", encoding="utf-16")) == wanted


MISTAKES = {
    "row 3, column 'soc': the cell is empty": CLEAN.replace("0.75", ""),
    "row 6, column 'soc': the cell is empty": "title\n\n,\n" + CLEAN.replace("0.75", " "),
    "row 7, column 'profit': the cell": CLEAN.replace("7.5", "").replace("\n2,", "\n \n2,"),
    "row 4, column 'weather': the cell is empty": CLEAN.replace("0.25,rain", "0.25,"),
    "row 3, column 'soc': 'n/a' is not a number": CLEAN.replace("0.75", "n/a"),
    "row 3, column 'soc': 'NaN' is not a number": CLEAN.replace("0.75", "NaN"),
    "row 5, column 'kw': '2o' is not a number": CLEAN.replace("cloudy,2", "cloudy,2o"),
    "row 5, column 'profit': 'inf' is not": CLEAN.replace("7.5", "inf"),
    "row 3, column 'done': 'maybe' is not true": CLEAN.replace("true", "maybe"),
    "row 3, column 'done': '2' is not true": CLEAN.replace("false", "0").replace("true", "2"),
    "row 3, column 'soc': '0,75' has another decimal mark": CLEAN.replace("0.75", '"0,75"'),
    "row 3 has 8 cells": CLEAN.replace("0.75", "0,75"),
    "row 3, column 'when': row 2 of the same episode": CLEAN.replace("13 09", "13 08"),
    "may have the day or the month first": dated(r"\2/\1/2024").replace("13/", "03/"),
    "no column 'profit'. Did you mean profits": CLEAN.replace("profit", "profits"),
    "columns 3 and 8 are both named 'soc'": CLEAN.replace("\n", ",soc\n"),
    "no rows below its header": LINES[0],
    "it is empty": "",
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_with_its_place(message):
    with pytest.raises(UsageError, match=re.escape(message)):
        read(MISTAKES[message])


def test_what_could_be_read_in_two_ways_needs_a_flag():
    text, columns = (
        "x;a;r\n1.250;1;2\n2.500;2;1\n",
        dict.fromkeys(ALL) | dict(obs="x", act="a", reward="r"),
    )
    with pytest.raises(UsageError, match=r"row 2, column 'x': '1\.250' may have decimals"):
        read(text, **columns)
    assert read(text, **columns, decimal_mark=",").obs.ravel().tolist() == [1250, 2500]
    assert read(text.replace(";2\n", ";0,5\n"), **columns).obs.ravel().tolist() == [1250, 2500]
    assert read(text.replace(";", ","), **columns).obs.ravel().tolist() == [1.25, 2.5]
    with pytest.raises(UsageError, match="not UTF-8 text"):
        read(CLEAN.replace("rain", "bedeckt ü"), "cp1252")


def test_two_spellings_of_a_category_are_one():
    with pytest.warns(AssumptionWarning, match="'Rain' is read as 'rain'"):
        assert content(read(CLEAN.replace("0.25,rain", "0.25,Rain"))) == content(read(CLEAN))
    with pytest.warns(AssumptionWarning, match="'rain.' is read as 'rain'"):
        assert content(read(CLEAN.replace("0.25,rain", "0.25,rain."))) == content(read(CLEAN))


@pytest.mark.parametrize(
    ("options", "terminated", "truncated"),
    [
        (dict(episode=None, terminated=None), [1, 1, 1, 1], [0, 0, 0, 0]),
        (dict(terminated=None, time=None), [0, 1, 0, 1], [0, 0, 0, 0]),
        (dict(episode=None), [0, 1, 0, 0], [0, 0, 0, 1]),
    ],
)
def test_the_ends_of_episodes(options, terminated, truncated):
    buffer = read(CLEAN, **options)
    assert (buffer.terminated.tolist(), buffer.truncated.tolist()) == (terminated, truncated)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(obs="soc,profit"), "not known until the decision"),
        (dict(obs="soc,when"), "holds dates or times"),
        (dict(act="kw,weather", obs="soc"), "mixes categories"),
        (dict(action_bounds=(-1, 2)), "row 3, column 'kw': '-2' lies outside"),
        (dict(propensity="profit"), "row 3, column 'profit': '-3' is not a density"),
        (dict(propensity="day", discrete=True), "row 4, column 'day': '2' is not a probability"),
        (dict(discrete="day"), "neither --obs nor --act"),
    ],
)
def test_columns_that_cannot_have_their_role(options, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        read(CLEAN, **options)


def test_interleaved_episodes_need_a_time():
    with pytest.raises(UsageError, match="row 4, column 'day': '1' comes again"):
        read("".join(LINES[k] for k in (0, 1, 3, 2, 4)), time=None)


def test_labels_go_in_and_come_out_in_the_tables_terms():
    table = dict(zip=["007", "010", "007"], t=[1e9, 1e9 + 1, 1e9 + 2], on=["yes", "no", "no"])
    table |= dict(drug=["b", "a", "b"], dose=[20, 10, 5], r=[1, 0, 1], p=[0.5, 0.25, 1])
    columns = dict(obs="zip,t,on", act="d*", reward="r", propensity="p", discrete="zip,drug,dose")
    buffer = ReplayBuffer.from_table(table, **columns)
    schema = Schema.within(buffer.origin.preprocessing)
    assert [schema.decode(act) for act in buffer.act] == [
        {"drug": drug, "dose": dose} for drug, dose in zip(table["drug"], table["dose"])
    ]
    assert buffer.act_log_prob.tolist() == [math.log(0.5), math.log(0.25), 0]
    seen = schema.encode({"ZIP": "010", "t": 1e9 + 1, "on": False, "other": None})
    assert seen["numbers"].tolist() == buffer.obs.numbers[1].tolist() == [1e9 + 1, 0]
    assert seen["categories"].tolist() == buffer.obs.categories[1].tolist()
    for row, message in [
        ({"zip": "011", "t": 1, "on": 1}, "zip is '011', which the table never was"),
        ({"zip": "010", "on": 1}, "needs a value for 't'"),
        ({"zip": "010", "t": None, "on": 1}, "t must be a number"),
    ]:
        with pytest.raises(UsageError, match=message):
            schema.encode(row)


@pytest.mark.parametrize(
    ("values", "is_discrete"), [([1, 2, 4], True), ([0, 200, 400], False), ([-1, 0, 1], False)]
)
def test_whole_numbers_are_choices_if_they_lie_densely(values, is_discrete):
    buffer = ReplayBuffer.from_table(
        dict(x=values, a=values, r=values), obs="x", act="a", reward="r"
    )
    assert isinstance(buffer.origin.action_space, spaces.Discrete) == is_discrete


def test_more_rows_than_are_held_at_once_come_out_in_order(monkeypatch, tmp_path):
    monkeypatch.setattr(spreadsheets, "_BLOCK_CHARACTERS", 512)
    monkeypatch.setattr(sorting, "_RUN_BYTES", 4096)
    monkeypatch.setattr(sorting, "_BLOCKS_IN_A_RUN", 4)
    count = np.arange(1000)
    table = pa.table(dict(e=[f"e{k // 7}" for k in count], t=count % 7, x=count, a=-count, r=count))
    columns = dict(obs="x", act="a", reward="r", episode="e")
    for rows, time in ((np.random.permutation(1000), "t"), (count, None)):
        pyarrow.csv.write_csv(table.take(rows), "log.csv")
        buffer = ReplayBuffer.from_table("log.csv", **columns, time=time)
        assert (buffer.rew == count).all() and (buffer.obs.ravel() == count).all()
        assert (buffer.terminated == (count % 7 == 6) | (count == 999)).all()
    text = (tmp_path / "log.csv").read_text().replace("\n", "\n \n").replace(",900,-", ",,-")
    with pytest.raises(UsageError, match="row 1803, column 'x'"):
        read(text, **dict.fromkeys(ALL) | columns)


def test_a_cell_may_run_over_several_lines_and_blocks(monkeypatch):
    monkeypatch.setattr(spreadsheets, "_BLOCK_CHARACTERS", 16)
    noted = CLEAN.replace("\n", ',"see\nbelow"\r\n')
    assert content(read(noted)) == content(read(CLEAN))


def test_the_command_says_how_it_read_the_table(capsys, tmp_path):
    wanted = content(read(CLEAN, time=None, terminated=None))
    (tmp_path / "a.csv").write_text("".join(LINES[:3]))
    (tmp_path / "b.CSV").write_text("".join([LINES[0], *LINES[3:]]).replace(",", ";"))
    main(f"convert a.csv b.CSV log.hdf5 {FLAGS}".split())
    assert "The last row of each day ends it as terminated" in capsys.readouterr().out
    assert content(load_buffer("log.hdf5")) == wanted
    main(["inspect", "log.hdf5"])
    assert "weather (3)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("convert log.csv new.hdf5", "needs --obs, --act and --reward"),
        (f"convert log.csv new.csv {FLAGS}", "end its name in .hdf5"),
        (f"convert log.xlsx new.hdf5 {FLAGS}", "Save its sheet as CSV"),
        (f"convert old.hdf5 new.hdf5 {FLAGS}", "--act is for a .csv"),
        (f"convert log.csv new.hdf5 {FLAGS} --action-bounds 0 1", "outside --action-bounds"),
        ("train --load-buffer-name log.csv", "mylib convert TABLE"),
    ],
)
def test_the_command_refuses_and_writes_nothing(line, message, tmp_path):
    read(CLEAN)
    with pytest.raises(SystemExit, match=message):
        main(line.split())
    assert [file.name for file in tmp_path.iterdir()] == ["log.csv"]
