"""JSON Lines, and JSON files that are a list of records."""

import gzip
import json

import numpy as np
import pytest
from tiny import mlp

import pullback
from pullback import load_dataset

RECORDS = [
    {"größe": 1.5, "b": -2000, "kind": "café"},
    {"größe": 0.25, "b": 3, "kind": "tea"},
    {"größe": 1234.5, "b": 0.001, "kind": "café"},
]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
FORMS = {
    "lines": LINES,
    "unescaped": "\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS),
    "crlf and blank lines": LINES.replace("\n", "\r\n\r\n"),
    "byte-order mark": LINES.encode("utf-8-sig"),
    "gzipped": gzip.compress(LINES.encode()),
    "a list": json.dumps(RECORDS),
    "an indented list": json.dumps(RECORDS, indent=2),
    "indented records": "".join(json.dumps(record, indent=2) for record in RECORDS),
    "keys in any order": LINES.replace('"b": 3, "kind": "tea"', '"kind": "tea", "b": 3'),
    "a key in one row": LINES.replace('"tea"', '"tea", "notes": {"a": [null, "}"]}'),
    "numbers as strings": LINES.replace("-2000", '"-2000"').replace("0.001", "1E-3"),
    "rows as lists": json.dumps([list(RECORDS[0]), *(list(r.values()) for r in RECORDS)]),
}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return pullback.load(mlp(tmp_path_factory.mktemp("model") / "m.onnx", (2, 2)))


