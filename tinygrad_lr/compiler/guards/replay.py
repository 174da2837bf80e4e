"""Writes the function that stands in for a step: its guards, its program and its effects."""

import keyword
from collections.abc import Callable
from typing import Any

import numpy as np

from ...backend import Array, owner
from ...core import memory
from ...core.graph import call_site
from ...core.mode import mode
from ...core.tensor import Tensor, wrap
from ...views.links import set_data
from ..ir.program import Value
from ..tracing.tensors import UNTOUCHED, Outside
from .purity import contents, is_constant, same
from .reach import ABSENT, Fact

MISS: Any = object()  # what a replay returns when a guard fails
MEASURES = {"len": "len", "members": "len", "keys": "tuple", "contents": "contents"}
TEMPLATE = """\
def replay(args, kwargs):
    try:
{guards}
    except (AttributeError, LookupError, RuntimeError, ValueError):
        return MISS
{body}
"""


class Replay:
    """Collects guards and effects as lines of code. Objects enter that code by name only."""

    def __init__(self) -> None:
        self.scope: dict[str, Any] = {
            **{"MISS": MISS, "ABSENT": ABSENT, "Tensor": Tensor, "mode": mode, "memory": memory},
            **{"same": same, "contents": contents, "wrap": wrap, "set_data": set_data},
            **{"owner": owner, "asarray": np.asarray, "generic": np.generic},
        }
        self.known: dict[int, str] = {}
        self.checks: list[str] = []
        self.descriptions: list[str] = []  # of each line in `checks`
        self.tensors: dict[int, str] = {}  # how the code refers to each tensor
        self.passed: dict[Value, str] = {}  # and to each input that can change between calls
        self.effects: list[str] = []
        self.outputs: list[Value] = []
        self.probed = False  # whether the step may ask a tensor for attributes that it lacks

    def name(self, x: Any) -> str:
        if x is None or x is True or x is False:
            return repr(x)
        self.scope[name := self.known.setdefault(id(x), f"c{len(self.known)}")] = x
        return name

    def check(self, line: str, description: str) -> None:
        self.checks.append(line)
        self.descriptions.append(description)

    def guard(self, condition: str, description: str) -> None:
        self.check(f"if not ({condition}): return MISS", description)

    def let(self, expression: str, description: str) -> str:
        variable = f"v{len(self.checks)}"
        self.check(f"{variable} = {expression}", description)
        return variable

    def equals(self, expression: str, value: Any, description: str) -> None:
        condition = f"{expression} is {self.name(value)}"
        if type(value) is tuple or (is_constant(value) and value is not None):
            condition += f" or same({expression}, {self.name(value)})"
        self.guard(condition, description)

    def place(self, fact: Fact) -> str:
        """The expression that reads a fact."""
        holder, key = self.name(fact.holder), fact.key
        if fact.kind in ("member", "members"):
            holder = self.name(vars(fact.holder))
        if fact.kind in MEASURES:
            return f"{MEASURES[fact.kind]}({holder})"
        if fact.kind == "type":
            return f"type({holder}[{self.name(key)}])"
        if fact.kind == "attr":
            return f"{holder}.{key}" if _is_name(key) else f"getattr({holder}, {self.name(key)})"
        if fact.value is ABSENT or hasattr(type(fact.holder), "__missing__"):
            return f"{holder}.get({self.name(key)}, ABSENT)"
        return f"{holder}[{key if type(key) is int else self.name(key)}]"

    def fact(self, fact: Fact) -> None:
        if fact.kind in MEASURES:
            expected = fact.value if type(fact.value) is int else self.name(fact.value)
            self.guard(f"{self.place(fact)} == {expected}", fact.path)
        else:
            self.equals(self.place(fact), fact.value, fact.path)

    def store(self, fact: Fact, expression: str) -> None:
        holder, key = self.name(fact.holder), self.name(fact.key)
        setter = "object.__setattr__" if fact.kind == "attr" else f"type({holder}).__setitem__"
        self.effects.append(f"{setter}({holder}, {key}, {expression})")

    def argument(self, expression: str, x: Any, description: str) -> None:
        """Guard the structure of an argument. Its tensors may be others next time."""
        if isinstance(x, Tensor):
            self.tensor_at(expression, x, description)
        elif is_tree(x):
            variable = self.let(expression, description)
            keys = list(x) if isinstance(x, dict) else range(len(x))
            if isinstance(x, dict) and x:
                size = f"list({variable}) == {self.name(keys)}"
            else:
                size = f"len({variable}) == {len(x)}"
            self.guard(f"type({variable}) is {self.name(type(x))} and {size}", description)
            for key in keys:
                self.argument(f"{variable}[{self.name(key)}]", x[key], description)
        else:
            self.equals(expression, x, description)

    def tensor_at(self, expression: str, x: Tensor, description: str) -> None:
        if id(x) in self.tensors:
            self.guard(f"{expression} is {self.tensors[id(x)]}", description)
        else:
            self.tensors[id(x)] = self.let(expression, description)
            self.guard(f"isinstance({self.tensors[id(x)]}, Tensor)", description)
            if self.probed:
                self.guard(f"not vars({self.tensors[id(x)]})", description)

    def input(self, outside: Outside, fixed: bool) -> None:
        """Guard a tensor that the step used: by its very array if `fixed`, else by its layout."""
        tensor, array = self.tensors[id(outside.tensor)], outside.array
        what = outside.value.name or "a tensor"
        if outside.node is None:
            self.guard(f"{tensor}._node is None", f"requires_grad of {what}")
        else:
            node = self.let(f"{tensor}._node", what)
            test = "is None" if outside.node.op is None else "is not None"
            self.guard(f"{node}.op {test} and not {node}.hooks", f"requires_grad of {what}")
        if fixed:
            self.guard(f"{tensor}._array is {self.name(array)}", what)
            return
        found = self.passed[outside.value] = self.let(f"{tensor}._array", what)
        if not array.shape:
            convert = f"{tensor}._array = {found} = asarray({found})"
            self.check(f"if isinstance({found}, generic): {convert}", what)
        kind, shape, dtype = (self.name(x) for x in (type(array), array.shape, array.dtype))
        layout = f"type({found}) is {kind} and {found}.shape == {shape}"
        layout += f" and ({found}.dtype is {dtype} or {found}.dtype == {dtype})"
        self.guard(layout, f"the shape, dtype or device of {what}")
        if outside.written or not array.flags.c_contiguous:  # which decides if reshape is a view
            self.guard(f"{found}.strides == {self.name(array.strides)}", f"the layout of {what}")

    def grad_read(self, outside: Outside) -> None:
        expression = f"{self.tensors[id(outside.tensor)]}._grad"
        if outside.grad_read is None:
            self.guard(f"{expression} is None", "a .grad")
        elif outside.grad_read is not UNTOUCHED:
            self.tensor_at(expression, outside.grad_read, "a .grad")

    def separate(self, inputs: list[Outside]) -> None:
        """What the step changes must share no memory with anything else that it uses."""
        what = "which tensors share memory"
        moving = [self.passed[x.value] for x in inputs if x.value in self.passed]
        fixed = [x for x in inputs if x.value not in self.passed]
        changing = [self.passed[x.value] for x in inputs if x.changed and x.value in self.passed]
        if changing:
            owners = self.name({owner(x.array) for x in fixed})
            for a in changing:
                others = "".join(f"owner({b}), " for b in moving if b != a)
                self.guard(f"owner({a}) not in {owners} and owner({a}) not in ({others})", what)
        if changed := {owner(x.array) for x in fixed if x.changed}:
            for a in moving:
                its_owner = f"(id({a}) if {a}.base is None else owner({a}))"
                self.guard(f"{its_owner} not in {self.name(changed)}", what)

    def output(self, tensor: Tensor, value: Value) -> str:
        """Code for a tensor that the step made."""
        name = self.tensors[id(tensor)] = f"t{len(self.outputs)}"
        self.effects.append(f"{name} = wrap(out[{len(self.outputs)}])")
        self.outputs.append(value)
        return name

    def note_writes(self, written: list[Outside]) -> None:
        """Tell the engine of the writes."""
        arrays = "".join(f"{self.passed.get(x.value) or self.name(x.array)}, " for x in written)
        if arrays:
            site = self.name(call_site())
            self.effects.append(f"memory.note_write('a step under tl.jit', ({arrays}), {site})")

    def finish(self, run: Callable[..., list[Array]], order: list[Value], result: str) -> Any:
        """The finished function. `order` lists the program's inputs."""
        passed = ", ".join(self.passed[value] for value in order if value in self.passed)
        body = [f"out = run({passed})", *self.effects, f"return {result}"]
        source = TEMPLATE.format(
            guards="\n".join(f"        {line}" for line in self.checks),
            body="\n".join(f"    {line}" for line in body),
        )
        self.scope["run"] = run
        exec(compile(source, "<tl.jit guards>", "exec"), self.scope)
        return self.scope["replay"]

    def culprit(self, args: Any, kwargs: Any) -> str:
        """What the first failing guard is about."""
        variables = {"args": args, "kwargs": kwargs}
        for line, description in zip(self.checks, self.descriptions):
            try:
                exec(line.replace("return MISS", "raise ValueError"), self.scope, variables)
            except (AttributeError, LookupError, RuntimeError, ValueError):
                return description
        return "its state"


def is_tree(x: Any) -> bool:
    """Whether this is a container that arguments and results may be nested in."""
    return type(x) in (tuple, list, dict) or (isinstance(x, tuple) and hasattr(x, "_fields"))


def _is_name(key: str) -> bool:
    return key.isascii() and key.isidentifier() and not keyword.iskeyword(key)
