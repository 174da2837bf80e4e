"""Losses for predicting classes: minus the log of the probability given to the right one."""

import math

import numpy as np

from ...backend import Array, Shape, arange, cast, check_range, keep, same_device, take, total
from ...backend.shortcuts import at_least_zero, matches, surely_within
from ...core.op import apply, op
from ...core.tensor import Tensor, wrap
from ...ops.reductions import _log_softmax
from ...ops.smooth import sigmoid
from .activations import logsigmoid
from .basic import integers, probability
from .precision import sums_in_float32
from .regression import check_shapes, check_tensors, known, reduced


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
    if surely_within(x._array, 0, 1):
        return
    values = x._array if x.is_floating_point() else x.float()._array
    strays = np.clip(keep(values, (values < 0) | (values > 1)), -9999, 9999)
    rounded_out = np.sign(strays) * np.ceil(np.abs(strays))
    check_range(cast(rounded_out, np.dtype(np.int64)), 0, 2, what)


@sums_in_float32
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """mean(-target * log(input) - (1 - target) * log(1 - input)), for probabilities."""
    check_shapes("binary_cross_entropy", input, target)
    _check_probabilities(input, "binary_cross_entropy needs a sigmoid before it: an input near")
    _check_probabilities(target, "binary_cross_entropy: a target near")
    return reduced(_weighted(_binary_cross_entropy(input, target), weight), reduction)


@op
def _binary_cross_entropy_with_logits(input: Array, target: Array) -> Array:
    return at_least_zero(input) - input * target + np.log1p(np.exp(-np.abs(input)))


@_binary_cross_entropy_with_logits.derivative("input")
def with_logits_grad_input(grad: Array, input: Array, target: Array) -> Array:
    moderate = np.clip(input, -87, 87)  # an exp that overflows would spoil the next derivative
    return (sigmoid.forward(moderate) - target) * grad


@_binary_cross_entropy_with_logits.derivative("target")
def with_logits_grad_target(grad: Array, input: Array) -> Array:
    return -input * grad


@sums_in_float32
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
    losses = _binary_cross_entropy_with_logits(input, target)
    if pos_weight is not None:  # which multiplies the term -target * log(sigmoid(input))
        losses = losses + _weighted(target * logsigmoid(input), 1.0 - pos_weight)
    return reduced(_weighted(losses, weight), reduction)


def _weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is not None and np.broadcast_shapes(losses.shape, weight.shape) != losses.shape:
        raise ValueError(f"weights of shape {weight.shape} do not fit losses of {losses.shape}")
    return losses if weight is None else losses * weight


@op
def _nll_loss(input: Array, chosen: Array, count: Array, axes: Shape) -> Array:
    return -total(keep(input, chosen), axes, False) / count


@_nll_loss.derivative("input")
def _(grad: Array, chosen: Array, count: Array, axes: Shape) -> Array:
    share = -grad / count
    return keep(share if len(axes) == chosen.ndim else share[..., None], chosen)


@op
def _cross_entropy(input: Array, labels: Array) -> Array:
    powers = np.exp(input)  # only for the moderate scores that _is_usual lets through
    right = take(powers.reshape(-1), _places(input, labels), 0)
    return np.add.reduce(np.log(total(powers, (1,), False) / right)) / input.shape[0]


@_cross_entropy.derivative("input")
def _(grad: Array, input: Array, labels: Array) -> Array:
    """(softmax(input) - one_hot(labels)) * grad / len(input)"""
    powers, share = np.exp(input), grad / input.shape[0]
    scale = share / total(powers, (1,), True)
    if not type(powers) is type(scale) is type(labels) is np.ndarray:
        return powers * scale - keep(share, matches(labels, input.shape[1]))
    powers *= scale  # the same in place, with no one-hot array
    powers.flat[_places(input, labels)] -= share
    return powers


def _places(input: Array, labels: Array) -> Array:
    """Where each row's right class is among all the scores."""
    return arange(input.shape[0], labels) * input.shape[1] + labels


