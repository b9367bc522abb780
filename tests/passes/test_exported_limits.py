"""Functions that PyTorch's exporters write as arithmetic, where that is not finite."""

import numpy as np
import onnx
import pytest

import pullback
from pullback import onnx_backend

CONSTANTS = "".join(
    f"{name} = Constant<value = {value}>()\n"
    for name, value in {
        "zero": "float {0}",
        "one": "float {1}",
        "two": "float {2}",
        "minus_two": "float {-2}",
        "three": "float {3}",
        "half": "float[1] {0.5}",
        "third": "float {0.33333334}",
        "tiny": "float {1e-8}",
        "pi": "float {3.1415927}",
        "first": "int64[1] {0}",
        "second": "int64[1] {1}",
        "last": "int64[1] {-1}",
    }.items()
)

ROWS = np.float32([[1, 2, 2], [0, 0, 0], [-3, 0, 4], [2, 2, 2]])
OTHERS = np.float32([[1, 2, 2], [0.6, 0, 0.8], [1, -1, 0], [0, 3, 1]])
FAR = np.float32([[-120, 0, 120], [-1e4, 1, 30], [3, 200, -200], [0, 0, 0]])
ACROSS = np.float32([[0, 0, 1], [-1, 1e-30, 2], [0, 3, -1], [0, -0.5, 1]])
UP = np.float32([[1, -2, 0], [0.5, 1, 1], [0, 4, -1], [3, -2, 1]])


def over(a, b):
    """The quotient, or 0 where there is none."""
    return np.divide(a, b, out=np.zeros(np.broadcast(a, b).shape), where=b != 0)


def norm(x, p=2):
    """Each row's norm, and its slopes."""
    y = (np.abs(x) ** p).sum(-1, keepdims=True) ** (1 / p)
    return y, np.sign(x) * over(np.abs(x), y) ** (p - 1)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


# Each of these gives a result, and the gradient by x of its sum.


def distances(x, z):
    y, slopes = norm(x[:, None] - z)
    return y[..., 0], slopes.sum(1)


def deviation(x, _):
    return tuple(part / 2**0.5 for part in norm(x - x.mean(1, keepdims=True)))


def cosine(x, z):
    (length, slopes), other = norm(x), norm(z)[0]
    bound = np.maximum(length * other, 1e-8)
    y = (x * z).sum(1, keepdims=True) / bound
    return y, (z - y * other * slopes) / bound


def normalized(x, _):
    length, slopes = norm(x)
    bound = np.maximum(length, 1e-8)
    return x / bound, 1 / bound - x.sum(1, keepdims=True) / bound**2 * slopes


def log_softmax(x, _):
    y = x - np.logaddexp.reduce(x, 1, keepdims=True)
    return y, 1 - x.shape[1] * np.exp(y)


PATTERNS = {
    "cdist": (
        """a = Unsqueeze(x, second) b = Unsqueeze(z, first) d = Sub(a, b) s = Pow(d, two)
        t = ReduceSum<keepdims = 0>(s, last) y = Pow(t, half)""",
        (ROWS, OTHERS),
        distances,
    ),
    **{
        f"cdist by a product and {clamp}": (
            f"""xx = ReduceSumSquare<axes = [1]>(x) zz = ReduceSumSquare<axes = [1]>(z)
            n = Shape(xx) ones = Expand(one, n) m = Mul(minus_two, x)
            a = Concat<axis = 1>(m, xx, ones) b = Concat<axis = 1>(z, ones, zz) c = Transpose(b)
            p = MatMul(a, c) t = {clamp}(p, zero) y = Sqrt(t)""",
            (ROWS, OTHERS),
            distances,
        )
        for clamp in ("Max", "Clip")
    },
    "std": (
        """m = ReduceMean<axes = [1]>(x) d = Sub(x, m) s = Mul(d, d) v = ReduceMean<axes = [1]>(s)
        shape = Shape(x) size = Gather(shape, second) n = Cast<to = 1>(size) k = Sub(n, one)
        t = Mul(v, n) u = Div(t, k) same = Shape(u) e = Expand(u, same) y = Sqrt(e)""",
        (ROWS, OTHERS),
        deviation,
    ),
    "cosine_similarity": (
        """p = Mul(x, z) dot = ReduceSum(p, last) xx = Mul(x, x) a = ReduceSum(xx, last)
        zz = Mul(z, z) b = ReduceSum(zz, last) t = Mul(a, b) r = Sqrt(t) m = Max(r, tiny)
        y = Div(dot, m)""",
        (ROWS, OTHERS),
        cosine,
    ),
    "norm of order 3": (
        "a = Abs(x) s = Pow(a, three) t = ReduceSum(s, last) y = Pow(t, third)",
        (ROWS, OTHERS),
        lambda x, _: norm(x, 3),
    ),
    "root of ReduceSumSquare": (
        "t = ReduceSumSquare<axes = [1]>(x) y = Sqrt(t)",
        (ROWS, OTHERS),
        lambda x, _: norm(x),
    ),
    "normalize": (
        "n = ReduceL2<axes = [1]>(x) m = Clip(n, tiny) y = Div(x, m)",
        (ROWS, OTHERS),
        normalized,
    ),
    "a power that is no root": (
        "s = Pow(x, one) t = ReduceSum(s, last) y = Pow(t, one)",
        (ROWS, OTHERS),
        lambda x, _: (x.sum(1, keepdims=True), np.ones_like(x)),
    ),
    "atan2": (
        """q = Div(z, x) a = Atan(q) up = Greater(z, zero) p = Add(a, pi) m = Sub(a, pi)
        b = Where(up, p, m) left = Less(x, zero) c = Where(left, b, a) nan = IsNaN(c)
        y = Where(nan, zero, c)""",
        (ACROSS, UP),
        lambda x, z: (np.arctan2(z, x), over(-z, x * x + z * z)),
    ),
    "logsigmoid": (
        "s = Sigmoid(x) y = Log(s)",
        (FAR, FAR),
        lambda x, _: (-np.logaddexp(0, -x), sigmoid(-x)),
    ),
    "cross-entropy of logits": (
        "s = Sigmoid(x) t = Sub(one, s) y = Log(t)",
        (FAR, FAR),
        lambda x, _: (-np.logaddexp(0, x), -sigmoid(x)),
    ),
    "another constant less a sigmoid": (
        "s = Sigmoid(x) t = Sub(two, s) y = Log(t)",
        (FAR, FAR),
        lambda x, _: (np.log(2 - sigmoid(x)), -sigmoid(x) * sigmoid(-x) / (2 - sigmoid(x))),
    ),
    "softplus": (
        "e = Exp(x) t = Add(e, one) y = Log(t)",
        (FAR, FAR),
        lambda x, _: (np.logaddexp(0, x), sigmoid(x)),
    ),
    "logaddexp": (
        "a = Exp(x) b = Exp(z) t = Add(a, b) y = Log(t)",
        (FAR, FAR[:, ::-1]),
        lambda x, z: (np.logaddexp(x, z), sigmoid(x - z)),
    ),
    "log of softmax": ("s = Softmax(x) y = Log(s)", (FAR, FAR), log_softmax),
    "log of a moved softmax": (
        "t = Transpose(x) s = Softmax<axis = 0>(t) u = Transpose(s) y = Log(u)",
        (FAR, FAR),
        log_softmax,
    ),
}


