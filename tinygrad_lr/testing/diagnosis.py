"""Saying what is wrong with a gradient, in the words of the usual mistakes."""

import itertools
import math

import numpy as np

from ..backend import Array
from ..core.op import Op
from ..core.rules import Rule
from ..core.sites import describe_site
from ..core.tensor import Tensor
from .differences import Comparison, Trial, claimed_slope, signed


def describe_rule(op: Op, rule: Rule) -> str:
    """A rule by name, and the last line of its source: usually its `return`."""
    code = rule.function.__code__
    _, offset = max((line or 0, start) for start, _, line in code.co_lines())
    return f"the rule for {rule.input!r} of {op.name}, at {describe_site((code, offset))}"


def diagnose(trial: Trial, x: Tensor, found: Comparison) -> str:
    """The worst element of a failed comparison, and the likely mistake."""
    wrong = found.wrong if found.wrong.any() else found.disagrees
    worst = np.unravel_index(np.argmax(np.where(wrong, found.excess, -1)), wrong.shape)
    index = tuple(map(int, worst[1:]))  # the first axis is the incoming gradient
    bad = found.disagrees.any(axis=0)
    return (
        f"worst element: {list(index) or 'the only one'}, at the value {trial.point[x][index]:.6g}"
        f" ({bad.sum()} of {bad.size} disagree)\n"
        f"  backward gives {found.backward[worst]:.6g}, central differences give "
        f"{found.measured[worst]:.6g}\n"
        f"diagnosis: {_mistake(trial, x, found, worst)}"
    )


def _mistake(trial: Trial, x: Tensor, found: Comparison, worst: tuple[np.intp, ...]) -> str:
    given, true = found.backward, found.measured
    if not np.array_equal(trial.values({}), trial.center, equal_nan=True):
        return "the same input gave two results. Draw random numbers from tl, or draw them outside."
    if not np.isfinite(true[worst]):
        return "the result is NaN or infinite near this point. Test inside the domain."
    if not found.wrong.any():
        left, right = found.left[worst], found.right[worst]
        if abs(right - left) <= 2 * found.rounding:
            return "the result is so large that a step of eps is lost in rounding. Raise eps."
        return (
            f"a kink at the test point: the slope is {left:.6g} on the left and {right:.6g} on the "
            "right. The rule may well be right: test a little to one side."
        )
    if not np.isfinite(given).all():
        return "the gradient is NaN or infinite where the slope is not. Look for 0 / 0 or 0 * inf."
    if not given.any():
        return "the gradient is zero, but the result does depend on this input."
    if np.array_equal(given[0], given[1]):
        return "the incoming gradient is ignored. Multiply by `grad`: that is the chain rule."
    if (factor := _factor(trial, x, found)) is not None:
        if math.isclose(factor, -1, rel_tol=1e-3):
            return "wrong sign. The gradient is the negative of the true one."
        return f"a constant factor. The gradient is {factor:.4g} times the true one."
    orders = itertools.permutations(range(1, given.ndim))
    if any(_same(true.transpose(0, *order).reshape(given.shape), given) for order in orders):
        return "a transposed result. It has the right numbers in the wrong places."
    if x.numel() == trial.center.size:
        pushed = [trial.along(x, row.reshape(x.shape)) for row in trial.incoming]
        if _same(np.reshape(pushed, given.shape), given):
            return "a transposed Jacobian. A rule maps `grad` back: look for a missing .mT or flip."
    return "none of the usual mistakes. Derive the formula again."


def _factor(trial: Trial, x: Tensor, found: Comparison) -> float | None:
    """The constant that the gradient is off by, if there is one."""
    factor = np.sum(found.backward * found.measured) / np.sum(found.measured**2)
    # At one point any two numbers differ by a factor, so it must hold at a second one too.
    moves = {y: 0.02 * trial.point[y] * signed(trial.rng, y.shape) for y in trial.variables}
    direction = signed(trial.rng, x.shape)
    step = trial.tolerance.eps * direction
    after, before = (trial.values(moves | {x: moves[x] + side * step}) for side in (1, -1))
    nearby = trial.incoming @ np.nan_to_num(after - before) / (2 * trial.tolerance.eps)
    claimed = claimed_slope(trial.backward(moves)[x], direction)
    holds = _same(found.backward, factor * found.measured) and _same(claimed, factor * nearby)
    return float(factor) if holds else None


def _same(a: Array, b: Array) -> bool:
    return bool(np.linalg.norm(a - b) <= 1e-4 * np.linalg.norm(a))
