"""Which tensors share memory, so that a write to one can reach the others.

A tensor that is no view is a root. A view remembers its root and the path of ops that leads from
there, and a root knows its views weakly. `detach()` shares memory with no link at all, so that it
does not keep the graph alive; it pins both roots to their memory instead.

Where NumPy could only copy, a view is a copy that is made again after each write to its root.
"""

import functools
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..backend import owner, with_memory
from ..core import memory
from ..core.mode import mode, recording
from ..core.op import Op, apply
from ..core.tensor import Tensor, wrap
from .parts import _elements

Path = tuple[tuple[Op, tuple[Any, ...]], ...]  # each op, with its options
LONGEST = 16  # ops in a path. A longer one is replaced by the positions that it leads to.


class Alias:
    """How one tensor is related to those it shares memory with."""

    root: Tensor | None = None
    path: Path = ()
    recorded = True  # False for a view made under no_grad, or an argument inside vmap
    writable = True  # False if its elements repeat
    is_copy = False
    views: Any = ()  # on a root: weak references
    pinned = False  # on a root: an unlinked tensor shares its memory, so writes must go there


def alias(tensor: Tensor) -> Alias:
    """The tensor's record of its relations, made on first use."""
    if tensor._alias is None:
        tensor._alias = Alias()
        if not tensor._array.shape:
            tensor._array = with_memory(tensor._array)
    return tensor._alias


def root_of(tensor: Tensor) -> Tensor:
    """The tensor that this one is a view of, or itself if it is no view."""
    root = alias(tensor).root
    return tensor if root is None else root


def views_of(root: Tensor) -> Iterator[Tensor]:
    """The views of `root` that are still alive."""
    views = [reference() for reference in list(alias(root).views)]
    return (view for view in views if view is not None and view._alias.root is root)


def make_view(op: Op, parent: Tensor, *options: Any, even_if_copied: bool = False) -> Tensor:
    """Apply an op that rearranges elements, and link the result to `parent` as a view."""
    alias(parent)
    view = apply(op, (parent, *options))
    is_copy = owner(view._array) != owner(parent._array)
    if is_copy and not even_if_copied:
        return view
    return link_view(view, op, parent, options, is_copy)


def link_view(
    view: Tensor, op: Op, parent: Tensor, options: tuple[Any, ...], is_copy: bool = False
) -> Tensor:
    """Note that `view` is `op(parent, *options)`."""
    above, link = alias(parent), alias(view)
    if above.root is not None and parent._node is not None and parent._node.op is None:
        above = _cut_loose(parent)  # it was made a leaf, so its gradient is not its root's
    root = root_of(parent)
    link.path = (*above.path, (op, options))
    link.recorded = above.recorded and (mode.recording or parent._node is None)
    link.writable = above.writable and "put_back" in op.hints
    if len(link.path) > LONGEST:
        link.path = _shortened(root, link.path)
    adopt(root, view)
    if is_copy or above.is_copy:
        _follow(view)
    return view


def adopt(root: Tensor, view: Tensor) -> None:
    """Link a view and its root."""
    view._alias.root = root
    if root._alias.views == ():
        root._alias.views = set()
    root._alias.views.add(weakref.ref(view, root._alias.views.discard))


def _shortened(root: Tensor, path: Path) -> Path:
    if any(isinstance(x, Tensor) for _, options in path for x in options):
        return path  # an index that vmap or the jit hides
    if path[0][0] is _elements:
        (places,), path = path[0][1], path[1:]
    else:
        places = np.arange(root._array.size).reshape(root.shape)
    for op, options in path:
        places = op.forward(places, *options)
    return ((_elements, (np.asarray(places),)),)


def _cut_loose(view: Tensor) -> Alias:
    pin(view)
    link = view._alias
    link.root, link.path, link.is_copy, link.pinned = None, (), False, True
    return link


def derive(view: Tensor, recorded: bool) -> Tensor:
    """Give a view its numbers again, from its root. Returns them as a new tensor."""
    link = view._alias
    new = root = link.root
    with recording(recorded):
        for op, options in link.path:
            new = apply(op, (new, *options))
    view._array = with_memory(new._array)
    link.is_copy = False
    if owner(new._array) != owner(root._array):
        _follow(view)
    return new


def _follow(view: Tensor) -> None:
    """Have a view that is a copy made again whenever the memory of its root is written to."""
    view._alias.is_copy = True
    block, key = owner(view._alias.root._array), id(view)
    followers = memory.followers.setdefault(block, {})

    def forget(_: Any) -> None:
        followers.pop(key, None)
        if not followers and memory.followers.get(block) is followers:
            del memory.followers[block]

    followers[key] = functools.partial(_refresh, weakref.ref(view, forget))


def _refresh(reference: weakref.ref[Tensor]) -> None:
    view = reference()
    if view is not None and alias(view).is_copy:
        derive(view, False)


def pin(*tensors: Tensor) -> None:
    """Note that these tensors share memory without being linked."""
    for tensor in tensors:
        root_of(tensor)._alias.pinned = True


def unlinked(tensor: Tensor) -> Tensor:
    """The same numbers in the same memory, with no node and no link to `tensor`."""
    pin(tensor)
    result = wrap(tensor._array)
    link = alias(result)
    link.writable = tensor._alias.writable
    if tensor._alias.is_copy:  # the memory that counts is its root's
        link.path = tensor._alias.path
        adopt(unlinked(tensor._alias.root), result)
        _follow(result)
    pin(result)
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
    hand_over(self)  # its views stay with the old memory
    self._array = value._array
    pin(self)


def hand_over(tensor: Tensor) -> Tensor:
    """A stand-in that takes this tensor's place among its relations, which leaves it none."""
    link, views = alias(tensor), list(views_of(tensor))
    old = wrap(tensor._array, tensor._node)
    old._alias, tensor._alias = link, Alias()
    for view in views:
        view._alias.root = old
    return old
