"""Tensors into other dtypes, onto other devices, and out to Python and NumPy."""

import math
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, ForeignCall, to_host
from ..core.mode import mode
from ..core.op import apply, op
from ..core.promotion import check_dtype
from ..core.tensor import Tensor, wrap
from .creation import get_default_dtype
from .dims import one_axis


@op(integers=True)
def _cast(input: Array, dtype: Any) -> Array:
    return backend.cast(input, dtype)


@_cast.derivative("input")
def _(grad: Array) -> Array:
    return grad  # the engine casts a gradient to its input's dtype


@op(integers=True)
def _transfer(input: Array, source: backend.Device, target: backend.Device) -> Array:
    return backend.transfer(input, target)


@_transfer.derivative("input")
def _(grad: Array, source: backend.Device) -> Array:
    return backend.transfer(grad, source)


def to(
    self: Tensor,
    *targets: Any,
    device: str | None = None,
    dtype: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
) -> Tensor:
    """This tensor on a device, in a dtype, or with both as in another tensor."""
    for target in targets:
        if isinstance(target, Tensor):
            device, dtype = target.device, target.dtype
        elif isinstance(target, str):
            device = target
        elif target is not None:
            dtype = target
    if dtype is not None and (dtype := np.dtype(dtype)) != self.dtype:
        check_dtype(dtype)
        self = apply(_cast, (self, dtype))
    if device is not None and device != self.device and backend.Device(device) != self.device:
        backend.module(backend.Device(device))  # raises if it is not there
        self = apply(_transfer, (self, self.device, backend.Device(device)))
    return self.clone() if copy else self


def size(self: Tensor, dim: int | None = None) -> Any:
    """The shape, or the size of one axis."""
    if dim is not None and not self.ndim:
        raise IndexError(f"a 0-d tensor has no dim {dim}")
    return self.shape if dim is None else self.shape[one_axis(dim, self.ndim)]


def numel(input: Tensor) -> int:
    """The number of elements."""
    return math.prod(input.shape)


def is_floating_point(input: Tensor) -> bool:
    """Whether the elements are floats."""
    return bool(input.dtype.kind == "f")


def item(self: Tensor) -> Any:
    """The only element, as a Python number."""
    if self._array.size != 1:
        raise RuntimeError(
            f"a tensor of shape {self.shape} is not one number or truth value: reduce it with "
            "sum(), mean(), any() or all(), or use tolist()"
        )
    return to_host(self._array).item()


def as_index(self: Tensor) -> int:
    if self.dtype.kind == "f":
        raise TypeError(f"only an integer tensor can be an index or a size, not {self.dtype}")
    return int(item(self))


def tolist(self: Tensor) -> Any:
    """The elements as nested Python lists."""
    return to_host(self._array).tolist()


def numpy(self: Tensor, *, force: bool = False) -> Any:
    """The elements as a read-only NumPy array. `force` allows a tensor that requires grad."""
    if self.requires_grad and mode.recording and not force:
        raise ForeignCall(
            "this tensor requires grad, and a NumPy array would lose the gradient: if that is "
            "what you want, call detach() first, as in x.detach().numpy()"
        )
    array = to_host(self._array).view()
    array.flags.writeable = False
    return array


def as_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    return np.array(numpy(self), dtype, copy=copy)


def as_dlpack(self: Tensor, **options: Any) -> Any:
    if self.requires_grad:
        raise BufferError("DLPack would lose this tensor's gradient: call detach() first")
    array = np.array(numpy(self)) if self.device == "cpu" else self._array.copy()
    return array.__dlpack__(**options)


def length(self: Tensor) -> int:
    if not self.shape:
        raise TypeError("a 0-d tensor has no length and no rows: use item() for its value")
    return self.shape[0]


def formatted(self: Tensor, spec: str) -> str:
    return format(item(self), spec) if spec or not self.ndim else represent(self)


def represent(self: Tensor) -> str:
    if batches := getattr(self._array, "batches", ()):
        return f"tensor(shape={self.shape}, dtype={self.dtype}, inside {len(batches)} vmap)"
    array = to_host(self._array)
    parts = [np.array2string(array, precision=4, separator=", ", prefix="tensor(")]
    if array.size == 0 and self.ndim > 1:
        parts.append(f"size={self.shape}")
    if self.device != "cpu":
        parts.append(f"device='{self.device}'")
    if self.dtype not in (get_default_dtype(), np.int64, np.bool_):
        parts.append(f"dtype={self.dtype}")
    if self.requires_grad:
        parts.append(f"grad_fn={self.grad_fn}" if self.grad_fn else "requires_grad=True")
    return f"tensor({', '.join(parts)})"


def reduce(self: Tensor) -> tuple[Any, ...]:
    """How `pickle` and `copy` rebuild a tensor. The result never shares memory with it."""
    if not self.is_leaf:
        raise RuntimeError("only a leaf can be copied or pickled: use clone() or detach()")
    array = np.array(to_host(self._array))
    arguments = (type(self), array, str(self.device), self.requires_grad, self._grad)
    return rebuild, arguments, vars(self) or None


def rebuild(kind: type[Tensor], array: Any, device: str, requires_grad: bool, grad: Any) -> Tensor:
    tensor = wrap(backend.transfer(array, backend.Device(device)), None, kind)
    tensor._grad = grad
    return tensor.requires_grad_(requires_grad)
