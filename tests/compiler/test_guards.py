"""Under jit a step gives the eager result, by a replay, a new trace or eager execution."""

import copy
import dataclasses
import functools
import random
import threading
import time
import tracemalloc
import types
import warnings

import numpy as np
import pytest
from common import T, close

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.compiler import EagerWarning
from tinygrad_lr.compiler.cache import HITS_PER_PROGRAM, MAX_PROGRAMS, MAX_REPLAYS

F = nn.functional
pytestmark = pytest.mark.filterwarnings("error::tinygrad_lr.compiler.EagerWarning")
jit = functools.partial(tl.jit, backend="numpy")  # the guards are the same on both back ends
SCALE = 2.0
COUNT = 0


def thrice(fast, *args):
    """The result of a call that is sure to be a replay, if there is one."""
    return [fast(*args) for _ in range(3)][-1]


@dataclasses.dataclass(slots=True)
class Config:
    scale: float = 2.0


class Settings:
    scale = 2.0

    @property
    def doubled(self):
        return 2 * self.scale


def test_closures_and_globals_are_followed(monkeypatch):
    shift = 1.0
    fast, x = jit(lambda x: x * SCALE + shift), tl.ones(1)
    assert (thrice(fast, x).item(), fast.traces) == (3, 1)
    shift = 5.0
    assert fast(x).item() == 7
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert fast(x).item() == 8


@pytest.mark.parametrize(
    ("state", "read", "change"),
    [
        ({"a": {"b": 2.0}}, lambda s: s["a"]["b"], lambda s: s["a"].update(b=3.0)),
        ({}, lambda s: s.get("b", 2.0), lambda s: s.update(b=3.0)),
        ([1.0, 1.0], lambda s: sum(s), lambda s: s.append(1.0)),
        ({1, 2}, lambda s: len(s), lambda s: s.add(3)),
        (types.SimpleNamespace(a=2.0), lambda s: s.a, lambda s: setattr(s, "a", 3.0)),
        (types.SimpleNamespace(), lambda s: getattr(s, "a", 2.0), lambda s: setattr(s, "a", 3.0)),
        (Config(), lambda s: s.scale, lambda s: setattr(s, "scale", 3.0)),
        (Settings(), lambda s: s.doubled / 2, lambda s: setattr(s, "scale", 3.0)),
        (type("Own", (), {"a": 2.0})(), lambda s: s.a, lambda s: setattr(type(s), "a", 3.0)),
        (type("Own", (), {"f": lambda s: 2.0})(), lambda s: s.f(),
         lambda s: setattr(type(s), "f", lambda s: 3.0)),
        (type("Own", (Settings,), {})(), lambda s: s.scale,
         lambda s: setattr(type(s), "scale", 3.0)),
        (np.array([2.0]), lambda s: tl.tensor(s), lambda s: s.fill(3)),
        (np.array([2.0]), lambda s: float(s.sum()), lambda s: s.fill(3)),
    ],
)  # fmt: skip
def test_any_state_that_the_step_reads_is_followed(state, read, change):
    state = copy.deepcopy(state)
    fast, x = jit(lambda x: x * read(state)), tl.ones(1)
    assert (thrice(fast, x).item(), fast.traces) == (2, 1)
    change(state)
    assert fast(x).item() == 3


def test_a_tensor_from_outside_is_read_anew_however_it_changes():
    w = tl.ones(1)
    fast = jit(lambda: w * 2)
    thrice(fast)
    w += 1
    assert fast().item() == 4
    for value in range(40):
        w.data = tl.full((1,), float(value))
        assert fast().item() == 2 * value
    assert fast.traces == 2


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.3)]
        self.head = nn.Linear(4, 2)
        self.history = []

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.head(tl.relu(x))


def training(wrap, between, make_optimizer=tl.optim.AdamW, calls=8):
    """Everything that can be seen after some steps, with `between` called after each."""
    tl.manual_seed(0)
    model = Net()
    optimizer = make_optimizer(model.parameters(), lr=0.05)
    scheduler = tl.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)

    def step(x, y):
        model.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y) / len(x)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        return loss

    step, seen = wrap(step), []
    for i in range(calls):
        rows = between(i, model, scheduler) or 6
        seen += [step(tl.randn(rows, 3), tl.randint(2, (rows,))), model.head.weight.grad]
        model.history.append(seen[-2].item())
    state = [x for entry in optimizer.state.values() for x in entry.values()]
    return step, [*seen, *model.state_dict().values(), *state]


