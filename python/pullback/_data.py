"""Tells apart the kinds of data that `fine_tune` and `predict` take besides a path."""

import datetime
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pullback


def cell(value: Any) -> str:
    """A list or a dict as JSON, and a time at midnight as its date, as a file's cells are."""
    if isinstance(value, list | tuple | dict | np.ndarray):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=plain)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    text = str(value)
    return text.removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else text


def plain(value: Any) -> Any:
    """What `json` can write."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def column(values: Any) -> NDArray[Any]:
    """Numbers as they are, and anything else as text. What is missing is NaN or empty."""
    is_list = isinstance(values, list | tuple) and not all(map(np.isscalar, values))
    array = np.fromiter(values, object, len(values)) if is_list else np.asarray(values)
    # To mark a gap, pandas makes integers floats, which would round long ones.
    rounded = array.dtype.kind == "f" and (np.abs(array) >= np.float64(2**53)).any()
    if array.dtype.kind in "biuf" and not (rounded and values_kind(values) != "f"):
        return array
    # pandas has markers of its own, besides None and NaN.
    missing = values.isna() if hasattr(values, "isna") else [is_gap(value) for value in array]
    texts = ["" if gap else cell(value) for value, gap in zip(values, missing, strict=True)]
    return np.array(texts, object)


def values_kind(values: Any) -> str:
    return str(getattr(getattr(values, "dtype", None), "kind", "f"))


def is_gap(value: Any) -> bool:
    return value is None or (np.isscalar(value) and value != value)


def is_picture(example: object, graph: pullback.Graph) -> bool:
    """A string is a picture's path only for a model that takes no tokens and no strings."""
    if isinstance(example, str):
        return all(x.dtype.kind == "f" or len(x.shape or ()) == 4 for x in graph.inputs)
    if isinstance(example, np.ndarray):
        return example.dtype == np.uint8 and example.ndim == 3 and example.shape[2] == 3
    return isinstance(example, os.PathLike) or hasattr(example, "getexif")


def picture(example: Any) -> object:
    """One of Pillow's pictures is turned upright and made RGB, as a file's is."""
    if not hasattr(example, "getexif"):
        return example
    from PIL import ImageOps

    return np.asarray(ImageOps.exif_transpose(example).convert("RGB"))


def is_chat(example: object) -> bool:
    return isinstance(example, list) and len(example) > 0 and isinstance(example[0], Mapping)


def is_arrow_table(data: object) -> bool:
    """pandas is read by its columns, since its stream needs pyarrow, and refuses mixed types."""
    is_column = not hasattr(data, "columns") and (hasattr(data, "dtype") or hasattr(data, "type"))
    return hasattr(type(data), "__arrow_c_stream__") and not is_column and not hasattr(data, "iloc")


def holds_columns(arrays: Mapping[Any, Any], graph: pullback.Graph) -> bool:
    """Whether a dict has only vectors, of which none is named after an input as its whole array."""
    columns = {x.name for x in graph.inputs if x.shape == (None, 1)}
    inputs = {"x", *(x.name for x in graph.inputs)} - (columns if len(graph.inputs) > 1 else set())
    if not all(isinstance(name, str) and name not in inputs for name in arrays):
        return False
    return any(map(holds_lists_of_text, arrays.values())) or all(
        np.ndim(values) == 1 for values in arrays.values()
    )


def holds_lists_of_text(values: object) -> bool:
    """Whether each row is a sentence's words, or a conversation."""
    rows = values if isinstance(values, list | tuple) else ()
    first = next((row for row in rows if not isinstance(row, list) or row), None)
    return isinstance(first, list) and isinstance(first[0], str | Mapping)


def scores_tokens(graph: pullback.Graph) -> bool:
    """As a language model and a tagger do, whose second text is a label and no input."""
    return any("past" in x.name or x.name.startswith("decoder_") for x in graph.inputs) or any(
        len(y.shape or ()) == 3 and "hidden" not in y.name and "embed" not in y.name
        for y in graph.outputs[:1]
    )


def text_rows(
    rows: Sequence[Any], labels: NDArray[Any] | None, graph: pullback.Graph
) -> tuple[Any, ...] | None:
    """The table for rows of a text or two and perhaps a label, or None if they are no such rows."""
    first, is_labelled = rows[0], scores_tokens(graph)
    if not isinstance(first, tuple if is_labelled else tuple | list) or len(first) not in (2, 3):
        return None
    if not isinstance(first[0], str) or not any(x.dtype.kind in "iu" for x in graph.inputs):
        return None
    for i, row in enumerate(rows):
        if not isinstance(row, tuple | list) or len(row) != len(first):
            raise pullback.Error(f"row {i} does not have {len(first)} items, as the first has")
    is_pair = len(first) == 3 or (isinstance(first[1], str) and not is_labelled)
    names = ["text", "text_pair", "label"] if is_pair else ["", "label"]
    cells = (column([row[i] for row in rows]) for i in range(len(first)))
    return table(dict(zip(names, cells, strict=False)), labels)


