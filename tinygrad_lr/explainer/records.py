"""What a story is made of: values, the steps of the backward pass, and each step's shares."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..backend import Shape
from ..core.op import Op
from ..core.rules import Rule
from . import rules

INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**", "matmul": "@"}
INFIX |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


class Line(NamedTuple):
    """A line of the user's program."""

    file: str
    number: int
    text: str

    @property
    def place(self) -> str:
        """As in "train.py:12"."""
        return f"{os.path.basename(self.file)}:{self.number}"


@dataclass(eq=False, repr=False)
class Value:
    """One tensor of the program. Its arrays are NumPy copies, which later writes cannot reach."""

    shape: Shape
    requires_grad: bool
    time: int
    op: str = ""  # empty for a leaf or a constant
    advice: str = ""  # what that op says to do about a NaN or an infinity
    line: Line | None = None
    inputs: dict[int, Any] = field(default_factory=dict)  # by position: a Value or a number
    array: Any = None  # None if the graph did not keep it
    grad: Any = None  # None if no gradient arrived
    name: str = ""
    named: bool = False  # whether the program gave it that name
    scope: tuple[Any, ...] = ()  # the modules it is in, outermost first; in the end, their names
    cut: str = ""  # why no gradient passes: "detach", "no_grad" or "integer"
    uses: list[Share] = field(default_factory=list)

    @property
    def parents(self) -> list[Value]:
        """The tensors that it was computed from."""
        return [x for x in self.inputs.values() if isinstance(x, Value)]

    @property
    def before_hook(self) -> Any:
        """The gradient that arrived, if a hook then changed it."""
        if self.grad is None:
            return None
        arrived = self.uses[-1].total if self.uses else np.ones_like(self.grad)
        return None if np.array_equal(arrived, self.grad, equal_nan=True) else arrived

    @property
    def expression(self) -> str:
        """How it was computed, as in "w * x"."""
        terms = [
            x.name if isinstance(x, Value) else rules.term(x)
            for _, x in sorted(self.inputs.items())
        ]
        if self.op in INFIX and len(terms) == 2:
            return f" {INFIX[self.op]} ".join(terms)
        shown = terms if len(terms) <= 4 else [*terms[:2], "...", terms[-1]]
        return f"{self.op}({', '.join(shown)})" if self.op else ""

    def __repr__(self) -> str:
        return f"<Value {self.name}, shape {self.shape}>"


@dataclass(eq=False, repr=False)
class Share:
    """What one step sent to one of its inputs."""

    step: Step
    input: Value
    rule: Rule
    saved: dict[str, Any]  # what the rule needed from the forward pass, by the rule's names
    raw: Any  # the rule's result
    summed_axes: Shape  # the axes of `raw` along which the input was broadcast
    grad: Any  # `raw`, summed over those
    before: Any  # the input's gradient from earlier steps, or None
    total: Any  # before + grad

    @property
    def arguments(self) -> dict[str, Any]:
        """All that the rule was called with, by name."""
        return {rules.grad_name(self.rule): self.step.grad} | self.saved

    @functools.cached_property
    def formula(self) -> str:
        """The rule as a formula, such as "grad * other"."""
        return rules.formula(self.rule, self.arguments)

    @property
    def source(self) -> str | None:
        """The rule's source code, or None if Python does not have it."""
        return rules.source(self.rule.function)

    @property
    def labels(self) -> dict[str, str]:
        """The program's name for each tensor that the rule saved."""
        known = self.step.output.inputs | {-1: self.step.output}
        places = places_of(self.step.operation)
        found = {name: known.get(places[name]) for name in self.rule.needs if name in places}
        return {name: x.name for name, x in found.items() if isinstance(x, Value)}

    @property
    def named(self) -> str:
        """The formula in the program's own names, such as "grad * x"."""
        plain = {name: x for name, x in self.saved.items() if isinstance(x, (int, float, tuple))}
        terms = {name: rules.term(x) for name, x in plain.items()}
        return rules.fill(self.formula, terms | self.labels | self._shapes)

    @property
    def worked(self) -> str | None:
        """The formula with numbers for names, such as "4 * 3", if all of them are scalars."""
        known = self.arguments
        if self.raw.size != 1 or any(getattr(x, "size", 1) != 1 for x in known.values()):
            return None
        return rules.fill(
            self.formula, {name: rules.term(x) for name, x in known.items()} | self._shapes
        )

    @property
    def _shapes(self) -> dict[str, str]:
        arrays = {name: x for name, x in self.arguments.items() if hasattr(x, "shape")}
        return {f"{name}.shape": str(x.shape) for name, x in arrays.items()}

    def __repr__(self) -> str:
        return f"<Share for {self.input.name}: {self.named}>"


@dataclass(eq=False, repr=False)
class Step:
    """The engine's visit to one op: `grad` came in, and a share went out to each input."""

    number: int
    operation: Op
    output: Value
    grad: Any
    shares: list[Share] = field(default_factory=list)

    @property
    def op(self) -> str:
        """The op's name."""
        return self.operation.name

    @property
    def line(self) -> Line | None:
        """Where the program called it."""
        return self.output.line

    def __repr__(self) -> str:
        return f"<Step {self.number}: {self.output.name} = {self.output.expression}>"


def places_of(op: Op) -> dict[str, int]:
    """The position of each argument that has a name of its own. The output is at -1."""
    return {name: i for i, name in enumerate(op.parameters[: op.variadic])} | {"out": -1}