def at_four(change):
    def between(i, model, scheduler):
        if i == 4:
            change(model)

    return between


CHANGES = {
    "scheduler": lambda i, model, scheduler: scheduler.step(),
    "short batch": lambda i, model, scheduler: 6 - i % 3 // 2,
    "eval": at_four(lambda model: model.eval()),
    "frozen": at_four(lambda model: model.head.bias.requires_grad_(False)),
    "replaced": at_four(lambda model: setattr(model.head, "bias", nn.Parameter(tl.ones(2)))),
    "new layer": at_four(lambda model: model.layers.append(nn.Tanh())),
    "loaded": at_four(lambda model: model.load_state_dict(Net().state_dict())),
    "double": at_four(lambda model: model.double()),
    "seeded": at_four(lambda model: tl.manual_seed(5)),
}


@pytest.mark.parametrize("between", CHANGES.values(), ids=CHANGES)
def test_training_follows_changes_between_calls(between):
    sgd = functools.partial(tl.optim.SGD, momentum=0.9)
    fast, results = training(jit, between, sgd)
    for got, expected in zip(results, training(lambda f: f, between, sgd)[1], strict=True):
        close(got, expected, 1e-4, 1e-6)
    assert fast.traces <= 4


def test_schedules_step_counts_and_statistics_need_no_new_trace():
    short, _ = training(jit, CHANGES["scheduler"], calls=3)
    fast, results = training(jit, CHANGES["scheduler"], calls=9)
    assert fast.traces == short.traces
    close(results[16], training(lambda f: f, CHANGES["scheduler"], calls=9)[1][16], 1e-3)


def test_our_random_numbers_are_drawn_anew():
    own = tl.Generator()

    def draw():
        return tl.cat([tl.rand(2), tl.randn(2, generator=own), tl.randperm(3)])

    def three(function):
        tl.manual_seed(1), own.manual_seed(2)
        return tl.stack([function() for _ in range(3)])

    close(three(jit(draw)), three(draw))


@pytest.mark.parametrize(
    "source",
    [lambda: np.random.rand(), lambda: random.random(), lambda: time.perf_counter_ns() % 10**6,
     np.random.default_rng(0).random, random.Random(0).random, iter(range(9)).__next__],
)  # fmt: skip
def test_other_sources_of_change_run_eagerly_and_say_so_once(source):
    fast = jit(lambda x: x * source())
    with pytest.warns(EagerWarning, match="cannot be checked") as said:
        results = {fast(tl.ones(1)).item() for _ in range(4)}
    assert (len(results), len(said)) == (4, 1)


@pytest.mark.parametrize(
    "step", [lambda x: x * 2 if x.sum() > 0 else x * 3, lambda x: x * (2.5 - x.item() / 2)]
)
def test_a_branch_on_a_value_is_right_both_ways(step):
    fast = jit(step)
    with pytest.warns(EagerWarning, match=r"value in Python.*test_guards.py:\d+"):
        assert [fast(tl.tensor([x])).item() for x in (1.0, 1.0, -1.0)] == [2, 2, -3]
    with pytest.raises(RuntimeError, match="runs eagerly"):
        _ = fast.source


def test_side_effects_happen_on_every_call(capsys):
    history, box, given, count = [], types.SimpleNamespace(n=0), [], 0

    def counting(x):
        nonlocal count
        count += 1

    def counting_globally(x):
        global COUNT
        COUNT += 1

    def storing(x):
        box.n += 1

    steps = [
        lambda x: history.append(x * 2),
        lambda x: print("hi"),
        counting,
        counting_globally,
        storing,
    ]
    start = COUNT
    for step, argument in [*((step, tl.ones(1)) for step in steps), (lambda x: x.append(1), given)]:
        fast = jit(step)
        with pytest.warns(EagerWarning):
            for _ in range(5):
                fast(argument)
    assert [x.item() for x in history] == [2] * 5
    assert (count, COUNT - start, box.n, len(given)) == (5, 5, 5, 5)
    assert capsys.readouterr().out == "hi\n" * 5