def columns_of(records: Sequence[Mapping[Any, Any]]) -> dict[str, NDArray[Any]]:
    """Keys that differ only in letter case are one column, unless a record has two of them."""
    spellings: dict[str, list[Any]] = {}
    keys = dict.fromkeys(key for record in records for key in record)
    for key in keys:
        spellings.setdefault(str(key).casefold(), []).append(key)
    columns = {}
    for key in keys:
        alike = spellings[str(key).casefold()]
        if len(alike) == 1 or any(sum(k in record for k in alike) > 1 for record in records):
            columns[str(key)] = column([record.get(key) for record in records])
        elif key == alike[0]:
            columns[str(key)] = column(
                [next((r[k] for k in alike if k in r), None) for r in records]
            )
    return columns


def refuse_lone_text(data: object, graph: pullback.Graph) -> None:
    """One string is always a path, so that a mistyped name is never classified as text."""
    if isinstance(data, str) and not is_picture(data, graph) and not os.path.lexists(data):
        raise pullback.Error(
            f"{data[:200]}: cannot open it: No such file or directory; "
            "if it is text for the model, put it in a list"
        )


def is_table(data: object) -> bool:
    return isinstance(data, str | os.PathLike) or hasattr(data, "columns") or is_arrow_table(data)


def sort(data: Any, graph: pullback.Graph) -> tuple[Any, ...]:
    """("arrays", by name), ("table", by column, Arrow table) or ("pictures", list, labels)."""
    is_pair = isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], str)
    examples, labels = data if is_pair else (data, None)
    if labels is not None and hasattr(labels, "columns") and len(labels.columns) == 1:
        labels = np.asarray(labels)[:, 0] if is_arrow_table(labels) else labels[labels.columns[0]]
    if labels is not None:
        labels = column(labels) if np.ndim(labels) == 1 else np.asarray(labels)
    if is_arrow_table(examples):
        return table({}, labels, examples)
    if hasattr(examples, "collect_schema") and hasattr(examples, "collect"):  # Polars' LazyFrame.
        return table({}, labels, examples.collect())
    if hasattr(examples, "columns"):
        if len(set(examples.columns)) < len(examples.columns):
            raise pullback.Error("the table has two columns of one name")
        return table({str(name): column(examples[name]) for name in examples.columns}, labels)
    takes_pictures = all(len(x.shape or ()) == 4 for x in graph.inputs)
    if hasattr(examples, "getexif") or (takes_pictures and is_picture(examples, graph)):
        examples = [examples]
    if isinstance(examples, Mapping) and holds_columns(examples, graph):
        return table({name: column(values) for name, values in examples.items()}, labels)
    if not isinstance(examples, Mapping | Sequence) and np.asarray(examples).dtype.kind in "OU":
        examples = list(examples) if np.ndim(examples) == 1 else examples
    if isinstance(examples, Sequence) and len(examples) > 0:
        if isinstance(examples[0], Mapping):
            return table(columns_of(examples), labels)
        if is_chat(examples[0]):
            return table({"messages": column(examples)}, labels)
        if is_picture(examples[0], graph):
            return "pictures", [picture(example) for example in examples], labels
        takes_strings = any(x.dtype.kind == "O" for x in graph.inputs)
        if not takes_strings and (rows := text_rows(examples, labels, graph)):
            return rows
        if isinstance(examples[0], str) and not takes_strings:
            return table({"": column(np.array(examples, object))}, labels)
        if isinstance(examples[0], str) and graph.inputs[0].shape in [(None, 1), (1, 1)]:
            examples = [[text] for text in examples]
    arrays = dict(examples) if isinstance(examples, Mapping) else {"x": np.asarray(examples)}
    return "arrays", arrays if labels is None else arrays | {"y": labels}


def table(
    columns: dict[str, NDArray[Any]], labels: NDArray[Any] | None, arrow: object = None
) -> tuple[Any, ...]:
    if labels is None:
        return "table", columns, arrow
    if labels.ndim != 1 or "label" in columns:
        raise pullback.Error("put the labels into the table, and name their columns with `label`")
    return "table", columns | {"label": labels}, arrow
