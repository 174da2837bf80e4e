"""In-place writes. They never corrupt a gradient, and they are never lost.

A write that involves a gradient is recorded: an op computes the new value of the whole root, the
same Tensor object takes that value, and its views are derived again. What the graph saved is left
alone. Any other write goes to memory, where `core/memory.py` notices if it hits a saved value.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..backend import Array, Wrapper, copy
from ..core.memory import note_write, owner
from ..core.mode import mode, set_grad_enabled
from ..core.op import apply
from ..core.promotion import KINDS
from ..core.tensor import Tensor, wrap
from .creation import tensor
from .indexing import Key, _assign, _index, _slice, parse, replaced
from .shapes import _expand, _permute, _reshape, inverse_order
from .views import adopt, alias, children, copies, lineage, note_copy, root_of

WHOLE: Key = (...,)

# For each op that makes views: the new value of the parent, given the new value of the view.
PUT_BACK: dict[Any, Callable[..., Tensor]] = {
    _slice: lambda parent, new, key: apply(_assign, (parent, new, key)),
    _reshape: lambda parent, new, shape: apply(_reshape, (new, parent.shape)),
    _permute: lambda parent, new, axes: apply(_permute, (new, inverse_order(axes))),
    _index: replaced,
}


def write(
    target: Tensor, value: Tensor, what: str, key: Key = WHOLE, fresh: bool = False
) -> Tensor:
    """`target[key] = value`. A `fresh` value has the target's shape, and no one else has it."""
    chain = lineage(target)
    root = chain[-1]
    recorded = mode.recording and (target.requires_grad or value.requires_grad)
    _check(chain, recorded, what)
    if not recorded and not root._alias.copied and _plain(target, value):
        _store(target, key, value._array, what)
        return target

    with set_grad_enabled(recorded):
        new = value.to(target.dtype)
        new = new if fresh else apply(_assign, (target, new, key))
        for view, parent in zip(chain, chain[1:]):
            new = PUT_BACK[view._alias.op](parent, new, *view._alias.options)
    if not _batches(new) <= _batches(root):
        new._array.concrete()  # raises: a whole batch does not fit in one tensor
    if recorded and not root._alias.pinned:
        root._array = np.asarray(new._array) if isinstance(new._array, np.generic) else new._array
    else:
        _store(root, WHOLE, new._array, what)
    if recorded:
        _take_node(root, new)
    _derive_views(root, recorded)
    return target


def _batches(x: Tensor) -> set[Any]:
    """The vmaps that `x` is batched by."""
    return set(getattr(x._array, "batches", ()))


def _plain(*tensors: Tensor) -> bool:
    """Whether these hold real arrays, and not the stand-ins of `vmap` or `jit`."""
    return not any(isinstance(x._array, Wrapper) for x in tensors)


def _check(chain: list[Tensor], recorded: bool, what: str) -> None:
    """Raise if the first tensor of this lineage may not be written to."""
    for link in chain:
        if recorded and link.requires_grad and link.is_leaf:
            raise RuntimeError(
                f"{what} cannot change a leaf that requires grad, or a view of one. To update a "
                "parameter, do it under `with tl.no_grad():`; otherwise write x = x + y."
            )
        if recorded and not link._alias.recorded:
            raise RuntimeError(
                f"{what} cannot be recorded on a view that was made under no_grad, or on an "
                "argument inside vmap: clone() it first"
            )
        if link._alias.parent is not None and link._alias.op is _expand:
            raise RuntimeError(f"{what} cannot write to an expanded tensor: clone() it first")
    root = chain[-1]
    if not copies or not root._alias.pinned:
        return
    for view in copies.values():
        other = root_of(view)
        if other is not root and owner(root._array) in (owner(view._array), owner(other._array)):
            raise RuntimeError(
                f"{what} through detach() or .data cannot keep up a view that had to be a copy: "
                "call contiguous() before view() or diagonal()"
            )


def _store(target: Tensor, key: Key, array: Array, what: str) -> None:
    """Write to the target's memory."""
    while isinstance(array, Wrapper) and not isinstance(target._array, Wrapper):
        array = array.concrete()
    if target.device != "cpu" and owner(array) == owner(target._array):
        array = copy(array)  # CuPy's result is undefined where the two overlap
    try:
        target._array[key] = array
    except ValueError as error:
        raise RuntimeError(f"{what}: {error}") from None
    note_write(what, [root_of(target)._array, target._array])


def _take_node(tensor: Tensor, new: Tensor) -> None:
    """Give `tensor` the place of `new` in the graph. If it retained its grad, it still does."""
    old, tensor._node = tensor._node, new._node
    if old is not None and old.keeper is not None and tensor._node is not None:
        old.keeper = None
        tensor.retain_grad()


