"""Failures, threads, forks, random numbers and the cache of kernels."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from limiting import limited
from onnx.helper import make_node
from tiny import assert_same_weights, blobs, mlp, save_model, weights_of

import pullback

ROWS = 200
DOUBLING = """
import os, sys, numpy as np, pullback
graph = pullback.Graph()
x = graph.placeholder("x", "float32", [3])
def double(device):
    [y] = pullback.Session(graph, device=device).run({x: np.arange(3, dtype="f")}, [x + x])
    assert y.tolist() == [0, 2, 4]
"""


def python(script, *arguments, **environment):
    command = [sys.executable, "-c", DOUBLING + script, *arguments]
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.run(command, capture_output=True, text=True, timeout=100, env=variables)


@pytest.fixture
def embedding(tmp_path):
    nodes = [make_node("Gather", ["table", "ids"], ["y"], "lookup")]
    table = np.random.default_rng(0).standard_normal((10, 4), np.float32)
    inputs = {"ids": (onnx.TensorProto.INT64, ["n"])}
    path = save_model(tmp_path / "model.onnx", nodes, inputs, {"y": ["n", 4]}, {"table": table})
    return pullback.load(path)


def ids(last=3):
    return {"ids": np.append(np.arange(ROWS - 1) % 10, last)}


def error_of(work):
    with pytest.raises(pullback.Error) as caught:
        work()
    return str(caught.value)


def test_a_bad_index_is_the_error_of_the_cpu(embedding, device):
    session, reference = (pullback.Session(embedding, device=on) for on in (device, "cpu"))
    # Often enough for the good and the bad run to be replayed from one recording.
    for _ in range(5):
        np.testing.assert_array_equal(session.run(ids()), reference.run(ids()))
        message = error_of(lambda: session.run(ids(10)))
        assert 'node "lookup"' in message
        assert message == error_of(lambda: reference.run(ids(10)))


def test_a_step_that_fails_changes_nothing(embedding, device):
    labels, untroubled = np.ones((ROWS, 4), np.float32), embedding.clone()
    for graph in (embedding, untroubled):
        trainer = pullback.Trainer(graph, "mse", pullback.optim.Adam(0.1), device=device)
        trainer.step(ids(), labels)
        if graph is embedding:
            with pytest.raises(pullback.Error, match='node "lookup"'):
                trainer.step(ids(-11), labels)
            with pytest.raises(pullback.Error, match="the loss is NaN"):
                trainer.step(ids(), labels * np.nan)
        trainer.step(ids(), labels)
        assert trainer.updates == 2
    assert_same_weights(weights_of(embedding), weights_of(untroubled), 0)


def test_a_session_works_after_running_out_of_memory(device):
    graph = pullback.Graph()
    x = graph.placeholder("x", "float32", [None, 1])
    fetches, session = [x + x.T], pullback.Session(graph, device=device)
    small = np.arange(3, dtype="f")[:, None]
    for _ in range(2):
        with limited(memory=2**60), pytest.raises(pullback.Error, match="the GPU .* has no room"):
            session.run({x: np.zeros((2**20, 1), "f")}, fetches)
        np.testing.assert_array_equal(session.run({x: small}, fetches)[0], small + small.T)


def test_threads_get_their_own_results_and_errors(embedding, device):
    session, table = pullback.Session(embedding, device=device), embedding["table"].numpy()

    def work(thread):
        for run in range(20):
            if (thread + run) % 3 == 0:
                assert str(100 + thread) in error_of(lambda: session.run(ids(100 + thread)))
            else:
                np.testing.assert_array_equal(
                    session.run(ids(thread))[0], table[ids(thread)["ids"]]
                )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_threads_train_side_by_side(tmp_path, device):
    path, (x, y) = mlp(tmp_path / "model.onnx"), blobs()

    def train(_):
        graph = pullback.load(path)
        trainer = pullback.Trainer(graph, "cross_entropy", pullback.optim.Adam(0.01), device=device)
        for _ in range(10):
            trainer.step({"x": x}, y)
        return weights_of(graph)

    alone = train(0)
    with ThreadPoolExecutor(3) as pool:
        for weights in pool.map(train, range(3)):
            assert_same_weights(weights, alone, 0)


def test_a_fork_is_told_that_it_has_no_device(device):
    script = """
double(sys.argv[1])
if os.fork() == 0:
    double("cpu")
    double(sys.argv[1])
os.wait()
double(sys.argv[1])
"""
    done = python(script, device)
    assert done.returncode == 0, done.stderr
    assert "was forked from one that had used the device" in done.stderr


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_random_numbers_are_those_of_the_cpu(dtype, device):
    graph = pullback.Graph()
    random = pullback.random.Generator(graph=graph)
    exact = [random.uniform([1001], dtype=dtype), random.bernoulli([1001], 0.3)]
    fetches = [*exact, random.normal([1001], dtype=dtype)]
    ours, theirs = (pullback.Session(graph, seed=5, device=on) for on in (device, "cpu"))
    earlier = []
    # A recording must not replay an earlier run's numbers.
    for _ in range(5):
        found, expected = ours.run({}, fetches), theirs.run({}, fetches)
        np.testing.assert_array_equal(found[0], expected[0])
        np.testing.assert_array_equal(found[1], expected[1])
        np.testing.assert_allclose(found[2], expected[2], atol=64 * np.finfo(dtype).eps)
        assert found[0][0] not in earlier
        earlier.append(found[0][0])


def test_kernels_are_cached_and_damaged_ones_replaced(tmp_path, device):
    def run():
        done = python("double(sys.argv[1])", device, XDG_CACHE_HOME=tmp_path)
        assert done.returncode == 0, done.stderr
        [path] = (tmp_path / "pullback" / "kernels").iterdir()
        return path, path.stat().st_ino

    path, first = run()
    assert run() == (path, first)
    whole = path.read_bytes()
    flipped = whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:]
    for damaged in (whole[: len(whole) // 2], flipped):
        path.write_bytes(damaged)
        run()
        assert path.read_bytes() != damaged


def test_the_cache_need_not_be_writable(tmp_path, device):
    (tmp_path / "pullback").touch()
    done = python("double(sys.argv[1])", device, XDG_CACHE_HOME=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("name", "variables", "advice"),
    [
        ("opencl", {"OCL_ICD_VENDORS": "/nonexistent"}, "install ocl-icd-libopencl1"),
        ("cuda", {"CUDA_VISIBLE_DEVICES": ""}, "NVIDIA"),
    ],
)
def test_a_missing_device_says_what_it_needs(name, variables, advice):
    assert advice in python("double(sys.argv[1])", name, **variables).stderr.splitlines()[-1]


def test_wrong_names_of_devices(device):
    for name in ("gpu", "cuda:", "cuda:-1", "opencl:x", ""):
        with pytest.raises(pullback.Error, match='must be "cpu", "cuda", "opencl"'):
            pullback.Session(pullback.Graph(), device=name)
    with pytest.raises(pullback.Error, match="there is no device"):
        pullback.Session(pullback.Graph(), device=device.split(":")[0] + ":99")
