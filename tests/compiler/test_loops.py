"""A `backend.loop` stays a loop on each target, and gives what its turns give one by one."""

import os
import random

import numpy as np
import pytest
import scipy.special
from common import close

import tinygrad_lr as tl
from tinygrad_lr import backend
from tinygrad_lr.compiler.targets.cpu import shares, threads
from tinygrad_lr.ops.several import several

pytestmark = pytest.mark.filterwarnings("error::tinygrad_lr.compiler.EagerWarning")
both = pytest.mark.parametrize("target", ["numpy", "native"])
EFFORT = int(os.environ.get("JIT_EFFORT", 1))


def as_op(body, reverse=False):
    """An op of two states, two inputs and two weights, with all of the loop's results in a row."""

    @tl.op
    def looping(h, c, x, y, weight, bias):
        last, stacked = backend.loop(body, (h, c), (x, y), (weight, bias), reverse)
        return np.concatenate([np.ravel(part) for part in (*last, *stacked)])

    return looping


def arguments(turns, batch, width, dtype=tl.float64):
    h, c, y = (tl.randn(*more, batch, width, dtype=dtype) for more in [(), (), (turns,)])
    x = tl.randn(batch, turns, width, dtype=dtype).transpose(0, 1)
    return h, c, x, y, tl.randn(width, width, dtype=dtype) / (width + 1), tl.randn(width).to(dtype)


def compare(function, target, *sizes):
    fast = tl.jit(function, backend=target)
    for _ in range(3):
        given = arguments(*sizes)
        close(fast(*given), function(*given), 1e-9, 1e-9)
    assert fast.traces == 1
    return fast


def inner_loop(a, b, weight, bias):
    def add_up(state, rows, shared):
        total = np.tanh(state[0] + rows[0] * shared[0])
        return (total,), (total,)

    return backend.loop(add_up, (b[:, 0],), (a.T,), (bias[0],))[1][0].T


def gates(a, b, weight, bias):
    both = np.stack([a, b]) @ np.stack([weight, weight.T])
    return np.tanh(both[0]) * both[1]


# Each makes a (batch, width) array from two. In the first list, each row stands alone.
BY_ROWS = [
    lambda a, b, weight, bias: np.tanh(a @ weight.T + bias),
    lambda a, b, weight, bias: np.tanh((weight @ a.T).T + b),
    lambda a, b, weight, bias: a * np.tanh(b),
    lambda a, b, weight, bias: np.where(a > 0, b, bias),
    lambda a, b, weight, bias: a - np.mean(b, 1, keepdims=True),
    lambda a, b, weight, bias: a / np.sqrt(1 + np.max(b * b, 1, keepdims=True)),
    lambda a, b, weight, bias: np.concatenate([a[:, 1:], b[:, :1]], 1),
    lambda a, b, weight, bias: a[:, ::-1],
    lambda a, b, weight, bias: a,
    lambda a, b, weight, bias: np.broadcast_to(np.sin(bias), a.shape),
    lambda a, b, weight, bias: np.ones_like(a),
    gates,
    lambda a, b, weight, bias: np.pad(a, ((0, 0), (1, 0)))[:, :-1] + b / 2,
]
ACROSS_ROWS = [
    lambda a, b, weight, bias: a - np.mean(b, 0),
    lambda a, b, weight, bias: a[::-1] + b[0] / 2,
    lambda a, b, weight, bias: np.tanh(a @ (b.T @ a) / a.size),
    lambda a, b, weight, bias: np.reshape(a.T, a.shape),
    lambda a, b, weight, bias: np.roll(a, 1, 0),
    lambda a, b, weight, bias: np.cumsum(a, 1) / a.shape[1] + np.sort(b, 0) / 2,
    lambda a, b, weight, bias: np.take(weight, np.argmax(a, 1), 0),
    inner_loop,
]


def random_body(rng, moves):
    picks = [(rng.choice(moves), rng.randint(1, 2), rng.randint(1, 4)) for _ in range(6)]
    ends = [-1, *(rng.randrange(10) for _ in range(rng.randint(1, 4)))]
    rng.shuffle(ends)

    def body(state, rows, shared):
        values = [*rows, *state]
        for move, a, b in picks:
            values.append(move(values[-a], values[-b], *shared))
        results = tuple(values[i] for i in ends)
        return results[:2], results[2:]

    return body


@both
@pytest.mark.parametrize("seed", range(12 * EFFORT))
def test_random_loops(seed, target):
    rng = random.Random(seed)
    body = random_body(rng, BY_ROWS + ACROSS_ROWS * (seed % 2))
    sizes = rng.choice([(1, 3, 5), (2, 1, 1), (7, 5, 5), (3, 17, 33), (9, 37, 70), (12, 64, 64)])
    source = compare(as_op(body, reverse=rng.random() < 0.5), target, *sizes).source
    assert "for i in" in source and "opaque" not in source


@pytest.fixture
def shared(monkeypatch):
    """Even a small loop is shared among three threads. Gives the sizes of each loop's shares."""
    sizes, found = [], shares._shares

    def noting(body):
        parts = found(body)
        sizes.append([x.share.stop - x.share.start for x in parts])
        return parts

    monkeypatch.setattr(threads, "count", lambda: 3)
    monkeypatch.setattr(shares, "WORTH_IT", 0)
    monkeypatch.setattr(shares, "_shares", noting)
    return sizes


