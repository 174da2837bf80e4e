"""Linear maps, table look-ups and dropout."""

import numpy as np

from ...backend import Array, Shape, cast, check_range, keep
from ...backend.shortcuts import matches, matmul, plus_bias
from ...core.op import apply, op
from ...core.tensor import Tensor, wrap
from ...ops.indexing import _index, after_check
from ...ops.linalg import as_rows
from ...ops.piecewise import where
from ...ops.random import rand
from ...views.writes import overwrite


@op(
    integers=True,
    shapes="(...,k),(m,k),(m)",
    expects="expected (..., in), (out, in) and (out,): check in_features",
)
def linear(input: Array, weight: Array, bias: Array = None) -> Array:
    """input @ weight.T + bias"""
    if weight.ndim != 2 or getattr(bias, "ndim", 0) > 1:
        raise ValueError("the weight must be a matrix, and the bias a vector")
    if weight.dtype.kind == "b":
        raise TypeError("it takes numbers, not booleans: convert with .float()")
    return plus_bias(matmul(input, weight.T), bias)


@linear.derivative("input")
def linear_grad_input(grad: Array, weight: Array) -> Array:
    return matmul(grad, weight)


@linear.derivative("weight")
def linear_grad_weight(grad: Array, input: Array) -> Array:
    return matmul(as_rows(grad).T, as_rows(input))


@linear.derivative("bias")
def linear_grad_bias(grad: Array) -> Array:
    return grad


def integers(what: str, x: Tensor) -> Array:
    """The array in a tensor that must hold integers."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{what} must be a Tensor, not {type(x).__name__}: use tl.tensor")
    if x.dtype.kind not in "iu":
        raise TypeError(f"{what} must hold integers, not {x.dtype}: convert with .long()")
    return x._array if x.dtype == np.int64 else cast(x._array, np.dtype(np.int64))


def probability(what: str, p: float) -> float:
    """`p`, once it is known to be between 0 and 1."""
    if not 0 <= p <= 1:
        raise ValueError(f"{what} must be between 0 and 1, not {p}")
    return p


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """weight[input]. Row `padding_idx` gets no gradient."""
    what = "num_embeddings must exceed every index: embedding index"
    rows = check_range(integers("embedding's input", input), 0, len(weight), what)
    out = apply(_index, (weight, (0,), after_check(input, rows)))
    if padding_idx is None:
        return out
    return where((input == range(len(weight))[padding_idx])[..., None], wrap(out._array), out)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last axis with 1 at each label and 0 elsewhere. By default it ends at the largest."""
    labels = integers("one_hot's input", tensor)
    classes = int(tensor.max()) + 1 if num_classes == -1 else num_classes
    return wrap(matches(check_range(labels, 0, classes, "label"), classes)).long()


@op(stops="it dropped those elements on this pass")
def _dropout(input: Array, kept: Array, scale: float) -> Array:
    return keep(input, kept) * scale


@_dropout.derivative("input")
def dropout_grad(grad: Array, kept: Array, scale: float) -> Array:
    return keep(grad, kept) * scale


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the rest so that the mean is unchanged."""
    return _drop(input, input.shape, p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, from (batch, channels, ...)."""
    return _drop(input, input.shape[:2] + (1,) * (input.ndim - 2), p, training, inplace)


def _drop(input: Tensor, draws: Shape, p: float, training: bool, inplace: bool) -> Tensor:
    if probability("dropout's p", p) == 0 or not training:
        return input
    if inplace:
        return overwrite(input, _drop, draws, p, training, False)
    kept = rand(draws, dtype=np.float32, device=input.device) >= p
    scale = 1 / (1 - p) if p < 1 else 0.0
    return apply(_dropout, (input, kept, scale))
