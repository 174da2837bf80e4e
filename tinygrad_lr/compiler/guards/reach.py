"""Everything on Python's side that a step can see, as a list of facts that a replay can check.

A step can only get at outside state through its closure, its arguments and the globals that it
names, and from there through attributes that it names and through containers. If all of those are
as they were, it would take the same path and make the same array calls again.
"""

import builtins
import functools
import sys
from collections import deque
from collections.abc import Container, Iterable
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ...core.op import Op
from ...core.rules import Rule
from ...core.tensor import Tensor
from ...nn import Module, Parameter
from . import purity
from .code import COMPILER, Names, is_trusted
from .purity import MAX_ITEMS, contents, is_constant, is_ours

MAX_FACTS = 100_000
ABSENT: Any = object()
WRAPPERS = (MethodType, staticmethod, classmethod, property, functools.partial)


@dataclass
class Fact:
    """Some `kind` of thing about `holder` was `value`.

    It is an "attr", an "item", an item's "type" or a class's "member" by `key`; or else the
    "len", "keys" or "contents" of the holder, or the number of a class's "members".
    """

    holder: Any
    kind: str
    key: Any
    value: Any
    path: str


class Reach:
    """Walks from roots and collects facts. With `everything`, attributes need not be named.

    It does not go on into the values of the facts in `skip`.
    """

    def __init__(self, names: Names, everything: bool = False, skip: Container[Any] = ()) -> None:
        self.names, self.everything, self.skip = names, everything, skip
        self.facts: dict[tuple[int, str, Any], Fact] = {}
        self.found: dict[int, tuple[Any, str]] = {}  # each object, with a path to it
        self.unknown: list[str] = []  # what it could not see into
        self.queue: deque[tuple[Any, str]] = deque()

    def add_globals(self) -> None:
        """Start from the globals and imports in `names`, which may have grown since last time."""
        for scope, name in self.names.globals.values():
            self.fact(scope, "item", name, scope.get(name, ABSENT), name)
            if name not in scope and hasattr(builtins, name):
                self.queue.append((getattr(builtins, name), name))
        for name in self.names.imports:
            self.queue += [(sys.modules.get(x), x) for x in (name, name.partition(".")[0])]
        for x, path in list(self.found.values()):
            if isinstance(x, ModuleType):
                self._module(x, path)
        self.add(Tensor, "Tensor")

    def add(self, root: Any, path: str) -> None:
        """Start from one object."""
        self.queue.append((root, path))
        while self.queue and len(self.facts) < MAX_FACTS:
            x, path = self.queue.popleft()
            if id(x) not in self.found and x is not ABSENT and not is_constant(x):
                self.found[id(x)] = (x, path)
                try:
                    self._visit(x, path)
                except Exception:  # any object at all may turn up here, and may object
                    self.unknown.append(path)
        if self.queue:
            self.unknown.append(f"more than {MAX_FACTS} Python values")

    def fact(self, holder: Any, kind: str, key: Any, value: Any, path: str) -> None:
        tag = key if is_constant(key) else id(key)
        subject = (id(holder), kind, tag)
        self.facts.setdefault(subject, Fact(holder, kind, key, value, path))
        if kind in ("attr", "item", "member") and subject not in self.skip:
            self.queue.append((value, path))

    def _visit(self, x: Any, path: str) -> None:
        if isinstance(x, Tensor):
            if self.everything or self.names.probes or self._named(vars(x)):
                self._items(vars(x), path)
        elif isinstance(x, Op):
            if not x.built_in:
                self._items(x.rules, f"the rules of {x.name}")
                self.queue.append((x.forward, path))
                self.queue += [(rule.function, path) for rule in x.rules.values()]
        elif isinstance(x, Rule):
            pass
        elif isinstance(x, ModuleType):
            self._module(x, path)
        elif str(type(x).__module__).startswith(COMPILER):
            # A jitted function, called from the step.
            self.queue.append((getattr(x, "__wrapped__", None), path))
        elif purity.is_pure(x):
            pass
        elif isinstance(x, FunctionType) and not str(x.__module__).startswith("numpy"):
            self._function(x, path)
        elif isinstance(x, WRAPPERS):
            parts = ("__func__", "__self__", "fget", "fset", "func", "args", "keywords")
            self.queue += [(getattr(x, part, None), path) for part in parts]
        elif type(x) in (np.ndarray, set) and contents(x):
            self.fact(x, "contents", None, contents(x), path)
        elif isinstance(x, type) and (is_ours(x) or purity.is_plain(x)):
            self._class(x, path)
        elif purity.is_plain(type(x)):
            self._items(x, path)
            self._instance(x, path)
        else:
            self.unknown.append(path)

    def _named(self, members: dict[str, Any], also: Iterable[str] = ()) -> list[str]:
        """The members that the step may have read. What it only calls must be callable."""
        names, also = self.names, {*also, *self.names.attributes}
        return [
            name
            for name, value in members.items()
            if self.everything or names.probes or name in also
            or (name in names.methods and (callable(value) or hasattr(value, "__get__")))
        ]  # fmt: skip

    def _module(self, x: ModuleType, path: str) -> None:
        names = self.names.attributes | self.names.methods
        if self.names.probes and not is_ours(x) and x.__name__ not in purity.PURE_MODULES:
            self.fact(vars(x), "len", None, len(vars(x)), path)
            names = {name for name in vars(x) if not name.startswith("__")}
        for name in names:
            if name in vars(x) or (x is np and name == "random"):  # which loads on first use
                self.fact(x, "attr", name, getattr(x, name), f"{path}.{name}")

    def _function(self, x: Any, path: str) -> None:
        for name, cell in zip(x.__code__.co_freevars, x.__closure__ or ()):
            if cell != type(cell)():  # it is not empty
                self.fact(cell, "attr", "cell_contents", cell.cell_contents, name)
        if not is_trusted(x.__code__):  # a notebook's autoreload changes these in place
            if self.everything or self.names.probes:
                self.fact(vars(x), "len", None, len(vars(x)), path)
            for name in ("__code__", "__defaults__", "__kwdefaults__", *self._named(vars(x))):
                self.fact(x, "attr", name, getattr(x, name), f"{path}.{name}")

    def _items(self, x: Any, path: str) -> None:
        if isinstance(x, (tuple, list, dict)) and len(x) > MAX_ITEMS:
            self.unknown.append(f"{path}, with more than {MAX_ITEMS} items")
        elif isinstance(x, tuple):
            self.queue += [(item, f"{path}[{i}]") for i, item in enumerate(x)]
        elif isinstance(x, (list, dict)):
            if isinstance(x, dict) and len(x) > 1:  # their order matters too
                self.fact(x, "keys", None, tuple(x), path)
            else:
                self.fact(x, "len", None, len(x), path)
            for key, item in list(x.items() if isinstance(x, dict) else enumerate(x)):
                self.fact(x, "item", key, item, f"{path}[{key!r}]" if is_constant(key) else path)
                self.queue.append((key, path))

    def _read_by_us(self, kind: type) -> set[str]:
        """The attributes that our own code may have read on a Module or an optimizer."""
        rooms = {base.__module__.split(".")[1] for base in kind.__mro__ if is_ours(base)}
        return {name for room in rooms for name in self.names.our_attributes.get(room, ())}

    def _instance(self, x: Any, path: str) -> None:
        kind = type(x)
        if kind in (tuple, list, dict):
            return
        own = object.__getattribute__(x, "__dict__") if kind.__dictoffset__ else {}
        slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
        slots = [name for name in slots if not name.startswith("__")]
        values = {name: getattr(x, name) for name in slots if hasattr(x, name)} | own
        also = self._read_by_us(kind)
        if self.names.probes and not all(hasattr(x, name) for name in slots):
            self.unknown.append(path)
        if isinstance(x, Module) and (self.everything or also & {"vars", "__dict__"}):
            for name in () if is_ours(kind) else own:  # any of them could become a layer
                self.fact(own, "type", name, type(own[name]), f"{path}.{name}")
            also.update(name for name, value in own.items() if _may_hold_parameters(value))
        if kind.__dictoffset__:
            self.fact(own, "len", None, len(own), path)
        for name in self._named(values, also):
            # x.name might run a property, and x.0 is not Python.
            if name in own and (hasattr(kind, name) or not name.isidentifier()):
                self.fact(own, "item", name, values[name], f"{path}.{name}")
            else:
                self.fact(x, "attr", name, values[name], f"{path}.{name}")
        if is_ours(kind):
            self.queue.append((kind, path))
        else:
            self.fact(x, "attr", "__class__", kind, path)

    def _class(self, x: type, path: str) -> None:
        for base in x.__mro__:
            if not purity.is_written_in_python(base) or "_fields" in vars(base):
                continue
            members = dict(vars(base))
            if is_ours(base):  # only what a user has put there, or would put there
                members = {n: v for n, v in members.items() if n == "forward" or _is_patch(v)}
            else:
                self.fact(base, "members", None, len(members), path)
            plain = {n: v for n, v in members.items() if not n.startswith(("__", "_abc"))}
            special = [
                n for n, v in members.items() if n.startswith("__") and isinstance(v, FunctionType)
            ]
            for name in self._named(plain, ["forward", *self._read_by_us(x)]) + special:
                self.fact(base, "member", name, members[name], f"{path}.{name}")


def _is_patch(member: Any) -> bool:
    function = member.fget if isinstance(member, property) else member
    return (
        isinstance(function, FunctionType)
        and not is_ours(function)
        and not is_trusted(function.__code__)
    )


def _may_hold_parameters(value: Any) -> bool:
    """`parameters()` looks at every attribute, but a list of past losses is nothing to it."""
    if isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        return not value or any(_may_hold_parameters(item) for item in items if _is_filled(item))
    return value is None or isinstance(value, (Module, Parameter))


def _is_filled(item: Any) -> bool:
    return item is not None and not (isinstance(item, (list, tuple, dict)) and not item)
