"""Writes and reads small TFLite files by the numbers of their fields, with no schema.

A table is a dict from slots to values. A value is a NumPy scalar or vector, an int (as int32), a
float (as float32), a bool, text, bytes, a table, or a list of tables.
"""

import io
import struct
import zipfile

import flatbuffers
import numpy as np

TYPES = {
    "float32": 0, "float16": 1, "int32": 2, "uint8": 3, "int64": 4, "string": 5, "bool": 6,
    "int16": 7, "int8": 9, "float64": 10, "resource": 13, "int4": 17,
}  # fmt: skip

# The code of an op, and the place of its options in their union.
OPS = {
    "ADD": (0, 11), "CONV_2D": (3, 1), "DEQUANTIZE": (6, 0), "FULLY_CONNECTED": (9, 8),
    "LOGISTIC": (14, 0), "MUL": (18, 21), "RESHAPE": (22, 17), "SOFTMAX": (25, 9), "TANH": (28, 0),
    "GATHER": (36, 23), "MEAN": (40, 27), "SUB": (41, 28), "DIV": (42, 29), "PRELU": (54, 0),
    "RESIZE_BILINEAR": (23, 15), "QUANTIZE": (114, 0), "DENSIFY": (124, 0),
}  # fmt: skip


def flatbuffer(root, identifier):
    builder = flatbuffers.Builder(1024)

    def offset_of(value):
        if isinstance(value, dict):
            return table(value)
        if isinstance(value, str):
            return builder.CreateString(value)
        if isinstance(value, bytes):
            builder.Prep(16, len(value))
            return builder.CreateByteVector(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value.ravel())
        if not isinstance(value, list):
            return None
        offsets = [offset_of(each) for each in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def table(fields):
        fields = {slot: value for slot, value in fields.items() if value is not None}
        offsets = {slot: offset_of(value) for slot, value in fields.items()}
        builder.StartObject(max(fields, default=-1) + 1)
        for slot, value in fields.items():
            if offsets[slot] is not None:
                builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
                continue
            number = {int: np.int32, float: np.float32, bool: np.uint8}.get(type(value), np.asarray)
            data = number(value).tobytes()
            builder.Prep(len(data), 0)
            for byte in reversed(data):
                builder.PrependByte(byte)
            builder.Slot(slot)
        return builder.EndObject()

    builder.Finish(table(root), identifier)
    return bytes(builder.Output())


class Fields:
    """A table of a FlatBuffer; by default its root."""

    def __init__(self, data, at=None):
        self.data = data
        self.at = self._follow(0) if at is None else at

    def _read(self, code, at):
        return struct.unpack_from("<" + code, self.data, at)[0]

    def _follow(self, at):
        return at + self._read("I", at)

    def _field(self, slot):
        vtable = self.at - self._read("i", self.at)
        within = 4 + 2 * slot < self._read("H", vtable)
        offset = self._read("H", vtable + 4 + 2 * slot) if within else 0
        return offset and self.at + offset

    def number(self, slot, code="i"):
        return self._read(code, self._field(slot)) if self._field(slot) else 0

    def array(self, slot, dtype=np.int32):
        if not self._field(slot):
            return np.zeros(0, dtype)
        start = self._follow(self._field(slot))
        return np.frombuffer(self.data, dtype, self._read("I", start), start + 4)

    def text(self, slot):
        return self.array(slot, np.uint8).tobytes().decode()

    def table(self, slot):
        return Fields(self.data, self._follow(self._field(slot))) if self._field(slot) else None

    def tables(self, slot):
        count = len(self.array(slot))
        first = count and self._follow(self._field(slot)) + 4
        return [Fields(self.data, self._follow(first + 4 * i)) for i in range(count)]


def ints(values):
    return np.array(values, np.int32)


class TfliteWriter:
    """Collects one subgraph after another. Equal constants share a buffer."""

    def __init__(self):
        self.codes, self.buffers, self.subgraphs, self.signatures, self.metadata = (
            [],
            [b""],
            [],
            [],
            {},
        )
        self.tensors, self.operators = [], []

    def buffer(self, data):
        if data not in self.buffers:
            self.buffers.append(data)
        return self.buffers.index(data)

    def tensor(self, name, shape, dtype="float32", *, data=b"", scale=None, zero=0, fields=None):
        """-1 in `shape` is an open axis."""
        table = {0: ints(np.abs(shape)), 1: np.int8(TYPES[dtype]), 2: self.buffer(data), 3: name}
        table[7] = ints(shape) if -1 in shape else None
        if scale is not None:
            scales = np.atleast_1d(np.float32(scale))
            table[4] = {2: scales, 3: np.full(len(scales), zero, np.int64)}
        self.tensors.append(table | (fields or {}))
        return len(self.tensors) - 1

    def constant(self, name, values, **more):
        return self.tensor(name, values.shape, values.dtype.name, data=values.tobytes(), **more)

    def op(self, name, inputs, output, options=None, fields=None):
        """`name` is one of OPS, or such a pair. Returns `output`, which may be a list."""
        code, options_type = OPS.get(name, name)
        if code not in self.codes:
            self.codes.append(code)
        table = {0: self.codes.index(code), 1: ints(inputs), 2: ints(np.ravel(output))}
        if options_type:
            table |= {3: np.uint8(options_type), 4: options or {}}
        self.operators.append(table | (fields or {}))
        return output

    def end_subgraph(self, inputs, outputs, signature=None):
        """With a signature's key, `inputs` and `outputs` are dicts from its names to tensors."""
        if signature:
            ports = [[{0: name, 1: at} for name, at in each.items()] for each in (inputs, outputs)]
            self.signatures.append({0: ports[0], 1: ports[1], 2: signature, 4: len(self.subgraphs)})
            inputs, outputs = list(inputs.values()), list(outputs.values())
        self.subgraphs.append(
            {0: self.tensors, 1: ints(inputs), 2: ints(outputs), 3: self.operators}
        )
        self.tensors, self.operators = [], []
        return self

    def to_bytes(self, files=None, outside=False, fields=None):
        """`files` follow in an archive. With `outside`, the buffers lie after the FlatBuffer."""
        metadata = [{0: name, 1: self.buffer(data)} for name, data in self.metadata.items()]
        codes = [{0: np.int8(min(code, 127)), 3: code} for code in self.codes]
        root = {0: 3, 1: codes, 2: self.subgraphs, 6: metadata, 7: self.signatures} | (fields or {})
        if outside:
            start, rest, buffers = 1 << 14, b"", [{}]
            for data in self.buffers[1:]:
                buffers.append({1: np.uint64(start + len(rest)), 2: np.uint64(len(data))})
                rest += data + bytes(-len(data) % 16)
            data = flatbuffer(root | {4: buffers}, b"TFL3").ljust(start, b"\0") + rest
        else:
            data = flatbuffer(root | {4: [{0: data or None} for data in self.buffers]}, b"TFL3")
        return data if files is None else zipped(files, before=data)


def zipped(files, before=b""):
    stream = io.BytesIO(before)
    with zipfile.ZipFile(stream, "a") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return stream.getvalue()


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


class TfliteReader:
    def __init__(self, data):
        self.data = data
        self.root = Fields(data)

    def buffer(self, index):
        table = self.root.tables(4)[index]
        offset, size = table.number(1, "Q"), table.number(2, "Q")
        return self.data[offset : offset + size] if offset else table.array(0, np.uint8).tobytes()

    def tensors(self, subgraph=0):
        return {each.text(3): each for each in self.root.tables(2)[subgraph].tables(0)}

    def dtype(self, name):
        return {code: dtype for dtype, code in TYPES.items()}[self.tensors()[name].number(1, "b")]

    def constant(self, name, dtype=np.float32, subgraph=0):
        return np.frombuffer(self.buffer(self.tensors(subgraph)[name].number(2)), dtype)

    def operators(self):
        names = {code: name for name, (code, _) in OPS.items()}
        codes = [max(each.number(0, "b"), each.number(3)) for each in self.root.tables(1)]
        used = [codes[op.number(0)] for op in self.root.tables(2)[0].tables(3)]
        return [names.get(code, code) for code in used]

    def metadata(self):
        return {entry.text(0): self.buffer(entry.number(1)) for entry in self.root.tables(6)}