def test_a_store_that_changed_nothing_at_first_is_not_lost():
    model, verbose = nn.Dropout(1.0), False

    def step(x):
        model.train()
        if verbose:
            print(x)
        return model(x)

    fast = jit(step)
    thrice(fast, tl.ones(1))
    model.eval()
    assert (fast(tl.ones(1)).item(), model.training, fast.eager_reason) == (0, True, None)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_earlier_results_are_never_overwritten(backend):
    w = T([1.0])

    def step(x):
        w.grad = None
        loss = (w * x).sum()
        loss.backward()
        before = w.detach().clone()
        w.data -= 1
        return {"loss": loss, "rest": [before, w.grad, tl.zeros(1), "text"], "w": w}

    fast = tl.jit(step, backend=backend)
    results = [fast(tl.tensor([float(i)])) for i in range(4)]
    results[2]["rest"][2] += 1
    assert [r["loss"].item() for r in results] == [0, 0, -2, -6]
    kept = [[x.item() for x in r["rest"][:3]] for r in results]
    assert kept == [[1, 0, 0], [0, 1, 0], [-1, 2, 1], [-2, 3, 0]]
    assert results[3]["w"] is w and results[3]["rest"][1] is w.grad and fast.traces == 1


def test_tensors_in_containers_and_passed_twice_are_separate_inputs():
    fast = jit(lambda pair, named: pair[0] - 2 * pair[1] + named["c"])
    a, b = tl.tensor(1.0), tl.tensor(10.0)
    assert thrice(fast, [a, a], {"c": a}).item() == 0
    assert thrice(fast, [a, b], {"c": b}).item() == -9
    assert fast([b, a], named={"c": b}).item() == 18


def test_an_argument_that_is_also_reached_from_outside():
    w = tl.tensor(3.0)
    fast = jit(lambda x: x - w)
    assert (thrice(fast, w).item(), fast(tl.tensor(5.0)).item()) == (0, 2)


def test_equal_numbers_of_other_types_are_not_confused():
    fast, x = jit(lambda x, c: x * c), tl.tensor([True])
    for _ in range(2):
        assert [fast(x, c).dtype for c in (1, 1.0, True)] == [tl.int64, tl.float32, tl.bool]
        assert [(1 / fast(x, c)).item() for c in (0.0, -0.0)] == [np.inf, -np.inf]


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_unused_updates_and_accumulated_gradients_are_kept(backend):
    w, seen, other = T([2.0, 3.0]), tl.zeros(2), tl.ones(2)

    def step(x, total):
        seen[0] += 1
        total += x
        (w * x).sum().backward()
        old = seen.clone()
        seen.copy_(other), other.copy_(old)
        old = seen.clone()
        seen.copy_(other.flip(0).flip(0)), other.copy_(old)

    fast, total = tl.jit(step, backend=backend), tl.zeros(2)
    for i in range(6):
        fast(tl.ones(2), total)
        if i == 3:
            close(w.grad, [4, 4])
            w.grad = None
    for got, expected in [(w.grad, [2, 2]), (seen, [6, 0]), (total, [6, 6]), (other, [1, 1])]:
        close(got, expected)
    assert fast.traces == 2


def test_rebinding_data_leaves_the_old_memory_alone():
    w = T([1.0])

    def step():
        w.data = w.data * 2

    fast, kept = jit(step), []
    for _ in range(4):
        kept.append(w.detach())
        fast()
    assert ([x.item() for x in kept], w.item(), fast.traces) == ([1, 2, 4, 8], 16, 1)


def test_an_argument_that_shares_written_memory_is_noticed():
    w = tl.ones(2)

    def step(x):
        w.add_(1)
        return x * 1

    fast = jit(step)
    thrice(fast, tl.ones(1))
    with pytest.warns(EagerWarning, match="shares"):
        assert fast(w[:1]).item() == 5


def test_a_replay_counts_as_a_write_for_graphs_outside_it():
    w = T([2.0])
    fast = jit(lambda: w.data.add_(1), audit=False)
    thrice(fast)
    loss = (w * w).sum()
    fast()
    with pytest.raises(RuntimeError, match="in-place.*jit"):
        loss.backward()


