"""Tensors that share memory, and what it takes for a write to one to reach the others.

A view remembers its parent and the op that made it, and a parent knows its views weakly. A tensor
that is no view is a root. `detach()` shares memory with no link at all, so that it does not keep
the graph alive; it marks the root instead.
"""

import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.memory import owner
from ..core.mode import mode
from ..core.op import Op, apply
from ..core.tensor import Tensor, wrap

# The views that NumPy could only make as copies, by id. There are seldom any.
copies: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


class Alias:
    """How one tensor is related to those it shares memory with."""

    parent: Tensor | None = None
    op: Op
    options: tuple[Any, ...]
    recorded = True  # False for a view made under no_grad, or an argument inside vmap
    views: Any = ()  # weak references
    pinned = False  # on a root: an unlinked tensor shares its memory, so writes must go there
    copied = False  # on a root: one of its views is a copy, so writes must be passed on by hand


def alias(tensor: Tensor) -> Alias:
    """The tensor's record of its relations, made on first use."""
    if tensor._alias is None:
        tensor._alias = Alias()
        if isinstance(tensor._array, np.generic):  # a NumPy scalar has no memory to share
            tensor._array = np.asarray(tensor._array)
    return tensor._alias


def lineage(tensor: Tensor) -> list[Tensor]:
    """The tensor, its parent, and so on up to the root."""
    chain = [tensor]
    while (parent := alias(chain[-1]).parent) is not None:
        chain.append(parent)
    return chain


def root_of(tensor: Tensor) -> Tensor:
    """The tensor that this one is a view of in the end, or itself if it is no view."""
    return lineage(tensor)[-1]


def children(tensor: Tensor) -> Iterator[Tensor]:
    """The views made directly from `tensor` that are still alive."""
    views = [reference() for reference in list(alias(tensor).views)]
    return (view for view in views if view is not None and view._alias.parent is tensor)


def make_view(op: Op, parent: Tensor, *options: Any, even_if_copied: bool = False) -> Tensor:
    """Apply an op that rearranges elements, and link the result to `parent` as a view."""
    alias(parent)
    view = apply(op, (parent, *options))
    if owner(view._array) != owner(parent._array):
        if not even_if_copied:
            return view
        note_copy(view, parent)
    return link_view(view, op, parent, options)


def link_view(view: Tensor, op: Op, parent: Tensor, options: tuple[Any, ...]) -> Tensor:
    """Note that `view` is `op(parent, *options)`."""
    link = alias(view)
    link.op, link.options = op, options
    link.recorded = mode.recording or parent._node is None
    adopt(parent, view)
    return view


def adopt(parent: Tensor, view: Tensor) -> None:
    """Link a view and its parent."""
    view._alias.parent = parent
    family = alias(parent)
    if family.views == ():
        family.views = set()
    family.views.add(weakref.ref(view, family.views.discard))


def note_copy(view: Tensor, parent: Tensor) -> None:
    """Note that a view has memory of its own."""
    copies[id(view)] = view
    root_of(parent)._alias.copied = True


def pin(*tensors: Tensor) -> None:
    """Note that these tensors share memory without being linked."""
    for tensor in tensors:
        root_of(tensor)._alias.pinned = True


def detach(input: Tensor) -> Tensor:
    """The same numbers in the same memory, outside the graph."""
    pin(input)
    result = wrap(input._array)
    pin(result)
    for watcher in mode.watchers:
        watcher.detached(input, result)
    return result


def set_data(self: Tensor, value: Tensor) -> None:
    """`tensor.data = value`: share other memory from now on, and stay the same leaf."""
    if not isinstance(value, Tensor):
        raise TypeError(f".data must be a Tensor, not {type(value).__name__}")
    if value._array is self._array:
        return
    if self._node is not None:
        if value.dtype.kind != "f":
            raise RuntimeError(f"a tensor that requires grad cannot hold {value.dtype} data")
        self._node.shape, self._node.dtype = value.shape, value.dtype
    pin(self, value)
    for view in children(self):  # they stay with the old memory
        view._alias.parent, view._alias.pinned = None, True
    self._array, self._alias = value._array, None
    pin(self)
