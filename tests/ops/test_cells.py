"""Recurrent cells against their equations in NumPy, and against finite differences."""

from functools import partial

import numpy as np
import pytest
from arrays import assert_close, check_in_graph

import pullback as pb

STEPS, BATCH, HIDDEN = 3, 3, 2
STATE = (BATCH, HIDDEN)


def reals(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_step(projected, recurrent, hidden, cell, peepholes=None, clip=np.inf, output=np.tanh):
    i, o, f, g = np.split(projected + hidden @ recurrent.T, 4, -1)
    p, q, r = (0, 0, 0) if peepholes is None else np.split(peepholes, 3)
    i, f, g = sigmoid(i + p * cell), sigmoid(f + r * cell), np.tanh(g)
    cell = np.clip(f * cell + i * g, -clip, clip)
    o = sigmoid(o + q * cell)
    return o * output(cell), cell, i, o, f, g


def test_lstm_cell():
    operands = reals((BATCH, 4 * HIDDEN), (4 * HIDDEN, HIDDEN), STATE, STATE, 3 * HIDDEN)

    def ours(*operands):
        return pb.lstm_cell(*operands[:4], peepholes=operands[4], clip=0.8, output=pb.sin)

    assert_close(ours(*operands), lstm_step(*operands, 0.8, np.sin))
    assert_close(pb.lstm_cell(*operands[:4]), lstm_step(*operands[:4]))
    check_in_graph(ours, *operands, order=1)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("lengths", [None, np.array([2, 3, 0])], ids=["whole", "ragged"])
@pytest.mark.parametrize("clip", [0, 0.8])
def test_lstm_layer(clip, lengths, reverse):
    operands = reals((STEPS, BATCH, 4 * HIDDEN), (4 * HIDDEN, HIDDEN), STATE, STATE)
    projected, recurrent, hidden, cell = (x.copy() for x in operands)
    outputs = np.zeros((STEPS, *STATE))
    for b, length in enumerate([STEPS] * BATCH if lengths is None else lengths):
        for t in range(length)[:: -1 if reverse else 1]:
            step = lstm_step(projected[t, b], recurrent, hidden[b], cell[b], clip=clip or np.inf)
            outputs[t, b], hidden[b], cell[b] = step[0], step[0], step[1]
    ours = partial(pb.lstm_layer, clip=clip, lengths=lengths, reverse=reverse)
    assert_close(ours(*operands), (outputs, hidden, cell))
    check_in_graph(ours, *operands, order=1)


def test_gru_cell():
    projected, recurrent, hidden = operands = reals(
        (BATCH, 3 * HIDDEN), (3 * HIDDEN, HIDDEN), STATE
    )
    (u, r, c), (wu, wr, wc) = np.split(projected, 3, -1), np.split(recurrent, 3)
    u, r = sigmoid(u + hidden @ wu.T), sigmoid(r + hidden @ wr.T)
    c = np.tanh(c + (r * hidden) @ wc.T)
    assert_close(pb.gru_cell(*operands), (u * hidden + (1 - u) * c, u, r, c))
    check_in_graph(pb.gru_cell, *operands, order=1)


def test_sru():
    x, projected, first = operands = reals((STEPS, *STATE), (STEPS, BATCH, 3 * HIDDEN), STATE)
    cell, hiddens, cells = first, [], []
    for t in range(STEPS):
        candidate, forget, reset = np.split(projected[t], 3, -1)
        cell = sigmoid(forget) * cell + sigmoid(-forget) * candidate
        hiddens.append(sigmoid(reset) * np.tanh(cell) + sigmoid(-reset) * x[t])
        cells.append(cell)
    assert_close(pb.sru(*operands), (np.array(hiddens), np.array(cells)))
    assert_close(pb.sru_cell(x[0], projected[0], first), (hiddens[0], cells[0]))
    check_in_graph(pb.sru, *operands, order=1)
    check_in_graph(pb.sru_cell, x[0], projected[0], first)
