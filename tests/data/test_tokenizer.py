"""Tokenisers against the `tokenizers` package, which also trains the small ones used here."""

import base64
import functools
import json
import struct
import time

import pytest
from pullback._core import _internal
from tokenizer_checks import assert_agrees, texts
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

import pullback

CORPUS = list(texts(150, seed=5))
SPECIAL = ["<unk>", "<s>", "</s>"]
LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN = LLAMA_3.replace("{1,3}", "")
BLOOM = r" ?[^(\s|[.,!?…。、।])]+"
TEMPLATE = processors.TemplateProcessing(
    single="<s> $A", pair="<s> $A <s>:1 $B:1", special_tokens=[("<s>", 1)]
)


def trained(model, trainer, **parts):
    tokenizer = Tokenizer(model)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def training(kind, **options):
    return kind(vocab_size=1100, special_tokens=SPECIAL, show_progress=False, **options)


def byte_level(pattern=None, prefix=False, whole_words=False, **parts):
    steps = [pre_tokenizers.ByteLevel(add_prefix_space=prefix, use_regex=not pattern)]
    if pattern:
        steps.insert(0, pre_tokenizers.Split(Regex(pattern), "isolated"))
    return trained(
        models.BPE(ignore_merges=whole_words),
        training(trainers.BpeTrainer, initial_alphabet=pre_tokenizers.ByteLevel.alphabet()),
        pre_tokenizer=pre_tokenizers.Sequence(steps),
        decoder=decoders.ByteLevel(),
        **parts,
    )


def with_bytes(tokenizer):
    """As SentencePiece's models are converted for Llama, Mistral and Gemma."""
    file = json.loads(tokenizer.to_str())
    model = file["model"]
    model["byte_fallback"] = True
    for token in (f"<0x{byte:02X}>" for byte in range(256)):
        if model["type"] == "BPE":
            model["vocab"].setdefault(token, len(model["vocab"]))
        else:
            model["vocab"].append([token, -99])
    tokenizer = Tokenizer.from_str(json.dumps(file))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return tokenizer


def sentence_piece(**parts):
    model = models.BPE(unk_token="<unk>", fuse_unk=True)
    trainer = training(trainers.BpeTrainer, limit_alphabet=150, max_token_length=12)
    return with_bytes(trained(model, trainer, post_processor=TEMPLATE, **parts))


def charsmap(table):
    """SentencePiece's table of replacements, with a block of the double array for each node."""
    units, replacements = [0] * 256, b""

    def add(place, label, keys):
        nonlocal replacements
        block = len(units)
        units.extend([0] * 256)
        units[place] = (place ^ block) << 10 | (b"" in keys) << 8 | label
        if b"" in keys:
            units[block] = 1 << 31 | len(replacements)
            replacements += keys[b""].encode() + b"\0"
        for byte in {key[0] for key in keys if key}:
            add(block ^ byte, byte, {k[1:]: v for k, v in keys.items() if k[:1] == bytes([byte])})

    add(0, 0, {key.encode(): value for key, value in table.items()})
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + replacements


CHARSMAP = charsmap({"e\u0301": "é", "ﬁ": "fi", "\xad": "", "\n": " ", "\r": " ", "ｶ": "カ"})


@functools.cache
def unigram():
    return trained(
        models.Unigram(),
        training(trainers.UnigramTrainer, unk_token="<unk>"),
        normalizer=normalizers.Sequence(
            [normalizers.Precompiled(CHARSMAP), normalizers.Replace(Regex(" {2,}"), " ")]
        ),
        pre_tokenizer=pre_tokenizers.Metaspace(),
        decoder=decoders.Metaspace(),
    )


def word_piece():
    return trained(
        models.WordPiece(unk_token="<unk>", max_input_chars_per_word=20),
        training(trainers.WordPieceTrainer),
        normalizer=normalizers.BertNormalizer(),
        pre_tokenizer=pre_tokenizers.BertPreTokenizer(),
        post_processor=processors.BertProcessing(("</s>", 2), ("<s>", 1)),
        decoder=decoders.WordPiece(),
    )


