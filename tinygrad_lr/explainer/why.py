"""Why a gradient is what it is. Each answer follows the gradient's own path to its cause."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..autograd.anomaly import BAD_INPUT, MASKED, OVERFLOW, flaw, is_masked, usual_fix
from .account import describe, rms
from .recorder import SECOND_FORM
from .records import Share, Value

if TYPE_CHECKING:
    from .story import Story

TINY, HUGE = 1e-4, 1e6  # a gradient whose typical element is beyond these gets a diagnosis
MOST_USES = 8
CUTS = {
    "detach": "was detached from the graph: use the tensor itself, without detach() or .data",
    "no_grad": "was made under no_grad, which records nothing: compute it outside that block",
    "integer": "holds integers or booleans, which have no slope: use a smooth stand-in, such as "
    "sigmoid or softmax",
}
_STOPS = {
    "relu": "the ReLU is dead where its input is not positive, and passes nothing back there. If "
    "that holds for every sample, try leaky_relu, a lower learning rate or other initial weights",
    "sigmoid tanh softmax erf": "it is saturated: its input is so large that the curve is flat "
    "there. Scale the inputs, start from smaller weights, or use a loss that takes logits",
    "where": "its mask chose the other branch there",
    "dropout": "it dropped those elements on this pass",
    "clamp": "its input is outside the limits there, where the result is constant",
    "maximum minimum amax amin max_pool": "only the element that wins gets a gradient",
    "slice index nll_loss": "only the elements that were selected get a gradient",
    "assign": "what was overwritten has no effect on the result",
    "sign floor ceil round floor_divide": "it is a step function, flat wherever it has a slope",
}
STOPS = {name: reason for names, reason in _STOPS.items() for name in names.split()}


def diagnose(story: Story, value: Value, name: str) -> list[str]:
    """Paragraphs on the gradient of `value`."""
    if value.grad is None:
        return [f"{name} gets no gradient, so its .grad stays None.", *_missing(story, value)]
    lines = [f"The gradient of {story.output.name} with respect to {name}: {describe(value.grad)}."]
    lines += _uses(value)
    if flaw(value.grad):
        lines += _spoiled_gradient(value)
    elif spoiled := next((x for x in (value, story.output) if flaw(x.array)), None):
        lines += [f"But {spoiled.name} holds {flaw(spoiled.array)}.", *_origin(spoiled)]
    elif not value.grad.all():
        lines += _zeros(value)
    if value.grad.any() and not flaw(value.grad) and not TINY < rms(value.grad) < HUGE:
        lines += _scale(value)
    if value.op and value.uses:
        lines.append(
            f"{name} is not a leaf: it comes from {_at(value)}. So backward() leaves its "
            ".grad None, unless you call retain_grad() on it first."
        )
    return lines


class Alarm(NamedTuple):
    """A NaN or an infinity in the result or in a gradient, and the value where it began."""

    summary: str
    value: Value
    backward: bool  # whether it began in the rule of that value's op
    cause: list[str]


def alarm(story: Story) -> Alarm | None:
    """What a reader should be told before anything else, if anything."""
    output = story.output
    if kind := flaw(output.array):
        start = _sources(output)[-1]
        summary = f"`{output.name}` is {kind}. It begins in {_at(start)}."
        return Alarm(summary, start, False, _origin(output))
    leaf = next((x for x in story.values if not x.op and flaw(x.grad)), None)
    if leaf is None:
        return None
    share = _first_spoiled(leaf)
    start = share.step.output if share else leaf
    summary = f"The gradient of `{leaf.name}` holds {flaw(leaf.grad)}. It begins at {_at(start)}."
    return Alarm(summary, start, True, _spoiled_gradient(leaf))


def broadcast(share: Share) -> str:
    """Why a share is a sum, or "" if it is none."""
    if not share.summed_axes:
        return ""
    count = share.raw.size // max(share.grad.size, 1)
    axes = " and ".join(map(str, share.summed_axes))
    rows = share.raw.ndim == 2 and share.summed_axes == (0,)
    places = "rows" if rows else f"places along axis {axes}"
    verb = "added to" if share.formula == "grad" else "used in"
    return f"it was {verb} each of the {count} {places}, so their gradients are summed"


def _at(value: Value) -> str:
    if not value.op:
        return f"`{value.name}`"
    made = f"`{value.name} = {value.expression}`" if value.name else value.op
    return f"{made} at {value.line.place}" if value.line else made


def _blame(sentence: str, value: Value, *advice: str) -> list[str]:
    """A finding, with the source line that it is about."""
    quoted = [f"  `{value.line.text}`"] if value.line and value.line.text else []
    return [sentence, *quoted, *filter(None, advice)]


def _rule(share: Share) -> str:
    if share.worked and share.saved:
        return f"`{share.named} = {share.worked}`"
    return f"`{share.named}`"


def _uses(value: Value) -> list[str]:
    if not value.uses:
        return ["The backward pass starts here."]
    count = len(value.uses)
    lines = ["It was used once:" if count == 1 else f"It was used {count} times, and these add up:"]
    if count == 1 and value.uses[0].summed_axes:
        lines = [f"It was broadcast: {broadcast(value.uses[0])}."]
    for share in value.uses[:MOST_USES]:
        summed = f", summed over broadcast axes {share.summed_axes}" if share.summed_axes else ""
        use = f"{_at(share.step.output)} sends back {_rule(share)}{summed}"
        lines.append(f"  {use}: {describe(share.grad)}")
    if count > MOST_USES:
        lines.append(f"  and {count - MOST_USES} more")
    if value.before_hook is not None:
        lines.append(f"A hook then changed it from {describe(value.before_hook)}.")
    return lines


def _missing(story: Story, value: Value) -> list[str]:
    """Why no gradient arrived: a cut before the value, a cut after it, or no path at all."""
    hidden = f"The graph alone cannot show a detach() or no_grad: to find one, use {SECOND_FORM}."
    if not value.requires_grad:
        if cut := _cut_before(value):
            return _blame(f"It does not require grad, because {_at(cut)} {CUTS[cut.cut]}.", cut)
        advice = (
            "It does not require grad. Make it, or what it comes from, with requires_grad=True."
        )
        return [advice] if story.has_forward else [advice, hidden]
    if cut := _cut_after(story, value):
        return _blame(f"It leads to {story.output.name}, but {_at(cut)} {CUTS[cut.cut]}.", cut)
    unseen = "Check that it is used, and not by way of item(), numpy() or tl.tensor(...)."
    return [f"It is not connected to {story.output.name}.", unseen if story.has_forward else hidden]


def _cut_before(value: Value) -> Value | None:
    """A cut at the value itself, or among those that it came from."""
    stack, seen = [value], {value}
    while stack:
        earlier = stack.pop()
        if earlier.cut:
            return earlier
        new = [x for x in earlier.parents if x not in seen]
        seen.update(new)
        stack += new
    return None


def _cut_after(story: Story, value: Value) -> Value | None:
    """The first cut among the values made from this one. A detach or no_grad is blamed first."""
    reached = {value}
    for later in story.values:
        if reached.intersection(later.parents):
            reached.add(later)
    cuts = [x for x in reached if x.cut]
    return min(cuts, key=lambda x: (x.cut == "integer", x.time), default=None)


def _path(value: Value, score: Callable[[Any], Any] = rms) -> Iterator[Share]:
    """From a value to the output, along the use whose gradient has the highest score."""
    while value.uses:
        uses = value.uses
        share = uses[0] if len(uses) == 1 else max(uses, key=lambda use: score(use.grad))
        yield share
        value = share.step.output


def _stopper(value: Value) -> Share | None:
    """The step that put most of the zeros into a value's gradient."""
    gains = {}
    for share in _path(value):
        incoming = _zero_part(share.step.grad)
        gains[share] = _zero_part(share.grad) - incoming
        if not incoming or (incoming < 1 and not value.grad.any()):
            break
    return max((share for share in gains if gains[share] > 0), key=gains.__getitem__, default=None)


