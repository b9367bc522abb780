"""What the process around the library does to it: signals, its exit, and OpenMP's variables."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from tiny import call, mlp

import pullback as pb


def counted_chain(length, op, shape):
    """A plan of `length` calls of `op`, which then counts its runs in "runs"."""
    graph = pb.Graph()
    y = graph.placeholder("x", "float32", shape)
    for _ in range(length):
        y = op(y)
    graph.set_outputs([y, pb.assign_add(graph.variable(np.array(0), "runs"), 1)])
    return graph


@pytest.mark.parametrize("length", [1, 2, 10])
def test_a_time_limit_stops_a_short_plan_after_the_step_that_passed_it(length):
    calls = []

    def kernel(x):
        calls.append(x)
        time.sleep(0.3)
        return x

    graph = counted_chain(length, pb.CustomOp("slow", kernel), [1])
    with pytest.raises(pb.Interrupted, match="time limit"):
        pb.Session(graph, time_limit=0.25).run({"x": [1]})
    assert (len(calls), graph["runs"].numpy()) == (1, 0)


def test_ctrl_c_stops_a_short_plan():
    graph = counted_chain(8, lambda x: x @ x, [2000, 2000])
    session, feeds = pb.Session(graph, threads=1), {"x": np.zeros((2000, 2000), "f")}
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            session.run(feeds)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert graph["runs"].numpy() == 0


DAEMONS = """
import threading, time, numpy as np, pullback as pb
graph = pb.load("m.onnx")
feeds = {"x": np.ones((64, 4), "f")}
data = (feeds, np.zeros(64, int))
session = pb.Session(graph, threads=1)
session.run(feeds)
def trainer(rate=0.01, **options):
    return pb.Trainer(graph.clone(), "cross_entropy", pb.optim.SGD(rate), threads=1, **options)
def idle(value):
    time.sleep(0.001)
    return value
slow = pb.CustomOp("slow", idle)(graph["x"])
endless = pb.while_loop(lambda x: pb.sum(x) > 0, lambda x: x, [graph["x"]])
def repeat(work, started):
    started.set()
    while True:
        work()
for work in [%s]:
    started = threading.Event()
    threading.Thread(target=repeat, args=(work, started), daemon=True).start()
    started.wait()
class Lingering:
    def __del__(self, sleep=time.sleep, run=session.run, feeds=feeds):
        sleep(0.1)
        print(run(feeds)[0].shape)
lingering = np.lingering = Lingering()
del lingering
time.sleep(0.1)
raise SystemExit(7)
"""
WORK = {
    "runs": ["session.run(feeds)", "pb.Session(graph).run(feeds)", "graph(feeds)"],
    "an endless run": ["session.run(feeds, endless)"],
    "files": ["pb.load('m.onnx')", "graph.save('a.onnx')", "graph.export_onnx('b.onnx')"],
    "training": [
        "trainer().step(*data)",
        "pb.evaluate(graph, data, 'cross_entropy')",
        "pb.find_rate(trainer, data)",
        "pb.explain(graph, feeds)",
    ],
    "callbacks": [
        "session.run(feeds, [slow])",
        "trainer().fit(data, epochs=10**6, on_step=idle)",
        "trainer().fit(idle(data) for _ in iter(int, 1))",
        "trainer(lambda step: idle(0.01)).fit(data, epochs=10**6)",
        "trainer(peers=pb.Peers(0, 2, idle)).step(*data)",
        "pb.cond(graph['x'][0, 0] > 0, lambda: idle(graph['x']), lambda: graph['x'])",
    ],
}


@pytest.mark.parametrize("name", WORK)
def test_python_exits_beside_daemon_threads(name, tmp_path):
    mlp(tmp_path / "m.onnx")
    script = DAEMONS % ", ".join(f"lambda: {work}" for work in WORK[name])
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=100
    )
    assert (done.returncode, done.stderr, done.stdout) == (7, "", "(64, 3)\n")


def default_threads(path, **variables):
    plain = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    return json.loads(call("bench", path, "--threads", 0, "--json", env=plain | variables).stdout)[
        "threads"
    ]


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({"OMP_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "3,1"}, 3),
        ({"OMP_NUM_THREADS": "many"}, None),
        ({"OMP_PROC_BIND": "true"}, None),
        ({"OMP_PLACES": "cores"}, None),
    ],
)
def test_openmp_variables_choose_the_threads(variables, threads, tmp_path):
    path = mlp(tmp_path / "m.onnx")
    assert default_threads(path, **variables) == (threads or default_threads(path))