def written(tmp_path, content, name="t.jsonl"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


@pytest.mark.parametrize("form", FORMS)
def test_forms(form, graph, tmp_path):
    data = load_dataset(written(tmp_path, FORMS[form]), graph, labels="kind")
    feeds, labels = data.batch(range(len(data)))
    np.testing.assert_array_equal(feeds["x"], np.float32([[1.5, -2000], [0.25, 3], [1234.5, 1e-3]]))
    assert (labels.tolist(), data.classes) == ([0, 1, 0], ["café", "tea"])


def test_cells_arrive_as_they_are_written(graph, tmp_path):
    texts = ["007", "=1+1", "NA", "", ' a\r\n"b",\\\0\t ', "😀 \u2028", "e\u0301"]
    nested = {"z": [1.0, None, True, 2**70], "a": {"é\n": "\\"}}
    records = [{"a": 1, "b": 2, "text": text, "id": 2**64 + 1, "nested": nested} for text in texts]
    path = written(tmp_path, "\n".join(map(json.dumps, records)))
    found = pullback.predict(graph, path, features="a,b")
    assert found["text"].tolist() == texts
    assert found["id"][0] == str(2**64 + 1)
    assert found["nested"][0] == json.dumps(nested, ensure_ascii=False, separators=(",", ":"))


def test_half_of_an_emoji(graph, tmp_path):
    path = written(tmp_path, r'{"a": 1, "b": 2, "text": "\ud83d \ude00\ud83d\ud83d\ude00"}')
    assert pullback.predict(graph, path)["text"].tolist() == ["\ufffd \ufffd\ufffd😀"]


def test_a_number_keeps_its_point_whatever_the_decimal_mark(graph, tmp_path):
    path = written(tmp_path, '{"a": 1.234, "b": "1,5"}')
    data = load_dataset(path, graph, labelled=False, decimal=",")
    np.testing.assert_array_equal(data.batch([0])[0]["x"], np.float32([[1.234, 1.5]]))


def test_a_key_that_first_comes_after_the_buffers(graph, tmp_path):
    rows = np.arange(40_000)
    lines = [json.dumps({"a": int(i), "b": i + 0.5, "text": "é😀" * (i % 7)}) for i in rows]
    path = written(tmp_path, "\n".join([*lines, '{"late": "x", "b": 1, "a": 2}']))
    feeds = load_dataset(path, graph, labelled=False).batch(rows)[0]
    np.testing.assert_array_equal(feeds["x"], np.stack([rows, rows + 0.5], 1))
    found = pullback.predict(graph, path, batch_size=10_000)
    assert found["late"][-2:].tolist() == ["", "x"]
    assert found["text"][:-1].tolist() == ["é😀" * (i % 7) for i in rows]


def test_a_csv_file_may_start_with_a_bracket(graph, tmp_path):
    path = written(tmp_path, "[a],[b],label\n1,2,0\n", "t.csv")
    assert load_dataset(path, graph).batch([0])[0]["x"].tolist() == [[1, 2]]


GOOD = '{"a": 1, "b": 2, "label": 0}\n'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GOOD + '\n{"a": 1, "label": 0}', ':3: column "b": the cell is empty'),
        (GOOD + GOOD.replace("2", "null"), ':2: column "b": the cell is empty'),
        (GOOD + GOOD.replace("2", "NaN"), ':2: column "b": "NaN" is not a number'),
        (GOOD + GOOD.replace("2", "1e999"), ':2: column "b": "1e999" is not a number'),
        (GOOD + GOOD.replace("2", "[2]"), r':2: column "b": "\[2\]" is not a number'),
        (GOOD + GOOD.replace("}", "") + GOOD, ":2: bad JSON: '}' is missing"),
        (GOOD + GOOD[:12], ":2: bad JSON: a string is not closed|:2: bad JSON: expected ':'"),
        (GOOD + GOOD.replace('"', "'"), ":2: bad JSON: expected a name in double quotes"),
        (GOOD + GOOD.replace("2", "None"), ":2: bad JSON: None is no value"),
        (GOOD + GOOD.replace("2", "2,5"), ":2: bad JSON: expected a name"),
        (GOOD + GOOD.replace("2", r'"\x"'), ":2: bad JSON: expected an escape"),
        (GOOD + GOOD.replace('"b"', '"a"'), ':2: the record has the key "a" twice'),
        (GOOD + "[1, 2, 0]", ":2: bad JSON: expected a record in braces"),
        (f"[{GOOD}] [{GOOD}]", ":2: bad JSON: expected nothing after the list"),
        (f"[{GOOD},{GOOD}", ":1: bad JSON: ']' is missing"),
        ('{"a": {"0": 1}, "b": {"0": 2}}', ': it is one object of objects.*orient="records"'),
        (GOOD + '{"a": ' + "[" * 10**5, ":2: the JSON is nested more than 64 deep"),
        ("".join(f'{{"{i}": 1}}\n' for i in range(70_000)), ":65537: .* more than 65536 different"),
        (GOOD.encode() + b'{"a": "\xe9"}', ":2: the text is not UTF-8"),
        ("// Exported\n" + GOOD, ":1: bad JSON: expected a record in braces"),
        ("[]", ": the table is empty"),
        ("{}", ": the table is empty"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_bad_files(content, message, graph, tmp_path):
    with pytest.raises(pullback.Error, match="t.jsonl" + message):
        load_dataset(written(tmp_path, content), graph)


@pytest.mark.parametrize("in_memory", [False, True])
def test_keys_in_another_case_are_no_missing_values(in_memory, graph, tmp_path):
    def assert_fed(records, features, rows):
        table = records if in_memory else written(tmp_path, json.dumps(records))
        found = pullback.predict(graph, table, features=features, missing="mean")
        plain = [dict(zip("uv", row, strict=True)) for row in rows]
        np.testing.assert_equal(found, pullback.predict(graph, plain))

    assert_fed([{"a": 1}, {"A": 3, "b": 4}, {"B": 6, "a": 8}], "a,b", [[1, 5], [3, 4], [8, 6]])
    assert_fed([{"a": 1}, {"A": 2}, {"a": 3, "A": 4}], "a,A", [[1, 3], [2, 2], [3, 4]])


@pytest.mark.parametrize("copies", [1, 20_000])
def test_records_in_a_member_called_data(copies, graph, tmp_path):
    text = json.dumps({"version": {"data": 1}, "data": RECORDS * copies, "next": None})
    data = load_dataset(written(tmp_path, text, "t.json"), graph, labels="kind")
    assert (len(data), data.batch([1])[0]["x"].tolist()) == (3 * copies, [[0.25, 3]])


def test_a_column_called_data_is_no_table(graph, tmp_path):
    text = "\n".join(json.dumps({"data": [{"a": 1}]} | record) for record in RECORDS)
    data = load_dataset(written(tmp_path, text, "t.json"), graph, labels="kind", drop="data")
    assert len(data) == 3
