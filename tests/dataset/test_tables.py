"""Tables, as programs and people save them."""

import csv
import gzip
import io
import json
import unicodedata

import numpy as np
import pytest
from tiny import mlp

import pullback
from pullback import load_dataset

TABLE = "größe,b,Kind\n1.5,-2000,café\n0.25,3,tea\n1234.5,0.001,café\n"
SEMICOLONS = TABLE.replace(",", ";").replace(".", ",")
LINES = TABLE.splitlines()
FORMS = {
    "clean": TABLE,
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": TABLE.replace(",", "\t"),
    "byte-order mark": TABLE.encode("utf-8-sig"),
    "decomposed accents": unicodedata.normalize("NFD", TABLE),
    "crlf": TABLE.replace("\n", "\r\n"),
    "cr": TABLE.replace("\n", "\r"),
    "doubled returns": TABLE.replace("\n", "\r\r\n"),
    "no last line end": TABLE.rstrip(),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in LINES),
    "quoted decimal commas": '"' + SEMICOLONS.replace(";", '","').replace("\n", '"\n"')[:-1],
    "spaces": TABLE.replace(",", " , ").replace("\n", " \n "),
    "upper case": TABLE.replace("Kind", "KIND"),
    "title": "Drinks, 2024\n\n" + TABLE,
    "padded title": "Drinks;;\n;;\n" + SEMICOLONS,
    "comments": "# Exported: 2024-02-12\n# Source: a shop\n" + TABLE,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "empty rows": TABLE.replace("\n", "\n\n,,\n"),
    "trailing separators": TABLE.replace("\n", ",\n"),
    "index": "".join(f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(LINES)),
    "thousands": TABLE.replace("1234.5", '"1,234.5"'),
    "european thousands": SEMICOLONS.replace("1234,5", "1.234,5").replace("2000", "2\u00a0000"),
    "signs": TABLE.replace("-2000", "\u22122E3").replace(",3,", ",+3,"),
    "gzipped": gzip.compress(TABLE.encode()),
}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return pullback.load(mlp(tmp_path_factory.mktemp("model") / "m.onnx", (2, 2)))


def table(tmp_path, content, graph, **options):
    path = tmp_path / "t.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    data = load_dataset(path, graph, **options)
    feeds, labels = data.batch(range(len(data)))
    return feeds["x"], labels, data


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", [{}, {"labels": "kind", "features": "Größe,B"}])
def test_tables_as_people_save_them(form, options, graph, tmp_path):
    x, labels, data = table(tmp_path, FORMS[form], graph, **options)
    np.testing.assert_array_equal(x, np.float32([[1.5, -2000], [0.25, 3], [1234.5, 0.001]]))
    assert (labels.tolist(), data.classes) == ([0, 1, 0], ["café", "tea"])


@pytest.mark.parametrize(
    ("content", "options", "row", "label"),
    [
        ("1,2,0\n3,4,1\n", {}, [1, 2], 0),
        ("1.5 2 1\n3 4 0\n", {}, [1.5, 2], 1),
        ("0,1,2\n0.5,4,1\n", {}, [0.5, 4], 1),
        ("1,2,b\n3,4,a\n", {}, [1, 2], 1),
        ("kind,a,b\nfig,2,3\nplum,4,5\n", {}, [2, 3], 0),
        ("label,a,b\n1,2,3\n", {}, [2, 3], 1),
        ("id,a,b,c\n7,2,3,TRUE\n", {"drop": "id"}, [2, 3], 1),
        ("a,b,c\n1,2,0\n", {"features": "x=b,a"}, [2, 1], 0),
        ("a,b,c\n1,2,no\n", {"classes": ["yes", "no"]}, [1, 2], 1),
        ("a,b,c\n1,2,7\n", {"classes": ["3", "7"]}, [1, 2], 1),
        ("a;b;c\n1,234;2.500;0\n", {"decimal": ","}, [1.234, 2500], 0),
        ("a;b;c\n1,234;2.500;0\n", {"decimal": "."}, [1234, 2.5], 0),
        ("a,b,c,d\n1,2,0.5,4\n", {}, [1, 2], [0.5, 4]),
        ("a,b,c\n1,5,0\n3,5,1\n", {"scale": "standard"}, [-1, 0], 0),
        ("a,b,c\n1,5,0.5\n3,6,-1\n", {"scale": "minmax"}, [0, 0], 1),
    ],
)
def test_columns(content, options, row, label, graph, tmp_path):
    x, labels, _ = table(tmp_path, content, graph, **options)
    np.testing.assert_array_equal(x[0], np.float32(row))
    assert labels[0].tolist() == label


def test_classes_that_are_mostly_numbers(tmp_path):
    graph = pullback.load(mlp(tmp_path / "m.onnx", (2, 3)))
    content = "a,b,label\n" + "1,2,1\n3,4,2\n" * 50 + "5,6,{}\n5,6,{}\n"
    _, labels, data = table(tmp_path, content.format("3+", "3+"), graph)
    assert (data.classes, labels[-3:].tolist()) == (["1", "2", "3+"], [1, 2, 2])
    for cells in (["l", "1"], ["n/a", "n/a"]):
        with pytest.raises(pullback.Error, match=f't.csv:102: .*"{cells[0]}" is not a number'):
            table(tmp_path, content.format(*cells), graph)


