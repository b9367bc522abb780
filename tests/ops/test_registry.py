"""Walks the registry: every op has a case in a table_*.py beside this file, and each case holds."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from pullback._core import _internal

import pullback

HERE = Path(__file__).parent
TABLES = [importlib.import_module(path.stem) for path in sorted(HERE.glob("table_*.py"))]
CASES = [case for table in TABLES for case in table.CASES]
ELSEWHERE = {op: test for table in TABLES for op, test in getattr(table, "ELSEWHERE", {}).items()}
OPS = _internal.ops()

# The largest error, as a share of the largest element of a result.
TOLERANCES = {np.float64: 1e-12, np.float32: 1e-5, np.float16: 1e-2}


def flatten(results):
    if isinstance(results, list | tuple):
        return [leaf for result in results for leaf in flatten(result)]
    return [results]


def floats_as(dtype, inputs):
    return [x.astype(dtype) if x.dtype == np.float64 else x for x in inputs]


def scattered(x):
    """The same elements, with the axes reversed in memory, gaps between them, and one backward."""
    if x.ndim == 0:
        return x
    wide = np.zeros([2 * length for length in x.shape[::-1]], x.dtype)
    view = wide[(slice(None, None, 2),) * x.ndim].T[::-1]
    view[...] = x
    return view


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if x.ndim > 1 else x


def assert_same(actual, expected, dtype):
    for ours, theirs in zip(flatten(actual), flatten(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert ours.shape == theirs.shape
        if theirs.dtype.kind != "f":
            assert ours.dtype == theirs.dtype or theirs.dtype.kind in "OU"
            np.testing.assert_array_equal(ours, theirs)
            continue
        assert ours.dtype == (dtype if theirs.dtype == np.float64 else theirs.dtype)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        tolerance = TOLERANCES[ours.dtype.type] * float(scale)
        np.testing.assert_allclose(ours.astype(np.float64), theirs, rtol=0, atol=tolerance)


def expected_for(case, inputs, dtype):
    """The reference's results in float64, from the very numbers that we are given."""
    exact = [x.astype(np.float64) if x.dtype == dtype else x for x in inputs]
    with np.errstate(all="ignore"):
        return case.reference(*exact)


class Traced:
    """A case as a graph. With `dynamic`, no length of a float input is known before the run."""

    def __init__(self, case, dtype, *, dynamic=False):
        self.graph = pullback.Graph()
        self.feeds = {}
        self.floats = []
        for i, x in enumerate(floats_as(dtype, case.inputs)):
            shape = [None] * x.ndim if dynamic and x.dtype == dtype else x.shape
            value = self.graph.placeholder(f"x{i}", x.dtype, shape)
            self.feeds[value] = x
            if x.dtype == dtype:
                self.floats.append(value)
        self.outputs = flatten(case.function(*self.feeds))

    def run(self, fetches, *, optimize=True):
        return pullback.Session(self.graph, threads=1, optimize=optimize).run(self.feeds, fetches)

    def total(self):
        """Every float output in one vector. The sine makes a linear op's cotangent vary too."""
        parts = [y for y in self.outputs if isinstance(y, pullback.Tensor) and y.kind == "array"]
        parts = [pullback.ravel(y).astype("float64") for y in parts if y.dtype.kind == "f"]
        return pullback.sin(pullback.concatenate(parts)) if parts and self.floats else None


def float_types(case):
    has_floats = any(x.dtype == np.float64 for x in case.inputs)
    return list(TOLERANCES) if case.narrow and has_floats else [np.float64]


def differentiated(case):
    return case.order > 0 and any(x.dtype == np.float64 for x in case.inputs)


@pytest.mark.parametrize("name", OPS)
def test_op_has_a_case(name):
    op = OPS[name]
    if name in ELSEWHERE:
        holds_code = name == "integer_kernel"  # Only an importer can make its attribute.
        assert op["lowered"] or not op["pure"] or holds_code, "a pure op can have a case"
        path, test = ELSEWHERE[name].split("::")
        assert f"def {test}(" in (HERE.parent / path).read_text(encoding="utf-8")
        return
    cases = [case for case in CASES if name in case.ops + case.backward + case.planned]
    assert cases, f"add a case for {name} to a table in tests/ops; see docs/adding-an-op.md"
    if op["differentiable"]:
        assert any(differentiated(case) and case.order >= 2 for case in cases)


