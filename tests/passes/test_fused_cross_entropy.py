"""A cross-entropy over many classes never holds all logits, and equals the plain plan's."""

import numpy as np
import pytest

import pullback as pb

CLASSES, DEPTH = 4100, 6
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype("f")


def flattened(x, p):
    return pb.reshape(pb.reshape(x, [-1, DEPTH]) @ p("w") + p("b"), [2, -1, CLASSES])


HEADS = {
    "plain": lambda x, p: x @ p("w"),
    "tied": lambda x, p: (x + p("table")[0]) @ p("table").T,
    "scaled": lambda x, p: (p("b") + x @ p("w")) / 3,
    "lora": lambda x, p: x @ p("w") + p("b") + x @ p("down") @ p("up"),
    "flattened": flattened,
    "shifted": lambda x, p: (pb.concatenate([x, x], 1) @ p("w"))[:, ::2],
    "time first": lambda x, p: pb.swapaxes(pb.swapaxes(x, 0, 1) @ p("w"), 0, 1),
}
SHAPES = {
    "w": (DEPTH, CLASSES),
    "table": (CLASSES, DEPTH),
    "b": (CLASSES,),
    "down": (DEPTH, 2),
    "up": (2, CLASSES),
}


def by_comparison(logits, labels):
    chosen = pb.equal(labels[..., None], pb.arange(pb.shape_of(logits)[-1]))
    return -pb.sum(pb.where(chosen, pb.log_softmax(logits), 0), -1)


class Model:
    """The parameters that are `fed` get gradients, and the others are frozen."""

    def __init__(self, head, loss=by_comparison, fed=(), dtype="float32"):
        self.graph, self.fed, made = pb.Graph(), {}, {}

        def parameter(name):
            if name not in made:
                value = normal(*SHAPES[name]).astype(dtype)
                if name in fed:
                    self.fed[name] = value
                    made[name] = self.graph.placeholder(name, dtype, value.shape)
                else:
                    made[name] = self.graph.constant(value)
            return made[name]

        self.x = self.graph.placeholder("x", dtype, [2, None, DEPTH])
        self.weights = self.graph.placeholder("weights", "float32", [None, None])
        self.logits = head(self.x, parameter).astype("float32")
        labels = self.graph.placeholder("labels", "int64", [2, None])
        self.losses = loss(self.logits, labels) * self.weights
        self.wrt = [self.x, *(made[name] for name in self.fed)]

    def feeds(self, length):
        return self.fed | {
            "x": normal(2, length, DEPTH).astype(self.x.dtype),
            "labels": rng.integers(CLASSES, size=(2, length)),
            "weights": normal(2, length).clip(min=0),
        }

    def check(self, fetches, all_feeds, tolerance=2e-5):
        """Compares with the plain plan, and returns the last plan's steps that meet the classes."""
        session, plain = pb.Session(self.graph, threads=2), pb.Session(self.graph, optimize=False)
        for feeds in all_feeds:
            results = zip(session.run(feeds, fetches), plain.run(feeds, fetches), strict=True)
            for got, want in results:
                atol = tolerance * np.abs(want[np.isfinite(want)]).max(initial=1e-9)
                np.testing.assert_allclose(got, want, 0, atol, strict=True)
        steps = session.profile(feeds, fetches)
        return [step["op"] for step in steps if "softmax" in step["op"] or "entropy" in step["op"]]


@pytest.mark.parametrize("loss", [by_comparison, pb.losses.sparse_softmax_cross_entropy])
@pytest.mark.parametrize("fed", [(), SHAPES], ids=["frozen", "trained"])
@pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
def test_a_step_computes_the_logits_once(head, fed, loss):
    model = Model(head, loss, fed)
    total = pb.mean(model.losses)
    for lengths in [[5], [1, 2, 3, 4, 7]]:  # From the fourth on, a plan has unknown axes.
        steps = model.check([total, *pb.grad(total, model.wrt)], map(model.feeds, lengths))
        assert steps == ["linear_cross_entropy_backward"]
    assert model.check([model.losses], [model.feeds(3)]) == ["linear_cross_entropy"]


