"""What a tensor tells about itself, and the hooks that can be hung on its gradient."""

import math
import weakref
from collections.abc import Callable
from typing import Any

from .. import backend
from ..backend import Array
from ..core import errors
from ..core.graph import Node
from ..core.tensor import Tensor, wrap
from .declare import attribute, method, method_as
from .dims import one_axis

__all__ = ["is_floating_point", "numel"]


@attribute
@method_as("dim", "ndimension")
def ndim(self: Tensor) -> int:
    """The number of axes."""
    return len(self._array.shape)


@method
def size(self: Tensor, dim: int | None = None) -> Any:
    """The shape, or the size of one axis."""
    if dim is not None and not self.ndim:
        raise IndexError(f"a 0-d tensor has no dim {dim}")
    return self.shape if dim is None else self.shape[one_axis(dim, self.ndim)]


@method_as("numel", "nelement")
def numel(input: Tensor) -> int:
    """The number of elements."""
    return math.prod(input.shape)


@method
def __len__(self: Tensor) -> int:
    if not self.shape:
        raise TypeError("a 0-d tensor has no length and no rows: use item() for its value")
    return self.shape[0]


@method
def is_floating_point(input: Tensor) -> bool:
    """Whether the elements are floats."""
    return bool(input.dtype.kind == "f")


@attribute
def is_cuda(self: Tensor) -> bool:
    """Whether the numbers are on the GPU."""
    return bool(self.device == "cuda")


@attribute
def is_xpu(self: Tensor) -> bool:
    """False: programs ask, and there is no backend for Intel's GPUs."""
    return False


@attribute
def grad_fn(self: Tensor) -> Any:
    """The node of the op that made this tensor, or None for a leaf."""
    return self._node if self._node is not None and self._node.op is not None else None


@attribute
def is_leaf(self: Tensor) -> bool:
    """Whether no recorded op made this tensor."""
    return self._node is None or self._node.op is None


def node_of(tensor: Tensor, action: str) -> Node:
    """The node of a tensor that has to require grad for this action."""
    if tensor._node is None:
        raise errors.needs_grad(action)
    return tensor._node


@method
def retain_grad(self: Tensor) -> None:
    """Have backward fill `.grad` here too, although this tensor is not a leaf."""
    node_of(self, "retain_grad").keeper = weakref.ref(self)


class Handle:
    """A registered hook. `remove()` takes it off again."""

    def __init__(self, hooks: dict[object, Any], hook: Callable[..., Any]) -> None:
        self.hooks, self.key = hooks, object()
        hooks[self.key] = hook

    def remove(self) -> None:
        """Stop calling the hook."""
        self.hooks.pop(self.key, None)


@method
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> Any:
    """Call `hook(grad)` when backward gets here. A tensor it returns replaces the gradient."""

    def run(grad: Array) -> Array:
        given = backend.copy(grad) if isinstance(grad, Tensor) else wrap(backend.copy(grad))
        returned = hook(given)
        result = given if returned is None else returned
        errors.check_gradient("what a hook returns", result, given, "shape", "dtype", "device")
        return result if isinstance(grad, Tensor) else result._array

    node = node_of(self, "register_hook")
    node.hooks = {} if node.hooks is None else node.hooks
    return Handle(node.hooks, run)
