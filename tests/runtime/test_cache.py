"""A cache that is fed back grows in place, and no array that a run returned ever changes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pullback._core import _internal

import pullback as pb

rng = np.random.default_rng(0)


def entries(length, batch=2, dtype="float32"):
    return rng.integers(100, size=(batch, 3, length, 4)).astype(dtype)


def appender(dtype="float32", axis=2, **options):
    graph = pb.Graph()
    past, new = (graph.placeholder(name, dtype, [None] * 4) for name in ("past", "new"))
    graph.set_outputs([pb.concatenate([past, new], axis)])
    session = pb.Session(graph, threads=1, **options)
    return lambda past, new: session.run({"past": past, "new": new})[0]


def growing(append):
    return append(append(entries(20), entries(1)), entries(1))


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize("first", [0, 30])
def test_copies_are_linear_in_the_length_and_earlier_results_stay(first, dtype, optimize):
    append, whole = appender(dtype, optimize=optimize), entries(600, dtype=dtype)
    caches = [whole[:, :, :first]]
    before = _internal.counters()["copied_elements"]
    for i in range(first, 600):
        caches.append(append(caches[-1], whole[:, :, i : i + 1]))
    assert _internal.counters()["copied_elements"] - before < 7 * whole.size
    for length, cache in enumerate(caches, first):
        np.testing.assert_array_equal(cache, whole[:, :, :length], strict=True)


def test_only_what_shares_memory_is_read_only():
    append = appender()
    first = append(entries(20), entries(1))
    assert first.flags.writeable
    assert first.flags.c_contiguous
    second = append(first, entries(1))
    third = append(second, entries(1))
    assert not np.shares_memory(first, second)
    assert np.shares_memory(second, third)
    for cache in (second, third):
        with pytest.raises(ValueError, match="read-only"):
            cache[...] = 0
    assert append(third.copy(), entries(1)).flags.writeable


VIEWS = {
    "the same past again": lambda x: x,
    "rolled back": lambda x: x[:, :, :-2],
    "a window": lambda x: x[:, :, 1:],
    "one example": lambda x: x[:1],
    "reversed examples": lambda x: x[::-1],
    "the first example twice": lambda x: np.broadcast_to(x[:1], x.shape),
    "every other position": lambda x: x[:, :, ::2],
}


@pytest.mark.parametrize("extended", [False, True])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_branches_do_not_disturb_each_other(view, extended):
    append = appender()
    past = growing(append)
    held = [past, append(past, entries(2))] if extended else [past]
    copies = [x.copy() for x in held]
    new = entries(3, batch=len(view(past)))
    np.testing.assert_array_equal(append(view(past), new), np.concatenate([view(past), new], 2))
    for x, copy in zip(held, copies, strict=True):
        np.testing.assert_array_equal(x, copy)


def test_a_cache_may_be_extended_along_another_axis():
    past = growing(appender())
    np.testing.assert_array_equal(appender(axis=1)(past, past), np.concatenate([past, past], 1))


def test_threads_may_extend_one_past():
    append = appender()
    with ThreadPoolExecutor(4) as pool:
        for _ in range(50):
            past, news = growing(append), [entries(1) for _ in range(4)]
            results = list(pool.map(append, [past] * 4, news))
            assert sum(np.shares_memory(past, result) for result in results) == 1
            for new, result in zip(news, results, strict=True):
                np.testing.assert_array_equal(result, np.concatenate([past, new], 2))


def test_a_cache_that_is_only_passed_on_is_not_overwritten():
    graph = pb.Graph()
    x = graph.placeholder("x", "float32", [None] * 4)
    graph.set_outputs([x, x * 2])
    append = appender()
    for cache in (append(entries(5), entries(1)), growing(append)):
        copy = cache.copy()
        same, doubled = pb.Session(graph).run({"x": cache})
        assert not (same.flags.writeable and np.shares_memory(same, cache))
        np.testing.assert_array_equal([cache, same, doubled], [copy, copy, copy * 2])
