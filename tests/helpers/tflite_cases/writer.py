"""Writes operators whose results are known, so that the file can declare their types."""

import re
from dataclasses import dataclass, field

import numpy as np
from paths import ROOT
from tflite_files import TfliteWriter, ints

SOURCE = (ROOT / "src" / "formats" / "tflite" / "op_codes.cpp").read_text()
BUILTINS = "".join(re.findall(r'"([A-Z0-9_ ]+ )"', SOURCE)).split()
FIRST_CUSTOM = 1000

# Where an op's options lie in their union; from 257 on, in the second one.
OPTIONS = {
    "CONV_2D": 1, "DEPTHWISE_CONV_2D": 2, "MAX_POOL_2D AVERAGE_POOL_2D L2_POOL_2D": 5, "SVDF": 6,
    "RNN": 7, "FULLY_CONNECTED": 8, "SOFTMAX": 9, "CONCATENATION": 10, "ADD": 11,
    "LOCAL_RESPONSE_NORMALIZATION": 13, "LSTM": 14, "RESIZE_BILINEAR": 15, "RESHAPE": 17,
    "SPACE_TO_DEPTH": 19, "EMBEDDING_LOOKUP_SPARSE": 20, "MUL": 21, "GATHER": 23,
    "SUM MEAN REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ALL REDUCE_ANY": 27, "SUB": 28, "DIV": 29,
    "SQUEEZE": 30, "UNIDIRECTIONAL_SEQUENCE_RNN": 31, "STRIDED_SLICE": 32, "SPLIT": 35,
    "ARG_MAX": 40, "TRANSPOSE_CONV": 49, "SHAPE": 55, "ARG_MIN": 57, "FAKE_QUANT": 58, "PACK": 59,
    "ONE_HOT": 61, "UNPACK": 64, "BIDIRECTIONAL_SEQUENCE_LSTM": 69,
    "BIDIRECTIONAL_SEQUENCE_RNN": 70, "UNIDIRECTIONAL_SEQUENCE_LSTM": 71,
    "RESIZE_NEAREST_NEIGHBOR": 74, "LEAKY_RELU": 75, "MIRROR_PAD": 77, "SPLIT_V": 79, "UNIQUE": 80,
    "REVERSE_SEQUENCE": 87, "IF": 92, "WHILE": 93, "DEPTH_TO_SPACE": 94, "BATCH_MATMUL": 101,
    "CUMSUM": 102, "CALL_ONCE": 103, "CONV_3D CONV_3D_TRANSPOSE": 106, "HASHTABLE": 107,
    "VAR_HANDLE": 111, "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL": 114, "BUCKETIZE": 115,
    "GELU": 116, "STABLEHLO_CONCATENATE": 257, "STABLEHLO_BROADCAST_IN_DIM": 258,
    "STABLEHLO_SLICE": 259, "STABLEHLO_REDUCE": 262, "STABLEHLO_SCATTER": 263,
    "STABLEHLO_COMPARE": 264, "STABLEHLO_DYNAMIC_SLICE": 265, "STABLEHLO_PAD": 266,
    "STABLEHLO_IOTA": 267, "STABLEHLO_DOT_GENERAL": 268, "STABLEHLO_REDUCE_WINDOW": 269,
    "STABLEHLO_GATHER": 272, "STABLEHLO_TRANSPOSE": 273, "STABLEHLO_COMPOSITE": 277,
    "STABLEHLO_CASE": 279,
}  # fmt: skip
OPTIONS = {name: place for names, place in OPTIONS.items() for name in names.split()}

byte = np.uint8
SAME, VALID = byte(0), byte(1)
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = map(byte, range(5))
ACTIVATIONS = {
    NONE: lambda x: x,
    RELU: lambda x: np.maximum(x, 0),
    RELU_N1_TO_1: lambda x: np.clip(x, -1, 1),
    RELU6: lambda x: np.clip(x, 0, 6),
    TANH: np.tanh,
}
# A source of its own, so that the cases are the same whatever else is imported.
normal = np.random.RandomState(0).standard_normal


