"""What is particular to the GPU."""

import copy
import pickle

import numpy as np
import pytest
from common import T, close, host, listed
from samples.numpy_calls import CALLS, WITH_HOST_ARRAYS, prepared

import tinygrad_lr as tl
from tinygrad_lr import backend, nn

F = nn.functional
pytestmark = [
    pytest.mark.usefixtures("gpu"),
    pytest.mark.filterwarnings("error::tinygrad_lr.compiler.EagerWarning"),
]
BOTH_AND_THE_FIX = r"(?s)(?=.*cpu)(?=.*cuda).*\.to\("
ORDERS = [("cpu", "cuda"), ("cuda", "cpu")]


def evaluate(code, first="cuda", second="cuda"):
    """`x`, `v` and `i` are on the first device, and `y`, `w`, `j` and `mask` on the second."""
    names = {"tl": tl, "nn": nn, "F": F, "np": np, "second": second}
    for device, (matrix, vector, index) in ((first, "xvi"), (second, "ywj")):
        names[matrix] = tl.rand(3, 3, device=device, requires_grad=True)
        names[vector] = tl.rand(3, device=device)
        names[index] = tl.tensor([0, 2, 1], device=device)
    return eval(code, names | {"mask": names["y"] > 0.5})


@pytest.mark.parametrize("first, second", ORDERS)
@pytest.mark.parametrize(
    "code",
    listed("""
    x + y; x @ y; x < y; x ** y; tl.maximum(x, y); x.clamp(min=y); tl.where(mask, x, 0)
    tl.cat([x, y]); tl.stack([x, y]); tl.einsum("ij,jk", x, y); tl.linalg.solve(x, y); np.add(x, y)
    x.masked_fill(mask, 0); tl.equal(x, y); tl.allclose(x, y); tl.tensor([x, y]); i & j
    x.gather(1, j[None]); x.index_select(0, j); x.index_add(0, i, y); x.index_add(0, j, x)
    x.scatter(1, i[None], y); x.scatter(1, j[None], x); x.scatter_add(1, i[None], y); x.lerp(y, 1)
    v.add_(w); (x * 1).mul_(y); v.addcmul_(w, w); v.masked_fill_(w > 0, 1); tl.normal(v, w)
    v.index_add_(0, i, w); v.scatter_(0, i, w); tl.bincount(i, w); tl.vmap(tl.dot)(x, y)
    (x * 2).backward(y); tl.autograd.grad(x * 2, x, y); setattr(x, "grad", y.detach())
    tl.func.vjp(tl.exp, x)[1](y); tl.func.jvp(tl.exp, (x,), (y,)); tl.jit(tl.add)(v, w)
    (x.register_hook(lambda grad: grad.to(second)), x.sum().backward())
    nn.Linear(3, 2).to(second)(x); nn.Conv1d(3, 2, 1).to(second)(x); nn.LayerNorm(3).to(second)(x)
    nn.Conv2d(1, 2, 1).to(second)(x[None, None]); nn.Embedding(3, 2).to(second)(i)
    nn.BatchNorm1d(3).to(second)(x); nn.BatchNorm1d(3).to(second).eval()(x)
    nn.BatchNorm1d(3, affine=False).to(second)(x); nn.GRUCell(3, 2).to(second)(x)
    F.scaled_dot_product_attention(x, x, x, mask); F.scaled_dot_product_attention(x, y, y)
    F.mse_loss(x, y); F.l1_loss(x, y); F.smooth_l1_loss(x, y); F.binary_cross_entropy(x, y)
    F.binary_cross_entropy_with_logits(x, y); F.cross_entropy(x, j); F.cross_entropy(x, y)
    F.nll_loss(x, j); F.cross_entropy(x, i, w); F.cross_entropy(x, j, v)
    F.binary_cross_entropy(x, x, w); F.embedding(j, x)
    (x.sum().backward(), y.sum().backward(), nn.utils.clip_grad_norm_([x, y], 1))
    """),
)  # fmt: skip
def test_mixing_devices_names_both_and_the_fix(code, first, second):
    evaluate(code, first, first)
    with pytest.raises(RuntimeError, match=BOTH_AND_THE_FIX):
        evaluate(code, first, second)


@pytest.mark.parametrize("first, second", ORDERS)
@pytest.mark.parametrize("kind", [tl.optim.SGD, tl.optim.Adam, tl.optim.RMSprop])
def test_an_optimizer_refuses_a_gradient_on_another_device(kind, first, second):
    model = nn.Linear(2, 1).to(first)
    optimizer, loss = kind(model.parameters(), lr=0.1), model(tl.ones(2, device=first)).sum()
    before = host(model.to(second).weight).copy()
    loss.backward()
    with pytest.raises(RuntimeError, match=BOTH_AND_THE_FIX):
        optimizer.step()
    close(model.weight, before)


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_cpu_number_may_join_the_gpu_and_gets_its_gradient_on_the_cpu(create_graph):
    for prepare in (lambda s: s, lambda s: s * 1):  # a 0-d array, and a NumPy scalar
        scale, x = T(2.0, device="cpu"), T([1.0, 2.0])
        (prepare(scale) * x).sum().backward(create_graph=create_graph)
        assert (scale.grad.device, x.grad.device) == ("cpu", "cuda")
        close(scale.grad, 3.0)
        close(x.grad, [2, 2])


