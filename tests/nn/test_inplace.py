"""`inplace=True` changes the input as in PyTorch, and the gradients stay right."""

import numpy as np
import pytest
from common import T, close, host

import tinygrad_lr as tl
from tinygrad_lr import nn

LAYERS = ["ReLU(True)", "LeakyReLU(0.2, True)", "ELU(0.5, True)", "SELU(True)", "SiLU(True)"]
LAYERS += ["Dropout(1.0, True)", "Dropout2d(1.0, True)"]
# Each leaves the tensors to compare in `seen`. `h` is fresh, and requires grad or does not.
PROGRAMS = [
    "layer(h); seen = [h]",
    "assert layer(h) is h; seen = [h]",
    "skip = h; seen = [layer(h) + skip]",
    "row = h[0]; layer(h); seen = [h, row]",
    "layer(h[:, 1:]); seen = [h]",
    "logged = h.detach(); layer(h); seen = [h, logged]",
    "h += x; layer(h); seen = [h]",
    "before = h.sum(0); layer(h); seen = [before, h]",
    "h = F.max_pool2d(h, 2); logged = h.detach(); layer(h); seen = [h, logged]",
    "h = x.detach() * 2; array = h.numpy(force=True); layer(h); seen = [h, lib.tensor(array)]",
]
X = np.random.default_rng(0).normal(size=(2, 3, 4, 4))


def run(library, layer, program, x):
    names = {"lib": library, "F": library.nn.functional, "layer": layer, "x": x, "h": x * 2}
    exec(program, names)
    if terms := [(y + 1).square().sum() for y in names["seen"] if y.requires_grad]:
        sum(terms).backward()
    return [*names["seen"], *([x.grad] if terms else [])]


@pytest.mark.parametrize("source", LAYERS)
@pytest.mark.parametrize("tracked", [True, False])
def test_programs_match_pytorch(torch, source, tracked):
    for program in PROGRAMS if tl.get_default_device() == "cpu" else PROGRAMS[:-1]:
        actual, expected = (
            run(lib, eval(f"lib.nn.{source}"), program, lib.tensor(X, requires_grad=tracked))
            for lib in (tl, torch)
        )
        for a, b in zip(actual, expected, strict=True):
            close(a, b, 1e-12)


@pytest.mark.parametrize("source", ["ReLU(True)", "ELU(0.5, True)"])
@pytest.mark.parametrize("tracked", [True, False])
def test_under_the_jit(source, tracked):
    layer, weight = eval(f"nn.{source}"), tl.tensor(X, requires_grad=tracked)

    def step(batch):
        layer(batch)
        h = batch * weight
        layer(h)
        layer(h[0])
        return tl.autograd.grad(h.sum(), weight)[0] if tracked else h

    fast = tl.jit(step)
    for seed in range(3):
        a, b = (tl.tensor(np.random.default_rng(seed).normal(size=X.shape)) for _ in "ab")
        close(fast(a), step(b), 1e-12)
        close(a, b, 1e-12)
    assert "def " in fast.source


def test_what_cannot_be_overwritten_is_left_alone():
    x, whole = T([-1.0]), tl.tensor([-1])
    with pytest.raises(RuntimeError, match="inplace=True cannot change a leaf"):
        nn.ReLU(True)(x)
    with pytest.raises(RuntimeError, match="cannot put a float32"):
        nn.LeakyReLU(0.1, True)(whole)
    assert x.item() == whole.item() == -1


def test_a_value_that_the_graph_saved_keeps_its_gradient():
    w, x = T([1.0, 1.0]), tl.tensor([-2.0, 3.0])
    y = (w * x).sum()
    nn.ReLU(True)(x)
    y.backward()
    close(w.grad, [-2, 3])


def test_dropout2d_drops_whole_channels():
    y = host(nn.Dropout2d(0.25)(tl.ones(40, 50, 2, 3)))
    assert (y == y[..., :1, :1]).all()
    close(np.unique(y), [0, 4 / 3])
    assert abs((y == 0).mean() - 0.25) < 0.04
