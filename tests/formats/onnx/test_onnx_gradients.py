"""Every node test of the onnx package that maps floats to floats, against central differences."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_nodes import CASES, model_of_case, recorded

import pullback

FLOATS = {
    number for name, number in TensorProto.DataType.items() if "FLOAT" in name or name == "DOUBLE"
}
STEP = 2**-23  # With directions in 256ths, a step is exact even beside large inputs.


def holds_floats(declared):
    inner = getattr(declared, declared.WhichOneof("value")).elem_type
    return inner in FLOATS if isinstance(inner, int) else holds_floats(inner)


def maps_floats_to_floats(name):
    graph = CASES[name].model.graph
    return all(any(holds_floats(x.type) for x in side) for side in (graph.input, graph.output))


def load(case, scratch):
    """The graph in float64, and the float arrays among its outputs and in their sequences."""
    model = model_of_case(case)
    inputs, outputs = recorded(case)
    names = []
    for output, value in zip(model.graph.output, outputs, strict=True):
        if isinstance(value, list) and holds_floats(output.type):
            for i in range(len(value)):
                names.append(name := f"{output.name}[{i}]")
                model.graph.node.append(helper.make_node("Constant", [], [f"{name}#"], value_int=i))
                model.graph.node.append(
                    helper.make_node("SequenceAt", [output.name, f"{name}#"], [name])
                )
        elif value is not None and holds_floats(output.type):
            names.append(output.name)
    onnx.save(model, scratch / f"{case}.onnx")
    graph = pullback.load(scratch / f"{case}.onnx").astype("float64")
    return (
        graph,
        [graph[name] for name in names],
        list(zip(model.graph.input, inputs, strict=True)),
    )


def each(function, *values):
    """Applies `function` to arrays, or to the elements of sequences."""
    if isinstance(values[0], list):
        return [np.asarray(function(*elements)) for elements in zip(*values, strict=True)]
    return np.asarray(function(*values))


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("gradients")


@pytest.mark.parametrize("case", list(filter(maps_floats_to_floats, CASES)))
def test_gradient(case, scratch):
    graph, outputs, inputs = load(case, scratch)
    rng = np.random.default_rng(0)
    feeds = {x.name: value for x, value in inputs}
    wrt = [x.name for x, value in inputs if value is not None and holds_floats(x.type)]

    def run(fetches, changes, optimize=False):
        # A new session repeats its random draws.
        return pullback.Session(graph, threads=1, seed=0, optimize=optimize).run(
            feeds | changes, fetches
        )

    def off_kinks(x):
        """The recordings lie on ties and on whole numbers."""
        return x.astype(np.float64) + rng.uniform(1e-3, 2e-3, x.shape)

    feeds |= {name: each(off_kinks, feeds[name]) for name in wrt}
    results = run(outputs, {})
    if not all(np.isfinite(y).all() for y in results):
        feeds |= {name: each(lambda x: rng.uniform(0.2, 0.8, x.shape), feeds[name]) for name in wrt}
    weights = [rng.uniform(0.5, 1.5, y.shape) for y in results]
    directions = {
        name: each(lambda x: rng.integers(-256, 257, x.shape) / 256, feeds[name]) for name in wrt
    }

    def moved(step):
        return run(
            outputs,
            {name: each(lambda x, d: x + step * d, feeds[name], directions[name]) for name in wrt},
        )

    # An output may be infinite wherever the input is, as a masked score is.
    above, below = moved(STEP), moved(-STEP)
    finite = [np.isfinite(y) for y in above]
    weights = [w * mask for w, mask in zip(weights, finite, strict=True)]
    measured = noise = 0.0
    for w, mask, a, b in zip(weights, finite, above, below, strict=True):
        measured += np.sum(w[mask] * (a[mask] - b[mask])) / (2 * STEP)
        noise += 1e-15 / STEP * np.linalg.norm(a[mask])

    derived = 0.0
    sources = [graph[name] for name in wrt]
    gradients = [
        g
        for y, w in zip(outputs, weights, strict=True)
        for g in pullback.grad(y, sources, cotangent=w)
    ]
    for name, gradient in zip(wrt * len(outputs), run(gradients, {}, optimize=True), strict=True):
        if isinstance(gradient, list):  # An element that is missing is zero.
            pairs = zip(gradient, directions[name], strict=False)
            derived += sum(np.sum(g * d) for g, d in pairs if g is not None)
        else:
            assert gradient.shape == directions[name].shape
            derived += np.sum(gradient * directions[name])
    assert derived == pytest.approx(measured, rel=1e-6, abs=noise + 1e-9)
