"""A jitted call's arguments and results, and calls that fail, overlap or are cut short."""

import functools
import sys
import threading
import tracemalloc
import types
import warnings
from collections import OrderedDict

import numpy as np
import pytest
from common import T, close, host

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.compiler import CompileWarning, EagerWarning, building

F = nn.functional
pytestmark = pytest.mark.filterwarnings("error::tinygrad_lr.compiler.EagerWarning")
jit = functools.partial(tl.jit, backend="numpy")
both = pytest.mark.parametrize("backend", ["numpy", "native"])


@both
@pytest.mark.parametrize(
    "step",
    [
        lambda x: [x[1:], x.T, x.view(-1)],
        lambda x: [x.contiguous(), x.reshape(-1)],
        lambda x: [x.detach(), x.data[0], x[:, 1].detach()],
        lambda x: [y := x * 2, y[0], y.detach(), y.T.detach()],
        lambda x: [*(x + 1).chunk(2), x.diagonal()],
        lambda x: [y := x.T * 1, y.reshape(-1), x.sum(), x.sum()],
    ],
)
def test_results_share_memory_as_in_eager(step, backend):
    def run(function, transposed):
        x = tl.arange(4.0).view(2, 2)
        results = function(x := x.T if transposed else x)
        seen = [[y is x, y.is_contiguous()] for y in results]
        for i, y in enumerate([x, *results]):
            y += 10**i
        return seen, [y.tolist() for y in (x, *results)]

    fast = tl.jit(step, backend=backend)
    for transposed in (False, False, True, True, False):
        assert run(fast, transposed) == run(step, transposed)


def test_a_returned_view_passes_on_a_gradient():
    fast, w = jit(lambda x: x[1:]), T(3.0)
    for _ in range(3):
        x, w.grad = tl.ones(3), None
        fast(x).mul_(w)
        x.sum().backward()
        assert w.grad.item() == 2


def test_containers_and_objects_keep_their_identity():
    outside, model = [tl.ones(1)], nn.Tanh()
    fast = jit(lambda given: (outside, given, new := OrderedDict(a=given[0] * 2), new, model))
    results = []
    for _ in range(3):
        results.append(fast(given := [tl.ones(1)]))
        expected = (outside, given, results[-1][2], results[-1][2], model)
        assert list(map(id, results[-1])) == list(map(id, expected))
    assert results[1][2] is not results[2][2] and fast.traces == 1


@pytest.mark.cpu_only("a GPU has no scalars, so there eager raises too")
@pytest.mark.parametrize("inside", [True, False])
def test_a_write_to_a_sum_leaves_the_saved_number_alone(inside):
    def step(s, w):
        s = s.mean() if s.ndim else s
        z = (s * w).sum()
        s += 1
        return tl.autograd.grad(z, w)[0], s

    fast, mean = jit(step), jit(tl.mean)
    for i in range(3):
        x, w = tl.full((2,), float(i)), T(1.0)
        for results in [fast(x, w), fast(x.mean(), w)] if inside else [step(mean(x), w)]:
            assert [y.item() for y in results] == [i, i + 1]


@both
def test_a_bad_label_leaves_the_state_that_eager_leaves(backend):
    def run(wrap):
        tl.manual_seed(0)
        model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Dropout(0.5))
        optimizer, box = tl.optim.SGD(model.parameters(), lr=0.1), types.SimpleNamespace(out=None)

        @wrap
        def step(x, y):
            box.out = model(x[tl.randperm(4)]).detach()
            loss = F.cross_entropy(model(x), y)
            optimizer.zero_grad()
            (loss * tl.rand(())).backward()
            optimizer.step()

        for _ in range(3):
            step(tl.randn(4, 2), tl.randint(3, (4,)))
        with pytest.raises(IndexError, match="out of range") as error:
            step(tl.randn(4, 2), tl.full((4,), 3))
        assert error.value.__context__ is None
        left = [box.out, model[0].weight.grad, *model.state_dict().values()]
        left = [host(x).copy() for x in (*left, tl.rand(2), tl.randperm(9))]
        step(tl.randn(4, 2), tl.randint(3, (4,)))
        return [*left, model[0].weight]

    for got, expected in zip(run(tl.jit(backend=backend)), run(lambda f: f), strict=True):
        close(got, expected, 1e-4, 1e-5)


CONVERSIONS = [
    lambda x: tl.tensor(x),
    lambda x: tl.from_numpy(x).float(),
    lambda x: tl.as_tensor(x[:, ::-1] / 255, dtype=tl.float32),
    lambda x: tl.Tensor(x.reshape(len(x), -1).T),
    lambda x: tl.FloatTensor(x.astype(np.int16)) if isinstance(x, np.ndarray) else None,
    lambda x: x @ tl.ones(x.shape[1], 2, dtype=tl.float64),
    lambda x: tl.arange(9.0)[x.astype(int) % 9],
]