def _zero_part(array: Any) -> float:
    return np.sum(array == 0) / max(array.size, 1)


def _zeros(value: Value) -> list[str]:
    count, size = np.sum(value.grad == 0), value.grad.size
    start = "It is zero" if count == size else f"It is zero in {count} of {size} elements"
    if share := _stopper(value):
        stop, given = share.step.output, share.step.grad
        if rms(given) < np.finfo(given.dtype).tiny:
            return [f"{start}: it has shrunk below what {given.dtype} can hold.", *_scale(stop)]
        return _blame(f"{start}. The gradient stops at {_at(stop)}: {_reason(share)}.", stop)
    for x in [value, *(share.step.output for share in _path(value))]:
        if x.uses and not x.grad.all() and not x.uses[-1].total.all() and len(x.uses) > 1:
            return [f"{start}, because the gradients from the uses of {x.name} cancel."]
    return []


def _reason(share: Share) -> str:
    if share.step.op in STOPS and share.step.operation.built_in:
        return STOPS[share.step.op]
    for name, label in share.labels.items():
        if not share.saved[name].any():
            return f"its rule is {_rule(share)}, and {label} is zero"
        if share.step.op in ("mul", "linear", "matmul") and not share.saved[name].all():
            return f"its rule is {_rule(share)}, and the zeros in {label} act as a mask"
    if share.summed_axes and share.raw.all():
        return "the gradients along the broadcast axes cancel"
    return f"its rule, {_rule(share)}, gives zero there"


