"""How far to go along a direction in which the loss falls."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..core.tensor import Tensor


class Point(NamedTuple):
    """The loss at length `t`, its slope along the direction, and its whole gradient."""

    t: float
    loss: float
    slope: float
    grad: Tensor


def strong_wolfe(
    evaluate: Callable[[float], Point], start: Point, t: float, finest: float, tries: int
) -> Point:
    """A point where the loss has fallen and its slope has flattened, or else the best one seen.

    After `t` it evaluates at most `tries` more lengths, and none closer together than `finest`.
    """

    def fell(point: Point) -> bool:  # never true of NaN, so the search backs away from it
        return point.loss <= start.loss + 1e-4 * point.t * start.slope

    def flat(point: Point) -> bool:
        return abs(point.slope) <= -0.9 * start.slope

    # Take longer and longer steps, until a minimum lies between the last two.
    low, high, used = start, evaluate(t), 0
    while used < tries and fell(high) and (used < 2 or high.loss < low.loss):
        if flat(high):
            return high
        if high.slope >= 0:
            break
        t = _cubic_minimum(low, high, high.t + 0.01 * (high.t - low.t), 10 * high.t)
        low, high, used = high, evaluate(t), used + 1

    # Narrow that interval. `low` is its end with the lower loss.
    low, high = _by_loss(low, high)
    stalled = False
    for _ in range(tries - used):
        left, right = sorted((low.t, high.t))
        if right - left < finest:
            break
        t = _cubic_minimum(low, high, left, right)
        # A try close to an end gains little: allow one, but not two in a row.
        margin = 0.1 * (right - left)
        inner = min(max(t, left + margin), right - margin)
        stalled = t != inner and not stalled and left < t < right
        point = evaluate(t if stalled else inner)
        if not fell(point) or point.loss >= low.loss:
            low, high = _by_loss(low, point)
        elif flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.t - low.t) >= 0 else high
    return low


def _by_loss(a: Point, b: Point) -> tuple[Point, Point]:
    return (b, a) if b.loss < a.loss else (a, b)


def _cubic_minimum(a: Point, b: Point, left: float, right: float) -> float:
    """The lowest place in left..right of the cubic through two points, or else the middle."""
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
        root = math.copysign(math.sqrt(bend * bend - a.slope * b.slope), b.t - a.t)
        t = b.t - (b.t - a.t) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):  # it has no minimum
        t = math.nan
    return (left + right) / 2 if math.isnan(t) else min(max(t, left), right)
