"""Writes small TensorFlow graphs as text, and finds the recorded ones."""

import numpy as np
import pytest
from paths import SHARED, TESTS

import pullback

DATA = TESTS / "data" / "tensorflow"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is missing")

DTYPES = {
    "f4": "DT_FLOAT",
    "f8": "DT_DOUBLE",
    "i1": "DT_INT8",
    "i2": "DT_INT16",
    "u1": "DT_UINT8",
    "u2": "DT_UINT16",
    "u4": "DT_UINT32",
    "u8": "DT_UINT64",
    "i4": "DT_INT32",
    "i8": "DT_INT64",
    "b1": "DT_BOOL",
    "c8": "DT_COMPLEX64",
}


def dtype_text(dtype):
    return DTYPES[np.dtype(dtype).str[1:]]


def shape_text(shape):
    if shape is None:
        return "{ unknown_rank: true }"
    return "{ " + "".join(f"dim {{ size: {-1 if n is None else n} }} " for n in shape) + "}"


def value_text(value):
    """A tuple or None is a shape, and a NumPy type a dtype."""
    if isinstance(value, np.ndarray):
        content = "".join(f"\\{byte:03o}" for byte in value.tobytes())
        described = f"dtype: {dtype_text(value.dtype)} tensor_shape {shape_text(value.shape)}"
        return f'tensor {{ {described} tensor_content: "{content}" }}'
    if value is None or isinstance(value, tuple):
        return f"shape {shape_text(value)}"
    if isinstance(value, type):
        return f"type: {dtype_text(value)}"
    if isinstance(value, list):
        return f"list {{ {' '.join(map(value_text, value))} }}"
    return {bool: "b: {}", int: "i: {}", float: "f: {}", str: 's: "{}"'}[type(value)].format(value)


def node(name, op, inputs="", /, **attributes):
    """`inputs` has spaces between its names."""
    edges = "".join(f'input: "{edge}" ' for edge in inputs.split())
    settings = "".join(
        f'attr {{ key: "{key}" value {{ {value_text(value)} }} }} '
        for key, value in attributes.items()
    )
    return f'node {{ name: "{name}" op: "{op}" {edges}{settings}}}\n'


def constant(name, value, inputs=""):
    """Python's numbers become 32 bits wide."""
    array = np.asarray(value)
    if not isinstance(value, np.ndarray) and array.dtype != bool:
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
    return node(name, "Const", inputs, value=array)


def placeholder(name, dtype=np.float32, shape=None):
    return node(name, "Placeholder", dtype=dtype, shape=shape)


def load(folder, *nodes):
    path = folder / "graph.pbtxt"
    path.write_text("".join(nodes) + "versions { producer: 1000 }\n")
    return pullback.load(path)


def run(graph, fetches, **feeds):
    """The results, which the plain and the optimised plan must agree on."""
    plain = pullback.Session(graph.clone(), optimize=False).run(feeds, fetches.split())
    results = pullback.Session(graph).run(feeds, fetches.split())
    for result, other in zip(results, plain, strict=True):
        if result is not None:
            np.testing.assert_allclose(result, other, rtol=1e-5)
    return [None if result is None else result.tolist() for result in results]
