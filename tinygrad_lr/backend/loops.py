"""A loop over the first axis of some arrays, in a form that the jit can keep as a loop."""

from collections.abc import Callable

import numpy as np

from .dispatch import Array, context

Arrays = tuple[Array, ...]
Body = Callable[[Arrays, Arrays, Arrays], tuple[Arrays, Arrays]]


def loop(
    body: Body, state: Arrays, inputs: Arrays, shared: Arrays = (), reverse: bool = False
) -> tuple[Arrays, Arrays]:
    """`state, outputs = body(state, rows, shared)` for the rows of `inputs`, one turn each.

    Returns the last state, and each output stacked in the order of `inputs`. There is at least one
    turn. The body uses no array but those it is given, and keeps the state's shapes and dtypes.
    """
    return context.looped(unrolled, body, state, inputs, shared, reverse)


def unrolled(
    body: Body, state: Arrays, inputs: Arrays, shared: Arrays, reverse: bool
) -> tuple[Arrays, Arrays]:
    """`loop`, turn by turn in Python."""
    if all(x is None or type(x) is np.ndarray for x in (*state, *inputs, *shared)):
        return _filling(body, state, inputs, shared, reverse)
    order, turns = -1 if reverse else 1, []
    for i in range(inputs[0].shape[0])[::order]:
        state, outputs = body(state, tuple(x[i] for x in inputs), shared)
        turns.append(outputs)
    return state, tuple(np.stack(rows[::order]) for rows in zip(*turns))


def _filling(
    body: Body, state: Arrays, inputs: Arrays, shared: Arrays, reverse: bool
) -> tuple[Arrays, Arrays]:
    """The same on NumPy's arrays, which go straight to their place and so need half the memory."""
    count = len(inputs[0])
    stacks: list[Array] = []
    for i in range(count)[:: -1 if reverse else 1]:
        state, outputs = body(state, tuple([x[i] for x in inputs]), shared)
        stacks = stacks or [np.empty((count, *x.shape), x.dtype) for x in outputs]
        for stack, x in zip(stacks, outputs):
            stack[i] = x
    return state, tuple(stacks)