def test_amounts_are_no_classes(tmp_path):
    graph = pullback.load(mlp(tmp_path / "m.onnx", (2, 1)))
    with pytest.raises(pullback.Error, match='t.csv:2: column "c": "5 kg" is not a number'):
        table(tmp_path, "a,b,c\n1,2,5 kg\n3,4,6 kg\n5,6,7 kg\n", graph)


def test_scaling_from_a_file(graph, tmp_path):
    (tmp_path / "s.json").write_text(json.dumps({"B": {"offset": 1, "scale": 4}}))
    x, _, _ = table(tmp_path, "a,b,c\n3,3,0\n", graph, scale=str(tmp_path / "s.json"))
    assert x.tolist() == [[3, 0.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,c\n1,2,0\n\n1,n/a,0\n", 't.csv:4: column "b": "n/a" is not a number'),
        ('a,b,c\n1,2,"x\ny"\n1,,z\n', 't.csv:4: column "b": the cell is empty'),
        ("1,n/a,0\n1,2,0\n1,2,0\n", 't.csv:1: column "2": "n/a"'),
        ("about 1,2.5,0\n1,2,0\n1,2,0\n", 't.csv:1: column "1": "about 1"'),
        ("a,b,c\n1,2,0\n1,nan,0\n", '"nan" is not a number'),
        ("a,b,c\n1,2%,0\n", '"2%" is not a number'),
        ("a,b,c\n1,2,0\n1,2,0\n1,2\n", "t.csv:4: the row has 2 cells"),
        ("a,b,c\n1,2,0\n1,2,0\n1,2,0,4\n", "t.csv:4: the row has 4 cells"),
        ('a,b,c\n1,2,"0\n', "t.csv:2: a quote is never closed"),
        ("a;b;c\n1;1,234;0\n", 't.csv:2: column "b": "1,234" could be a decimal or thousands'),
        ("a;b;c\n1,5;1.234;0\n", '"1.234" could be a decimal or thousands'),
        ("a,b,c\n", "no examples"),
        ("a,b,label\nkg,m,\n1,2,0\n1,2,1\n", 't.csv:2: .*"kg" is not a number; .* units'),
        ("id,a,label\n1,2,0\n", '"id", "a", with an id among them'),
        ("a,b,c,d,e\n1,2,3,4,5\n", 'an example is 4 numbers, which does not fit the input "x"'),
    ],
)
def test_bad_tables(content, message, graph, tmp_path):
    with pytest.raises(pullback.Error, match=message):
        table(tmp_path, content, graph)


def test_a_cell_with_a_million_quotes(graph, tmp_path):
    _, _, data = table(tmp_path, 'a,b,c\n1,2,"' + '""x' * 10**6 + '"\n3,4,y\n', graph)
    assert data.classes == ['"x' * 10**6, "y"]


