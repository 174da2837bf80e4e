"""The training loop, and the scores of its result."""

import copy
import importlib.util
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import tinygrad_lr as tl

from .. import nn, optim
from ..backend import Array
from ..core.tensor import Tensor
from ..nn import functional as F

LEARNING_RATES = {"adam": 0.003, "adamw": 0.003, "rmsprop": 0.001, "sgd": 0.01}
JIT_STEPS = 10_000  # about where compiling a step has paid for itself
Progress = Callable[[int, int, float, float], None]  # epoch, of how many, and its two losses


@dataclass
class Settings:
    """How to train. What is left as None is chosen to suit the optimizer and the table's size."""

    hidden: Sequence[int] = (64, 64)
    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    optimizer: str = "adam"
    seed: int = 0
    device: str | None = None


def make_network(sizes: Sequence[int]) -> nn.Module:
    """Linear layers between the given sizes, with a ReLU after all but the last."""
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise(sizes):
        layers += [nn.Linear(before, after), nn.ReLU()]
    return nn.Sequential(*layers[:-1]).float()


def outputs(network: nn.Module, inputs: Array) -> Array:
    """The network's outputs as float64, a slice of rows at a time to keep memory small."""
    device = next(network.parameters()).device
    with tl.no_grad():
        parts = np.split(inputs, range(8192, len(inputs), 8192))
        results = [network(tl.tensor(part, device=device)).cpu().numpy() for part in parts]
    return np.concatenate(results, dtype=float)


def fit(
    network: nn.Module, inputs: Array, targets: Array, settings: Settings, progress: Progress
) -> list[list[float]]:
    """Train on shuffled rows, and return each epoch's training and validation loss.

    A tenth of the rows validate: the network ends with the weights that did best on them.
    """
    device = next(network.parameters()).device
    held = max(1, len(inputs) // 10)
    rows = len(inputs) - held
    batch_size = min(rows, settings.batch_size or (64 if rows < 50_000 else 256))
    steps = rows // batch_size
    epochs = settings.epochs or min(200, max(5, 2000 // steps))
    lr = settings.lr or LEARNING_RATES[settings.optimizer]
    optimizer = _optimizer(settings.optimizer, list(network.parameters()), lr)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    loss_of: Callable[..., Tensor] = F.mse_loss if targets.ndim == 2 else F.cross_entropy
    train_x, train_y = (tl.tensor(a[held:], device=device) for a in (inputs, targets))
    data = tl.utils.data.TensorDataset(train_x, train_y)
    batches = tl.utils.data.DataLoader(data, batch_size, shuffle=True, drop_last=True)
    check_x, check_y = (tl.tensor(a[:held], device=device) for a in (inputs, targets))

    def step(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(network(x), y)
        loss.backward()
        optimizer.step()
        return loss

    def finite(loss: Tensor) -> float:
        if math.isfinite(value := loss.item()):
            return value
        raise FloatingPointError(
            f"the loss became {value} in epoch {len(history) + 1}: the learning rate {lr:g} is "
            f"probably too high, so try --lr {min(lr / 10, LEARNING_RATES[settings.optimizer]):g}"
        )

    worth_it = (
        epochs * steps >= JIT_STEPS and device == "cpu" and importlib.util.find_spec("llvmlite")
    )
    take_step = tl.jit(step) if worth_it else step
    history: list[list[float]] = []
    best, lowest = {}, math.inf
    for epoch in range(1, epochs + 1):
        loss = sum(finite(take_step(x, y)) for x, y in batches) / steps
        schedule.step()
        with tl.no_grad():
            validation = finite(loss_of(network(check_x), check_y))
        if validation < lowest:
            best, lowest = copy.deepcopy(network.state_dict()), validation
        history.append([loss, validation])
        progress(epoch, epochs, loss, validation)
    network.load_state_dict(best)
    return history


def _optimizer(name: str, parameters: list[nn.Parameter], lr: float) -> optim.Optimizer:
    if name == "sgd":
        return optim.SGD(parameters, lr, momentum=0.9)
    kinds = {"adam": optim.Adam, "adamw": optim.AdamW, "rmsprop": optim.RMSprop}
    return kinds[name](parameters, lr)


def regression_scores(predicted: Array, actual: Array) -> dict[str, Any]:
    """Errors in the target's units. R² = 1 - MSE / variance is None if the target never varies."""
    mse, variance = np.mean((predicted - actual) ** 2), actual.var(axis=0).mean()
    r2 = float(1 - mse / variance) if np.ptp(actual, axis=0).any() else None
    mae = float(np.abs(predicted - actual).mean())
    return {"loss": float(mse), "rmse": math.sqrt(mse), "mae": mae, "r2": r2}


def class_scores(predicted: Array, actual: Array) -> dict[str, Any]:
    """Scores of class probabilities. Balanced accuracy is the mean of each class's accuracy."""
    right = predicted.argmax(axis=1) == actual
    given = predicted[np.arange(len(actual)), actual]
    return {
        "loss": float(-np.log(np.maximum(given, 1e-15)).mean()),
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(np.mean([right[actual == c].mean() for c in np.unique(actual)])),
    }
