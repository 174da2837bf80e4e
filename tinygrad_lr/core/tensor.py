"""A Tensor is an array, and the node that says how the array was computed."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, Shape, Wrapper, dtypes
from . import errors
from .graph import Node, call_site, edges_of, propagate
from .memory import note_write
from .methods import Methods
from .mode import mode, quiet, recording

operators: dict[str, Any] = {}  # each op that was declared with a symbol, as in @op(operator="*")


class Tensor(Methods, Wrapper):
    """An array that remembers how it was computed, so that gradients can flow back through it.

    Each of its other methods, such as `x.exp()`, is declared beside its op in `ops/`.
    """

    __slots__ = ("_array", "_node", "_grad", "_alias", "_frozen", "__dict__", "__weakref__")
    _array: Array  # the numbers
    _node: Node | None  # None when no gradient is required
    _grad: Tensor | None
    _alias: Any  # for `views/`: which tensors share its memory
    _frozen: Node | None  # a leaf's node, kept for when it requires grad again

    depth = np.inf
    __hash__ = object.__hash__  # by identity, as == compares elements

    def __init__(self, *data: Any, device: str | None = None) -> None:
        """`Tensor([1, 2])` holds these numbers as floats, and `Tensor(2, 3)` zeros of that shape.

        `tl.tensor` does more: it keeps the dtype of the data, and takes `requires_grad`.
        """
        x = backend.transfer(dtypes.as_floats(*data), backend.resolve(device))
        self._array, self._node = (x._array, x._node) if isinstance(x, Tensor) else (x, None)
        self._grad = self._alias = None

    # fmt: off
    def __add__(self, other: Any) -> Tensor: return operate(self, "+", other)
    def __sub__(self, other: Any) -> Tensor: return operate(self, "-", other)
    def __mul__(self, other: Any) -> Tensor: return operate(self, "*", other)
    def __truediv__(self, other: Any) -> Tensor: return operate(self, "/", other)
    def __pow__(self, other: Any) -> Tensor: return operate(self, "**", other)
    def __matmul__(self, other: Any) -> Tensor: return operate(self, "@", other)
    def __neg__(self) -> Tensor: return operators["unary -"].apply((self,))

    # Python calls these for `2 * x` and the like, where the tensor is on the right.
    def __radd__(self, other: Any) -> Tensor: return operate(other, "+", self)
    def __rsub__(self, other: Any) -> Tensor: return operate(other, "-", self)
    def __rmul__(self, other: Any) -> Tensor: return operate(other, "*", self)
    def __rtruediv__(self, other: Any) -> Tensor: return operate(other, "/", self)
    def __rpow__(self, other: Any) -> Tensor: return operate(other, "**", self)
    # fmt: on

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
    ) -> None:
        """Add d(self)/d(leaf) to `.grad` of every leaf that this tensor was computed from.

        `gradient` is the gradient to start from, and is needed unless there is only one element.
        `retain_graph` keeps the saved values for another pass. `create_graph` records this pass,
        so that the gradients can be differentiated in turn.
        """
        if self._node is None:
            raise errors.needs_grad("backward")
        if gradient is None and isinstance(self._array, np.generic) and not create_graph:
            start = type(self._array)(1)  # d(self)/d(self)
        else:
            start = seed(self, gradient, create_graph)
        for watcher in mode.watchers:
            watcher.backward_begins([self])
        follow = functools.partial(edges_of, retain_graph, create_graph)
        accumulate(quiet.copy().run(propagate, {self._node: start}, follow, create_graph))

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Make this tensor a leaf of the graph, whose `.grad` backward fills; or stop that."""
        if requires_grad == self.requires_grad:
            return self
        errors.check_can_switch(self)
        if requires_grad:
            leaf = getattr(self, "_frozen", None) or Node(self._array)
            leaf.shape, leaf.dtype, leaf.keeper = self.shape, self.dtype, weakref.ref(self)
            self._node, self._frozen = leaf, None
        else:
            self._node, self._frozen = None, self._node
        return self

    @property
    def requires_grad(self) -> bool:
        """Whether ops on this tensor are recorded."""
        return self._node is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    @property
    def grad(self) -> Any:
        """The gradient that `backward()` has added up here, or None."""
        if self._grad is None and self._node is not None and self._node.keeper is None:
            errors.warn_of_no_grad(self._node)
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            errors.check_gradient(".grad", grad, self, "shape", "dtype", "device")
        self._grad = grad

    @grad.deleter
    def grad(self) -> None:
        self._grad = None

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._array.shape

    @property
    def dtype(self) -> Any:
        """The type of the elements, such as `tl.float32`."""
        return self._array.dtype

    @property
    def device(self) -> backend.Device:
        """Where the numbers live: "cpu" or "cuda"."""
        return backend.device_of(self._array)


def wrap(array: Array, node: Node | None = None, kind: type[Tensor] = Tensor) -> Tensor:
    """A tensor around `array`, which is not copied."""
    tensor = object.__new__(kind)
    tensor._array, tensor._node = array, node
    tensor._grad = tensor._alias = None
    return tensor


def operate(left: Any, symbol: str, right: Any) -> Any:
    """Apply the op behind an operator, unless the other operand is of a type to answer itself."""
    other = right if isinstance(left, Tensor) else left
    if isinstance(other, (Tensor, float, int)) or backend.is_array(other):
        return operators[symbol].apply((left, right))
    return NotImplemented


def seed(output: Tensor, gradient: Tensor | None, create_graph: bool) -> Array:
    """The gradient that a pass starts from: a tensor under `create_graph`, and else an array."""
    if gradient is None:
        errors.check_scalar(output)
        gradient = wrap(np.ones_like(output._array))
    errors.check_gradient("the gradient", gradient, output, "shape", "device")
    start = gradient if create_graph else gradient._array
    return start if start.dtype == output.dtype else backend.cast(start, output.dtype)


def accumulate(grads: dict[Node, Array]) -> None:
    """Add to `.grad`. A rule may hand one array to several inputs, so each gets its own copy."""
    for node, grad in grads.items():
        if (tensor := node.keeper and node.keeper()) is None or tensor._node is not node:
            continue
        for watcher in mode.watchers:
            watcher.accumulating(tensor, grad)
        if isinstance(grad, Tensor):
            with recording(True):
                tensor._grad = backend.copy(grad) if tensor._grad is None else tensor._grad + grad
        elif tensor._grad is None:
            tensor._grad = wrap(grad.copy())
        else:
            tensor._grad._array += grad
            note_write("backward(), which adds to .grad,", [tensor._grad._array], call_site())
    for watcher in mode.watchers:
        watcher.backward_ends()
