"""The jit's kernels for the GPU give what the CPU gives eagerly, in few launches."""

import functools
import math
import subprocess
import sys

import numpy as np
import pytest
from common import close
from samples import compiled

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.backend import overlap, windows

F = nn.functional
pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.filterwarnings("error::UserWarning")]
compare = functools.partial(compiled.compare, calls=5)  # two may be traces


def compare_on(function, inputs, **options):
    def make(wrap):
        step = wrap(function)
        return lambda: step(*inputs())

    compare(make, **options)


def doubles(*shape):
    return tl.randn(shape, dtype=tl.float64)


# Whole steps


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.project = nn.Sequential(nn.Linear(width, width), nn.Dropout(0.1))
        up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), up, nn.GELU(), down, nn.Dropout(0.1))

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=0.1, is_causal=True)
        x = x + self.project(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.token, self.place = nn.Embedding(65, width), nn.Embedding(24, width)
        self.rest = nn.Sequential(Block(width), Block(width), nn.LayerNorm(width))
        self.head = nn.Linear(width, 65)

    def forward(self, tokens):
        x = self.token(tokens) + self.place(tl.arange(tokens.shape[1]))
        return self.head(self.rest(x)).flatten(0, 1)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.head = nn.LSTM(5, 24, bidirectional=True), nn.Linear(48, 10)

    def forward(self, x):
        return self.head(self.layer(x)[0].mean(0))


def mlp():
    layers = nn.Linear(100, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10)
    return nn.Sequential(*layers), lambda: (tl.randn(256, 100), tl.randint(10, (256,)))


def cnn():
    first = nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(144, 10))
    return model, lambda: (tl.randn(16, 1, 12, 12), tl.randint(10, (16,)))


def gpt():
    return Gpt(), lambda: (tl.randint(65, (6, 24)), tl.randint(65, (6 * 24,)))


def lstm():
    return Recurrent(), lambda: (tl.randn(7, 9, 5), tl.randint(10, (9,)))


def training(model, wrap):
    optimizer = tl.optim.Adam(model.parameters(), eps=1e-4)

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss

    return step, optimizer


@pytest.mark.parametrize("task", [mlp, cnn, gpt, lstm])
def test_training_follows_the_cpu(task):
    def make(wrap):
        model, batch = task()
        step, optimizer = training(model, wrap)
        schedule, parameters = tl.optim.lr_scheduler.ExponentialLR(optimizer, 0.8), model.parameters

        def call():
            loss = step(*batch())
            schedule.step()
            return [loss, *parameters(), *(x.grad for x in parameters())]

        return call

    compare(make, rtol=1e-4, atol=2e-6)


@pytest.mark.parametrize("task, limit", [(mlp, 30), (cnn, 60), (gpt, 150)])
def test_a_step_launches_little_uploads_nothing_and_waits_once(task, limit, emulator):
    model, batch = task()
    (step, _), (x, y) = training(model, tl.jit), batch()
    for _ in range(3):
        step(x, y)
    emulator.counts.clear()
    step(x, y)
    counts = emulator.counts
    assert counts["kernels"] + counts["products"] + counts["copies"] <= limit
    assert (counts["uploads"], counts["waits"]) == (0, 1)


@pytest.mark.parametrize("bad", [65, -1, 2**40])
@pytest.mark.parametrize("which", [0, 1], ids=["token", "label"])
def test_a_bad_index_raises_and_changes_no_weight_or_count(which, bad):
    model, batch = gpt()
    (step, optimizer), given = training(model, tl.jit), batch()
    for _ in range(3):
        step(*given)

    def state():
        kept = [x for entry in optimizer.state.values() for x in entry.values()]
        return [x.tolist() for x in [*model.parameters(), *kept]]

    before, given[which].view(-1)[5] = state(), bad
    with pytest.raises(IndexError, match=str(bad)):
        step(*given)
    assert state() == before


# Single kernels


@pytest.mark.parametrize(
    "shape", [(1, 1, 3), (5, 7, 3), (3, 257, 33), (2, 9001, 1), (40, 3, 700), (1, 2, 40_003)]
)
def test_reductions_over_any_axes(shape):
    def reductions(x):
        dims = [0, 1, 2, (0, 1), (0, 2), (1, 2), (0, 1, 2)]
        sums = [(x * x).sum(dim) for dim in dims] + [x.transpose(0, 2).amax(dim) for dim in dims]
        return [*sums, (x > 2).any(1), (x > 0).sum(), (1 + x / 1e3).prod(1), x.flip(1).softmax(1)]

    compare_on(reductions, lambda: [doubles(*shape)], atol=1e-9)


def test_a_long_sum_of_floats_keeps_its_digits():
    x = tl.full((200_000, 4), 0.1)
    step = tl.jit(lambda: (x.mean(0), x.mean(), x.view(4, -1).mean(1)))
    for mean in [*step(), *step()]:
        close(mean, np.full(mean.shape, 0.1), rtol=1e-6)