def floats(*shape, scale=1.0):
    return (normal(shape) * scale).astype(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def narrow(values):
    """Lists and float64 become what TFLite computes with."""
    array = np.asarray(values)
    if array.dtype == np.int64 and not isinstance(values, np.ndarray | np.generic):
        return array.astype(np.int32)
    return array.astype({"float64": "f4", "complex128": "c8"}.get(array.dtype.name, array.dtype))


@dataclass
class Value:
    index: int
    array: np.ndarray | None


@dataclass
class Constant:
    array: np.ndarray


@dataclass
class State:
    shape: tuple


@dataclass
class Case:
    writer: TfliteWriter
    feeds: list
    # The outputs of each run of one session.
    runs: list
    in_litert: bool = True
    smooth: bool = True


@dataclass
class Subgraph:
    inputs: list = field(default_factory=list)
    arrays: list = field(default_factory=list)


class OpWriter(TfliteWriter):
    """Subgraphs are numbered in the order in which they end."""

    def __init__(self):
        super().__init__()
        self.customs, self.versions, self.open, self.main = [], {}, Subgraph(), None

    def declare(self, array, name="", dynamic=False, **more):
        """An `array` of None is a resource. With `dynamic`, the first axis is open."""
        name = name or f"t{len(self.subgraphs)}_{len(self.tensors)}"
        if array is None:
            return Value(self.tensor(name, (), "resource"), None)
        array = narrow(array)
        code = {"complex64": 8, "uint32": 15}.get(array.dtype.name)
        fields = {8: True} | ({1: np.int8(code)} if code else {}) | more.pop("fields", {})
        if dynamic:
            fields |= {0: ints((1, *array.shape[1:])), 7: ints((-1, *array.shape[1:]))}
        dtype = "float32" if code else array.dtype.name
        return Value(self.tensor(name, array.shape, dtype, fields=fields, **more), array)

    def feed(self, array, **more):
        value = self.declare(array, **more)
        self.open.inputs.append(value.index)
        self.open.arrays.append(value.array)
        return value

    def fixed(self, array, name=""):
        return self.declare(array, name, data=narrow(array).tobytes())

    def operand(self, given):
        """Arrays are fed, and lists and numbers are constants."""
        if given is None or isinstance(given, Value):
            return given.index if given else -1
        if isinstance(given, State):
            return self.declare(np.zeros(given.shape), fields={5: True}).index
        if isinstance(given, np.ndarray):
            return self.feed(given).index
        return self.fixed(given.array if isinstance(given, Constant) else given).index

    def apply(self, name, inputs, results, options=(), *, version=1, dynamic=False):
        """`results` is an array or a tuple. `options` are the slots, or a custom op's bytes."""
        operands = [self.operand(each) for each in inputs]
        several = isinstance(results, tuple)
        values = [self.declare(y, dynamic=dynamic) for y in (results if several else [results])]
        if name in BUILTINS:
            code, fields = BUILTINS.index(name), {}
            self.versions[code] = version
            if options:
                second, place = divmod(OPTIONS[name], 256)
                slot = 11 if second else 3
                fields = {slot: byte(place), slot + 1: dict(enumerate(options))}
        else:
            code, fields = FIRST_CUSTOM + len(self.customs), {5: bytes(options) or None}
            self.customs.append({0: np.int8(32), 1: name, 2: version, 3: 32})
        self.op((code, 0), operands, [each.index for each in values], fields=fields)
        return values if several else values[0]

    def returns(self, *values):
        self.end_subgraph(self.open.inputs, [each.index for each in values])
        self.main = self.main or (self.open.arrays, [each.array for each in values])
        self.open = Subgraph()
        return self

    def case(self, runs=None, **flags):
        return Case(self, self.main[0], runs or [self.main[1]], **flags)

    def to_bytes(self):
        codes = [
            self.customs[code - FIRST_CUSTOM]
            if code >= FIRST_CUSTOM
            else {0: np.int8(min(code, 127)), 2: self.versions[code], 3: code}
            for code in self.codes
        ]
        return super().to_bytes(fields={1: codes})


def single(name, inputs, results, options=(), *, version=1, runs=None, **flags):
    """The case of one operator."""
    writer = OpWriter()
    values = writer.apply(name, inputs, results, options, version=version)
    return writer.returns(*(values if isinstance(values, list) else [values])).case(runs, **flags)