def _scale(value: Value) -> list[str]:
    """Which kind of op did most to make a gradient tiny or huge."""
    tiny = rms(value.grad) <= TINY
    sign = -1 if tiny else 1
    # By op, the powers of ten by which each step took the gradient in that direction.
    factors: dict[str, dict[Share, float]] = collections.defaultdict(dict)
    for share in _path(value):
        got, sent = rms(share.step.grad), rms(share.grad)
        if 0 < got < math.inf and 0 < sent < math.inf:
            factors[share.step.op][share] = sign * (math.log10(sent) - math.log10(got))
    if not factors:
        return []
    op, powers = max(factors.items(), key=lambda item: sum(item[1].values()))
    worst = max(powers, key=powers.__getitem__)
    reason = f"its rule is `{worst.named}`"
    if tiny and op in STOPS:
        steep = op in ("sigmoid", "tanh") and powers[worst] < 1.3
        reason = "its slope is below 1. Try ReLU or residual connections" if steep else STOPS[op]
    elif tiny and not worst.labels and worst.grad.size < worst.step.grad.size:
        reason = "the terms that it adds up there cancel"
    elif sizes := [f"{x} is about {rms(worst.saved[k]):.2g}" for k, x in worst.labels.items()]:
        reason += f", where {' and '.join(sizes)}"
    total = f"about 1e{sign * sum(powers.values()):+.0f}"
    many = f"{len(powers)} {op} ops on its way multiply it by {total}, and most of all"
    cause = many if len(powers) > 1 else f"it is multiplied by {total} at"
    where = worst.step.output
    return _blame(f"It is {'tiny' if tiny else 'huge'}: {cause} {_at(where)}: {reason}.", where)


def _severity(*arrays: Any) -> int:
    return [None, "infinity", "NaN"].index(flaw(*arrays))


def _first_spoiled(value: Value) -> Share | None:
    """Follow a NaN or an infinity up the backward pass, to the step that was given none."""
    for share in _path(value, _severity):
        if not (flaw(share.grad) and flaw(share.step.grad)):
            return share
    return None


def _spoiled_gradient(value: Value) -> list[str]:
    """Where a gradient became NaN or infinite, and what to do about it."""
    culprit = _first_spoiled(value)
    if culprit is None:
        return []
    if not flaw(culprit.grad):
        return [f"It appears as the gradient of {culprit.input.name} is added up. {OVERFLOW}"]
    step = culprit.step
    found = (
        f"In the backward pass, {flaw(culprit.grad)} first appears in step {step.number}, "
        f"{_at(step.output)}, whose rule is {_rule(culprit)}."
    )
    masked = []
    if is_masked(step.grad, culprit.raw) and (mask := _stopper(step.output)):
        branch = f"This is a masked branch: {_at(mask.step.output)} sends it a gradient of 0."
        masked = [f"{branch} {MASKED}"]
    if spoiled := [x for x in (step.output, *step.output.parents) if flaw(x.array)]:
        return [*_origin(spoiled[0]), found, *masked]
    advice = masked or [usual_fix(step.operation)]
    return _blame(found, step.output, *advice)


def _sources(value: Value) -> list[Value]:
    """Follow a NaN or an infinity up the forward pass, to the op that was given none."""
    chain = [value]
    while spoiled := [x for x in chain[-1].parents if flaw(x.array)]:
        chain.append(max(spoiled, key=lambda x: _severity(x.array)))
    return chain


def _origin(value: Value) -> list[str]:
    """Where a value became NaN or infinite, and what to do about it."""
    chain, later = _sources(value), []
    for made, given in itertools.pairwise(chain):
        if flaw(made.array) == "NaN" and flaw(given.array) == "infinity":
            fix = made.advice
            later = _blame(f"{_at(made)} then turns that infinity into NaN.", made, fix)
    value = chain[-1]
    kind = flaw(value.array)
    if not value.op:
        return [f"{value.name} held {kind} from the start. {BAD_INPUT}", *later]
    if any(x.array is None for x in value.parents) or ... in value.inputs.values():
        found = f"The earliest {kind} that the graph kept is in {_at(value)}."
        return _blame(found, value, f"To find where it began, use {SECOND_FORM}.", *later)
    fix = "" if flaw(*value.inputs.values()) else value.advice or OVERFLOW  # as in a mask of -inf
    found = f"In the forward pass, {kind} first appears in {_at(value)}."
    return _blame(found, value, fix, *later)
