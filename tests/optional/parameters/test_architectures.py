"""The choice of parameters against the truth.

Each architecture is exported twice with other values in its parameters. The stored floats that
differ are the learned ones.
"""

import subprocess
import sys
from functools import cache
from pathlib import Path

import onnx
import pytest
from architectures import CACHE, VARIANTS, cases, is_held_out, path_of

import pullback

HERE = Path(__file__).parent


@pytest.fixture(scope="module", autouse=True)
def exports():
    interpreters = {
        "export_torch.py": sys.executable,
        "export_keras.py": CACHE / "tensorflow/bin/python",
    }
    if not all(path_of(*case, VARIANTS[-1]).exists() for case in cases()):
        for script, python in interpreters.items():
            subprocess.run([python, HERE / script], check=True)


def stored_floats(graph):
    """The values of the stored floats by name, and the names of those that train."""
    summary = pullback.summary(graph)
    names = [entry["name"] for entry in summary["parameters"] + summary["frozen"]]
    values = pullback.Session(graph, threads=1).run({}, names)
    return dict(zip(names, values, strict=True)), {x["name"] for x in summary["parameters"]}


def without_records(path, folder):
    """A copy without dynamo's records of where each value came from, which optimisers drop."""
    model = onnx.load(path)
    for message in [model.graph, *model.graph.node, *model.graph.value_info]:
        message.ClearField("metadata_props")
    onnx.save(model, folder / path.name)
    return folder / path.name


@cache
def compare(case, strip_into=None):
    """The names of the learned tensors, of the fixed ones, and of those that Pullback trains."""
    path = path_of(*case, "first")
    values, trained = stored_floats(
        pullback.load(without_records(path, strip_into) if strip_into else path)
    )
    others, _ = stored_floats(pullback.load(path_of(*case, "second")))
    # tf2onnx numbers what it folds in no fixed order, so tensors are matched by value.
    unchanged = {(value.shape, value.tobytes()) for value in others.values()}
    fixed = {name for name, value in values.items() if (value.shape, value.tobytes()) in unchanged}
    return values.keys() - fixed, fixed, trained


@pytest.mark.parametrize("case", cases(), ids=".".join)
def test_no_fixed_tensor_trains(case):
    learned, fixed, trained = compare(case)
    assert learned
    assert not fixed & trained


@pytest.mark.parametrize("held_out", [False, True])
def test_nearly_all_learned_tensors_train(held_out):
    half = {case: compare(case) for case in cases() if is_held_out(*case[:2]) == held_out}
    missed = [(*case, x) for case, (learned, _, trained) in half.items() for x in learned - trained]
    assert len(missed) <= 0.01 * sum(len(learned) for learned, _, _ in half.values()), missed


@pytest.mark.parametrize("case", [x for x in cases() if x[2] == "dynamo"], ids=".".join)
def test_dynamos_records_are_not_needed(case, tmp_path):
    learned, _, trained = compare(case, tmp_path)
    assert trained == learned


# ConViT starts with a grid of round numbers, which only its code knows to be learned.
@pytest.mark.parametrize(
    "case", [x for x in cases() if x[2] == "torchscript" and x[1] != "convit"], ids=".".join
)
def test_a_fresh_model_has_the_same_parameters(case):
    """The other exporters drop the biases that are zero."""
    fresh, first = (pullback.load(path_of(*case, variant)) for variant in VARIANTS[:2])
    assert sorted(x.shape for x in fresh.parameters) == sorted(x.shape for x in first.parameters)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("case", cases(), ids=".".join)
def test_a_tuned_file_has_the_same_parameters(case, variant, tmp_path):
    graph = pullback.load(path_of(*case, variant))
    values, trained = stored_floats(graph)
    for name in trained:
        pullback.set_value(graph[name], values[name] + 0.01)
    graph.save(tmp_path / "tuned.onnx")
    assert {x.name for x in pullback.load(tmp_path / "tuned.onnx").parameters} == trained
