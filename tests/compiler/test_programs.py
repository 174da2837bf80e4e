"""Programs give the same results, gradients and state eagerly and on each back end."""

import functools
import math
import os
import random
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.special
from common import ROOT, T, close, host
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from samples.compiled import compare
from samples.ops import OPS, softplus

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.backend import overlap, windows
from tinygrad_lr.compiler.targets.cpu import (
    cuts,
    entry,
    groups,
    machine_code,
    scalars,
    tasks,
    threads,
)
from tinygrad_lr.testing.sampling import has_rule

F = nn.functional
pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # it would not be compiled
BACKENDS = ["numpy", "native"]
EFFORT = int(os.environ.get("JIT_EFFORT", 1))  # multiplies the number of random programs


def own_copy(op, position, x):
    if not tl.is_tensor(x):  # a transfer is told where its input is
        return tl.get_default_device() if (op.name, position) == ("transfer", 1) else x
    own = x.to(tl.get_default_device()).clone()
    return own.requires_grad_(x.is_floating_point() and has_rule(op, position))


def registry_program(calls):
    """Each op feeds the next a little, and a momentum step moves all their inputs."""

    def make(wrap):
        own = [[own_copy(op, i, x) for i, x in enumerate(args)] for op, args in calls]
        start = T(0.5, dtype=tl.float64)
        leaves = [start, *(x for args in own for x in args if getattr(x, "requires_grad", False))]
        optimizer = tl.optim.SGD(leaves, lr=1e-4, momentum=0.5)
        ops = [op for op, _ in calls]

        def step(arguments):
            optimizer.zero_grad()
            carry, outputs = start * 1, []
            for op, args in zip(ops, arguments):
                moved = [
                    x + carry / 1000 if getattr(x, "requires_grad", False) else x for x in args
                ]
                for output in tl.backend.trees.leaves(op(*moved)):
                    outputs.append(output)
                    carry = (carry + output.double().sin().sum().to(carry.device)).tanh()
            carry.backward()
            optimizer.step()
            return [x.detach() for x in outputs]

        step = wrap(step)
        return lambda: [*step(own), *leaves, *(x.grad for x in leaves if x.grad is not None)]

    return make


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("part", range(6))
def test_every_op_in_the_registry(part, backend):
    calls = st.tuples(*(st.tuples(st.just(op), tl.testing.arguments(op)) for op in OPS[part::6]))

    @settings(
        max_examples=1 + (3 if backend == "numpy" else 1) * EFFORT,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    @given(calls.flatmap(st.permutations))
    def check(calls):
        compare(registry_program(calls), backend, rtol=1e-6, atol=1e-8)

    check()


def write_part(a, b):
    a = a * 1
    a[..., :1] += b.mean()
    a[len(a) :] = 7
    return a


def write_rows(a, b):
    a = a.clone()
    a[[0, -1, 0]] = b.max()
    return a


# Each takes any two tensors with at least one axis, so that they chain in any order.
MOVES = [
    lambda a, b: a * b.mean() + 1,
    lambda a, b: a + b if a.shape == b.shape else a - b.reshape(-1)[0],
    lambda a, b: a.tanh() * a,
    lambda a, b: a.relu() - a.sum(0),
    lambda a, b: a.softmax(-1),
    lambda a, b: a - a.amax(0, keepdim=True),
    lambda a, b: a.transpose(0, -1),
    lambda a, b: a.movedim(0, -1).sin(),
    lambda a, b: a.reshape(-1, a.shape[0]),
    lambda a, b: a.reshape(2, -1, 1) if a.numel() % 2 == 0 else a.reshape(1, -1),
    lambda a, b: a.flip(0) * a,
    lambda a, b: a[::2] / 2,
    lambda a, b: a[..., -1:].expand(a.shape) + a,
    lambda a, b: tl.cat([a, a.exp().log1p()], -1)[..., 1:],
    lambda a, b: (a.flatten()[:20, None] * b.flatten()[:24]).erf(),
    lambda a, b: (a.reshape(len(a), -1).T[:30] @ a.reshape(len(a), -1)[:, :40]).sigmoid(),
    lambda a, b: a[a.reshape(len(a), -1).argmax(0)[:9]],
    lambda a, b: F.pad(a, (1, 2), value=0.5),
    lambda a, b: a.where(a > b.mean() + 0.01, -a),
    lambda a, b: F.dropout(a, 0.2),
    lambda a, b: a.cumsum(0) / len(a),
    lambda a, b: a * 1 if a.ndim < 2 else a.mT.contiguous().mT,
    write_part,
    write_rows,
]
UPDATES = [
    lambda w, state: state.mul_(0.5).add_(w.grad),
    lambda w, state: w.sub_(state.T.reshape(w.shape).tanh(), alpha=0.1),
    lambda w, state: w.copy_(w.flip(0) + 0.1),
    lambda w, state: state[0].add_(w[-1]),
    lambda w, state: w.sub_(w.grad.clamp(-0.1, 0.1)),
    lambda w, state: state.copy_(w),
    lambda w, state: w.add_(w.mean(0) / 4),
]


@pytest.mark.parametrize("backend", BACKENDS)
def test_random_chains_of_views_reductions_and_writes(backend):
    random_chains(backend, 60 if backend == "numpy" else 4)


def test_random_chains_on_any_machine(machine):
    random_chains("native", 3)


def random_chains(backend, examples):
    moves = st.lists(
        st.tuples(st.sampled_from(MOVES), st.integers(1, 2), st.integers(1, 9)),
        min_size=6,
        max_size=12,
    )
    updates = st.lists(st.sampled_from(UPDATES), min_size=2, max_size=5)

    @settings(max_examples=examples * EFFORT, phases=[Phase.generate])
    @given(moves, updates, st.sampled_from([(4, 6), (1, 3), (18, 20), (33, 2)]))
    def check(moves, updates, shape):
        def make(wrap):
            w, state = tl.randn(shape, dtype=tl.float64).requires_grad_(), tl.zeros(shape).double()

            def step(x):
                values, w.grad = [x, w * x], None
                for move, a, b in moves:
                    values.append(move(values[-a], values[-b % len(values)]))
                sum((value * value).mean() for value in values).backward()
                with tl.no_grad():
                    for update in updates:
                        update(w, state)
                return [values[-1].detach(), values[3].detach()]

            step = wrap(step)
            return lambda: [*step(tl.randn(shape[::-1], dtype=tl.float64).T), w, w.grad, state]

        compare(make, backend, rtol=1e-7, atol=1e-9)

    check()


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(7, 16), nn.LayerNorm(16)
        self.qkv, self.out = nn.Linear(16, 48), nn.Linear(16, 7)
        self.register_buffer("mask", tl.ones(20, 20).tril())

    def forward(self, tokens):
        B, T = tokens.shape
        x = self.embed(tokens)
        q, k, v = (z.view(B, T, 2, 8).transpose(1, 2) for z in self.qkv(self.norm(x)).split(16, 2))
        scores = (q @ k.transpose(-2, -1) / math.sqrt(8)).masked_fill(
            self.mask[:T, :T] == 0, -math.inf
        )
        mixed = (scores.softmax(-1) @ v).transpose(1, 2).contiguous().view(B, T, 16)
        return self.out(F.gelu(x + mixed))[:, -1]


def cnn():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(4, 6, 2, stride=2, groups=2), nn.Tanh(), nn.Flatten(), nn.Linear(24, 7),
    )  # fmt: skip


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("build", "batch"),
    [(Attention, lambda: tl.randint(7, (5, 18))), (cnn, lambda: tl.randn(5, 2, 9, 8))],
    ids=["attention", "cnn"],
)
def test_course_models_compile(build, batch, backend):
    def make(wrap):
        model = build()
        optimizer = tl.optim.SGD(model.parameters(), lr=0.05, weight_decay=0.01)

        def step(x, y):
            optimizer.zero_grad()
            logits = model(x)
            loss = F.cross_entropy(logits, y)
            loss.backward()
            optimizer.step()
            return loss, (logits.argmax(1) == y).float().mean()

        step = wrap(step)
        return lambda: [*step(batch(), tl.randint(7, (5,))), *model.state_dict().values()]

    compare(make, backend, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_bad_index_or_label_raises_and_changes_nothing(backend):
    table = nn.Embedding(3, 3)
    optimizer = tl.optim.SGD(table.parameters(), lr=1.0)

    def step(rows, labels):
        optimizer.zero_grad()
        F.cross_entropy(table.weight[rows], labels).backward()
        optimizer.step()

    fast, good = tl.jit(step, backend=backend), tl.tensor([0, 2])
    fast(good, good.clone()), fast(tl.tensor([-1, -3]), good)
    before = host(table.weight).copy()
    for rows, labels in [
        ([0, 3], [0, 0]),
        ([-4, 0], [0, 0]),
        ([2**40, 0], [0, 0]),
        ([0, 0], [-1, 0]),
    ]:
        with pytest.raises(IndexError, match="out of"):
            fast(tl.tensor(rows), tl.tensor(labels))
    close(table.weight, before, 0, 0)
    assert fast.traces == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_native_functions_match_numpy_to_a_few_ulps_with_nan_and_infinity(dtype):
    info = np.finfo(dtype)
    sizes = np.concatenate(
        [np.geomspace(info.smallest_subnormal, info.max / 2, 3000), np.linspace(0, 7, 3000)]
    )
    x = np.concatenate(
        [sizes, -sizes, np.linspace(-760, 760, 3000), [np.inf, -np.inf, np.nan]]
    ).astype(dtype)

    def functions(x):
        return [
            x.exp(),
            x.log(),
            x.tanh(),
            x.erf(),
            x.log1p(),
            x.logaddexp(x.flip(0) * 0),
            x.logaddexp(x.abs()),
            x.relu(),
            x.max(),
            x[:-1].min(),
            x[:-2].sum() * 0,
        ]

    fast = tl.jit(functions, backend="native")
    fast(tl.tensor(x))
    for got, expected in zip(fast(tl.tensor(x)), functions(tl.tensor(x).double())):
        with np.errstate(all="ignore"):
            close(
                got,
                host(expected).astype(dtype),
                8 * info.eps,
                2 * info.smallest_subnormal + (0 if got.device == "cpu" else info.tiny),
            )


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32"])
def test_native_ufuncs_match_numpy_in_every_dtype(dtype):
    values = [0, 1, 3, 100, *([-2.5, -0.0, np.inf, -np.inf, np.nan] if "float" in dtype else [])]
    x = np.array(values, dtype)
    ufuncs = [getattr(np, name) for name in scalars.ANY_DTYPE + scalars.FLOATS_ONLY]
    ufuncs = [f for f in ufuncs if any(types.startswith(x.dtype.char * f.nin) for types in f.types)]
    ufuncs = [f for f in ufuncs if dtype != "bool" or f not in (np.subtract, np.negative, np.sign)]
    ops = [tl.op(lambda a, b, f=f: f(*[a, b][: f.nin])) for f in ufuncs]

    def make(wrap):
        fast = wrap(lambda a, b: [op(a, b) for op in ops])
        return lambda: fast(tl.tensor(x[:, None]), tl.tensor(x))

    compare(make, "native", calls=2, rtol=1e-6, atol=0)


@pytest.mark.cpu_only("CuPy has other rules for these corners than NumPy")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_native_code_agrees_with_numpy_on_the_sign_of_zero_and_on_roots(dtype):
    x = np.array([0.0, -0.0, 1.5, -1.5, -0.25, np.inf, -np.inf], dtype)
    ufuncs = [getattr(np, name) for name in scalars.ANY_DTYPE + scalars.FLOATS_ONLY]
    ufuncs = [f for f in ufuncs if f"{'d' * f.nin}->d" in f.types]
    ops = [tl.op(lambda a, b, f=f: f(*[a, b][: f.nin])) for f in ufuncs]

    def functions(a, b, half):
        powers = [a**n for n in (0.5, -0.5, 2, 3, 4, -1, 0, half, half * 3)]
        return [*(op(a, b) for op in ops), *powers, a.erf(), a.relu(), a * 0, a[1].sum(), 0 - a]

    arguments = tl.tensor(x[:, None]), tl.tensor(x), tl.tensor(dtype(0.5))
    fast = tl.jit(functions, backend="native")
    fast(*arguments)
    for i, (got, expected) in enumerate(zip(fast(*arguments), functions(*arguments))):
        close(got, expected, 1e-6, 1e-7)
        zeros = host(expected) == 0
        assert (np.signbit(host(got)) == np.signbit(host(expected)))[zeros].all(), i


@pytest.fixture(params=[(1, 64), (2, 32), (3, 64), (5, 16)], ids="{0[0]} threads, {0[1]} B".format)
def machine(request, monkeypatch):
    """So many threads, vectors of at most so many bytes, and a cache that small arrays overflow."""
    count, width = request.param
    lacking = {64: (), 32: ("+avx512", "+avx10"), 16: ("+avx", "+fma", "+f16c", "+vaes", "+vpcl")}
    features = machine_code.features().split(",")
    features.sort(key=lambda name: name.startswith(lacking[width]))  # the last word counts
    features = [f"-{name[1:]}" if name.startswith(lacking[width]) else name for name in features]
    monkeypatch.setattr(machine_code, "features", lambda: ",".join(features))
    monkeypatch.setattr(threads, "count", lambda: count)
    for module, limits in {
        groups: {"WORTH_THREADS": 0, "WORTH_SHARING": 300, "WORTH_A_PART": 50, "CACHED": 1 << 13},
        cuts: {"CACHED": 1 << 13, "RUN": 4, "TERMS": 2},
    }.items():
        for name, limit in limits.items():
            monkeypatch.setattr(module, name, limit)
    return random.Random(count)


def laid_out(pick, shape, dtype):
    """A leaf, and a function that makes of it a view of `shape` with awkward strides."""
    order = pick.sample(range(len(shape)), len(shape))
    order = pick.choice([order, sorted(order)])
    steps = [pick.choice([1, 1, 1, 1, 2]) for _ in shape]
    leaf = tl.randn([shape[i] * steps[i] + 1 for i in order], dtype=dtype).requires_grad_()
    key = tuple(slice(1, None, step) for step in steps)
    return leaf, lambda: leaf.permute(*np.argsort(order).tolist())[key]


def random_product(pick):
    sizes = [1, 2, 7, 16, 17, 33, 48, 64, 65, 130]
    (m, k, n), batch = pick.choices(sizes, k=3), pick.choice([(), (), (3,), (2, 3)])
    k = pick.choice([k, k, 1100])
    return [(*batch, m, k), (*batch[pick.randrange(3) :], k, n), (n,)], lambda a, b, c: a @ b + c


def random_convolution(pick):
    count, (size, stride, gap) = pick.choice([1, 1, 2]), pick.choices([1, 1, 2, 3], k=3)
    images, inputs, outputs = pick.choice([1, 3, 16, 20]), *pick.choices([1, 3, 8, 17], k=2)
    image = (images, inputs * count, pick.randint(7, 9), pick.randint(7, 12))
    options = {"stride": stride, "padding": pick.randrange(3), "dilation": gap, "groups": count}
    if pick.random() < 0.25:
        weight, function = (inputs * count, outputs, size, 3), F.conv_transpose2d
    else:
        weight, function = (outputs * count, inputs, size, 3), F.conv2d
    return [image, weight, (outputs * count,)], functools.partial(function, **options)


AFTERWARDS = [
    lambda y: y.relu(),
    lambda y: y.softmax(-1),
    lambda y: y.log_softmax(0),
    lambda y: F.layer_norm(y, y.shape[-1:]),
    lambda y: F.batch_norm(y.expand(2, *y.shape), None, None, training=True),
    lambda y: y.mT.contiguous() * y.mT.flip(0),
    lambda y: F.max_pool2d(y.expand(1, *y.shape[-3:]) if y.ndim < 4 else y, 2, ceil_mode=True),
    lambda y: y[tl.arange(2 * len(y) + 1) % len(y)],
    lambda y: y / y.abs().sum().add(1).sqrt(),
]


@pytest.mark.parametrize("kind", [random_product, random_convolution])
def test_random_products_and_what_follows_them_on_any_machine(kind, machine):
    for _ in range(3 * EFFORT):
        shapes, function = kind(machine)
        dtype, seed = machine.choice([tl.float32, tl.float64]), machine.random()
        # In float32, a value near 0 could fall on either side of a corner, so those get none.
        after = machine.choice(AFTERWARDS if dtype == tl.float64 else AFTERWARDS[1:3])

        def make(wrap, shapes=shapes, function=function, dtype=dtype, seed=seed, after=after):
            pick = random.Random(seed)
            leaves, views = zip(*(laid_out(pick, shape, dtype) for shape in shapes))

            def step():
                out = function(
                    *(view() / 4 for view in views) if seed < 0.3 else (v() for v in views)
                )
                out = after(out / math.prod(shapes[1]) ** 0.25)
                return [out.detach(), *tl.autograd.grad(out.sin().sum(), leaves)]

            return wrap(step)

        tolerance = 1e-3 if dtype == tl.float32 else 1e-8
        compare(make, "native", calls=2, rtol=tolerance, atol=tolerance)


@pytest.mark.cpu_only("it looks at the CPU's kernels")
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(250, 300, 512), (1001, 40, 70)])
def test_a_product_runs_in_one_job_with_its_bias_and_activation(rows, inputs, outputs, monkeypatch):
    jobs, describe = [], tasks.describe
    monkeypatch.setattr(entry, "describe", lambda job: jobs.append(job) or describe(job))
    monkeypatch.setattr(threads, "count", lambda: 2)
    monkeypatch.delenv("TINYGRAD_LR_AUDIT", raising=False)  # an audit makes no native code

    def make(wrap):
        fast, shapes = wrap(lambda *x: [F.linear(*x).relu()]), [(rows, inputs), (outputs, inputs)]
        return lambda: fast(*(tl.randn(shape).double() for shape in [*shapes, (outputs,)]))

    compare(make, BACKENDS[1])
    product, rest = jobs[-1].kernels[-2:]
    assert isinstance(product, tasks.Tiled) and jobs[-1].threads == 2
    assert [member.loop.function for member in rest.members] == ["add", "maximum"]


