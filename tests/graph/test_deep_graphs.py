"""No step in a graph's life recurses along its nodes: a long chain fits a small stack."""

import subprocess
import sys
import threading

import numpy as np
import pytest

import pullback as pb

LENGTH = 2000
STACK = 256 << 10

# Each is the identity, in value and in slope.
LINKS = {
    "arithmetic": lambda y, x: (y + x) - x,
    "reshapes": lambda y, x: pb.reshape(pb.reshape(y, [4]), [2, 2]),
    "views": lambda y, x: pb.flip(pb.flip(y, 0), 0),
    "products": lambda y, x: y @ np.eye(2, dtype="float32"),
    "branches": lambda y, x: pb.cond(x[0, 0] > 0, lambda: y, lambda: -y),
    "orders": lambda y, x: pb.no_op(x, after=[y]),
}


def chain(link, x):
    y = x
    for _ in range(LENGTH):
        y = link(y, x)
    return y


def live(kind, place, path):
    graph = pb.Graph()
    x = graph.placeholder("x", "float32", [2, 2])
    if place == "top":
        y = x * chain(LINKS[kind], x)
    else:
        _, y = pb.while_loop(
            lambda i, y: i < 1, lambda i, y: (i + 1, y * chain(LINKS[kind], x)), [0, x]
        )
    (gradient,) = pb.grad(y, [x])
    given = np.array([[1, 2], [3, 4]], "float32")
    graph.export_onnx(path, {"y": y, "gradient": gradient})
    for results in (
        pb.Session(graph).run({"x": given}, [y, gradient]),
        pb.Session(graph, optimize=False).run({"x": given}, [y, gradient]),
        pb.Session(pb.load(path).clone()).run({"x": given}),
    ):
        np.testing.assert_array_equal(results, [given**2, 2 * given])
    print("passed")


@pytest.mark.parametrize("place", ["top", "loop"])
@pytest.mark.parametrize("kind", LINKS)
def test_a_long_chain_fits_a_small_stack(kind, place, tmp_path):
    command = [sys.executable, __file__, kind, place, tmp_path / "chain.onnx"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (0, "passed\n"), result.stderr


if __name__ == "__main__":
    threading.stack_size(STACK)
    threading.Thread(target=live, args=sys.argv[1:]).start()
