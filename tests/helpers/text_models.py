"""A small model of text."""

import json
from pathlib import Path

import numpy as np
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
