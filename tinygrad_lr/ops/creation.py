"""Making tensors from data and from sizes."""

import operator
import warnings
from collections.abc import Callable
from typing import Any, TypedDict, Unpack

import numpy as np

from .. import backend
from ..backend import Array, ForeignCall, Shape, dtypes
from ..core.tensor import Tensor, wrap
from ..views.borrowed import borrow, can_borrow
from .declare import answers, method_as

__all__ = [
    "BoolTensor", "ByteTensor", "DoubleTensor", "FloatTensor", "IntTensor", "LongTensor", "arange",
    "as_tensor", "empty", "empty_like", "eye", "from_dlpack", "from_numpy", "full", "full_like",
    "get_default_dtype", "linspace", "logspace", "ones", "ones_like", "set_default_dtype", "tensor",
    "zeros", "zeros_like",
]  # fmt: skip


class Options(TypedDict, total=False):
    """What every constructor takes."""

    dtype: Any
    device: str | None
    requires_grad: bool


def get_default_dtype() -> Any:
    """The dtype that Python floats become."""
    return dtypes.default_float


def set_default_dtype(d: Any) -> None:
    """Choose the dtype that Python floats become: float32 at first."""
    if np.dtype(d).kind != "f":
        raise TypeError(f"the default dtype must be floating point, not {d}")
    dtypes.default_float = np.dtype(d)


def settings(
    default: Any,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
    **rest: Any,
) -> tuple[Any, backend.Device, bool]:
    """A constructor's options, with the gaps filled in."""
    if rest:
        raise TypeError(f"the argument {next(iter(rest))!r} is misspelt, or is not supported here")
    chosen = np.dtype(default if dtype is None else dtype)
    dtypes.check_dtype(chosen)
    return chosen, backend.resolve(device), requires_grad


def shape_of(given: tuple[Any, ...], size: Any = None) -> Shape:
    """Sizes that were given one by one, as one sequence, or as `size=`."""
    given = given if size is None else (size,)
    packed = len(given) == 1 and isinstance(given[0], (tuple, list))
    try:
        return tuple(map(operator.index, given[0] if packed else given))
    except TypeError:
        raise TypeError(f"sizes must be integers, not {given}: divide with //, not /") from None


def _new(array: Array, requires_grad: bool) -> Tensor:
    return wrap(array).requires_grad_(requires_grad)


def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    """A tensor with a copy of `data`: a number, nested lists, an array or another tensor.

    Python floats become float32, and an array keeps its dtype. A list of tensors is stacked, and
    stays in the graph.
    """
    if isinstance(data, Tensor):
        if data.requires_grad:
            warnings.warn("tl.tensor(x) leaves the graph: say x.detach().clone()", stacklevel=2)
        return _converted(wrap(data._array).clone(), **options)
    first = data
    while isinstance(first, (list, tuple)) and first:
        first = first[0]
    try:
        if not isinstance(first, Tensor):
            return _from_host(data, first, options)
    except ForeignCall:  # there is a tensor that requires grad further on
        pass
    from .joining import stack

    parts: Options = {"dtype": options.get("dtype"), "device": options.get("device")}
    rows = [_as_item(x) if isinstance(x, Tensor) else tensor(x, **parts) for x in data]
    return _converted(stack(rows), **options)


def _as_item(x: Tensor) -> Tensor:
    """In a list, a tensor with one element counts as a number, as it does in PyTorch."""
    return x.reshape(()) if x.ndim and x.numel() == 1 else x


def _converted(
    x: Tensor, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    x = x.to(device=device, dtype=dtype)
    return x.requires_grad_() if requires_grad else x


def _from_host(data: Any, first: Any, options: Options) -> Tensor:
    """A tensor from data with no graph. Its `first` element tells Python floats from NumPy's."""
    on_gpu = hasattr(data, "__cuda_array_interface__")
    try:
        array = backend.to_host(data) if on_gpu else backend.from_data(data)
    except ValueError:
        raise ValueError("tl.tensor needs rows of equal length, and these differ") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"tl.tensor needs numbers, but the data holds {array.dtype} values")
    from_python = array.dtype.kind == "f" and (type(first) in (bool, int, float, list, tuple))
    own = dtypes.default_float if from_python else array.dtype.newbyteorder("=")
    if on_gpu and options.get("device") is None:
        options = {**options, "device": "cuda"}
    dtype, device, requires_grad = settings(own, **options)
    array = array.astype(dtype, order="C")
    return _new(array if device == "cpu" else backend.transfer(array, device), requires_grad)


def as_tensor(data: Any, dtype: Any = None, device: str | None = None) -> Tensor:
    """`tensor`, but with no copy of a tensor or an array that has this dtype and device."""
    if isinstance(data, Tensor):
        return data.to(device=device, dtype=dtype)
    if isinstance(data, np.ndarray) and backend.resolve(device) == "cpu":
        return from_numpy(data).to(dtype=dtype)
    return tensor(data, dtype=dtype, device=device)


def from_numpy(array: Any) -> Tensor:
    """A tensor on the CPU that shares the array's memory. A read-only array is copied."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy takes an ndarray, not {type(array).__name__}: use tl.tensor")
    if array.dtype.kind in dtypes.KINDS and can_borrow(array):
        return borrow(array)
    return tensor(array, device="cpu")


def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor with a copy of another library's array, on the same device."""
    device = "cpu" if ext_tensor.__dlpack_device__()[0] == 1 else "cuda"
    return _new(backend.module(device).from_dlpack(ext_tensor).copy(), False)


