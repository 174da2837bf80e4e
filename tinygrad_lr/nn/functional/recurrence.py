"""The ops of recurrent layers: one step of each kind of cell, and its loop over a sequence.

`inputs` is W x + b, for every step at once, since that product need not wait for the state. A
layer's rule is backpropagation through time: the cell's rule in a loop that runs the other way,
and then one product for the gradient that the weight got from all the steps.
"""

import numpy as np

from ...backend import Array, loop
from ...backend.loops import Arrays
from ...backend.shortcuts import matmul, reused
from ...ops.linalg import as_rows
from ...ops.several import several

Turn = tuple[Arrays, Arrays]  # the next state, and what to stack
GRU_GATES = ("reset", "update", "candidate", "recalled")
LSTM_GATES = ("admit", "forget", "candidate", "show", "squashed")


def _gate(x: Array) -> Array:
    """sigmoid(x), in a form that is quick and whose derivatives never overflow."""
    return np.tanh(x * 0.5) * 0.5 + 0.5


def _parts(x: Array, count: int) -> list[Array]:
    width = x.shape[-1] // count
    return [x[..., i * width : (i + 1) * width] for i in range(count)]


def _before(first: Array, states: Array, reverse: bool) -> Array:
    """The state that each step started from."""
    return np.concatenate((states[1:], first[None]) if reverse else (first[None], states[:-1]))


def _over_all_steps(grads: Array, inputs: Array) -> Array:
    """The gradient of the weight in inputs @ weight.T."""
    return as_rows(grads).T @ as_rows(inputs)


@several()
def _rnn(inputs: Array, hidden: Array, weight: Array, relu: bool, reverse: bool) -> Array:
    def step(state: Arrays, rows: Arrays, shared: Arrays) -> Turn:
        scores = rows[0] + matmul(state[0], shared[0])
        hidden = np.maximum(scores, 0) if relu else np.tanh(scores)
        return (hidden,), (hidden,)

    return loop(step, (hidden,), (inputs,), (reused(weight.T, inputs),), reverse)[1][0]


@_rnn.derivative("inputs", "hidden", "weight")
def rnn_grad(
    grad: Array, hidden: Array, weight: Array, relu: bool, reverse: bool, out: Array
) -> Arrays:
    def step_back(state: Arrays, rows: Arrays, shared: Arrays) -> Turn:
        grad, out = state[0] + rows[0], rows[1]
        scores = np.where(out != 0, grad, 0) if relu else grad * (1 - out * out)
        return (matmul(scores, shared[0]),), (scores,)

    start = (np.zeros_like(hidden),)
    (first,), (scores,) = loop(step_back, start, (grad, out), (weight,), not reverse)
    return scores, first, _over_all_steps(scores, _before(hidden, out, reverse))


@several(keeps=GRU_GATES)
def _gru_cell(input: Array, memory: Array, hidden: Array) -> Arrays:
    """`memory` is U hidden + b."""
    (x_reset, x_update, x_new), (h_reset, h_update, recalled) = _parts(input, 3), _parts(memory, 3)
    reset, update = _gate(x_reset + h_reset), _gate(x_update + h_update)
    candidate = np.tanh(x_new + reset * recalled)
    return candidate + update * (hidden - candidate), reset, update, candidate, recalled


@_gru_cell.derivative("input", "memory", "hidden")
def gru_cell_grad(
    grad: Array, hidden: Array, reset: Array, update: Array, candidate: Array, recalled: Array
) -> Arrays:
    renewed = grad * (1 - update)
    to_candidate = renewed * (1 - candidate * candidate)
    to_recalled = to_candidate * reset
    to_gates = to_recalled * recalled * (1 - reset), renewed * (hidden - candidate) * update
    to_input, to_memory = (np.concatenate((*to_gates, x), -1) for x in (to_candidate, to_recalled))
    return to_input, to_memory, grad * update


@several(keeps=GRU_GATES)
def _gru(inputs: Array, hidden: Array, weight: Array, bias: Array, reverse: bool) -> Arrays:
    def step(state: Arrays, rows: Arrays, shared: Arrays) -> Turn:
        memory = matmul(state[0], shared[0])
        made = _gru_cell.forward(rows[0], memory if bias is None else memory + shared[1], *state)
        return made[:1], made

    return loop(step, (hidden,), (inputs,), (reused(weight.T, inputs), bias), reverse)[1]