def load(body, shape="[4, 3]"):
    text = f"""<ir_version: 8, opset_import: ["": 17]>
    pattern (float{shape} x, float{shape} z) => (float[] y) {{ {CONSTANTS} {body} }}"""
    return onnx_backend.prepare(onnx.parser.parse_model(text)).graph


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("optimize", [False, True], ids=["plain", "optimised"])
@pytest.mark.parametrize("shape", ["[4, 3]", "[n, 3]", "[]"], ids=["static", "dynamic", "unranked"])
@pytest.mark.parametrize("name", PATTERNS)
def test_has_the_value_and_gradient_of_its_source(name, shape, optimize):
    body, operands, source = PATTERNS[name]
    graph = load(body, shape)
    [slope] = pullback.grad(graph["y"], [graph["x"]])
    session = pullback.Session(graph, threads=1, optimize=optimize)
    # From the fourth shape on, a session's plan does not know the number of rows.
    for copies in [1] if shape == "[4, 3]" else range(1, 6):
        x, z = (np.tile(operand, (copies, 1)) for operand in operands)
        y, gradient = source(x.astype(float), z.astype(float))
        assert_close(session.run({"x": x, "z": z})[0], y)
        both = session.run({"x": x, "z": z}, [graph["y"], slope])
        assert_close(both[0], y)
        assert_close(both[1], gradient)


@pytest.mark.parametrize("name", ["norm of order 3", "atan2", "logsigmoid", "softplus"])
def test_second_derivatives(name):
    body, (x, z), _ = PATTERNS[name]
    graph = load(body)
    [slope] = pullback.grad(graph["y"], [graph["x"]])
    [curve] = pullback.Session(graph).run({"x": x, "z": z}, pullback.grad(slope, [graph["x"]]))
    assert np.isfinite(curve).all()
    pullback.check_gradients(slope, [graph["x"]], {"x": OTHERS + 0.3, "z": UP + 0.1})


@pytest.mark.parametrize("optimize", [False, True], ids=["plain", "optimised"])
def test_inner_value_can_be_fed_and_differentiated_by(optimize):
    graph = load(PATTERNS["logsigmoid"][0])
    session = pullback.Session(graph, optimize=optimize)
    assert_close(session.run({"s": np.full((4, 3), 0.25, "f4")})[0], np.log(0.25))
    [slope] = session.run({"x": ROWS}, pullback.grad(graph["y"], [graph["s"]]))
    assert_close(slope, 1 / sigmoid(ROWS))


@pytest.mark.parametrize("body", ["y = Sqrt(x)", "y = Pow(x, half)", "t = Mul(x, two) y = Sqrt(t)"])
def test_plain_root_keeps_its_infinite_slope(body):
    graph = load(body)
    feeds = {"x": np.zeros((4, 3), "f4")}
    [slope] = pullback.Session(graph).run(feeds, pullback.grad(graph["y"], [graph["x"]]))
    assert (slope == np.inf).all()
