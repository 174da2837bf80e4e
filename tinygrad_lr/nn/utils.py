"""Gradient clipping."""

import math
from collections.abc import Iterable

import numpy as np

from ..backend import Array, same_device, total
from ..core.mode import no_grad
from ..core.op import quiet
from ..core.tensor import Tensor, wrap
from ..ops.creation import zeros


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0
) -> Tensor:
    """Shrink all gradients by one factor, to a joint norm of at most `max_norm`.

    Returns the norm that they had.
    """
    tensors = [parameters] if isinstance(parameters, Tensor) else list(dict.fromkeys(parameters))
    if not tensors:
        raise ValueError(
            "clip_grad_norm_ got no parameters. A generator can be used only once: call "
            "model.parameters() again, or keep it in a list."
        )
    if not (max_norm >= 0 and (p := float(norm_type)) > 0):
        raise ValueError(f"expected max_norm >= 0 and norm_type > 0, not {max_norm}, {norm_type}")
    grads = [x.grad for x in tensors if x.grad is not None and x.numel()]
    if not grads:
        return zeros((), device=tensors[0].device)
    same_device("clip_grad_norm_", *grads)
    norm = quiet.copy().run(_joint_norm, [grad._array for grad in grads], p)
    if isinstance(norm, np.floating) and norm + 1e-6 <= max_norm:  # on the CPU, looking is free
        return wrap(norm)
    factor = (max_norm / (wrap(norm) + 1e-6)).clamp(max=1)
    with no_grad():
        for grad in grads:
            grad.mul_(factor)
    return wrap(norm)


def _joint_norm(arrays: list[Array], p: float) -> Array:
    if p == 2 and all(type(x) is np.ndarray and x.itemsize > 2 for x in arrays):
        squares = sum(x.ravel("K").dot(x.ravel("K")) for x in arrays)
        if 1e-20 < squares < math.inf:  # nothing overflowed, or was too small to be squared
            return np.sqrt(squares)
    return _norm(np.stack([_norm(x, p) for x in arrays]), p)


def _norm(x: Array, p: float) -> Array:
    """The p-norm, measured in units of the largest element, so that its power cannot overflow."""
    sizes = np.abs(x).reshape(-1)
    largest = np.max(sizes)
    if p == math.inf:
        return largest
    unit = np.where((largest > 0) & (largest < math.inf), largest, 1)
    return unit * total((sizes / unit) ** p, (0,), False) ** (1 / p)
