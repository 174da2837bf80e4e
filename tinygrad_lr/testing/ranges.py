"""Where else a rule may be wrong: far from 0, and near each number that the op mentions."""

import inspect
import math
from collections.abc import Iterator
from types import CodeType
from typing import Any

import numpy as np

from ..core.op import Op
from ..core.tensor import Tensor
from .differences import Comparison, Trial, claimed_slope

Range = tuple[float, float]
FAR: list[Range] = [(3, 15), (-15, -3), (15, 100), (-100, -15)]
MOST = 8  # constants that get a range of their own


def constants(op: Op, hints: dict[str, Any]) -> list[float]:
    """The sizes of the numbers in an op's bodies and options, where a branch is likely to be."""
    bodies = [op.forward, *(rule.function for rule in op.rules.values())]
    found = [*hints.values(), *(x for body in bodies for x in _mentioned(body, set()))]
    sizes = [abs(float(x)) for x in found if isinstance(x, (int, float, np.floating, np.integer))]
    return list(dict.fromkeys(size for size in sizes if 1e-4 <= size <= 1e6))[:MOST]


def _mentioned(x: Any, seen: set[int]) -> Iterator[Any]:
    """Constants, defaults, closure variables and globals, also of the helpers in its file."""
    x = inspect.unwrap(x) if inspect.isfunction(x) else x
    parts: list[Any] = []
    if isinstance(x, tuple):
        parts = list(x)
    elif isinstance(x, CodeType):
        parts = list(x.co_consts)
    elif inspect.isfunction(x) and id(x) not in seen:
        seen.add(id(x))
        used = inspect.getclosurevars(x)
        parts = [x.__code__, x.__defaults__, *(x.__kwdefaults__ or {}).values()]
        named = [*used.nonlocals.values(), *used.globals.values()]
        parts += [y for y in named if getattr(y, "__globals__", x.__globals__) is x.__globals__]
    yield x
    for part in parts:
        yield from _mentioned(part, seen)


def ranges(sizes: list[float], domain: Range | None) -> list[Range]:
    """The ranges to try for one input. A `domain` is all that the op is meant for."""
    near = [(sign * size - size / 2, sign * size + size / 2) for size in sizes for sign in (1, -1)]
    if domain is None:
        return FAR + near
    inside = [(max(low, domain[0]), min(high, domain[1])) for low, high in near]
    return [(low, high) for low, high in inside if low < high]


def surely_wrong(trial: Trial, x: Tensor, found: Comparison, width: float) -> bool:
    """Whether the worst element is wrong at every size of step.

    Far from 0 a correct forward may bend too fast for one step, and round too coarsely for another.
    """
    row, *index = np.unravel_index(
        np.argmax(np.where(found.wrong, found.excess, -1)), found.wrong.shape
    )
    unit = np.zeros(x.shape)
    unit[*index] = 1
    claimed = claimed_slope(trial.gradients[x], unit)[row]
    steps = [width * 10.0**power / trial.tolerance.eps for power in range(-6, 0)]
    slopes = np.array([trial.incoming[row] @ trial.along(x, unit * step) / step for step in steps])
    error = abs(slopes[0] - claimed)
    steady = np.ptp(slopes[:2]) < error / 100 and error > 1e-3 * abs(claimed)
    return bool(math.isfinite(error) and steady and (abs(slopes - claimed) > error / 2).all())
