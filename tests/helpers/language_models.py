"""Tiny language models in the forms that exporters write, their tokeniser, and reference runs."""

import json
import wave
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

# Each byte is a token, and these follow.
SPECIAL = ["<s>", "</s>", "<|turn|>", "<|end|>", "<|en|>", "<|de|>", "<|say|>", "<|plain|>"]
START, END, TURN, TURN_END, ENGLISH, GERMAN, SAY, PLAIN = range(256, 264)
VOCABULARY, WIDTH, POSITIONS = 264, 16, 64
TEMPLATE = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
IDS = TensorProto.INT64


def write_tokenizer(folder=".", before=(), after=(), template=TEMPLATE):
    """`before` and `after` are the special tokens that it puts around each text."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    letters = {chr(b): b for b in shown} | {chr(256 + i): b for i, b in enumerate(hidden)}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    names = {token: SPECIAL[token - 256] for token in (*before, *after)}

    def around(tokens):
        return [{"SpecialToken": {"id": names[token], "type_id": 0}} for token in tokens]

    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    tokenizer = {
        "added_tokens": [
            {"id": 256 + i, "content": token, "special": True, **flags}
            for i, token in enumerate(SPECIAL)
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [*around(before), first, *around(after)],
            "pair": [first, second],
            "special_tokens": {n: {"id": n, "ids": [t], "tokens": [n]} for t, n in names.items()},
        },
        "model": {"type": "BPE", "vocab": letters, "merges": []},
    }
    Path(folder, "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {"eos_token": "</s>", "chat_template": template}
    Path(folder, "tokenizer_config.json").write_text(json.dumps(config))


def random_weights(seed=0):
    rng = np.random.default_rng(seed)
    shapes = {"table": (VOCABULARY, WIDTH), "places": (POSITIONS, WIDTH), "bias": (WIDTH,)}
    shapes |= dict.fromkeys(["q", "k", "v", "mix", "cross", "encode"], (WIDTH, WIDTH))
    return {name: (rng.normal(size=shape) / 3).astype("f") for name, shape in shapes.items()}


class Builder:
    """Nodes, whose results have names that begin with `scope`."""

    def __init__(self, scope="", stored=None):
        self.scope, self.nodes = scope, []
        self.stored = {} if stored is None else stored

    def __call__(self, op, *inputs, name=None, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = name or f"{self.scope}{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [name], **attributes))
        return name

    def constant(self, value):
        value = np.float32(value) if isinstance(value, float) else np.asarray(value)
        return self("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def weight(self, name, value):
        self.stored[name] = np.ascontiguousarray(value)
        return name

    def length(self, x, axis):
        return self("Gather", self("Shape", x), axis)

    def graph(self, inputs, outputs, stored=True):
        def describe(values):
            return [helper.make_tensor_value_info(name, *kind) for name, kind in values.items()]

        arrays = [numpy_helper.from_array(v, k) for k, v in self.stored.items()] if stored else []
        return helper.make_graph(self.nodes, "g", describe(inputs), describe(outputs), arrays)

    def save(self, path, inputs, outputs):
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(self.graph(inputs, outputs), opset_imports=opsets, ir_version=8)
        onnx.save(model, path)
        return path


def attend(op, q, k, v, visible=None):
    scores = op("MatMul", q, op("Transpose", k, perm=[0, 1, 3, 2]))
    if visible:
        scores = op("Where", visible, scores, -1e9)
    return op("Squeeze", op("MatMul", op("Softmax", scores), v), [1])


def as_mask(op, mask):
    return op("Unsqueeze", op("Cast", mask, to=TensorProto.BOOL), [1, 2])


def decoder_nodes(op, weights, *, past=None, masked=False, causal=True, cross=None, suffix=""):
    """One layer with one head. Returns the logits, and the keys and values as they now are.

    `past` names the cache. `cross` gives the encoder's keys, which serve as values too, and their
    mask. The output layer is the transpose of the table, as a tensor of its own.
    """

    def weight(name):
        return op.weight(name + suffix, weights[name])

    def head(x, name):
        return op("Unsqueeze", op("MatMul", x, weight(name)), [1])

    start = op.length(past + "key", 2) if past else op.constant(0)
    stop = op("Add", start, op.length("input_ids", 1))
    positions = op("Range", start, stop, 1)
    x = op("Gather", weight("table"), "input_ids")
    x = op("Add", x, op("Gather", weight("places"), "position_ids" if masked else positions))
    k, v = head(x, "k"), head(x, "v")
    if past:
        k, v = op("Concat", past + "key", k, axis=2), op("Concat", past + "value", v, axis=2)
    visible = op("LessOrEqual", op("Range", 0, stop, 1), op("Unsqueeze", positions, [1]))
    if masked:
        visible = op("And", visible, as_mask(op, "attention_mask"))
    x = op("Add", x, attend(op, head(x, "q"), k, v, visible if causal else None))
    if cross:
        x = op("Add", x, attend(op, op("Unsqueeze", x, [1]), cross[0], cross[0], cross[1]))
    x = op("Add", x, op("Tanh", op("Add", op("MatMul", x, weight("mix")), weight("bias"))))
    return op("MatMul", x, op.weight("head" + suffix, weights["table"].T)), k, v


def floats(*shape):
    return TensorProto.FLOAT, list(shape)


def cache_types(prefix, *names):
    return {prefix + name: floats("n", 1, name + prefix, WIDTH) for name in names}


LOGITS = {"logits": floats("n", "t", VOCABULARY)}


def name_outputs(op, values, names):
    for value, name in zip(values, names, strict=False):
        op("Identity", value, name=name)


def merge(op, outputs, arm):
    """Puts `arm(builder, uses_cache)` under an If, as optimum merges two decoders."""
    arms = {}
    for name, uses_cache in [("then_branch", True), ("else_branch", False)]:
        inner = Builder(name, op.stored)
        names = {name + output: kind for output, kind in outputs.items()}
        name_outputs(inner, arm(inner, uses_cache), names)
        arms[name] = inner.graph({}, names, stored=False)
    op.nodes.append(helper.make_node("If", ["use_cache_branch"], list(outputs), **arms))
    return {"use_cache_branch": (TensorProto.BOOL, [1])}


def grouped_decoder(op, weights):
    """As ONNX Runtime GenAI builds it: GroupQueryAttention, and a cache of an open width."""
    x = op("Gather", op.weight("table", weights["table"]), "input_ids")
    q, k, v = (op("MatMul", x, op.weight(name, weights[name])) for name in "qkv")
    ends = op("Sub", op("ReduceSum", "attention_mask", [1], keepdims=0), 1)
    lengths = [op("Cast", y, to=TensorProto.INT32) for y in (ends, op.length("attention_mask", 1))]
    angles = np.arange(POSITIONS)[:, None] * 100.0 ** (-np.arange(8) / 8)
    tables = [op.weight(f"{f.__name__}_cache", f(angles).astype("f")) for f in (np.cos, np.sin)]
    past = ["past_key_values.0.key", "past_key_values.0.value"]
    op.nodes.append(
        helper.make_node(
            "GroupQueryAttention",
            [q, k, v, *past, *lengths, *tables],
            ["attended", "present.0.key", "present.0.value"],
            domain="com.microsoft",
            num_heads=1,
            kv_num_heads=1,
            do_rotary=1,
        )
    )
    head = op.weight("head", weights["table"].T)
    op("MatMul", op("Add", x, "attended"), head, name="logits")
    return {name: floats("n", 1, "past", "kv_cache_dim") for name in past}


FORMS = ["plain", "fixed", "cached", "merged", "grouped"]


def causal_model(form="cached", path="model.onnx", *, before=(), template=TEMPLATE):
    """Writes a model with its tokeniser. All forms but "grouped" give the same scores."""
    op, weights, folder = Builder(), random_weights(), Path(path).parent
    inputs = {"input_ids": (IDS, [1, 24] if form == "fixed" else ["n", "t"])}
    outputs = LOGITS | cache_types("present.0.", "key", "value")
    past = "past_key_values.0."
    if form == "grouped":
        inputs |= {"attention_mask": (IDS, ["n", "all"])} | grouped_decoder(op, weights)
        config = {"model": {"context_length": POSITIONS, "decoder": {"head_size": WIDTH}}}
        (folder / "genai_config.json").write_text(json.dumps(config))
    elif form == "cached":
        inputs |= {"attention_mask": (IDS, ["n", "all"]), "position_ids": (IDS, ["n", "t"])}
        inputs |= cache_types(past, "key", "value")
        name_outputs(op, decoder_nodes(op, weights, past=past, masked=True), outputs)
    elif form == "merged":
        inputs |= cache_types(past, "key", "value")
        inputs |= merge(
            op, outputs, lambda o, cached: decoder_nodes(o, weights, past=cached * past)
        )
    else:
        outputs = {"logits": floats(None, None, VOCABULARY)}
        name_outputs(op, decoder_nodes(op, weights, causal=form != "masked"), outputs)
    write_tokenizer(folder, before, template=template)
    return op.save(path, inputs, outputs)


def encoder_decoder(folder="model", *, sound=False, files=("", "_with_past", "merged")):
    """A folder as optimum writes it for T5, or for Whisper. Each file has its own names."""
    folder, weights = Path(folder), random_weights()
    folder.mkdir(parents=True)
    op = Builder()
    if sound:
        inputs = {"input_features": floats("n", WIDTH, 100)}
        x = op("Transpose", "input_features", perm=[0, 2, 1])
    else:
        inputs = dict.fromkeys(["input_ids", "attention_mask"], (IDS, ["n", "s"]))
        x = op("Gather", op.weight("embed", weights["table"]), "input_ids")
        kept = op("Unsqueeze", op("Cast", "attention_mask", to=TensorProto.FLOAT), [2])
        x = op("Mul", x, kept)
    op("Tanh", op("MatMul", x, op.weight("encode", weights["encode"])), name="last_hidden_state")
    op.save(folder / "encoder_model.onnx", inputs, {"last_hidden_state": floats("n", "s", WIDTH)})

    def arm(op, cached, suffix):
        keys = "past_key_values.0.encoder.key"
        if not cached:
            matrix = op.weight("cross" + suffix, weights["cross"].T if suffix else weights["cross"])
            matrix = op("Transpose", matrix) if suffix else matrix
            keys = op("Unsqueeze", op("MatMul", "encoder_hidden_states", matrix), [1])
        cross = keys, None if sound else as_mask(op, "encoder_attention_mask")
        past = cached * "past_key_values.0.decoder."
        values = decoder_nodes(op, weights, past=past, cross=cross, suffix=suffix)
        # The merged file gives an empty array for the encoder's keys once they are cached.
        return *values, op.constant(np.zeros((0, 1, 1, WIDTH), "f")) if cached else keys

    names = ["decoder.key", "decoder.value", "encoder.key"]
    for kind in files:
        op = Builder()
        inputs = {"input_ids": (IDS, ["n", "t"])}
        inputs |= {} if sound else {"encoder_attention_mask": (IDS, ["n", "s"])}
        inputs |= {} if kind == "_with_past" else {"encoder_hidden_states": floats("n", "s", WIDTH)}
        inputs |= cache_types("past_key_values.0.", *names) if kind else {}
        outputs = LOGITS | cache_types("present.0.", *names[: 2 if kind == "_with_past" else 3])
        if kind == "merged":
            inputs |= merge(op, outputs, lambda inner, cached: arm(inner, cached, "_merged_0"))
        else:
            name_outputs(op, arm(op, bool(kind), kind), outputs)
        name = "decoder_model_merged.onnx" if kind == "merged" else f"decoder{kind}_model.onnx"
        op.save(folder / name, inputs, outputs)

    write_tokenizer(folder, after=[END])
    config = {"decoder_start_token_id": START, "eos_token_id": END}
    if sound:
        config |= {"lang_to_id": {"<|en|>": ENGLISH, "<|de|>": GERMAN}}
        config |= {"task_to_id": {"transcribe": SAY}, "no_timestamps_token_id": PLAIN}
        features = {"feature_extractor_type": "WhisperFeatureExtractor", "feature_size": WIDTH}
        features |= {"chunk_length": 1, "hop_length": 160, "n_fft": 400, "sampling_rate": 16000}
        (folder / "preprocessor_config.json").write_text(json.dumps(features))
    (folder / "generation_config.json").write_text(json.dumps(config))
    (folder / "config.json").write_text(json.dumps({"max_target_positions": POSITIONS}))
    return folder


class Reference:
    """ONNX Runtime on a decoder, for one row of tokens and with no cache."""

    def __init__(self, path, head_size=WIDTH):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(path, options)
        self.head_size = head_size

    def run(self, ids, **more):
        width = {x.name: x.shape[-1] for x in self.session.get_inputs()}["input_ids"]
        padding = [0] * (width - len(ids)) if isinstance(width, int) else []
        feeds = {
            "input_ids": np.array([[*ids, *padding]]),
            "attention_mask": np.ones((1, len(ids)), int),
            "position_ids": np.arange(len(ids))[None],
            "use_cache_branch": np.array([False]),
        }
        for x in self.session.get_inputs():
            if x.name.startswith("past"):
                dtype = "e" if "16" in x.type else "f"
                feeds[x.name] = np.zeros((1, x.shape[1], 0, self.head_size), dtype)
        feeds |= more
        return self.session.run(None, {x.name: feeds[x.name] for x in self.session.get_inputs()})

    def losses(self, ids, **more):
        """The loss of each token but the first."""
        logits = self.run(ids[:-1], **more)[0][0, : len(ids) - 1].astype("f")
        logits -= logits.max(-1, keepdims=True)
        return np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(logits)), ids[1:]]

    def greedy(self, ids, count, ends=(END,), **more):
        new = []
        while len(new) < count:
            token = int(self.run([*ids, *new], **more)[0][0, len(ids) + len(new) - 1].argmax())
            if token in ends:
                break
            new.append(token)
        return new


def encoded_by(folder, ids):
    """The feeds that a decoder gets from the encoder of text in `folder`."""
    [states] = Reference(Path(folder, "encoder_model.onnx")).run(ids)
    return {"encoder_hidden_states": states, "encoder_attention_mask": np.ones((1, len(ids)), int)}


def text_of(ids):
    return bytes(token for token in ids if token < 256).decode(errors="replace")


def write_rows(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_tones(words):
    """Writes a sound for each word, and gives the rows of their table."""
    for index, word in enumerate(words):
        with wave.open(f"{index}.wav", "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            tone = np.sin(np.arange(16000) * 0.1 * 4**index)
            file.writeframes((tone * 9000).astype("<i2").tobytes())
        yield {"file": f"{index}.wav", "sentence": word}
