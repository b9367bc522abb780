"""The checks of the tree's structure find what they are for, and nothing else."""

from pathlib import PurePath

import pytest

from tools.layers import objection
from tools.links import wrong_calls
from tools.type_names import clashes


@pytest.mark.parametrize(
    ("source", "spelling", "folder", "reason"),
    [
        ("src/train/fit.cpp", "eval/evaluate.h", "src", None),
        ("src/eval/evaluate.cpp", "train/trainer.h", "src", "src/eval may not use"),
        ("src/formats/save.cpp", "pullback/graph.h", "include", None),
        ("src/formats/save.cpp", "pullback/train.h", "include", "belongs to src/train"),
        ("src/graph/graph.cpp", "pullback/ops/nn.h", "include", "belongs to src/ops"),
        ("src/graph/graph.cpp", "pullback/new.h", "include", "no place"),
        ("include/pullback/train.h", "pullback/data.h", "include", None),
        ("include/pullback/graph.h", "pullback/load.h", "include", "belongs to src/formats"),
        ("include/pullback/graph.h", "graph/module.h", "src", "only public and standard"),
        ("src/graph/op.cpp", "graph/all_ops.h", None, None),
        ("src/backends/cpu/backend.cpp", "passes/passes.h", "src", None),
        ("src/backends/cpu/backend.cpp", "runtime/plan.h", "src", "src/backends may not use"),
        ("src/formats/save.cpp", "backends/cpu/kernels.h", "src", "only src/backends"),
        ("cli/main.cpp", "pullback/fine_tune.h", "include", None),
        ("cli/main.cpp", "tasks/text.h", "src", "only public headers"),
        ("cli/main.cpp", "unistd.h", None, None),
        ("src/platform/file.cpp", "sys/stat.h", None, None),
        ("src/data/storage.cpp", "zlib.h", None, None),
        ("src/data/storage.cpp", "sys/stat.h", None, "operating system"),
        ("python/src/gil.cpp", "unistd.h", None, "operating system"),
    ],
)
def test_includes(source, spelling, folder, reason):
    found = objection(PurePath(source), spelling, PurePath(folder, spelling) if folder else None)
    assert reason in found if reason else found is None


@pytest.mark.parametrize(("caller", "count"), [("graph", 1), ("formats", 0), ("train", 0)])
def test_a_call_behind_a_public_header(caller, count):
    sources = {
        PurePath("formats/save.cpp"): [("T", "Graph::save()")],
        PurePath(caller, "a.cpp"): [("U", "Graph::save()"), ("U", "malloc")],
    }
    assert len(list(wrong_calls(sources))) == count


@pytest.mark.parametrize(
    ("text", "clash"),
    [
        ("class Plan final : public Base {", True),
        ("enum class Plan : int { kOne };", True),
        ("struct Plan;", False),
        ("struct Plan::State {", False),
        ("struct Outer {\n  struct Plan {", False),
    ],
)
def test_type_names(text, clash):
    assert bool(clashes({"a.h": "struct Plan {\n};", "b.cpp": text})) == clash