def test_a_table_larger_than_the_buffers(graph, tmp_path):
    rows = np.arange(300_000)
    lines = "".join(f'{i},"{i}.5","k\r\n{i % 2}"\r\n' for i in rows)
    x, labels, _ = table(tmp_path, "a,b,c\r\n" + lines, graph)
    np.testing.assert_array_equal(x, np.stack([rows, rows + 0.5], 1))
    np.testing.assert_array_equal(labels, rows % 2)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["café", "thé"]),
        ("cp1251", ["кот", "пёс"]),
        ("shift_jis", ["犬", "表"]),
        ("iso-2022-jp", ["犬", "猫"]),
        ("utf-16", ["é", "😀"]),
        ("utf-16be", ["é", "😀"]),
        ("utf-8", ["é", "😀"]),
    ],
)
def test_an_encoding_is_named_and_never_guessed(encoding, names, graph, tmp_path):
    count = 40_000  # Characters then lie across the reader's blocks.
    text = "a,b,c\n" + "".join(f"{i},2,{names[i % 2] * 3}\n" for i in range(count))
    content = text.rstrip().encode(encoding)
    _, labels, data = table(tmp_path, content, graph, encoding=encoding)
    assert (data.classes, labels.tolist()) == ([name * 3 for name in names], [0, 1] * (count // 2))
    if encoding not in ("utf-8", "iso-2022-jp"):
        line = 1 if "16" in encoding else 2
        with pytest.raises(pullback.Error, match=f"t.csv(:|.* line ){line}.*`encoding`"):
            table(tmp_path, content, graph)


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(
    ("cell", "cause"),
    [(b"caf\xe9", "is not UTF-8"), (b"\xe2\x82", "is not UTF-8"), (b"a\0", "has a NUL")],
)
def test_a_bad_byte_has_its_line_even_in_an_unused_column(cell, cause, end, graph, tmp_path):
    lines = [b"a,b,label,note", *[b"1,2,0,fine"] * 60_000, b"1,2,1," + cell]
    with pytest.raises(pullback.Error, match=f"t.csv:60002: the text {cause}.*`encoding`"):
        table(tmp_path, end.join(lines), graph)


@pytest.mark.parametrize(
    ("encoding", "message"),
    [("ascii", "t.csv:1: the text is not ascii"), ("elvish", '"elvish" is unknown')],
)
def test_a_wrong_encoding(encoding, message, graph, tmp_path):
    with pytest.raises(pullback.Error, match=message):
        table(tmp_path, TABLE, graph, encoding=encoding)


def numbers(tmp_path, content):
    (tmp_path / "n.csv").write_text(content)
    return pullback.load_arrays(tmp_path / "n.csv")[""].tolist()


@pytest.mark.parametrize(
    ("first", "below", "is_header"),
    [
        ("2019,2020,2021", "1500,2500,1900", True),
        ("2020,2015,2010", "0.5,1,2", True),
        ("2019,2020,2021", "1990,2001,1985", False),
        ("1,2,3", "0.5,1.5,2.0", True),
        ("1,2,3", "4,5.5,6", False),
        ("100,200,300", "150,210,330", False),
        (",".join(map(str, range(400, 480, 10))), "5,1,4,1,5,9,2,6", True),
    ],
)
def test_a_header_of_numbers(first, below, is_header, tmp_path):
    assert len(numbers(tmp_path, "\n".join([first, *[below] * 3]))) == 4 - is_header


@pytest.mark.parametrize("first", ["1.5,2.5,3.5,NA", "1,2,3,n/a", "NA,NA,NA,1", "?,?,?,?"])
def test_a_first_row_with_missing_numbers_is_no_header(first, tmp_path):
    with pytest.raises(pullback.Error, match="n.csv:1: .* is not a number"):
        numbers(tmp_path, first + "\n1,2,3,4\n5,6,7,8\n")


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("a,b\n1,2\n,\n3,4\n", 3),
        ("a,b\n,\n3,4\n", 2),
        ('a,b\n1,2\n\n"",""\n3,4\n', 4),
        ('a\n1\n""\n3\n', 3),
        ("a\n1\n\n3\n", 3),
    ],
)
def test_a_row_of_empty_cells_never_shifts_the_rest(content, line, tmp_path):
    with pytest.raises(pullback.Error, match=f"^[^:]*n.csv:{line}: the row holds no example"):
        numbers(tmp_path, content)


def test_blank_lines_and_empty_rows_around_the_data_shift_nothing(tmp_path):
    assert numbers(tmp_path, "Title,\n,\na,b\n1,2\n\n \n3,4\n,\n,\n") == [[1, 2], [3, 4]]
    assert numbers(tmp_path, "\n1\r\r\n3\r\r\n\n") == [[1], [3]]


@pytest.mark.parametrize(("last", "count"), [("Total,4,6,", 2), ("total,9,9,x", 3)])
def test_a_row_of_totals_is_no_example(last, count, graph, tmp_path):
    x, _, data = table(tmp_path, f"name,a,b,label\np,1,2,x\nq,3,4,y\n{last}\n", graph)
    assert len(x) == count
    assert any("line 4 holds totals" in note for note in data.notes) == (count == 2)


TEXTS = ['"good film', "bad plot", "", "so so", 'tall at 5 feet 11"', '"Good" it is']


def carried(tmp_path, content, graph):
    (tmp_path / "q.csv").write_text(content, newline="")
    return pullback.predict(graph, tmp_path / "q.csv")["note"].tolist()


@pytest.mark.parametrize("line", ["{0}\t{0}\t{1}\n", "{1}\t{0}\t{0}\n"])
def test_quotes_in_a_plain_tsv_are_text(line, graph, tmp_path):
    rows = [line.format(i, text) for i, text in enumerate(TEXTS)]
    header = line.format("a", "note").replace("a", "b", 1)
    assert carried(tmp_path, header + "".join(rows), graph) == TEXTS


@pytest.mark.parametrize("separator", ",;")
def test_a_stray_quote_in_a_csv_swallows_no_rows(separator, graph, tmp_path):
    content = "a,b,note\n" + "".join(f"{i},1,{text}\n" for i, text in enumerate(TEXTS[:-1]))
    with pytest.raises(pullback.Error, match="q.csv:2: a quote .* rows up to line 6"):
        carried(tmp_path, content.replace(",", separator), graph)


@pytest.mark.parametrize("separator", ",;\t")
def test_cells_of_several_lines_stay_whole(separator, graph, tmp_path):
    texts = ["Main St\nDover, Kent, UK", "a\n\nb", 'say "a"\r\nor\tb', "x, y\nz", "1\n2,3,4"]
    stream = io.StringIO()
    rows = [["a", "b", "note"], *[[i, 2, text] for i, text in enumerate(texts)]]
    csv.writer(stream, delimiter=separator).writerows(rows)
    assert carried(tmp_path, stream.getvalue(), graph) == texts
