"""Gradient clipping."""

from collections.abc import Iterable

import numpy as np

from ... import backend
from ...core.graph import call_site
from ...core.memory import note_write
from ...core.mode import quiet
from ...core.tensor import Tensor, wrap
from ...ops.creation import zeros
from ...ops.grad_modes import no_grad


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0
) -> Tensor:
    """Shrink all gradients by one factor, to a joint norm of at most `max_norm`.

    Returns the norm that they had.
    """
    if not (max_norm >= 0 and (p := float(norm_type)) > 0):
        raise ValueError(f"expected max_norm >= 0 and norm_type > 0, not {max_norm}, {norm_type}")
    grads = _gradients(parameters)
    if not grads:
        return zeros(())
    backend.same_device("clip_grad_norm_", *grads)
    return quiet.copy().run(_shrink, grads, float(max_norm), p)


def _shrink(grads: list[Tensor], max_norm: float, p: float) -> Tensor:
    norm = backend.joint_norm([grad._array for grad in grads], p)
    factor = np.minimum(max_norm / (norm + 1e-6), 1)
    if not (isinstance(factor, np.floating) and factor == 1):  # on the CPU, looking is free
        for grad in grads:
            grad._array *= factor
        note_write("clip_grad_norm_", [grad._array for grad in grads], call_site())
    return wrap(norm)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Clamp every element of every gradient to ±`clip_value`."""
    if not clip_value >= 0:
        raise ValueError(f"expected clip_value >= 0, not {clip_value}")
    with no_grad():
        for grad in _gradients(parameters):
            grad.clamp_(-clip_value, clip_value)


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    tensors = [parameters] if isinstance(parameters, Tensor) else dict.fromkeys(parameters)
    if not tensors:
        raise ValueError(
            "there are no parameters to clip. A generator can be used only once: call "
            "model.parameters() again, or keep it in a list."
        )
    return [grad for x in tensors if (grad := x.grad) is not None and grad._array.size]
