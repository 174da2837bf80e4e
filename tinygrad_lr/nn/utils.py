"""Gradient clipping."""

import math
from collections.abc import Iterable

import numpy as np

from ..backend import Array, total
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
    norm = wrap(quiet.copy().run(lambda: _norm(np.stack([_norm(g._array, p) for g in grads]), p)))
    factor = (max_norm / (norm + 1e-6)).clamp(max=1)
    with no_grad():
        for grad in grads:
            grad.mul_(factor)
    return norm


def _norm(x: Array, p: float) -> Array:
    """The p-norm, measured in units of the largest element, so that its power cannot overflow."""
    sizes = np.abs(x).reshape(-1)
    largest = np.max(sizes)
    if p == math.inf:
        return largest
    unit = np.where((largest > 0) & (largest < math.inf), largest, 1)
    return unit * total((sizes / unit) ** p, (0,), False) ** (1 / p)
