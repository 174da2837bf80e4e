"""What a step may use: constants, pure functions, and objects with no hidden state."""

import builtins
import enum
import functools
import types
from collections import OrderedDict, defaultdict
from typing import Any

import numpy as np

from ...backend import Device, Generator

MAX_ITEMS = 2000  # in a list, dict, set or array that is checked on each call
CONSTANTS = (
    *(type(None), type(...), int, float, complex, str, bytes, range, slice, frozenset),
    *(np.generic, np.dtype, types.CodeType),
)
SINGLETONS = (np.ufunc, enum.Enum, Device, Generator)
BUILTINS = (
    "abs all any bool callable dict divmod enumerate filter float getattr hasattr int isinstance "
    "issubclass iter len list map max min next object pow range reversed round set slice sorted "
    "str sum super tuple type vars zip"
)
PURE = [*(getattr(builtins, name) for name in BUILTINS.split()), OrderedDict, defaultdict]
PURE += [functools.reduce, functools.partial, tuple.__new__, types.SimpleNamespace]
PURE_MODULES = ("math", "_operator", "operator", "itertools", "numpy", "numpy.linalg")
# In those modules, these read files, change settings or look up attributes.
IMPURE = ("load", "save", "from", "gen", "mem", "set", "get", "attrgetter", "methodcaller")
PLAIN_BASES = (object, types.SimpleNamespace, dict, list, tuple, OrderedDict, defaultdict)
DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType, types.WrapperDescriptorType)


def is_constant(x: Any) -> bool:
    # A subclass of str or int may have attributes that change.
    return isinstance(x, SINGLETONS) or (isinstance(x, CONSTANTS) and not hasattr(x, "__dict__"))


def same(a: Any, b: Any) -> bool:
    """Whether two values are interchangeable. 1, 1.0 and True are not, nor are 0.0 and -0.0."""
    if type(a) is type(b) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    return a is b or (type(a) is type(b) and is_constant(a) and a == b and repr(a) == repr(b))


def is_ours(x: Any) -> bool:
    """Whether a module, class or function belongs to this package."""
    name = x.__name__ if isinstance(x, types.ModuleType) else getattr(x, "__module__", None)
    return str(name).partition(".")[0] == "tinygrad_lr"


def is_pure(x: Any) -> bool:
    """Whether this is a library's function whose result depends on its arguments alone."""
    if any(x is known for known in PURE) or isinstance(x, DESCRIPTORS):
        return True
    if isinstance(x, type) and issubclass(x, (BaseException, enum.Enum)):
        return True
    library = callable(x) and getattr(x, "__module__", "") in PURE_MODULES
    return library and hasattr(x, "__name__") and not x.__name__.startswith(IMPURE)


def is_plain(kind: type) -> bool:
    """Whether all that an instance of this class holds is in its attributes and items."""
    return all(base in PLAIN_BASES or is_written_in_python(base) for base in kind.__mro__)


def is_written_in_python(kind: type) -> bool:
    immutable, on_heap = 1 << 8, 1 << 9
    own_methods = (x for x in vars(kind).values() if isinstance(x, types.MethodDescriptorType))
    in_c = any(method.__objclass__ is kind for method in own_methods)
    return kind.__flags__ & (immutable | on_heap) == on_heap and not in_c


def contents(x: Any) -> Any:
    """A snapshot of a small array or set, or None if it is large or its items could change."""
    if isinstance(x, set):
        return (tuple(x),) if len(x) <= MAX_ITEMS and all(map(is_constant, x)) else None
    return None if x.dtype.hasobject or x.size > MAX_ITEMS else (x.shape, x.dtype, x.tobytes())
