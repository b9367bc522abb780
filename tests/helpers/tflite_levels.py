"""Small quantised TFLite models: one for each integer kernel, and networks to tune."""

import numpy as np
from tflite_files import TfliteWriter, ints

# The code of an op, and the place of its options in their union.
CODES = {
    "AVERAGE_POOL_2D": (1, 5), "CONCATENATION": (2, 10), "DEPTHWISE_CONV_2D": (4, 2),
    "MAX_POOL_2D": (17, 5), "RELU": (19, 0), "RELU6": (21, 0), "SVDF": (27, 6), "PAD": (34, 22),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (44, 71), "TRANSPOSE_CONV": (67, 49), "SUM": (74, 27),
    "LEAKY_RELU": (98, 75), "SQUARED_DIFFERENCE": (99, 0), "HARD_SWISH": (117, 0),
    "BATCH_MATMUL": (126, 101),
}  # fmt: skip
NONE, RELU, RELU6 = np.int8(0), np.int8(1), np.int8(3)
SAME, VALID = np.int8(0), np.int8(1)


class Levels:
    """Builds a model. Scales are given as for 8 bits, and zero points as for int8."""

    def __init__(self, dtype="int8", seed=0):
        self.dtype, self.rng = dtype, np.random.default_rng(seed)
        self.writer, self.inputs = TfliteWriter(), []
        self.shapes, self.grids, self.values = {}, {}, {}

    def tensor(self, shape, scale=None, zero=0, dtype=None, name=None, **more):
        dtype = dtype or self.dtype
        if dtype == "float32":
            scale = None
        elif dtype == "int16":
            scale, zero = scale / 256, 0
        elif dtype == "uint8":
            zero += 128
        name = name or f"t{len(self.writer.tensors)}"
        index = self.writer.tensor(name, shape, dtype, scale=scale, zero=zero, **more)
        self.shapes[index], self.grids[index] = list(shape), (np.float32(scale), zero, dtype)
        return index

    def like(self, other, shape):
        scale, zero, dtype = self.grids[other]
        index = self.tensor(shape, 1.0, dtype=dtype)
        self.writer.tensors[index][4] = self.writer.tensors[other][4]
        self.grids[index] = (scale, zero, dtype)
        return index

    def input(self, shape, scale=0.043, zero=-9, dtype=None):
        self.inputs.append(self.tensor(shape, scale, zero, dtype, f"x{len(self.inputs)}"))
        return self.inputs[-1]

    def constant(self, values, scale=None, zero=0, axis=0, four_bits=False):
        name = f"c{len(self.writer.tensors)}"
        if four_bits:
            nibbles = values.ravel().astype(np.uint8) & 15
            data = (nibbles[::2] | nibbles[1::2] << 4).tobytes()
            index = self.writer.tensor(name, values.shape, "int4", data=data, scale=scale)
        else:
            index = self.writer.constant(name, values, scale=scale, zero=zero)
        if scale is not None:
            self.writer.tensors[index][4][6] = axis
        self.values[index], self.grids[index] = values, (np.float32(scale), zero, values.dtype.name)
        return index

    def weights(self, shape, axis=None, four_bits=False):
        """Of a size that keeps the variance. `axis` has a scale for each index."""
        reach = 7 if four_bits else 127
        scale = (3 * shape[axis or 0] / np.prod(shape)) ** 0.5 / reach
        values = self.rng.integers(-reach, reach + 1, shape)
        if self.dtype == "uint8":
            return self.constant((values + 127).astype(np.uint8), scale, zero=125)
        if axis is not None:
            scale *= self.rng.uniform(0.5, 1.5, shape[axis])
        return self.constant(values.astype(np.int8), scale, axis=axis or 0, four_bits=four_bits)

    def bias(self, x, weights, count, dtype=None):
        values = self.rng.normal(0, 0.2, count)
        if self.grids[x][2] == "float32":
            return self.constant(values.astype(np.float32))
        scale = self.grids[x][0] * self.grids[weights][0]
        dtype = dtype or ("int64" if self.grids[x][2] == "int16" else "int32")
        return self.constant((values / scale).astype(dtype), scale)

    def op(self, name, inputs, output, options=None, fields=None):
        return self.writer.op(CODES.get(name, name), inputs, output, options, fields)

    def conv(self, x, outputs, size=3, stride=1, activation=NONE, *, groups=1, **more):
        """With no `outputs`, it is depthwise."""
        batch, height, width, channels = self.shapes[x]
        per_channel, bias = more.pop("per_channel", True), more.pop("bias", None)
        shape = [outputs, size, size, channels // groups] if outputs else [1, size, size, channels]
        weights = self.weights(shape, (0 if outputs else 3) if per_channel else None, **more)
        count = outputs or channels
        grid = {0: (0.061, 5), 1: (0.031, -128), 3: (0.029, -120)}[int(activation)]
        y = self.tensor([batch, -(-height // stride), -(-width // stride), count], *grid)
        options = [SAME, stride, stride, *([] if outputs else [1]), activation]
        name = "CONV_2D" if outputs else "DEPTHWISE_CONV_2D"
        return self.op(
            name, [x, weights, self.bias(x, weights, count, bias)], y, dict(enumerate(options))
        )

    def dense(self, x, outputs, activation=NONE, axis=None, asymmetric=False, bias=None, **more):
        weights = self.weights([outputs, int(np.prod(self.shapes[x][1:]))], axis, **more)
        y = self.tensor(
            [self.shapes[x][0], outputs], *((0.031, -128) if activation else (0.083, 3))
        )
        inputs = [x, weights, self.bias(x, weights, outputs, bias)]
        return self.op("FULLY_CONNECTED", inputs, y, {0: activation, 3: asymmetric})

    def upsample(self, x, outputs):
        batch, height, width, channels = self.shapes[x]
        shape = [batch, 2 * height, 2 * width, outputs]
        weights = self.weights([outputs, 3, 3, channels], 0)
        inputs = [self.constant(ints([abs(batch), *shape[1:]])), weights, x]
        inputs.append(self.bias(x, weights, outputs))
        return self.op("TRANSPOSE_CONV", inputs, self.tensor(shape, 0.05, 4), {0: SAME, 1: 2, 2: 2})

    def pool(self, name, x, size=2):
        batch, height, width, channels = self.shapes[x]
        y = self.like(x, [batch, -(-height // size), -(-width // size), channels])
        return self.op(name, [x], y, dict(enumerate([SAME, *[size] * 4])))

    def map(self, name, inputs, scale=0.057, zero=6, options=None, dtype=None):
        y = self.tensor(self.shapes[inputs[0]], scale, zero, dtype)
        return self.op(name, inputs, y, options)

    def reduce(self, name, x, scale):
        y = self.tensor([self.shapes[x][0], self.shapes[x][3]], scale, 3)
        return self.op(name, [x, self.constant(ints([1, -2]))], y)

    def pad(self, x):
        shape = np.add(self.shapes[x], [0, 1, 3, 0]).tolist()
        widths = self.constant(ints([[0, 0], [0, 1], [2, 1], [0, 0]]))
        return self.op("PAD", [x, widths], self.like(x, shape))

    def softmax(self, x):
        scale = 1 / 128 if self.dtype == "int16" else 1 / 256
        return self.map("SOFTMAX", [x], scale, -128, {0: 1.0})

    def state(self, shape, *grid, **more):
        return self.tensor(shape, *grid, fields={5: True}, **more)

    def lstm(self, x, cells, *, coupled=False, peepholes=False, projection=0):
        batch, steps, features = self.shapes[x]
        width, gates = projection or cells, [not coupled, True, True, True]
        weights = [self.weights([cells, features]) if has else -1 for has in gates]
        inputs = [x, *weights, *(self.weights([cells, width]) if has else -1 for has in gates)]
        for has in gates[:3]:
            values = self.rng.integers(-30000, 30000, cells).astype(np.int16)
            inputs.append(self.constant(values, 2e-5) if has and peepholes else -1)
        inputs += [self.bias(x, each, cells) if each >= 0 else -1 for each in weights]
        hidden = self.tensor([0], 0.0071, 2)
        inputs.append(self.weights([width, cells]) if projection else -1)
        inputs.append(self.bias(hidden, inputs[-1], width) if projection else -1)
        grid = (0.009, -3) if projection else (0.0071, 2)
        inputs += [
            self.state([batch, width], *grid),
            self.state([batch, cells], 2**-3, dtype="int16"),
        ]
        sums = [self.tensor([0], dtype="float32") for _ in range(4)]
        y = self.tensor([batch, steps, width], *grid)
        options = {0: np.int8(4), 1: 3.0, 2: 0.9 if projection else 0.0}
        name = "UNIDIRECTIONAL_SEQUENCE_LSTM"
        return self.op(name, [*inputs, -1, -1, -1, -1], y, options, {8: ints([*sums, hidden])})

    def svdf(self, x, units, rank=2, memory=5):
        batch, features = self.shapes[x]
        by_age = self.rng.integers(-3000, 3000, (units * rank, memory)).astype(np.int16)
        state = self.state([batch, units * rank * memory], 0.11, dtype="int16")
        inputs = [x, self.weights([units * rank, features]), self.constant(by_age, 2e-4)]
        inputs += [self.bias(state, inputs[2], units, "int32"), state]
        return self.op("SVDF", inputs, self.tensor([batch, units], 0.04, -100), {0: rank, 1: RELU})

    def save(self, path, output):
        self.writer.tensors[output][3] = "y"
        path.write_bytes(self.writer.end_subgraph(self.inputs, [output]).to_bytes())
        return path

    def feeds(self):
        def draw(index):
            shape, dtype = np.abs(self.shapes[index]), self.grids[index][2]
            if dtype == "float32":
                return (self.rng.normal(0.5, 2, shape)).astype(dtype)
            return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)

        return {f"x{i}": draw(index) for i, index in enumerate(self.inputs)}


IMAGE, ROWS = [2, 9, 7, 20], [40, 70]


def binary(name, scale, second=IMAGE, options=None):
    return lambda m: m.map(name, [m.input(IMAGE), m.input(second, 0.027, 30)], scale, 6, options)


def unary(name, scale=0.037, zero=-50, options=None):
    return lambda m: m.map(name, [m.input(IMAGE)], scale, zero, options)


def bounded(name, scale=0.043, shape=IMAGE, options=None):
    """Its results have the levels that TFLite demands."""

    def build(m):
        is_signed = name == "TANH" or m.dtype == "int16"
        grid = (1 / 128, 0) if is_signed else (1 / 256, -128)
        return m.map(name, [m.input(shape, scale)], *grid, options)

    return build


def resize(size, options, shape=IMAGE):
    def build(m):
        x = m.input(shape)
        y = m.like(x, [shape[0], *size, shape[3]])
        return m.op("RESIZE_BILINEAR", [x, m.constant(ints(size))], y, options)

    return build


def prelu(m):
    slopes = m.rng.integers(-100, 127, IMAGE[-1:])
    if m.dtype == "uint8":
        return m.map("PRELU", [m.input(IMAGE), m.constant((slopes + 100).astype("u1"), 0.004, 90)])
    return m.map("PRELU", [m.input(IMAGE), m.constant(slopes.astype(np.int8), 0.004, -7)])


def batch_matmul(m):
    inputs = [m.input([3, 30, 16]), m.input([3, 20, 16], 0.01, 0)]
    return m.op("BATCH_MATMUL", inputs, m.tensor([3, 30, 20], 0.2, 3), {1: True})


def network(m, x=None):
    """It has each kind of layer that trains, and tensors that must share their scale."""
    x = m.conv(m.input([-1, 6, 6, 2]) if x is None else x, 12, activation=RELU)
    x = m.map("ADD", [x, m.conv(m.conv(x, 0, activation=RELU6), 12, 1)], 0.07, -60)
    x = m.pool("AVERAGE_POOL_2D", m.pool("MAX_POOL_2D", m.pad(x)))
    return m.softmax(m.dense(x, 3))


BYTES, ALL, FLOATS = ("int8", "uint8"), ("int8", "uint8", "int16"), ("float32",)
SIGNED = ("int8", "int16")

# By name: the types of the activations, and what makes the output.
KERNELS = {
    "conv": ((*ALL, *FLOATS), lambda m: m.conv(m.input(IMAGE), 70)),
    "conv_relu6": (ALL, lambda m: m.conv(m.input(IMAGE), 9, 2, 2, RELU6)),
    "conv_one_scale": ((*SIGNED, *FLOATS), lambda m: m.conv(m.input(IMAGE), 9, per_channel=False)),
    "conv_groups": (("int8",), lambda m: m.conv(m.input(IMAGE), 20, groups=4)),
    "conv_int4": (SIGNED, lambda m: m.conv(m.input(IMAGE), 8, four_bits=True)),
    "conv_narrow_bias": (("int16",), lambda m: m.conv(m.input(IMAGE), 8, bias="int32")),
    "depthwise": ((*ALL, *FLOATS), lambda m: m.conv(m.input(IMAGE), 0, 3, 1, RELU)),
    "depthwise_5": (ALL, lambda m: m.conv(m.input(IMAGE), 0, 5, 2)),
    "transposed": ((*ALL, *FLOATS), lambda m: m.upsample(m.input(IMAGE), 6)),
    "dense": ((*ALL, *FLOATS), lambda m: m.dense(m.input(ROWS), 90)),
    "dense_channels": ((*SIGNED, *FLOATS), lambda m: m.dense(m.input(ROWS), 90, RELU, 0, True)),
    "dense_int4": (("int8", *FLOATS), lambda m: m.dense(m.input(ROWS), 90, four_bits=True)),
    "dense_narrow_bias": (("int16",), lambda m: m.dense(m.input(ROWS), 90, bias="int32")),
    "batch_matmul": (SIGNED, batch_matmul),
    "add": (ALL, binary("ADD", 0.06, options={0: RELU})),
    "sub": (ALL, binary("SUB", 0.06, IMAGE[-1:])),
    "mul": (ALL, binary("MUL", 0.11, [2, 1, 1, 20])),
    "squared_difference": (("int8",), binary("SQUARED_DIFFERENCE", 0.3)),
    "prelu": (BYTES, prelu),
    "relu": (ALL, unary("RELU")),
    "relu6": (ALL, unary("RELU6", 0.025, -128)),
    "leaky_relu": (ALL, unary("LEAKY_RELU", options={0: 0.3})),
    "hard_swish": (BYTES, unary("HARD_SWISH", 0.023, -110)),
    "logistic": (ALL, bounded("LOGISTIC")),
    "logistic_wide": (("int16",), bounded("LOGISTIC", 0.11)),
    "logistic_near_power": (("int16",), bounded("LOGISTIC", 0.06248)),
    "tanh": (ALL, bounded("TANH")),
    "tanh_near_power": (("int16",), bounded("TANH", 0.12505)),
    "softmax": (("int16",), bounded("SOFTMAX", 0.06, [400, 3], {0: 1.0})),
    "softmax_beta": (("int16",), bounded("SOFTMAX", options={0: 0.4})),
    "resize": (SIGNED, resize([70, 5], {})),
    "resize_corners": (SIGNED, resize([4, 100], {2: True})),
    "resize_centers": (SIGNED, resize([100, 13], {3: True})),
    "requantize": (ALL, unary("QUANTIZE", 0.086)),
    "quantize": (ALL, lambda m: m.map("QUANTIZE", [m.input(IMAGE, dtype="float32")])),
    "dequantize": (ALL, lambda m: m.map("DEQUANTIZE", [m.input(IMAGE)], dtype="float32")),
    "mean": (ALL, lambda m: m.reduce("MEAN", m.input([30, 3, 2, 20]), 0.03)),
    "sum": (BYTES, lambda m: m.reduce("SUM", m.input(IMAGE), 0.5)),
    "average_pool": (ALL, lambda m: m.pool("AVERAGE_POOL_2D", m.input(IMAGE))),
    "max_pool": (ALL, lambda m: m.pool("MAX_POOL_2D", m.input(IMAGE))),
    "pad": (ALL, lambda m: m.pad(m.input(IMAGE))),
    "lstm": (("int8",), lambda m: m.lstm(m.input([3, 20, 10]), 16)),
    "lstm_coupled": (("int8",), lambda m: m.lstm(m.input([3, 9, 10]), 16, coupled=True)),
    "lstm_peepholes": (("int8",), lambda m: m.lstm(m.input([3, 9, 10]), 16, peepholes=True)),
    "lstm_projection": (("int8",), lambda m: m.lstm(m.input([3, 9, 10]), 16, projection=8)),
    "svdf": (("int8",), lambda m: m.svdf(m.input([3, 20]), 8)),
    "network": (ALL, network),
}
KERNEL_CASES = [(name, dtype) for name, (dtypes, _) in KERNELS.items() for dtype in dtypes]


def kernel_model(folder, name, dtype):
    """Returns the builder and the file."""
    model = Levels(dtype)
    return model, model.save(folder / f"{name}.tflite", KERNELS[name][1](model))


def upsampler(m):
    return m.softmax(m.dense(m.upsample(m.conv(m.input([1, 3, 3, 4]), 8, 1), 4), 3))


def sequence_classifier(m):
    return m.softmax(m.dense(m.lstm(m.input([1, 4, 6]), 12), 3))


def hybrid_network(m):
    return m.dense(m.conv(m.input([-1, 6, 6, 2]), 12, activation=RELU), 3, axis=0, asymmetric=True)


# Classifiers of three classes.
NETWORKS = {
    "network": (ALL, network),
    "upsampler": (("int8",), upsampler),
    "lstm": (("int8",), sequence_classifier),
    "hybrid": (FLOATS, hybrid_network),
}


def patterns(model, count=160):
    """Noisy copies of three random inputs, in real values."""
    shape, labels = model.shapes[model.inputs[0]][1:], np.arange(count) % 3
    x = model.rng.normal(0, 1, (3, *shape))[labels] + model.rng.normal(0, 0.3, (count, *shape))
    return {"x": x.astype(np.float32), "y": labels}
