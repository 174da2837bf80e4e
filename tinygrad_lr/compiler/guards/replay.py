"""Writes the function that stands in for a step: its guards, its program and its effects."""

import functools
import keyword
import operator
import re
from collections.abc import Callable
from typing import Any

from ...backend import Array, owner
from ...core import memory
from ...core.graph import call_site
from ...core.mode import mode
from ...core.tensor import Tensor, wrap
from ...views import links
from ..ir.program import Value
from ..tracing.tensors import Outside
from .purity import contents, is_constant, is_tree, same
from .reach import ABSENT, Fact

MISS: Any = object()  # what a replay returns when a guard fails
READS = {  # how to find out each kind of fact
    "attr": "getattr({holder}, {key}, ABSENT)",
    "item": "{holder}[{key}]",
    "item type": "type({holder}[{key}])",
    "member": "{holder}.get({key}, ABSENT)",
    "members": "len({holder})",
    "type": "type({holder})",
    "len": "len({holder})",
    "contents": "contents({holder})",
    "rules": "{holder}",
}
TEMPLATE = """\
def replay(args, kwargs, watch=None):
    try:
{guards}
    except Exception:  # what it looked for is not even there
        return MISS
{body}
"""
RUN = """\
try:
    out = {call}
except (MemoryError, Warning):  # which may come after some writes
    raise
except Exception as error:
    out, reason = None, str(error)
if out is None:  # outside the handler, so that the step's own error comes alone
    return failed(reason, args, kwargs)
"""