@both
@pytest.mark.parametrize("convert", CONVERSIONS)
def test_numpy_batches_are_inputs(convert, backend):
    def step(batch):
        return convert(batch["x"]) * 2

    fast = tl.jit(step, backend=backend)
    for batch in np.random.default_rng(0).uniform(0, 255, (4, 60, 50)):
        got, expected = fast({"x": batch}), step({"x": batch})
        close(got, expected)
        assert got.dtype == expected.dtype
    assert fast.traces == 1


@pytest.mark.parametrize(
    "use",
    [
        lambda x, kept: x.mean() + float(x[0]) + sum(x),
        lambda x, kept: np.median(x) * (type(x) is np.ndarray),
        lambda x, kept: kept.append(x * 2) or 1,
        lambda x, kept: x.__iadd__(1)[0],
        lambda x, kept: tl.from_numpy(x).add_(1).sum().item(),
        lambda x, kept: len(x[x > 1]) + len(str(x)),
    ],
)
def test_any_other_use_of_a_numpy_argument_is_the_eager_one(use):
    def run(wrap):
        kept, arrays = [], [np.arange(3.0) + i for i in range(4)]
        step = wrap(lambda x: tl.ones(1) * float(use(x, kept)))
        results = [step(x).item() for x in arrays]
        return results, [(type(x), x.tolist()) for x in (*kept, *arrays)]

    with warnings.catch_warnings(action="ignore", category=EagerWarning):
        assert run(jit) == run(lambda f: f)


@pytest.mark.cpu_only("it counts native builds")
@pytest.mark.parametrize("interleaved", [False, True])
def test_one_step_serves_ten_folds_natively(interleaved):
    def step(model, optimizer, x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    fast, models = tl.jit(step, audit=False), [nn.Linear(2, 1) for _ in range(10)]
    folds = [(model, tl.optim.Adam(model.parameters())) for model in models]
    calls = [(fold, rows) for rows in (4, 4, 3) * 2 for fold in range(10)]
    for fold, rows in calls if interleaved else sorted(calls, key=lambda call: call[0]):
        fast(*folds[fold], tl.ones(rows, 2))
    runs = [entry.replay.scope["run"] for entry in fast._cache.entries]
    assert fast.traces == 30 and len(runs) == 20 and all(hasattr(run, "repeat") for run in runs)


def in_threads(*functions):
    barrier, results = threading.Barrier(len(functions)), {}

    def run(i):
        barrier.wait()
        results[i] = functions[i]()

    threads = [threading.Thread(target=run, args=(i,)) for i in range(len(functions))]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    return [results[i] for i in range(len(functions))]


@both
def test_threads_make_their_first_calls_together(backend):
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), tl.randn(2, 3)
    step = tl.func.grad(lambda x: model(x).sum())
    shared, own = (tl.jit(tl.no_grad()(step), backend=backend) for _ in range(2))
    calls = [lambda f=f: [f(x) for _ in range(9)] for f in (*[shared] * 4, own, step)]
    for results in in_threads(*calls):
        close(tl.stack(results), step(x).expand(9, 2, 3))
    assert (shared.traces, own.traces, shared.eager_reason) == (1, 1, None)


def test_tracing_changes_no_class_and_leaves_real_arrays():
    w, before, seen = T([2.0]), dict(vars(tl.Tensor)), []

    def step(x):
        seen.append((dict(vars(tl.Tensor)) == before, type(w) is tl.Tensor, (w * x).exp()))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jit(step)(x := tl.ones(1))
    ((unchanged, plain, y),) = seen
    arrays = [w._array, x._array, y._array, *y.grad_fn.saved().values()]
    assert unchanged and plain and set(map(type, arrays)) == {type(tl.ones(1)._array)}


@pytest.mark.cpu_only("it breaks the CPU's compiler")
def test_trouble_in_the_compiler_never_fails_a_step(monkeypatch):
    errors, build, w = (
        [KeyboardInterrupt(), None, OSError("no room")],
        building._on_cpu,
        tl.zeros(1),
    )

    def broken(*args):
        if error := errors.pop(0):
            raise error
        return build(*args)

    monkeypatch.setattr(building, "_on_cpu", broken)
    first, second = (tl.jit(lambda: w.add_(1), audit=False) for _ in range(2))
    with pytest.raises(KeyboardInterrupt):
        first()
    assert (first().item(), first().item(), first.traces) == (2, 3, 1)
    with pytest.warns(CompileWarning, match="runs on NumPy.*no room"):
        assert [second().item() for _ in range(3)] == [4, 5, 6]


@pytest.mark.cpu_only("it measures NumPy's memory")
def test_a_trace_takes_little_more_memory_than_the_step():
    w = T(np.ones(200_000))

    def step():
        x = w
        for _ in range(20):
            x = (x * 2 + 1).tanh()
        x.sum().backward()

    peaks = []
    for function in (step, jit(step)):
        w.grad = None
        tracemalloc.start()
        function()
        peaks.append(tracemalloc.get_traced_memory())
        tracemalloc.stop()
    assert peaks[1][1] < 1.1 * peaks[0][1] and peaks[1][0] < 2 * host(w).nbytes