@pytest.mark.cpu_only("it is about the CPU's threads")
@pytest.mark.parametrize("move", BY_ROWS[:-1] + ACROSS_ROWS)
def test_threads_share_a_batch_if_its_rows_never_meet(move, shared):
    def body(state, rows, weights):
        a = np.tanh(state[0] @ weights[0] + rows[0])
        b = move(a, state[1] + rows[1], *weights)
        return (b, a), (np.stack([a, b]), a.T)

    compare(as_op(body), "native", 4, 7, 7)
    assert shared[0] == ([2, 2, 3] if move in BY_ROWS else [])


@pytest.mark.parametrize("seed", range(100, 100 + 6 * EFFORT))
def test_random_loops_on_three_threads(seed, shared):
    rng = random.Random(seed)
    body = random_body(rng, BY_ROWS * 3 + ACROSS_ROWS * (seed % 2))
    sizes = rng.choice([(2, 4, 4), (7, 5, 1), (3, 17, 33), (5, 37, 70), (3, 64, 64)])
    compare(as_op(body, reverse=rng.random() < 0.5), "native", *sizes)


@pytest.mark.cpu_only("it is about the CPU's threads")
@pytest.mark.parametrize(
    ("layer", "options"),
    [("LSTM", {"proj_size": 3}), ("GRU", {"batch_first": True}), ("RNN", {"bidirectional": True})],
)
def test_threads_share_each_loop_of_a_recurrent_layer(layer, options, shared):
    model = getattr(tl.nn, layer)(5, 7, **options).double()

    def gradients(h, c, x, *others):
        loss = model(x)[0].square().sum()
        return tl.cat([g.flatten() for g in tl.autograd.grad(loss, list(model.parameters()))])

    compare(gradients, "native", 7, 7, 5)
    assert len(shared) >= 2 and all(sizes == [2, 2, 3] for sizes in shared)


def recurrence(state, rows, shared):
    hidden = np.tanh(state[0] @ (shared[0] * 2).T + rows[0])
    return (hidden, state[0]), (hidden, np.exp(rows[1]))


@both
def test_the_program_does_not_grow_with_the_length(target):
    short, long = (compare(as_op(recurrence), target, n, 2, 3).source for n in (5, 1000))
    assert "in range(1000):" in long and len(short.splitlines()) == len(long.splitlines())
    assert long.index("* 2") < long.index("for i in")


@both
def test_what_nothing_uses_is_not_computed(target):
    @tl.op
    def last(h, c, x, y, weight, bias):
        return backend.loop(recurrence, (h, c), (x, np.sin(y)), (weight,))[0][0]

    source = compare(last, target, 4, 2, 3).source
    assert "tanh" in source and not any(word in source for word in ("exp", "sin", "stack"))


@both
@pytest.mark.parametrize("sizes", [(3, 0, 4), (3, 2, 0)])
def test_empty_arrays(sizes, target):
    assert "for i in" in compare(as_op(recurrence), target, *sizes).source


@both
def test_results_may_overwrite_operands_and_a_body_may_use_what_it_was_not_given(target):
    @tl.op
    def advanced(h, x, weight):
        def turn(state, rows, shared):
            return (state[1], np.tanh(state[0] @ weight + rows[0])), ()

        return backend.loop(turn, (h, weight[: h.shape[0]]), (x,))[0][0]

    def step(h, c, x, y, weight, bias):
        h = h.clone()
        weight.mul_(0.5)
        h.copy_(advanced(h, x, weight))
        weight.copy_(weight.T * 2).copy_(weight.T.clone())
        return h

    assert "for i in" in compare(step, target, 5, 3, 3).source


@both
def test_the_last_state_may_overwrite_the_first_although_that_is_an_output(target):
    def turn(state, rows, shared):
        return (state[0] + rows[0],), state

    @several()
    def sums(h, x):
        (last,), (earlier,) = backend.loop(turn, (h,), (x,))
        return last, earlier

    fast = tl.jit(
        lambda h, x: [h.copy_(y) if y.ndim == 1 else y for y in sums(h, x)], backend=target
    )
    for _ in range(2):
        last, earlier = fast(tl.ones(1), tl.ones(3, 1))
        close(last, [4]), close(earlier, [[1], [2], [3]])


@both
def test_a_bad_index_on_a_late_turn_raises_and_writes_nothing(target):
    @tl.op
    def total(table, index):
        def turn(state, rows, shared):
            return (state[0] + backend.take(shared[0], rows[0], 0),), ()

        return backend.loop(turn, (table[:2],), (index,), (table,))[0][0]

    fast = tl.jit(lambda table, index: table[:2].copy_(total(table, index)).sum(), backend=target)
    for _ in range(2):
        close(fast(tl.arange(3.0), tl.tensor([[0, 1], [2, 2]])), 6.0)
    table = tl.arange(3.0)
    with pytest.raises(IndexError):
        fast(table, tl.tensor([[0, 1], [2, 3]]))
    close(table, [0, 1, 2])


@both
@pytest.mark.cpu_only("SciPy takes no arrays of the GPU")
def test_a_body_may_call_foreign_code(target):
    def turn(state, rows, shared):
        return (scipy.special.softmax(state[0] + rows[0]), state[1]), ()

    compare(as_op(turn), target, 3, 2, 4)


def test_a_body_whose_state_grows_runs_eagerly():
    def turn(state, rows, shared):
        return (np.concatenate([state[0], rows[0]]), state[1]), ()

    with pytest.warns(tl.compiler.EagerWarning, match="changes its shape"):
        compare(as_op(turn), "numpy", 3, 2, 4)
