"""The fused recurrent layers. Those that take one step run three times, and keep their state."""

import numpy as np

from tflite_cases.writer import (
    ACTIVATIONS,
    NONE,
    RELU,
    TANH,
    Constant,
    State,
    byte,
    floats,
    sigmoid,
    single,
)

STEPS, BATCH, WIDTH, CELLS = 4, 2, 3, 5
X, EXTRA = floats(STEPS, BATCH, WIDTH), floats(STEPS, BATCH, WIDTH)
CASES = {}


def constants(arrays):
    return [None if array is None else Constant(array) for array in arrays]


class Lstm:
    """Each list has the input, forget, cell and output gate."""

    def __init__(self, *features, activation=TANH, clips=(0.0, 0.0)):
        def gates(*shape, used=True):
            first = int("cifg" in features) if used else 4
            return [floats(*shape, scale=0.7) if i >= first else None for i in range(4)]

        self.options = [activation, *clips]
        self.width = 4 if "projection" in features else CELLS
        self.w, self.b = gates(CELLS, WIDTH), gates(CELLS)
        self.r = gates(CELLS) if "diagonal" in features else gates(CELLS, self.width)
        self.peepholes = gates(CELLS, used="peephole" in features)
        self.peepholes[2] = None
        self.norms = gates(CELLS, used="norm" in features)
        self.extra = gates(CELLS, WIDTH, used="extra" in features)
        self.projection = [floats(4, CELLS), floats(4)] if "projection" in features else [None] * 2

    def weights(self):
        peepholes = [self.peepholes[i] for i in (0, 1, 3)]
        return constants(self.w + self.r + peepholes + self.b + self.projection)

    def states(self):
        return [State((BATCH, self.width)), State((BATCH, CELLS))]

    def run(self, steps, extras=EXTRA):
        activation, cell_clip, projection_clip = self.options
        activate = ACTIVATIONS[activation]

        def gate(i, x, extra, h, c):
            z = x @ self.w[i].T + (h * self.r[i] if self.r[i].ndim == 1 else h @ self.r[i].T)
            z += 0 if self.extra[i] is None else extra @ self.extra[i].T
            z += 0 if self.peepholes[i] is None else self.peepholes[i] * c
            if self.norms[i] is not None:
                z = (z - z.mean(1, keepdims=True)) / z.std(1, keepdims=True) * self.norms[i]
            return z + self.b[i]

        h, c, outputs = np.zeros((BATCH, self.width)), np.zeros((BATCH, CELLS)), []
        for now in zip(steps, extras, strict=False):
            forget = sigmoid(gate(1, *now, h, c))
            take = 1 - forget if self.w[0] is None else sigmoid(gate(0, *now, h, c))
            c = forget * c + take * activate(gate(2, *now, h, c))
            c = np.clip(c, -cell_clip, cell_clip) if cell_clip else c
            h = sigmoid(gate(3, *now, h, c)) * activate(c)
            if self.projection[0] is not None:
                h = h @ self.projection[0].T + self.projection[1]
                h = np.clip(h, -projection_clip, projection_clip) if projection_clip else h
            outputs.append(h)
        return np.float32(outputs)


class Rnn:
    def __init__(self, *features):
        self.w, self.r, self.b = (
            floats(CELLS, WIDTH),
            floats(CELLS, CELLS, scale=0.5),
            floats(CELLS),
        )
        self.extra = floats(CELLS, WIDTH) if "extra" in features else None

    def inputs(self):
        return [*constants([self.w, self.r, self.b]), State((BATCH, CELLS))]

    def run(self, steps, extras=EXTRA):
        h, outputs = np.zeros((BATCH, CELLS)), []
        for x, extra in zip(steps, extras, strict=False):
            z = x @ self.w.T + h @ self.r.T + self.b
            outputs.append(h := np.tanh(z if self.extra is None else z + extra @ self.extra.T))
        return np.float32(outputs)


def laid_out(x, time_major):
    return x if time_major else np.ascontiguousarray(x.swapaxes(0, 1))


def streaming(name, inputs, outputs, options):
    return single(name, inputs, outputs[0], options, runs=[[y] for y in outputs], smooth=False)


