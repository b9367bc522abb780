"""Tells apart the kinds of data that `fine_tune` and `predict` take besides a path."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pullback


def column(values: Any) -> NDArray[Any]:
    """Numbers as they are, and anything else as text. What is missing is empty."""
    array = np.asarray(values)
    if array.dtype.kind in "biuf":
        return array
    # pandas has markers of its own, besides None and NaN.
    missing = values.isna() if hasattr(values, "isna") else [v is None or v != v for v in array]
    texts = ["" if gap else str(v) for v, gap in zip(array, missing, strict=True)]
    return np.array(texts, object)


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


def holds_columns(arrays: Mapping[Any, Any], graph: pullback.Graph) -> bool:
    """Whether a dict has only vectors, of which none is named after an input as its whole array."""
    columns = {x.name for x in graph.inputs if x.shape == (None, 1)}
    inputs = {"x", *(x.name for x in graph.inputs)} - (columns if len(graph.inputs) > 1 else set())
    return all(
        isinstance(name, str) and name not in inputs and np.ndim(values) == 1
        for name, values in arrays.items()
    )


def sort(data: Any, graph: pullback.Graph) -> tuple[Any, ...]:
    """("arrays", by name), ("table", by column) or ("pictures", list, labels)."""
    is_pair = isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], str)
    examples, labels = data if is_pair else (data, None)
    if labels is not None and hasattr(labels, "columns") and len(labels.columns) == 1:
        labels = labels[labels.columns[0]]
    if labels is not None:
        labels = column(labels) if np.ndim(labels) == 1 else np.asarray(labels)
    if hasattr(examples, "columns"):
        if len(set(examples.columns)) < len(examples.columns):
            raise pullback.Error("the table has two columns of one name")
        return table({str(name): column(examples[name]) for name in examples.columns}, labels)
    if isinstance(examples, Mapping) and holds_columns(examples, graph):
        return table({name: column(values) for name, values in examples.items()}, labels)
    if not isinstance(examples, Mapping | Sequence) and np.asarray(examples).dtype.kind in "OU":
        examples = list(examples) if np.ndim(examples) == 1 else examples
    if isinstance(examples, Sequence) and len(examples) > 0:
        if is_picture(examples[0], graph):
            return "pictures", [picture(example) for example in examples], labels
        takes_strings = any(x.dtype.kind == "O" for x in graph.inputs)
        if isinstance(examples[0], str) and not takes_strings:
            return table({"": column(np.array(examples, object))}, labels)
        if isinstance(examples[0], str) and graph.inputs[0].shape in [(None, 1), (1, 1)]:
            examples = [[text] for text in examples]
    arrays = dict(examples) if isinstance(examples, Mapping) else {"x": np.asarray(examples)}
    return "arrays", arrays if labels is None else arrays | {"y": labels}


def table(columns: dict[str, NDArray[Any]], labels: NDArray[Any] | None) -> tuple[Any, ...]:
    if labels is None:
        return "table", columns
    if labels.ndim != 1 or "label" in columns:
        raise pullback.Error("put the labels into the table, and name their columns with `label`")
    return "table", columns | {"label": labels}
