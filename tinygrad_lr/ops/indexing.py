"""Reading elements by position, and making copies with some elements replaced."""

import operator
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, Shape, Wrapper
from ..backend.indexing import select_last
from ..core.mode import mode
from ..core.op import apply, op
from ..core.tensor import Tensor, wrap
from ..views.links import link_view, make_view
from ..views.parts import Key, _assign, _slice
from .creation import tensor
from .declare import answers, method, method_as, method_in_place
from .dims import one_axis

__all__ = ["gather", "index_add", "index_select", "scatter", "scatter_add"]

FAR = 2**40  # longer than any axis


@op(integers=True)
def _replace(input: Array, value: Array, axes: Shape, *indices: Array) -> Array:
    """`input` with `value` at the indexed places. Of two writes to one place, the last wins."""
    return backend.replace(input, value, axes, indices)


@_replace.derivative("input")
def replace_grad_input(grad: Array, axes: Shape, indices: list[Array]) -> Array:
    return backend.replace(grad, backend.full(grad, (), 0, grad.dtype), axes, indices)


@_replace.derivative("value")
def replace_grad_value(grad: Array, axes: Shape, indices: list[Array]) -> Array:
    return select_last(grad, axes, indices)


@op(integers=True, put_back=_replace, stops="only the elements that were selected get a gradient")
def _index(input: Array, axes: Shape, *indices: Array) -> Array:
    return backend.select(input, axes, indices)


@_index.derivative("input")
def index_grad(grad: Array, input_shape: Shape, axes: Shape, indices: list[Array]) -> Array:
    """add_at(zeros(input_shape), indices, grad)"""
    return backend.unselect(grad, input_shape, axes, indices)  # read twice, counted twice


@op(integers=True)
def _add_at(values: Array, shape: Shape, axes: Shape, *indices: Array) -> Array:
    return backend.unselect(values, shape, axes, indices)


@_add_at.derivative("values")
def add_at_grad(grad: Array, axes: Shape, indices: list[Array]) -> Array:
    return backend.select(grad, axes, indices)


def parse(key: Any, input: Tensor) -> tuple[Key, dict[int, Tensor]]:
    """An index as a key of integers and slices, and the index tensors that apply after it."""
    items = [_item(item, input) for item in (key if isinstance(key, tuple) else (key,))]
    basic, arrays = backend.split_key(tuple(items), input.shape)
    return basic, {axis: _as_index(array, input) for axis, array in arrays.items()}


def _item(item: Any, input: Tensor) -> Any:
    """One part of an index, with lists as tensors and integers of every kind as Python's."""
    if item is None or item is ... or type(item) is int:
        return item
    if isinstance(item, slice):
        ends = (item.start, item.stop, item.step)
        return slice(*(end if end is None else _slice_end(end) for end in ends))
    if isinstance(item, (list, tuple, range, bool, np.bool_)):
        empty = np.shape(item) == (0,) if isinstance(item, range) else item in ([], ())
        item = tensor(item, dtype=np.int64 if empty else None, device=input.device)
    if not hasattr(item, "dtype"):
        raise IndexError(f"an index must hold integers, slices or masks, not {item!r}")
    if item.dtype == np.uint8 and not isinstance(item, np.generic):
        return item != 0  # as in PyTorch, bytes are a mask and not positions
    known = not isinstance(getattr(item, "_array", None), Wrapper)
    return int(item) if known and item.shape == () and item.dtype.kind in "iu" else item


def _slice_end(end: Any) -> int:
    """A slice may reach any way past the end, but CuPy's arithmetic on it has 64 bits."""
    end = operator.index(end)
    return end if -FAR < end < FAR else max(-FAR, min(end, FAR))


def _as_index(index: Any, input: Tensor) -> Tensor:
    if not isinstance(index, Tensor):
        index = tensor(index, device=input.device)
    elif index.device == "cpu":
        index = index.to(input.device)
    on_host = type(index._array) is np.ndarray
    return index if on_host else after_check(index, backend.measured(index._array))


def after_check(index: Tensor, checked: Array) -> Tensor:
    """On the GPU, `checked` remembers its range. But a watcher must see which tensor was used."""
    watched = mode.watchers and not isinstance(checked, Wrapper) and checked.dtype == index.dtype
    return index if watched or checked is index._array else wrap(checked)


