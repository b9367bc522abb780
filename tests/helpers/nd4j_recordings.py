"""Comparisons with what Peer.java in tests/optional/nd4j records in NAME.npz beside NAME.fb."""

import numpy as np

import pullback as pb

MODELS = ["mlp", "cnn", "lstm", "lstm_layer", "loop"]
NAMESPACES = [
    "base",
    "math",
    "nn",
    "cnn_ops",
    "rnn",
    "loss",
    "image",
    "linalg",
    "bitwise",
    "control",
]


def run(graph, fetches, feeds=None, **options):
    return pb.Session(graph, threads=1, **options).run(feeds or {}, fetches)


def assert_matches(ours, theirs, name=""):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
    if theirs.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, rtol=5e-5, atol=5e-6, err_msg=name)
    else:
        np.testing.assert_array_equal(ours, theirs, name)


def recording_of(path):
    return dict(np.load(path.with_suffix(".npz")))


def batch_of(path):
    return {name: recording_of(path)[name] for name in ("input", "label")}


def check_model(path):
    graph, recorded = pb.load(path), recording_of(path)
    assert [value.name for value in graph.outputs] == ["output"]
    fetches = {"output": "output", "loss": "loss"}
    for weight in graph.parameters:
        if f"gradient/{weight.name}" in recorded:
            [fetches[f"gradient/{weight.name}"]] = pb.grad(graph["loss"], [weight])
    assert {*fetches, "input", "label"} == set(recorded)
    for name, ours in zip(fetches, run(graph, list(fetches.values()), batch_of(path)), strict=True):
        assert_matches(ours, recorded[name], name)


def tune(path, tuned):
    """Trains on the recorded batch, and returns the losses."""
    graph, batch = pb.load(path), batch_of(path)
    trainer = pb.Trainer(graph, "stored", pb.optim.Adam(0.02), threads=1)
    losses = [trainer.step({"input": batch["input"]}, batch["label"]) for _ in range(20)]
    graph.save(tuned)
    return losses


def with_unit_phase(vectors):
    """Complex columns, turned so that their first entries are real and positive."""
    vectors = vectors[..., 0] + 1j * vectors[..., 1]
    vectors = vectors * np.exp(-1j * np.angle(vectors[0]))
    return np.stack([vectors.real, vectors.imag])


# Factors are unique only up to these.
CANONICAL = {
    "result/qr/0": lambda q: q * np.sign(q[:1]),
    "result/qr/1": lambda r: r * np.sign(r[:, -1:]),
    "result/svd_vectors/1": lambda u: u * np.sign(u[:1]),
    "result/svd_vectors/2": lambda v: v * np.sign(v[:1]),
    "result/eig/1": with_unit_phase,
}


def check_namespace(path, **options):
    graph, recorded = pb.load(path), recording_of(path)
    for name, ours in zip(recorded, run(graph, list(recorded), **options), strict=True):
        canonical = CANONICAL.get(name, np.asarray)
        assert_matches(canonical(ours), canonical(recorded[name]), name)


# At a tie we share the gradient. ND4J gives all of it to both operands, or to the first element.
SHARED_AT_TIES = {"max": (3, 1.5), "min": (3, 1.5), "reduceMax": (slice(8, 10), 0.5)}


def check_kinks(path):
    graph = pb.load(path)
    for name, expected in recording_of(path).items():
        if name in SHARED_AT_TIES:
            place, share = SHARED_AT_TIES[name]
            expected[place] = share
        gradient = pb.grad(graph[f"result/{name}/0"], [graph[f"{name}/sd_var"]])
        assert_matches(run(graph, gradient)[0], expected, name)


def check_draws(path):
    """The means of each draw and of its square agree to five standard errors."""
    graph, recorded = pb.load(path), recording_of(path)
    for name, ours in zip(recorded, run(graph, list(recorded), seed=0), strict=True):
        theirs = recorded[name]
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        for a, b in (ours, theirs), (ours**2, theirs**2):
            assert abs(a.mean() - b.mean()) <= 5 * np.sqrt((a.var() + b.var()) / a.size), name
