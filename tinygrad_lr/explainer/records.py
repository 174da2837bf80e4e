"""What a story is made of: values, the steps of the backward pass, and each step's shares."""

from __future__ import annotations

import functools
import math
import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..backend import Shape
from ..core.op import Op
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
class Snapshot:
    """One tensor of the program. Its arrays are NumPy copies, which later writes cannot reach."""

    shape: Shape
    requires_grad: bool
    time: int
    op: str = ""  # empty for a leaf or a constant
    operation: Op | None = None  # that op itself. A detach is none
    line: Line | None = None
    inputs: dict[int, Any] = field(default_factory=dict)  # by position: a Snapshot or a number
    arguments: tuple[Any, ...] | None = None  # all of them, if the op can be run on them again
    part: int | None = None  # which output it is, if its op has several
    array: Any = None  # None if the graph did not keep it
    grad: Any = None  # None if no gradient arrived
    held: Any = None  # what its .grad held
    name: str = ""
    named: bool = False  # whether the program gave it that name
    scope: tuple[Any, ...] = ()  # the modules it is in, outermost first; in the end, their names
    cut: str = ""  # why no gradient passes: "detach", "no_grad" or "integer"
    uses: list[Share] = field(default_factory=list)

    @property
    def parents(self) -> list[Snapshot]:
        """The tensors that it was computed from."""
        return [x for x in self.inputs.values() if isinstance(x, Snapshot)]

    @property
    def is_leaf(self) -> bool:
        """Whether it wants a gradient and no op made it, as with a weight."""
        return self.requires_grad and not self.op

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def hint(self, name: str) -> str:
        """What its op has to say, such as its "advice" about a NaN."""
        return self.operation.hints.get(name, "") if self.operation else ""

    @property
    def before_hook(self) -> Any:
        """The gradient that arrived, if a hook then changed it."""
        if self.grad is None:
            return None
        arrived = self.uses[-1].total if self.uses else np.ones_like(self.grad)
        return None if np.array_equal(arrived, self.grad, equal_nan=True) else arrived

    @property
    def expression(self) -> str:
        """How it was computed, as in "w * x" or "qr(a)[0]"."""
        return self.call if self.part is None else f"{self.call}[{self.part}]"

    @property
    def call(self) -> str:
        """Its op, applied to the inputs."""
        terms = [
            x.name if isinstance(x, Snapshot) else rules.term(x)
            for _, x in sorted(self.inputs.items())
        ]
        if self.op in INFIX and len(terms) == 2:
            return f" {INFIX[self.op]} ".join(terms)
        shown = terms if len(terms) <= 4 else [*terms[:2], "...", terms[-1]]
        return f"{self.op}({', '.join(shown)})" if self.op else ""

    def __repr__(self) -> str:
        return f"<Snapshot {self.name}, shape {self.shape}>"


@dataclass(eq=False, repr=False)
class Share:
    """What one step sent to one of its inputs."""

    step: Step
    input: Snapshot
    rule: rules.Written
    raw: Any  # the rule's result
    summed_axes: Shape  # the axes of `raw` along which the input was broadcast
    grad: Any  # `raw`, summed over those
    before: Any  # the input's gradient from earlier steps, or None
    total: Any  # before + grad

    @property
    def saved(self) -> dict[str, Any]:
        """What the rule needed from the forward pass, by the rule's names."""
        return self.rule.saved

    @functools.cached_property
    def formula(self) -> str:
        """The rule as a formula, such as "grad * other"."""
        return self.rule.formula()

    @property
    def source(self) -> str | None:
        """The rule's source code, or None if Python does not have it."""
        return rules.source(self.rule.function)

    @property
    def labels(self) -> dict[str, str]:
        """The program's name for each tensor that the rule saved."""
        output, places = self.step.output, places_of(self.step.operation)
        by_place = output.inputs | {-1: output}
        by_array = {id(x.array): x for x in (*output.parents, *self.step.outputs)}
        arrays = {name: x for name, x in self.saved.items() if isinstance(x, np.ndarray)}
        found = {
            name: by_place.get(places[name]) if name in places else by_array.get(id(array))
            for name, array in arrays.items()
        }
        return {name: x.name for name, x in found.items() if isinstance(x, Snapshot) and x.name}

    @property
    def named(self) -> str:
        """The formula in the program's own names, such as "grad * x"."""
        plain = {name: x for name, x in self.saved.items() if isinstance(x, (int, float, tuple))}
        terms = {name: rules.term(x) for name, x in plain.items()}
        terms = {name: term for name, term in terms.items() if term != "..."}
        return rules.fill(self.formula, terms | self.labels | self._shapes)

    @property
    def worked(self) -> str | None:
        """The formula with numbers for names, such as "4 * 3", if all of them are scalars."""
        known = self.rule.arguments
        if self.raw.size != 1 or any(getattr(x, "size", 1) != 1 for x in known.values()):
            return None
        return rules.fill(
            self.formula, {name: rules.term(x) for name, x in known.items()} | self._shapes
        )

    @property
    def _shapes(self) -> dict[str, str]:
        arrays = {name: x for name, x in self.rule.arguments.items() if hasattr(x, "shape")}
        return {f"{name}.shape": str(x.shape) for name, x in arrays.items()}

    def __repr__(self) -> str:
        return f"<Share for {self.input.name}: {self.named}>"


@dataclass(eq=False, repr=False)
class Step:
    """The engine's visit to one op: `grad` came in, and a share went out to each input."""

    number: int
    operation: Op
    outputs: list[Snapshot]  # those that got a gradient. Most ops have one
    shares: list[Share] = field(default_factory=list)

    @property
    def output(self) -> Snapshot:
        """The value that it made, or the first of them."""
        return self.outputs[0]

    @property
    def grad(self) -> Any:
        """The gradient that came in for that value."""
        return self.output.grad

    @property
    def title(self) -> str:
        """As in "h = w * x" or "q, r = qr(a)"."""
        made = self.output.call if self.outputs[1:] else self.output.expression
        return f"{', '.join(x.name for x in self.outputs)} = {made}"

    @property
    def op(self) -> str:
        """The op's name."""
        return self.operation.name

    @property
    def line(self) -> Line | None:
        """Where the program called it."""
        return self.output.line

    def __repr__(self) -> str:
        return f"<Step {self.number}: {self.title}>"


def places_of(op: Op) -> dict[str, int]:
    """The position of each argument that has a name of its own. The output is at -1."""
    return {name: i for i, name in enumerate(op.parameters[: op.variadic])} | {"out": -1}
