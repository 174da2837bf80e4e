"""Everything on Python's side that a step can see, as a list of facts that a replay can check.

A step can only get at outside state through its closure, its arguments and the globals that it
names, and from there through attributes that it names and through containers. If all of those are
as they were, it would take the same path and make the same array calls again.
"""

import builtins
import enum
import functools
import sys
import types
from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend import Generator
from ..core.op import Op
from ..core.tensor import Tensor
from ..nn import Module, Parameter
from .code import Names, is_trusted

MAX_ITEMS, MAX_FACTS = 2000, 100_000
ABSENT: Any = object()
CONSTANTS = (type(None), type(...), int, float, complex, str, bytes, range, slice, frozenset)
CONSTANTS_TOO = (np.generic, np.dtype, np.ufunc, enum.Enum, Generator)
PURE_BUILTINS = (
    "abs all any bool callable dict divmod enumerate filter float getattr hasattr int isinstance "
    "issubclass iter len list map max min next object pow range reversed round set slice sorted "
    "str sum super tuple type vars zip"
)
PURE = {id(getattr(builtins, name)) for name in PURE_BUILTINS.split()} | {id(functools.reduce)}
PURE_MODULES = ("math", "_operator", "operator", "itertools", "numpy", "numpy.linalg")
IMPURE = ("load", "save", "from", "gen", "mem", "set", "get", "attrgetter", "methodcaller")
PLAIN_BASES = (object, types.SimpleNamespace, dict, list, tuple, OrderedDict, defaultdict)


@dataclass
class Fact:
    """Some `kind` of thing about `holder` was `value`.

    It is an "attr", an "item" or a class's "member" by `key`; or else its "len", its "bytes", or
    the number of a class's "members".
    """

    holder: Any
    kind: str
    key: Any
    value: Any
    path: str


def same(a: Any, b: Any) -> bool:
    """Whether two values are interchangeable. 1, 1.0 and True are not, nor are 0.0 and -0.0."""
    if type(a) is type(b) and type(a) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    return a is b or (type(a) is type(b) and is_constant(a) and a == b and repr(a) == repr(b))


def is_constant(x: Any) -> bool:
    return isinstance(x, CONSTANTS + CONSTANTS_TOO)


def _is_ours(x: Any) -> bool:
    name = x.__name__ if isinstance(x, types.ModuleType) else getattr(x, "__module__", None)
    return str(name).partition(".")[0] == "tinygrad_lr"


def _is_pure(x: Any) -> bool:
    if id(x) in PURE or (isinstance(x, type) and issubclass(x, BaseException)):
        return True
    library = (
        callable(x) and hasattr(x, "__name__") and getattr(x, "__module__", "") in PURE_MODULES
    )
    return library and not x.__name__.startswith(IMPURE)


def _is_plain(kind: type) -> bool:
    """Whether all that an instance holds is in its attributes and items."""
    written_in_python = 1 << 9 | 1 << 8  # a heap type, and not an immutable one
    return all(
        b in PLAIN_BASES or b.__flags__ & written_in_python == 1 << 9 and _has_python_state(b)
        for b in kind.__mro__
    )


def _has_python_state(kind: type) -> bool:
    return not any(isinstance(x, types.MethodDescriptorType) for x in vars(kind).values())


