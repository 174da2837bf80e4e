"""What a step may use: constants, pure functions, and objects with no hidden state.

These are lists of what is known to be safe. Whatever is not on one makes the step run eagerly.
"""

import builtins
import collections
import functools
import itertools
import math
import operator
import sys
import types
from typing import Any

import numpy as np

from ...backend import Device, Generator
from ...backend.trees import BRANCHES

MAX_ITEMS = 2000  # in a list, dict, set or array that is checked on each call
# Pyodide's Python lacks these two.
FROZEN_DICT, SENTINEL = (getattr(builtins, name, str) for name in ("frozendict", "sentinel"))
CONSTANTS = (
    *(type(None), type(...), type(NotImplemented), int, float, complex, str, bytes, range),
    *(np.number, np.bool_, np.dtype, types.CodeType, SENTINEL),
)
PLAIN_BASES = (
    *(object, type, int, float, str, dict, list, tuple),
    *(types.SimpleNamespace, collections.OrderedDict, collections.defaultdict),
)
DESCRIPTORS = (
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.WrapperDescriptorType),
    *(types.MethodDescriptorType, type(vars(collections.namedtuple("Pair", "x"))["x"])),
)


def _from(module: Any, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split()]


# With these functions, attributes or instructions, code may use attributes that it does not name.
PROBES = [getattr, hasattr, setattr, delattr, vars, operator.attrgetter, operator.methodcaller]
PROBING = {"__dict__", "__getattribute__", "format", "format_map", "MATCH_CLASS", "DELETE_ATTR"}
TYPE_TESTS = [*PROBES, isinstance, type, callable, np.isscalar, np.iterable]
PURE = [
    *TYPE_TESTS,
    *_from(builtins, "abs all any bool chr dict divmod enumerate filter float format frozenset"),
    *_from(builtins, "int issubclass iter len list map max min next object ord pow range repr"),
    *_from(builtins, "reversed round set slice sorted str sum super tuple zip"),
    *_from(np, "arange array asanyarray asarray ascontiguousarray broadcast_shapes dtype empty"),
    *_from(np, "errstate eye finfo fromfunction full identity iinfo indices issubdtype ndarray"),
    *_from(np, "ndenumerate ndindex ones promote_types tri tril_indices triu_indices vectorize"),
    *(np.zeros, np.generic, functools.reduce, functools.partial, types.GenericAlias, *PLAIN_BASES),
    *(object.__new__, tuple.__new__, int.__new__, float.__new__, str.__new__),
    *(x for m in (math, operator, itertools) for name, x in vars(m).items() if name[0] != "_"),
]
_PURE = set(map(id, PURE))
# Packages that hold mathematics alone.
FORMULAS = "numpy.linalg numpy.fft scipy.special scipy.linalg scipy.fft scipy.ndimage scipy.signal"

# Attributes of built-in objects that no guard sees: of the special ones, all but these are.
SPECIAL = {
    *(name for kind in (float, list, dict, np.ndarray) for name in dir(kind)),
    *("__name__", "__qualname__", "__dict__", "__call__", "__enter__", "__exit__", "__getattr__"),
    *("__get__", "__wrapped__", "__post_init__", "__version__", "__missing__"),
} - {"__reduce__", "__reduce_ex__", "__getstate__", "__array_interface__"}
HIDDEN = {"tofile", "dump", "ctypes", "gi_frame", "tb_frame", "get_state", "initial_seed"}


def is_constant(x: Any) -> bool:
    """Whether nothing that a step could read from `x` can change."""
    kind = type(x)
    if kind in (slice, frozenset):
        return all(map(is_constant, x if kind is frozenset else (x.start, x.stop, x.step)))
    # A subclass of str or int may have attributes that change.
    return kind in (Device, Generator) or (issubclass(kind, CONSTANTS) and not kind.__dictoffset__)


def same(a: Any, b: Any) -> bool:
    """Whether two values are interchangeable. 1, 1.0 and True are not, nor are 0.0 and -0.0."""
    if type(a) is type(b) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    return a is b or (type(a) is type(b) and is_constant(a) and a == b and repr(a) == repr(b))


def is_pure(x: Any) -> bool:
    """Whether this is a library's function whose result depends on its arguments alone."""
    kind = type(x)
    if id(x) in _PURE or kind in DESCRIPTORS:
        return True
    if kind is np.ufunc:  # one that only takes objects wraps a Python function
        return any("O" not in signature for signature in x.types)
    if issubclass(kind, type):
        return issubclass(x, (BaseException, np.number, np.bool_)) and not is_written_in_python(x)
    if kind is type(np.sum):  # NumPy's functions of arrays, of which some write or print them
        return not x.__name__.startswith(("save", "array2", "array_repr", "array_str"))
    if kind not in (types.FunctionType, types.BuiltinFunctionType) or x.__name__[:4] == "set_":
        return False
    homes = [vars(sys.modules[name]) for name in FORMULAS.split() if name in sys.modules]
    return any(home.get(x.__name__) is x for home in homes)


def is_tree(x: Any) -> bool:
    """Whether this is a container of arguments or results that a replay can check and rebuild."""
    kind = type(x)
    if kind is collections.OrderedDict:
        return not vars(x)
    is_record = hasattr(kind, "_fields") and issubclass(kind, tuple) and not kind.__dictoffset__
    return kind in BRANCHES or is_record


def is_hidden(attribute: str) -> bool:
    """Whether an attribute of this name may lead to state that no guard sees."""
    special = attribute.startswith("__") and attribute.endswith("__")
    return attribute in HIDDEN or (special and attribute not in SPECIAL)


def is_plain(kind: type) -> bool:
    """Whether all that an instance of this class holds is in its attributes and items."""
    return all(base in PLAIN_BASES or is_written_in_python(base) for base in kind.__mro__)


def is_written_in_python(kind: type) -> bool:
    immutable, on_heap = 1 << 8, 1 << 9
    own_methods = (x for x in vars(kind).values() if type(x) is types.MethodDescriptorType)
    in_c = any(method.__objclass__ is kind for method in own_methods)
    return kind.__flags__ & (immutable | on_heap) == on_heap and not in_c


def contents(x: Any) -> Any:
    """A snapshot of a small array or set, or None if it is large or its items could change."""
    if isinstance(x, set):
        return repr(x) if len(x) <= MAX_ITEMS and all(map(is_constant, x)) else None
    if x.dtype.hasobject or x.size > MAX_ITEMS:
        return None
    return x.shape, x.strides, x.dtype, x.tobytes()
