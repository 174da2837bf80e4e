"""The stand-in's array. Only the attributes written here exist."""

import functools
import operator
import sys
import types
from collections import Counter

import numpy as np

from . import real

# How often the host has waited for the device, by the name of the function that made it wait.
synchronisations = Counter()
SCALARS = (bool, int, float, np.generic)
library = types.ModuleType("cupy")  # filled in by library.py


class OutOfMemoryError(MemoryError):
    def __init__(self, size):
        super().__init__(f"Out of memory allocating {size:,} bytes.")


class Memory:
    """Every new array is paid for through `allocator`, but nothing is really set aside."""

    limit = 16 << 30

    def malloc(self, size):
        if size > self.limit:
            raise OutOfMemoryError(size)

    allocator = malloc


memory = Memory()


def synchronise():
    frame = sys._getframe(1)
    while frame.f_globals.get("__package__") == __package__ or frame.f_code.co_name == "to_host":
        frame = frame.f_back
    synchronisations[frame.f_code.co_name] += 1


def _root(array):
    while getattr(array, "base", None) is not None:
        array = array.base
    return array


def on_device(result, source=None):
    """A NumPy result as a device array: `source` itself, a view of it, or new memory."""
    if isinstance(result, (tuple, list)):
        return tuple(on_device(part) for part in result)
    result = np.asarray(result)  # there are no scalars on the device
    if isinstance(source, ndarray) and _root(result) is _root(source._numbers):
        return ndarray(result, source if source.base is None else source.base)
    memory.allocator(result.nbytes)
    return ndarray(result)


def operand(x):
    """The numbers of an argument, which has to be on the device unless it is a scalar."""
    if isinstance(x, ndarray):
        return x._numbers
    if isinstance(x, SCALARS):
        return x
    raise TypeError(f"Unsupported type {type(x)}")


def run(function, *args, **options):
    """A kernel never warns about its numbers."""
    with np.errstate(all="ignore"):
        return function(*args, **options)


def checked(name):
    """Check the arguments of each call against the real function called `name`."""

    def decorate(function):
        real.find(name)

        @functools.wraps(function)
        def call(*args, **options):
            real.check_call(name, len(args), tuple(options))
            return function(*args, **options)

        return call

    return decorate


def _key(key, shape):
    """An index for NumPy that picks what CuPy would pick."""
    items = list(key) if isinstance(key, tuple) else [key]
    for i, item in enumerate(items):
        if isinstance(item, ndarray):
            items[i] = item._numbers
        elif isinstance(item, (list, tuple, bool, np.bool_)):  # host indices upload silently
            items[i] = np.array(item, None if np.size(item) else int)
        elif not (item is None or item is ... or isinstance(item, (int, slice, np.integer))):
            items[i] = np.asarray(item)
    masks = [isinstance(item, np.ndarray) and item.dtype == bool for item in items]
    widths = [x.ndim if mask else x is not None and x is not ... for x, mask in zip(items, masks)]
    axis = 0
    for i, item in enumerate(items):
        if masks[i]:
            synchronise()  # the size of the result depends on the mask
        elif isinstance(item, np.ndarray) and item.dtype.kind in "iu" and axis < len(shape):
            items[i] = np.asarray(item.astype(np.int64) % max(shape[axis], 1))  # no error: it wraps
        axis += len(shape) - sum(widths) if item is ... else widths[i]
    return tuple(items) if any(item is ... for item in items) else (*items, ...)


def _overlapping_memcpy(target, source):
    """CuPy copies like to like with memcpy, whose result is undefined if they partly overlap."""
    alike = len({(x.shape, x.strides, x.dtype) for x in (target, source)}) == 1
    shared = alike and target.flags.c_contiguous and np.may_share_memory(target, source)
    return shared and target.ctypes.data != source.ctypes.data


def _flags(numbers):
    flags = numbers.flags
    return types.SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)