LAYERS = {
    "plain": Lstm(),
    "clipped": Lstm(clips=(0.4, 0.0)),
    "with ReLU": Lstm(activation=RELU),
    "with CIFG": Lstm("cifg", "peephole"),
    "with a projection": Lstm("peephole", "projection", clips=(0.0, 0.9)),
    "with norms": Lstm("peephole", "projection", "norm"),
    "with CIFG and norms": Lstm("cifg", "norm"),
    "diagonal": Lstm("diagonal"),
}
for number, (title, lstm) in enumerate(LAYERS.items()):
    major = number % 2 == 0
    rest = lstm.weights() + lstm.states() + constants(lstm.norms)
    CASES[f"sequence LSTM {title}"] = single(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [laid_out(X, major), *rest],
        laid_out(lstm.run(X), major),
        [*lstm.options, major, False, title == "diagonal"],
    )
    if title != "diagonal":
        CASES[f"LSTM {title}"] = streaming(
            "LSTM", [X[0], *rest], lstm.run([X[0]] * 3), lstm.options
        )

lstm = LAYERS["plain"]
CASES["sequence LSTM of one step"] = streaming(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    [X[0][:, None], *lstm.weights(), *lstm.states()],
    lstm.run([X[0]] * 3)[:, :, None],
    [*lstm.options, False],
)


def both_ways(forward, backward, use, major):
    """The inputs, and the results; only time-major ones are merged, as LiteRT mixes up others."""
    back = EXTRA if use == "stacked" else X
    results = [forward.run(X), backward.run(back[::-1], EXTRA[::-1])[::-1]]
    results = [np.concatenate(results, -1)] if major else results
    extra = None if use == "alone" else laid_out(EXTRA, major)
    return laid_out(X, major), extra, tuple(laid_out(y, major) for y in results)


for use, major in [("alone", True), ("alone", False), ("extra", True), ("stacked", True)]:
    features = ("peephole", "projection") if major else ()
    a, b = Lstm(use, *features), Lstm(use, *features)
    x, extra, results = both_ways(a, b, use, major)
    inputs = [x, *a.weights(), *b.weights(), *a.states(), *b.states(), extra]
    CASES[f"bidirectional LSTM {use} {major}"] = single(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        inputs + constants(a.extra + b.extra),
        results,
        [*a.options, major, major],
    )
    a, b = Rnn(use), Rnn(use)
    x, extra, results = both_ways(a, b, use, major)
    inputs = [x, *a.inputs(), *b.inputs(), extra, *constants([a.extra, b.extra])]
    CASES[f"bidirectional RNN {use} {major}"] = single(
        "BIDIRECTIONAL_SEQUENCE_RNN", inputs, results, [major, TANH, major]
    )

rnn = Rnn()
CASES["RNN"] = streaming("RNN", [X[0], *rnn.inputs()], rnn.run([X[0]] * 3), [TANH])
for major in (True, False):
    inputs, y = [laid_out(X, major), *rnn.inputs()], laid_out(rnn.run(X), major)
    CASES[f"sequence RNN {major}"] = single("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, y, [major, TANH])

features, by_age, bias = floats(6, WIDTH), floats(6, 4), floats(3)
sums = (X[0] @ features.T) * by_age[:, ::-1].cumsum(1).T[:3, None]
CASES["SVDF"] = streaming(
    "SVDF",
    [X[0], *constants([features, by_age, bias]), State((BATCH, 24))],
    sums.reshape(3, BATCH, 3, 2).sum(-1) + bias,
    [2, NONE],
)

h, c, w, bias = floats(BATCH, 4), floats(BATCH, 4), floats(16, WIDTH + 4), floats(16)
both = np.concatenate([X[0], h], 1)
take, candidate, forget, show = np.split(both @ w.T + bias, 4, 1)
cell = sigmoid(take) * np.tanh(candidate) + sigmoid(forget) * c
CASES["basic LSTM"] = single(
    "LSTM",
    [X[0], h, w, bias, c],
    (sigmoid(show) * np.tanh(cell), cell, both, both @ w.T + bias),
    [TANH, 0.0, 0.0, byte(1)],
)
