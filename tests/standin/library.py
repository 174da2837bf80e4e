"""The stand-in's functions. Only those named here exist, and each has to exist in CuPy too."""

import contextlib
import functools
import importlib
import math
import threading
import types

import numpy as np

from . import real
from .arrays import checked, memory, ndarray, on_device, operand, run, synchronise
from .arrays import library as cupy

MODULES = {"cupy": cupy, "cupyx": types.ModuleType("cupyx")}


def place(name, thing):
    """Put `thing` at a dotted name, making the modules on the way."""
    real.find(name)
    home, _, last = name.rpartition(".")
    if home not in MODULES:
        MODULES[home] = place(home, types.ModuleType(home))
    setattr(MODULES[home], last, thing)
    return thing


def function(name):
    return lambda body: place(name, checked(name)(body))


cupy.__file__ = __file__  # so that tl.jit knows this code for the library's own
place("cupy.ndarray", ndarray)


# Elementwise functions


class Ufunc:
    def __init__(self, name, kernel):
        self.name, self.kernel = name, kernel

    def __call__(self, *args, out=None, **options):
        if unknown := set(options) - {"dtype", "casting"}:
            raise TypeError(f"Wrong arguments {unknown}")
        count = getattr(getattr(np, self.name, None), "nin", 1)
        out = args[count] if len(args) > count else out
        result = run(self.kernel, *map(operand, args[:count]), **options)
        if out is None:
            return on_device(result)
        run(np.copyto, operand(out), result, options.get("casting", "same_kind"))
        return out

    def reduce(self, array, axis=0, dtype=None, *, keepdims=False):
        if self.name not in ("add", "multiply"):
            raise NotImplementedError(f"`cupy_{self.name}.reduce` is not supported yet")
        return (array.sum if self.name == "add" else array.prod)(axis, dtype, keepdims=keepdims)

    def at(self, a, indices, b):
        atomic = {"add": "efdilIL", "maximum": "fdilIL", "minimum": "fdilIL"}
        if self.name not in atomic:
            raise NotImplementedError(f"`cupy_{self.name}.at` is not supported yet")
        if a.dtype.char not in atomic[self.name] + "qQ":
            raise TypeError(f"cupy.{self.name}.at does not support {a.dtype}")
        places = ndarray(np.arange(a.size).reshape(a.shape))[indices]._numbers
        flat, values = a._numbers.flatten(), np.broadcast_to(operand(b), places.shape)
        run(self.kernel.at, flat, places.ravel()[::-1], values.ravel()[::-1])  # in any order
        a._numbers[...] = flat.reshape(a.shape)


def _floor_divide(x, y):
    return np.floor(np.divide(x, y)) if np.result_type(x, y).kind == "f" else np.floor_divide(x, y)


def _remainder(x, y):
    return x - _floor_divide(x, y) * y if np.result_type(x, y).kind == "f" else np.remainder(x, y)


def _power(x, y):
    if np.result_type(x, y).kind == "f":
        return np.power(x, y)
    size = np.power(x, abs(y))  # NumPy would refuse a negative power of an integer
    return size * ((y >= 0) | (abs(size) == 1))


def _erf(x):
    result = importlib.import_module("scipy.special").erf(x)
    return result.astype(np.float32 if x.dtype == np.float32 else np.float64)


KERNELS = {"floor_divide": _floor_divide, "remainder": _remainder, "power": _power}
ABSENT = "isnat matvec spacing vecdot vecmat"
for name, ufunc in vars(np).items():
    if isinstance(ufunc, np.ufunc) and name not in ABSENT.split():
        place(f"cupy.{name}", Ufunc(ufunc.__name__, KERNELS.get(ufunc.__name__, ufunc)))
place("cupyx.scipy.special.erf", Ufunc("erf", _erf))


# Making arrays


@function("cupy.array")
def array(obj, dtype=None, copy=True, order="K"):
    if isinstance(obj, ndarray):
        return obj.astype(dtype or obj.dtype, order, copy=bool(copy))
    source = np.asarray(obj)
    order = order if order != "K" else "F" if source.flags.fnc else "C"
    return on_device(run(np.array, source, dtype, order=order))


@function("cupy.asarray")
def asarray(a, dtype=None):
    return array(a, dtype, copy=None)


@function("cupy.asnumpy")
def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


@function("cupy.from_dlpack")
def from_dlpack(array):
    return array.__dlpack__().array[...]


@function("cupy.full")
def full(shape, fill_value, dtype=None):
    dtype = np.dtype(np.asarray(operand(fill_value)).dtype if dtype is None else dtype)
    memory.allocator(math.prod(shape if np.iterable(shape) else [shape]) * dtype.itemsize)
    return ndarray(run(np.full, shape, operand(fill_value), dtype))


@function("cupy.full_like")
def full_like(a, fill_value, dtype=None, *, shape=None):
    return full(shape or a.shape, fill_value, dtype or a.dtype)  # CuPy, too, ignores shape=()