class Replay:
    """Collects guards and effects as lines of code. Objects enter that code by name only."""

    def __init__(self) -> None:
        self.scope: dict[str, Any] = {
            **{"MISS": MISS, "ABSENT": ABSENT, "Tensor": Tensor, "mode": mode, "memory": memory},
            **{"same": same, "contents": contents, "wrap": wrap, "owner": owner, "links": links},
            **{"is_": operator.is_, "new": object.__new__},
        }
        self.known: dict[int, str] = {}
        self.meanings: dict[str, str] = {}  # of each name and variable, for the audit
        self.checks: list[tuple[str, str]] = []  # each line, and what it is about
        self.places: dict[int, str] = {}  # how the code refers to each tensor, list and dict
        self.passed: dict[Value, str] = {}  # and to each input that can change between calls
        self.preparations: list[str] = []
        self.reshapings: list[str] = []  # of the program's outputs, before the effects
        self.effects: list[str] = []
        self.minds_layout = True  # whether strides can make a difference
        self.probed = False  # whether the step may ask a tensor for attributes that it lacks

    def name(self, x: Any, meaning: str | None = None) -> str:
        if x is None or type(x) is bool:
            return repr(x)
        self.scope[name := self.known.setdefault(id(x), f"c{len(self.known)}")] = x
        self.meanings[name] = meaning or (repr(x) if is_constant(x) else f"<object {id(x)}>")
        return name

    def literal(self, x: Any) -> str:
        """Code for a key or a length, whose identity does not matter."""
        return repr(x) if type(x) is int or (type(x) is str and _is_name(x)) else self.name(x)

    def guard(self, condition: str, description: str) -> None:
        self.checks.append((f"if not ({condition}): return MISS", description))

    def let(self, expression: str, description: str) -> str:
        variable = f"v{len(self.checks)}"
        self.checks.append((f"{variable} = {expression}", description))
        self.meanings[variable] = self.spelled_out(expression)
        return variable

    def spelled_out(self, code: str) -> str:
        """Code with what each name stands for, which is the same in equal replays."""
        return re.sub(
            r"(?<![.'])\b[cv]\d+\b", lambda match: self.meanings.get(match[0], match[0]), code
        )

    def equals(self, expression: str, value: Any, description: str) -> None:
        name = self.name(value)
        condition = f"{expression} is {name}"
        if type(value) is tuple or (is_constant(value) and name in self.scope):
            condition += f" or same({expression}, {name})"
        self.guard(condition, description)

    def place(self, fact: Fact) -> str:
        """The expression that reads a fact, without running any of the user's code."""
        holder, kind, key = fact.holder, fact.kind, self.literal(fact.key)
        if kind == "attr" and fact.value is not ABSENT and _is_name(fact.key):
            return f"{self.name(holder)}.{fact.key}"
        if kind == "item" and (fact.value is ABSENT or type(holder) not in (dict, list)):
            if isinstance(holder, list):
                return f"list.__getitem__({self.name(holder)}, {key})"
            return f"dict.get({self.name(holder)}, {key}, ABSENT)"
        holder = vars(holder) if kind in ("member", "members") else holder
        return READS[kind].format(holder=self.name(holder), key=key)

    def fact(self, fact: Fact) -> None:
        if fact.kind == "keys":
            self.keys(self.name(fact.holder), fact.value, fact.path)
        elif fact.kind == "lacks":
            self.guard(f"{self.literal(fact.key)} not in {self.name(fact.holder)}", fact.path)
        elif fact.kind in ("len", "members", "contents", "rules"):
            self.guard(f"{self.place(fact)} == {self.literal(fact.value)}", fact.path)
        elif fact.kind != "size":  # which only shows whether the step itself adds attributes
            self.equals(self.place(fact), fact.value, fact.path)

    def keys(self, expression: str, keys: tuple[Any, ...], description: str) -> None:
        """Guard the keys of a dict and their order."""
        if not keys:
            condition = f"not len({expression})"
        elif all(type(key) is str for key in keys):
            condition = f"tuple({expression}) == {self.name(keys)}"
        else:  # == would take 1.0 for 1, and compare the elements of tensors
            name, size = self.name(keys), f"len({expression}) == {len(keys)}"
            condition = f"{size} and all(map(is_, {expression}, {name}))"
            condition += f" or same(tuple({expression}), {name})"
        self.guard(condition, description)

    def store(self, fact: Fact, expression: str) -> None:
        holder, key = self.name(fact.holder), self.name(fact.key)
        setter = "object.__setattr__" if fact.kind == "attr" else f"type({holder}).__setitem__"
        self.effects.append(f"{setter}({holder}, {key}, {expression})")

    def argument(self, expression: str, x: Any, description: str, batches: Any = ()) -> None:
        """Guard the structure of an argument. Its tensors and `batches` may be others next time."""
        if id(x) in self.places:
            self.guard(f"{expression} is {self.places[id(x)]}", description)
        elif isinstance(x, Tensor):
            self.places[id(x)] = variable = self.let(expression, description)
            self.guard(f"type({variable}) is {self.name(type(x))}", description)
            if self.probed:
                self.guard(f"not vars({variable})", description)
        elif id(x) in batches:
            self.places[id(x)] = self.let(expression, description)
            self.passed[batches[id(x)].value] = self.places[id(x)]
            self.layout(self.places[id(x)], x, description)
            self.guard(f"{self.places[id(x)]}.flags.writeable is {x.flags.writeable}", description)
        elif is_tree(x):
            variable = self.let(expression, description)
            self.guard(f"type({variable}) is {self.name(type(x))}", description)
            self.items(variable, x, description, batches)
            if not isinstance(x, tuple):
                self.places[id(x)] = variable
        else:
            self.equals(expression, x, description)

    def items(self, variable: str, x: Any, description: str, batches: Any) -> None:
        """Guard what is in a container of arguments."""
        if isinstance(x, dict):
            self.keys(variable, tuple(x), description)
        else:
            self.guard(f"len({variable}) == {len(x)}", description)
        for key in x if isinstance(x, dict) else range(len(x)):
            self.argument(f"{variable}[{self.literal(key)}]", x[key], description, batches)

    def layout(self, variable: str, array: Array, what: str, strides: bool = True) -> None:
        """Guard all of an array but its numbers."""
        condition = f"type({variable}) is {self.name(type(array))}"
        condition += (
            f" and ({variable}.dtype is (n := {self.name(array.dtype)}) or {variable}.dtype == n)"
        )
        condition += f" and {variable}.shape == {tuple(array.shape)}"
        self.guard(condition, f"the shape, dtype or device of {what}")
        if array.shape and (strides or not array.flags.c_contiguous):
            self.guard(f"{variable}.strides == {tuple(array.strides)}", f"the layout of {what}")

    def input(self, outside: Outside, fixed: bool, backward: bool) -> None:
        """Guard a tensor: by its very array if `fixed`, else by its layout.

        If the replay goes `backward` too, the kind of its node matters as well.
        """
        tensor, what = self.places[id(outside.tensor)], outside.value.name or "a tensor"
        if outside.node is None:
            self.guard(f"{tensor}._node is None", f"requires_grad of {what}")
        else:
            test = f"(n := {tensor}._node).op is {'not ' * (outside.node.op is not None)}None"
            self.guard(test + " and not n.hooks" * backward, f"requires_grad of {what}")
        if fixed:
            self.guard(f"{tensor}._array is {self.name(outside.array)}", what)
            return
        self.passed[outside.value] = self.let(f"{tensor}._array", what)
        self.layout(
            self.passed[outside.value], outside.array, what, self.minds_layout or outside.written
        )
        if outside.written:
            self.guard(f"not links.alias({tensor}).is_copy", what)

    def distinct(self, strangers: list[str], known: list[Tensor]) -> None:
        """Tensors that were two must not be one now, as the step may have told them apart."""
        what = "which arguments are the same tensor"
        if len(strangers) > 2:
            self.guard(f"len({{{', '.join(strangers)}}}) == {len(strangers)}", what)
        elif len(strangers) == 2:
            self.guard(" is not ".join(strangers), what)
        others = self.name(set(known))  # a tensor's hash is its identity
        for variable in strangers if known else ():
            self.guard(f"{variable} not in {others}", what)

    def separate(self, changed: set[Value], fixed: dict[Value, Array], constants: set[int]) -> None:
        """What the step changes must share no memory with anything else that it uses."""
        what = "which tensors share memory"
        arrays = {value: name for value, name in self.passed.items() if not value.weak}
        blocks = self.name({*constants, *map(owner, fixed.values())})
        for a in [name for value, name in arrays.items() if value in changed]:
            others = "".join(f"owner({b}), " for b in arrays.values() if b != a)
            self.guard(f"(n := owner({a})) not in {blocks} and n not in ({others})", what)
        changing = [array for value, array in fixed.items() if value in changed]
        blocks = self.name(set(map(owner, changing)))
        for value, a in arrays.items() if changing else ():
            # An array that is no view could only be one of these, or what one is a view of.
            could_be = any(x.base is not None or x.shape == value.shape for x in changing)
            self.guard(
                f"{a}.base is None or " * (not could_be) + f"owner({a}) not in {blocks}", what
            )

    def finish(self, order: list[Value], written: list[str], result: str, repeats: bool) -> Any:
        """The finished function. `order` lists the program's inputs.

        It calls `run` and `failed`, which are for the caller to put in `scope`. If its effects are
        the same after any number of `repeats` of the program, it lets a `watch` make that call.
        """
        passed = "".join(f"{self.passed[value]}, " for value in order if value in self.passed)
        call = f"run({passed})" + f" if watch is None else watch(run, {passed})" * repeats
        body = [*self.preparations, *RUN.format(call=call).splitlines(), *self.reshapings]
        if written:
            site = self.name(call_site())
            body.append(
                f"memory.note_write('a step under tl.jit', ({', '.join(written)},), {site})"
            )
        return self._define(self.checks, [*body, *self.effects, f"return {result}"])

    def culprit(self, args: Any, kwargs: Any) -> str | None:
        """What the first failing guard is about, if one fails."""
        found = self._diagnose(args, kwargs)
        return "its state" if found is MISS else found

    @functools.cached_property
    def _diagnose(self) -> Callable[[Any, Any], Any]:
        lines = [
            (line.replace("return MISS", f"return {self.name(x)}"), x) for line, x in self.checks
        ]
        return self._define(lines, [])

    def _define(self, checks: list[tuple[str, str]], body: list[str]) -> Any:
        source = TEMPLATE.format(
            guards="\n".join(f"        {line}" for line, _ in checks),
            body="\n".join(f"    {line}" for line in body),
        )
        made: dict[str, Any] = {}
        exec(compile(source, "<tl.jit guards>", "exec"), self.scope, made)
        return made["replay"]


def _is_name(key: str) -> bool:
    return key.isascii() and key.isidentifier() and not keyword.iskeyword(key)
