"""Tuning a language model, and generating with it."""

import collections
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from language_models import (
    END,
    FORMS,
    POSITIONS,
    TURN,
    TURN_END,
    WIDTH,
    Reference,
    causal_model,
    encoder_decoder,
    text_of,
    write_rows,
)
from tiny import call, error_of, result, weights_in

import pullback

ANSWERS = {"sky?": "blue", "sun?": "gölden", "fog?": "wet"}
ROWS = [{"question": question, "reply": reply} for question, reply in ANSWERS.items()]
LEARN = ["--lr", "0.02", "--epochs", "150"]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("lora", [0, 4])
def test_onnx_runtime_reproduces_the_loss_of_the_tuned_file(form, lora):
    model, texts = causal_model(form), ["one two", "three four five", "six"]
    tuned = pullback.fine_tune(pullback.load(model), texts, lora=lora, lr=0.02, epochs=8, threads=1)
    tuned.save("tuned.onnx")
    losses = [Reference("tuned.onnx").losses([*text.encode(), END]) for text in texts]
    assert tuned.after["loss"] == pytest.approx(np.concatenate(losses).mean(), rel=1e-4)
    assert tuned.after["perplexity"] < 0.8 * tuned.before["perplexity"]
    before, after = weights_in(model), weights_in("tuned.onnx")
    np.testing.assert_array_equal(after["head"], after["table"].T)
    kept = {name for name in before if np.array_equal(before[name], after[name])}
    fixed = {"cos_cache", "sin_cache"} | ({"table", "head", "places", "bias"} if lora else set())
    assert kept == fixed & before.keys()


@pytest.mark.parametrize("form", FORMS)
def test_greedy_generation_equals_onnx_runtime_without_a_cache(form):
    model = causal_model(form)
    expected = Reference(model).greedy(list(b"Hello"), 15)
    found = result("generate", model, "--prompt", "Hello", "--max-tokens", "15")
    assert found == {"text": text_of(expected), "tokens": expected, "ending": "max_tokens"}
    assert pullback.generate(pullback.load(model), "Hello", max_tokens=15) == found["text"]


@pytest.mark.parametrize("form", FORMS)
def test_generation_ends_with_the_context(form):
    model, context = causal_model(form), 24 if form == "fixed" else POSITIONS
    found = result("generate", model, "--prompt", "x" * (context - 3))
    assert (len(found["tokens"]), found["ending"]) == (4, "context")
    error = error_of("generate", model, "--prompt", "x" * (context + 1))
    assert f"the prompt has {context + 1} tokens, and the model takes {context}" in error


def test_the_configuration_ends_and_suppresses_tokens():
    model = causal_model()
    free = result("generate", model, "--prompt", "Hello", "--max-tokens", "15")["tokens"]
    Path("generation_config.json").write_text(json.dumps({"eos_token_id": [END, free[-1]]}))
    found = result("generate", model, "--prompt", "Hello")
    assert (found["tokens"], found["ending"]) == (free[: free.index(free[-1])], "end_token")
    Path("generation_config.json").write_text(json.dumps({"suppress_tokens": free}))
    found = result("generate", model, "--prompt", "Hello", "--max-tokens", "15")
    assert found["tokens"] and not set(found["tokens"]) & set(free)


@pytest.mark.parametrize("limit", [{"top_k": 3}, {"top_p": 0.6}])
def test_samples_follow_the_probabilities(limit):
    model = causal_model()
    Path("generation_config.json").write_text(json.dumps({"suppress_tokens": [*range(128, 264)]}))
    logits = Reference(model).run(list(b"Hi"))[0][0, -1, :128].astype(float) / 0.4
    order = np.argsort(-logits)
    shares = np.exp(logits[order]) / np.exp(logits).sum()
    count = limit.get("top_k") or int(np.searchsorted(shares.cumsum(), limit["top_p"])) + 1
    expected = dict(zip(map(chr, order), shares[:count] / shares[:count].sum(), strict=False))
    graph = pullback.load(model)

    def draw(seed):
        return pullback.generate(graph, "Hi", max_tokens=1, temperature=0.4, seed=seed, **limit)

    drawn = collections.Counter(map(draw, range(200)))
    assert len(expected) > 1 and drawn.keys() <= expected.keys()
    for token, share in expected.items():
        assert drawn[token] / 200 == pytest.approx(
            share, abs=4 * (share * (1 - share) / 200) ** 0.5
        )
    assert [draw(seed) for seed in range(5)] == [draw(seed) for seed in range(5)]