def test_a_result_whose_graph_is_needed_keeps_it():
    w = T([2.0])
    fast = jit(lambda x: (w * x).sum())
    with tl.no_grad():
        assert not thrice(fast, tl.ones(1)).requires_grad
    with pytest.warns(EagerWarning, match="backward"):
        for _ in range(3):
            fast(tl.ones(1)).backward()
    assert w.grad.item() == 3


def test_a_hook_added_later_is_called():
    w, calls = T([2.0]), []
    fast = jit(lambda: tl.autograd.grad((w * w).sum(), w)[0])
    thrice(fast)
    w.register_hook(lambda grad: calls.append(1) or grad * 2)
    with pytest.warns(EagerWarning, match="hook"):
        assert (thrice(fast).item(), len(calls)) == (8, 3)


def test_transforms_work_inside_and_around_jit():
    def f(x):
        return (x.sin() * x).sum()

    x = tl.randn(4, 3)
    inside = jit(tl.vmap(tl.func.hessian(f)))
    close(thrice(inside, x), tl.vmap(tl.func.hessian(f))(x))
    inner = jit(f)
    outer = jit(lambda x: inner(x) * 2)
    thrice(inner, x[0])
    close(thrice(outer, x), 2 * f(x))
    assert (inside.traces, outer.traces) == (1, 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EagerWarning)
        close(tl.vmap(inner)(x), (x.sin() * x).sum(1))
        close(tl.func.grad(jit(f))(x), tl.func.grad(f)(x))


def test_the_cache_is_bounded_and_a_restless_argument_is_named():
    fast = jit(lambda x: x + 1, audit=False)
    for size in range(1, MAX_REPLAYS + 3):
        x = tl.ones(size)
        close([fast(x) for _ in range(HITS_PER_PROGRAM + 1)][-1], np.full(size, 2))
    assert (len(fast._cache.entries), fast.traces) == (MAX_REPLAYS, MAX_REPLAYS + 2)
    fast = jit(lambda x, c: x * c)
    with pytest.warns(EagerWarning, match="argument keeps changing"):
        assert [fast(tl.ones(1), i).item() for i in range(40)] == list(range(40))
    assert fast.traces == MAX_PROGRAMS


def test_an_error_in_the_first_call_leaves_everything_usable():
    fast = jit(lambda x: x @ x)
    with pytest.raises(RuntimeError, match="matmul"):
        fast(tl.ones(2, 3))
    close(thrice(fast, tl.ones(2, 2)), np.full((2, 2), 2))


def test_code_that_is_replaced_in_place_is_followed(monkeypatch):
    def activation(x, scale=2):
        return x * scale

    @tl.op
    def same(x):
        return x + 0

    same.derivative("x")(lambda grad: grad)
    monkeypatch.setattr(tl.Tensor, "twice", lambda x: x * 2, raising=False)
    fast, x = jit(tl.func.grad(lambda x: same(activation(x.twice())).sum())), tl.ones(1)
    assert thrice(fast, x).item() == 4
    activation.__defaults__ = (3,)
    assert fast(x).item() == 6
    activation.__code__ = (lambda x, scale: x * -scale).__code__
    assert fast(x).item() == -6
    same.derivative("x")(lambda grad: 10 * grad)
    assert fast(x).item() == -60
    monkeypatch.setattr(tl.Tensor, "twice", lambda x: x)
    assert fast(x).item() == -30


def test_dict_order_and_attributes_of_tensors_are_followed():
    parts, x = {"a": 1.0, "b": 2.0}, tl.ones(1)
    fast = jit(lambda x: x * next(iter(parts.values())) * getattr(x, "scale", 1))
    assert thrice(fast, x).item() == 1
    parts["a"] = parts.pop("a")
    assert thrice(fast, x).item() == 2
    for x.scale in (3, 4):
        assert thrice(fast, x).item() == 2 * x.scale


