"""`step.scan` leaves what a Python loop over the step leaves, whichever way it runs."""

import os
import random
import signal
import threading
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from common import close, host

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.compiler import scan

F = nn.functional
pytestmark = pytest.mark.filterwarnings("error::tinygrad_lr.compiler.EagerWarning")
native = pytest.mark.cpu_only("only the CPU scans in one native call")
EFFORT = int(os.environ.get("JIT_EFFORT", 1))


@pytest.fixture
def hurried(monkeypatch):
    """The number of turns in each stretch that ran natively."""
    counts, hurry = [], scan.Turn._hurry

    def counting(turn, *args):
        out = hurry(turn, *args)
        counts.append(turn.count)
        return out

    monkeypatch.setattr(scan.Turn, "_hurry", counting)
    return counts


def carries(own, x):
    own.memory = (own.memory * 0.5 + x.mean(0)).tanh()
    return x + own.memory


def carries_and_returns(own, x):
    own.shown = own.shown.sin() + x.sum()
    return x * own.shown


def counts_in_place(own, x):
    own.count += 1
    return x / own.count


def keeps_the_last_three(own, x):
    own.recent = (*own.recent[1:], x.sum())
    return x


def keeps_its_argument(own, x):
    own.last, before = x, own.last
    return x + before


def reads_a_value(own, x):
    return x * 2 if x.sum() > 0 else x


NATIVE = [
    carries,
    carries_and_returns,
    counts_in_place,
    lambda own, x: F.dropout(x, 0.3),
    lambda own, x: x + tl.randn(x.shape, dtype=x.dtype),
    lambda own, x: x.sort(0)[0],
]
IN_PYTHON = [
    keeps_the_last_three,
    keeps_its_argument,
    reads_a_value,
    lambda own, x: x[tl.randperm(len(x))],
    lambda own, x: x.mul_(0.5),
]


def trainer(moves, batch, width, optimizer="Adam", zero_grad=True):
    """A step, and a function that gives all the state that it leaves."""
    tl.manual_seed(1)
    model = nn.Sequential(nn.Linear(width, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 3))
    model[0].bias = None  # BatchNorm leaves it only rounding errors as a gradient
    optimizer = getattr(tl.optim, optimizer)(model.double().parameters(), lr=0.01)
    own = SimpleNamespace(memory=tl.zeros(width).double(), shown=tl.zeros(()).double())
    own.count, own.last = tl.zeros(()), tl.zeros(batch, width).double()
    own.recent = tuple(tl.zeros(()).double() for _ in range(3))

    def step(x, y):
        if zero_grad:
            optimizer.zero_grad()
        for move in moves:
            x = move(own, x)
        logits = model(x)
        loss = F.cross_entropy(logits, y)
        loss.backward()
        optimizer.step()
        shown = own.shown if carries_and_returns in moves else loss.detach() * 2
        return loss, {"logits": logits.detach(), "shown": shown, "nothing": None}

    def state():
        grads = [p.grad for p in model.parameters()]
        kept = [own.memory, own.shown, own.count, own.last, *own.recent]
        return [*model.state_dict().values(), *grads, *kept, tl.rand(2)]

    return step, state


def data(turns, batch, width):
    tl.manual_seed(2)
    return tl.randn(turns, batch, width, dtype=tl.float64), tl.randint(3, (turns, batch))


def same(got, expected):
    for x, y in zip(got, expected, strict=True):
        assert x.dtype == y.dtype
        close(x, y, 1e-7, 1e-9)


def compare(moves, sizes, backend=None, layout=lambda x: x, **options):
    """Two scans against two loops."""
    runs = []
    for scanning in (False, True):
        (xs, ys), (step, state) = data(*sizes), trainer(moves, *sizes[1:], **options)
        fast, xs, run = tl.jit(step, backend=backend, audit=False), layout(xs), []
        for _ in range(2):
            if scanning:
                losses, more = fast.scan(xs, ys)
                assert more["nothing"] is None
                run += [losses, more["logits"], more["shown"]]
            else:
                results = [step(x, y) for x, y in zip(xs, ys)]
                run.append(tl.stack([loss for loss, _ in results]))
                run += [tl.stack([more[key] for _, more in results]) for key in ("logits", "shown")]
            run += [x.clone() for x in (xs, *state())]
        runs.append(run)
    same(*runs)


@native
@pytest.mark.parametrize("move", NATIVE)
def test_most_turns_are_one_native_call(move, hurried):
    compare([move], (20, 3, 4))
    assert hurried[-1] == 19


@pytest.mark.parametrize("seed", range(8 * EFFORT))
def test_random_steps(seed):
    rng = random.Random(seed)
    moves = rng.sample(NATIVE + IN_PYTHON[:-1] * (seed % 3 == 0), 3)
    sizes = rng.choice([1, 2, 3, 4, 5, 8, 11]), rng.choice([2, 7, 17]), rng.choice([1, 3, 19])
    layout = rng.choice([lambda x: x, lambda x: x.mT.contiguous().mT, lambda x: x[:1].expand_as(x)])
    options = {"optimizer": rng.choice(["SGD", "Adam"]), "zero_grad": rng.random() < 0.7}
    with warnings.catch_warnings(action="ignore", category=tl.compiler.EagerWarning):
        compare(moves, sizes, rng.choice(["numpy", None, None]), layout, **options)


@pytest.mark.parametrize("move", IN_PYTHON)
def test_what_needs_python_between_turns_gets_it(move):
    with warnings.catch_warnings(action="ignore", category=tl.compiler.EagerWarning):
        compare([move], (12, 3, 4))


