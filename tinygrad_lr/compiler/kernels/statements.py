"""The native back end's form of a program: statements that read and write strided memory."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from ...backend import Shape, owner


@dataclass(eq=False)
class Buffer:
    """A block of memory: "scratch", "constant", "fixed" in place, "passed" in, or an "output".

    Unless it is constant or fixed, `array` is only a model, on which NumPy works out strides.
    A "counting" buffer has no memory at all: its element i is i.
    """

    array: Any
    kind: str = "scratch"
    home: "Buffer | None" = None  # the input that this is the new value of, and overwrites

    @property
    def memory(self) -> "Buffer":
        return self.home or self


@dataclass(eq=False)
class View:
    """Some elements of a buffer."""

    buffer: Buffer
    array: Any

    shape = property(lambda self: self.array.shape)
    dtype = property(lambda self: self.array.dtype)

    @property
    def strides(self) -> Shape:
        """In elements, and 0 on axes of size 1."""
        steps = zip(self.array.shape, self.array.strides)
        return tuple(step // self.array.itemsize if n > 1 else 0 for n, step in steps)

    @property
    def offset(self) -> int:
        return (self.array.ctypes.data - self.buffer.array.ctypes.data) // self.array.itemsize

    @property
    def is_whole(self) -> bool:
        """Whether it holds each element of a dense buffer exactly once."""
        return self.offset == 0 and covers(self.shape, self.strides, self.buffer.array.size)

    @property
    def order(self) -> Shape:
        """Its axes as they lie in memory, slowest first."""
        strides = self.strides
        return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]) or -np.inf))

    def once(self, moves: Iterable[Any]) -> "View":
        """Only the first element along each axis for which `moves` is false."""
        return self.seen(operator.getitem, (*(slice(None if x else 1) for x in moves), ...))

    def seen(self, rearrange: Callable[..., Any], *options: Any) -> "View":
        """Another view of the same memory. Its `buffer` is a new one if NumPy had to copy."""
        array = rearrange(self.array, *options)
        return View(self.buffer if owner(array) == owner(self.array) else Buffer(array), array)

    def spread(self, shape: Shape) -> "View":
        return self.seen(np.broadcast_to, shape)


def covers(sizes: Shape, strides: Shape, total: int) -> bool:
    """Whether loops of these sizes and strides visit each of `total` elements once."""
    reached = 1
    for stride, size in sorted((stride, size) for size, stride in zip(sizes, strides) if size > 1):
        if stride != reached:
            return False
        reached *= size
    return reached == total


def allocate(shape: Shape, dtype: Any, order: Shape | None = None) -> View:
    """Scratch memory whose axes lie in `order`, slowest first."""
    order = order or tuple(range(len(shape)))
    array = np.empty([shape[axis] for axis in order], dtype)
    return View(Buffer(array), array.transpose(np.argsort(order).tolist()))


def constant(array: Any) -> View:
    return View(Buffer(array, "constant"), array)


@dataclass(eq=False)
class Statement:
    target: View
    sources: list[View]
    is_pure: ClassVar[bool] = False  # whether all that it does is to write its target


@dataclass(eq=False)
class Loop(Statement):
    """`target = function(*sources)` for each element. All of its views have one shape.

    The sources are first cast to `dtypes`. With `combine`, results are accumulated into a target
    whose buffer has been filled with `initial`. With `indirect`, (stride, size), the last source
    is an index that moves the target if there is a `combine`, and otherwise the first source.
    """

    function: str = "copy"
    dtypes: list[Any] = field(default_factory=list)
    combine: str | None = None
    initial: Any = None
    indirect: tuple[int, int] | None = None
    overwritten: bool = False  # another statement writes to the same buffer
    is_pure = True

    @property
    def is_map(self) -> bool:
        """Whether it alone makes its buffer, one element at a time, so that it can be fused."""
        return self.combine is None and self.target.is_whole and not self.overwritten


@dataclass(eq=False)
class Product(Statement):
    """`target = sources[0] @ sources[1]`, for a target's library. Leading axes are looped over."""


@dataclass(eq=False)
class Call(Statement):
    """`target[...] = function(*args)` in Python. With `only_if`, it runs if that flag is set."""

    function: Callable[..., Any] = np.copy
    args: tuple[Any, ...] = ()
    only_if: View | None = None
