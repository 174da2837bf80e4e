"""One step's graph, read as a network: its weights, layers and prediction."""

import collections
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...autograd.anomaly import numbers
from ...autograd.watchers import unwatched
from ...core.mode import recording
from ...core.tensor import Tensor, wrap
from ..account import rms
from ..records import INFIX, Snapshot
from ..story import Story

NO_LAYERS = {*INFIX, "cat", "stack", "where"}


class Network:
    """The story of a training step, and the part that each of its values plays."""

    def __init__(
        self, step: int, story: Story, parameters: dict[Snapshot, Tensor], batches: list[Any]
    ) -> None:
        self.step, self.story, self.parameters = step, story, parameters
        self.batches = batches  # the values that surely have their samples along axis 0
        self.users: dict[Snapshot, list[Snapshot]] = collections.defaultdict(list)
        self.weights = {x: x for x in parameters}  # and what is made of them alone, such as w.T
        self.layers: dict[Snapshot, Snapshot] = {}  # each product with a weight, and that weight
        for value in story.values:
            given = [self.weights.get(x) for x in value.parents]
            for parent in value.parents:
                self.users[parent].append(value)
            if weight := next(filter(None, given), None):
                if all(given):
                    self.weights[value] = weight
                elif value.op == "matmul" or (len(weight.shape) > 1 and value.op not in NO_LAYERS):
                    self.layers[value] = weight
        self.hidden: set[Snapshot] = set()  # the values that some layer is computed from
        for value in reversed(story.values):
            if value in self.layers or value in self.hidden:
                self.hidden.update(value.parents)
        self.outputs = [x for x in self.layers if x not in self.hidden]
        # Of several, such as a second head or a gradient penalty, the one that counts for most.
        self.prediction = max(self.outputs, key=gradient_norm, default=None)

    def named(self, variables: list[tuple[str, Any]]) -> Story:
        """Its story, with the program's names in it. Finding those is slow, so it waits."""
        if not self.story.output.named:
            self.story.name_after(variables, [])
        return self.story

    def value_of(self, parameter: Tensor) -> Snapshot | None:
        """The record of a parameter, if it took part."""
        return next((value for value, x in self.parameters.items() if x is parameter), None)

    def inputs(self) -> list[Snapshot]:
        """The data that a weight is applied to."""
        used = [x for weight in self.weights for x in self.users[weight] if x not in self.weights]
        first = [x for x in used if x in self.layers or (x.op == "mul" and not self.layers)]
        found = [x for value in first for x in value.parents if x not in self.weights]
        return [x for x in dict.fromkeys(found) if not x.requires_grad and x.shape]

    def replay(
        self, changes: dict[Snapshot, Any], amend: Callable[..., Any] | None = None
    ) -> dict[Snapshot, Any] | None:
        """The values that follow from changed ones, or None if they cannot be computed again.

        Ops are run on copies and the program is not called, so nothing of the run can change.
        """
        new = dict(changes)
        with unwatched(), recording(False):
            for value in self.story.values:
                if value in changes or not any(parent in new for parent in value.parents):
                    continue
                array = _computed(value, new)
                if array is None:
                    return None
                new[value] = amend(value, new, array) if amend else array
        return new

    def loss_with(self, changes: dict[Snapshot, Any]) -> float:
        """The step's loss, had these values been different. NaN if there is no telling."""
        new = self.replay(changes) or {}
        return float(np.mean(new.get(self.story.output, np.nan)))


def gradient_norm(value: Snapshot) -> float:
    """The length of a value's gradient."""
    return 0 if value.grad is None else rms(value.grad) * math.sqrt(value.size)


def _computed(value: Snapshot, new: dict[Snapshot, Any]) -> Any:
    if value.op == "detach":
        return new[value.parents[0]]
    if value.operation is None or value.arguments is None:
        return None
    args = [wrap(new.get(x, x.array)) if isinstance(x, Snapshot) else x for x in value.arguments]
    try:
        result = value.operation.apply(tuple(args))
    except (ArithmeticError, LookupError, RuntimeError, ValueError):
        return None  # the op refuses the changed numbers
    return np.asarray(numbers(result if value.part is None else result[value.part]))


def over_batch(args: tuple[Any, ...]) -> bool:
    """Whether the arguments of a reduction take it over axis 0 and not 1, as batch_norm's do."""
    input, axes, *_ = args
    return len(input.shape) > 1 and axes is not None and 0 in axes and 1 not in axes