def test_a_tuned_model_answers_with_no_flags_and_no_other_file():
    data = write_rows("a.jsonl", ROWS)
    Path("alone").mkdir()
    flags = ["--text", "question", "--label", "reply", "--report", "report.html", *LEARN]
    trained = result("train", causal_model(), "--data", data, *flags, "-o", "alone/m.onnx")
    assert "perplexity" in Path("report.html").read_text()
    assert result("eval", "alone/m.onnx", "--data", data)["loss"] == pytest.approx(
        trained["after"]["loss"], rel=1e-4
    )
    assert call("generate", "alone/m.onnx", "--prompt", "sun?").stdout == "gölden\n"
    graph, pieces = pullback.load("alone/m.onnx"), []
    pullback.generate(graph, "sun?", on_text=pieces.append)
    assert pieces == list("gölden")

    write_rows("new.jsonl", [{"id": 7, "question": "fog?"}])
    assert call("run", "alone/m.onnx", "-i", "new.jsonl").stdout == "reply,id\nwet,7\n"
    assert list(pullback.predict(graph, list(ANSWERS))["reply"]) == list(ANSWERS.values())
    Path("prompts.txt").write_text("sky?\r\n\nsun?")
    assert list(pullback.predict(graph, "prompts.txt", max_tokens=3)["reply"]) == ["blu", "gö"]


def test_the_chat_template_applies_if_it_is_asked_for_or_was_trained():
    model = causal_model()
    rendered = [TURN, *b"user\nsky?", TURN_END, *b"\n", TURN, *b"assistant\n"]
    found = result("generate", model, "--prompt", "sky?", "--chat", "--max-tokens", "9")
    assert found["tokens"] == Reference(model).greedy(rendered, 9, [END, TURN_END])

    chats = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]
        for question, reply in ANSWERS.items()
    ]
    data = write_rows("a.jsonl", [{"messages": chat} for chat in chats])
    call("train", model, "--data", data, *LEARN, "-o", "tuned.onnx")
    graph = pullback.load("tuned.onnx")
    assert pullback.generate(graph, "sky?") == pullback.generate(graph, chats[0][:1]) == "blue"
    plain = text_of(Reference("tuned.onnx").greedy(list(b"sky?"), 9))
    assert pullback.generate(graph, "sky?", chat=False, max_tokens=9) == plain
    for prompts in (data, list(ANSWERS)):
        assert list(pullback.predict(graph, prompts)["generated"]) == list(ANSWERS.values())


def test_a_resumed_run_ends_with_the_same_weights():
    data = write_rows("a.jsonl", [{"text": "abc " * i} for i in range(1, 12)])
    train = ["train", causal_model(), "--data", data, "--lora", "2", "--lr", "0.01"]
    call(*train, "--epochs", "3", "-o", "whole.onnx")
    call(*train, "--epochs", "1", "--checkpoint", "state", "-o", "part.onnx")
    call(*train, "--epochs", "3", "--checkpoint", "state", "--resume", "-o", "part.onnx")
    assert Path("part.onnx").read_bytes() == Path("whole.onnx").read_bytes()


def test_the_defaults_learn_plain_text():
    Path("notes.txt").write_text("the cat sat on the mat. " * 20)
    found = result("train", causal_model(), "--data", "notes.txt", "-o", "tuned.onnx")
    assert found["after"]["perplexity"] < 2
    assert "sat on" in pullback.generate(pullback.load("tuned.onnx"), "the cat", max_tokens=20)


def test_a_decoder_with_a_cache_takes_a_new_head():
    rows = [{"text": text, "label": text[0]} for text in ["aa", "ab", "ba", "bb"]]
    data = write_rows("a.jsonl", rows)
    flags = [
        "--text",
        "text",
        "--new-head",
        "--pool",
        "mean",
        "--lr",
        "0.05",
        "--epochs",
        "40",
        "-o",
        "tuned.onnx",
    ]
    assert result("train", causal_model(), "--data", data, *flags)["after"]["accuracy"] == 1
    assert list(pullback.predict(pullback.load("tuned.onnx"), data)["label"]) == list("aabb")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--top-k", "5"], "--top-k needs --temperature"),
        (["--temperature", "1", "--top-p", "1.5"], "above 0 and up to 1"),
        (["--chat", "--no-chat"], "contradicts"),
    ],
)
def test_senseless_options_are_refused(flags, message):
    assert message in error_of("generate", causal_model(), "--prompt", "a", *flags, status=2)