@pytest.mark.parametrize("dtype, tolerance", [(tl.float32, 1e-4), (tl.float64, 1e-11)])
def test_products_in_any_layout(dtype, tolerance):
    def products(a, b):
        square = b[0, 0, :, :17]
        return [
            *(
                a @ b,
                b.mT @ a.mT,
                a[0, 0] @ b,
                a @ b[0, 0],
                a[:, :1] @ b[:1],
                a[..., ::2] @ b[:, :, ::2],
            ),
            *(a.flip(0) @ b.flip(2), a.transpose(0, 1) @ b.transpose(0, 1), a[..., :1, :] @ b),
            *(
                a @ b[..., :1],
                a[..., :1].expand(a.shape) @ b,
                square.T @ square,
                a[0, 0, :2] @ square,
            ),
            a.view(-1)[: 41 * 80].view(1, -1) @ b.view(-1)[: 41 * 80],
        ]

    def inputs():
        return tl.randn(2, 3, 35, 41, dtype=dtype), tl.randn(2, 3, 41, 50, dtype=dtype)

    compare_on(products, inputs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", [tl.float64, tl.int64, tl.int32, tl.uint8])
def test_sums_into_scattered_places(dtype):
    spread = tl.op(lambda x: overlap(windows(x, 1, (3,), (2,), (1,)), 1, (51,), (2,), (1,)))

    def scattered(x, rows):
        written = x.clone()
        written[rows] = x[:1]
        return [x.index_add(0, rows % 70, x[rows]), spread(x), written, x[:, rows % 51]]

    def inputs():
        return tl.randint(20, (70, 51)).to(dtype), tl.randint(-70, 70, (300,))

    compare_on(scattered, inputs)


def test_more_arrays_than_one_launch_can_name():
    compare_on(
        lambda x: [row * 2 for row in x], lambda: [[doubles(3) for _ in range(260)]], calls=2
    )


# Between the host and the GPU


def test_a_step_may_use_both_devices():
    def make(wrap):
        device, weight = tl.get_default_device(), doubles(3, 4)[:, ::2].flip(0).requires_grad_()
        scale = tl.tensor(2.0, device="cpu", requires_grad=True)
        seen, optimizer = tl.zeros((), device="cpu"), tl.optim.SGD([weight, scale], 0.01)

        @wrap
        def step(x, rows):
            optimizer.zero_grad()
            noise = tl.rand(3, device="cpu").to(device)[tl.randperm(3)]
            loss = ((x.to(device) + noise) @ weight * scale)[rows].square().mean()
            loss.backward()
            optimizer.step()
            seen.add_(loss.detach().cpu())
            return loss, loss.detach(), loss.detach().cpu() + 1, x * 2

        def call():
            results = step(doubles(5, 3).cpu(), tl.randint(5, (4,), device="cpu"))
            assert [x.device for x in results] == [device, device, "cpu", "cpu"]
            return [*results, weight, scale, seen]

        return call

    compare(make, rtol=1e-6)


def test_what_has_no_kernel_of_ours_runs_through_cupy():
    foreign = tl.op(lambda x: np.vectorize(math.gamma)(np.asarray(x)))

    def calls(x):
        square = x.flip(0) + 5 * tl.eye(4)
        return [
            x.flip(1).cumsum(1),
            *x.sort(0),
            square.inverse(),
            foreign(x.abs()),
            x[:0] * 2,
            x.long(),
        ]

    compare_on(calls, lambda: [doubles(4, 4)])


def test_scan_equals_a_loop():
    def make(wrap):
        model, batch = mlp()
        step, _ = training(model, wrap)

        def call():
            xs, ys = map(tl.stack, zip(*[batch() for _ in range(3)]))
            return [step.scan(xs, ys) if hasattr(step, "scan") else tl.stack([*map(step, xs, ys)])]

        return call

    compare(make, rtol=1e-4)


def test_a_compiled_model_trains_in_an_ordinary_loop():
    def make(wrap):
        model, batch = gpt()
        step, _ = training(model if wrap(model) is model else tl.compile(model), lambda step: step)
        return lambda: [step(*batch()), *(x.grad for x in model.parameters())]

    compare(make, rtol=1e-4, atol=2e-6)


def test_a_step_needs_no_llvmlite_and_may_hold_the_first_kernel_of_its_process():
    program = """
import sys
sys.modules["llvmlite"] = None
import tinygrad_lr as tl
step = tl.jit(lambda: tl.ones(3) * tl.arange(3), backend="native")
assert [step().tolist() for _ in range(3)] == [[0, 1, 2]] * 3
assert (step.traces, step.eager_reason) == (1, None)
assert "tinygrad_lr.compiler.targets.cuda" in sys.modules
"""
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", program], check=True)