FAMILIES = {
    "gpt-2": lambda: byte_level(post_processor=processors.ByteLevel()),
    "roberta": lambda: byte_level(
        prefix=True, post_processor=processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
    ),
    "llama 3": lambda: byte_level(
        LLAMA_3,
        whole_words=True,
        post_processor=processors.Sequence([processors.ByteLevel(), TEMPLATE]),
    ),
    "qwen": lambda: byte_level(QWEN, normalizer=normalizers.NFC()),
    "llama 2": lambda: sentence_piece(
        normalizer=normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    ),
    "mistral": lambda: sentence_piece(
        pre_tokenizer=pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    ),
    "gemma": lambda: sentence_piece(
        normalizer=normalizers.Replace(" ", "▁"),
        pre_tokenizer=pre_tokenizers.Split(" ", "merged_with_previous"),
    ),
    "word endings": lambda: trained(
        models.BPE(unk_token="<unk>", end_of_word_suffix="</w>"),
        training(trainers.BpeTrainer, end_of_word_suffix="</w>"),
        pre_tokenizer=pre_tokenizers.Whitespace(),
        decoder=decoders.BPEDecoder(),
    ),
    "continued words": lambda: trained(
        models.BPE(continuing_subword_prefix="##"),
        training(trainers.BpeTrainer, continuing_subword_prefix="##"),
        pre_tokenizer=pre_tokenizers.WhitespaceSplit(),
    ),
    "t5": unigram,
    "unigram with bytes": lambda: with_bytes(unigram()),
    "bert": word_piece,
    "whole words": lambda: trained(
        models.WordLevel(unk_token="<unk>"),
        training(trainers.WordLevelTrainer),
        pre_tokenizer=pre_tokenizers.Whitespace(),
        decoder=decoders.CTC(pad_token="a", word_delimiter_token="of"),
    ),
}


@functools.cache
def family(name):
    return FAMILIES[name]().to_str()


def changed(name, **parts):
    return json.dumps(json.loads(family(name)) | parts)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_agrees_and_so_do_its_added_tokens(name):
    tokenizer = Tokenizer.from_str(family(name))
    tokenizer.add_tokens(
        [
            AddedToken("<m>", lstrip=True, special=True),
            AddedToken("<m>x", rstrip=True, normalized=False),
            AddedToken("ing", single_word=True, normalized=False),
            AddedToken("Flangé", normalized=True),
            AddedToken("New York", normalized=True, single_word=True, lstrip=True, rstrip=True),
        ]
    )
    assert_agrees(tokenizer.to_str(), 120)


NORMALISERS = [
    *(getattr(normalizers, name)() for name in ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "Nmt"]),
    normalizers.StripAccents(),
    normalizers.ByteLevel(),
    normalizers.Strip(),
    normalizers.Strip(left=False),
    normalizers.Replace(Regex(r"\s+"), " "),
    normalizers.Replace(Regex(r"^\w|[\w]$|\u00e9"), "<>"),
    normalizers.BertNormalizer(lowercase=False),
    normalizers.BertNormalizer(clean_text=False, handle_chinese_chars=False, strip_accents=False),
]
BEHAVIOURS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
PRE_TOKENISERS = [
    *(pre_tokenizers.Punctuation(behaviour) for behaviour in BEHAVIOURS),
    *(pre_tokenizers.Split(Regex("[ aeo]"), how, invert=True) for how in BEHAVIOURS),
    pre_tokenizers.Split(Regex(BLOOM), "isolated"),
    pre_tokenizers.Split(Regex(r"(?=\p{Lu})"), "isolated"),
    pre_tokenizers.Digits(individual_digits=True),
    pre_tokenizers.Digits(individual_digits=False),
    pre_tokenizers.CharDelimiterSplit("e"),
    pre_tokenizers.Metaspace(prepend_scheme="never"),
    pre_tokenizers.Whitespace(),
]


@pytest.mark.parametrize("part", NORMALISERS + PRE_TOKENISERS, ids=lambda part: str(part)[:60])
def test_each_step_agrees(part):
    tokenizer = Tokenizer.from_str(family("gpt-2"))
    # These tokens show every byte, and where each word starts.
    steps = [
        pre_tokenizers.Metaspace(split=False),
        pre_tokenizers.ByteLevel(False, use_regex=False),
    ]
    if isinstance(part, normalizers.Normalizer):
        tokenizer.normalizer, steps = part, steps[1:]
    else:
        steps.insert(0, part)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    assert_agrees(tokenizer.to_str(), 60)


def test_truncation_on_the_left_agrees():
    theirs = Tokenizer.from_str(family("bert"))
    theirs.enable_truncation(9, direction="left")
    ours = _internal.Tokenizer(theirs.to_str())
    for text in CORPUS[:30]:
        assert ours.encode([text], max_tokens=9)["ids"] == theirs.encode(text).ids


