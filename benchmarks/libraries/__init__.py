"""Who takes part. Each module here has a `build(name, workload, device)` that gives a Trainer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Library:
    """One column of the tables."""

    label: str
    module: str  # the file in this folder that builds its step
    imports: tuple[str, ...]  # loaded before the clock starts and the memory is first read
    models: tuple[str, ...]
    devices: tuple[str, ...] = ("cpu",)
    compiled: bool = False


@dataclass
class Trainer:
    """A model at its starting weights, and how to train it."""

    step: Callable[[Any, Any], Any]  # trains on one batch and returns the loss
    batches: list[tuple[Any, Any]]
    read: Callable[[Any], list[float]]  # waits for all the work; gives the losses of a call
    steps_per_call: int = 1


BOTH = ("cpu", "cuda")
NETS = ("mlp", "cnn", "attention")
FIRST_ORDER = (*NETS, "lstm", "gru", "gpt", "resnet", "vae")
ALL = (*FIRST_ORDER, "pinn")
TL = ("tinygrad_lr",)
TORCH = ("torch", "torch._dynamo")  # torch.optim loads the second, which is no cost of training
LIBRARIES = {
    "tl": Library("tinygrad_lr", "torch_like", TL, (*ALL, "scalar"), BOTH),
    "tl.compile": Library("tl.compile", "torch_like", TL, FIRST_ORDER, compiled=True),
    "tl.jit": Library("tl.jit", "torch_like", TL, ALL, BOTH, compiled=True),
    "tl.scan": Library("step.scan", "torch_like", TL, NETS, compiled=True),
    "torch": Library("PyTorch", "torch_like", TORCH, (*ALL, "scalar"), BOTH),
    "torch.compile": Library("torch.compile", "torch_like", TORCH, ALL, compiled=True),
    "torch.graph": Library("CUDA graphs", "torch_like", TORCH, ALL, ("cuda",), compiled=True),
    "jax.jit": Library("jax.jit", "with_jax", ("jax",), ALL, BOTH, compiled=True),
    "lax.scan": Library("lax.scan", "with_jax", ("jax",), NETS, compiled=True),
    "autograd": Library("autograd", "on_numpy", ("autograd",), ("mlp", "scalar")),
    "mygrad": Library("MyGrad", "on_numpy", ("mygrad",), ("mlp", "cnn", "scalar")),
    "micrograd": Library("micrograd", "on_numpy", ("micrograd.engine",), ("scalar",)),
    "numpy": Library("Hand NumPy", "on_numpy", ("numpy",), ("mlp",)),
}


def scalar_loss(weight: Any, bias: Any, xs: list[float], ys: list[float]) -> Any:
    """A line's mean squared error, one point at a time: five operations for each."""
    total = 0.0
    for x, y in zip(xs, ys):
        error = weight * x + bias - y
        total = total + error * error
    return total * (1 / len(xs))


def as_floats(batches: list[tuple[Any, Any]]) -> list[tuple[list[float], list[float]]]:
    """The batches of the scalar graph, as lists of Python floats."""
    return [(x.ravel().tolist(), y.ravel().tolist()) for x, y in batches]
