"""A Tensor is an array, and the node that says how the array was computed."""

from __future__ import annotations

import math
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from .. import backend
from ..backend import Array, Device, Shape, Wrapper
from .graph import Node
from .methods import Methods


class Tensor(Methods, Wrapper):
    """An array that remembers how it was computed, so that gradients can flow back through it.

    Make one with `tl.tensor`. Its arithmetic and its methods, such as `x.exp()`, are in `ops/`.
    """

    __slots__ = ("_array", "_node", "_grad", "_alias", "_frozen", "__dict__", "__weakref__")
    _array: Array  # the numbers
    _node: Node | None  # None when no gradient is required
    _grad: Tensor | None
    _frozen: Node | None  # its node while it does not require grad, which keeps its hooks
    _alias: Any  # which tensors share its memory; see ops/views.py

    depth = math.inf
    __hash__ = object.__hash__  # by identity, as == compares elements

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._array.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._array.shape)

    @property
    def dtype(self) -> Any:
        """The type of the elements, such as `tl.float32`."""
        return self._array.dtype

    @property
    def device(self) -> Device:
        """Where the numbers live: "cpu" or "cuda"."""
        return backend.device_of(self._array)

    @property
    def requires_grad(self) -> bool:
        """Whether ops on this tensor are recorded."""
        return self._node is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Make this tensor a leaf of the graph, whose `.grad` backward fills; or stop that."""
        if requires_grad == self.requires_grad:
            return self
        if not self.is_leaf:
            raise RuntimeError("only a leaf can stop requiring grad: use detach() on a result")
        if requires_grad and self.dtype.kind != "f":
            raise RuntimeError(
                f"only floating point tensors can require grad, and this one is {self.dtype}: "
                "write 1.0 for 1, or pass dtype=tl.float32"
            )
        old = getattr(self, "_frozen", None)
        self._frozen = self._node
        self._node = Node(self._array, None, [], None) if requires_grad else None
        if self._node is not None:
            self._node.hooks = old.hooks if old else None
            self.retain_grad()
        return self

    @property
    def grad_fn(self) -> Node | None:
        """The node of the op that made this tensor, or None for a leaf."""
        return self._node if self._node is not None and self._node.op is not None else None

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor."""
        return self.grad_fn is None

    @property
    def grad(self) -> Any:
        """The gradient that `backward()` has added up here, or None."""
        if self._grad is None and self._node is not None and self._node.keeper is None:
            warnings.warn(
                f".grad is None because this tensor is not a leaf: it is the result of "
                f"{self._node}, and backward() only fills .grad on leaves. Call retain_grad() on "
                "it before backward(), or call requires_grad_() after the arithmetic, not before.",
                stacklevel=2,
            )
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            if not isinstance(grad, Tensor):
                raise TypeError(f".grad must be a Tensor or None, not {type(grad).__name__}")
            given, expected = [(t.shape, t.dtype.name, str(t.device)) for t in (grad, self)]
            if given != expected:
                raise RuntimeError(
                    f".grad must match its tensor, {expected}, but is {given}: "
                    "give it that shape, and convert it with .to(tensor)"
                )
        self._grad = grad

    @grad.deleter
    def grad(self) -> None:
        self._grad = None

    def retain_grad(self) -> None:
        """Have backward fill `.grad` here too, although this tensor is not a leaf."""
        self._tracked("retain_grad").keeper = weakref.ref(self)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> Handle:
        """Call `hook(grad)` when backward gets here. A tensor it returns replaces the gradient."""
        node = self._tracked("register_hook")
        node.hooks = node.hooks or {}
        return Handle(node.hooks, hook)

    def _tracked(self, action: str) -> Node:
        if self._node is None:
            raise RuntimeError(
                f"{action}() needs a tensor that requires grad, and this one does not. Make an "
                "input with requires_grad=True, and check the way from there for no_grad(), "
                "detach(), item() or an op such as argmax."
            )
        return self._node


class Handle:
    """A registered hook. `remove()` takes it off again."""

    def __init__(self, hooks: dict[object, Any], hook: Callable[..., Any]) -> None:
        self.hooks, self.key = hooks, object()
        hooks[self.key] = hook

    def remove(self) -> None:
        """Stop calling the hook."""
        self.hooks.pop(self.key, None)


def wrap(array: Array, node: Node | None = None, kind: type[Tensor] = Tensor) -> Tensor:
    """A tensor around `array`, which is not copied."""
    tensor = object.__new__(kind)
    tensor._array, tensor._node = array, node
    tensor._grad = tensor._alias = None
    return tensor
