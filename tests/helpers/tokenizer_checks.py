"""Seeded Unicode text, and comparisons with the `tokenizers` package on it."""

import random
import unicodedata

import tokenizers
from pullback._core import _internal

SAMPLE = """
the of and a to in is tokenisation unaffable Hello WORLD don't it's we'LL I'm they're 1 42 2024
3.14159 1,000,000 e-mail a@b.org C++ foo_bar() ### ... ?! <0x41>
naïve Café Ångström İstanbul ǅ Straße ΟΔΟΣ Привет мир שלום مرحبا हिन्दी ไทย 한국어 日本語 中文字
ｆｕｌｌ ﬁn ½ ² Ⅳ ① ⓐ ™ ﷺ € “so” — ▁ Ġ 😀 👍🏽 👨‍👩‍👧 🇫🇷
e\u0301 a\u0323\u0307 q\u0307\u0323 \u1112\u1161\u11ab \u0b47\u0b3e ｶﾞ
"""  # noqa: RUF001
WORDS = SAMPLE.split()
GAPS = [" "] * 12 + ["", "", "  ", "   ", "\t", "\n", "\r\n", "\n\n ", " \n", "\xa0", "\u3000"]
GAPS += ["\u2028", "\u200b", "\u180e", "\xad", "\x00", "\x07", "\x85", "\ufeff", "\ufffd"]
# Each library has tables of its own version of Unicode. These have kept their class since 3.2.
CHARACTERS = [
    c
    for c in map(chr, [*range(0x3400), *range(0xF900, 0x10000), *range(0x1D400, 0x1D800)])
    if unicodedata.ucd_3_2_0.category(c) == unicodedata.category(c) != "Cn"
]


def texts(count, seed=0, extra=()):
    draw = random.Random(seed)

    def word():
        kind = draw.random()
        if kind < 0.1 and extra:
            return draw.choice(extra)
        if kind < 0.25:
            return "".join(draw.choices(CHARACTERS, k=draw.randint(1, 3)))
        return draw.choice(WORDS) * draw.choice([1] * 9 + [5])

    for _ in range(count):
        parts = [part for _ in range(draw.randint(0, 10)) for part in (draw.choice(GAPS), word())]
        yield "".join(parts[draw.randint(0, 1) :]) + draw.choice(["", "", draw.choice(GAPS)])


def assert_agrees(description, count):
    """On ids, types, truncation and decoding, for the text of a tokenizer.json."""
    ours = _internal.Tokenizer(description)
    theirs = tokenizers.Tokenizer.from_str(description)
    theirs.no_padding()
    theirs.no_truncation()
    added = [token.content for token in theirs.get_added_tokens_decoder().values()]
    samples = list(texts(count, extra=added + [token.upper() for token in added[-3:]]))
    draw = random.Random(1)
    some_ids = range(theirs.get_vocab_size() + 2)
    for text in samples:
        special = draw.random() < 0.7
        want = theirs.encode(text, add_special_tokens=special)
        got = ours.encode([text], special=special)
        assert (got["ids"], got["types"]) == (want.ids, want.type_ids), ascii(text)
        assert "".join(ours.stream(want.ids)) == theirs.decode(want.ids), ascii(text)
        for ids in want.ids, draw.choices(some_ids, k=8):
            assert ours.decode(ids, special) == theirs.decode(ids, special), ids
    for pair in zip(samples[::4], samples[1::4], strict=False):
        most = draw.randint(7, 60)
        for part in pair[:1], pair:
            theirs.no_truncation()
            whole = len(theirs.encode(*part))
            theirs.enable_truncation(most)
            want = theirs.encode(*part)
            got = ours.encode(part, max_tokens=most)
            assert (got["ids"], got["types"]) == (want.ids, want.type_ids), (ascii(part), most)
            assert got["truncated"] == (whole > most)
