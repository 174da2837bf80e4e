"""Memory that belongs to a user's NumPy array.

A write to that array cannot be noticed, so what the graph saves from it is a copy.
"""

import functools
import weakref
from typing import Any

import numpy as np

from ..backend import Array, Wrapper, copy
from ..core.op import Args, Known, Op, amendments
from ..core.tensor import Tensor, wrap
from .links import pin

_alive: dict[int, Any] = {}  # those that are alive. While there are none, no op has to look.


class Borrowed:
    """Marks the memory: it is in the chain of bases of every array that shows this memory."""

    def __init__(self, array: Array) -> None:
        self.base, self.__array_interface__ = array, array.__array_interface__
        _alive[id(self)] = weakref.ref(self, functools.partial(_alive.pop, id(self)))


def can_borrow(array: Array) -> bool:
    """Whether a tensor can read and write this array where it lies."""
    whole_steps = not any(step % array.itemsize for step in array.strides)
    return bool(array.flags.behaved and array.dtype.isnative and whole_steps)


def borrow(array: Array) -> Tensor:
    """A tensor that shares the array's memory."""
    if _save_copies not in amendments:
        amendments.append(_save_copies)
    tensor = wrap(array if isinstance(array, Wrapper) else np.asarray(Borrowed(array)))
    pin(tensor)
    return tensor


def safe_to_keep(value: Any) -> Any:
    """`value`, or a copy if it is an array in borrowed memory."""
    if type(value) is list:
        return list(map(safe_to_keep, value))
    base = value
    while (base := getattr(base, "base", None)) is not None:
        if type(base) is Borrowed:
            return copy(value)
    return value


def _save_copies(op: Op, args: Args, tracked: list[int], known: Known) -> Args:
    if not _alive:
        return args
    last = len(op.parameters) - 1
    rules = [op.rules.get(min(position, last)) for position in tracked]
    for name in known.keys() & {name for rule in rules if rule for name in rule.needs}:
        known[name] = safe_to_keep(known[name])
    return args
