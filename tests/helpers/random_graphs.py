"""Seeded random graphs, rich in what the planner rewrites and in near misses of it."""

import math

import numpy as np

import pullback as pb


class RandomGraph:
    """Builds on placeholders and on their data side by side, so eager results are at hand."""

    def __init__(self, seed, dtype, *, extremes=False):
        self.rng = np.random.default_rng(seed)
        self.dtype, self.extremes = dtype, extremes
        self.graph, self.feeds, self.leaves, self.values = pb.Graph(), {}, [], []
        self.runtimes_agree = True  # ONNX leaves the results of some graphs open.
        lengths = [1, 2, 2, 3, 4, 4, 5, 17] + [0] * (seed % 8 == 0)
        self.values.append(self.leaf(self.rng.choice(lengths, self.rng.integers(1, 5)), fed=True))
        moves = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        for _ in range(self.rng.integers(3, 14)):
            newest = self.rng.random() < 0.75
            x = self.values[-1] if newest else self.pick(self.values)
            made = self.pick(moves)(x)
            if made is not None and made[1].size <= 4096:
                self.values.append(made)
        self.outputs = [self.values[-1], self.pick(self.values)]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def leaf(self, shape, *, fed=None):
        data = np.array(self.rng.normal(size=shape) * 0.7, self.dtype)
        if not (self.rng.random() < 0.3 if fed is None else fed):
            value = self.graph.constant(data)
        else:
            if self.extremes and data.size:
                data.flat[self.rng.integers(data.size)] = self.pick([np.nan, np.inf, -np.inf, 0])
            declared = [None if self.rng.random() < 0.3 else length for length in data.shape]
            value = self.graph.placeholder(f"x{len(self.feeds)}", self.dtype, declared)
            self.feeds[value.name] = data
        self.leaves.append(value)
        return value, data

    def apply(self, function, *operands):
        eager = function(*(pb.Tensor(data) for _, data in operands))
        return function(*(value for value, _ in operands)), np.asarray(eager)

    def partner(self, x):
        """A value that broadcasts with `x`: an earlier one, or a new one along some of its axes."""
        shape = x[1].shape
        twins = [value for value in self.values if value[1].shape == shape]
        if twins and self.rng.random() < 0.4:
            return self.pick(twins)
        keep = self.pick([0.3, 0.3, 1])
        shape = [length if self.rng.random() < keep else 1 for length in shape]
        return self.leaf(shape[self.pick([0, 0, 1, 2]) :])

    def axis(self, x):
        return int(self.rng.integers(-x[1].ndim, x[1].ndim))

    def add_unary(self, x):
        functions = [pb.tanh, pb.sigmoid, pb.negative, pb.identity, pb.sin, pb.silu, pb.softplus]
        functions += [lambda x: x * 1, lambda x: x**2, lambda x: x / 1, lambda x: x * 0.5 - 1]
        return self.apply(self.pick(functions), x)

    def add_clamp(self, x):
        functions = [lambda x: pb.relu(x - 0.013), lambda x: pb.clip(x, -0.31, 0.57)]
        functions += [lambda x: pb.maximum(x, 0.11), lambda x: pb.where(x > 0.07, x, x * 0.1)]
        return self.apply(self.pick(functions), x)

    def add_binary(self, x):
        functions = [pb.add, pb.add, pb.subtract, pb.multiply, lambda a, b: a / (b * b + 1)]
        operands = [x, self.partner(x)][:: self.pick([1, 1, -1])]
        return self.apply(self.pick(functions), *operands)

    def add_transpose(self, x):
        axes = self.rng.permutation(x[1].ndim).tolist()
        return self.apply(lambda x: pb.transpose(x, axes), x)

    def add_reshape(self, x):
        shape, cut = x[1].shape, self.rng.integers(x[1].ndim + 1)
        merged = [math.prod(shape[:cut]), *shape[cut:]]
        return self.apply(lambda x: pb.reshape(x, merged), x) if len(merged) < 5 else None

    def add_broadcast(self, x):
        shape = [3 if length == 1 else length for length in x[1].shape]
        return self.apply(lambda x: pb.broadcast_to(x, shape), x)

    def add_selection(self, x):
        if x[1].ndim == 0 or x[1].size == 0:
            return None
        axis = self.axis(x)
        indices = self.pick([np.sort, np.array])(self.rng.integers(x[1].shape[axis], size=2))
        functions = [
            lambda x: pb.take(x, indices, axis),
            lambda x: pb.flip(x, [axis]),
            lambda x: pb.slice(x, [0], [3], [axis]),
            lambda x: pb.concatenate([x, x * 2], axis),
            lambda x: pb.scatter(x, indices[:1], pb.take(x, indices[1:], axis) * 2, axis) + x,
        ]
        return self.apply(self.pick(functions), x)

    def add_reduction(self, x):
        if x[1].ndim == 0 or x[1].size == 0:
            return None
        function, axis = self.pick([pb.sum, pb.mean, pb.logsumexp]), self.axis(x)
        keepdims = self.rng.random() < 0.5
        return self.apply(lambda x: function(x, axis, keepdims=keepdims), x)

    def add_pattern(self, x):
        if x[1].ndim == 0 or x[1].size == 0:
            return None
        first, second = (self.pick([-1, -1, -1, self.axis(x)]) for _ in range(2))
        root = self.pick([math.sqrt(2), math.sqrt(2), 1.4])

        def norm(x):
            centered = x - pb.mean(x, first, keepdims=True)
            return centered / pb.sqrt(pb.mean(centered**2, second, keepdims=True) + 0.1)

        def softmax(x):
            weights = pb.exp(x - pb.max(x, first, keepdims=True))
            return weights / (pb.sum(weights, second, keepdims=True) + (first != second))

        pattern = self.pick([norm, softmax, lambda x: x * (pb.erf(x / root) + 1) * 0.5])
        # A maximum may pass over a NaN, which shows unless the sum runs along the same axis.
        if pattern is softmax and first != second:
            self.runtimes_agree &= not np.isnan(x[1]).any()
        return self.apply(pattern, x)

    def layer_tail(self, y):
        for _ in range(self.rng.integers(4)):
            y = self.pick([self.add_binary] * 3 + [self.add_clamp, self.add_transpose])(y)
        return y

    def add_product(self, x):
        if x[1].ndim == 0:
            return None
        weight = self.leaf([x[1].shape[-1], self.pick([1, 2, 4, 19])])
        return self.layer_tail(self.apply(pb.matmul, x, weight))

    def add_convolution(self, x):
        if x[1].ndim < 3 or x[1].size == 0:
            return None
        channels, spatial = x[1].shape[1], x[1].ndim - 2
        groups = self.pick([1, 1, channels])
        kernel = [self.pick([1, 3])] * spatial
        weight = self.leaf([groups * self.pick([1, 2, 4]), channels // groups, *kernel])
        # Padding times an infinite weight may be NaN, or be left out.
        self.runtimes_agree &= np.isfinite(weight[1]).all()
        window = {"strides": [self.pick([1, 2])] * spatial, "padding": "same_upper"}
        return self.layer_tail(
            self.apply(lambda x, w: pb.conv(x, w, groups=groups, **window), x, weight)
        )

    def add_control_flow(self, x):
        steps = int(self.rng.integers(4))

        def loop(x, other):
            def body(count, y, kept):
                return count + 1, pb.tanh(y * pb.sin(kept) + x), kept

            return pb.while_loop(lambda count, *_: count < steps, body, [0, x, other])[1]

        def branch(x, other):
            return pb.cond(pb.sum(other) > 0.01, lambda: pb.sin(x) * other, lambda: x + other)

        return self.apply(self.pick([loop, branch]), x, self.partner(x))
