"""Mistakes that a single step shows, in how its values are connected."""

import math
from typing import Any

import numpy as np

from ..records import Snapshot
from .findings import Finding
from .network import Network, over_batch

LAYOUTS = {"reshape", "permute", "slice", "cast", "clone", "transfer", "dropout"}
SOFTMAXES = {"softmax", "log_softmax"}
TAKE_SCORES = {
    *SOFTMAXES,
    "cross_entropy",
    "binary_cross_entropy_with_logits",
    "logsigmoid",
    "sigmoid",
}
STATISTICS = {"mean", "sum", "std", "var", "centre", "mean_square"}
LARGEST_INPUT = 25


def activation_twice(network: Network) -> Finding | None:
    """Probabilities go where raw scores are expected."""
    for value in network.story.values:
        if value.op not in (*TAKE_SCORES, "nll_loss") or value in network.hidden:
            continue
        source = value.parents[0]
        while source.op in LAYOUTS:
            source = source.parents[0]
        if source.op in ("softmax", "sigmoid") and source.requires_grad:
            return Finding(
                "activation-twice",
                f"A {source.op} comes before a loss that does not take probabilities.",
                f"{value.op} is given numbers between 0 and 1 only, here {source.array.min():.2g} "
                f"to {source.array.max():.2g}, so the loss cannot fall far.",
                "end the model in log_softmax, or use cross_entropy on the raw scores."
                if value.op == "nll_loss"
                else f"remove this {source.op}: the loss applies its own.",
                source.line,
                network,
                source,
            )
    return None


def broadcast_loss(network: Network) -> Finding | None:
    """A column of predictions meets a row of targets, and all the pairs are averaged."""
    for value in network.story.values:
        if value.op not in ("sub", "mul") or value in network.hidden or len(value.parents) != 2:
            continue
        target, guess = sorted(value.parents, key=lambda x: x.requires_grad)
        if target.requires_grad or not guess.requires_grad or guess in network.weights:
            continue
        if not target.size == guess.size < value.size:
            continue
        shrinking = {x.op for x in network.story.after(value) if x.size < x.parents[0].size}
        if shrinking <= {"sum", "mean", "norm"}:  # a min or a softmax would want the pairs
            return Finding(
                "broadcast-loss",
                "The loss compares every prediction with every target.",
                f"Predictions of shape {guess.shape} meet targets of {target.shape}, which "
                f"broadcasts to {value.shape}. The best that the model can do is their mean.",
                "give both one shape, with squeeze(-1) on the column or unsqueeze(-1) on the row.",
                value.line,
                network,
                value,
            )
    return None


def unscaled_inputs(network: Network) -> Finding | None:
    """A layer is given data far larger than its initial weights were made for."""
    for data in network.inputs():
        if data.array.dtype.kind != "f":
            continue
        rows = data.array.reshape(-1, data.shape[-1] if len(data.shape) == 2 else 1)
        size = np.sqrt(np.mean(np.square(rows, dtype=np.float64), 0)).max()
        if size > LARGEST_INPUT:
            return Finding(
                "unscaled-inputs",
                "The inputs are not scaled.",
                f"They run from {rows.min():.3g} to {rows.max():.3g}, and the largest feature is "
                f"typically {size:.3g}. Initial weights and usual learning rates expect about 1.",
                "standardise them, as in (x - x.mean(0)) / x.std(0), or divide pixels by 255.",
                network.users[data][0].line,
                network,
                data,
            )
    return None


def samples_mix(network: Network) -> Finding | None:
    """Change one sample of the batch, and see how much of the prediction follows."""
    prediction, found = network.prediction, None
    while prediction and (user := network.users[prediction][:1]) and _goes_on(prediction, user[0]):
        prediction = user[0]
    inputs = dict.fromkeys(_batch_behind(network, x) for x in network.inputs())
    # The largest is the likeliest to be the batch, and not positions or a mask.
    for batch in sorted(inputs, key=lambda x: (x not in network.batches, -x.size))[:3]:
        if prediction is None or not prediction.shape:
            break
        # Unless the batch was seen being gathered, any axis may be that of the samples.
        gathered = batch in network.batches
        if len(batch.shape) == 3 and batch.shape[1] == 1 and not gathered:
            continue  # perhaps one sequence, as (steps, 1, features)
        for axis, count in enumerate(batch.shape[: 1 if gathered else 2]):
            reach = _reach(network, batch, axis)
            part = reach[prediction].mean() if prediction in reach else 0
            if 0 < part * count < 1.001 and count > 1:
                return None
            if part and not axis and count > 1 and prediction.size % count == 0:
                found = found or _mixing(network, batch, reach, part)
                # A reshape that cuts across one axis is wrong, whichever has the samples.
                if found and found.focus and (gathered or found.focus.op == "reshape"):
                    return found
    return found


