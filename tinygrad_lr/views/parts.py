"""The ops that take a part of a tensor, and that put a part back.

Every op that makes views has the hint `put_back`, unless its elements repeat. It gives the new
value of the whole from the new value of the view: `put_back(whole, new, *options)`.
"""

import math
from typing import Any

from .. import backend
from ..backend import Array, Shape
from ..backend.shortcuts import placed
from ..core.op import op

Key = tuple[Any, ...]


@op(integers=True, stops="what was overwritten has no effect on the result")
def _assign(input: Array, value: Array, key: Key) -> Array:
    return backend.assign(input, value, key)


@_assign.derivative("input")
def assign_grad_input(grad: Array, key: Key) -> Array:
    return backend.assign(grad, 0, key)  # what was overwritten had no effect


@_assign.derivative("value")
def assign_grad_value(grad: Array, key: Key) -> Array:
    return grad[key]


@op(integers=True, put_back=_assign, stops="only the elements that were selected get a gradient")
def _slice(input: Array, key: Key) -> Array:
    return input[key]


@_slice.derivative("input")
def slice_grad(grad: Array, input_shape: Shape, key: Key) -> Array:
    return placed(grad, input_shape, key)  # among zeros


def _put_elements(whole: Any, new: Any, places: Array) -> Any:
    return backend.replace(whole.reshape(-1), new, (0,), [places]).reshape(whole.shape)


@op(integers=True, put_back=_put_elements)
def _elements(input: Array, places: Array) -> Array:
    """Any view at all, given the flat position of each of its elements."""
    return backend.take(input.reshape(-1), places, 0)


@_elements.derivative("input")
def elements_grad(grad: Array, input_shape: Shape, places: Array) -> Array:
    return backend.scatter(grad, places, 0, math.prod(input_shape), "add").reshape(input_shape)
