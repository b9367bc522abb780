"""A tag for each word, against `tokenizers`, ONNX Runtime and seqeval."""

import json
import random
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from seqeval import metrics
from text_models import NAMES, transformer, write_columns
from text_references import tags_elsewhere
from tiny import call, error_of, result

import pullback

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
DRAW = random.Random(0)
WORDS = [DRAW.choices([*NAMES, "the", "of"], k=DRAW.randint(1, 9)) for _ in range(60)]
# A word's first letter decides its tag.
LABELS = [[TAGS["abcd".find(word[0]) + 1] for word in words] for words in WORDS]
NUMBERS = [[TAGS.index(tag) for tag in tags] for tags in LABELS]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tagger(tags=TAGS, **options):
    Path("config.json").write_text(json.dumps({"id2label": dict(enumerate(tags))}))
    return transformer("token_logits", classes=len(tags), **options)


def sentences(**columns):
    return write_columns("words.jsonl", **{"tokens": WORDS, "ner_tags": LABELS} | columns)


def assert_as_seqeval(found, labels, predictions):
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predictions))
    for name in "precision", "recall", "f1":
        score = getattr(metrics, f"{name}_score")
        assert found[f"entity_{name}"] == pytest.approx(score(labels, predictions))
        each = score(labels, predictions, average=None, zero_division=0)
        assert found["details"][name] == pytest.approx(list(each))


def test_a_tagger_trains_without_flags_and_keeps_its_nodes():
    model = tagger()
    flags = ["--lr", 0.01, "--report", "report.html", "-o", "tuned.onnx"]
    report = result("train", model, "--data", sentences(pos_tags=NUMBERS, id=range(60)), *flags)
    assert_as_seqeval(report["before"], LABELS, tags_elsewhere(model, WORDS, TAGS))
    assert_as_seqeval(report["after"], LABELS, tags_elsewhere("tuned.onnx", WORDS, TAGS))
    assert report["before"]["entity_f1"] < 0.5 < 0.95 < report["after"]["entity_f1"]
    assert onnx.load("tuned.onnx").graph.node == onnx.load(model).graph.node
    assert "entity_f1" in Path("report.html").read_text()


@pytest.mark.parametrize("places", ["BI", "BIES", "I"])
def test_entities_are_counted_as_seqeval_counts_them(places):
    # With 8 tags, a batch may have as many tokens as tags.
    tags = ["O", *(f"{place}-{kind}" for place in places for kind in ["X", "Y-Z", "W"])][:8]
    labels = [DRAW.choices(tags, k=len(words)) for words in WORDS]
    model = tagger(tags)
    found = result("eval", model, "--data", sentences(ner_tags=labels), "--batch-size", 2)
    assert_as_seqeval(found, labels, tags_elsewhere(model, WORDS, tags))


def test_only_first_tokens_have_labels():
    data = write_columns(
        "w.jsonl", tokens=[["ax", "\a", "the", "by", "cz"]], tags=[[1, 2, 0, -100, 3]]
    )
    feeds, labels, mask = pullback.load_dataset(data, pullback.load(tagger())).batch([0])
    assert feeds["input_ids"].tolist() == [[2, 6, 12, 4, 7, 13, 8, 14, 3, *[0] * 7]]
    assert np.flatnonzero(mask).tolist() == [1, 3, 6]
    assert np.ravel(labels)[[1, 3, 6]].tolist() == [1, 0, 3]


def spaced(rows):
    return [" ".join(map(str, row)) for row in rows]


def as_csv(words, tags):
    pd.DataFrame({"words": words, "tags": tags}).to_csv("words.csv", index=False)
    return "words.csv"


