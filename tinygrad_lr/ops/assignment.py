"""The methods that overwrite a tensor, or cut it from the graph. `views/` does the writing."""

from typing import Any

from ..core.methods import Methods
from ..core.mode import mode
from ..core.tensor import Tensor
from ..views.links import alias, root_of, set_data, unlinked
from ..views.parts import Key, _slice
from ..views.writes import check_writable, is_direct, is_recorded, store, write
from .creation import tensor
from .declare import method
from .indexing import _replace, parse

__all__ = ["detach"]


def _as_value(value: Any, target: Tensor) -> Tensor:
    if not isinstance(value, Tensor):
        return tensor(value, dtype=target.dtype, device=target.device)
    return value.to(target.device)


@method
def __setitem__(self: Tensor, key: Any, value: Any) -> None:
    what, value = "item assignment", _as_value(value, self)
    if isinstance(key, Tensor) and key.dtype == bool and key.shape == self.shape and not value.ndim:
        write(self, self.masked_fill(key, value), what, fresh=True)  # needs no positions
        return
    basic, arrays = parse(key, self)
    if not arrays and _is_slice(value, self, basic):
        return  # the second half of x[key] += y, whose first half has already written
    while value.ndim and value.shape[0] == 1:  # leading axes of size 1 never matter
        value = value[0]
    if not arrays:
        write(self, value, what, basic)
        return
    part, axes, indices = self[basic], tuple(arrays), list(arrays.values())
    if self.device == "cpu" and not is_recorded(self, value) and is_direct(self, value, *indices):
        check_writable(self, False, what)
        places = [arrays[i]._array if i in arrays else slice(None) for i in range(part.ndim)]
        store(part, tuple(places), value, what)
    else:
        write(part, _replace(part, value.to(self.dtype), axes, *indices), what, fresh=True)


def _is_slice(view: Tensor, of: Tensor, key: Key) -> bool:
    path, above = alias(view).path, alias(of).path
    same_way = list(map(id, path[:-1])) == list(map(id, above))
    return view._alias.root is root_of(of) and same_way and path[-1] == (_slice, (key,))


@method
def copy_(self: Tensor, src: Tensor | float, non_blocking: bool = False) -> Tensor:
    """Overwrite every element from `src`, which is broadcast and converted to fit."""
    return write(self, _as_value(src, self), "copy_")


@method
def fill_(self: Tensor, value: Tensor | float) -> Tensor:
    """Set every element to `value`."""
    if (value := _as_value(value, self)).ndim:
        raise ValueError(f"fill_ takes one number, not shape {value.shape}: use copy_")
    return write(self, value, "fill_")


@method
def fill_diagonal_(self: Tensor, fill_value: float) -> Tensor:
    """Set the diagonal of a matrix to `fill_value`."""
    if self.ndim != 2:
        raise ValueError(f"fill_diagonal_ takes a matrix, not shape {self.shape}")
    fill_(self.diagonal(), fill_value)
    return self


@method
def zero_(self: Tensor) -> Tensor:
    """Set every element to 0."""
    return write(self, _as_value(0, self), "zero_")


@method
def detach(input: Tensor) -> Tensor:
    """The same numbers in the same memory, outside the graph."""
    result = unlinked(input)
    for watcher in mode.watchers:
        watcher.detached(input, result)
    return result


Methods.data = property(detach, set_data)  # type: ignore[assignment]


@method
def detach_(self: Tensor) -> Tensor:
    """Take this tensor out of the graph."""
    if self.is_leaf:
        return self.requires_grad_(False)
    if self._alias is not None and self._alias.root is not None:
        self._alias.recorded = False  # or a write to its root would bring it back
    self._node = None
    return self
