"""In-place writes.

A write that involves a gradient is recorded: an op computes the new value of the whole root, the
same Tensor object takes that value, and its views are derived again. What the graph saved is left
alone. Any other write goes to memory, where `core/memory.py` notices if it hits a saved value.
"""

import weakref
from collections.abc import Callable
from typing import Any

from ..backend import Array, Wrapper, copy, owner, with_memory
from ..backend.dtypes import KINDS
from ..core.graph import call_site
from ..core.memory import note_write
from ..core.mode import mode, recording
from ..core.op import apply
from ..core.tensor import Tensor
from .links import adopt, alias, derive, hand_over, root_of, set_data, views_of
from .parts import Key, _assign

WHOLE: Key = (...,)


def write(
    target: Tensor, value: Tensor, what: str, key: Key = WHOLE, fresh: bool = False
) -> Tensor:
    """`target[key] = value`. A `fresh` value has the target's shape, and no one else has it."""
    recorded = is_recorded(target, value)
    check_writable(target, recorded, what)
    if not recorded and is_direct(target, value):
        store(target, key, value, what)
        return target

    root = root_of(target)
    with recording(recorded):
        new = value.to(target.dtype)
        new = _put_back(target, new if fresh else apply(_assign, (target, new, key)))
    if not _batches(new) <= _batches(root):
        new._array.concrete()  # raises: a whole batch does not fit in one tensor
    if recorded and not root._alias.pinned:
        root._array = with_memory(new._array)
    else:
        store(root, WHOLE, new, what)
    if recorded:
        _take_node(root, new)
    for view in views_of(root):
        follows = recorded and view._alias.recorded and not _is_trained(view)
        new = derive(view, follows)
        if follows:
            _take_node(view, new)
    return target


def is_recorded(target: Tensor, value: Tensor) -> bool:
    """Whether writing `value` to `target` involves a gradient."""
    return mode.recording and (target._node is not None or value._node is not None)


def is_direct(target: Tensor, *others: Tensor) -> bool:
    """Whether a write can go straight to memory: no copy or stand-in for an array is involved."""
    stand_ins = any(isinstance(x._array, Wrapper) for x in (target, *others))
    return not stand_ins and not alias(target).is_copy


def _put_back(view: Tensor, new: Tensor) -> Tensor:
    """The value of a view's root, once the view has the value `new`."""
    path, wholes = view._alias.path, [root_of(view)]
    for op, options in path[:-1]:
        wholes.append(apply(op, (wholes[-1], *options)))
    for (op, options), whole in reversed(list(zip(path, wholes))):
        new = op.hints["put_back"](whole, new, *options)
    return new


def _batches(x: Tensor) -> set[Any]:
    """The vmaps that `x` is batched by."""
    return set(getattr(x._array, "batches", ()))


def _is_trained(x: Tensor) -> bool:
    return x._node is not None and x._node.op is None


def check_writable(target: Tensor, recorded: bool, what: str) -> None:
    """Raise if `target` may not be written to."""
    if recorded and (_is_trained(target) or _is_trained(root_of(target))):
        raise RuntimeError(
            f"{what} cannot change a leaf that requires grad, or a view of one. To update a "
            "parameter, do it under `with tl.no_grad():`; otherwise write x = x + y."
        )
    if recorded and not target._alias.recorded:
        raise RuntimeError(
            f"{what} cannot be recorded on a view that was made under no_grad, or on an "
            "argument inside vmap: clone() it first"
        )
    if not alias(target).writable:
        raise RuntimeError(f"{what} cannot write to an expanded tensor: clone() it first")


def store(target: Tensor, key: Key, value: Tensor, what: str) -> None:
    """Write to the target's memory."""
    array: Array = value._array
    while isinstance(array, Wrapper) and not isinstance(target._array, Wrapper):
        array = array.concrete()
    if target.device != "cpu" and owner(array) == owner(target._array):
        array = copy(array)  # CuPy's result is undefined where the two overlap
    for watcher in mode.watchers:
        watcher.writing(target, value)
    try:
        target._array[key] = array
    except ValueError as error:
        raise RuntimeError(f"{what}: {error}") from None
    note_write(what, [root_of(target)._array], call_site())


def _take_node(tensor: Tensor, new: Tensor) -> None:
    """Give `tensor` the place of `new` in the graph. If it retained its grad, it still does."""
    old, tensor._node = tensor._node, new._node
    if old is not None and old.keeper is not None and tensor._node is not None:
        old.keeper, tensor._node.keeper = None, weakref.ref(tensor)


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


def overwrite(target: Tensor, function: Callable[..., Tensor], *options: Any) -> Tensor:
    """`target`, once it holds `function(target, *options)`: what `inplace=True` does.

    Where nothing else can see its memory, it just takes the result's, and nothing is copied.
    """
    link = target._alias
    shared = link is not None and (link.root is not None or link.views or link.pinned)
    if shared or mode.watchers or _is_trained(target) or target._array.dtype.kind != "f":
        if shared and mode.recording and target._node is not None:
            _save_copy(target)
        return in_place(function, "inplace=True")(target, *options)
    new = function(target, *options)
    if isinstance(new._array, Wrapper):
        return write(target, new, "inplace=True", fresh=True)
    target._array = new._array if link is None else with_memory(new._array)
    if mode.recording:
        _take_node(target, new)
    return target


def _save_copy(result: Tensor) -> None:
    """If the op that made a pinned `result` saved it, as max pooling does, let it keep a copy."""
    edges: Any = result._node and result._node.edges
    for i, (parent, rule, saved) in enumerate(edges[:] if edges and result._alias.pinned else ()):
        edges[i] = parent, rule, tuple(copy(x) if x is result._array else x for x in saved)


def reshaping(function: Callable[..., Tensor], name: str) -> Callable[..., Tensor]:
    """The in-place form of a function that makes a view: `x.squeeze_()` from `squeeze`."""

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if _is_trained(self):
            check_writable(self, mode.recording, name)
            set_data(self, function(self, *args, **kwargs))
            return self
        with recording(True):
            new = function(self, *args, **kwargs)
        was_root = alias(self).root is None
        old = hand_over(self)
        self._array, self._alias = new._array, new._alias
        _take_node(self, new)
        if was_root:
            adopt(old, self)
        if self._alias.is_copy:
            derive(self, False)
        return self

    method.__doc__ = f"`{name.strip('_')}`, in place."
    return method
