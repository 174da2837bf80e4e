"""The few numbers that are kept of a step that was looked at closely."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...autograd.anomaly import numbers
from ...core.tensor import Tensor
from ..account import rms
from ..records import Snapshot
from .network import Network, gradient_norm

# For each activation, where its output shows it too flat to learn through.
FLAT = {
    "relu": lambda out: out == 0,
    "tanh": lambda out: np.abs(out) > 0.97,
    "sigmoid": lambda out: np.abs(out - 0.5) > 0.485,
}
MANY = 0.7  # of a layer's units
TOO_SMALL_TO_OVERSHOOT = 0.02  # an update that is not worth a second forward pass


class Units(NamedTuple):
    """How many values each unit of an activation gave, and how many of those were flat."""

    kind: str
    flat: Any
    given: int

    @property
    def stuck(self) -> float:
        """The part of the units that were flat throughout. A ReLU that ever fires is alive."""
        return float(np.mean(self.flat >= self.given * (0.995 if self.kind == "relu" else 0.7)))


class Sample:
    """Measurements of one step. A layer goes by its weight."""

    def __init__(self, network: Network) -> None:
        self.step, self.loss = network.step, float(np.mean(network.story.output.array))
        tensors, top = network.parameters, network.prediction
        self.gradient = {tensors[x]: rms(x.grad) for x in tensors if x.grad is not None}
        self.activation = {tensors[weight]: rms(x.array) for x, weight in network.layers.items()}
        self.gain: dict[Tensor, float] = {}  # its output's gradient, over the prediction's
        if top and (start := gradient_norm(top)):
            for layer, weight in network.layers.items():
                gain = gradient_norm(layer) / start
                self.gain[tensors[weight]] = max(gain, self.gain.get(tensors[weight], 0))
        batches = enumerate(x for x in network.outputs if x.shape[:1] > (1,))
        rolled = {x: np.roll(x.array, 1 + i % (len(x.array) - 1), 0) for i, x in batches}
        self.shuffled = network.loss_with(rolled)  # if each sample got another's prediction
        self.units = {key: _units(*pair) for key, pair in activations(network).items()}
        self.update: dict[Tensor, float] = {}  # relative to the weights
        self.loss_after = math.nan  # on the same batch, after that update

    def follow(self, network: Network) -> bool:
        """Measure the update that came of this step. False if there has been none yet."""
        now = {
            value: numbers(tensor)
            for value, tensor in network.parameters.items()
            if tensor in self.gradient and tensor.shape == value.shape
        }
        update = {network.parameters[x]: rms(now[x] - x.array) / scale(x) for x in now}
        if not any(update.values()):
            return False
        self.update = update
        if any(size > TOO_SMALL_TO_OVERSHOOT for size in self.update.values()):
            self.loss_after = network.loss_with(now)
        return True


def activations(network: Network) -> dict[tuple[Tensor, str], tuple[Snapshot, Snapshot]]:
    """By weight and op: the activation that follows a layer, and that layer."""
    found = {}
    latest: dict[Snapshot, Snapshot] = {}  # for each value, the layer that it comes from
    for value in network.story.values:
        behind = (latest[x] for x in value.parents if x in latest)
        layer = value if value in network.layers else max(behind, key=_time, default=None)
        if layer is None:
            continue
        latest[value] = layer
        kind = _kind(value)
        if kind in FLAT and value.requires_grad and value.shape == layer.shape and value.size > 1:
            # With another use of its input, as in leaky_relu, the gradient has a way round it.
            alone = len(network.users[value.parents[0]]) == 1
            if alone and (value in network.hidden or (kind, *value.parents) == ("relu", layer)):
                found[network.parameters[network.layers[layer]], kind] = value, layer
    return found


def _kind(value: Snapshot) -> str:
    """A plain recurrent layer is one op, which ends in its activation."""
    if value.op != "rnn":
        return value.op
    return "tanh" if (value.array < 0).any() else "relu"


def _units(value: Snapshot, layer: Snapshot) -> Units:
    axis = 1 if "convolution" in layer.op else len(value.shape) - 1
    others = tuple(i for i in range(len(value.shape)) if i != axis)
    kind = _kind(value)
    return Units(kind, FLAT[kind](value.array).sum(others), value.size // value.shape[axis])


def scale(weight: Snapshot) -> float:
    """The size of a weight. One that starts near zero counts as if it had the usual start."""
    return max(rms(weight.array), 0.3 / math.sqrt(max(weight.shape, default=1)))


def _time(value: Snapshot) -> int:
    return value.time
