"""Parquet files, workbooks and DataFrames."""

import datetime as dt
import decimal
import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tiny import COMMAND, blobs, mlp

import pullback
from pullback import load_dataset

X, Y = blobs()
FRAME = pd.DataFrame(X.astype("f8"), columns=[*"abcd"]).assign(kind=np.array(["x", "NA", "007"])[Y])


@pytest.fixture(autouse=True)
def graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return pullback.load(mlp("m.onnx"))


def command(line, **environment):
    return subprocess.run(
        [COMMAND, *line.split()], capture_output=True, text=True, env=os.environ | environment
    )


class Stream:
    """A table of a library that Pullback has never heard of."""

    def __init__(self, table):
        self.table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self.table.__arrow_c_stream__(requested_schema)


def workbook(name, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return name


def folder_of_parts():
    os.mkdir("parts")
    open("parts/_SUCCESS", "w").close()
    FRAME[:25].to_parquet("parts/part-0.snappy.parquet", index=False)
    FRAME[25:25].to_parquet("parts/part-1.snappy.parquet", index=False)
    FRAME[25:].iloc[:, ::-1].to_parquet("parts/part-2.snappy.parquet", index=False)
    return "parts"


def parquet(frame, **options):
    frame.to_parquet("t.parquet", **options)
    return "t.parquet"


ROWS = [list(FRAME), *FRAME.to_numpy().tolist()]
SOURCES = {
    "parquet": lambda: parquet(FRAME.set_axis(np.arange(len(X)) ** 2), row_group_size=7),
    "parts": folder_of_parts,
    "workbook": lambda: workbook(
        "t.xlsx",
        Notes=[["Measured in 2024"], ["by the laboratory"]],
        Data=[[], [None, "Samples"], [], *([None, *row] for row in [*ROWS[:9], [], *ROWS[9:]])],
    ),
    "arrow": lambda: pa.Table.from_pandas(FRAME.astype({"kind": "category"})),
    "stream": lambda: Stream(pa.table(FRAME).to_reader(max_chunksize=7)),
    "stream and labels": lambda: (Stream(pa.table(FRAME[[*"abcd"]])), FRAME["kind"]),
    "records": lambda: FRAME.to_dict("records"),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_trains_as_the_csv_file_does(source, graph):
    FRAME.to_csv("t.csv", index=False)
    expected = pullback.fine_tune(graph, "t.csv", epochs=1, lr=0.01)
    found = pullback.fine_tune(graph, SOURCES[source](), epochs=1, lr=0.01)
    assert found.after == expected.after
    assert list(pullback.predict(found.graph, FRAME[[*"abcd"]]))[1:] == ["007", "NA", "x"]


@pytest.mark.parametrize("task", ["run", "explain", "grad"])
def test_the_commands_read_parquet(task):
    FRAME[[*"abcd"]].to_csv("t.csv", index=False)
    parquet(FRAME[[*"abcd"]])
    found, expected = (command(f"{task} m.onnx -i t.{end} --json") for end in ("parquet", "csv"))
    assert json.loads(found.stdout) == json.loads(expected.stdout)


MOMENT = dt.datetime(1969, 7, 20, 20, 17, 40, 500_000)
CELLS = [
    (["007", "=1+1", "NA", " é\n\0"], pa.string(), None),
    (["short", "more than twelve bytes", ""], pa.string_view(), None),
    (["a", "b"], pa.large_string(), None),
    (["b", "a", "b"], pa.dictionary(pa.int8(), pa.string()), None),
    (["a", "a", "b"], pa.run_end_encoded(pa.int32(), pa.string()), None),
    ([b"text", b"\xff\xd8"], pa.binary(), ["text", '{"bytes":2}']),
    ([b"ab", b"cd"], pa.binary(2), ["ab", "cd"]),
    ([-(2**63), 2**53 + 1], pa.int64(), None),
    ([2**64 - 1], pa.uint64(), None),
    ([-128], pa.int8(), None),
    ([True, False], pa.bool_(), ["true", "false"]),
    ([decimal.Decimal("-0.050"), decimal.Decimal("1" * 25 + ".000")], pa.decimal128(38, 3), None),
    ([decimal.Decimal(-(2**32)), decimal.Decimal(0)], pa.decimal256(50, 0), None),
    ([dt.date(1899, 12, 31), dt.date(2024, 2, 29)], pa.date32(), None),
    ([dt.date(2024, 2, 29)], pa.date64(), None),
    ([MOMENT], pa.timestamp("us"), None),
    ([dt.datetime(2024, 1, 2)], pa.timestamp("ns"), ["2024-01-02"]),
    ([MOMENT], pa.timestamp("ms", "UTC"), ["1969-07-20 20:17:40.500Z"]),
    ([dt.time(1, 2, 3)], pa.time32("s"), None),
    ([dt.time(1, 2, 3, 4)], pa.time64("us"), None),
    ([dt.timedelta(seconds=90.5)], pa.duration("ms"), ["PT90.5S"]),
    ([[1, 0.1], [], [None]], pa.list_(pa.float32()), ["[1.0,0.1]", "[]", "[null]"]),
    ([[1.5], [0.1 + 0.2]], pa.large_list(pa.float64()), ["[1.5]", "[0.30000000000000004]"]),
    ([[1, 2], [3, 4]], pa.list_(pa.int16(), 2), ["[1,2]", "[3,4]"]),
    ([[1], [2, 3]], pa.list_view(pa.int32()), ["[1]", "[2,3]"]),
    ([[{"role": "user", "n": 1}]], None, ['[{"role":"user","n":1}]']),
    ([[(1, "a"), (2, None)]], pa.map_(pa.int8(), pa.string()), ['{"1":"a","2":null}']),
]


@pytest.mark.parametrize(("values", "kind", "texts"), CELLS, ids=[str(case[1]) for case in CELLS])
def test_each_of_arrows_types(values, kind, texts, graph):
    cells = pa.array([values[-1], *values, None], kind)
    table = pa.table({name: np.ones(len(cells)) for name in "abcd"} | {"cell": cells}).slice(1)
    found = pullback.predict(graph, table, features="a,b,c,d")["cell"]
    assert found.tolist() == [*(texts or map(str, values)), ""]


def test_numbers_that_are_carried_keep_their_types(graph):
    columns = {"id": np.int64([2**53 + 1]), "half": np.float16([0.1]), "flag": np.array([True])}
    table = {name: np.ones(1) for name in "abcd"} | columns
    for frame in (pa.table(table), pd.DataFrame(table)):
        found = pullback.predict(graph, frame, features="a,b,c,d")
        for name, values in columns.items():
            np.testing.assert_array_equal(found[name], values, strict=True)


def test_pandas_types(graph):
    frame = FRAME[:2].assign(
        kind=pd.Categorical(["x", None]),
        id=pd.array([2**53 + 1, None], "Int64"),
        day=pd.to_datetime(["2024-01-02", None]),
        chat=[[{"role": "user"}], None],
        vector=[np.arange(2000), np.float32([0.5])],
    )
    found = pullback.predict(graph, frame, features="a,b,c,d")
    cells = [found[name].tolist() for name in ("kind", "id", "day", "chat")]
    assert cells == [
        [text, ""] for text in ("x", str(2**53 + 1), "2024-01-02", '[{"role":"user"}]')
    ]
    assert list(map(json.loads, found["vector"])) == [list(range(2000)), [0.5]]


def test_partitions_and_splits(graph):
    FRAME.to_parquet("by_kind", partition_cols=["kind"], index=False)
    assert load_dataset("by_kind", graph).classes == ["007", "NA", "x"]
    os.mkdir("splits")
    FRAME[:50].to_parquet("splits/train-00000-of-00001.parquet")
    FRAME[50:].to_parquet("splits/test-00000-of-00001.parquet")
    assert [len(load_dataset("splits", graph, test=test)) for test in (False, True)] == [50, 10]


def test_a_workbooks_cells(graph):
    rows = [[*"abcd", "code", "day"], [0.1 + 0.2, "=1+1", 3, True, "007", dt.date(2024, 1, 2)]]
    workbook("t.xlsx", Data=rows)
    with pytest.raises(pullback.Error, match=r't.xlsx:2: column "b": "=1\+1" is not a number'):
        pullback.predict(graph, "t.xlsx", features="a,b,c,d")
    # A spreadsheet stores each formula's value beside it.
    with zipfile.ZipFile("t.xlsx") as plain, zipfile.ZipFile("computed.xlsx", "w") as computed:
        for name in plain.namelist():
            text = plain.read(name).replace(b"<v />", b"<v/>").replace(b"<v></v>", b"<v/>")
            computed.writestr(name, text.replace(b"</f><v/>", b"</f><v>2</v>"))
    found = pullback.predict(graph, "computed.xlsx")
    assert (found["code"][0], found["day"][0]) == ("007", "2024-01-02")
    assert found["y[0]"] == pullback.predict(graph, np.float32([[0.3, 2, 3, 1]]))["y[0]"]


def test_several_sheets(graph):
    workbook("t.xlsx", Old=ROWS[:30], New=ROWS)
    assert 'sheets "Old", "New"; choose one with --sheet' in command("run m.onnx -i t.xlsx").stderr
    assert len(load_dataset("t.xlsx", graph, sheet="new")) == len(X)


def test_errors_name_the_users_file_and_row(graph):
    with pytest.raises(pullback.Error, match='t.parquet: row 41: column "b": the cell is empty'):
        load_dataset(parquet(FRAME.assign(b=FRAME.b.mask(FRAME.index == 41))), graph)
    os.truncate("t.parquet", 500)
    with pytest.raises(pullback.Error, match="^t.parquet: .*(footer|corrupted)"):
        load_dataset("t.parquet", graph)
    FRAME.assign(e=1).to_parquet(folder_of_parts() + "/part-3.parquet")
    with pytest.raises(pullback.Error, match=r"^parts: part-3.parquet: its columns .* \['e'\]"):
        load_dataset("parts", graph)


def test_no_output_replaces_a_part():
    done = command(f"eval m.onnx --data {folder_of_parts()} --report parts/part-0.snappy.parquet")
    assert "which this run reads" in done.stderr
    assert pq.read_table("parts/part-0.snappy.parquet").num_rows == 25


def test_a_missing_reader_is_named(tmp_path):
    # It is found through PYTHONPATH, but must never be through the working folder.
    (tmp_path / "pyarrow.py").write_text("raise ImportError(name='pyarrow')")
    line = f"run m.onnx -i {parquet(FRAME)}"
    assert command(line).returncode == 0
    assert "lacks pyarrow;" in command(line, PYTHONPATH=str(tmp_path)).stderr
    for python, cause in ((sys.executable, "lacks the package"), ("/no/python", "cannot run")):
        said = command(line, PULLBACK_PYTHON=python, PYTHONPATH="").stderr
        assert cause in said and 'pip install "pullback[parquet]"' in said


# A child starts with its parent's peak, so a small process measures it.
PEAK = """import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(status, usage.ru_maxrss)"""


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
def test_ten_times_the_rows_take_no_more_memory(name):
    """The peak is that of the command or of its reader, whichever is larger. `-s` shows it."""
    mlp("m.onnx", (7, 3))
    peaks = []
    for count in (30_000, 300_000):
        frame = FRAME.sample(count, replace=True, random_state=0, ignore_index=True)
        frame = frame.assign(a=frame.a.mask(frame.b > 1), label=frame.index % 3)
        if name == "t.jsonl":
            frame.to_json(name, orient="records", lines=True)
        else:
            frame.to_parquet(name, row_group_size=count)
        line = f"train m.onnx --data {name} --one-hot kind --missing mean --epochs 1 --lr 0.01"
        line += " --batch-size 1024 --validation 0 --threads 1 -o tuned.onnx"
        for job in line, f"eval tuned.onnx --data {name} --threads 1":
            said = subprocess.check_output(
                [sys.executable, "-S", "-c", PEAK, COMMAND, *job.split()]
            )
            status, peak = map(int, said.split()[-2:])
            assert status == 0
            peaks.append(peak)
    print(f"\n{name}: peaks of {peaks[::2]} KB in train, and {peaks[1::2]} KB in eval")
    assert peaks[2] < 1.2 * peaks[0]
    assert peaks[3] < 1.2 * peaks[1]
