"""Pairs of texts, for cross-encoders and embedding models, against ONNX Runtime and NumPy."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from scipy import special, stats
from text_models import NAMES, transformer, write_columns
from text_references import embeddings, run_elsewhere
from tiny import call, error_of, result

import pullback

PAIR = ["--text", "a", "--text", "b"]
STATES, POOLED = "last_hidden_state", "sentence_embedding"
FIRSTS = [f"{'the ' * (i % 3)}{name}" for i, name in enumerate(NAMES)]
SECONDS = [f"of {NAMES[i * 7 % 24]} {NAMES[(i * 7 + 1) % 24]}" for i in range(24)]
SCORES = [i % 6 for i in range(24)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pairs(**more):
    return write_columns("pairs.jsonl", **{"a": FIRSTS, "b": SECONDS} | more)


def cosines(path, firsts=FIRSTS, seconds=SECONDS, **options):
    return embeddings(path, firsts, **options) @ embeddings(path, seconds, **options).T


def interface(path):
    graph = onnx.load(path).graph
    return list(graph.input), list(graph.output), list(graph.node)


@pytest.mark.parametrize("outputs", [[STATES], [STATES, POOLED], [POOLED]])
def test_pairs_without_labels_train_embeddings_by_contrast(outputs):
    model, data = transformer(*outputs), pairs(id=range(24))
    report = result("train", model, "--data", data, *PAIR, "--lr", 0.01, "-o", "tuned.onnx")
    assert (report["after"]["loss_name"], report["after"]["output"]) == ("contrastive", outputs[-1])
    assert (
        report["before"]["retrieval_accuracy"] < 0.3 < 0.9 < report["after"]["retrieval_accuracy"]
    )
    assert interface("tuned.onnx") == interface(model)
    for path, found in (model, report["before"]), ("tuned.onnx", report["after"]):
        want = cosines(path)
        ranks = (want >= want.diagonal()[:, None]).sum(1)
        losses = -special.log_softmax(20 * want, axis=1).diagonal()
        assert found["loss"] == pytest.approx(losses.mean(), abs=1e-4)
        assert found["retrieval_accuracy"] == pytest.approx((ranks == 1).mean())
        assert found["mrr"] == pytest.approx((1 / ranks).mean())
    Path("tokenizer.json").unlink()
    got = pullback.predict(pullback.load("tuned.onnx"), data)
    assert list(got) == ["similarity", "id"]
    np.testing.assert_allclose(got["similarity"], want.diagonal(), atol=1e-5)
    assert result("eval", "tuned.onnx", "--data", data, "--batch-size", 5)["mrr"] == found["mrr"]


def test_a_known_match_is_no_negative():
    firsts, seconds = ["ax", "ax", "by", "cz", "dw", "ew"], ["fx", "fy", "fy", "ez", "cz", "bx"]
    data = write_columns("pairs.jsonl", a=firsts, b=seconds)
    logits = 20 * cosines(model := transformer(STATES), firsts, seconds)
    for i, j in [(0, 1), (0, 2), (1, 0), (1, 2), (2, 1), (3, 4)]:
        logits[i, j] = -np.inf
    found = result("eval", model, "--data", data, *PAIR)
    assert found["loss"] == pytest.approx(-special.log_softmax(logits, 1).diagonal().mean(), 1e-4)
    assert found["retrieval_accuracy"] == pytest.approx((logits.argmax(1) == range(6)).mean())


def test_scores_train_embeddings_by_their_cosine():
    graph = pullback.load(transformer(STATES))
    tuned = pullback.fine_tune(graph, pairs(score=SCORES), text=["a", "b"], lr=0.01, lora=4)
    tuned.save("tuned.onnx")
    want = cosines("tuned.onnx").diagonal()
    assert tuned.after["loss"] == pytest.approx(np.mean((want - np.array(SCORES) / 5) ** 2), 1e-3)
    assert tuned.after["spearman"] == pytest.approx(stats.spearmanr(want, SCORES)[0])
    assert tuned.after["pearson"] == pytest.approx(stats.pearsonr(want, SCORES)[0], 1e-4)
    assert tuned.before["spearman"] < 0.5 < 0.9 < tuned.after["spearman"]
    assert "spearman" in tuned.to_html()
    # The scale is that of the training, even where the data does not reach its top.
    few = write_columns("few.jsonl", a=FIRSTS[:3], b=SECONDS[:3], score=SCORES[:3])
    loss = np.mean((want[:3] - [0, 0.2, 0.4]) ** 2)
    assert result("eval", "tuned.onnx", "--data", few)["loss"] == pytest.approx(loss, 1e-3)


@pytest.mark.parametrize(
    ("labels", "flags", "loss"),
    [
        ([1] * 24, [], "contrastive"),
        ([True] * 24, [], "contrastive"),
        ([0, 1] * 12, [], "cosine_similarity"),
        (["yes", "no"] * 12, ["--loss", "cosine"], "cosine_similarity"),
        ([1] * 24, ["--task", "similarity"], "cosine_similarity"),
    ],
)
def test_the_labels_choose_the_loss(labels, flags, loss):
    found = result("eval", transformer(POOLED), "--data", pairs(label=labels), *PAIR, *flags)
    assert found["loss_name"] == loss


POOLS = {"cls": lambda x: x[0], "max": lambda x: x.max(0), "last": lambda x: x[-1]}


@pytest.mark.parametrize(
    ("config", "pool", "side"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "cls", "right"),
        ({"pooling_mode_max_tokens": True}, "max", "right"),
        ({"pooling_mode_lasttoken": True}, "last", "right"),
        ({"pooling_mode": "lasttoken"}, "last", "left"),
    ],
)
def test_the_pooling_is_the_models_own(config, pool, side):
    Path("1_Pooling").mkdir()
    Path("1_Pooling/config.json").write_text(json.dumps(config))
    Path("tokenizer_config.json").write_text(json.dumps({"padding_side": side}))
    pullback.load(transformer(STATES)).save("copy.onnx")
    Path("1_Pooling/config.json").unlink()
    got = pullback.predict(pullback.load("copy.onnx"), pairs(), text=["a", "b"])["similarity"]
    np.testing.assert_allclose(got, cosines("copy.onnx", pool=POOLS[pool]).diagonal(), atol=1e-5)


def test_a_pooling_that_is_given_is_remembered():
    Path("1_Pooling").mkdir()
    Path("1_Pooling/config.json").write_text('{"pooling_mode_weightedmean_tokens": true}')
    train = [
        "train",
        transformer(STATES),
        "--data",
        pairs(),
        *PAIR,
        "--epochs",
        2,
        "-o",
        "tuned.onnx",
    ]
    assert '"weightedmean_tokens", is not supported; choose one with --pool' in error_of(*train)
    call(*train, "--pool", "cls")
    got = pullback.predict(pullback.load("tuned.onnx"), "pairs.jsonl")["similarity"]
    np.testing.assert_allclose(got, cosines("tuned.onnx", pool=POOLS["cls"]).diagonal(), atol=1e-5)


def test_a_resumed_run_writes_the_same_file():
    train = [
        "train",
        transformer(STATES),
        "--data",
        pairs(),
        *PAIR,
        "--lr",
        0.01,
        "--batch-size",
        8,
    ]
    call(*train, "--epochs", 4, "-o", "whole.onnx")
    call(*train, "--epochs", 2, "--checkpoint", "kept", "-o", "half.onnx")
    call(*train, "--epochs", 4, "--checkpoint", "kept", "--resume", "-o", "resumed.onnx")
    assert Path("resumed.onnx").read_bytes() == Path("whole.onnx").read_bytes()


@pytest.mark.parametrize(
    ("output", "classes", "labels", "flags", "loss"),
    [
        ("logits", 1, [0, 1] * 12, [], "binary_cross_entropy"),
        ("logits", 1, [score + 0.5 for score in SCORES], [], "mse"),
        ("logits", 3, ["yes", "no", "maybe"] * 8, [], "cross_entropy"),
        (STATES, 3, ["yes", "no", "maybe"] * 8, ["--new-head"], "cross_entropy"),
    ],
)
def test_a_cross_encoder_reads_both_texts_as_one_row(output, classes, labels, flags, loss):
    train = ["train", transformer(output, classes=classes), "--data", pairs(label=labels), *PAIR]
    found = result(*train, *flags, "--max-tokens", 10, "--lr", 0.01, "-o", "tuned.onnx")["after"]
    rows = run_elsewhere("tuned.onnx", list(zip(FIRSTS, SECONDS, strict=True)), max_tokens=10)
    want = np.array([outputs["logits"] for _, outputs in rows])
    got = pullback.predict(pullback.load("tuned.onnx"), "pairs.jsonl")
    np.testing.assert_allclose(np.transpose(list(got.values())[-classes:]), want, atol=1e-4)
    assert found["loss_name"] == loss
    if loss == "mse":
        assert found["spearman"] == pytest.approx(stats.spearmanr(want[:, 0], labels)[0])
    else:
        assert found["accuracy"] == np.mean(got["label"] == np.array(labels)) > 0.9


def test_an_embedding_model_still_embeds_one_column():
    call("train", transformer(POOLED), "--data", pairs(), *PAIR, "--epochs", 1, "-o", "tuned.onnx")
    got = pullback.predict(pullback.load("tuned.onnx"), "pairs.jsonl", text="b")
    want = [outputs[POOLED][0] for _, outputs in run_elsewhere("tuned.onnx", SECONDS)]
    np.testing.assert_allclose(got[f"{POOLED}[0]"], want, atol=1e-5)


def test_a_fixed_batch_size_can_be_run_but_not_trained():
    model = transformer(STATES, shape=(1, 8))
    got = pullback.predict(pullback.load(model), pairs(), text=["a", "b"])["similarity"]
    np.testing.assert_allclose(
        got, cosines(transformer(STATES, path="m.onnx")).diagonal(), atol=1e-5
    )
    assert "all texts of a batch at once" in error_of("eval", model, "--data", pairs(), *PAIR)


@pytest.mark.parametrize(
    ("output", "columns", "flags", "message"),
    [
        ("vector", {}, [], "may be the embedding of one text or the scores of a pair"),
        (STATES, {"year": SCORES}, [], '"year" may say how alike the texts are'),
        (STATES, {"label": ["same", "other"] * 12}, [], '"same" is no score'),
        (
            STATES,
            {"label": [1, 0] * 12},
            ["--task", "contrastive"],
            ':2: column "label": the label',
        ),
        (STATES, {}, ["--task", "similarity"], "no column holds the pairs' scores"),
        (STATES, {}, ["--task", "contrastive", "--new-head"], "takes no --new-head"),
        (STATES, {}, ["--task", "tagging"], "needs one column of --text"),
        (STATES, {}, ["--text", "a"], "one column or two, not 3"),
        (STATES, {}, ["--batch-size", 1], "--batch-size must be 2 or more"),
        (STATES, {}, ["--loss", "hinge"], "take the loss contrastive, not hinge"),
    ],
)
def test_a_doubt_is_an_error(output, columns, flags, message):
    train = ["train", transformer(output), "--data", pairs(**columns), *PAIR, *flags]
    status = 2 if flags and flags[0] in ("--batch-size", "--loss") else 1
    assert message in error_of(*train, "-o", "tuned.onnx", status=status)


def test_three_codes_of_pairs_are_not_taken_for_grades():
    arguments = ["eval", transformer(POOLED), "--data", pairs(label=[0, 1, 2] * 8), *PAIR]
    assert "may be classes of pairs or grades" in error_of(*arguments)
    assert result(*arguments, "--task", "similarity")["loss_name"] == "cosine_similarity"


def with_positions(path, kind):
    """Adds a table of 12 positions to the words, as BERT, RoBERTa or a model by hand does."""
    steps = {
        "counted": [("CumSum", "attention_mask axis", "from_one"), ("Add", "from_one one", "at")],
        "buffer": [("Slice", "buffer start length one", "at")],
        "sliced": [("Slice", "places start length start", "rows")],
    }[kind]
    steps = [("Shape", "input_ids", "size"), ("Gather", "size one", "length"), *steps]
    steps += [("Gather", "places at", "rows")] if kind != "sliced" else []
    steps += [("Gather", "words input_ids", "plain"), ("Add", "plain rows", "e")]
    model = onnx.load(path)
    nodes = [onnx.helper.make_node(op, names.split(), [out]) for op, names, out in steps]
    nodes += model.graph.node[1:]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    more = {"places": np.random.default_rng(2).normal(size=(12, 24)).astype("f")}
    more |= {"buffer": np.arange(12)[None], "start": np.array([0]), "axis": np.array(1)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in more.items())
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(("kind", "most"), [("counted", 10), ("buffer", 12), ("sliced", 12)])
def test_text_is_cut_to_the_models_table_of_positions(kind, most):
    model, firsts = with_positions(transformer(STATES), kind), [" ".join(NAMES), *FIRSTS[1:]]
    graph = pullback.load(model)
    found = pullback.predict(graph, pairs(a=firsts), text=["a", "b"])["similarity"]
    want = cosines(model, firsts, max_tokens=most).diagonal()
    np.testing.assert_allclose(found, want, atol=1e-5)


def test_tuples_are_pairs():
    graph, rows = pullback.load(transformer(STATES)), list(zip(FIRSTS, SECONDS, strict=True))
    named = pullback.fine_tune(graph, pairs(), text=["a", "b"], lr=0.01, epochs=1)
    assert pullback.fine_tune(graph, rows, lr=0.01, epochs=1).after["loss"] == named.after["loss"]
    want = pullback.predict(named.graph, pairs())["similarity"]
    np.testing.assert_array_equal(pullback.predict(named.graph, rows)["similarity"], want)
    scored = [(*row, score) for row, score in zip(rows, SCORES, strict=True)]
    assert "spearman" in pullback.fine_tune(graph, scored, lr=0.01, epochs=1).after
    with pytest.raises(pullback.Error, match="row 1 does not have 2 items"):
        pullback.predict(graph, [("a", "b"), ("c",)])
