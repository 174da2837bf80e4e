"""Losses for predicting numbers. `reduction` is "mean", "sum", or "none" for one per element."""

import math

import numpy as np

from ...backend import Array
from ...core.op import apply, op
from ...core.tensor import Tensor
from .precision import sums_in_float32


def check_tensors(name: str, input: object, target: object) -> None:
    """Refuse a prediction or a target that is not a tensor."""
    for role, x in (("prediction", input), ("target", target)):
        if not isinstance(x, Tensor):
            fix = "does forward() end in a return?" if x is None else "wrap it in tl.tensor(...)"
            raise TypeError(f"{name} needs a Tensor as its {role}, not {type(x).__name__}: {fix}")


def check_shapes(name: str, input: Tensor, target: Tensor) -> None:
    """Refuse to broadcast: (n, 1) against (n,) would give a wrong loss that looks right."""
    try:
        fits = input.shape == target.shape
    except AttributeError:
        check_tensors(name, input, target)
        raise
    if not fits:
        raise ValueError(
            f"{name} got shapes {input.shape} and {target.shape}, and would compare every "
            "prediction with every target: match them with squeeze() or unsqueeze()"
        )


def known(reduction: str) -> str:
    """`reduction`, if it is one of the three."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    return reduction


def reduced(losses: Tensor, reduction: str) -> Tensor:
    """The mean of the losses, their sum, or the losses as they are."""
    if known(reduction) == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()


@op(shapes="(...),(...)")
def _mse_loss(input: Array, target: Array) -> Array:
    error = (input - target).reshape(-1)
    return np.dot(error, error) / error.shape[0]


@_mse_loss.derivative("input")
def mse_loss_grad_input(grad: Array, input: Array, target: Array) -> Array:
    return (input - target) * (grad * 2 / math.prod(input.shape))


@_mse_loss.derivative("target")
def mse_loss_grad_target(grad: Array, input: Array, target: Array) -> Array:
    return (target - input) * (grad * 2 / math.prod(input.shape))


@sums_in_float32
def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """mean((input - target) ** 2)"""
    check_shapes("mse_loss", input, target)
    if reduction == "mean":
        return apply(_mse_loss, (input, target))
    return reduced((input - target).square(), reduction)


@sums_in_float32
def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """mean(|input - target|)"""
    check_shapes("l1_loss", input, target)
    return reduced((input - target).abs(), reduction)


@sums_in_float32
def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """The mean of error ** 2 / (2 * beta) where |error| < beta, else of |error| - beta / 2."""
    check_shapes("smooth_l1_loss", input, target)
    if beta < 0:
        raise ValueError(f"beta must not be negative, and is {beta}")
    if beta == 0:
        return l1_loss(input, target, reduction=reduction)
    return huber_loss(input, target, reduction, beta) / beta


@sums_in_float32
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    """The mean of error ** 2 / 2 where |error| < delta, else of delta * (|error| - delta / 2)."""
    check_shapes("huber_loss", input, target)
    if not delta > 0:
        raise ValueError(f"delta must be positive, and is {delta}")
    error = input - target
    slope = error.clamp(-delta, delta)
    return reduced(slope * (error - slope / 2), reduction)