def _goes_on(value: Snapshot, user: Snapshot) -> bool:
    """Whether `user` is still the prediction, and not yet the loss."""
    return user.size == value.size and (user.op in SOFTMAXES or len(user.parents) == 1)


def _batch_behind(network: Network, value: Snapshot) -> Snapshot:
    """The data as they came, before they were reshaped, scaled and cut into time steps."""
    while value not in network.batches:
        cut = value.op in ("split", "slice") and len(network.users[value.parents[0]]) > 1
        whole = [x for x in value.parents if cut or x.size == value.size]
        if len(whole) != 1:
            break
        value = whole[0]
    return value


def _reach(network: Network, batch: Snapshot, axis: int) -> dict[Snapshot, Any]:
    """Which elements of each value change when the batch's first slice along `axis` does."""
    spreads = {x.shape for x in network.story.values if x.op in ("std", "var", "sqrt", "rsqrt")}
    changed = batch.array.copy()
    slices = np.moveaxis(changed, axis, 0)
    slices[0] = slices[len(slices) // 2]

    def without_statistics(value: Snapshot, new: dict[Snapshot, Any], array: Any) -> Any:
        """Normalising by the batch's mean and spread mixes samples on purpose."""
        if value.op not in STATISTICS or not over_batch(value.arguments or ()):
            return array
        if value.op == "centre":
            return value.array + (new[value.parents[0]] - value.parents[0].array)
        return value.array if value.shape in spreads else array

    # A replay with no change is the standard, in case the program has since overwritten a value.
    old = network.replay({batch: batch.array}, without_statistics) or {}
    new = network.replay({batch: changed}, without_statistics) or {}
    return {x: _differs(old[x], new[x]) for x in new if x in old and x.size}


def _differs(old: Any, new: Any) -> Any:
    """Where two arrays differ by more than rounding."""
    old, new = (np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0) for x in (old, new))
    return np.abs(new - old) > 1e-5 * np.abs(old).max()


def _mixing(
    network: Network, batch: Snapshot, reach: dict[Snapshot, Any], part: float
) -> Finding | None:
    """Blame the first op after which one sample is no longer in a place of its own."""
    count = batch.shape[0]
    spread = next(x for x in reach if reach[x].mean() * count > 1.001)
    reshapes = (x for x in reach if x.op == "reshape" and x.time <= spread.time)
    culprit = next((x for x in reshapes if _scrambles(x, count)), spread)
    sequences = len(batch.shape) > 1 + (batch.array.dtype.kind == "f")
    if not (batch in network.batches or sequences or culprit.op in (*SOFTMAXES, "reshape")):
        return None  # the rows may be the nodes of one graph, or the steps of one sequence
    fix = "check its dim=, and batch_first=True on recurrent and attention layers."
    if culprit.op == "reshape":
        fix = "to swap axes use transpose or permute. A reshape only recuts the numbers in order."
    return Finding(
        "samples-mix",
        "One sample's output depends on the other samples in its batch.",
        f"Changing the first of {count} samples changes {part:.0%} of the prediction. They first "
        f"mix in {culprit.op}, from shape {culprit.parents[0].shape} to {culprit.shape}.",
        fix,
        culprit.line,
        network,
        culprit,
    )


def _scrambles(reshape: Snapshot, count: int) -> bool:
    """Whether a reshape cuts across the samples that lead its input."""
    before, after = ([n for n in x.shape if n > 1] or [1] for x in (reshape.parents[0], reshape))
    leading = [math.prod(after[: i + 1]) for i in range(len(after))]
    return before[0] == count and after[0] % count != 0 and count not in leading


CHECKS = [broadcast_loss, activation_twice, samples_mix]