@pytest.mark.parametrize("name", ["bert", "roberta", "gpt-2", "t5", "mistral"])
def test_words_get_the_tokens_that_they_have_after_a_space(name):
    ours, theirs = _internal.Tokenizer(family(name)), Tokenizer.from_str(family(name))
    if name == "gpt-2":
        theirs.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    for words in (text.split() for text in CORPUS[:40]):
        got, want = ours.encode(words, words=True), theirs.encode(words, is_pretokenized=True)
        assert got["ids"] == want.ids
        assert [None if i < 0 else i for i, _, _ in got["origins"]] == want.word_ids


@pytest.mark.parametrize("name", ["bert", "gpt-2", "llama 2"])
def test_each_token_knows_its_place_in_the_text(name):
    theirs = Tokenizer.from_str(family(name))
    theirs.post_processor = None
    ours = _internal.Tokenizer(theirs.to_str())
    text = "Hello  WORLD, naïve </s>Café 日本語 😀!"
    got = [text.encode()[begin:end].decode() for _, begin, end in ours.encode([text])["origins"]]
    assert got == [text[begin:end] for begin, end in theirs.encode(text).offsets]


@pytest.mark.parametrize("name", ["gpt-2", "llama 2", "t5", "bert"])
def test_a_stream_goes_on_from_its_context_with_whole_characters(name):
    tokenizer = _internal.Tokenizer(family(name))
    ids = tokenizer.encode(["the of and 😀 hello 日本語 𐍈 in"], special=False)["ids"]
    parts = tokenizer.stream(ids[2:], context=ids[:2])
    assert tokenizer.decode(ids[:2]) + "".join(parts) == tokenizer.decode(ids)
    assert "\ufffd" not in "".join(parts)
    assert parts[-1] == ""


@pytest.mark.parametrize("name", ["llama 3", "qwen", "llama 2", "t5", "bert"])
@pytest.mark.parametrize("unit", ["the", " ", "\u0301\u0323"])
def test_one_long_word_costs_about_its_length(name, unit):
    tokenizer = _internal.Tokenizer(family(name))

    def seconds(count):
        start = time.process_time()
        tokenizer.encode([unit * count], max_tokens=8)
        return time.process_time() - start

    assert seconds(40_000) < 60 * seconds(2_000) + 0.05


def split(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}


def bpe(**members):
    return {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []} | members


DOUBLING = {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}
REFUSED = {
    "its model Chars is not supported": {"model": {"type": "Chars"}},
    "its normaliser Rot13 is not": {"normalizer": {"type": "Rot13"}},
    "its pre-tokeniser UnicodeScripts is not": {"pre_tokenizer": {"type": "UnicodeScripts"}},
    "its post-processor Other is not": {"post_processor": {"type": "Other"}},
    "its decoder Other is not": {"decoder": {"type": "Sequence", "decoders": [{"type": "Other"}]}},
    "its BPE has dropout": {"model": bpe(dropout=0.1)},
    'its merge "a b" needs a token': {"model": bpe(merges=["a b"])},
    "it has the id 4000000000": {"model": bpe(vocab={"a": 4_000_000_000})},
    "has 2000 bytes, and the limit is 1024": {"model": bpe(vocab={"a" * 2000: 0})},
    "needs the tokeniser's unknown token": {"model": bpe(unk_token="?", vocab={"b": 0})},
    "its unk_id 5 is not": {"model": {"type": "Unigram", "unk_id": 5, "vocab": [["a", -1]]}},
    "cannot be read: missing closing parenthesis": {"pre_tokenizer": split("(a")},
    "cannot be matched: match limit": {
        "normalizer": DOUBLING | {"content": "a" * 40 + "c"},
        "pre_tokenizer": split("(a+)+$"),
    },
    "has &&, which is not supported": {"pre_tokenizer": split("[a-z&&b]")},
    "more than 32 times as long": {
        "normalizer": {"type": "Sequence", "normalizers": [DOUBLING] * 60}
    },
    "more than 64 normalizers": {
        "normalizer": {"type": "Sequence", "normalizers": [DOUBLING] * 65}
    },
    "precompiled_charsmap is damaged": {
        "normalizer": {
            "type": "Precompiled",
            "precompiled_charsmap": base64.b64encode(CHARSMAP[:2000]).decode(),
        }
    },
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_refused_is_named(message):
    with pytest.raises(pullback.Error, match=message):
        _internal.Tokenizer(changed("gpt-2", **REFUSED[message])).encode(["a"])
