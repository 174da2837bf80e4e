"""Trading time for memory: forget a part of the graph, and compute it again in backward."""

from collections.abc import Callable
from typing import Any

from ..autograd.joint import Packing, joint_op, record
from ..backend import Wrapper, default_generator
from ..core.backward import propagate
from ..core.graph import ancestors, clock
from ..core.mode import enable_grad, mode
from ..core.tensor import Tensor, wrap
from ..ops.comparisons import allclose

CHECKPOINT = joint_op("checkpoint")


def _as_it_is(x: Any) -> Any:
    """A recorded write gives the same Tensor object a new value, so keep another object."""
    return wrap(x._array, x._node) if isinstance(x, Tensor) else x


def checkpoint(
    function: Callable[..., Any], *args: Any, use_reentrant: Any = None, **kwargs: Any
) -> Any:
    """`function(*args, **kwargs)`, without keeping the values computed inside it.

    Backward calls it again with the same random numbers. It returns a tensor or a tuple.
    """
    start, random_state = next(clock), default_generator.get_state()
    given, named = [*map(_as_it_is, args)], {key: _as_it_is(x) for key, x in kwargs.items()}
    result = function(*args, **kwargs)
    draws = default_generator.get_state() != random_state
    outputs = result if isinstance(result, tuple) else (result,)
    packing = Packing(outputs)
    packed = packing.pack(outputs) if packing.layout else None
    if packed is None or packed._node is None or not mode.recording:
        return result
    sources = [node for node in ancestors([packed._node], start) if node.time < start]

    def backward(grad: Tensor, out: Tensor) -> list[Tensor | None]:
        create_graph, since, now = mode.recording, next(clock), default_generator.get_state()
        try:
            if draws:
                default_generator.set_state(random_state)
            with enable_grad():
                again = function(*map(_as_it_is, given), **named)
                again = packing.pack(again if isinstance(again, tuple) else (again,))
        finally:
            if draws:
                default_generator.set_state(now)
        seeds = {again._tracked("checkpoint"): grad if create_graph else grad._array}
        found = propagate(seeds, None, None, create_graph, since)
        same = isinstance(out._array, Wrapper) or allclose(again, out, equal_nan=True)
        if not same or any(node not in found for node in sources):
            raise RuntimeError(
                "the checkpointed function gave another result the second time: its inputs or "
                "parameters were changed before backward(), or it is not repeatable"
            )
        return [found[node] if create_graph else wrap(found[node]) for node in sources]

    parameters = [node.keeper() for node in sources if node.op is None and node.keeper]
    saved = [x for x in (*given, *named.values(), *parameters) if isinstance(x, Tensor)]
    unpacked = packing.unpack(record(CHECKPOINT, packed, sources, backward, saved), outputs)
    return tuple(unpacked) if isinstance(result, tuple) else unpacked[0]
