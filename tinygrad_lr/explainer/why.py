"""Why a gradient is what it is. Each answer follows the gradient's own path to its cause."""

from __future__ import annotations

import bisect
import collections
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..autograd.anomaly import BAD_INPUT, MASKED, OVERFLOW, flaw, is_masked, usual_fix
from ..autograd.walks import ancestors
from ..backend import stretched_axes
from .account import describe, rms
from .recorder import SECOND_FORM
from .records import Share, Snapshot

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


def diagnose(story: Story, value: Snapshot, name: str) -> list[str]:
    """Paragraphs on the gradient of `value`."""
    if value.grad is None:
        return [f"{name} gets no gradient, so its .grad stays None.", *missing(story, value)]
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
    if value.held is not None and value.held.any() and not _is_about(value.held, value.grad):
        lines.append(
            f"That is this pass alone. Its .grad holds {describe(value.held)}, as backward() adds "
            "to what earlier passes left there. To start afresh, clear it first with zero_grad()."
        )
    if value.op and value.uses:
        lines.append(
            f"{name} is not a leaf: it comes from {_at(value)}. So backward() leaves its "
            ".grad None, unless you call retain_grad() on it first."
        )
    return lines


def _is_about(first: Any, second: Any) -> bool:
    """Whether two gradients differ by rounding at most."""
    with np.errstate(all="ignore"):
        return not rms(first - second) > 1e-4 * rms(second)


class Alarm(NamedTuple):
    """A NaN or an infinity in the result or in a gradient, and the value where it began."""

    summary: str
    value: Snapshot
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
    axes = ", ".join(map(str, share.summed_axes))
    rows = share.raw.ndim == 2 and share.summed_axes == (0,)
    places = "rows" if rows else f"places along {'axes' if ',' in axes else 'axis'} {axes}"
    verb = "used in" if share.saved else "added to"
    return f"it was {verb} each of the {count} {places}, so their gradients are summed"


def _at(value: Snapshot) -> str:
    if not value.op:
        return f"`{value.name}`"
    made = f"`{value.name} = {value.expression}`" if value.name else value.op
    return f"{made} at {value.line.place}" if value.line else made


def _blame(sentence: str, value: Snapshot, *advice: str) -> list[str]:
    """A finding, with the source line that it is about."""
    quoted = [f"  `{value.line.text}`"] if value.line and value.line.text else []
    return [sentence, *quoted, *filter(None, advice)]


def _rule(share: Share) -> str:
    if share.worked and share.saved:
        return f"`{share.named} = {share.worked}`"
    return f"`{share.named}`"


def _uses(value: Snapshot) -> list[str]:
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


def missing(story: Story, value: Snapshot) -> list[str]:
    """Why no gradient arrived: a cut before the value, a cut after it, or no path at all."""
    hidden = f"The graph alone cannot show a detach() or no_grad: to find one, use {SECOND_FORM}."
    if not value.requires_grad:
        if cut := _cut_before(value):
            return _blame(f"It does not require grad, because {_at(cut)} {CUTS[cut.cut]}.", cut)
        advice = (
            "It does not require grad. Make it, or what it comes from, with requires_grad=True."
        )
        return [advice] if story.has_forward else [advice, hidden]
    if cut := cut_after(story, value):
        return _blame(f"It leads to {story.output.name}, but {_at(cut)} {CUTS[cut.cut]}.", cut)
    unseen = "Check that it is used, and not by way of item(), numpy() or tl.tensor(...)."
    return [f"It is not connected to {story.output.name}.", unseen if story.has_forward else hidden]


def _cut_before(value: Snapshot) -> Snapshot | None:
    """The latest cut at the value itself, or among those that it came from."""
    earlier = ancestors([value], parents=operator.attrgetter("parents"))
    return next((x for x in reversed(earlier) if x.cut), None)


def cut_after(story: Story, value: Snapshot) -> Snapshot | None:
    """The first cut among the values made from this one. A detach or no_grad is blamed first."""
    cuts = [x for x in (value, *story.after(value)) if x.cut]
    return min(cuts, key=lambda x: (x.cut == "integer", x.time), default=None)


def _path(value: Snapshot, score: Callable[[Any], Any] = rms) -> Iterator[Share]:
    """From a value to the output, along the use whose gradient has the highest score."""
    while value.uses:
        uses = value.uses
        share = uses[0] if len(uses) == 1 else max(uses, key=lambda use: score(use.grad))
        yield share
        value = share.step.output


def _stopper(value: Snapshot) -> tuple[Share, int] | None:
    """The step that is enough to cause most zeros of a value's gradient, and how many it causes.

    A step is tried by sending it a gradient that has no zeros, and seeing which zeros still come.
    """
    path: list[Share] = []
    for share in _path(value):
        path.append(share)
        if share.step.grad.all():
            break

    def zeros_from(count: int) -> int:
        return int(np.sum((_sent(path[:count]) == 0) & (value.grad == 0))) if count else 0

    if not (most := zeros_from(len(path))):
        return None
    count = bisect.bisect_left(range(len(path)), most / 2, key=zeros_from)
    return path[count - 1], zeros_from(count) - zeros_from(count - 1)