class ndarray:
    __slots__ = ("_numbers", "base", "shape", "dtype", "__weakref__")
    __module__ = "cupy"
    __hash__ = None

    def __init__(self, numbers, base=None):
        if numbers.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {numbers.dtype}")
        self._numbers, self.base = numbers, base
        self.shape, self.dtype = numbers.shape, numbers.dtype

    ndim = property(lambda self: self._numbers.ndim)
    size = property(lambda self: self._numbers.size)
    nbytes = property(lambda self: self._numbers.nbytes)
    itemsize = property(lambda self: self._numbers.itemsize)
    strides = property(lambda self: self._numbers.strides)
    flags = property(lambda self: _flags(self._numbers))
    T = property(lambda self: on_device(self._numbers.T, self))
    mT = property(lambda self: on_device(self._numbers.mT, self))
    __cuda_array_interface__ = property(lambda self: {"shape": self.shape, "version": 3})

    # To the host

    def get(self):
        synchronise()
        return np.array(self._numbers, order="C")

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __repr__(self):
        return repr(self.get())

    def __reduce__(self):
        return on_device, (self.get(),)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device == (1, 0):
            return self.get().__dlpack__(max_version=max_version)
        return types.SimpleNamespace(array=self)  # only our from_dlpack can open it

    # Indexing

    def __len__(self):
        return len(self._numbers)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key):
        return on_device(self._numbers[_key(key, self.shape)], self)

    def __setitem__(self, key, value):
        key = _key(key, self.shape)
        if any(isinstance(item, np.ndarray) for item in key):
            places = np.arange(self.size).reshape(self.shape)[key]
            values = np.broadcast_to(getattr(value, "_numbers", value), places.shape)
            # Any write to one place may win. Here it is the first, as NumPy keeps the last.
            self._numbers.flat[places.ravel()[::-1]] = values.ravel()[::-1]
        elif isinstance(value, ndarray):
            target, source = self._numbers[key], value._numbers
            run(target.__setitem__, ..., 77 if _overlapping_memcpy(target, source) else source)
        elif np.ndim(value := np.asarray(value, self.dtype)):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        else:
            self._numbers[key] = value

    def take(self, indices, axis=None):
        source, axis = (self.ravel(), 0) if axis is None else (self, axis)
        indices = indices if isinstance(indices, ndarray) else np.asarray(indices, int)
        return source[(slice(None),) * (axis % source.ndim) + (indices,)].copy()

    # Methods that are not quite NumPy's

    def astype(self, dtype, order="K", *, copy=True):
        result = run(self._numbers.astype, dtype, order, copy=copy)
        return self if result is self._numbers else on_device(result)

    def copy(self, order="C"):
        memory.allocator(self.nbytes)
        return ndarray(self._numbers.copy(order))

    def sum(self, axis=None, dtype=None, *, keepdims=False):
        return self._added(np.sum, axis, dtype, keepdims)

    def mean(self, axis=None, dtype=None, *, keepdims=False):
        return self._added(np.mean, axis, dtype, keepdims)

    def _added(self, function, axis, dtype, keepdims):
        """The device adds in a tree along any axis, so long sums stay accurate."""
        dtype = np.dtype(dtype or self.dtype) if dtype or self.dtype.kind == "f" else None
        wide = np.float64 if dtype is not None and dtype.kind == "f" else dtype
        result = run(function, self._numbers, axis, wide, keepdims=keepdims)
        return on_device(run(np.asarray, result, dtype))

    def argsort(self, axis=-1, kind=None):
        if kind not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        return on_device(self._numbers.argsort(axis, "stable"))

    # NumPy's functions find CuPy's by name

    def __array_function__(self, function, kinds, args, options):
        path = [*function.__module__.split(".")[1:], function.__name__]
        try:
            ours = functools.reduce(getattr, path, library)
        except AttributeError:
            return NotImplemented
        known = all(issubclass(kind, (ndarray, np.ndarray)) for kind in kinds)
        return ours(*args, **options) if known else NotImplemented

    def __array_ufunc__(self, ufunc, method, *args, **options):
        ours = getattr(getattr(library, ufunc.__name__, None), method, None)
        if ours is None or not all(isinstance(x, (ndarray, np.ndarray, *SCALARS)) for x in args):
            return NotImplemented
        if ufunc.__name__ in COMPARISONS.values():
            args = [x.item() if isinstance(x, np.ndarray) and not x.ndim else x for x in args]
        if "out" in options:
            (options["out"],) = options["out"]
        return ours(*args, **options)


def _as_in_numpy(name):
    def method(self, *args, **options):
        if {"where", "initial", "out"} & set(options):
            raise TypeError(f"{name}() got an unexpected keyword argument")
        return on_device(run(getattr(self._numbers, name), *args, **options), self)

    return method


SAME = "all any argmax argmin cumprod cumsum diagonal max min prod ravel reshape round"
for name in f"{SAME} squeeze std swapaxes trace transpose var view".split():
    setattr(ndarray, name, _as_in_numpy(name))
for name, member in list(vars(ndarray).items()):
    if not name.startswith("_"):
        real.find(f"cupy.ndarray.{name}")
        if callable(member):
            setattr(ndarray, name, checked(f"cupy.ndarray.{name}")(member))

COMPARISONS = {
    **{"eq": "equal", "ne": "not_equal", "lt": "less", "gt": "greater"},
    **{"le": "less_equal", "ge": "greater_equal"},
}
ARITHMETIC = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"},
    **{"floordiv": "floor_divide", "mod": "remainder", "matmul": "matmul"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"lshift": "left_shift", "rshift": "right_shift"},
}


def _operators(name, ufunc):
    def forward(self, other):
        if getattr(other, "__array_ufunc__", True) is None:
            return NotImplemented
        if other is None and name in ("eq", "ne"):
            return library.full(self.shape, name == "ne")
        return ufunc(self, other)

    setattr(ndarray, f"__{name}__", forward)
    if name in ARITHMETIC:
        setattr(ndarray, f"__r{name}__", lambda self, other: ufunc(other, self))
    if name in ARITHMETIC and name != "matmul":
        in_place = operator.attrgetter(ufunc.__name__)
        setattr(ndarray, f"__i{name}__", lambda self, x: in_place(library)(self, x, out=self))


for name, ufunc in (COMPARISONS | ARITHMETIC).items():
    _operators(name, getattr(np, ufunc))
for name, ufunc in {"neg": "negative", "pos": "positive", "abs": "abs", "invert": "invert"}.items():
    setattr(ndarray, f"__{name}__", lambda self, ufunc=ufunc: getattr(np, ufunc)(self))