@pytest.mark.cpu_only("it looks at the CPU's kernels")
def test_a_users_convolution_and_its_gradients_copy_no_windows(monkeypatch):
    @tl.op
    def blur(x, filters):
        parts = windows(x, 1, (5,), (1,), (1,))
        return filters @ parts.reshape((filters.shape[1], -1))

    @blur.derivative("x")
    def blur_grad_x(grad, x, filters):
        parts = (filters.T @ grad).reshape((x.shape[0], 5, -1, x.shape[2]))
        return overlap(parts, 1, x.shape[1:2], (1,), (1,))

    @blur.derivative("filters")
    def blur_grad_filters(grad, x):
        return grad @ windows(x, 1, (5,), (1,), (1,)).reshape((-1, grad.shape[1])).T

    sizes, buffers_of = [], tasks.buffers_of

    def noting(task):
        sizes.extend(buffer.array.size for buffer in buffers_of(task))
        return buffers_of(task)

    monkeypatch.delenv("TINYGRAD_LR_AUDIT", raising=False)  # which builds no kernels
    monkeypatch.setattr(tasks, "buffers_of", noting)
    monkeypatch.setattr(groups, "CACHED", 1 << 30)  # a part's share of a copy would go unnoticed
    monkeypatch.setattr(threads, "count", lambda: 1)

    def make(wrap):
        fast = wrap(tl.func.grad(lambda x, filters: blur(x, filters).tanh().sum(), (0, 1)))
        return lambda: fast(tl.randn(6, 50, 32).double(), tl.randn(4, 30).double())

    compare(make, "native")
    assert max(sizes) == 6 * 50 * 32