for name, value in {"zeros": 0, "ones": 1, "empty": 77}.items():
    function(f"cupy.{name}")(lambda shape, dtype=float, value=value: full(shape, value, dtype))
    function(f"cupy.{name}_like")(
        lambda a, dtype=None, *, shape=None, value=value: full_like(a, value, dtype, shape=shape)
    )
function("cupy.arange")(lambda *args, **options: on_device(np.arange(*args, **options)))
function("cupy.fuse")(lambda body: body)
function("cupy.eye")(lambda *args, **options: on_device(np.eye(*args, **options)))


# Functions of arrays


def _unwrapped(x):
    if isinstance(x, (list, tuple)):
        return type(x)(map(_unwrapped, x))
    return operand(x) if isinstance(x, (ndarray, np.ndarray)) else x


def _as_in_numpy(original, *args, **options):
    first = args[0][0] if isinstance(args[0], (list, tuple)) else args[0]
    if not isinstance(first, (ndarray, str)):
        raise TypeError(f"cupy.{original.__name__} needs a device array, not {type(first)}")
    if {"where", "initial", "out", "min", "max", "shape", "stable", "correction"} & set(options):
        raise TypeError(f"cupy.{original.__name__} got an unexpected keyword argument")
    options = {name: _unwrapped(value) for name, value in options.items()}
    return on_device(run(original, *_unwrapped(args), **options), first)


def _method(name, a, *args, **options):
    return getattr(a, name)(*args, **options)


SAME = """
    all amax amin any argmax argmin clip concatenate copy cumprod cumsum diag diagonal diff dot
    einsum expand_dims flip max min moveaxis nan_to_num outer pad prod ravel reshape roll round
    sort squeeze stack std swapaxes tile trace transpose tril triu var
"""
for name in SAME.split():
    function(f"cupy.{name}")(functools.partial(_as_in_numpy, getattr(np, name)))
for name in ("argsort", "astype", "mean", "sum", "take"):
    function(f"cupy.{name}")(functools.partial(_method, name))
for name in ("ndim", "shape", "size", "result_type"):
    function(f"cupy.{name}")(lambda *args, name=name: getattr(np, name)(*_unwrapped(args)))


@function("cupy.where")
def where(condition, x, y):
    return on_device(run(np.where, operand(condition.astype("?")), operand(x), operand(y)))


@function("cupy.nonzero")
def nonzero(a):
    synchronise()
    return on_device(np.nonzero(a._numbers))


@function("cupy.take_along_axis")
def take_along_axis(a, indices, axis):
    return on_device(np.take_along_axis(a._numbers, operand(indices) % a.shape[axis], axis))


@function("cupy.broadcast_to")
def broadcast_to(array, shape):
    view = np.broadcast_to(array._numbers, shape)
    view.flags.writeable = True  # the device has no read-only arrays
    return on_device(view, array)


@function("cupy.lib.stride_tricks.as_strided")
def as_strided(x, shape=None, strides=None):
    return ndarray(np.lib.stride_tricks.as_strided(x._numbers, shape, strides))  # with no `base`


# Linear algebra

settings = threading.local()


@function("cupyx.errstate")
@contextlib.contextmanager
def errstate(*, linalg):
    before, settings.linalg = getattr(settings, "linalg", "ignore"), linalg
    try:
        yield
    finally:
        settings.linalg = before


def _factorising(original, *matrices):
    """A failure gives meaningless numbers, unless `errstate` asks to wait and find out."""
    a, b = matrices[0], matrices[-1]
    if b.ndim > 1 and a.shape[:-1] != b.shape[:-1]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
    raising = getattr(settings, "linalg", "ignore") == "raise"
    if raising:
        synchronise()
    try:
        return _as_in_numpy(original, *matrices)
    except np.linalg.LinAlgError:
        if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
            raise
        if raising:
            raise np.linalg.LinAlgError("Error reported by cuSOLVER.") from None
        return full_like(b, 77)


for name in ("cholesky", "inv", "solve"):
    function(f"cupy.linalg.{name}")(functools.partial(_factorising, getattr(np.linalg, name)))
for name in ("det", "slogdet"):
    function(f"cupy.linalg.{name}")(functools.partial(_as_in_numpy, getattr(np.linalg, name)))


@function("cupy.linalg.svd")
def svd(a):
    finite = np.isfinite(a._numbers).all((-2, -1), keepdims=True)
    u, singular, vt = np.linalg.svd(np.where(finite, a._numbers, 0))
    return on_device((u, np.where(finite[..., 0], singular, np.nan), vt))


# The driver

function("cupy.cuda.runtime.getDeviceCount")(lambda: 1)
function("cupy.cuda.runtime.deviceSynchronize")(synchronise)
function("cupy.cuda.get_allocator")(lambda: memory.allocator)
function("cupy.cuda.set_allocator")(lambda allocator: setattr(memory, "allocator", allocator))
