"""`vmap`: run a function of one sample on a whole batch, without a loop."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..autograd.watchers import Watcher
from ..backend import Array, Shape, context
from ..backend.trees import leaves, tree_map
from ..core.op import Args, Known, Op, amendments, op
from ..core.tensor import Tensor, wrap
from ..views.links import pin, root_of
from .batched import Batched

_depths = itertools.count(1)


class Batch(Watcher):
    """One call of a vmapped function. A later one wraps the arrays of an earlier one."""

    def __init__(self, size: int) -> None:
        self.size, self.depth, self.finished = size, next(_depths), False

    def enter(self, x: Array) -> Array:
        """Hide the first axis."""
        if isinstance(x, Tensor):
            return _enter_vmap(x, self)
        if isinstance(x, Batched) and x.depth > self.depth:
            return Batched(self.enter(np.swapaxes(x.base, 0, 1)), x.batch)
        return Batched(x, self)

    def leave(self, x: Array) -> Array:
        """Show the hidden axis again, in front."""
        if not self.is_in(x):
            return np.copy(np.broadcast_to(x, (self.size, *x.shape)))
        if isinstance(x, Tensor):
            return _leave_vmap(x, self)
        if x.batch is self:
            return x.base
        return Batched(np.swapaxes(self.leave(x.base), 0, 1), x.batch)

    def is_in(self, x: Array) -> bool:
        """Whether this batch is one of the hidden axes of `x`."""
        return self in _batches(x)

    def accumulating(self, tensor: Tensor, grad: Array) -> None:
        if self.is_in(grad):
            raise RuntimeError("backward() cannot fill .grad inside vmap: use tl.func.grad")


def _batches(x: Array) -> tuple[Batch, ...]:
    return getattr(x._array if isinstance(x, Tensor) else x, "batches", ())


@op(integers=True, checkable=False)
def _enter_vmap(input: Array, batch: Batch) -> Array:
    return batch.enter(input)


@_enter_vmap.derivative("input")
def enter_vmap_grad(grad: Array, batch: Batch) -> Array:
    return batch.leave(grad)


@op(integers=True, checkable=False)
def _leave_vmap(input: Array, batch: Batch) -> Array:
    return batch.leave(input)


@_leave_vmap.derivative("input")
def leave_vmap_grad(grad: Array, batch: Batch) -> Array:
    return batch.enter(grad)


@op(checkable=False)
def _shared_by_samples(input: Array, batches: tuple[Batch, ...]) -> Array:
    return input


@_shared_by_samples.derivative("input")
def shared_by_samples_grad(grad: Array, batches: tuple[Batch, ...]) -> Array:
    """From outside vmap, the sum over the samples. From inside, as in `vmap(grad(f))`, each's."""
    for batch in batches:
        if batch.finished and batch.is_in(grad):
            grad = np.sum(batch.leave(grad), axis=0)
    return grad


def _share_inputs(op: Op, args: Args, tracked: list[int], known: Known) -> Args:
    """Record that every sample used the same value, where an op mixes it with a batch."""
    out = known["out"]
    made = [b for x in out for b in _batches(x)] if isinstance(out, tuple) else _batches(out)
    shared = list(args)
    for i in tracked:
        if shared[i]._node.op is _shared_by_samples:  # a rule saved it, but it is for one use only
            shared[i] = wrap(shared[i]._array, shared[i]._node.edges[0][0])
        if made and (lacking := tuple(batch for batch in made if not batch.is_in(args[i]))):
            shared[i] = _shared_by_samples(shared[i], lacking)
    return tuple(shared)


@contextlib.contextmanager
def _running(batch: Batch, randomness: str) -> Iterator[None]:
    """While the mapped function runs, random draws follow `randomness`."""
    outer = context.drawn

    def drawn(sample: Callable[..., Array], shape: Shape, *options: Any) -> Array:
        if randomness == "error":
            raise RuntimeError("a random op ran inside vmap: pass randomness='different' or 'same'")
        if randomness == "same":
            return outer(sample, shape, *options)
        return Batched(outer(sample, (batch.size, *shape), *options), batch)

    context.drawn = drawn  # type: ignore[method-assign]
    if _share_inputs not in amendments:  # for good: a later backward pass may be recorded too
        amendments.append(_share_inputs)
    try:
        with batch:
            yield
    finally:
        context.drawn, batch.finished = outer, True  # type: ignore[method-assign]


def vmap(
    func: Callable[..., Any], in_dims: Any = 0, out_dims: Any = 0, randomness: str = "error"
) -> Callable[..., Any]:
    """`func` mapped over axis `in_dims` of its arguments. None leaves an argument whole.

    `in_dims` and `out_dims` are one axis, or have the structure of the arguments and the result.
    """
    if randomness not in ("error", "same", "different"):
        raise ValueError(f"randomness must be 'error', 'same' or 'different', not {randomness!r}")

    def size_of(x: Any, dim: int | None) -> int | None:
        if dim is not None and not (isinstance(x, Tensor) and x.ndim):
            raise ValueError(f"vmap cannot map over {x!r}: give it None in in_dims")
        return None if dim is None else x.size(dim)

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        sizes = set(leaves(tree_map(size_of, args, in_dims))) - {None}
        if len(sizes) != 1:
            raise ValueError(f"vmap needs one size on all mapped axes, but got {sorted(sizes)}")
        batch = Batch(sizes.pop())

        def enter(x: Any, dim: int | None) -> Any:
            if dim is None:
                return x
            inside = _shared(batch.enter, x.movedim(dim, 0) if dim else x)
            inside._alias.recorded = False  # the graph outside would not hear of a write
            return inside

        def leave(x: Any, dim: int | None) -> Any:
            if not isinstance(x, Tensor) or (dim is None and batch.is_in(x)):
                raise ValueError(f"vmap cannot return {x!r} with out_dims={dim}")
            if dim is None:
                return x
            is_argument = not root_of(x)._alias.recorded
            outside = _shared(batch.leave, x.clone() if is_argument else x)
            return outside.movedim(0, dim) if dim else outside

        with _running(batch, randomness):
            return tree_map(leave, func(*tree_map(enter, args, in_dims), **kwargs), out_dims)

    return mapped


def _shared(convert: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`convert(x)`, with a note on both that they share memory."""
    result = convert(x)
    pin(x, result)
    return result
