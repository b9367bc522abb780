"""Random dense models, tables and options, and a check that all routes to a result agree."""

import csv
import dataclasses
import itertools
from pathlib import Path

import numpy as np
from tiny import call, result

import pullback


@dataclasses.dataclass
class Task:
    layers: list  # (weight, bias), with tanh between them.
    x: np.ndarray
    labels: list
    flags: list
    is_regression: bool


def random_task(seed):
    """Also writes the table, as "table.csv"."""
    rng = np.random.default_rng(seed)
    is_regression = bool(rng.integers(2))
    features, outputs = int(rng.integers(2, 6)), int(rng.integers(1, 3) + (not is_regression))
    widths = [features, *rng.integers(4, 9, rng.integers(3)).tolist(), outputs]
    layers = [
        (np.float32(rng.normal(size=shape) / shape[0] ** 0.5), np.zeros(shape[1], "f"))
        for shape in itertools.pairwise(widths)
    ]
    unit = rng.normal(size=(rng.choice([40, 130]), features))
    sizes = 10.0 ** rng.integers(-3, 5, features)
    x = np.float32((unit + rng.normal(size=features) * 5) * sizes)
    scores = unit @ rng.normal(size=(features, outputs))
    if is_regression:
        labels = ((scores + 20) * 10.0 ** rng.integers(-3, 5, outputs)).tolist()
        names = [f"target{i}" for i in range(outputs)]
    else:
        scores[:outputs] += 99 * np.eye(outputs)
        labels, names = [[["ash", "elm", "fir"][i]] for i in scores.argmax(1)], ["tree"]
    with Path("table.csv").open("w", newline="") as file:
        rows = [[*row, *label] for row, label in zip(x.tolist(), labels, strict=True)]
        csv.writer(file).writerows([[*"abcde"[:features], *names], *rows])
    flags = ["--label", ",".join(names), "--scale", rng.choice(["standard", "minmax"])]
    flags += ["--lr", 0.03, "--epochs", 200, "--batch-size", rng.choice([16, 50])]
    flags += [[], ["--fold-scale"], ["--keep-last"], ["--accumulate", 2]][rng.integers(4)]
    return Task(layers, x, labels, flags, is_regression)


def check_routes(task, model, own_runtime=None):
    """Tunes `model` twice over. `own_runtime(path, x)` gives the file's output."""
    for name in ("once", "twice"):
        tuned = Path(name + Path(model).suffix)
        report = result("train", model, "--data", "table.csv", *task.flags, "-o", tuned)
        model = tuned.rename(f"moved {tuned}")
        graph = pullback.load(model)
        feeds = {graph.inputs[0].name: task.x}
        [expected] = pullback.Session(graph).run(feeds, graph.outputs[:1])
        np.save("x.npy", task.x)
        routes = {}
        for data in ("table.csv", "x.npy"):
            call("run", model, "-i", data, "-o", "y.npy")
            routes[data] = np.load("y.npy")
        columns = list(pullback.predict(graph, "table.csv").values())
        routes["predict"] = np.stack(columns[-expected.shape[1] :], 1)
        if own_runtime:
            routes["own runtime"] = own_runtime(model, task.x)
        for route, got in routes.items():
            error = (got - expected) / expected.std(0)
            np.testing.assert_allclose(error, 0, atol=2e-3, err_msg=route)

        # They agree on a right answer, and `eval` knows how right.
        found = result("eval", model, "--data", "table.csv")
        if task.is_regression:
            r2 = np.mean(1 - np.mean((expected - task.labels) ** 2, 0) / np.var(task.labels, 0))
            assert abs(found["r2"] - r2) < 1e-3
            assert r2 > 0.5
        else:
            right = np.array(["ash", "elm", "fir"])[expected.argmax(1)] == np.ravel(task.labels)
            assert abs(found["accuracy"] - right.mean()) < 1e-6
            assert right.mean() > 0.7
        if not report["validated"]:
            assert abs(report["after"]["loss"] - found["loss"]) < 1e-4
