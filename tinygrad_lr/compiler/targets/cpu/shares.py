"""Gives each core a share of a loop's batch for all of its turns, so that no turn has to wait."""

import contextlib
import itertools
import operator
from dataclasses import dataclass

import numpy as np

from .... import backend
from ...ir.batches import BatchPart, Entangled
from ...ir.program import Body, Value
from ...kernels import repeats
from ...kernels.lowering import Lowering
from ...kernels.statements import Call, View, allocate
from . import threads

FEWEST = 2  # examples in a share
WORTH_IT = 1 << 17  # elements that the whole loop computes
CACHED = 1 << 20  # bytes that every turn reads; above that, a core should keep a part of those


@dataclass(eq=False)
class Together(repeats.Repeat):
    """Runs the loops in `body` side by side, each on a thread of its own."""


def lower(to: Lowering, step: Value, body: Body, *args: Value) -> list[View]:
    """The rule for `backend.loop`."""
    operands, results = [to.view(x) for x in args], repeats.results_of(body)
    start, loops = len(to.statements), []
    for share in _shares(body):
        states = len(body.program.updates)
        cuts = [backend.on_axis(axis, share.share) for axis in share.axes]
        first = [x.seen(operator.getitem, key) for x, key in zip(operands[:states], cuts)]
        mine = [x.seen(operator.getitem, key) for x, key in zip(results, cuts)]
        loops.append(repeats.repeat(to, share.body, first + operands[states:], mine))
    if loops and not any(isinstance(x, Call) for x in repeats.flattened(loops)):
        threads.start(len(loops))
        sources = [view for loop in loops for view in loop.sources]
        to.statements.append(Together(allocate((), np.int64), sources, body=loops))
    else:
        del to.statements[start:]
        to.statements.append(repeats.repeat(to, body, operands, results))
    return results


def _shares(body: Body) -> list[BatchPart]:
    """One for each thread, or none if that is impossible or would not pay."""
    program = body.program
    weights = [x for x in program.inputs if x not in body.rows and x not in program.updates]
    if body.turns * sum(x.size for x in program.steps) < WORTH_IT or not program.updates:
        return []
    if sum(x.size * x.dtype.itemsize for x in weights) > CACHED:
        return []
    for axis, size in enumerate(program.inputs[0].shape):
        count = min(threads.count(), size // FEWEST)
        with contextlib.suppress(Entangled):
            if count > 1:
                ends = itertools.pairwise(size * i // count for i in range(count + 1))
                return [BatchPart(body, axis, slice(*pair)) for pair in ends]
    return []
