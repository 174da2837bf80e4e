"""Arguments for the private ops, whose options are what a public function has worked out."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lr.backend import CPU, CUDA, Shape, cuda_is_available, select, windows
from tinygrad_lr.backend.sliding import sliding_sum
from tinygrad_lr.core.tensor import Tensor
from tinygrad_lr.testing.sampling import Draw

Args = tuple[Any, ...]


def _over_axes(d: Draw, low: float = -3, high: float = 3) -> Args:
    x = d.floats(d.shape(), low, high)
    return x, d.axes(x.ndim)


def _along(d: Draw) -> tuple[Tensor, int]:
    x = d.floats(d.shape(1))
    return x, d.integer(0, x.ndim - 1)


def _position(d: Draw) -> Args:
    x, axis = _along(d)
    name = d.pick("argmax", "argmin", "argsort")
    return x, name, axis, name != "argsort" and d.pick(False, True)


def _where(d: Draw) -> Args:
    condition, x, y = d.operands(3)
    return condition > 0, *d.pick((x, y), (x, 0.0), (1.0, y))


def _slice(d: Draw) -> Args:
    x, ends = d.floats(d.shape()), (slice(None), slice(1, None), slice(None, None, -2))
    key = [d.pick(*ends, d.integer(-n, n - 1)) for n in x.shape]
    return x, (*d.pick([], [None]), *key, ...)


def _assign(d: Draw) -> Args:
    x, key = _slice(d)
    return x, d.floats(d.broadcasting_to(x[key].shape)), key


def _index(d: Draw) -> Args:
    x, shape = d.floats(d.shape(1)), d.shape(0, 2)
    axes = d.axes(x.ndim)
    return x, axes, *(d.integers(d.broadcasting_to(shape), -x.shape[i], x.shape[i]) for i in axes)


def _add_at(d: Draw) -> Args:
    x, axes, *indices = _index(d)
    return d.floats(select(x, axes, indices).shape), x.shape, axes, *indices


def _replace(d: Draw) -> Args:
    x, axes, *indices = _index(d)
    return x, d.floats(d.broadcasting_to(select(x, axes, indices).shape)), axes, *indices


def _reshape(d: Draw) -> Args:
    x = d.floats(d.shape())
    return x, d.pick((-1,), x.shape[::-1], (1, *x.shape))


def _permute(d: Draw) -> Args:
    x = d.floats(d.shape())
    return x, d.pick(*itertools.permutations(range(x.ndim)))


def _expand(d: Draw) -> Args:
    shape = d.shape()
    return d.floats(d.broadcasting_to(shape)), shape


def _cat(d: Draw) -> Args:
    x, axis = _along(d)
    lengths = d.shape(1)
    parts = [d.floats((*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in lengths]
    return axis, (0, *itertools.accumulate(lengths)), *parts


def _split(d: Draw) -> Args:
    x, axis = _along(d)
    cut = d.integer(0, x.shape[axis])
    return x, axis, d.pick((slice(0, cut), slice(cut, None)), tuple(range(x.shape[axis])))


def _elements(d: Draw) -> Args:
    x = d.floats(d.shape())
    return x, d.integers(d.shape(), 0, x.numel())


def _stack(d: Draw) -> Args:
    shape = d.shape(0, 2)
    return d.integer(0, len(shape)), *(d.floats(shape) for _ in range(d.integer(1, 3)))


def _geometry(d: Draw, rank: int) -> tuple[Shape, ...]:
    """Lengths that windows fit in, and the windows' size, stride and dilation."""
    size, stride, dilation = (tuple(d.integer(1, n) for _ in range(rank)) for n in (3, 2, 2))
    lengths = tuple(gap * (k - 1) + 1 + d.integer(0, 3) for k, gap in zip(size, dilation))
    return lengths, size, stride, dilation


def _windows(d: Draw) -> Args:
    lengths, *window = _geometry(d, d.integer(1, 2))
    before = d.shape(0, 1)
    return d.floats(before + lengths + d.shape(0, 1)), len(before), *window


def _overlap(d: Draw) -> Args:
    x, axis, size, *steps = _windows(d)
    return d.floats(windows(x, axis, size, *steps).shape), axis, x.shape[axis:][: len(size)], *steps


def _same_shape(d: Draw, low: float = -3, high: float = 3) -> Args:
    shape = d.shape()
    return d.floats(shape, low, high), d.floats(shape, low, high)


def _affine(d: Draw) -> Args:
    x, axes = _over_axes(d)
    shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape))
    return x, d.floats(shape), d.pick(d.floats(shape), None), axes


def _dropout(d: Draw) -> Args:
    x, chance = _same_shape(d)
    return x, chance > -1, 1.5


def _nll_loss(d: Draw) -> Args:
    x = d.floats(d.shape(1))
    axes = d.pick((x.ndim - 1,), tuple(range(x.ndim)))
    return x, d.floats(x.shape) > 0, d.pick(3.0, d.floats((), 1, 4)), axes