def _derive_views(root: Tensor, recorded: bool) -> None:
    """Make every view of `root` again, from its new value."""
    stack = [root]
    while stack:
        parent = stack.pop()
        for view in children(parent):
            link = view._alias
            follows = recorded and link.recorded and not (view.requires_grad and view.is_leaf)
            with set_grad_enabled(follows):
                new = apply(link.op, (parent, *link.options))
            view._array = new._array
            if owner(new._array) != owner(parent._array):
                note_copy(view, parent)
            if follows:
                _take_node(view, new)
            stack.append(view)


def refresh_copies(written: Iterable[Tensor]) -> None:
    """After a write straight to these tensors' arrays, update their views that had to be copies."""
    for target in written:
        if target._alias is not None and (root := root_of(target))._alias.copied:
            _derive_views(root, False)


def _as_value(value: Any, target: Tensor) -> Tensor:
    if not isinstance(value, Tensor):
        return tensor(value, dtype=target.dtype, device=target.device)
    return value.to(target.device)


def setitem(self: Tensor, key: Any, value: Any) -> None:
    """`x[key] = value`"""
    what, value = "item assignment", _as_value(value, self)
    if isinstance(key, Tensor) and key.dtype == bool and key.shape == self.shape and not value.ndim:
        write(self, self.masked_fill(key, value), what, fresh=True)  # needs no positions
        return
    basic, arrays = parse(key, self)
    link = alias(value)
    if not arrays and link.parent is self and link.op is _slice and link.options == (basic,):
        return  # the second half of x[key] += y, whose first half has already written
    while value.ndim and value.shape[0] == 1:  # leading axes of size 1 never matter
        value = value[0]
    if not arrays:
        write(self, value, what, basic)
        return
    part, axes, indices = self[basic], tuple(arrays), list(arrays.values())
    recorded = mode.recording and (self.requires_grad or value.requires_grad)
    direct = self.device == "cpu" and not root_of(self)._alias.copied
    if direct and not recorded and _plain(self, value, *indices):
        _check(lineage(self), False, what)
        places = [arrays[i]._array if i in arrays else slice(None) for i in range(part.ndim)]
        _store(part, tuple(places), value._array, what)
    else:
        write(part, replaced(part, value.to(self.dtype), axes, *indices), what, fresh=True)


def in_place(function: Callable[..., Tensor], name: str) -> Callable[..., Tensor]:
    """The in-place form of `function`: `x.add_(y)` from `add`."""

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        operands = (self, *args, *kwargs.values())
        tracked = any(getattr(arg, "requires_grad", False) for arg in operands)
        # A pinned root is overwritten in memory, so the graph has to save a copy of it.
        needs_copy = tracked and mode.recording and root_of(self)._alias.pinned
        old = self.clone() if needs_copy else self
        kwargs = {key: old if arg is self else arg for key, arg in kwargs.items()}
        new = function(old, *[old if arg is self else arg for arg in args], **kwargs)
        if new.shape != self.shape or KINDS[new.dtype.kind] > KINDS[self.dtype.kind]:
            raise RuntimeError(
                f"{name} cannot put a {new.dtype} result of shape {new.shape} into a {self.dtype} "
                f"tensor of shape {self.shape}: use the form that is not in place, as in x = x + y"
            )
        return write(self, new, name, fresh=True)

    method.__doc__ = f"`{name.strip('_')}`, in place."
    return method


def copy_(self: Tensor, src: Tensor | float, non_blocking: bool = False) -> Tensor:
    """Overwrite every element from `src`, which is broadcast and converted to fit."""
    return write(self, _as_value(src, self), "copy_")


def fill_(self: Tensor, value: Tensor | float) -> Tensor:
    """Set every element to `value`."""
    if (value := _as_value(value, self)).ndim:
        raise ValueError(f"fill_ takes one number, not shape {value.shape}: use copy_")
    return write(self, value, "fill_")


def fill_diagonal_(self: Tensor, fill_value: float) -> Tensor:
    """Set the diagonal of a matrix to `fill_value`."""
    if self.ndim != 2:
        raise ValueError(f"fill_diagonal_ takes a matrix, not shape {self.shape}")
    fill_(self.diagonal(), fill_value)
    return self


def zero_(self: Tensor) -> Tensor:
    """Set every element to 0."""
    return write(self, _as_value(0, self), "zero_")


def detach_(self: Tensor) -> Tensor:
    """Take this tensor out of the graph."""
    self._node = None
    return self


def reshaping(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The in-place form of a function that makes a view: `x.squeeze_()` from `squeeze`."""

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if self.requires_grad and self.is_leaf:
            _check(lineage(self), mode.recording, function.__name__ + "_")
            self.data = function(self, *args, **kwargs)
            return self
        # A stand-in takes this tensor's place among its relations, and this becomes a view of it.
        link, old = alias(self), wrap(self._array, self._node)
        old._alias = link
        with set_grad_enabled(True):
            new = function(old, *args, **kwargs)
        for view in list(children(self)):
            view._alias.parent = old
        if link.parent is not None:
            adopt(link.parent, old)
        self._array, self._alias = new._array, new._alias
        _take_node(self, new)
        adopt(old, self)
        return self

    method.__doc__ = f"`{function.__name__}`, in place."
    return method
