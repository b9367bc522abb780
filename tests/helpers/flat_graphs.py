"""Writes SameDiff files that ND4J would not: odd layouts, damaged graphs and rare ops."""

import flatbuffers
import numpy as np

VARIABLE, CONSTANT, COMPUTED, PLACEHOLDER = range(4)
DTYPES = {"bool": 1, "float16": 3, "float32": 5, "float64": 6, "int16": 8, "int32": 9, "int64": 10}
LOGIC = {"switch", "merge", "enter", "exit", "next_iteration", "loop_cond"}


def encode(builder, value):
    """A dict is a table by slots, and a NumPy scalar lies in it."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [encode(builder, item) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    offsets = {k: encode(builder, v) for k, v in value.items() if not isinstance(v, np.generic)}
    builder.StartObject(max(value) + 1)
    for slot, field in value.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            getattr(builder, f"PrependInt{8 * field.itemsize}Slot")(slot, int(field), 0)
    return builder.EndObject()


def flat_array(array, *, order="C", byte_order=">", flags=0):
    array = np.asarray(array, order=order)
    strides = [stride // array.itemsize for stride in array.strides]
    layout = [array.ndim, *array.shape, *strides, flags, 1, ord(order.lower())]
    data = array.astype(array.dtype.newbyteorder(byte_order)).tobytes(order)
    return {
        0: np.array(layout, np.int64),
        1: np.frombuffer(data, np.int8),
        2: np.int8(DTYPES[array.dtype.name]),
        3: np.int8(byte_order == ">"),
    }


class FlatGraph:
    def __init__(self):
        self.variables, self.nodes, self.ids = [], [], {}
        self.root = {1: self.variables, 2: self.nodes, 5: []}

    def id_of(self, name):
        node, _, output = name.partition(":")
        return {0: np.int32(self.ids.setdefault(node, len(self.ids) + 1)), 1: np.int32(output or 0)}

    def value(self, name, kind, fields):
        self.variables.append(
            {0: self.id_of(name), 1: name, 2: np.int8(5), 6: np.int8(kind)} | fields
        )
        return self

    def stored(self, name, array, kind=CONSTANT, **layout):
        array = array if isinstance(array, dict) else flat_array(array, **layout)
        return self.value(name, kind, {2: array[2], 4: array})

    def input(self, name, shape, dtype="float32"):
        return self.value(
            name, PLACEHOLDER, {2: np.int8(DTYPES[dtype]), 3: np.array(shape, np.int64)}
        )

    def node(
        self, name, op, *inputs, outputs=1, dtype="float32", frame=None, after=(), **arguments
    ):
        """The arguments are `integers`, `reals` and `flags`."""
        names = [name, *(f"{name}:{i}" for i in range(1, outputs))]
        for output in names:
            if all(variable[1] != output for variable in self.variables):
                self.value(output, COMPUTED, {})
        self.nodes.append(
            {
                0: self.id_of(name)[0],
                1: name,
                2: np.int8(119 if op in LOGIC else 21),
                4: [{0: "frameName", 6: [frame]}] if frame else [],
                6: [self.id_of(source) for source in inputs],
                8: np.array(arguments.get("reals", []), np.float64),
                9: np.array(arguments.get("integers", []), np.int64),
                10: np.array(arguments.get("flags", []), np.int8),
                15: names,
                16: op,
                17: np.full(outputs, DTYPES[dtype], np.int8),
                19: list(after),
            }
        )
        return self

    def save(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(encode(builder, self.root))
        path.write_bytes(builder.Output())
        return path
