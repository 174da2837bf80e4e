"""Tensors into other dtypes, onto other devices, and out to Python and NumPy."""

import sys
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, ForeignCall, to_host
from ..backend.dtypes import check_dtype
from ..core.mode import mode
from ..core.op import apply, op
from ..core.tensor import Tensor, wrap
from ..views.links import pin
from .creation import get_default_dtype
from .declare import answers, method, method_as

__all__ = ["set_printoptions"]


@answers(backend.cast)
@op(integers=True)
def _cast(input: Array, dtype: Any) -> Array:
    return backend.cast(input, dtype)


@_cast.derivative("input")
def cast_grad(grad: Array) -> Array:
    return grad  # the engine casts a gradient to its input's dtype


@op(integers=True)
def _transfer(input: Array, source: backend.Device, target: backend.Device) -> Array:
    return backend.transfer(input, target)


@_transfer.derivative("input")
def transfer_grad(grad: Array, source: backend.Device) -> Array:
    return backend.transfer(grad, source)


@answers(backend.transfer)
@method_as("type_as")
@method
def to(
    self: Tensor,
    *targets: Any,
    device: str | None = None,
    dtype: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
) -> Tensor:
    """This tensor on a device, in a dtype, or with both as in another tensor."""
    flags = [target for target in targets if isinstance(target, bool)]  # non_blocking, then copy
    copy = copy or flags[1:] == [True]
    for target in targets[: len(targets) - len(flags)]:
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


TYPE_NAMES = {"Half": "f2", "Float": "f4", "Double": "f8", "Byte": "u1", "Char": "i1"}
TYPE_NAMES |= {"Short": "i2", "Int": "i4", "Long": "i8", "Bool": "?"}


@method_as("type")
def _type(self: Tensor, dtype: Any = None) -> Any:
    """`to(dtype)`; or with no dtype, PyTorch's name for this kind, such as "torch.FloatTensor"."""
    home = "torch.cuda" if self.is_cuda else "torch"
    dtypes = {f"{home}.{name}Tensor": np.dtype(code) for name, code in TYPE_NAMES.items()}
    if dtype is None:
        return next((name for name, x in dtypes.items() if x == self.dtype), self.dtype.name)
    if isinstance(dtype, str) and dtype not in dtypes:
        raise ValueError(f"type takes a dtype or one of {list(dtypes)}, not {dtype!r}")
    return to(self, dtypes[dtype] if isinstance(dtype, str) else dtype)


def _converter(target: Any) -> Any:
    def convert(self: Tensor) -> Tensor:
        return to(self, target)

    convert.__doc__ = f"`to({target})`"
    return convert


method_as("half")(_converter(np.dtype(np.float16)))
method_as("float")(_converter(np.dtype(np.float32)))
method_as("double")(_converter(np.dtype(np.float64)))
method_as("int")(_converter(np.dtype(np.int32)))
method_as("long")(_converter(np.dtype(np.int64)))
method_as("byte")(_converter(np.dtype(np.uint8)))
method_as("bool")(_converter(np.dtype(np.bool_)))
method_as("cpu")(_converter("cpu"))
method_as("cuda")(_converter("cuda"))


@method
def item(self: Tensor) -> Any:
    """The only element, as a Python number."""
    if self._array.size != 1:
        raise RuntimeError(
            f"a tensor of shape {self.shape} is not one number or truth value: reduce it with "
            "sum(), mean(), any() or all(), or use tolist()"
        )
    return to_host(self._array).item()


@method
def __bool__(self: Tensor) -> bool:
    return bool(item(self))


@method
def __int__(self: Tensor) -> int:
    return int(item(self))


@method
def __float__(self: Tensor) -> float:
    return float(item(self))


@method_as("__index__")
def as_index(self: Tensor) -> int:
    if self.dtype.kind == "f":
        raise TypeError(f"only an integer tensor can be an index or a size, not {self.dtype}")
    return int(item(self))


@method
def tolist(self: Tensor) -> Any:
    """The elements as nested Python lists."""
    return to_host(self._array).tolist()


@method_as("to_numpy")  # the name that matplotlib looks for
@method
def numpy(self: Tensor, *, force: bool = False) -> Any:
    """The elements as a read-only NumPy array. `force` allows a tensor that requires grad."""
    if self.requires_grad and mode.recording and not force:
        raise ForeignCall(
            "this tensor requires grad, and a NumPy array would lose the gradient: if that is "
            "what you want, call detach() first, as in x.detach().numpy()"
        )
    pin(self)  # so that the array goes on showing this tensor
    array = to_host(self._array).view()
    array.flags.writeable = False
    return array


@method_as("__array__")
def as_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    return np.array(numpy(self), dtype, copy=copy)


@method_as("__dlpack__")
def as_dlpack(self: Tensor, **options: Any) -> Any:
    if self.requires_grad:
        raise BufferError("DLPack would lose this tensor's gradient: call detach() first")
    array = np.array(numpy(self)) if self.device == "cpu" else self._array.copy()
    return array.__dlpack__(**options)


@method
def __dlpack_device__(self: Tensor) -> Any:
    return (1 if self.device == "cpu" else 2, 0)


@method_as("__format__")
def formatted(self: Tensor, spec: str) -> str:
    return format(item(self), spec) if spec or not self.ndim else represent(self)


PROFILES: dict[str, dict[str, Any]] = {
    "default": {"precision": 4},
    "short": {"precision": 2, "edgeitems": 2},
    "full": {"precision": 4, "threshold": sys.maxsize},
}
_printing = dict(PROFILES["default"])  # what np.array2string is told


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Choose how tensors are printed. One of more than `threshold` elements is cut short."""
    if profile is not None:
        chosen = PROFILES[profile]
        _printing.clear()
        _printing.update(chosen)
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems}
    given |= {"max_line_width": linewidth}
    _printing.update({name: value for name, value in given.items() if value is not None})
    number = f"{{:.{_printing['precision']}{'e' if sci_mode else 'f'}}}".format
    _printing["formatter"] = None if sci_mode is None else {"float_kind": number}


@method_as("__repr__")
def represent(self: Tensor) -> str:
    if batches := getattr(self._array, "batches", ()):
        return f"tensor(shape={self.shape}, dtype={self.dtype}, inside {len(batches)} vmap)"
    array = to_host(self._array)
    parts = [np.array2string(array, separator=", ", prefix="tensor(", **_printing)]
    if array.size == 0 and self.ndim > 1:
        parts.append(f"size={self.shape}")
    if self.device != "cpu":
        parts.append(f"device='{self.device}'")
    if self.dtype not in (get_default_dtype(), np.int64, np.bool_):
        parts.append(f"dtype={self.dtype}")
    if self.requires_grad:
        parts.append(f"grad_fn={self.grad_fn}" if self.grad_fn else "requires_grad=True")
    return f"tensor({', '.join(parts)})"


@method_as("__reduce__")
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
