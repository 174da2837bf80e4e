"""Small formulas that have a quicker form on NumPy's own arrays.

An op calls these and stays one formula. Any other kind of array gets the textbook's form, which is
in the NumPy subset.
"""

import math

import numpy as np

from .devices import arange
from .dispatch import Array
from .primitives import keep
from .summation import total


def plain(a: Array, b: Array = None) -> bool:
    """Whether these are NumPy's own arrays: on the CPU, with nothing that follows their use."""
    return type(a) is np.ndarray and (b is None or type(b) is np.ndarray)


def matmul(a: Array, b: Array) -> Array:
    """a @ b, for a matrix b."""
    if a.ndim > 2:  # one large product is quicker than many small ones
        rows = a.reshape((math.prod(a.shape[:-1]), a.shape[-1]))
        return matmul(rows, b).reshape((*a.shape[:-1], b.shape[1]))
    if type(a) is type(b) is np.ndarray and 1 < a.size < 10_000 and 1 < b.size < 10_000:
        return a.dot(b)  # it costs half as much, but would lose a NaN times a lone 0
    return a @ b


def surely_within(x: Array, low: float, high: float) -> bool:
    """Whether a look at `x` shows it all in this range. Only NumPy's arrays are looked at."""
    if not (plain(x) and x.size):
        return False
    return low <= x.item(x.argmin()) and x.item(x.argmax()) <= high  # quicker than min and max


def matches(labels: Array, classes: int) -> Array:
    """One-hot rows of booleans."""
    return labels[..., None] == arange(classes, labels)


def at_labels(rows: Array, labels: Array) -> Array:
    """rows[i, labels[i]] for each row i."""
    if plain(rows, labels):
        return rows[np.arange(len(rows)), labels]
    return total(keep(rows, matches(labels, rows.shape[1])), (1,), False)


def minus_one_hot(rows: Array, labels: Array) -> Array:
    """rows - one_hot(labels)"""
    if not plain(rows, labels):
        return np.where(matches(labels, rows.shape[1]), rows - 1, rows)
    rows = rows.copy()
    rows[np.arange(len(rows)), labels] -= 1
    return rows