@pytest.mark.parametrize("form", ["cached", "grouped"])
def test_a_model_in_float16_learns_and_generates(form):
    model = onnx.load(causal_model(form))
    constants = [a.t for node in model.graph.node for a in node.attribute if a.HasField("t")]
    for tensor in [*model.graph.initializer, *constants]:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            values = onnx.numpy_helper.to_array(tensor).clip(-6e4).astype("e")
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    for value in [*model.graph.input, *model.graph.output]:
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    onnx.save(model, "model.onnx")
    found = result(
        "train",
        "model.onnx",
        "--data",
        write_rows("a.jsonl", [{"text": "abcdefg"}]),
        *LEARN,
        "-o",
        "t.onnx",
    )
    expected = Reference("t.onnx").losses([*b"abcdefg", END]).mean()
    assert found["after"]["loss"] == pytest.approx(expected, abs=0.01)
    assert call("generate", "t.onnx", "--prompt", "ab").stdout == "cdefg\n"


@pytest.mark.parametrize("form", ["cached", "grouped"])
def test_a_new_head_reads_the_last_token(form):
    model, data = causal_model(form), write_rows("rows.jsonl", ROWS)
    flags = ["--new-head", "--text", "question", "--label", "reply", "--train", "head.*"]
    call("train", model, "--data", data, *flags, "--lr", "0.02", "--epochs", "5", "-o", "c.onnx")
    texts, weights = ["fog", "a longer question"], weights_in("c.onnx")
    found = pullback.predict(pullback.load("c.onnx"), texts)
    for i, text in enumerate(texts):
        logits = Reference(model).run(list(text.encode()))[0][0, -1]
        state = np.linalg.lstsq(weights_in(model)["table"], logits, rcond=None)[0]
        want = state @ weights["head.weight"] + weights["head.bias"]
        got = [found[name][i] for name in sorted(ANSWERS.values())]
        np.testing.assert_allclose(got, want, atol=1e-4)


@pytest.mark.parametrize("form", ["plain", "merged"])
def test_a_new_head_needs_a_mask(form):
    model, data = causal_model(form), write_rows("rows.jsonl", ROWS)
    flags = ["--new-head", "--text", "question", "--label", "reply", "-o", "c.onnx"]
    assert "has no attention mask" in error_of("train", model, "--data", data, *flags)


def test_tuples_are_prompts_and_answers():
    graph, rows = pullback.load(causal_model()), list(ANSWERS.items())
    tuned = pullback.fine_tune(graph, rows, lr=0.02, epochs=2)
    same = pullback.fine_tune(graph, (list(ANSWERS), list(ANSWERS.values())), lr=0.02, epochs=2)
    assert tuned.after["loss"] == same.after["loss"]
    got, want = (pullback.predict(tuned.graph, x, max_tokens=3) for x in (rows, list(ANSWERS)))
    assert [got[name].tolist() for name in want] == [column.tolist() for column in want.values()]


def test_errors_tell_files_from_folders():
    model, data = causal_model(), write_rows("rows.jsonl", [{"text": "one"}])
    assert "ends in a slash" in error_of("train", model, "--data", data, "-o", "new/")
    encoder_decoder("t5")
    assert "give its folder, t5," in error_of("eval", "t5/encoder_model.onnx", "--data", data)


def test_a_new_head_replaces_scores_of_any_name():
    model = onnx.load(causal_model("fixed"))
    model.graph.output[0].name = model.graph.node[-1].output[0] = "linear_14"
    onnx.save(model, "model.onnx")
    flags = [
        "--new-head",
        "--text",
        "question",
        "--label",
        "reply",
        "--lr",
        "0.01",
        "--epochs",
        "1",
    ]
    call("train", "model.onnx", "--data", write_rows("rows.jsonl", ROWS), *flags, "-o", "c.onnx")
    assert weights_in("c.onnx")["head.weight"].shape == (WIDTH, len(ROWS))
