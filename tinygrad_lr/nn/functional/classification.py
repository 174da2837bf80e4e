"""Losses for predicting classes: minus the log of the probability given to the right one."""

import math

import numpy as np

from ...backend import Array, Shape, cast, check_range, keep, same_device, take, total
from ...backend.primitives import reduce
from ...backend.shortcuts import (
    at_labels,
    at_least_zero,
    log1p_exp,
    matches,
    minus_one_hot,
    surely_within,
)
from ...core.op import apply, op
from ...core.tensor import Tensor, wrap
from ...ops.reductions import _log_softmax
from ...ops.several import several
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
def binary_cross_entropy_grad_input(grad: Array, input: Array, target: Array) -> Array:
    return grad * (input - target) / np.maximum(input * (1 - input), 1e-12)


@_binary_cross_entropy.derivative("target")
def binary_cross_entropy_grad_target(grad: Array, input: Array) -> Array:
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
    return at_least_zero(input) - input * target + log1p_exp(-np.abs(input))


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


@op(stops="only the right class of each row gets a gradient")
def _nll_loss(input: Array, chosen: Array, count: Array, axes: Shape) -> Array:
    return -total(keep(input, chosen), axes, False) / count


@_nll_loss.derivative("input")
def nll_loss_grad(grad: Array, chosen: Array, count: Array, axes: Shape) -> Array:
    share = -grad / count
    return keep(share if len(axes) == chosen.ndim else share[..., None], chosen)


@several(keeps=("probabilities",))
def _cross_entropy(input: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
    """The mean loss of the rows or, if each has a weight, their weighted sum."""
    shifted = input - reduce(input, "max", (1,), True)  # so that exp cannot overflow
    powers = np.exp(shifted)
    sums = total(powers, (1,), False)
    losses = np.log(sums) - at_labels(shifted, labels)
    losses = losses / input.shape[0] if weights is None else keep(losses * weights, weights != 0)
    return total(losses, (0,), False), powers / sums[:, None]


@_cross_entropy.derivative("input")
def cross_entropy_grad(grad: Array, probabilities: Array, labels: Array, weights: Array) -> Array:
    if weights is None:
        return minus_one_hot(probabilities, labels) * (grad / labels.shape[0])
    return minus_one_hot(probabilities, labels) * keep(grad * weights, weights != 0)[:, None]


def _classes_last(input: Tensor, weight: Tensor | None) -> Tensor:
    """(classes,), (batch, classes) or (batch, classes, ...) with the classes as the last axis."""
    if input.ndim == 0:
        raise ValueError("expected a score for each class, (batch, classes), but got one number")
    input = input if input.is_floating_point() else input.float()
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


def _labels(
    scores: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int
) -> tuple[Array, Array, Array]:
    """Each row's label, whether it counts, and for how much. The scores have the classes last."""
    if target.shape != scores.shape[:-1]:
        raise _misfit(scores.shape, target.shape)
    same_device("the loss", scores, target, weight)
    labels = integers("the class labels", target)
    if weight is not None and weight.requires_grad:
        raise ValueError("class weights cannot be trained: pass weight.detach()")
    counted = labels != ignore_index
    what = "classes count from 0, and the model needs an output for each: label"
    labels = check_range(labels * counted, 0, scores.shape[-1], what)
    shares = counted if weight is None else take(weight._array, labels, 0) * counted
    return labels, counted, cast(shares, scores.dtype)


def _against_labels(
    logs: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float = 0,
) -> Tensor:
    """The loss from log-probabilities that have the classes as their last axis."""
    (labels, counted, shares), classes = _labels(logs, target, weight, ignore_index), logs.shape[-1]
    chosen = matches(np.where(counted, labels, -1), classes)
    count = wrap(shares).sum() if known(reduction) == "mean" else 1
    logs = logs if weight is None else logs * weight.to(logs.dtype)
    axes = tuple(range(labels.ndim if reduction == "none" else 0, labels.ndim + 1))
    loss = apply(_nll_loss, (logs, wrap(chosen), count, axes))
    if not smoothing:
        return loss
    spread = apply(_nll_loss, (logs, wrap(counted)[..., None].expand_as(logs), count, axes))
    return (1 - smoothing) * loss + smoothing / classes * spread


def _all_count(scores: Array, labels: Array, ignore_index: int) -> bool:
    """Whether each row of a batch is known to have a label that is a class, and is not ignored."""
    return (
        scores.ndim == 2
        and (scores.shape[:1] == labels.shape and labels.dtype == np.int64)
        and not 0 <= ignore_index < scores.shape[1]
        and surely_within(labels, 0, scores.shape[1] - 1)
    )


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
    if no_options and _all_count(input._array, target._array, ignore_index):
        return _cross_entropy(input, target, None)
    smoothing = probability("label_smoothing", label_smoothing)
    scores = _classes_last(input, weight)
    has_labels = target.shape != input.shape or target.dtype.kind != "f"
    if has_labels and not smoothing and known(reduction) != "none" and scores.numel():
        labels, _, shares = _labels(scores, target, weight, ignore_index)
        rows = scores if scores.ndim == 2 else scores.reshape(-1, scores.shape[-1])
        loss = _cross_entropy(rows, wrap(labels.reshape(-1)), wrap(shares.reshape(-1)))
        return loss if reduction == "sum" else loss / wrap(shares).sum()
    logs = apply(_log_softmax, (scores, (input.ndim - 1,)))
    if has_labels:
        return _against_labels(logs, target, weight, ignore_index, reduction, smoothing)
    if ignore_index >= 0:
        raise ValueError("ignore_index needs class labels, and the target holds probabilities")
    wanted = _classes_last(target, None) * (1 - smoothing) + smoothing / logs.shape[-1]
    logs = logs.masked_fill((wanted == 0) & (logs == -math.inf), 0)  # 0 * log(0) is 0
    return reduced(-_weighted(wanted * logs, weight).sum(-1), reduction)


@sums_in_float32
def kl_div(
    input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """target * (log(target) - input), where `input` holds log-probabilities.

    The KL divergence of a batch of rows is `reduction="batchmean"`: "mean" is over all elements.
    """
    check_shapes("kl_div", input, target)
    chances = target.exp() if log_target else target
    never = chances == 0  # these add 0, whatever their logarithms are
    logs = target if log_target else target.masked_fill(never, 1).log()
    losses = chances * (logs - input).masked_fill(never, 0)
    if reduction == "batchmean":
        return losses.sum() / (len(input) if input.ndim else 1)
    return reduced(losses, reduction)
