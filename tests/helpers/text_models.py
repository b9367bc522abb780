"""Small models of text."""

import json
from pathlib import Path

import numpy as np
from language_models import write_rows
from onnx import TensorProto, helper
from tiny import save_model

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "##s", "!", "cafe"]


def encoder(width=6):
    """A model of text and its tokeniser. Its output is [batch, tokens, width]."""
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["e"]),
        helper.make_node("Cast", ["attention_mask"], ["m"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMax", ["m"], ["one"], keepdims=0),
        helper.make_node("Mul", ["e", "one"], ["f"]),
        helper.make_node("MatMul", ["f", "mix"], ["g"]),
        helper.make_node("Tanh", ["g"], ["states"]),
    ]
    table = np.random.default_rng(1).normal(size=(10, width)).astype("f")
    weights = {"table": table, "mix": np.eye(width, dtype="f")}
    inputs = dict.fromkeys(["input_ids", "attention_mask"], (TensorProto.INT64, ["n", "t"]))
    flags = {"clean_text": True, "handle_chinese_chars": True, "lowercase": True}
    pieces = {
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 99,
    }
    tokenizer = {
        "normalizer": {"type": "BertNormalizer", **flags},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {
            "type": "WordPiece",
            "vocab": {word: i for i, word in enumerate(WORDS)},
            **pieces,
        },
    }
    Path("tokenizer.json").write_text(json.dumps(tokenizer))
    return save_model("encoder.onnx", nodes, inputs, {"states": ["n", "t", width]}, weights)


NAMES = [f"{first}{last}" for first in "abcdef" for last in "xyzw"]


def word_piece_file():
    """A tokeniser in which "ax" is "a" and "##x", and "the" is one token."""
    flags = ["clean_text", "handle_chinese_chars", "lowercase"]
    tokens = [*WORDS[:4], "the", "of", *"abcdef", *(f"##{letter}" for letter in "xyzw")]
    Path("tokenizer.json").write_text(
        json.dumps(
            {
                "pre_tokenizer": {"type": "BertPreTokenizer"},
                "normalizer": {"type": "BertNormalizer", **dict.fromkeys(flags, True)},
                "post_processor": {"type": "BertProcessing", "cls": ["", 2], "sep": ["", 3]},
                "model": {
                    "vocab": {token: i for i, token in enumerate(tokens)},
                    "unk_token": "[UNK]",
                    "continuing_subword_prefix": "##",
                    "max_input_chars_per_word": 99,
                },
            }
        )
    )


def transformer(*outputs, classes=1, shape=("n", "t"), path="model.onnx"):
    """One layer of attention, with its tokeniser and some of the outputs of optimum's exports.

    "token_logits" and "logits" have `classes` scores for each token and for the first one.
    """
    word_piece_file()
    rng, width = np.random.default_rng(0), 24
    shapes = {"words": (16, width), "types": (2, width), "w": (width, classes), "b": (classes,)}
    shapes |= dict.fromkeys(["wq", "wv", "w1", "w2"], (width, width))
    weights = {name: rng.normal(0, 0.3, size).astype("f") for name, size in shapes.items()}
    weights |= {"gain": np.ones(width, "f"), "one": np.array([1]), "two": np.array([2])}
    weights |= {"zero": np.array(0)}
    steps = [
        ("Gather", "words input_ids", "e"),
        ("Gather", "types token_type_ids", "s"),
        ("Add", "e s", "x"),
        ("Cast", "attention_mask", "m", {"to": TensorProto.FLOAT}),
        ("Log", "m", "log_m"),
        ("Unsqueeze", "log_m one", "bias"),
        ("MatMul", "x wq", "q"),
        ("Transpose", "x", "k", {"perm": [0, 2, 1]}),
        ("MatMul", "q k", "qk"),
        ("Add", "qk bias", "masked"),
        ("Softmax", "masked", "p"),
        ("MatMul", "x wv", "v"),
        ("MatMul", "p v", "mixed"),
        ("Add", "x mixed", "y"),
        ("MatMul", "y w1", "u"),
        ("Tanh", "u", "h"),
        ("MatMul", "h w2", "g"),
        ("Add", "y g", "z"),
        ("LayerNormalization", "z gain", "last_hidden_state"),
        ("Unsqueeze", "m two", "column"),
        ("Mul", "last_hidden_state column", "kept"),
        ("ReduceSum", "kept one", "total", {"keepdims": 0}),
        ("ReduceSum", "column one", "count", {"keepdims": 0}),
        ("Div", "total count", "sentence_embedding"),
        ("Identity", "sentence_embedding", "vector"),
        ("MatMul", "last_hidden_state w", "each"),
        ("Add", "each b", "token_logits"),
        ("Gather", "last_hidden_state zero", "first", {"axis": 1}),
        ("Gemm", "first w b", "logits"),
    ]
    needed, nodes = set(outputs), []
    for op, operands, result, *attributes in reversed(steps):
        if result in needed:
            needed |= set(operands.split())
            nodes.insert(0, helper.make_node(op, operands.split(), [result], **dict(*attributes)))
    types = {"last_hidden_state": [*shape, width], "token_logits": [*shape, classes]}
    types |= {"logits": [shape[0], classes]}
    names = ["input_ids", "attention_mask", "token_type_ids"]
    return save_model(
        path,
        nodes,
        dict.fromkeys(names, (TensorProto.INT64, list(shape))),
        {name: types.get(name, [shape[0], width]) for name in outputs},
        {name: weight for name, weight in weights.items() if name in needed},
    )


def write_columns(path, **columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return write_rows(path, rows)
