"""Losses for predicting classes: minus the log of the probability given to the right one."""

import math

import numpy as np

from ...backend import Array, Shape, arange, cast, check_range, keep, take, total
from ...core.op import apply, op
from ...core.tensor import Tensor, wrap
from ...ops.reductions import _log_softmax
from .activations import logsigmoid
from .basic import integers, matches, probability
from .regression import check_shapes, known, reduced


def _logs(p: Array) -> tuple[Array, Array]:
    """log(p) and log(1 - p), but at least -100, so that a certain mistake has a finite loss."""
    return np.maximum(np.log(p), -100), np.maximum(np.log1p(-p), -100)


@op(shapes="(...),(...)", domain=(0.1, 0.9))
def _binary_cross_entropy(input: Array, target: Array) -> Array:
    yes, no = _logs(input)
    return (target - 1) * no - target * yes


@_binary_cross_entropy.derivative("input")
def _(grad: Array, input: Array, target: Array) -> Array:
    return grad * (input - target) / np.maximum(input * (1 - input), 1e-12)


@_binary_cross_entropy.derivative("target")
def _(grad: Array, input: Array) -> Array:
    yes, no = _logs(input)
    return grad * (no - yes)


def _check_probabilities(x: Tensor, what: str) -> None:
    values = x._array if x.is_floating_point() else x.float()._array
    strays = np.clip(keep(values, (values < 0) | (values > 1)), -9999, 9999)
    rounded_out = np.sign(strays) * np.ceil(np.abs(strays))
    check_range(cast(rounded_out, np.dtype(np.int64)), 0, 2, what)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """mean(-target * log(input) - (1 - target) * log(1 - input)), for probabilities."""
    check_shapes("binary_cross_entropy", input, target)
    _check_probabilities(input, "binary_cross_entropy needs a sigmoid before it: an input near")
    _check_probabilities(target, "binary_cross_entropy: a target near")
    return reduced(_weighted(_binary_cross_entropy(input, target), weight), reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), accurate for scores of any size."""
    check_shapes("binary_cross_entropy_with_logits", input, target)
    yes = _weighted(target * logsigmoid(input), pos_weight)
    return reduced(_weighted((target - 1.0) * logsigmoid(-input) - yes, weight), reduction)


def _weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is not None and np.broadcast_shapes(losses.shape, weight.shape) != losses.shape:
        raise ValueError(f"weights of shape {weight.shape} do not fit losses of {losses.shape}")
    return losses if weight is None else losses * weight


@op
def _nll_loss(input: Array, labels: Array, shares: Array, reduction: str) -> Array:
    """-input[row, label] * share for each row. The mean is weighted by the shares."""
    starts = arange(labels.shape[0], labels) * input.shape[1]
    losses = keep(take(input.reshape(-1), starts + labels, 0), shares != 0) * -shares
    if reduction == "none":
        return losses
    return total(losses, (0,), False) / (total(shares, (0,), False) if reduction == "mean" else 1)


@_nll_loss.derivative("input")
def _(grad: Array, input_shape: Shape, labels: Array, shares: Array, reduction: str) -> Array:
    grad = grad / total(shares, (0,), False) if reduction == "mean" else grad
    return keep(keep(-grad * shares, shares != 0)[:, None], matches(labels, input_shape[1]))


def _classes_last(input: Tensor, weight: Tensor | None) -> Tensor:
    """(classes,), (batch, classes) or (batch, classes, ...) with the classes as the last axis."""
    if input.ndim == 0:
        raise ValueError("expected a score for each class, (batch, classes), but got one number")
    scores = input if input.ndim <= 2 else input.movedim(1, -1)
    if weight is not None and weight.shape != scores.shape[-1:]:
        raise ValueError(f"{scores.shape[-1]} classes need a weight each, not {weight.shape}")
    return scores


def _against_labels(
    logs: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float = 0,
) -> Tensor:
    """The loss from log-probabilities that have the classes as their last axis."""
    labels, classes = integers("the class labels", target), logs.shape[-1]
    if labels.shape != logs.shape[:-1]:
        raise ValueError(
            f"the scores have {classes} classes on axis 1, and need labels of {logs.shape[:-1]}, "
            f"not {labels.shape}: squeeze() the labels, or reshape the scores to (-1, classes)"
        )
    if logs.ndim != 2:
        rows = (logs.reshape(-1, classes), target.reshape(-1))
        loss = _against_labels(*rows, weight, ignore_index, reduction, smoothing)
        return loss.reshape(target.shape) if reduction == "none" else loss
    counted = labels != ignore_index
    labels = wrap(check_range(labels * counted, 0, classes, "label"))
    shares = wrap(cast(counted, logs.dtype))  # how much each row counts
    shares = shares if weight is None else shares * weight[labels].to(logs.dtype)
    loss = apply(_nll_loss, (logs, labels, shares, known(reduction)))
    if not smoothing:
        return loss
    spread = -_weighted(logs, weight).mean(1).where(wrap(counted), 0)
    spread = spread.sum() / shares.sum() if reduction == "mean" else reduced(spread, reduction)
    return (1 - smoothing) * loss + smoothing * spread


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """mean(-input[row, target[row]]) for log-probabilities, weighted by the targets' classes."""
    return _against_labels(_classes_last(input, weight), target, weight, ignore_index, reduction)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of log_softmax(input). The target holds labels, or a probability for each class.

    `label_smoothing` is the part of each target that is spread evenly over all classes.
    """
    smoothing = probability("label_smoothing", label_smoothing)
    logs = apply(_log_softmax, (_classes_last(input, weight), (input.ndim - 1,)))
    if getattr(target, "shape", None) != input.shape or target.dtype.kind != "f":
        return _against_labels(logs, target, weight, ignore_index, reduction, smoothing)
    if ignore_index >= 0:
        raise ValueError("ignore_index needs class labels, and the target holds probabilities")
    wanted = _classes_last(target, None) * (1 - smoothing) + smoothing / logs.shape[-1]
    logs = logs.masked_fill((wanted == 0) & (logs == -math.inf), 0)  # 0 * log(0) is 0
    return reduced(-_weighted(wanted * logs, weight).sum(-1), reduction)