@pytest.mark.parametrize("first", [0.0, 2.0])
def test_a_caught_error_is_not_baked_in(first):
    def invert(matrix):
        try:
            return tl.linalg.inv(matrix)
        except tl.linalg.LinAlgError:
            return matrix + 7

    fast = jit(invert)
    with pytest.warns(EagerWarning):
        results = [fast(tl.tensor([[x]])).item() for x in (first, 2.0, 0.0)]
    assert results[1:] == [0.5, 7]


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_stores_of_flags_and_tensors_are_replayed(backend):
    def run(wrap):
        tl.manual_seed(0)
        model, box = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.5)), types.SimpleNamespace()
        box.state = (tl.zeros(3, 2), tl.zeros(3, 2))

        def train(x):
            model.train()
            box.out = model(x + box.state[0])
            box.out.retain_grad()
            (box.out**2).sum().backward()
            box.state = (box.out.detach() / 2, box.state[0])

        def predict(x):
            model.eval()
            with tl.no_grad():
                return model(x).max(1)

        steps, seen = [wrap(train), wrap(predict)], []
        for _ in range(8):
            steps[0](tl.randn(3, 2))
            seen += [model.training, box.out, box.out.grad, *box.state, *steps[1](tl.randn(3, 2))]
        return steps, seen

    steps, seen = run(functools.partial(tl.jit, backend=backend))
    for got, expected in zip(seen, run(lambda f: f)[1], strict=True):
        close(got, expected, atol=1e-6)
    assert max(step.traces for step in steps) <= 3


def test_a_view_that_had_to_be_a_copy_follows_optimizers_and_replays():
    w = T([[1.0, 2.0], [3.0, 4.0]])
    optimizer, w.grad = tl.optim.SGD([w], lr=1.0), tl.ones(2, 2)
    fast = jit(optimizer.step)
    thrice(fast)
    diagonal = w.diagonal()
    fast()
    close(diagonal, [-3, 0])
    optimizer.step()
    close(diagonal, [-4, -1])


def test_a_stateful_cell_compiles_and_a_forgotten_detach_still_raises():
    cell, box = nn.RNNCell(1, 2), types.SimpleNamespace(h=None)

    def step(x, carry):
        try:
            box.h = cell(x, None if box.h is None else carry(box.h))
            F.cross_entropy(box.h, tl.tensor([0])).backward()
        finally:
            cell.zero_grad()

    fast, ends = jit(step), []
    for function in (step, fast, fast, fast):
        box.h = None
        for _ in range(4):
            function(tl.ones(1, 1), tl.detach)
        ends.append(box.h)
    close(ends[-1], ends[0])
    assert fast.traces <= 4
    fast, box.h = jit(step), None
    with pytest.raises(RuntimeError, match="second time"):
        thrice(fast, tl.ones(1, 1), tl.tanh)


def test_a_kept_tensor_that_shares_memory_goes_on_sharing_it():
    box, x = types.SimpleNamespace(last=tl.zeros(1)), tl.ones(1)

    def step(x):
        box.last = x.detach()

    thrice(jit(step), x)
    x += 1
    assert box.last.item() == 2


def test_a_copied_model_gets_its_own_replays():
    model = nn.Linear(1, 1, bias=False)
    model.fast, x = jit(model.forward), tl.ones(1)
    with tl.no_grad():
        thrice(model.fast, x)
        twin = copy.deepcopy(model)
        twin.weight.fill_(5)
        assert (thrice(twin.fast, x).item(), model.fast(x).item()) == (5, model.weight.item())


def test_other_threads_are_not_traced():
    seen = []

    def other():
        seen.append(type((tl.ones(1) * 2)._array))

    def step(x):
        thread = threading.Thread(target=other)
        thread.start(), thread.join()

    with pytest.warns(EagerWarning):
        jit(step)(tl.ones(1))
    assert seen == [type(tl.ones(1)._array)]


def test_a_method_can_be_decorated():
    class Scaler:
        def __init__(self, scale):
            self.scale = scale

        @jit
        def apply(self, x):
            return x * self.scale

    assert [thrice(Scaler(scale).apply, tl.ones(1)).item() for scale in (2, 3)] == [2, 3]


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_memory_stays_flat(backend):
    model = nn.Linear(2, 1)
    optimizer, x = tl.optim.SGD(model.parameters()), tl.ones(3, 2)

    def step():
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    fast = tl.jit(step, backend=backend, audit=False)
    thrice(fast)
    tracemalloc.start()
    for _ in range(3000):
        fast()
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 20_000
