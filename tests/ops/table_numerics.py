"""Linear algebra, Fourier transforms, special functions, searches and random draws."""

import math

import numpy as np
from cases import Case, between, integers, op, positives, reals
from pullback.random import Generator

import pullback as pb
from pullback import linalg

KEY = np.array([0x0123456789ABCDEF, 7], np.uint64)
gamma = np.vectorize(math.gamma)


def dominant(*shape):
    """Matrices that are far from singular, even in half precision."""
    return reals(*shape) / 2 + 4 * np.eye(*shape[-2:]) * np.arange(1, shape[-1] + 1)


def eliminate(a):
    """Gauss's elimination of a matrix that needs no pivoting."""
    a = a.copy()
    for k in range(len(a)):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a, np.arange(len(a))


def unsigned(parts):
    """Each vector's sign is a free choice, which squares leave out."""
    return [part * part for part in parts]


def eigenvalues(a):
    return [pb.sort(part) for part in pb.unstack(linalg.eig(a)[0], -1)]


def pairs(z):
    return np.stack([z.real, z.imag], -1)


def hurwitz(s, q):
    """A long sum, and its tail by Euler and Maclaurin."""
    last = q + 3000
    tail = last ** (1 - s) / (s - 1) + last**-s / 2 + s * last ** (-s - 1) / 12
    return ((q + np.arange(3000)[:, None]) ** -s).sum(0) + tail


def lower_gamma(a, x):
    terms = np.cumprod(x / (a + np.arange(1, 200)[:, None]), 0)
    return x**a * np.exp(-x) / gamma(a + 1) * (1 + terms.sum(0))


def incomplete_beta(a, b, x):
    k = np.arange(400)[:, None]
    terms = np.cumprod((a + b + k) / (a + 1 + k) * x, 0)
    return x**a * (1 - x) ** b * gamma(a + b) / gamma(a + 1) / gamma(b) * (1 + terms.sum(0))


def invert(rising, y, low, high):
    for _ in range(70):
        middle = np.broadcast_to((low + high) / 2, y.shape)
        below = rising(middle) < y
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return middle


def philox(key, count):
    """`count` numbers in [0, 1) by Philox 4x32 with 10 rounds, from its authors' paper."""
    mask, numbers = 2**32 - 1, []
    seed, stream = map(int, key)
    for position in range(count // 2):
        a, b, c, d = position, 0, stream & mask, stream >> 32
        first, second = seed & mask, seed >> 32
        for _ in range(10):
            left, right = 0xD2511F53 * a, 0xCD9E8D57 * c
            a, b, c, d = (
                (right >> 32) ^ b ^ first,
                right & mask,
                (left >> 32) ^ d ^ second,
                left & mask,
            )
            first, second = (first + 0x9E3779B9) & mask, (second + 0xBB67AE85) & mask
        numbers += [(a | b << 32) >> 11, (c | d << 32) >> 11]
    return np.array(numbers) / 2**53


def box_muller(key):
    first, second = philox(key, 6).reshape(-1, 2).T
    return pairs(np.sqrt(-2 * np.log(1 - first)) * np.exp(2j * np.pi * second)).ravel()


def rounded_mean(name, *parameters):
    return lambda key: pb.round(
        getattr(Generator.from_key(key), name)([4000], *parameters, "float64").mean()
    )


CASES = [
    Case("det", linalg.det, np.linalg.det, reals(2, 3, 3), backward="cofactors"),
    Case("slogdet", linalg.slogdet, np.linalg.slogdet, dominant(2, 3, 3)),
    Case("solve", linalg.solve, np.linalg.solve, dominant(2, 3, 3), reals(3, 2)),
    Case(
        "solve_triangular",
        linalg.solve_triangular,
        lambda a, b: np.linalg.solve(np.tril(a), b),
        dominant(3, 3),
        reals(3, 2),
    ),
    Case("pinv", linalg.pinv, np.linalg.pinv, dominant(3, 2)),
    Case("cholesky", linalg.cholesky, np.linalg.cholesky, dominant(2, 3, 3)),
    Case("lu", linalg.lu, eliminate, dominant(3, 3)),
    Case("qr", linalg.qr, np.linalg.qr, dominant(4, 3)),
    Case(
        "svd",
        lambda a: unsigned(linalg.svd(a)),
        lambda a: unsigned(np.linalg.svd(a, False)),
        dominant(3, 2) / 4,
    ),
    Case(
        "eigh",
        lambda a: unsigned(linalg.eigh(a)),
        lambda a: unsigned(np.linalg.eigh(a)),
        dominant(3, 3) / 4,
    ),
    Case(
        "eig",
        eigenvalues,
        lambda a: [np.sort(part) for part in pairs(np.linalg.eigvals(a)).T],
        np.array([[0.2, -1, 0.3], [1.1, 0.4, 0], [0.1, 0.5, 2]]),
    ),
    Case("fourier", pb.fft.fft, lambda x: pairs(np.fft.fft(x @ [1, 1j])), reals(2, 5, 2)),
    Case("lgamma", pb.lgamma, np.vectorize(math.lgamma), positives(5)),
    Case("polygamma", lambda x: pb.polygamma(1, x), lambda x: hurwitz(2.0, x), positives(5)),
    Case("zeta", pb.zeta, hurwitz, between(2, 4, 5), between(1, 2, 5)),
    Case("igamma", pb.igamma, lower_gamma, positives(5), positives(5)),
    Case("igammac", pb.igammac, lambda a, x: 1 - lower_gamma(a, x), positives(5), positives(5)),
    Case(
        "gamma_quantile",
        op("gamma_quantile"),
        lambda a, p: invert(lambda x: lower_gamma(a, x), p, 0, 20),
        positives(6),
        between(0, 1, 6),
    ),
    Case("betainc", pb.betainc, incomplete_beta, positives(5), positives(5), between(0.1, 0.8, 5)),
    Case(
        "erfinv",
        pb.erfinv,
        lambda y: invert(np.vectorize(math.erf), y, -3, 3),
        between(-0.9, 0.9, 5),
    ),
    Case(
        "top_indices",
        lambda x: pb.top_k(x, 2),
        lambda x: (-np.sort(-x)[:, :2], np.argsort(-x)[:, :2]),
        reals(3, 5),
    ),
    Case(
        "row_ranks",
        lambda x: pb.unique_all(x, 0),
        lambda x: np.unique(x, True, True, True, 0),
        integers(0, 2, 9, 2),
    ),
    Case(
        "bitcast",
        lambda x: pb.bitcast(x, "int16"),
        lambda x: x[..., None].view("int16"),
        integers(-(2**62), 2**62, 3),
    ),
    Case("checked", lambda x: op("checked", message="too large")(x, x < 9), lambda x: x, reals(3)),
    Case(
        "random_uniform",
        lambda key: Generator.from_key(key).uniform([6], dtype="float64"),
        lambda key: philox(key, 6),
        KEY,
    ),
    Case(
        "random_normal",
        lambda key: Generator.from_key(key).normal([6], dtype="float64"),
        box_muller,
        KEY,
    ),
    Case("random_poisson", rounded_mean("poisson", 17), lambda _: np.float64(17), KEY),
    Case("random_binomial", rounded_mean("binomial", 40, 0.25), lambda _: np.float64(10), KEY),
]

ELSEWHERE = {"random_key": "ops/test_random.py::test_nodes_draw_anew_and_are_not_merged"}