def test_indices_may_come_from_the_cpu_and_copies_may_cross():
    x, rows = tl.zeros(3), tl.tensor([0, 2], device="cpu")
    x[rows] = tl.tensor([1.0, 2.0], device="cpu")
    assert x[rows].device == "cuda"
    close(tl.zeros(3, device="cpu").copy_(x), [1, 0, 2])
    with pytest.raises(RuntimeError, match=BOTH_AND_THE_FIX):
        x.cpu()[rows.cuda()]


@pytest.mark.parametrize("bad", [3, -4])
@pytest.mark.parametrize(
    "code",
    listed("""
    x[BAD]; x[:, BAD]; x[i, BAD]; x[BAD[1]]; x[BAD.tolist()]; x.T[BAD]; x.gather(1, BAD[None])
    x.index_select(0, BAD); x.index_add(0, BAD, y); x.scatter(1, BAD[None], y); np.take(x, BAD, 0)
    x.scatter_add(1, BAD[None], y); v.__setitem__(BAD, 1); (x * 1).__setitem__((i, BAD), 1)
    np.take_along_axis(x, BAD[:, None], 1); tl.vmap(lambda row, k: row[k])(x, BAD)
    F.embedding(BAD, x); F.one_hot(BAD, 3); F.cross_entropy(x, BAD); F.nll_loss(x, BAD, v)
    [step(x.data, k) for step in [tl.jit(F.cross_entropy)] for k in (i, i, BAD)]
    [step(x.data, k) for step in [tl.jit(lambda x, k: x[k])] for k in (i, i, BAD)]
    """),
)  # fmt: skip
def test_an_index_or_label_out_of_range_raises(code, bad):
    evaluate(code.replace("BAD", "tl.tensor([0, 2, 1])"))
    with pytest.raises(IndexError, match=str(bad)):
        evaluate(code.replace("BAD", f"tl.tensor([0, {bad}, 1])"))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.mix = nn.Embedding(5, 4), nn.LayerNorm(4), nn.Linear(4, 3)

    def forward(self, tokens):
        x = self.norm(self.embed(tokens))
        return self.mix(F.gelu(F.scaled_dot_product_attention(x, x, x, is_causal=True))[:, -1])


def regression():
    layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 1)
    return nn.Sequential(*layers), F.mse_loss, tl.randn(6, 4), tl.randn(6, 1)