@_gru.derivative("inputs", "hidden", "weight", "bias")
def gru_grad(
    grad: Array,
    hidden: Array,
    weight: Array,
    reverse: bool,
    out: Array,
    reset: Array,
    update: Array,
    candidate: Array,
    recalled: Array,
) -> Arrays:
    def step_back(state: Arrays, rows: Arrays, shared: Arrays) -> Turn:
        to_input, to_memory, to_hidden = gru_cell_grad(state[0] + rows[0], *rows[1:])
        return (to_hidden + matmul(to_memory, shared[0]),), (to_input, to_memory)

    before = _before(hidden, out, reverse)
    start, rows = (np.zeros_like(hidden),), (grad, before, reset, update, candidate, recalled)
    (first,), (inputs, memories) = loop(step_back, start, rows, (weight,), not reverse)
    return inputs, first, _over_all_steps(memories, before), memories


@several(keeps=LSTM_GATES)
def _lstm_cell(scores: Array, cell: Array) -> Arrays:
    admit, forget, candidate, show = _parts(scores, 4)
    admit, forget, candidate, show = _gate(admit), _gate(forget), np.tanh(candidate), _gate(show)
    cell = forget * cell + admit * candidate
    squashed = np.tanh(cell)
    return show * squashed, cell, admit, forget, candidate, show, squashed


@_lstm_cell.derivative("scores", "cell")
def lstm_cell_grad(
    grad: Arrays,
    cell: Array,
    admit: Array,
    forget: Array,
    candidate: Array,
    show: Array,
    squashed: Array,
) -> Arrays:
    shown = grad[0] * show
    to_cell = grad[1] + shown * (1 - squashed * squashed)
    admitted, kept = to_cell * admit, to_cell * forget
    to_scores = (
        admitted * candidate * (1 - admit),
        kept * cell * (1 - forget),
        admitted * (1 - candidate * candidate),
        shown * squashed * (1 - show),
    )
    return np.concatenate(to_scores, -1), kept


@several(keeps=("cells", *LSTM_GATES))
def _lstm(
    inputs: Array, hidden: Array, cell: Array, weight: Array, projection: Array, reverse: bool
) -> Arrays:
    """The hidden state after each step, and the last cell state."""

    def step(state: Arrays, rows: Arrays, shared: Arrays) -> Turn:
        hidden, cell, *gates = _lstm_cell.forward(rows[0] + matmul(state[0], shared[0]), state[1])
        hidden = hidden if projection is None else matmul(hidden, shared[1].T)
        return (hidden, cell), (hidden, state[1], *gates)

    shared = reused(weight.T, inputs), projection
    (_, cell), (outputs, *kept) = loop(step, (hidden, cell), (inputs,), shared, reverse)
    return outputs, cell, *kept


@_lstm.derivative("inputs", "hidden", "cell", "weight", "projection")
def lstm_grad(
    grad: Arrays,
    hidden: Array,
    weight: Array,
    projection: Array,
    reverse: bool,
    out: Arrays,
    cells: Array,
    admit: Array,
    forget: Array,
    candidate: Array,
    show: Array,
    squashed: Array,
) -> Arrays:
    def step_back(state: Arrays, rows: Arrays, shared: Arrays) -> Turn:
        to_hidden = state[0] + rows[0]
        to_shown = to_hidden if projection is None else matmul(to_hidden, shared[1])
        scores, to_cell = lstm_cell_grad((to_shown, state[1]), *rows[1:])
        stacked = (scores,) if projection is None else (scores, to_hidden)
        return (matmul(scores, shared[0]), to_cell), stacked

    start = np.zeros_like(hidden), grad[1]
    rows = grad[0], cells, admit, forget, candidate, show, squashed
    first, (scores, *hiddens) = loop(step_back, start, rows, (weight, projection), not reverse)
    to_weight = _over_all_steps(scores, _before(hidden, out[0], reverse))
    to_projection = _over_all_steps(hiddens[0], show * squashed) if hiddens else None
    return scores, *first, to_weight, to_projection