@pytest.mark.parametrize(
    "sizes", [(21, 19, 13), (16, 9, 20011), (20011, 9, 20), (30, 9001, 12), (1, 2**21 + 5, 1)]
)
def test_long_products_and_loops_are_split_without_loss(sizes):
    def make(wrap):
        def step(a, b, weight, stacked):
            out = a @ b + a @ weight.T
            return [out, out.tanh().sum(0), out.amax(1), stacked @ stacked.mT]

        step, shapes = wrap(step), [sizes[:2], sizes[1:], sizes[:0:-1], (14, 48, 32)]
        return lambda: step(*(tl.randn(shape, dtype=tl.float64) for shape in shapes))

    compare(make, "native", atol=1e-9)


def test_a_long_native_sum_keeps_its_digits():
    fast, x = tl.jit(lambda x: (x.mean(0), x.mean()), backend="native"), tl.full((200000, 2), 0.1)
    fast(x)
    close(fast(x)[0], [0.1, 0.1], 1e-6), close(fast(x)[1], 0.1, 1e-6)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 3), (3, 2), (2, 17)])
def test_a_long_native_product_keeps_its_digits(rows, columns):
    """Added up one after another, these terms would be out by 0.3%."""
    a, b = tl.full((rows, 300_000), 0.1), tl.ones(300_000, columns)
    fast = tl.jit(lambda a, b: a @ b, backend=BACKENDS[1], audit=False)
    fast(a, b)
    close(fast(a, b), np.full((rows, columns), 30_000), 2e-4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_users_op_needs_no_jit_code_even_if_it_is_foreign(backend):
    @tl.op
    def log_gamma(x):
        return scipy.special.gammaln(np.array(x)) if x.max() > 0 else x

    @log_gamma.derivative("x")
    def _(grad, x):
        return grad * scipy.special.polygamma(0, x)

    def make(wrap):
        fast = wrap(tl.func.grad_and_value(lambda x: log_gamma(softplus(x) + 1).sum()))
        return lambda: fast(tl.randn(3, dtype=tl.float64))

    compare(make, backend)


def test_the_source_reads_like_a_derivation_and_runs_alone():
    model = nn.Linear(10, 1, device="cpu")
    optimizer = tl.optim.SGD(model.parameters(), lr=0.1)

    def step(x, y):
        optimizer.zero_grad()
        prediction = model(x)
        loss = F.mse_loss(prediction, y)
        loss.backward()
        optimizer.step()
        return loss

    fast, x, y = tl.jit(step, backend="numpy"), tl.randn(5, 10).cpu(), tl.randn(5, 1).cpu()
    arrays = {"weight": model.weight, "bias": model.bias, "x": x, "y": y}
    arrays = {name: host(tensor).copy() for name, tensor in arrays.items()}
    fast(x, y)
    expected = [
        "# forward",
        "prediction = x @ weight.T + bias",
        "# backward",
        "grad_weight = grad_prediction.T @ x",
        "# update",
        "weight -= ",
    ]
    places = [fast.source.index(text) for text in expected]
    assert places == sorted(places)
    namespace = {}
    exec(fast.source, namespace)
    namespace["step"](**arrays, lr=0.1)
    close(model.weight, arrays["weight"])


def test_the_source_holds_its_small_constants_and_frees_its_temporaries():
    def step(x):
        x = x * tl.tensor([0.1, -math.inf], device="cpu").exp() + tl.arange(2, device="cpu")
        for _ in range(30):
            x = x.tanh()
        return x + tl.ones(x.shape, device="cpu")

    fast, x = tl.jit(step, backend="numpy", audit=False), tl.randn(50_000, 2).cpu()
    fast(x)
    namespace = {}
    exec(fast.source, namespace)
    close(namespace["step"](host(x), **fast.constants)[0], step(x))
    assert len(fast.constants) == 1
    tracemalloc.start()
    fast(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * host(x).nbytes


def test_names_in_the_source_stay_text():
    names = ["np", "class", "1st", "a): raise SystemExit #", "가중치", ""]
    model = nn.Module()
    for name in names:
        vars(model)[name] = nn.Parameter(tl.ones(1))
    fast = tl.jit(lambda: sum(p.detach().exp() for p in model.parameters()), backend="numpy")
    close(fast(), [6 * math.e]), close(fast(), [6 * math.e])
    assert "SystemExit #" not in fast.source


def test_the_example_gives_one_loss_three_ways():
    example = str(ROOT / "examples" / "jit.py")
    strict = ["-Werror", "-Wignore::DeprecationWarning:cupy.typing._types"]
    command = [sys.executable, *strict, example, "--epochs", "1"]
    out = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    losses = [line.split()[-1] for line in out.splitlines() if "us a step" in line]
    assert len(losses) == 3 and len(set(losses)) == 1
    assert "grad_weight = grad_prediction.T @ x" in out
