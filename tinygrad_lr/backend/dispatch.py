"""How one body of plain NumPy runs on values that are not NumPy arrays.

A `Wrapper` looks like an array, but NumPy hands every call on it back to us. `subset.py` rewrites
that call into a few dozen *primitives*, and each kind of wrapper gives the primitives its own
meaning: a Tensor records them, a batched array maps them, and a tracer writes them down.
"""

import functools
import math
import operator
import threading
from collections.abc import Callable
from typing import Any, ClassVar, cast

import numpy as np

type Array = Any  # a NumPy or CuPy array, or a Wrapper
type Shape = tuple[int, ...]


READINGS: dict[Callable[..., Any], str] = {}


def reads_as[Function: Callable[..., Any]](formula: str) -> Callable[[Function], Function]:
    """Say what a helper of rules stands for, such as "({0}) * ({1})", for `explain` to show."""

    def declare(function: Function) -> Function:
        READINGS[function] = formula
        return function

    return declare


class ForeignCall(RuntimeError, TypeError):
    """A value was about to leave the NumPy subset, where we could no longer follow it."""


class Context(threading.local):
    """Lets `vmap` and `jit` see what no array would show them, such as a random draw."""

    def drawn(self, sample: Callable[..., Array], shape: Shape, *options: Any) -> Array:
        """Called to make each random draw."""
        return sample(shape, *options)

    def looped(self, unrolled: Callable[..., Any], *args: Any) -> Any:
        """Called to run each `loop`."""
        return unrolled(*args)

    def called(self, body: Callable[..., Any], *values: Any) -> Any:
        """Called to run the forward or a rule of a user's op."""
        return body(*values)

    def variable(self, options: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
        """Called with options of which some, such as a learning rate, change between steps."""
        return options

    def unrepeatable(self, reason: str) -> None:
        """Called on an effect that replaying the array calls would miss."""


context = Context()


class Wrapper:
    """The base of every value that stands in for an array."""

    __slots__ = ()
    rewrites: ClassVar[dict[Any, Callable[..., Any]]] = {}  # filled in by subset.py
    depth: float  # of several wrappers in one call, the one with the greatest depth answers
    shape: Any
    dtype: Any
    device: Any

    def handle(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """Give the result of one primitive."""
        raise NotImplementedError

    def concrete(self) -> Array:
        """The array that this stands for, when Python needs to see its numbers."""
        raise NotImplementedError

    def with_memory(self) -> Array:
        """See the function `with_memory`."""
        return self

    def foreign(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Answer a NumPy call that is outside the subset."""
        raise ForeignCall(f"{function.__name__} is outside the NumPy subset")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        rewrite = self.rewrites.get(function)
        if rewrite is None or not _accepts(rewrite, len(args), tuple(kwargs)):
            return self.foreign(function, args, kwargs)
        return rewrite(*args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if function is ufunc and not kwargs and ufunc.nout == 1 and ufunc.signature is None:
            return call(ufunc, *args)
        return self.__array_function__(function, (), args, kwargs)


class ArrayLike(Wrapper, np.lib.mixins.NDArrayOperatorsMixin):
    """A wrapper with NumPy's operators, and the few array attributes that bodies may use."""

    __slots__ = ()
    __hash__ = object.__hash__
    __iadd__ = __isub__ = __imul__ = __itruediv__ = None  # type: ignore[assignment]

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    T = property(np.transpose)
    mT = property(lambda self: np.swapaxes(self, -1, -2))

    def reshape(self, *shape: Any) -> Array:
        return self.rewrites[np.reshape](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Array:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, key: Any) -> Array:
        return self.rewrites[operator.getitem](self, key)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise ForeignCall(f"{self!r} cannot become a plain array")

    __bool__ = __float__ = __int__ = __array__


def _as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


# An array's x.sum(...) is np.sum(x, ...), and so on.
for _name in str.split(
    "sum mean var std prod max min any all argmax argmin "
    "cumsum clip dot astype copy ravel squeeze swapaxes repeat"
):
    setattr(ArrayLike, _name, _as_method(getattr(np, _name)))


@functools.cache
def _accepts(rewrite: Callable[..., Any], count: int, keywords: tuple[str, ...]) -> bool:
    """Whether `rewrite` can be called with `count` positional arguments and these keywords."""
    import inspect

    try:
        inspect.signature(rewrite).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def is_array(x: Any) -> bool:
    """Whether this is an array of any kind, or one of NumPy's numbers."""
    return hasattr(type(x), "__array_function__") or isinstance(x, np.generic)


def with_memory(x: Array) -> Array:
    """`x`, or if it is one of NumPy's numbers, which cannot be written to, a 0-d array of it."""
    if isinstance(x, Wrapper):
        return x.with_memory()
    return np.asarray(x) if isinstance(x, np.generic) else x


def from_data(data: Any) -> Array:
    """`np.asarray`, except that a wrapper which stands in for a NumPy array stays one."""
    return data if isinstance(data, Wrapper) and isinstance(data, np.ndarray) else np.asarray(data)


def owner(array: Array) -> int:
    """Identifies the memory behind an array. A view has the same owner as its base."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return id(array)


def outermost(args: tuple[Any, ...]) -> Wrapper | None:
    """The wrapper that answers a call with these arguments, if there is one."""
    found = None
    for arg in args:
        if isinstance(arg, Wrapper) and (found is None or arg.depth > found.depth):
            found = arg
    return found


def call(function: Callable[..., Any], *args: Any) -> Array:
    """Run one of NumPy's functions as a primitive."""
    wrapper = outermost(args)
    return function(*args) if wrapper is None else wrapper.handle(function, args)


def primitive[Function: Callable[..., Any]](function: Function) -> Function:
    """Declare a primitive that NumPy lacks. Its body only ever sees NumPy and CuPy arrays."""

    @functools.wraps(function)
    def dispatch(*args: Any) -> Array:
        wrapper = outermost(args)
        return function(*args) if wrapper is None else wrapper.handle(dispatch, args)

    return cast(Function, dispatch)


def trait[Function: Callable[..., Any]](members: set[Any]) -> Callable[[Function], Function]:
    """Declare that a primitive is one of `VIEWS`, `EFFECTS` and so on."""

    def declare(function: Function) -> Function:
        members.add(function)
        return function

    return declare


# What vmap and the jit must know of a primitive. NumPy's are listed; ours declare it with `trait`.
VIEWS: set[Any] = {np.reshape, np.transpose, np.broadcast_to, operator.getitem}  # of argument 0
EFFECTS: set[Any] = set()  # each call has to run, even if nothing uses its result
FALLIBLE: set[Any] = set()  # it may raise for some values
BROADCASTING: set[Any] = {np.where, np.linalg.det}  # like a ufunc, it maps over leading axes
