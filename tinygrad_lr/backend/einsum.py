"""Einstein summation as matrix products, so that it runs on BLAS and needs no rule of its own."""

import math
import string
from collections import Counter

import numpy as np

from .devices import arange
from .dispatch import Array
from .indexing import select


def einsum(equation: str, *operands: Array) -> Array:
    """Multiply the operands and sum over every letter that the output does not have."""
    terms, output = _parse(equation, [x.ndim for x in operands])
    pending = [_diagonals(x, term) for x, term in zip(operands, terms)]
    x, letters = pending.pop(0)
    while pending:
        y, others = pending.pop(0)
        needed = output + "".join(term for _, term in pending)
        x, letters = _sum_out(x, letters, needed + others)
        y, others = _sum_out(y, others, needed + letters)
        x, letters = _contract(x, letters, y, others, needed)
    x, letters = _sum_out(x, letters, output)
    return np.transpose(x, tuple(letters.index(letter) for letter in output))


def _parse(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """One letter for each axis of each operand and of the output, with "..." spelled out."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"einsum {equation!r} names {len(terms)} operands but got {len(ranks)}")
    if not arrow:
        output = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    # Each "..." hides the axes that its term does not name. They get spare letters, from the right.
    hidden = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks)]
    dots = spare[: max(hidden)]
    terms = [term.replace("...", dots[len(dots) - n :]) for term, n in zip(terms, hidden)]
    output = output.replace("...", dots)
    for term, rank in zip(terms, ranks):
        if len(term) != rank or not set(term) <= set(string.ascii_letters):
            raise ValueError(f"einsum {equation!r}: {term!r} does not fit {rank} axes")
    if len(set(output)) < len(output) or not set(output) <= set("".join(terms)):
        raise ValueError(f"einsum {equation!r}: each output letter must be an input's, used once")
    return terms, output


def _diagonals(x: Array, letters: str) -> tuple[Array, str]:
    """A letter that repeats in one operand picks a diagonal."""
    for letter, count in Counter(letters).items():
        if count > 1:
            x, letters = _arrange(x, letters, letter * count + letters.replace(letter, ""))
            if len(set(x.shape[:count])) > 1:
                raise ValueError(f"einsum: {letter!r} repeats on sizes {x.shape[:count]}")
            x = select(x, tuple(range(count)), [arange(x.shape[0], x)] * count)
            letters = letters[count - 1 :]
    return x, letters


def _arrange(x: Array, letters: str, wanted: str) -> tuple[Array, str]:
    """`x` transposed so that its letters read as `wanted`."""
    order = sorted(range(len(letters)), key=lambda axis: wanted.index(letters[axis]))
    return (x if letters == wanted else np.transpose(x, order)), wanted


def _sum_out(x: Array, letters: str, needed: str) -> tuple[Array, str]:
    """`x` summed over the letters that are not `needed`, and the letters that are left."""
    axes = tuple(axis for axis, letter in enumerate(letters) if letter not in needed)
    return (np.sum(x, axis=axes) if axes else x), "".join(c for c in letters if c in needed)


def _contract(x: Array, left: str, y: Array, right: str, needed: str) -> tuple[Array, str]:
    """(batch, rows, inner) @ (batch, inner, columns)."""
    sizes = dict(zip(left, x.shape))
    for letter, size in zip(right, y.shape):
        (sizes[letter],) = np.broadcast_shapes((sizes.get(letter, 1),), (size,))
    batch = "".join(c for c in left if c in right and c in needed)
    inner = "".join(c for c in left if c in right and c not in needed)
    rows = "".join(c for c in left if c not in right)
    columns = "".join(c for c in right if c not in left)

    def grouped(z: Array, letters: str, *groups: str) -> Array:
        z, letters = _arrange(z, letters, "".join(groups))
        shape = tuple(sizes[c] for c in letters)
        z = z if z.shape == shape else np.broadcast_to(z, shape)
        return z.reshape(tuple(math.prod(sizes[c] for c in group) for group in groups))

    x, y = grouped(x, left, batch, rows, inner), grouped(y, right, batch, inner, columns)
    letters = batch + rows + columns
    return (x @ y if inner else x * y).reshape(tuple(sizes[c] for c in letters)), letters