FORMS = {
    "numbers": lambda: as_csv(list(map(json.dumps, WORDS)), NUMBERS),
    "python": lambda: as_csv(WORDS, LABELS),
    "numpy": lambda: as_csv(list(map(np.array, WORDS)), list(map(np.array, NUMBERS))),
    "spaces": lambda: as_csv(spaced(WORDS), spaced(LABELS)),
    "spaced numbers": lambda: as_csv(spaced(WORDS), spaced(NUMBERS)),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_writing_lists_gives_the_same_examples(form):
    graph = pullback.load(tagger())
    got = pullback.load_dataset(FORMS[form](), graph, text="words").batch(range(60))
    np.testing.assert_equal(got, pullback.load_dataset(sentences(), graph).batch(range(60)))


def test_escapes_in_lists_are_read():
    graph = pullback.load(tagger())
    words = [["á", "it's", '"', "\\", "😀", "ax\xa0by", "\U000e0001ax"]]
    tags = [[0] * 7]
    want = pullback.load_dataset(as_csv(spaced(words), tags), graph, text="words").batch([0])
    for cells in words, [json.dumps(words[0])]:
        np.testing.assert_equal(pullback.load_dataset(as_csv(cells, tags), graph).batch([0]), want)


@pytest.mark.parametrize(
    "output", ["last_hidden_state", "sentence_embedding", "logits", "token_logits"]
)
def test_a_new_head_scores_each_token(output):
    data = as_csv(spaced(WORDS), spaced(LABELS))
    flags = ["--text", "words", "--new-head", "--lr", 0.02, "-o", "tuned.onnx"]
    found = result("train", transformer(output, classes=3), "--data", data, *flags)["after"]
    want = tags_elsewhere("tuned.onnx", WORDS, sorted(TAGS))
    assert_as_seqeval(found, LABELS, want)
    assert found["entity_f1"] > 0.95
    assert "w" not in {weight.name for weight in onnx.load("tuned.onnx").graph.initializer}
    assert call("run", "tuned.onnx", "-i", data).stdout.splitlines() == ["tags", *spaced(want)]


def test_numbers_are_named_by_classes_and_else_measured_as_classes():
    graph = pullback.load(transformer("last_hidden_state"))
    data = pd.DataFrame({"tokens": WORDS, "ner_tags": NUMBERS})
    plain = pullback.fine_tune(graph, data, new_head=True, lr=0.02, epochs=20)
    assert "entity_f1" not in plain.after
    assert plain.after["f1"] > 0.9
    assert json.loads(pullback.predict(plain.graph, data)["ner_tags"][0]) == NUMBERS[0]
    named = pullback.fine_tune(graph, data, new_head=True, lr=0.02, epochs=20, classes=TAGS)
    assert named.after["entity_f1"] > 0.9
    assert json.loads(pullback.predict(named.graph, data)["ner_tags"][0]) == LABELS[0]


@pytest.mark.parametrize("shape", [("n", "t"), (1, 8)])
def test_run_tags_every_word_of_a_long_sentence(shape):
    words = [NAMES[:7], [], ["\a", "the"]]
    data = write_columns("new.jsonl", id=[7, 8, 9], tokens=words)
    got = pullback.predict(pullback.load(tagger(shape=shape)), data, max_tokens=8, batch_size=2)
    parts = tags_elsewhere(tagger(), [NAMES[:3], NAMES[3:6], NAMES[6:7], ["the"]], TAGS)
    want = [parts[0] + parts[1] + parts[2], [], ["O", *parts[3]]]
    assert [json.loads(cell) for cell in got["tags"]] == want
    assert len(got["id"]) == 3


def test_a_class_of_two_words_is_no_pair_of_tags():
    data = as_csv(["ax by", "cz dw"] * 4, ["very good", "very bad"] * 4)
    graph = pullback.load(transformer("last_hidden_state"))
    examples = pullback.load_dataset(data, graph, text="words", new_classes=True)
    assert examples.classes == ["very bad", "very good"]


@pytest.mark.parametrize(
    ("output", "last", "flags", "message"),
    [
        (None, ["O"] * 20, [], 'words.jsonl:60: column "ner_tags": there are 20 tags for'),
        (None, ["B-ORG"] * len(WORDS[-1]), [], 'words.jsonl:60: "B-ORG" is not one of the tags'),
        (None, "O O", [], 'words.jsonl:60: column "ner_tags": it is no list'),
        ("last_hidden_state", LABELS[-1], [], "has 24 numbers for each token"),
        ("logits", LABELS[-1], [], "tags need scores for each token"),
    ],
)
def test_bad_tags_are_named(output, last, flags, message):
    data = sentences(ner_tags=[*LABELS[:-1], last])
    model = transformer(output) if output else tagger()
    assert message in error_of("eval", model, "--data", data, *flags)


@pytest.mark.parametrize("pool", [[], ["--pool", "mean"]])
def test_a_tagger_takes_a_head_for_whole_texts(pool):
    data = write_columns("texts.jsonl", text=NAMES, label=[name[0] for name in NAMES])
    flags = ["--text", "text", "--new-head", *pool, "--lr", 0.02, "-o", "tuned.onnx"]
    assert result("train", tagger(), "--data", data, *flags)["after"]["accuracy"] == 1
    assert pullback.load("tuned.onnx")["head.weight"].shape == (24, 6)


def test_a_model_that_was_tuned_on_pairs_takes_a_head_for_tags():
    data = write_columns("pairs.jsonl", a=NAMES, b=NAMES[::-1])
    graph = pullback.load(transformer("last_hidden_state"))
    graph = pullback.fine_tune(graph, data, text=["a", "b"], epochs=1, lr=1e-3).graph
    assert pullback.fine_tune(graph, sentences(), new_head=True, lr=0.01).after["entity_f1"] > 0.9


def test_a_row_that_lacks_a_value_gets_no_tags():
    model = onnx.load(tagger())
    scores = model.graph.node[-1].output
    scores[0] = "unshifted"
    model.graph.node.append(onnx.helper.make_node("Unsqueeze", ["shift", "axis"], ["column"]))
    model.graph.node.append(onnx.helper.make_node("Add", ["unshifted", "column"], ["token_logits"]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([2]), "axis"))
    model.graph.input.append(onnx.helper.make_tensor_value_info("shift", 1, ["n", 1]))
    onnx.save(model, "model.onnx")
    data = write_columns("words.jsonl", tokens=WORDS[:3], shift=[1.5, None, 2.5])
    options = {"text": "tokens", "task": "tagging", "missing": "drop"}
    tags = pullback.predict(pullback.load("model.onnx"), data, **options)["tags"]
    assert [bool(cell) for cell in tags] == [True, False, True]


def test_a_dict_of_lists_of_words():
    graph = pullback.load(tagger())
    tuned = pullback.fine_tune(graph, {"tokens": WORDS, "ner_tags": NUMBERS}, lr=0.01, epochs=1)
    got = pullback.predict(tuned.graph, {"tokens": WORDS})["ner_tags"]
    assert got.tolist() == pullback.predict(tuned.graph, sentences())["ner_tags"].tolist()