def _is_usual(scores: Array, labels: Array, ignore_index: int) -> bool:
    """Whether this is a batch on the CPU in which every label counts and exp cannot overflow."""
    return (
        scores.ndim == 2
        and scores.shape[:1] == labels.shape
        and (scores.dtype.char in "fd" and labels.dtype == np.int64)
        and not 0 <= ignore_index < scores.shape[1]
        and surely_within(labels, 0, scores.shape[1] - 1)
        and surely_within(scores, -35, 35)
    )


def _classes_last(input: Tensor, weight: Tensor | None) -> Tensor:
    """(classes,), (batch, classes) or (batch, classes, ...) with the classes as the last axis."""
    if input.ndim == 0:
        raise ValueError("expected a score for each class, (batch, classes), but got one number")
    scores = input if input.ndim <= 2 else input.movedim(1, -1)
    if weight is not None and weight.shape != scores.shape[-1:]:
        raise ValueError(f"{scores.shape[-1]} classes need a weight each, not {weight.shape}")
    return scores


def _misfit(scores: Shape, labels: Shape) -> ValueError:
    """The error for labels of the wrong shape. `scores` has the classes last."""
    *rows, classes = scores
    fix = "give one label for each row"
    if not rows:
        fix = "pass the model's raw scores first, with no argmax, and then the labels"
    elif math.prod(labels) == math.prod(rows):
        fix = "squeeze() the labels"
    elif labels == scores:
        fix = "turn one-hot rows into labels with argmax(1)"
    elif len(rows) > 1:
        fix = "if the classes come last, pass scores.flatten(0, -2) and labels.flatten()"
    return ValueError(
        f"the scores have {classes} classes, and need labels of {tuple(rows)}, not {labels}: {fix}"
    )


def _against_labels(
    logs: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float = 0,
) -> Tensor:
    """The loss from log-probabilities that have the classes as their last axis."""
    if target.shape != logs.shape[:-1]:
        raise _misfit(logs.shape, target.shape)
    same_device("the loss", logs, target, weight)
    labels, classes = integers("the class labels", target), logs.shape[-1]
    if weight is not None and weight.requires_grad:
        raise ValueError("class weights cannot be trained: pass weight.detach()")
    counted = labels != ignore_index
    what = "classes count from 0, and the model needs an output for each: label"
    safe = check_range(labels * counted, 0, classes, what)
    chosen = matches(labels, classes)
    chosen = chosen & counted[..., None] if 0 <= ignore_index < classes else chosen
    count: Tensor | int = 1
    if known(reduction) == "mean":  # over the rows that count, each by the weight of its class
        shares = counted if weight is None else take(weight._array, safe, 0) * counted
        count = wrap(total(cast(shares, logs.dtype), tuple(range(labels.ndim)), False))
    logs = logs if weight is None else logs * weight.to(logs.dtype)
    axes = tuple(range(labels.ndim if reduction == "none" else 0, labels.ndim + 1))
    loss = apply(_nll_loss, (logs, wrap(chosen), count, axes))
    if not smoothing:
        return loss
    spread = apply(_nll_loss, (logs, wrap(counted)[..., None].expand_as(logs), count, axes))
    return (1 - smoothing) * loss + smoothing / classes * spread


@sums_in_float32
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """mean(-input[row, target[row]]) for log-probabilities, weighted by the targets' classes."""
    check_tensors("nll_loss", input, target)
    return _against_labels(_classes_last(input, weight), target, weight, ignore_index, reduction)


@sums_in_float32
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
    check_tensors("cross_entropy", input, target)
    no_options = weight is None and reduction == "mean" and label_smoothing == 0
    if no_options and _is_usual(input._array, target._array, ignore_index):
        return apply(_cross_entropy, (input, target))
    smoothing = probability("label_smoothing", label_smoothing)
    logs = apply(_log_softmax, (_classes_last(input, weight), (input.ndim - 1,)))
    if target.shape != input.shape or target.dtype.kind != "f":
        return _against_labels(logs, target, weight, ignore_index, reduction, smoothing)
    if ignore_index >= 0:
        raise ValueError("ignore_index needs class labels, and the target holds probabilities")
    wanted = _classes_last(target, None) * (1 - smoothing) + smoothing / logs.shape[-1]
    logs = logs.masked_fill((wanted == 0) & (logs == -math.inf), 0)  # 0 * log(0) is 0
    return reduced(-_weighted(wanted * logs, weight).sum(-1), reduction)
