"""Past a limit comes a quick, clear refusal."""

import os
import resource
import subprocess
import sys

import numpy as np
import pytest

import pullback as pb


def nested(x, depth):
    return x if depth == 0 else pb.cond(x > 0, lambda: nested(x, depth - 1), lambda: x)


def chain(x, length):
    for _ in range(length):
        x = pb.sin(x)
    return x


def unpack(path, size):
    np.savez_compressed(path / "zeros.npz", x=np.zeros(size, "uint8"))
    pb.load_arrays(path / "zeros.npz")


@pytest.mark.parametrize(
    ("name", "value", "attempt"),
    [
        ("nesting", 5, lambda x, path, amount: nested(x, amount)),
        ("rank", 6, lambda x, path, amount: pb.reshape(x, [1] * amount)),
        ("nodes", 100, lambda x, path, amount: chain(x, amount - 1)),
        ("memory", 2**20, lambda x, path, amount: pb.zeros([amount - 64], "uint8")),
        ("unpacked", 1000, lambda x, path, amount: unpack(path, amount)),
    ],
)
def test_each_limit_is_adjustable(name, value, attempt, tmp_path):
    original, changed = pb.limits(), pb.limits()
    setattr(changed, name, value)
    pb.set_limits(changed)
    try:
        attempt(pb.Graph().placeholder("x", "float32", []), tmp_path, value)
        with pytest.raises(pb.Error, match=f"the limit is {value}; PULLBACK_LIMITS={name}=N"):
            attempt(pb.Graph().placeholder("x", "float32", []), tmp_path, value + 1)
    finally:
        pb.set_limits(original)


def test_a_session_holds_to_its_own_memory_limit():
    graph = pb.Graph()
    steps = graph.placeholder("steps", "int64", [])
    _, stacked = pb.scan(lambda y, _: (y + 1, y), graph.constant(np.zeros(2**14)), length=steps)
    session, fetches = pb.Session(graph, memory_limit=2**23), [pb.sum(stacked)]
    for _ in range(3):
        assert session.run({"steps": 16}, fetches)[0] == 120 * 2**14
        with pytest.raises(pb.Error, match="the session's limit is 8388608"):
            session.run({"steps": 10**9}, fetches)


def under_caps(code, limits=""):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    program = f"import pullback as pb\ngraph = pb.Graph()\n{code}"
    environment = os.environ | {"PULLBACK_LIMITS": limits, "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", program]
    result = subprocess.run(
        command, env=environment, preexec_fn=cap, capture_output=True, text=True, check=False
    )
    return (result.stderr or result.stdout).splitlines()[-1]


HUGE = "pb.exp(pb.broadcast_to(graph.constant(0.0), [2**20, 2**20]))"
WIDENING = """
def loop(x, depth):
    def body(y):
        return pb.concatenate([y, loop(x, depth - 1) if depth else y])
    return pb.while_loop(lambda y: pb.sum(y) < 1, body, [x])[0]
loop(graph.placeholder("x", "float32", [1]), 40)
"""


@pytest.mark.parametrize(
    ("code", "limits", "expected"),
    [
        (f"pb.Session(graph).run({{}}, [{HUGE}])", "", "bytes of memory, but the limit"),
        (f"print(pb.Session(graph).run({{}}, [{HUGE}[3, 4] * 2])[0])", "memory=1G", "2.0"),
        ("pb.TensorArray('float32', 2**31 - 1)", "memory=1G", "the limit is 1073741824"),
        (WIDENING, "rank=9,nodes=50K", "nodes, but the limit is 51200"),
        ("pb.limits()", "memory=2GB", '"memory=2GB" is not nesting, rank'),
    ],
    ids=["huge result", "huge constant", "huge list", "exponential tracing", "bad setting"],
)
def test_under_caps_on_memory_and_time(code, limits, expected):
    assert expected in under_caps(code, limits)
