"""Tensors among Python, NumPy and other libraries; random numbers; devices."""

import copy
import io
import pickle
import subprocess
import sys

import method_stub
import numpy as np
import pytest
from common import T, close, host

import tinygrad_lr as tl


def test_the_method_stub_is_current():
    assert method_stub.PATH.read_text() == method_stub.stub(), "run python tests/method_stub.py"


def test_printing():
    x = T([1.0, 2.5], device="cpu")
    assert repr(x) == "tensor([1. , 2.5], requires_grad=True)"
    assert f"{x.sum():.2f} {x.sum()} {x * 2}" == "3.50 3.5 tensor([2., 5.], grad_fn=<mul>)"
    assert repr(tl.ones(0, 2, dtype=tl.int, device="cpu")) == "tensor([], size=(0, 2), dtype=int32)"


def test_matplotlib_draws_tensors():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    axes, x = figure.subplots(), tl.linspace(0, 1, 5)
    close(axes.plot(x, x * x)[0].get_ydata(), host(x) ** 2)
    assert len(axes.plot(tl.rand(5, 2))) == 2
    close(axes.plot([y.sum() for y in x])[0].get_ydata(), host(x))
    axes.scatter(x, x, c=x)
    axes.imshow(tl.rand(3, 4))
    axes.contourf(*tl.meshgrid(x, x), tl.rand(5, 5))
    assert axes.hist(x, bins=2)[0].tolist() == [2, 3]
    axes.bar(tl.arange(5), x)
    figure.savefig(io.BytesIO(), format="raw", dpi=20)
    with pytest.raises(RuntimeError, match="detach"):
        axes.plot(T([1.0, 2.0]))


def test_dlpack_copies_both_ways(torch):
    x = tl.arange(6.0, device="cpu").reshape(2, 3).T
    theirs = torch.from_dlpack(x)
    back = tl.from_dlpack(theirs)
    theirs += 1
    close(back, x)
    close(np.from_dlpack(x) + 1, theirs)
    close(np.from_dlpack(x.sum()), 15)
    close(tl.tensor(theirs), theirs)
    with pytest.raises(BufferError, match="detach"):
        np.from_dlpack(T([1.0]))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent(duplicate):
    w = tl.nn.Parameter(tl.ones(2))
    (w * w).sum().backward()
    w.note = ["kept"]
    a, b, plain = duplicate([w, w, w.detach()[0]])
    assert a is b and type(a) is tl.nn.Parameter and a.note == ["kept"] and a.device == w.device
    a.sum().backward()
    a.data += 1
    plain += 1
    close(tl.stack([w, w.grad, a, a.grad])[:, 0], [1, 2, 2, 3])
    with pytest.raises(RuntimeError, match="leaf"):
        duplicate(w * 2)


def test_a_generator_is_a_stream_of_its_own():
    def draws(**source):
        x = tl.ones(4)
        return tl.cat([
            tl.rand(2, **source), tl.randn(2, **source), tl.randint(3, 9, (2,), **source),
            tl.randperm(4, **source), x.multinomial(2, **source), (x / 2).bernoulli(**source),
            x.clone().uniform_(**source), x.clone().normal_(**source), tl.normal(x, 2, **source),
            x.clone().bernoulli_(0.5, **source),
        ])  # fmt: skip

    own = draws(generator=tl.Generator().manual_seed(0))
    close(draws(), own)
    assert not tl.equal(draws(), own)


def test_distributions():
    n = 20000
    close(tl.stack([tl.rand(n).mean(), tl.randn(n).std(), tl.normal(3.0, 0.5, (n,)).mean()]),
          [0.5, 1, 3], atol=0.02)  # fmt: skip
    assert tl.rand(n, dtype=tl.half).max() < 1
    assert set(tl.randint(2, 5, (99,)).tolist()) == {2, 3, 4}
    weights = tl.tensor([1.0, 0, 3])
    for drawn in (weights.multinomial(n, True), weights.expand(n, 3).multinomial(2)[:, 0]):
        close(np.bincount(host(drawn)) / n, [0.25, 0, 0.75], atol=0.01)


def test_the_default_dtype():
    tl.set_default_dtype(tl.float64)
    try:
        made = [tl.tensor(1.0), tl.ones(1), tl.rand(1), tl.arange(2) / 2, tl.arange(2).exp()]
    finally:
        tl.set_default_dtype(tl.float32)
    assert {x.dtype for x in made} == {tl.float64}


def test_an_unknown_device_raises():
    with pytest.raises(ValueError, match="'gpu'.*'cuda'"):
        tl.ones(1).to("gpu")


@pytest.mark.skipif(tl.cuda.is_available(), reason="there is a GPU")
def test_a_missing_gpu_raises_and_never_falls_back():
    for ask in (
        lambda: tl.set_default_device("cuda"),
        lambda: tl.ones(1).cuda(),
        lambda: tl.ones(1).to(tl.device("cuda:0")),
        lambda: tl.tensor([1.0], device="cuda"),
        lambda: tl.randn(1, device="cuda"),
        tl.cuda.synchronize,
    ):
        with pytest.raises(RuntimeError, match="CuPy.*or use device 'cpu'"):
            ask()
    assert tl.get_default_device() == "cpu" and tl.cuda.device_count() == 0


def test_the_environment_chooses_the_device_and_a_missing_cupy_is_named(monkeypatch):
    monkeypatch.setenv("TINYGRAD_LR_DEVICE", "cuda")
    code = "import sys; sys.modules['cupy'] = None; import tinygrad_lr as tl; tl.ones(1)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.returncode and "pip install" in run.stderr


def test_a_tensor_with_one_element_is_a_number_in_a_list(torch):
    for build in (lambda x: [x, x], lambda x: [[x], [x[None]]], lambda x: [x, 2.0]):
        close(tl.tensor(build(tl.ones(1))), torch.tensor(build(torch.ones(1))))


def test_type_names_a_tensors_kind_and_takes_that_name():
    x = tl.ones(2, device="cpu")
    assert x.type() == "torch.FloatTensor" and x.type("torch.LongTensor").dtype == tl.int64
    with pytest.raises(ValueError, match="takes a dtype"):
        x.type("float")
