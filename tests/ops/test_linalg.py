"""Products, factorisations, Fourier transforms and special functions."""

import math

import numpy as np
import pytest
from arrays import assert_close, assert_same, check_in_graph

import pullback as pb
from pullback import fft, linalg


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def positive(*shape):
    a = normal(*shape)
    return a @ a.mT + np.eye(shape[-1])


def pairs(z):
    return np.stack([z.real, z.imag], -1)


def complex_of(x):
    return np.asarray(x) @ [1, 1j]


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk->ik", [(2, 3), (3, 4)]),
        ("bij, bjk -> kbi", [(2, 3, 4), (2, 4, 5)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("iii->i", [(2, 2, 2)]),
        ("ba", [(2, 3)]),
        ("aB,B", [(2, 3), (3,)]),
        ("i,j", [(2,), (3,)]),
        (",ij->", [(), (2, 3)]),
        ("...ij,...jk", [(3, 1, 2, 3), (4, 3, 2)]),
        ("i...i", [(2, 3, 2)]),
        ("ijk,kjl,lm->mi", [(2, 3, 4), (4, 3, 2), (2, 5)]),
        ("ij,ij,ij->j", [(2, 3), (1, 3), (2, 1)]),
        ("ij,jk", [(2, 1), (3, 4)]),
        ("ijk,jk->i", [(2, 0, 3), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    assert_close(pb.einsum(equation, *operands), np.einsum(equation, *operands))
    check_in_graph(lambda *xs: pb.einsum(equation, *xs), *operands, order=1)


CASES = {
    "det": (linalg.det, np.linalg.det, normal(2, 3, 3)),
    "slogdet": (linalg.slogdet, np.linalg.slogdet, normal(4, 3, 3)),
    "inv": (linalg.inv, np.linalg.inv, normal(2, 3, 3)),
    "pinv_tall": (linalg.pinv, np.linalg.pinv, normal(2, 4, 2)),
    "pinv_wide": (linalg.pinv, np.linalg.pinv, normal(2, 4)),
    "pinv_identity": (linalg.pinv, np.linalg.pinv, np.eye(3)),
    "solve": (linalg.solve, np.linalg.solve, normal(2, 1, 3, 3), normal(2, 3, 2)),
    "solve_vector": (linalg.solve, np.linalg.solve, normal(2, 3, 3), normal(3)),
    "solve_lower": (
        linalg.solve_triangular,
        lambda a, b: np.linalg.solve(np.tril(a), b),
        positive(3, 3),
        normal(3, 2),
    ),
    "solve_unit_upper": (
        lambda a, b: linalg.solve_triangular(a, b, lower=False, unit_diagonal=True),
        lambda a, b: np.linalg.solve(np.triu(a, 1) + np.eye(3), b),
        normal(3, 3),
        normal(2, 3, 2),
    ),
    "lstsq_tall": (linalg.lstsq, lambda a, b: np.linalg.lstsq(a, b)[0], normal(5, 3), normal(5, 2)),
    "lstsq_wide": (linalg.lstsq, lambda a, b: np.linalg.lstsq(a, b)[0], normal(2, 3), normal(2)),
    "cholesky": (linalg.cholesky, np.linalg.cholesky, np.tril(positive(2, 3, 3))),
    "qr_tall": (linalg.qr, np.linalg.qr, normal(2, 4, 3)),
    "qr_wide": (linalg.qr, np.linalg.qr, normal(2, 4)),
    "qr_complete": (
        lambda a: linalg.qr(a, complete=True),
        lambda a: np.linalg.qr(a, "complete"),
        normal(4, 2),
    ),
    "qr_complete_square": (
        lambda a: linalg.qr(a, complete=True),
        lambda a: np.linalg.qr(a, "complete"),
        normal(3, 3),
    ),
    "singular_values": (lambda a: linalg.svd(a)[1], np.linalg.svdvals, normal(2, 3, 4)),
    "eigenvalues": (lambda a: linalg.eigh(a)[0], np.linalg.eigvalsh, normal(2, 3, 3)),
    "norm": (linalg.norm, np.linalg.norm, normal(2, 3)),
    **{
        f"norm_{order}": (
            lambda x, p=order: linalg.norm(x, p, 1),
            lambda x, p=order: np.linalg.norm(x, p, 1),
            normal(2, 3),
        )
        for order in (0, 1, 2.5, -1, np.inf, -np.inf)
    },
    "tensordot": (
        lambda a, b: pb.tensordot(a, b, ([0, -1], [2, 0])),
        lambda a, b: np.tensordot(a, b, ([0, -1], [2, 0])),
        normal(2, 3, 4),
        normal(4, 1, 2),
    ),
    "tensordot_count": (pb.tensordot, np.tensordot, normal(2, 3, 4), normal(3, 4, 2)),
    "dot": (pb.dot, np.dot, normal(2, 3), normal(4, 3, 2)),
    "outer": (pb.outer, np.outer, normal(2, 2), normal(3)),
    "cross": (pb.cross, np.cross, normal(2, 3), normal(3)),
    "trace": (pb.trace, np.linalg.trace, normal(2, 3, 4)),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    ours, reference, *operands = CASES[name]
    assert_close(ours(*operands), reference(*operands))
    check_in_graph(ours, *operands)
    assert_close(ours(*(x.astype("float32") for x in operands)), reference(*operands), 1e-4)


@pytest.mark.parametrize("offset", [-4, -1, 0, 2, 5])
def test_diagonals_and_triangles(offset):
    x = normal(2, 3, 4)
    assert_same(pb.tril(x, offset), np.tril(x, offset))
    assert_same(pb.triu(x, offset), np.triu(x, offset))
    assert_same(pb.diagonal(x, offset), np.diagonal(x, offset, -2, -1))
    assert_same(pb.diag(x[0, 0], offset), np.diag(x[0, 0], offset))
    assert_same(pb.eye(3, 4, offset, "int8"), np.eye(3, 4, offset, "int8"))
    assert_same(pb.tri(3, 4, offset), np.tri(3, 4, offset, "float32"))
    assert_same(pb.set_diagonal(x, 7, offset), np.where(np.eye(3, 4, offset), 7, x))
    assert_same(pb.band_part(x, 1, offset), np.triu(x if offset < 0 else np.tril(x, offset), -1))


@pytest.mark.parametrize("complete", [False, True])
@pytest.mark.parametrize("shape", [(2, 3, 3), (4, 2), (2, 4), (40, 25), (0, 3)])
def test_svd(shape, complete):
    a = normal(*shape)
    u, s, vh = map(np.asarray, linalg.svd(a, complete=complete))
    assert [x.shape for x in (u, s, vh)] == [x.shape for x in np.linalg.svd(a, complete)]
    count = s.shape[-1]
    assert_close(u[..., :count] * s[..., None, :] @ vh[..., :count, :], a)
    for square in u.mT @ u, vh @ vh.mT:
        assert_close(square, np.broadcast_to(np.eye(square.shape[-1]), square.shape))
    if 0 < a.size < 20:
        check_in_graph(lambda x: [pb.square(part) for part in linalg.svd(x, complete=complete)], a)


def test_lu():
    a = normal(3, 4, 4)
    factors, rows = map(np.asarray, linalg.lu(a))
    assert_close(
        (np.tril(factors, -1) + np.eye(4)) @ np.triu(factors),
        np.take_along_axis(a, rows[..., None], 1),
    )
    assert abs(np.tril(factors, -1)).max() <= 1
    check_in_graph(linalg.lu, a)


def test_eigenvectors():
    a = positive(2, 3, 3)
    values, vectors = map(np.asarray, linalg.eigh(np.tril(a)))
    assert_close(vectors * values[:, None] @ vectors.mT, a)
    check_in_graph(lambda x: pb.square(linalg.eigh(x)[1]), a)

    a = normal(3, 4, 4)
    values, vectors = map(complex_of, linalg.eig(a))
    assert abs(values.imag).max() > 0.1
    assert_close(pairs(np.sort(values)), pairs(np.sort(np.linalg.eigvals(a))))
    assert_close(pairs(a @ vectors), pairs(vectors * values[:, None]))
    assert_close(np.linalg.norm(vectors, axis=1), np.ones((3, 4)))
    check_in_graph(linalg.eig, a[0])


@pytest.mark.parametrize(
    "a", [[[1, 2, 3], [2, 4, 6], [1, 0, 1]], [[0, 1], [0, 2]], np.ones((3, 3)), [[0]]]
)
def test_a_singular_determinant_has_a_gradient(a):
    check_in_graph(linalg.det, np.array(a, float), order=1)


def test_empty_and_non_finite_matrices():
    assert_same(linalg.det(np.zeros((2, 0, 0))), np.ones(2))
    assert linalg.inv(np.zeros((0, 3, 3))).shape == (0, 3, 3)
    assert_close(linalg.slogdet(np.zeros((2, 2))), (0, -np.inf))
    for function in linalg.svd, linalg.eigh, linalg.eig, linalg.qr:
        assert np.isnan(function(np.full((20, 20), np.nan))[0].numpy()).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.inv(np.ones((2, 2))), "singular"),
        (lambda: linalg.cholesky(-np.eye(2)), "not positive definite"),
        (lambda: linalg.det(np.ones((2, 3))), r"square matrices, not f64\[2,3\]"),
        (lambda: linalg.solve(np.eye(2), np.ones((3, 1))), "cannot solve"),
        (lambda: linalg.svd(np.ones(3)), "takes matrices"),
        (lambda: linalg.det(np.eye(2, dtype=int)), "does not take int64"),
        (lambda: pb.cross(np.ones(4), np.ones(4)), "length 3"),
        (lambda: pb.einsum("ij,jk", np.ones((2, 3))), "names 2 operands"),
        (lambda: pb.einsum("ijk,jk", np.ones((1, 2, 3)), np.ones((3, 2))), "broadcast"),
        (lambda: pb.einsum("ii", np.ones((2, 3))), "one length"),
        (lambda: pb.einsum("i->ii", np.ones(2)), "label 'i'"),
        (lambda: pb.einsum("i.j", np.ones((2, 2))), "not a list of letters"),
        (lambda: fft.fft(np.ones((4, 3))), "last axis of 2"),
        (lambda: fft.rfft(np.ones(4), 0), "positive length"),
    ],
)
def test_errors(call, message):
    with pytest.raises(pb.Error, match=message):
        call()


@pytest.mark.parametrize("length", [1, 2, 7, 12, 17, 64, 2 * 101, 10007])
def test_fourier_transforms(length):
    x = normal(length, 2, 2)
    z = complex_of(x)
    for size in None, length + 3, max(length - 1, 1):
        assert_close(fft.fft(x, size, 0), pairs(np.fft.fft(z, size, 0)))
        assert_close(fft.ifft(x, size, -2), pairs(np.fft.ifft(z, size, -2)))
        assert_close(fft.rfft(z.real.T, size), pairs(np.fft.rfft(z.real.T, size)))
        if size or length > 1:
            assert_close(fft.irfft(x, size, 0), np.fft.irfft(z, size, 0))


@pytest.mark.parametrize("function", [fft.fft, fft.ifft, fft.rfft, fft.irfft])
def test_fourier_gradients(function):
    check_in_graph(lambda x: pb.square(function(x, 5)), normal(2, 3, 2))


def integral(density, end):
    """Gauss's rule from 0 to `end`, in a variable that smooths a root at 0."""
    t, weights = np.polynomial.legendre.leggauss(100)
    t = (t[:, None] + 1) / 2
    return weights @ (density(end * t**8) * end * 4 * t**7)


def series(s, q):
    """A long sum, and its tail by Euler and Maclaurin."""
    last = q + 2000
    return (
        ((q + np.arange(2000)[:, None]) ** -s).sum(0)
        + last ** (1 - s) / (s - 1)
        + last**-s / 2
        + s * last ** (-s - 1) / 12
    )


A, B, X = np.array([0.6, 1, 2.5, 9]), np.array([3, 0.7, 1, 4.5]), np.array([0.1, 0.8, 0.45, 0.7])
GAMMA = np.vectorize(math.gamma)
SPECIAL = {
    "lgamma": (pb.lgamma, np.vectorize(math.lgamma), A - 1.2),
    "digamma": (pb.digamma, lambda x: np.log(GAMMA(x + 1e-5) / GAMMA(x - 1e-5)) / 2e-5, A - 1.3),
    "polygamma": (lambda x: pb.polygamma(2, x), lambda x: -2 * series(3.0, x), A),
    "zeta": (pb.zeta, series, A + 1, B),
    "igamma": (
        pb.igamma,
        lambda a, x: integral(lambda t: t ** (a - 1) * np.exp(-t), x) / GAMMA(a),
        A,
        3 * B,
    ),
    "igammac": (
        pb.igammac,
        lambda a, x: 1 - integral(lambda t: t ** (a - 1) * np.exp(-t), x) / GAMMA(a),
        A,
        B,
    ),
    "betainc": (
        pb.betainc,
        lambda a, b, x: (
            integral(lambda t: t ** (a - 1) * (1 - t) ** (b - 1), x)
            * GAMMA(a + b)
            / GAMMA(a)
            / GAMMA(b)
        ),
        A,
        B,
        X,
    ),
    "erfinv": (lambda x: pb.erfinv(pb.erf(x)), lambda x: x, np.array([-2, -0.3, 0, 0.7])),
}


@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions(name):
    ours, reference, *operands = SPECIAL[name]
    assert_close(ours(*operands), reference(*operands), 1e-8)
    assert_close(ours(*(x.astype("float32") for x in operands)), reference(*operands), 1e-5)
    check_in_graph(ours, *operands)


@pytest.mark.parametrize("a", [9_999, 10_000, 3_000_000])
def test_incomplete_gamma_of_a_large_shape_is_a_poisson_sum(a):
    x = a + np.array([-3, -0.001, 0, 2]) * a**0.5
    counts = np.arange(a - 15 * int(a**0.5), a + 15 * int(a**0.5))[:, None]
    masses = np.exp(np.cumsum(np.log(x / counts), 0))
    below = masses[counts[:, 0] < a].sum(0) / masses.sum(0)
    assert_close([pb.igammac(a, x), pb.igamma(a, x)], [below, 1 - below])


def test_special_functions_end_on_any_operands():
    x = np.array([np.nan, -np.inf, -1e300, -1e10 - 0.5, -1, 0, 1e-300, 0.5, 1, 1e10, 1e300, np.inf])
    for y in (
        pb.zeta(x[:, None], x),
        pb.polygamma(x[:, None], x),
        pb.igamma(x[:, None], x),
        pb.igammac(x[:, None], x),
        pb.betainc(x[:, None, None], x[:, None], x),
    ):
        assert np.isnan(y[0].numpy()).all()
    assert_same(
        pb.erfinv(np.array([-1, 1, 2, 1e-20])),
        np.array([-np.inf, np.inf, np.nan, 1e-20 * math.sqrt(math.pi) / 2]),
    )