@pytest.mark.parametrize("backend", ["numpy", None])
@pytest.mark.parametrize("bad", [0, 6, 9, 11])
def test_an_error_midway_leaves_what_the_loop_leaves(bad, backend):
    states = []
    for scanning in (False, True):
        (xs, ys), (step, state) = data(12, 3, 4), trainer(NATIVE[:4], 3, 4)
        fast = tl.jit(step, backend=backend)
        fast.scan(xs, ys) if scanning else list(map(step, xs, ys))
        ys[bad, 1] = 3
        with pytest.raises(IndexError, match="out of"):
            fast.scan(xs, ys) if scanning else list(map(step, xs, ys))
        states.append([x for x in state() if x is not None])
    same(*states)


def test_stacked_results_share_no_memory_with_each_other_or_the_state():
    own = SimpleNamespace(total=tl.zeros(1))

    @tl.jit
    def step(x):
        own.total = own.total + x
        return own.total, own.total

    step.scan(tl.ones(8, 1))  # so that no row of the next is traced
    first, second = step.scan(tl.ones(8, 1))
    first.zero_()
    assert second[:, 0].tolist() == list(range(9, 17)) and own.total.item() == 16


def test_a_result_that_the_next_turn_writes_to():
    def results(run):
        own = SimpleNamespace(total=tl.zeros(()))

        def step(x):
            own.total = own.total.mul_(2) + x
            return own.total

        return run(step, tl.arange(8.0))

    looped = results(lambda step, xs: tl.stack(list(map(step, xs))))
    close(results(lambda step, xs: tl.jit(step).scan(xs)), looped)


@native
def test_ctrl_c_stops_it_between_two_turns(monkeypatch):
    own = SimpleNamespace(count=tl.zeros((), dtype=tl.int64), total=tl.zeros((), dtype=tl.int64))

    def count(x):
        own.count += 1
        own.total = own.total + x

    step = tl.jit(count, audit=False)
    hurry, timer = scan.Turn._hurry, threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    monkeypatch.setattr(scan.Turn, "_hurry", lambda *args: timer.start() or hurry(*args))
    with pytest.raises(KeyboardInterrupt):
        step.scan(tl.tensor(2).expand(10**9))
    assert 10 < own.count.item() < 10**9 and own.total.item() == 2 * own.count.item()
    step(tl.tensor(2))
    assert own.total.item() == 2 * own.count.item()


@pytest.mark.parametrize("lengths", [(3, 4), (0, 0), ()])
def test_unequal_lengths_raise_before_any_step(lengths):
    fast = tl.jit(lambda *rows: 1 / 0)
    with pytest.raises(ValueError, match="one length"):
        fast.scan(*(tl.ones(n, 2) for n in lengths))


def test_arrays_lists_keywords_and_methods():
    class Scaler:
        @tl.jit
        def step(self, x, by):
            return tl.as_tensor(x) * by

    xs = np.repeat(np.arange(6, dtype=np.float32), 5).reshape(15, 2)
    with warnings.catch_warnings(action="ignore", category=tl.compiler.EagerWarning):
        for rows in (xs, tl.tensor(xs), list(tl.tensor(xs)), xs[:, 0]):
            expected = np.array([host(row) for row in rows]) * 3
            close(Scaler().step.scan(rows, by=tl.tensor(3.0)), expected)


def test_a_step_that_holds_a_jitted_method_follows_its_object():
    class Scaler:
        by = 2

        @tl.jit
        def step(self, x):
            return x * self.by

    scaler, x = Scaler(), tl.ones(2)
    method = scaler.step
    for fast in (tl.jit(method), tl.jit(lambda x: method(x))):
        for scaler.by in (2, 2, 3):
            close(fast(x), x * scaler.by)
        assert fast.traces == 2 and method.eager_reason is None


def adds_in_place(x):
    x += 1
    return x * 2


@pytest.mark.parametrize("step", [adds_in_place, lambda x: x > 2, lambda x: (x > 2) ^ (x > 4)])
@pytest.mark.parametrize("shape", [(9,), (9, 2)])
def test_rows_that_are_numbers_or_are_written_to(step, shape):
    xs, mine = (tl.arange(np.prod(shape)).reshape(shape) for _ in range(2))
    with warnings.catch_warnings(action="ignore", category=tl.compiler.EagerWarning):
        close(tl.jit(step).scan(xs), tl.stack([step(x) for x in mine]))
    close(xs, mine)


def test_results_that_are_not_new_tensors():
    weight, xs = tl.zeros(2), tl.randn(8, 2)
    weights, rows, seven, text = tl.jit(lambda x: (weight.add_(1), x, 7, "a")).scan(xs)
    close(weights, tl.full((8, 2), 8.0)), close(rows, xs)
    assert seven.tolist() == [7] * 8 and text == ["a"] * 8


def test_a_new_learning_rate_is_followed_and_a_jitted_step_may_scan():
    weight = nn.Parameter(tl.zeros(()))
    optimizer = tl.optim.SGD([weight], lr=1.0)

    @tl.jit
    def step(x):
        optimizer.zero_grad()
        (weight * x).backward()
        optimizer.step()

    assert step.scan(tl.ones(10)) is None
    optimizer.param_groups[0]["lr"] = 0.5
    step.scan(tl.ones(10))
    outer = tl.jit(lambda xs: step.scan(xs))
    outer(tl.ones(4)), outer(tl.ones(4))
    assert weight.item() == -19
