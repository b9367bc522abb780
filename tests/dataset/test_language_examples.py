"""The tokens that a language model is shown, and those that its loss counts."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from language_models import (
    END,
    FORMS,
    POSITIONS,
    START,
    TEMPLATE,
    TURN,
    TURN_END,
    Reference,
    causal_model,
    write_rows,
)
from tiny import call, error_of, result, weights_in

import pullback

TEXTS = ["one", "  two, twö\n", "and a longer third"]
CHAT = [
    {"role": "user", "content": "hi"},
    {"role": "assistant", "content": "yo"},
    {"role": "user", "content": "yo"},
    {"role": "assistant", "content": "ok"},
]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def examples(data, **options):
    """For each example: its inputs, and the labels that count."""
    graph = pullback.load("model.onnx")
    loaded = pullback.load_dataset(data, graph, **options)
    batches = [loaded.batch([row]) for row in range(len(loaded))]
    return [
        (feeds["input_ids"][0].tolist(), labels[mask > 0].tolist())
        for feeds, labels, mask in batches
    ]


@pytest.mark.parametrize("form", FORMS)
def test_the_loss_is_the_mean_over_all_next_tokens(form):
    model = causal_model(form)
    data = write_rows("a.jsonl", [{"text": text, "id": i} for i, text in enumerate([*TEXTS, ""])])
    found = result("eval", model, "--data", data, "--text", "text")
    losses = np.concatenate([Reference(model).losses([*text.encode(), END]) for text in TEXTS])
    assert found["loss"] == pytest.approx(losses.mean(), rel=1e-5)
    assert found["perplexity"] == pytest.approx(np.exp(losses.mean()), rel=1e-4)
    assert found["examples"] == 3


@pytest.mark.parametrize(
    "flags",
    [[], ["--text", "prompt", "--text", "answer"], ["--text", "prompt", "--label", "answer"]],
)
def test_only_the_answer_counts(flags):
    model = causal_model(before=[START])
    pairs = [("2+2=", "4"), ("", "nothing"), ("Say it: ", "it")]
    data = write_rows("a.jsonl", [{"answer": b, "prompt": a} for a, b in pairs])
    losses = [Reference(model).losses([START, *(a + b).encode(), END])[len(a) :] for a, b in pairs]
    expected = np.concatenate(losses).mean()
    assert result("eval", model, "--data", data, *flags)["loss"] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["instruction", "input", "output"], {}),
        (["question", "context", "answer"], {}),
        (["a", "b", "c"], {"text": ["a", "b", "c"]}),
    ],
)
def test_a_prompt_may_have_two_parts(names, options):
    graph = pullback.load(causal_model())
    rows = [dict(zip(names, row, strict=True)) for row in [("Add", "x y", "z"), ("Hi", "", "yo")]]
    data = write_rows("a.jsonl", rows)
    expected = [([*b"Add\n\nx yz"], [*b"z", END]), ([*b"Hiyo"], [*b"yo", END])]
    assert examples(data, **options) == expected
    pullback.fine_tune(graph, data, epochs=1, lr=1e-3, **options).save("model.onnx")
    assert examples(data) == expected


def test_a_number_beside_a_prompt_is_no_answer():
    causal_model()
    data = write_rows("a.jsonl", [{"prompt": "ab", "id": 7}])
    assert examples(data) == [([*b"ab"], [*b"b", END])]


def test_a_pair_of_lists_is_prompts_and_answers():
    model = causal_model()
    found = pullback.report(pullback.load(model), (["2+2="], ["4"]), threads=1).metrics["loss"]
    assert found == pytest.approx(Reference(model).losses([*b"2+2=4", END])[3:].mean(), 1e-5)


@pytest.mark.parametrize("before", [[], [START]])
@pytest.mark.parametrize("length", [8, 9, 10, 17, 50])
def test_windows_predict_each_token_once(before, length):
    causal_model(before=before)
    text = "".join(chr(65 + i) for i in range(length))
    windows = examples(write_rows("a.jsonl", [{"text": text}]), max_tokens=8)
    assert [label for _, labels in windows for label in labels] == [*before, *text.encode(), END][
        1:
    ]
    for inputs, labels in windows:
        assert len(inputs) <= 8 and inputs[: len(before)] == before
        assert inputs[len(inputs) - len(labels) + 1 :] == labels[:-1]


def test_an_answer_sees_as_much_of_a_long_prompt_as_fits():
    causal_model()
    data = write_rows("a.jsonl", [{"prompt": "abcdefghijklmnopqrstuvwxyz", "answer": "12"}])
    assert examples(data, max_tokens=8) == [([*b"uvwxyz12"], [*b"12", END])]


def test_windows_fit_a_table_of_positions_that_no_file_describes():
    causal_model("plain")
    windows = examples(write_rows("a.jsonl", [{"text": "x" * 150}]))
    assert [len(inputs) for inputs, _ in windows] == [POSITIONS, POSITIONS, 150 - 2 * POSITIONS]


def test_a_text_file_is_one_long_text():
    causal_model(before=[START])
    text = "".join(f'Line {i}, "wörds";\tmore\n\n' for i in range(12000))
    Path("book.txt").write_text(text)
    graph = pullback.load("model.onnx")
    loaded = pullback.load_dataset("book.txt", graph)
    _, labels, mask = loaded.batch(list(range(len(loaded))))
    assert labels[mask > 0].tolist() == [*text.encode(), END]


MARKED = TEMPLATE.replace(
    "{{ m.content }}<|end|>",
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}<|end|>{% endgeneration %}"
    "{% else %}{{ m.content }}<|end|>{% endif %}{{ '' }}",
)
# Like Qwen3's, which gives only the last turn a place for thoughts.
THOUGHTFUL = TEMPLATE.replace(
    "{{ m.content }}", "{% if loop.last and m.role == 'assistant' %}..{% endif %}{{ m.content }}"
)
# Like Phi-3's, which ends the whole text.
CLOSED = TEMPLATE.replace("{% endif %}", "{% else %}{{ eos_token }}{% endif %}")


@pytest.mark.parametrize(
    ("template", "last"),
    [(TEMPLATE, b"ok"), (MARKED, b"ok"), (THOUGHTFUL, b"..ok")],
    ids=["plain", "marked", "thoughtful"],
)
def test_the_turns_of_the_assistant_count(template, last):
    causal_model(before=[START], template=template)
    [(inputs, labels)] = examples(write_rows("a.jsonl", [{"messages": CHAT}]))
    assert inputs[:9] == [TURN, *b"user\nhi", TURN_END]
    assert labels == [*b"yo", TURN_END, *last, TURN_END]


@pytest.mark.parametrize("template", [TEMPLATE, MARKED], ids=["plain", "marked"])
def test_a_turn_without_weight_does_not_count(template):
    causal_model(template=template)
    chat = [CHAT[0], CHAT[1] | {"weight": 0}, CHAT[2], CHAT[3] | {"weight": 1}]
    [(_, labels)] = examples(write_rows("a.jsonl", [{"messages": chat}]))
    assert labels == [*b"ok", TURN_END]


def test_a_template_may_end_the_whole_text():
    causal_model(template=CLOSED)
    [(_, labels)] = examples(write_rows("a.jsonl", [{"messages": CHAT}]))
    assert labels == [*b"yo", TURN_END, *b"ok", TURN_END, *b"\n", END]


def test_other_forms_of_conversations():
    causal_model()
    [(inputs, labels)] = examples(write_rows("a.jsonl", [{"messages": CHAT}]))
    names = {"user": "human", "assistant": "gpt"}
    shared = [{"from": names[m["role"]], "value": m["content"]} for m in CHAT]
    assert examples(write_rows("b.jsonl", [{"conversations": shared}])) == [(inputs, labels)]
    for answer in [CHAT[3:], "ok"]:
        data = write_rows("c.jsonl", [{"prompt": CHAT[:3], "completion": answer}])
        assert examples(data) == [(inputs, [*b"ok", TURN_END])]


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([{"messages": repr(CHAT)}], [], 'a.jsonl:1: column "messages": it is not a JSON list'),
        ([{"input_ids": [1, 2]}], [], "holds tokens"),
        ([{"n": 1, "a": "x", "b": "y"}], [], 'may be any of "a", "b"; name it with --text'),
        ([{"prompt": "x", "answer": "y"}, {"prompt": "x"}], [], ':2: column "answer": it is empty'),
        (
            [{"messages": CHAT}, {"messages": CHAT[:1]}],
            [],
            "a.jsonl:2: the conversation has no turn",
        ),
        ([{"messages": CHAT}, {"messages": "hi"}], [], "not a JSON list of messages"),
        ([{"messages": CHAT * 251}], [], "1004 messages, and the limit is 1000"),
        ([{"text": " ", "id": 1}], ["--text", "text"], "there is no text in it"),
        ([{"text": "x", "w": 1}], ["--mask", "w"], "--mask is not for"),
    ],
)
def test_faulty_data_is_refused(rows, flags, message):
    data = write_rows("a.jsonl", rows)
    assert message in error_of("eval", causal_model(), "--data", data, *flags)


@pytest.mark.parametrize("lora", [0, 2])
def test_patterns_find_unnamed_weights_by_their_layers(lora):
    model = onnx.load(causal_model())
    for index, name in enumerate("qkv"):
        [weight] = [tensor for tensor in model.graph.initializer if tensor.name == name]
        [node] = [node for node in model.graph.node if name in node.input]
        weight.name = node.input[1] = f"onnx::MatMul_{index}"
        node.name = f"/layers/layers.0/{name}_proj/MatMul"
    onnx.save(model, "model.onnx")
    data = write_rows("a.jsonl", [{"text": text} for text in TEXTS])
    how = ["--train", "layers.0.*", "--freeze", "*k_proj.weight", "--lora", lora, "--lr", 0.01]
    call("train", "model.onnx", "--data", data, *how, "--epochs", 2, "-o", "tuned.onnx")
    before, after = weights_in("model.onnx"), weights_in("tuned.onnx")
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert changed == {"onnx::MatMul_0", "onnx::MatMul_2"}


def test_a_damaged_configuration_is_named_when_it_is_needed():
    model = causal_model()
    Path("generation_config.json").write_text(json.dumps({"eos_token_id": "two"}))
    call("inspect", model)
    assert "generation_config.json" in error_of("generate", model, "--prompt", "a")


def test_each_file_of_a_folder_is_a_text():
    causal_model()
    Path("docs/more").mkdir(parents=True)
    files = {"a.txt": "one", "empty.txt": "", "more/b.md": "two", "test-x.txt": "3", ".c.txt": "no"}
    for name, text in files.items():
        Path("docs", name).write_text(text)
    texts = [b"one", b"two", b"3"]
    assert examples("docs") == [([*text], [*text[1:], END]) for text in texts]
    write_rows("docs/rows.jsonl", [{"text": "a"}])
    assert "it holds docs/rows.jsonl" in error_of("eval", "model.onnx", "--data", "docs")
