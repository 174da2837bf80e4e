"""Everything on Python's side that a step can see, as a list of facts that a replay can check.

A step can only get at outside state through its closure, its arguments and the globals that it
names, and from there through attributes that it names and through containers. If all of those are
as they were, it would take the same path and make the same array calls again.
"""

import builtins
import functools
import math
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ...core.op import Op
from ...core.rules import Rule
from ...core.tensor import Tensor
from ...nn import Module, Parameter
from . import purity
from .code import ENGINE, ROOMS, Names, is_library, is_standard, is_users, nested, room_in, room_of
from .purity import MAX_ITEMS, contents, is_constant

MAX_FACTS = 100_000
ABSENT: Any = object()
WRAPPERS = (MethodType, staticmethod, classmethod, property, functools.partial)
WRAPPED = ("__func__", "__self__", "fget", "fset", "fdel", "func", "args", "keywords")


class Fact(NamedTuple):
    """Some `kind` of thing about `holder` was `value`. `READS` in replay.py lists the kinds."""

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
        self.functions: dict[int, tuple[CodeType, dict[str, Any]]] = {}  # the user's, by their code
        self.unknown: list[str] = []  # what it could not see into
        self.queue: deque[tuple[Any, str]] = deque()
        self.modules: dict[ModuleType, list[str]] = {}  # with every path to each
        self.strings: set[str] = set()  # the text in the step's code and state
        self.probes = self.namespaces_whole = everything

    def add_names(self) -> None:
        """Start from the globals and imports in `names`, which may have grown since last time."""
        names = self.names
        self.strings |= names.strings
        for scope, name in names.globals.values():
            self.fact(scope, "item", name, scope.get(name, ABSENT), name)
            if name not in scope:
                self.fact(builtins, "attr", name, getattr(builtins, name, ABSENT), name)
        for scope, name in names.our_globals.values():
            if self._may_be_replaced(name, scope[name]):
                self.fact(sys.modules[scope["__name__"]], "attr", name, scope[name], name)
        for name in {x for full in names.imports for x in (full, full.partition(".")[0])}:
            self.fact(sys.modules, "item", name, sys.modules.get(name, ABSENT), name)
            if name not in sys.modules:
                self.unknown.append(f"a relative import of {name or 'its package'}")
        for op in [x for x in names.ran.values() if isinstance(x, Op)]:
            self.add_op(op)
        self.add([(Tensor, "Tensor")])
        for x in list(self.modules):  # it may know more about them now
            self._module(x)
        self.add([])

    def add(self, roots: list[tuple[Any, str]]) -> None:
        """Start from these objects, each with what to call it."""
        self.queue += roots
        while self.queue and len(self.facts) < MAX_FACTS:
            x, path = self.queue.popleft()
            if type(x) is str:
                self.strings.add(x)
            elif type(x) is ModuleType:
                self.found.setdefault(id(x), (x, path))
                self.modules.setdefault(x, []).append(path)
                self._module(x)
            elif id(x) not in self.found and x is not ABSENT and not is_constant(x):
                self.found[id(x)] = (x, path)
                try:
                    self._visit(x, path)
                except Exception:  # any object at all may turn up here, and may object
                    self.unknown.append(path)
        if self.queue:
            self.unknown.append(f"more than {MAX_FACTS} Python values")

    def fact(self, holder: Any, kind: str, key: Any, value: Any, path: str) -> None:
        subject = (id(holder), kind, key if is_constant(key) else id(key))
        if subject not in self.facts:
            self.facts[subject] = Fact(holder, kind, key, value, path)
            if kind in ("attr", "item", "member") and subject not in self.skip:
                self.queue.append((value, path))

    def objects(self, kind: type) -> list[Any]:
        """All that it found of this type."""
        return [x for x, _ in self.found.values() if issubclass(type(x), kind)]

    def finds(self, objects: Iterable[Any]) -> bool:
        return any(id(x) in self.found for x in objects)

    def may_probe(self) -> bool:
        """Whether the step has the means to read attributes that it does not name."""
        names = self.names
        by_name = (names.named | names.operations) & purity.PROBING
        return bool(by_name) or self.finds(purity.PROBES)

    def _visit(self, x: Any, path: str) -> None:
        kind = type(x)  # and not isinstance, which an object can deceive
        if purity.is_pure(x):
            pass
        elif issubclass(kind, Tensor):
            self.queue.append((kind, path))
            if self.probes or self._named(vars(x)):
                self._items(vars(x), path)
        elif issubclass(kind, Op):
            if not x.built_in:
                self.add_op(x)
        elif kind is FunctionType and not is_library(x.__code__, x.__globals__):
            self._function(x, path)
        elif kind in WRAPPERS:
            self.queue += [(getattr(x, part, None), path) for part in WRAPPED]
            if kind is functools.partial:
                self._attributes(x, vars(x), path)
        elif kind is frozenset:
            self.queue += [(item, path) for item in x]
        elif kind is purity.FROZEN_DICT:
            self.queue += [(item, path) for pair in x.items() for item in pair]
        elif kind in (np.ndarray, set) and contents(x):
            self.fact(x, "contents", None, contents(x), path)
        elif issubclass(kind, type) and (purity.is_plain(x) or issubclass(x, BaseException)):
            self._class(x, path)
        elif room_in(kind.__module__) == "compiler" and not issubclass(kind, Module):
            self._compiled(x, path)
        elif purity.is_plain(kind) and not issubclass(kind, type):
            self._items(x, path)
            self._instance(x, path)
        else:
            self.unknown.append(path)

    def _named(self, members: dict[str, Any], also: Container[str] = ()) -> list[str]:
        """The members that the step may have read. What it only calls must be callable."""
        names = self.names
        return [
            name
            for name, value in members.items()
            if self.probes or name in also or name in names.attributes
            or (name in names.named and (callable(value) or hasattr(type(value), "__get__")))
        ]  # fmt: skip

    def _may_be_replaced(self, name: str, value: Any) -> bool:
        """Whether to check something that our own code refers to.

        That is each public function or op that ran, a module on the way to one, and whatever
        function a user has put in the place of one.
        """
        if type(value) is ModuleType:
            return room_in(value.__name__) not in (None, *ENGINE)
        function = value.fget if type(value) is property else value
        public = not name.startswith("_") or name.endswith("__")
        if type(function) is not FunctionType:
            is_jitted = room_in(type(value).__module__) == "compiler"
            is_stand_in = is_jitted or isinstance(value, (Module, MethodType, functools.partial))
            return is_stand_in or (public and id(value) in self.names.ran)
        code = function.__code__
        if room := room_of(code):
            public &= room not in ENGINE or code.co_qualname.startswith("Tensor.")
            return public and function is value and id(code) in self.names.ran
        return not is_standard(code) and not is_library(code, function.__globals__)

    def add_op(self, x: Op) -> None:
        self.fact(x.rules, "rules", None, dict(x.rules), f"a rule of {x.name}")
        name = "run" if x.built_in else "forward"
        self.fact(x, "attr", name, getattr(x, name), f"the forward of {x.name}")
        self.queue += [(rule.function, f"a rule of {x.name}") for rule in x.rules.values()]

    def _module(self, x: ModuleType) -> None:
        scope, names, path = vars(x), set(self.names.named), self.modules[x][0]
        ends = [path.rpartition(".")[2] for path in self.modules[x]]
        handed_on = any(name in self.names.bare or not name.isidentifier() for name in ends)
        probed = handed_on and self.may_probe()
        if probed or self.names.catches:
            self.fact(x, "members", None, len(scope), path)
        if probed and is_large(x):
            names |= self.strings
        elif probed and is_users(x):
            names |= {name for name in scope if not name.startswith("__")}
        elif probed:
            self.unknown.append(path)
        if x.__name__.partition(".")[0] == "tinygrad_lr":
            rooms = [used for room, used in self.names.our_names.items() if room not in ENGINE]
            used = scope.keys() & (scope if probed else set().union(*rooms))
            used = {n for n in used if n[:2] != "__" and type(scope[n]) is not ModuleType}
            names |= {name for name in used if self._may_be_replaced(name, scope[name])}
        for name in names & scope.keys():
            self.fact(x, "attr", name, scope[name], f"{path}.{name}")

    def _function(self, x: Any, path: str) -> None:
        ours = room_of(x.__code__)
        for name, cell in zip(x.__code__.co_freevars, x.__closure__ or ()):
            if cell == type(cell)():
                self.fact(cell, "attr", "cell_contents", ABSENT, name)
            elif not ours:
                self.fact(cell, "attr", "cell_contents", cell.cell_contents, name)
            elif type(cell.cell_contents) is not Rule:
                self.queue.append((cell.cell_contents, name))
        if not ours:  # a notebook's autoreload changes these in place
            self.functions |= {id(code): (code, x.__globals__) for code in nested(x.__code__)}
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                if getattr(x, name) or self.everything:  # a call needs no defaults that it lacked
                    self.fact(x, "attr", name, getattr(x, name), f"{path}.{name}")
            self._titles(x, path)
        elif "IPython" in sys.modules and id(x.__code__) in self.names.ran:  # even ours, if edited
            self.fact(x, "attr", "__code__", x.__code__, f"{path}.__code__")
        if not ours or vars(x).keys() - {"__wrapped__"}:
            self._attributes(x, vars(x), path)

    def _items(self, x: Any, path: str) -> None:
        kind = type(x)
        if not issubclass(kind, (tuple, list, dict)):
            return
        if len(x) > MAX_ITEMS:
            self.unknown.append(f"{path}, with more than {MAX_ITEMS} items")
        elif issubclass(kind, tuple):
            self.queue += [(item, f"{path}[{i}]") for i, item in enumerate(tuple.__iter__(x))]
        elif issubclass(kind, list):
            self.fact(x, "len", None, len(x), path)
            for i, item in enumerate(list.copy(x)):
                self.fact(x, "item", i, item, f"{path}[{i}]")
        else:
            self.fact(x, "keys", None, tuple(x), path)
            for key, item in list(dict.items(x)):
                self.fact(x, "item", key, item, f"{path}[{key!r}]" if is_constant(key) else path)
                self.queue.append((key, path))
        if issubclass(kind, defaultdict):
            self.fact(x, "attr", "default_factory", x.default_factory, path)

    def _read_by_us(self, kind: type) -> set[str]:
        """The attributes that our own code may have read on an instance of this class."""
        rooms = {room for base in kind.__mro__ if (room := room_in(base.__module__))}
        if issubclass(kind, Tensor):
            rooms = set(ROOMS) - set(ENGINE)
        names = [self.names.our_names.get(room, ()) for room in rooms - {"compiler"}]
        return set().union(*names, ["_compiled"] if "compiler" in rooms else ())

    def _compiled(self, x: Any, path: str) -> None:
        """A jitted function is its attributes. What it reports, as in `traces`, is unknown."""
        if isinstance(x, functools.partial):  # a jitted method, with its object
            self.queue += [(x.func, path), (x.args, path)]
        elif "__wrapped__" in vars(x):
            self._attributes(x, vars(x), path, ["__wrapped__"])
            reports = (self.names.attributes & vars(type(x)).keys()) - vars(x).keys()
            self.unknown += [f"{path}.{name}" for name in reports]

    def _instance(self, x: Any, path: str) -> None:
        kind = type(x)
        if kind in (tuple, list, dict):
            return
        own = object.__getattribute__(x, "__dict__") if kind.__dictoffset__ else {}
        also = self._read_by_us(kind)
        if kind is SimpleNamespace and self.namespaces_whole:
            also |= own.keys()
            self.fact(own, "keys", None, tuple(own), path)
        if isinstance(x, Module) and (self.everything or also & {"vars", "__dict__", "getattr"}):
            self.fact(own, "keys", None, tuple(own), path)  # any of them could become a layer
            also |= {name for name, value in own.items() if _may_hold_parameters(value)}
            also |= {name for name, _ in Module.named_buffers(x, recurse=False)}
            for name in [name for name in own if self.everything or name not in also]:
                self.fact(own, "item type", name, type(own[name]), f"{path}.{name}")
        self._attributes(x, own, path, also)
        if purity.is_written_in_python(kind):
            self._slots(x, path, also)
            self.fact(x, "type", None, kind, path)
            self.queue.append((kind, path))

    def _attributes(self, x: Any, own: dict[str, Any], path: str, also: Iterable[str] = ()) -> None:
        """The attributes in the `__dict__` of `x`, and that none hides what its class has."""
        kind, also = type(x), set(also)
        for name in self._named(own, also):
            # x.name might run a property or other code, and x.0 is not Python.
            direct = name.isidentifier() and not hasattr(kind, name)
            if direct and type(kind.__getattribute__) is not FunctionType:
                self.fact(x, "attr", name, own[name], f"{path}.{name}")
            else:
                self.fact(own, "item", name, own[name], f"{path}.{name}")
        if not kind.__dictoffset__:
            return
        self.fact(own, "size", None, len(own), path)
        if self.probes or hasattr(kind, "__getattr__") or self.names.catches:
            self.fact(own, "keys", None, tuple(own), path)
        for name in () if self.everything else (also | self.names.named) - own.keys():
            member = getattr(kind, name, ABSENT)
            hides = member is not ABSENT and not hasattr(type(member), "__set__")
            if hides and name[:2] != "__" and self._may_have_used(name, member):
                self.fact(own, "lacks", name, True, f"{path}.{name}")

    def _may_have_used(self, name: str, member: Any) -> bool:
        """Whether to check a member of a class that the step's code or ours refers to."""
        ours = type(member) is FunctionType and room_of(member.__code__)
        if name in self.names.named:
            return not ours or id(member.__code__) in self.names.ran
        return not callable(member) or self._may_be_replaced(name, member)

    def _titles(self, x: Any, path: str) -> None:
        for name in self._named({"__name__": "", "__qualname__": "", "__doc__": ""}):
            self.fact(x, "attr", name, getattr(x, name), f"{path}.{name}")

    def _slots(self, x: Any, path: str, also: Container[str]) -> None:
        slots = {
            name: slot
            for base in type(x).__mro__
            for name, slot in vars(base).items()
            if type(slot).__name__ == "member_descriptor" and not name.startswith("__")
        }
        for name in self._named(slots, also):
            self.fact(x, "attr", name, getattr(x, name, ABSENT), f"{path}.{name}")

    def _class(self, x: type, path: str) -> None:
        bases = [base for base in x.__mro__ if purity.is_written_in_python(base)]
        members = {name: (v, base) for base in x.__mro__[::-1] for name, v in vars(base).items()}
        read_by_us = self._read_by_us(x)
        for name, (value, base) in members.items():
            if base not in bases or not self._is_used(name, value, base, name in read_by_us):
                continue
            if type(value) in (FunctionType, property) or not hasattr(type(value), "__get__"):
                self.fact(x, "attr", name, value, f"{path}.{name}")
                continue
            for other in bases[: bases.index(base) + 1]:  # x.name would give something else
                self.fact(other, "member", name, vars(other).get(name, ABSENT), f"{path}.{name}")
        if users := [base for base in bases if not room_in(base.__module__)]:
            for base in users:  # so that a new special method is noticed
                self.fact(base, "members", None, len(vars(base)), path)
            self._titles(x, path)
            calls_super = self.everything or any(name == "super" for _, name in self.names.globals)
            self.queue += [(base, path) for base in (bases if calls_super else ())]
            self.queue += [] if type(x) is type else [(type(x), path)]

    def _is_used(self, name: str, value: Any, base: type, read_by_us: bool) -> bool:
        """Whether the step may have used this member of a class."""
        is_code = type(value) in (FunctionType, *WRAPPERS) or issubclass(type(value), Op)
        special = name.startswith("__") and name.endswith("__")
        if name.startswith(("_abc", "__annotate")) or (special and not is_code):
            return False
        if self.everything or not room_in(base.__module__):
            return read_by_us or special or bool(self._named({name: value}))
        if name in self.names.named or name == "__call__":
            return self._may_have_used(name, value)
        if not is_code:
            return (read_by_us or self.probes) and not issubclass(Tensor, base)
        return (read_by_us or special or self.probes) and self._may_be_replaced(name, value)