@method_as("__getitem__")
@answers(operator.getitem)
def getitem(self: Tensor, key: Any) -> Tensor:
    """`x[key]`: a view for integers and slices, and a copy for tensors, lists and masks."""
    if type(key) is int and self.ndim:
        seen = mode.watchers and any(watcher.wants_every_op for watcher in mode.watchers)
        if self._node is None and not seen:  # a row of data, with nothing to record or report
            return link_view(wrap(self._array[key, ...]), _slice, self, ((key, ...),))
        return make_view(_slice, self, (key, ...))
    if type(key) is Tensor and key.dtype == np.int64 and key.ndim and self.ndim:  # x[rows]
        return apply(_index, (self, (0,), _as_index(key, self)))
    basic, arrays = parse(key, self)
    if not arrays or any(item != slice(None) for item in basic[:-1]):
        self = make_view(_slice, self, basic)
    if not arrays:
        return self
    if all(index.ndim == 0 for index in arrays.values()):  # integers that vmap or jit hides
        return make_view(_index, self, tuple(arrays), *arrays.values(), even_if_copied=True)
    return apply(_index, (self, tuple(arrays), *arrays.values()))


def _places(name: str, input: Tensor, dim: int, index: Tensor) -> tuple[Shape, Tensor]:
    """Every axis, and one flat index into them that picks `index` along `dim`."""
    backend.same_device(name, input, index)
    axis = one_axis(dim, input.ndim)
    if input.ndim == 1 and index.ndim == 0:  # one position in a vector
        return (0,), wrap(_checked(name, index, len(input)))
    too_long = any(n > m and i != axis for i, (n, m) in enumerate(zip(index.shape, input.shape)))
    if index.ndim != input.ndim or too_long:
        raise IndexError(f"{name}: an index of shape {index.shape} does not fit {input.shape}")
    places = backend.flat_places(input.shape, _checked(name, index, input.size(axis)), axis)
    return tuple(range(input.ndim)), wrap(places)


def _checked(name: str, index: Tensor, size: int) -> Array:
    if index.dtype.kind != "i":
        raise TypeError(f"{name} needs an index of integers, not {index.dtype}: use .long()")
    return backend.check_range(index._array, 0, size, f"{name} index")


@method
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """out[i][j] = input[i][index[i][j]] for dim 1, and likewise for the others."""
    return apply(_index, (input, *_places("gather", input, dim, index)))


def _source(input: Tensor, index: Tensor, src: Tensor | float) -> Tensor:
    """The values that a scatter writes: one for each element of `index`, in the input's dtype."""
    if not isinstance(src, Tensor):
        return tensor(src, dtype=input.dtype, device=input.device).expand(index.shape)
    if index.ndim == 0 and src.ndim == 1:
        src = src[0]
    if src.ndim != index.ndim or any(n > m for n, m in zip(index.shape, src.shape)):
        raise IndexError(f"scatter: an index of shape {index.shape} does not fit src {src.shape}")
    if src.shape != index.shape:
        src = src[tuple(slice(n) for n in index.shape)]
    return src.to(input.dtype)


@method_in_place
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None
) -> Tensor:
    """A copy with out[i][index[i][j]] = src[i][j] for dim 1, and likewise for the others."""
    source = _source(input, index, value if src is None else src)
    return _replace(input, source, *_places("scatter", input, dim, index))


@method_in_place
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter` that adds to what is there."""
    places = _places("scatter_add", input, dim, index)
    return input + apply(_add_at, (_source(input, index, src), input.shape, *places))


def _slices(name: str, input: Tensor, dim: int, index: Tensor) -> tuple[Shape, Tensor]:
    """The one axis, and the checked vector of positions, that pick slices along `dim`."""
    if index.ndim > 1:
        raise IndexError(f"{name} takes a vector as its index, not shape {index.shape}")
    return (one_axis(dim, input.ndim),), wrap(_checked(name, index.reshape(-1), input.size(dim)))


@method
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that `index` lists."""
    return apply(_index, (input, *_slices("index_select", input, dim, index)))


@method_in_place
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Tensor:
    """A copy with the slices of `source` added to those along `dim` that `index` lists."""
    (axis,), listed = _slices("index_add", input, dim, index)
    if source.shape != (*input.shape[:axis], len(listed), *input.shape[axis + 1 :]):
        raise IndexError(f"index_add: {source.shape} is not {len(listed)} slices of {input.shape}")
    return input.add(
        apply(_add_at, (source.to(input.dtype), input.shape, (axis,), listed)), alpha=alpha
    )


answers(backend.assign)(_assign)


@answers(backend.take)
def _take(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return apply(_index, (x, (axis,), index))


@answers(backend.scatter)
def _scatter(values: Tensor, index: Tensor, axis: int, size: int, combine: str) -> Tensor | None:
    shape = (*values.shape[:axis], size, *values.shape[axis + index.ndim :])
    return apply(_add_at, (values, shape, (axis,), index)) if combine == "add" else None