@pytest.mark.parametrize("head", ["tied", "lora"])
def test_several_bands_add_up(head):
    model = Model(HEADS[head], fed=SHAPES)
    feeds = model.feeds(1100) | {"weights": np.ones((1, 1), "f")}
    model.check([model.losses, *pb.grad(pb.sum(model.losses), model.wrt)], [feeds], 1e-4)


def test_a_cotangent_may_depend_on_the_losses_and_the_weights_may_have_one():
    model = Model(HEADS["lora"], fed=["up"])
    gradients = pb.grad(pb.sum(pb.sin(model.losses / 9)), [*model.wrt, model.weights])
    assert "log_softmax" not in model.check(gradients, [model.feeds(4)])


def test_logits_that_are_read_elsewhere_are_not_computed_twice():
    model = Model(HEADS["plain"])
    assert model.check([model.losses, model.logits], [model.feeds(4)]) == ["log_softmax"]


def test_float16_is_fused():
    model = Model(HEADS["tied"], dtype="float16")
    fetches = [model.losses, *pb.grad(pb.sum(model.losses), model.wrt)]
    assert model.check(fetches, [model.feeds(4)], 0.02) == ["linear_cross_entropy_backward"]


def test_rows_that_count_for_nothing():
    model = Model(HEADS["scaled"], fed=["b"])
    fetches = [model.losses, *pb.grad(pb.sum(model.losses), model.wrt)]
    none, unlabelled, broken = (model.feeds(3) for _ in range(3))
    none["weights"][:] = 0
    unlabelled["labels"][0] = [-100, CLASSES, 0]
    broken["x"][0, 1, 2], broken["weights"][0, 1] = np.nan, 0
    model.check(fetches, [none, unlabelled, broken, model.feeds(0)])


def test_a_label_out_of_range_is_refused():
    model = Model(HEADS["plain"], pb.losses.sparse_softmax_cross_entropy)
    feeds = model.feeds(2) | {"labels": np.full((2, 2), CLASSES)}
    with pytest.raises(pb.Error, match=f"index {CLASSES} is out of range"):
        pb.Session(model.graph).run(feeds, [model.losses])


def test_a_trainer_needs_no_room_for_all_logits():
    graph = pb.Graph()
    x = graph.placeholder("x", "float32", [None, DEPTH])
    weight = graph.variable(np.zeros((DEPTH, CLASSES), "f"))
    logits = x @ weight
    feeds, labels = {"x": normal(8000, DEPTH)}, rng.integers(CLASSES, size=8000)
    loss = pb.mean(by_comparison(logits, graph.constant(labels)))
    fetches = [loss, *pb.grad(loss, [weight])]
    room = 8000 * CLASSES * 4 // 3
    got, _ = pb.Session(graph, memory_limit=room).run(feeds, fetches)
    trainer = pb.Trainer(graph, "cross_entropy", pb.optim.SGD(1), output=logits)
    np.testing.assert_allclose([got, trainer.step(feeds, labels)], np.log(CLASSES), 1e-5)


@pytest.mark.parametrize("fed", [(), ["w"]], ids=["frozen", "trained"])
def test_bfloat16_rounds_only_the_products(fed):
    graph = pb.Graph()
    given = {"x": normal(70, 32), "w": normal(32, CLASSES) / 6}
    x = graph.placeholder("x", "float32", [70, 32])
    w = graph.placeholder("w", "float32", [32, CLASSES]) if fed else graph.constant(given["w"])
    losses = by_comparison(x @ w, graph.constant(rng.integers(CLASSES, size=70)))
    fetches = [losses, *pb.grad(pb.sum(losses), [x, w] if fed else [x])]
    feeds = {name: given[name] for name in ["x", *fed]}
    rounded = pb.Session(graph, precision="bfloat16").run(feeds, fetches)
    for got, want in zip(
        rounded, pb.Session(graph, optimize=False).run(feeds, fetches), strict=True
    ):
        np.testing.assert_allclose(got, want, 0, 2**-6 * np.abs(want).max())


@pytest.mark.parametrize("optimize", [False, True])
def test_one_row_does_not_serve_several_labels(optimize):
    model = Model(HEADS["plain"], pb.losses.sparse_softmax_cross_entropy)
    session = pb.Session(model.graph, optimize=optimize)
    for length in range(2, 8):
        with pytest.raises(pb.Error):
            session.run(model.feeds(length) | {"x": normal(2, 1, DEPTH)}, [model.losses])
