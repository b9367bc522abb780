"""What the tests of training and of the command share: small models, data and a way to run it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import pullback

COMMAND = Path(pullback.__file__).parent / "bin" / "pullback"
HAS_MPI = (
    shutil.which("mpirun") and (COMMAND.resolve().parents[1] / "lib/libpullback_mpi.so").exists()
)


def save_model(path, nodes, inputs, outputs, weights):
    """`inputs` and `outputs` map names to shapes of floats, or to (element type, shape)."""

    def describe(values):
        typed = {
            k: v if isinstance(v, tuple) else (TensorProto.FLOAT, v) for k, v in values.items()
        }
        return [helper.make_tensor_value_info(name, *kind) for name, kind in typed.items()]

    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "tiny", describe(inputs), describe(outputs), stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path)
    return path


def mlp(path, widths=(4, 8, 3), *, batch="n", last=None, seed=0):
    """x -> y, through tanh. A fixed `batch` is baked into a Reshape too, as exporters do it."""
    rng = np.random.default_rng(seed)
    weights = {"rows": np.array([-1 if batch == "n" else batch, widths[0]])}
    nodes = [helper.make_node("Reshape", ["x", "rows"], ["h0"])]
    for i in range(len(widths) - 1):
        shape = (widths[i + 1], widths[i])
        weights[f"fc{i}.weight"] = (rng.normal(size=shape) / widths[i] ** 0.5).astype("f")
        weights[f"fc{i}.bias"] = (rng.normal(size=shape[0]) / 10).astype("f")
        operands = [f"h{i}", f"fc{i}.weight", f"fc{i}.bias"]
        nodes.append(helper.make_node("Gemm", operands, [f"z{i}"], f"fc{i}", transB=1))
        nodes.append(helper.make_node("Tanh", [f"z{i}"], [f"h{i + 1}"]))
    scores, output = nodes.pop().input[0], [batch, widths[-1]]
    if last == "ArgMax":
        nodes.append(helper.make_node("Softmax", [scores], ["p"]))
        nodes.append(helper.make_node("ArgMax", ["p"], ["y"], "choose", axis=1, keepdims=0))
        output = (TensorProto.INT64, [batch])
    else:
        nodes.append(helper.make_node(last or "Identity", [scores], ["y"], "last"))
    return save_model(path, nodes, {"x": [batch, widths[0]]}, {"y": output}, weights)


def blobs(count=60, features=4, classes=3, seed=1):
    """Points around one centre for each class, in numbers that text holds exactly."""
    centres = 2 * np.random.default_rng(0).normal(size=(classes, features))
    labels = np.arange(count) % classes
    points = centres[labels] + np.random.default_rng(seed).normal(size=(count, features))
    return (np.round(points * 16) / 16).astype("f"), labels


def weights_in(path):
    return {w.name: numpy_helper.to_array(w) for w in onnx.load(path).graph.initializer}


def weights_of(graph):
    values = pullback.Session(graph, threads=1).run({}, graph.parameters)
    return {p.name: value for p, value in zip(graph.parameters, values, strict=True)}


def assert_same_weights(got, want, tolerance=1e-6):
    assert got.keys() == want.keys()
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=0, atol=tolerance, err_msg=name)


def command_line(*arguments):
    threads = [] if "--threads" in arguments or len(arguments) < 2 else ["--threads", "1"]
    return [str(part) for part in (COMMAND, *arguments, *threads)]


def under_mpirun(*arguments):
    as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    return ["mpirun", *as_root, "--oversubscribe", "-n", "2", *command_line(*arguments)]


def call(*arguments, status=0, timeout=100, **options):
    done = subprocess.run(
        command_line(*arguments), capture_output=True, text=True, timeout=timeout, **options
    )
    assert done.returncode == status, done.stderr
    return done


def result(*arguments):
    return json.loads(call(*arguments, "--json").stdout)


def error_of(*arguments, status=1, **options):
    """The one line of a command that must fail."""
    done = call(*arguments, status=status, **options)
    [line] = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    assert done.stdout == ""
    return line