def reach(start: Callable[[Reach], None], names: Names, skip: Container[Any] = ()) -> Reach:
    """What code with these names can see from the roots that `start` adds.

    The walk may find means to read attributes without naming them, and then begins again.
    """
    probes = whole = False
    while True:
        found = Reach(names, skip=skip)
        found.probes, found.namespaces_whole = probes, whole
        start(found)
        found.add_names()
        probes, whole = probes or found.may_probe(), whole or _reads_namespaces(found)
        if (probes, whole) == (found.probes, found.namespaces_whole):
            found.unknown += [f".{name}" for name in sorted(names.named) if purity.is_hidden(name)]
            found.unknown += _clocks(found)
            return found


def _reads_namespaces(found: Reach) -> bool:
    """Whether the step may compare or print a SimpleNamespace, which reads all of it."""
    count, names = len(found.objects(SimpleNamespace)), found.names
    formats = any("FORMAT" in operation for operation in names.operations)
    formats |= found.finds([str, repr, format]) or any("%" in text for text in names.strings)
    return count > 1 or (count == 1 and (formats or found.finds([SimpleNamespace])))


def _clocks(found: Reach) -> list[str]:
    """NumPy reads the clock wherever it takes one of these words for a date."""
    words = {text.lower() for text in found.strings} & {"now", "today"}
    uses_numpy = found.finds([np, np.array, np.asarray]) or found.objects(np.ndarray)
    return [f"the date {word!r}" for word in words if uses_numpy]


def is_large(module: ModuleType) -> bool:
    """Whether a module has too much to check it all. Of ours, all that ran is checked anyway."""
    return module.__name__.partition(".")[0] == "tinygrad_lr" or module in (np, math)


def _may_hold_parameters(value: Any) -> bool:
    """`parameters()` looks at every attribute, but a list of past losses is nothing to it."""
    if isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        return not value or any(_may_hold_parameters(item) for item in items if _is_filled(item))
    return value is None or isinstance(value, (Module, Parameter))


def _is_filled(item: Any) -> bool:
    return item is not None and not (isinstance(item, (list, tuple, dict)) and not item)
