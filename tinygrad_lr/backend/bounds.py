"""Remembers the range of an index on the GPU, because finding it out means waiting for the GPU.

What is remembered is a fresh view, which only the op that asked and its backward pass get to see.
If the index is written to in between, backward refuses to run.
"""

import weakref

import numpy as np

from .devices import HOST, to_host
from .dispatch import Array, Wrapper

FEW = 16_384  # elements, which one copy brings to the host with no kernel at all
_known: dict[int, tuple[int, int]] = {}  # by the id of a view


def extremes(index: Array) -> tuple[int, int]:
    """The least and the greatest element, or bounds that they are known to keep to."""
    if not isinstance(index, HOST):
        if id(index) in _known:
            return _known[id(index)]
        index = to_host(index if index.size <= FEW else np.stack([index.min(), index.max()]))
    flat = np.reshape(index, -1)
    return int(flat[flat.argmin()]), int(flat[flat.argmax()])  # quicker than min() and max()


def bounded(index: Array, least: int, greatest: int) -> Array:
    """`index`, whose elements the caller knows to lie between these two."""
    if isinstance(index, (*HOST, Wrapper)):
        return index
    _known[id(view := index.view())] = least, greatest
    weakref.finalize(view, _known.pop, id(view))
    return view


def measured(index: Array) -> Array:
    """`index`, so that no later check of it has to wait."""
    on_gpu = not isinstance(index, (*HOST, Wrapper)) and index.size
    return bounded(index, *extremes(index)) if on_gpu else index