def _cross_entropy(d: Draw) -> Args:
    x = d.floats((d.integer(1, 4), d.integer(1, 4)))
    return x, d.floats(x.shape).argmax(1), d.pick(None, d.floats(x.shape[:1]).relu())


def _convolution(d: Draw) -> Args:
    lengths, size, stride, dilation = _geometry(d, d.integer(1, 2))
    batch, groups, inputs, filters = (d.integer(1, 2) for _ in range(4))
    padding = tuple((d.integer(0, 1), d.integer(0, 2)) for _ in size)
    x, weight = (batch, groups * inputs, *lengths), (groups * filters, inputs, *size)
    bias = d.pick(d.floats(weight[:1]), None)
    return d.floats(x), d.floats(weight), bias, (stride, padding, dilation), groups


def _transposed_convolution(d: Draw) -> Args:
    x, weight, _, window, groups = _convolution(d)
    out = sliding_sum("o c k, n c p+k -> n o p", weight._array, x._array, window, groups)
    return d.floats(out.shape), weight, x.shape, window, groups


def _pool(d: Draw) -> Args:
    lengths, size, stride, dilation = _geometry(d, 2)
    padding = tuple((d.integer(0, k // 2), d.integer(0, k // 2)) for k in size)
    return d.floats((d.integer(1, 2), d.integer(1, 2), *lengths)), size, (stride, padding, dilation)


def _recurrent(d: Draw, gates: int, width: int = 0) -> tuple[Tensor, Tensor, Tensor]:
    """The weighted inputs of a few steps, a hidden state, and its weight."""
    steps, batch, size = d.integer(1, 3), d.shape(0, 1), d.integer(1, 2)
    shapes = (steps, *batch, gates * size), (*batch, width or size), (gates * size, width or size)
    inputs, hidden, weight = (d.floats(shape, -1, 1) for shape in shapes)
    return inputs, hidden, weight


def _gru(d: Draw) -> Args:
    inputs, hidden, weight = _recurrent(d, 3)
    return inputs, hidden, weight, d.pick(d.floats(weight.shape[:1]), None), d.pick(False, True)


def _gru_cell(d: Draw) -> Args:
    inputs, hidden, _ = _recurrent(d, 3)
    return d.floats(inputs.shape[1:]), d.floats(inputs.shape[1:]), hidden


def _lstm(d: Draw) -> Args:
    projected = d.integer(0, 2)
    inputs, hidden, weight = _recurrent(d, 4, projected)
    cell = d.floats((*hidden.shape[:-1], len(weight) // 4))
    projection = d.floats((projected, cell.shape[-1]), -1, 1) if projected else None
    return inputs, hidden, cell, weight, projection, d.pick(False, True)


def _lstm_cell(d: Draw) -> Args:
    inputs, cell, _ = _recurrent(d, 4)
    return d.floats(inputs.shape[1:]), cell


def _transfer(d: Draw) -> Args:
    x = d.floats(d.shape())
    return x, x.device, d.pick(CPU, CUDA) if cuda_is_available() else CPU


SAMPLERS: dict[str, Callable[[Draw], Args]] = {
    **dict.fromkeys(["sum", "mean", "amax", "amin", "logsumexp"], Draw.reduction),
    **dict.fromkeys(["softmax", "log_softmax", "centre", "mean_square"], _over_axes),
    **dict.fromkeys(["max_pool", "sum_pool"], _pool),
    **dict.fromkeys(["var", "std"], lambda d: (*d.reduction(), d.pick(1, 2.5))),
    "add_at": _add_at,
    "affine": _affine,
    "assign": _assign,
    "binary_cross_entropy": lambda d: _same_shape(d, 0.1, 0.9),
    "binary_cross_entropy_with_logits": _same_shape,
    "cast": lambda d: (d.floats(d.shape()), np.dtype(d.pick("float64", "float32", "int64"))),
    "cat": _cat,
    "convolution": _convolution,
    "cross_entropy": _cross_entropy,
    "cumsum": _along,
    "dropout": _dropout,
    "elements": _elements,
    "expand": _expand,
    "flip": lambda d: (x := d.floats(d.shape(1)), d.axes(x.ndim)),
    "gelu": lambda d: (d.floats(d.shape()), d.pick(False, True)),
    "gru": _gru,
    "gru_cell": _gru_cell,
    "index": _index,
    "lstm": _lstm,
    "lstm_cell": _lstm_cell,
    "mse_loss": _same_shape,
    "nll_loss": _nll_loss,
    "overlap": _overlap,
    "permute": _permute,
    "position": _position,
    "prod": lambda d: d.reduction(-2, 2),
    "replace": _replace,
    "reshape": _reshape,
    "rnn": lambda d: (*_recurrent(d, 1), d.pick(False, True), d.pick(False, True)),
    "slice": _slice,
    "split": _split,
    "stack": _stack,
    "transfer": _transfer,
    "transposed_convolution": _transposed_convolution,
    "where": _where,
    "windows": _windows,
}
