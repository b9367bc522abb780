"""Public objects say what they are."""

import numpy as np
from onnx import helper
from onnx_models import model_of

import pullback


def test_no_class_is_left_with_the_default_repr():
    modules = [pullback, pullback.optim, pullback.random]
    public = [v for m in modules for k, v in vars(m).items() if not k.startswith("_")]
    assert [c for c in public if isinstance(c, type) and c.__repr__ is object.__repr__] == []


def test_reprs():
    assert repr(pullback.CustomOp("twice", lambda x: 2 * x)) == '<CustomOp "twice">'
    assert repr(pullback.name_scope("encoder")) == '<Scope "encoder">'
    assert repr(pullback.thread_limit(2)) == "<Scope of 2 threads>"
    model = model_of([helper.make_node("Relu", ["x"], ["y"])], {"x": np.zeros(2, "f")}, ["y"])
    prepared = pullback.onnx_backend.prepare(model)
    assert repr(prepared) == "<BackendRep of <Graph (x: f32[2]) -> (y: f32[2])>>"