def images():
    layers = nn.Conv2d(1, 3, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.AvgPool2d(2)
    model = nn.Sequential(*layers, nn.Flatten())
    return model, F.cross_entropy, tl.randn(6, 1, 4, 4), tl.randint(3, (6,))


def tokens():
    return Attention(), F.cross_entropy, tl.randint(5, (6, 3)), tl.randint(3, (6,))


OPTIMIZERS = {
    "sgd": lambda params: tl.optim.SGD(params, 0.1, momentum=0.9, weight_decay=0.01),
    "adam": lambda params: tl.optim.Adam(params, amsgrad=True),
    "adamw": tl.optim.AdamW,
    "rmsprop": lambda params: tl.optim.RMSprop(params, centered=True, momentum=0.5),
}


def training(task, optimizer="adam", wrap=lambda step: step):
    model, loss_of, x, y = task()
    optimizer = OPTIMIZERS[optimizer](model.parameters())

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        loss = loss_of(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    return model, optimizer, lambda: step(*[z.to(next(model.parameters()).device) for z in (x, y)])


@pytest.mark.parametrize("wrap", [lambda step: step, tl.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("task, checks", [(regression, 0), (images, 1), (tokens, 2)])
def test_a_step_waits_only_to_check_indices(task, checks, optimizer, wrap, emulator):
    _, _, step = training(task, optimizer, wrap)
    for _ in range(3):
        step()
    emulator.counts.clear()
    loss, checks = step(), min(checks, 1) if wrap is tl.jit else checks
    assert emulator.counts["waits"] == checks
    loss.item()
    assert emulator.counts["waits"] == checks + 1


@pytest.mark.parametrize("wrap", [lambda step: step, tl.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("task", [regression, images, tokens])
def test_one_seed_gives_one_run_on_both_devices(task, wrap):
    runs = []
    for device in ("cpu", "cuda"):
        tl.set_default_device(device)
        tl.manual_seed(1)
        _, _, step = training(task, "sgd", wrap if device == "cuda" else lambda step: step)
        runs.append(tl.stack([step() for _ in range(5)]))
        assert runs[-1].device == device
    close(*runs, rtol=1e-4)


@pytest.mark.parametrize("first, second", ORDERS)
@pytest.mark.parametrize("map_location", [False, True])
def test_a_checkpoint_goes_on_on_the_other_device(first, second, map_location, tmp_path):
    def start(device):
        tl.set_default_device(device)
        tl.manual_seed(1)
        return training(tokens, "sgd")

    model, optimizer, step = start(first)
    step()
    tl.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, tmp_path / "run")
    expected = tl.stack([step() for _ in range(3)])

    model, optimizer, step = start(second)
    saved = tl.load(tmp_path / "run", map_location=second if map_location else None)
    assert saved["model"]["mix.bias"].device == (second if map_location else first)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    losses = tl.stack([step() for _ in range(3)])
    assert losses.device == second
    close(losses, expected, rtol=1e-4)


def test_a_checkpoint_from_the_gpu_loads_where_there_is_none(tmp_path, monkeypatch):
    tl.save(tl.arange(3), tmp_path / "x")
    monkeypatch.setattr(backend, "cuda_is_available", lambda: False)
    assert tl.load(tmp_path / "x").device == "cpu" and tl.load(tmp_path / "x").tolist() == [0, 1, 2]


@pytest.mark.parametrize("wrap", [lambda step: step, tl.jit], ids=["eager", "jit"])
def test_a_model_may_move_between_steps(wrap):
    runs = []
    for route in (["cuda"] * 3, ["cuda", "cpu", "cuda"]):
        tl.manual_seed(1)
        model, _, step = training(tokens, "rmsprop", wrap)
        runs.append([step().item() for device in route for _ in range(3) if model.to(device)])
    close(*runs, rtol=1e-3)


def test_copies_stay_on_the_gpu():
    x, cupy = tl.arange(3.0), backend.module("cuda")
    foreign = tl.tensor(cupy.arange(3.0)), tl.from_dlpack(cupy.arange(3.0)), tl.from_dlpack(x)
    for made in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), *foreign):
        assert made.device == "cuda" and made.add_(1).tolist() == [1, 2, 3]
    assert x.tolist() == [0, 1, 2]


@tl.op
def too_large(x):
    return np.zeros_like(x, shape=(2**40,))


@pytest.mark.parametrize(
    "make",
    [lambda: tl.zeros(2**40), lambda: too_large(tl.ones(1)), lambda: tl.ones(1).repeat(2**40)],
)
def test_running_out_of_memory_says_what_to_do(make):
    with pytest.raises(MemoryError, match="(?s)allocating.*GPU is out of memory.*smaller batch"):
        make()
    close(tl.ones(2) + 1, [2, 2])


@pytest.mark.parametrize("call", [call for call in CALLS if call not in WITH_HOST_ARRAYS])
def test_the_subset_runs_on_cupy_arrays_as_in_an_ops_body(call):
    function, batches = prepared(call.replace("np.linalg.solve(a, x)", "backend.solve(a, x)"))
    arrays = [batch[0, ...] for batch in batches]
    result = function(*[backend.transfer(array, backend.CUDA) for array in arrays])
    assert backend.device_of(result) == "cuda"
    close(backend.to_host(result), function(*arrays))


@pytest.mark.parametrize("dtype", [tl.bool, tl.uint8, np.int8, np.int16, tl.int32, tl.float16])
def test_every_dtype_can_be_added_at_an_index(dtype):
    added = tl.zeros(2, dtype=dtype).index_add(0, tl.tensor([1, 1]), tl.ones(2, dtype=dtype))
    assert added.dtype == dtype
    close(added, np.array([0, 2]).astype(dtype))


@pytest.mark.parametrize("code", ["inv(x * 0)", "solve(x * 0, y)", "cholesky(-x)"])
def test_a_matrix_with_no_answer_raises(code):
    with pytest.raises(tl.linalg.LinAlgError):
        evaluate(f"tl.linalg.{code}")


def test_an_op_may_return_a_python_number():
    assert tl.op(lambda x: 1.5)(tl.ones(3)).tolist() == 1.5


def test_a_write_does_not_reach_saved_windows():
    x, scale = tl.arange(3.0), T(1.0)
    total = (backend.windows(x, 0, (2,), (1,), (1,)) * scale).sum()
    x.zero_()
    total.backward()
    close(scale.grad, 4.0)


def test_a_write_may_overlap_its_source():
    x = tl.arange(4.0)
    x[1:] = x[:-1]
    x[:-1].copy_(x.detach()[1:])
    close(x, [0, 1, 2, 2])
