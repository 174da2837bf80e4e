"""The slopes of a function, found twice: by backward, and by moving its inputs a little."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import autograd
from ..autograd.watchers import Watcher
from ..backend import Array, default_generator, to_host, transfer
from ..backend.trees import leaves
from ..core.op import Op
from ..core.tensor import Tensor, wrap
from ..ops.grad_modes import enable_grad

NARROW = (np.dtype(np.float16), np.dtype(np.float32))


class Tolerance(NamedTuple):
    """The size of a step, and how far a gradient may be from what that step measures."""

    eps: float = 1e-6
    atol: float = 1e-6
    rtol: float = 1e-5


def is_float(x: Any) -> bool:
    """Whether `x` is a floating tensor."""
    return isinstance(x, Tensor) and x.dtype.kind == "f"


def widened(x: Any) -> Any:
    """A floating tensor or dtype as float64. Anything else stays as it is."""
    if isinstance(x, Tensor):
        return x.to(widened(x.dtype))
    return np.dtype(np.float64) if isinstance(x, np.dtype) and x in NARROW else x


class InFloat64(Watcher):
    """Repeats in float64 any op that came out narrower, such as a layer with float32 weights."""

    def forward(self, op: Op, args: tuple[Any, ...], result: Any) -> None:
        outputs = leaves(result)
        narrow = any(y.requires_grad and y.dtype in NARROW for y in outputs)
        if narrow and op.hints.get("checkable", True):
            wide = [widened(arg) for arg in args]
            if any(new is not old for new, old in zip(wide, args)):
                for y, again in zip(outputs, leaves(op(*wide))):
                    y._array, y._node = again._array, again._node


def signed(rng: np.random.Generator, shape: Any) -> Array:
    """Random numbers of either sign and a size near 1, so that every element counts."""
    return np.asarray(rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape))


def claimed_slope(gradients: Array, direction: Array) -> Array:
    """The slope along `direction` according to each of two gradients: <gradient, direction>."""
    return (gradients * direction).reshape(2, -1).sum(axis=1)


class Comparison(NamedTuple):
    """A gradient beside the slopes on each side. The first axis is the incoming gradient."""

    backward: Array
    left: Array
    right: Array
    rounding: Array  # how much of a slope may be rounding error
    tolerance: Tolerance

    @property
    def measured(self) -> Array:
        """The central difference, (f(x + eps) - f(x - eps)) / (2 eps)."""
        return (self.left + self.right) / 2

    @property
    def excess(self) -> Array:
        """How far each element is beyond the tolerance. NaN is infinitely far."""
        allowed = self.tolerance.atol + self.tolerance.rtol * abs(self.measured)
        return np.nan_to_num(abs(self.backward - self.measured) - allowed, nan=np.inf)

    @property
    def disagrees(self) -> Array:
        """The elements that are beyond the tolerance, for whatever reason."""
        return self.excess > 0

    @property
    def wrong(self) -> Array:
        """The elements whose error neither a kink nor rounding can explain."""
        return ~(self.excess <= abs(self.right - self.left) + self.rounding)


class Trial:
    """`f` near one point. It takes over the tensors in `args`: every run refills them."""

    def __init__(self, f: Callable[..., Any], args: Any, tolerance: Tolerance) -> None:
        self.f, self.args, self.tolerance = f, args, tolerance
        self.tensors = {i: x for i, x in enumerate(leaves(args)) if isinstance(x, Tensor)}
        self.point = {x: to_host(x).astype(widened(x.dtype)) for x in self.tensors.values()}
        self.variables = dict.fromkeys(x for x in self.point if x.requires_grad)
        self.rng = np.random.default_rng(0)
        self.draws = default_generator.get_state()
        self.center = self.values({})
        # Two incoming gradients of opposite signs. Ones would pass a rule that ignores them.
        first = signed(self.rng, self.center.shape)
        self.incoming = np.stack([first, -first * self.rng.uniform(0.5, 1.5, first.shape)])
        self.gradients = self.backward({})

    def run(self, moves: dict[Tensor, Array]) -> list[Tensor]:
        """The floating results of `f`, with some inputs moved."""
        for x, array in self.point.items():
            x._array = transfer(array + moves[x] if x in moves else array, x.device)
            x._node = x._grad = x._alias = None
            x.requires_grad_(x in self.variables)
        default_generator.set_state(self.draws)  # so dropout drops the same elements each time
        with enable_grad(), InFloat64():
            results = leaves(self.f(*self.args))
        outputs = [y for y in results if is_float(y)]
        if not outputs:
            raise TypeError(f"the function must return a floating tensor, but gave {results}")
        return outputs

    def values(self, moves: dict[Tensor, Array]) -> Array:
        """The same results as one vector."""
        return np.concatenate([to_host(y).ravel() for y in self.run(moves)], dtype=np.float64)

    def backward(self, moves: dict[Tensor, Array]) -> dict[Tensor, Array]:
        """What backward gives each variable, for both incoming gradients."""
        tracked, parts, start = [], [], 0
        for y in self.run(moves):
            if y.requires_grad:
                tracked.append(y)
                parts.append(self.incoming[:, start : start + y.numel()].reshape(2, *y.shape))
            start += y.numel()
        found = []
        for row in range(2):
            seeds = [wrap(transfer(part[row], y.device)) for y, part in zip(tracked, parts)]
            with InFloat64():
                grads = autograd.grad(
                    tracked, [*self.variables], seeds, retain_graph=True, materialize_grads=True
                )
            found.append([to_host(grad) for grad in grads])
        return {x: np.stack(both) for x, *both in zip(self.variables, *found)}

    def slope(self, x: Tensor, direction: Array, side: int) -> Array:
        """How fast each result changes along `direction`, on the left (-1) or the right (1)."""
        step = side * self.tolerance.eps
        moved = self.values({x: step * direction})
        return np.where(moved == self.center, 0, moved - self.center) / step  # inf - inf is 0 here

    def along(self, x: Tensor, direction: Array) -> Array:
        """The central difference of each result along `direction`."""
        return (self.slope(x, direction, -1) + self.slope(x, direction, 1)) / 2

    def compare(self, x: Tensor) -> Comparison:
        """Move each element of `x` in turn."""
        slopes = np.zeros((2, 2, *x.shape))  # by side, then by incoming gradient
        unit = np.zeros(x.shape)
        # x + eps is rounded, so use the step that is really taken.
        point, eps = abs(self.point[x]), self.tolerance.eps
        steps = np.nan_to_num(np.maximum(point + eps - point, np.spacing(point)) / eps, nan=1)
        for index in np.ndindex(*x.shape):
            unit[index] = steps[index]
            slopes[:, :, *index] = [self.incoming @ self.slope(x, unit, side) for side in (-1, 1)]
            unit[index] = 0
        size = np.linalg.norm(self.center[np.isfinite(self.center)])
        rounding = 16 * np.finfo(np.float64).eps * size / eps
        left, right = slopes / steps
        return Comparison(self.gradients[x], left, right, rounding, self.tolerance)

    def suspect(self, x: Tensor) -> bool:
        """Whether `compare` could find anything: two runs that move all of `x` at once."""
        direction = signed(self.rng, x.shape)
        claimed = claimed_slope(self.gradients[x], direction)
        measured = self.incoming @ self.along(x, direction)
        return not np.allclose(claimed, measured, rtol=1e-7, atol=min(self.tolerance.atol, 1e-7))