def test_cases_name_registered_ops():
    named = {name for case in CASES for name in case.ops + case.backward + case.planned}
    assert (named | set(ELSEWHERE)) - set(OPS) == set()


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_arrays(case):
    for dtype in float_types(case):
        inputs = floats_as(dtype, case.inputs)
        expected = expected_for(case, inputs, dtype)
        for layout in (np.copy, scattered, channels_last):
            given = [layout(x) for x in inputs]
            results = case.function(*map(pullback.Tensor, given))
            assert_same([y.numpy() for y in flatten(results)], expected, dtype)
            for after, before in zip(given, inputs, strict=True):
                np.testing.assert_array_equal(after, before, "an input was overwritten")


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_plans(case):
    for dtype, dynamic in zip(float_types(case), (True, False), strict=False):
        traced = Traced(case, dtype, dynamic=dynamic)
        expected = expected_for(case, list(traced.feeds.values()), dtype)
        assert set(case.ops) <= _internal.ops_in(traced.outputs)
        # The plain plan runs each composite's expansion, and the optimised one its kernel.
        for optimize in (False, True):
            assert_same(traced.run(traced.outputs, optimize=optimize), expected, dtype)
    assert set(case.planned) <= _internal.resolved_ops(traced.outputs, lowered=True)


@pytest.mark.parametrize("case", [case for case in CASES if differentiated(case)], ids=repr)
def test_gradients(case):
    traced = Traced(case, np.float64, dynamic=True)
    total = traced.total()
    if total is None:
        assert not any(OPS[name]["differentiable"] for name in case.ops), "no result is a float"
        return
    pullback.check_gradients(total, traced.floats, traced.feeds, order=case.order, probes=3)

    # Finite differences vouch for that gradient; it vouches for the other ways to compute one.
    gradients = pullback.grad(total, traced.floats)
    expected = traced.run(gradients)
    assert set(case.backward) <= _internal.resolved_ops(gradients)
    if any(OPS[name]["differentiable"] for name in case.ops):
        assert any(gradient.any() for gradient in expected), "the case tests only zeros"
    assert_same(traced.run(gradients, optimize=False), expected, np.float64)
    if case.narrow:
        single = Traced(case, np.float32)
        for ours, theirs in zip(
            single.run(pullback.grad(single.total(), single.floats)), expected, strict=True
        ):
            assert ours.dtype == np.float32
            np.testing.assert_allclose(
                ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max(initial=0)
            )


@pytest.mark.parametrize("case", [case for case in CASES if differentiated(case)], ids=repr)
def test_batching(case):
    """Each float input alone gets a second row, and then all do; so do the gradients."""
    traced = Traced(case, np.float64, dynamic=True)
    if traced.total() is None:
        return
    inputs, floats = list(traced.feeds), traced.floats

    def results_at(changes):
        given = [changes.get(x, x) for x in inputs]
        traced.outputs = flatten(case.function(*given))
        total = traced.total()
        return [total, *pullback.grad(total, [changes.get(x, x) for x in floats])]

    for chosen in {*((x,) for x in floats), tuple(floats)}:
        rows = [pullback.stack([x, x * 0.97]) for x in chosen]
        batched = pullback.vmap(
            lambda *row, chosen=chosen: results_at(dict(zip(chosen, row, strict=True))), *rows
        )
        second = results_at(
            {x: pullback.identity(row[1]) for x, row in zip(chosen, rows, strict=True)}
        )
        results = traced.run([*(y[1] for y in batched), *second])
        for ours, expected in zip(results, results[len(second) :], strict=False):
            np.testing.assert_allclose(ours, expected, rtol=1e-9, atol=1e-11, strict=True)


@pytest.mark.parametrize(
    ("name", "form", "foreign"),
    [
        ("identity", "onnx", "Identity"),
        ("identity", "tensorflow", "Identity"),
        ("constant", "onnx", "Constant"),
        ("constant", "tensorflow", "Const"),
        ("assign", "tensorflow", "Assign"),
        ("no_op", "tensorflow", "NoOp"),
        ("list_write", "tensorflow", "TensorArrayWriteV3"),
        ("list_write", "samediff", "write_list"),
        ("assign", "samediff", "assign"),
        ("no_op", "samediff", "noop"),
        ("identity", "samediff", "identity"),
        ("constant", "samediff", "constant"),
        ("assign", "samediff", "old_assign"),
        ("no_op", "samediff", "noop"),
        ("list_write", "samediff", "tensorarraywritev3"),
    ],
)
def test_foreign_names(name, form, foreign):
    assert foreign in getattr(pullback.op_info(name), form)
    assert pullback.op_for(form, foreign).name == name


def test_ops_without_foreign_names():
    assert pullback.op_info("assign").onnx == []
    assert pullback.op_for("onnx", "Gemm") is None
    assert [pullback.op_info(name).differentiable for name in ("tanh", "while", "argmax")] == [
        True,
        True,
        False,
    ]
    assert {op.name for op in pullback.registered_ops()} > {"constant", "matmul"}
    with pytest.raises(pullback.Error, match='onnx op "Mystery" is not supported'):
        pullback.op_for("onnx", "Mystery")
