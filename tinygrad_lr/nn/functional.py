"""The formulas of the layers and losses."""

import math

from ..backend import Array, total
from ..core.op import apply, op
from ..core.tensor import Tensor
from ..ops.linalg import as_rows
from ..ops.piecewise import relu

__all__ = ["linear", "mse_loss", "relu"]


@op(shapes="(...,k),(m,k),(m)", expects="the input's last axis must be the weight's second")
def linear(input: Array, weight: Array, bias: Array = None) -> Array:
    """input @ weight.T + bias"""
    out = input @ weight.T if input.ndim <= 2 else as_rows(input) @ weight.T
    out = out if bias is None else out + bias
    return out if input.ndim <= 2 else out.reshape((*input.shape[:-1], weight.shape[0]))


@linear.derivative("input")
def _(grad: Array, weight: Array) -> Array:
    if grad.ndim <= 2:
        return grad @ weight
    return (as_rows(grad) @ weight).reshape((*grad.shape[:-1], weight.shape[1]))


@linear.derivative("weight")
def _(grad: Array, input: Array) -> Array:
    return as_rows(grad).T @ as_rows(input)


@linear.derivative("bias")
def _(grad: Array) -> Array:
    return total(as_rows(grad), (0,), False)


@op(shapes="(...),(...)")
def _mse_loss(input: Array, target: Array) -> Array:
    error = (input - target).reshape(-1)
    return error @ error / math.prod(error.shape)


@_mse_loss.derivative("input")
def _(grad: Array, input: Array, target: Array) -> Array:
    return (input - target) * (grad * 2 / math.prod(input.shape))


@_mse_loss.derivative("target")
def _(grad: Array, input: Array, target: Array) -> Array:
    return (target - input) * (grad * 2 / math.prod(input.shape))


def mse_loss(input: Tensor, target: Tensor) -> Tensor:
    """mean((input - target) ** 2)"""
    if input.shape != target.shape:
        raise ValueError(
            f"mse_loss got shapes {input.shape} and {target.shape}, and would compare every "
            "prediction with every target: match them with squeeze() or unsqueeze()"
        )
    return apply(_mse_loss, (input, target))
