"""A state dict shares memory with its model, so it is no snapshot. Taking it for one raises.

Each entry is a view with an identity of its own. That tells a write through the state dict, which
is an edit, from a write through the model, which destroys the values that the dict was to keep.
"""

import weakref
from typing import Any, NamedTuple

from ..backend import Array, Wrapper, owner
from ..core import memory
from ..core.mode import clock
from ..core.sites import describe_site
from ..core.tensor import Tensor


class Loan(NamedTuple):
    """When a state dict was made, and the array behind each view in it, by the view's id."""

    time: int
    sources: dict[int, weakref.ref[Array]]


loans: dict[int, Loan] = {}  # by the id of each view that is still alive


def lend(state: dict[Any, Any]) -> dict[Any, Any]:
    """`state`, with each tensor detached and known to `check_fresh`."""
    loan, lent = Loan(next(clock), {}), dict(state)
    views: dict[int, Array] = {}  # so that tied weights get one view
    for name, value in state.items():
        if not isinstance(value, Tensor):
            continue
        entry = lent[name] = value.detach()
        if not isinstance(array := entry._array, Wrapper):
            view = entry._array = views.setdefault(id(array), array[...])
            loans[id(view)], loan.sources[id(view)] = loan, weakref.ref(array)
            weakref.finalize(view, loans.pop, id(view), None)
    return lent


def is_lent(value: Any, source: Tensor) -> bool:
    """Whether `value` is a state dict's entry for the memory that `source` holds."""
    key = id(value._array) if isinstance(value, Tensor) else 0
    return key in loans and loans[key].sources[key]() is source._array


def check_fresh(name: str, value: Any) -> None:
    """Raise if `value` is from a state dict, and has been overwritten from outside that dict."""
    if not isinstance(value, Tensor) or (loan := loans.get(id(value._array))) is None:
        return
    write = memory.writes.get(owner(value._array))
    if write is None or write[0] < loan.time:
        return
    if not any(memory.writes.get(key) is write and loans.get(key) is loan for key in loan.sources):
        raise RuntimeError(
            f"{name!r} has changed since state_dict() was called, by {write[1]} at "
            f"{describe_site(write[2])}: a state dict follows training, and is no snapshot. To "
            "keep the values of one moment, write copy.deepcopy(x.state_dict()). For the present "
            "ones, call state_dict() again."
        )