def _sent(path: list[Share]) -> Any:
    """What a gradient with no zeros would become on its way down these steps."""
    grad = np.random.default_rng(0).uniform(1, 2, path[-1].step.grad.shape)
    for share in reversed(path):
        if share.step.output.part is not None or share.step.output.hint("written_as"):
            grad = share.grad.astype(np.float64)  # it takes more than one gradient: as it was, then
            continue
        with np.errstate(all="ignore"):
            raw = share.rule.run(np.asarray(grad, share.step.grad.dtype))
            axes = stretched_axes(share.input.shape, raw.shape)
            grad = np.nan_to_num(raw.sum(axes).reshape(share.input.shape), nan=0)
            grad = grad / (np.abs(grad).max(initial=0) or 1)  # it is only the zeros that count
    return grad


def _zeros(value: Snapshot) -> list[str]:
    count, size = np.sum(value.grad == 0), value.grad.size
    start = "It is zero" if count == size else f"It is zero in {count} of {size} elements"
    if found := _stopper(value):
        share, caused = found
        stop, given = share.step.output, share.step.grad
        start += f". For {caused} of them, the" if caused < count else ". The"
        lines = _blame(f"{start} gradient stops at {_at(stop)}: {_reason(share)}.", stop)
        if not given.any():
            also = f"Mending that alone would not help, as {stop.name} gets no gradient either."
            return [*lines, also, *_zeros(stop)]
        return (
            [*lines, stop.hint("remedy")] if not share.grad.any() and stop.hint("remedy") else lines
        )
    for share in _path(value):
        if 0 < rms(given := share.step.grad) < np.finfo(given.dtype).tiny * 1e3:
            shrunk = f"{start}: it has shrunk below what {given.dtype} can hold."
            return [shrunk, *_scale(share.step.output)]
        if share.summed_axes and share.raw.all() and not share.grad.all():
            return [f"{start}: the gradients along the broadcast axes cancel."]
    for x in [value, *(share.step.output for share in _path(value))]:
        if x.uses and not x.grad.all() and not x.uses[-1].total.all() and len(x.uses) > 1:
            return [f"{start}, because the gradients from the uses of {x.name} cancel."]
    return []


def _reason(share: Share) -> str:
    if reason := share.step.output.hint("stops"):
        return reason
    for name, label in share.labels.items():
        if not share.saved[name].any():
            return f"its rule is {_rule(share)}, and {label} is zero"
        if not share.saved[name].all():
            return f"its rule is {_rule(share)}, and the zeros in {label} act as a mask"
    return f"its rule, {_rule(share)}, gives zero there"


def _scale(value: Snapshot) -> list[str]:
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
    if tiny and (flat := worst.step.output.hint("stops")):
        reason = (powers[worst] < 1.3 and worst.step.output.hint("shrinks")) or flat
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


def _first_spoiled(value: Snapshot) -> Share | None:
    """Follow a NaN or an infinity up the backward pass, to the step that was given none."""
    for share in _path(value, _severity):
        if not (flaw(share.grad) and flaw(share.step.grad)):
            return share
    return None


def _spoiled_gradient(value: Snapshot) -> list[str]:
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
        branch = f"This is a masked branch: {_at(mask[0].step.output)} sends it a gradient of 0."
        masked = [f"{branch} {MASKED}"]
    if spoiled := [x for x in (step.output, *step.output.parents) if flaw(x.array)]:
        return [*_origin(spoiled[0]), found, *masked]
    advice = masked or [usual_fix(step.operation)]
    return _blame(found, step.output, *advice)


def _sources(value: Snapshot) -> list[Snapshot]:
    """Follow a NaN or an infinity up the forward pass, to the op that was given none."""
    chain = [value]
    while spoiled := [x for x in chain[-1].parents if flaw(x.array)]:
        chain.append(max(spoiled, key=lambda x: _severity(x.array)))
    return chain


def _origin(value: Snapshot) -> list[str]:
    """Where a value became NaN or infinite, and what to do about it."""
    chain, later = _sources(value), []
    for made, given in itertools.pairwise(chain):
        if flaw(made.array) == "NaN" and flaw(given.array) == "infinity":
            fix = made.hint("advice")
            later = _blame(f"{_at(made)} then turns that infinity into NaN.", made, fix)
    value = chain[-1]
    kind = flaw(value.array)
    if not value.op:
        return [f"{value.name} held {kind} from the start. {BAD_INPUT}", *later]
    if any(x.array is None for x in value.parents) or ... in value.inputs.values():
        found = f"The earliest {kind} that the graph kept is in {_at(value)}."
        return _blame(found, value, f"To find where it began, use {SECOND_FORM}.", *later)
    fix = (
        "" if flaw(*value.inputs.values()) else value.hint("advice") or OVERFLOW
    )  # as in a -inf mask
    found = f"In the forward pass, {kind} first appears in {_at(value)}."
    return _blame(found, value, fix, *later)