class Reach:
    """Walks from roots and collects facts. With no `names`, it follows every attribute."""

    def __init__(self, names: Names | None = None) -> None:
        self.names = names
        self.facts: dict[tuple[int, str, Any], Fact] = {}
        self.found: dict[int, tuple[Any, str]] = {}  # each object, with a path to it
        self.unknown: list[str] = []  # what it could not see into
        self.queue: deque[tuple[Any, str]] = deque()
        self.module_attributes: set[str] = set()
        used = {name for _, name in names.globals} | names.attributes if names else set()
        self.every = names is None or bool(used & {"getattr", "vars", "__dict__"})

    def add_names(self, names: Names) -> None:
        """Start from the globals and imports of some code."""
        self.module_attributes |= names.attributes
        for scope, name in names.globals:
            if name in scope or not hasattr(builtins, name):
                self.fact(scope, "item", name, scope.get(name, ABSENT), name)
            else:
                self.queue.append((getattr(builtins, name), name))
        self.queue += [(sys.modules.get(name), name) for name in names.imports]
        self.queue += [(sys.modules.get(name.partition(".")[0]), name) for name in names.imports]
        for x, path in list(self.found.values()):
            if isinstance(x, types.ModuleType):
                self._visit(x, path)
        self.add(None, "")

    def add(self, root: Any, path: str) -> None:
        """Start from one object."""
        self.queue.append((root, path))
        while self.queue and len(self.facts) < MAX_FACTS:
            x, path = self.queue.popleft()
            if id(x) not in self.found and x is not ABSENT and not is_constant(x):
                self.found[id(x)] = (x, path)
                self._visit(x, path)
        if self.queue:
            self.unknown.append(f"more than {MAX_FACTS} Python values")

    def fact(self, holder: Any, kind: str, key: Any, value: Any, path: str) -> None:
        tag = key if is_constant(key) else id(key)
        self.facts.setdefault((id(holder), kind, tag), Fact(holder, kind, key, value, path))
        self.queue.append((value, path))

    def _visit(self, x: Any, path: str) -> None:
        if isinstance(x, Tensor):
            self._items(vars(x), path) if self._named(vars(x)) else None
        elif isinstance(x, Op):
            self.queue += [(f, path) for f in (x.forward, *(r.function for r in x.rules.values()))]
        elif isinstance(x, types.ModuleType):
            for name in () if _is_ours(x) else self.module_attributes:
                if name in vars(x) or (x is np and name == "random"):  # which loads on first use
                    self.fact(x, "attr", name, getattr(x, name), f"{path}.{name}")
        elif type(x).__module__.startswith(__package__):  # a jitted function, called from the step
            self.queue.append((getattr(x, "__wrapped__", None), path))
        elif _is_pure(x):
            pass
        elif isinstance(x, types.FunctionType):
            self._function(x, path)
        elif isinstance(
            x, (types.MethodType, staticmethod, classmethod, property, functools.partial)
        ):
            parts = ("__func__", "__self__", "fget", "fset", "func", "args", "keywords")
            self.queue += [(getattr(x, part, None), path) for part in parts]
        elif isinstance(x, (np.ndarray, set)) and contents(x):
            self.fact(x, "bytes", None, contents(x), path)
        elif isinstance(x, type) and _is_plain(x):
            self._class(x, path)
        elif _is_plain(type(x)):
            self._items(x, path)
            self._attributes(x, path)
        elif not isinstance(x, (types.MemberDescriptorType, types.GetSetDescriptorType)):
            self.unknown.append(path)

    def _function(self, x: Any, path: str) -> None:
        for name, cell in zip(x.__code__.co_freevars, x.__closure__ or ()):
            if _is_set(cell):
                self.fact(cell, "attr", "cell_contents", cell.cell_contents, name)
        if not is_trusted(x.__code__):
            self.queue += [(x.__defaults__, path), (x.__kwdefaults__, path)]
            self._attributes(x, path) if self._named(vars(x)) else None

    def _items(self, x: Any, path: str) -> None:
        if isinstance(x, (list, dict)):
            self.fact(x, "len", None, len(x), path)
        if isinstance(x, (tuple, list, dict)) and len(x) > MAX_ITEMS:
            self.unknown.append(f"{path}, with more than {MAX_ITEMS} items")
        elif isinstance(x, tuple):
            self.queue += [(item, f"{path}[{i}]") for i, item in enumerate(x)]
        elif isinstance(x, (list, dict)):
            for key, item in list(x.items() if isinstance(x, dict) else enumerate(x)):
                self.fact(x, "item", key, item, f"{path}[{key!r}]" if is_constant(key) else path)
                self.queue.append((key, path))

    def _named(self, attributes: Any) -> list[str]:
        if self.every or self.names is None:
            return list(attributes)
        mentioned = self.names.attributes | self.names.our_attributes
        return [name for name in attributes if name in mentioned]

    def _attributes(self, x: Any, path: str) -> None:
        if type(x) in (tuple, list, dict, OrderedDict):
            return
        own = getattr(x, "__dict__", {})
        slots = [name for base in type(x).__mro__ for name in vars(base).get("__slots__", ())]
        names = self._named([*own, *(s for s in slots if not s.startswith("__") and hasattr(x, s))])
        if (
            isinstance(x, Module)
            and self.names
            and {"vars", "__dict__"} & self.names.our_attributes
        ):
            names += [name for name, value in own.items() if _may_hold_parameters(value)]
        if hasattr(x, "__dict__"):
            self.fact(own, "len", None, len(own), path)
        for name in names:
            if name in own and hasattr(type(x), name):  # x.name might run a property
                self.fact(own, "item", name, own[name], f"{path}.{name}")
            else:
                self.fact(x, "attr", name, getattr(x, name), f"{path}.{name}")
        if not isinstance(x, types.FunctionType):
            self.queue.append((type(x), path))

    def _class(self, x: type, path: str) -> None:
        for base in x.__mro__:
            if (
                _is_ours(base)
                or base in PLAIN_BASES
                or issubclass(base, tuple)
                and "_fields" in vars(base)
            ):
                continue
            self.fact(base, "members", None, len(vars(base)), path)
            special = [
                n
                for n, v in vars(base).items()
                if n.startswith("__") and isinstance(v, types.FunctionType)
            ]
            for name in {
                *self._named(n for n in vars(base) if not n.startswith(("__", "_abc"))),
                *special,
            }:
                self.fact(base, "member", name, vars(base)[name], f"{path}.{name}")


def contents(x: Any) -> Any:
    """A snapshot of a small array or set, or None if it holds objects that could change."""
    if isinstance(x, set):
        return (frozenset(x),) if len(x) <= MAX_ITEMS and all(map(is_constant, x)) else None
    return None if x.dtype.hasobject or x.size > MAX_ITEMS else (x.shape, x.dtype, x.tobytes())


def _is_set(cell: types.CellType) -> bool:
    return cell != types.CellType()


def _may_hold_parameters(value: Any) -> bool:
    """`parameters()` looks at every attribute, but a list of past losses is nothing to it."""
    if isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        return not value or any(map(_may_hold_parameters, items))
    return value is None or isinstance(value, (Module, Parameter))