def full(size: Any, fill_value: float, **options: Unpack[Options]) -> Tensor:
    """A tensor with `fill_value` everywhere."""
    value = fill_value.item() if hasattr(fill_value, "item") else fill_value
    own = dtypes.default_float if isinstance(value, float) else type(value)
    dtype, device, requires_grad = settings(own, **options)
    return _new(backend.module(device).full(shape_of((size,)), value, dtype), requires_grad)


def zeros(*sizes: Any, size: Any = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of zeros."""
    return full(shape_of(sizes, size), 0.0, **options)


def ones(*sizes: Any, size: Any = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of ones."""
    return full(shape_of(sizes, size), 1.0, **options)


@answers(backend.full)
def _full(like: Tensor, *options: Any) -> Tensor:
    return wrap(backend.full(like._array, *options))


def like(input: Tensor, options: Options) -> Options:
    """`options`, with the dtype and device of `input` where they name none."""
    given: Any = {name: value for name, value in options.items() if value is not None}
    return {"dtype": input.dtype, "device": input.device, **given}  # type: ignore[typeddict-item]


def full_like(input: Tensor, fill_value: float, **options: Unpack[Options]) -> Tensor:
    """`full` with the shape, dtype and device of `input`."""
    dtype, device, requires_grad = settings(None, **like(input, options))
    value = fill_value.item() if hasattr(fill_value, "item") else fill_value
    filled = wrap(backend.full(input._array, input.shape, value, dtype))
    return filled.to(device).requires_grad_(requires_grad)


def zeros_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """Zeros with the shape, dtype and device of `input`."""
    return full_like(input, 0, **options)


def ones_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """Ones with the shape, dtype and device of `input`."""
    return full_like(input, 1, **options)


def _beside(constructor: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A constructor as a method: `x.new_zeros(3)` is `zeros(3)` with the dtype and device of x."""

    def method(self: Tensor, *args: Any, **options: Unpack[Options]) -> Tensor:
        return constructor(*args, **like(self, options))

    method.__doc__ = f"`{constructor.__name__}` with this tensor's dtype and device."
    return method


method_as("new_zeros", "new_empty")(_beside(zeros))
method_as("new_ones")(_beside(ones))
method_as("new_full")(_beside(full))
method_as("new_tensor")(_beside(tensor))


def _from_values(values: Any, options: Options) -> Tensor:
    """A tensor from an array that NumPy worked out, in our default dtype and not in NumPy's."""
    own = dtypes.default_float if values.dtype.kind == "f" else np.int64
    dtype, device, requires_grad = settings(own, **options)
    return tensor(values, dtype=dtype, device=device, requires_grad=requires_grad)


def _check_whole(name: str, options: Options, *numbers: Any) -> None:
    dtype = options.get("dtype")
    if dtype is not None and np.dtype(dtype).kind != "f" and any(float(x) % 1 for x in numbers):
        raise ValueError(
            f"{name} with dtype={dtype} needs whole numbers, not {numbers}: make floats, then "
            "convert them with round() and long()"
        )


def arange(start: Any = 0, end: Any = None, step: Any = 1, **options: Unpack[Options]) -> Tensor:
    """start, start + step, ... up to but not including `end`. One argument is the end."""
    ends = [0, start, step] if end is None else [start, end, step]
    start, end, step = (x.item() if isinstance(x, Tensor) else x for x in ends)
    if step == 0 or (end - start) * step < 0:
        raise ValueError(f"arange cannot get from {start} to {end} in steps of {step}")
    _check_whole("arange", options, start, end, step)
    return _from_values(np.arange(start, end, step), options)


def linspace(start: float, end: float, steps: int, **options: Unpack[Options]) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, with both."""
    _check_whole("linspace", options, start, end)
    return _from_values(np.linspace(float(start), float(end), steps), options)


def logspace(
    start: float, end: float, steps: int, base: float = 10, **options: Unpack[Options]
) -> Tensor:
    """base ** linspace(start, end, steps)"""
    _check_whole("logspace", options, start, end)
    return _from_values(np.logspace(float(start), float(end), steps, base=base), options)


def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """The identity matrix."""
    return _from_values(np.eye(n, m), options)


class TypedTensor:
    """A constructor for one dtype, such as `FloatTensor`. It takes data, or sizes for zeros."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = np.dtype(dtype)

    def __call__(self, *data: Any, device: str | None = None) -> Tensor:
        if all(isinstance(size, (int, np.integer)) for size in data):
            return zeros(data or 0, dtype=self.dtype, device=device)
        (values,) = data
        if self.dtype.kind == "f":
            dtypes.check_not_a_shape(values)
        make = as_tensor if isinstance(values, Tensor) else tensor
        return make(values, dtype=self.dtype, device=device)


empty, empty_like = zeros, zeros_like
FloatTensor, DoubleTensor = TypedTensor(np.float32), TypedTensor(np.float64)
IntTensor, LongTensor = TypedTensor(np.int32), TypedTensor(np.int64)
ByteTensor, BoolTensor = TypedTensor(np.uint8), TypedTensor(np.bool_)
