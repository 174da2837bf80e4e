"""Tells whether two traces would give the same replay. It is how the guards are tested."""

import difflib
import hashlib
import re
from typing import Any, NamedTuple

from ... import backend
from ..ir.program import Program
from ..targets.numpy.printer import Printer
from .planning import Plan


class AuditError(AssertionError):
    """The guards passed, and yet the step does something else than its replay would have."""


class Summary(NamedTuple):
    """A replay without its guards: where its inputs come from, its program and its effects."""

    lines: list[str]
    foreign: list[Any]  # what foreign code returned. Another shape makes a replay fail, not lie.

    @classmethod
    def of(cls, plan: Plan, text: Printer) -> "Summary":
        replay = plan.replay
        places = {x.value: replay.places[id(x.tensor)] for x in plan.inputs}
        inputs = [places.get(x) or replay.passed[x] for x in plan.program.inputs]
        wiring = [*inputs, *replay.effects, f"return {plan.returned}"]
        lines = [*text.source.splitlines(), *map(_digest, text.objects.values())]
        lines += [replay.spelled_out(line) for line in wiring]
        return cls(lines, cls.foreign_shapes(plan.program))

    @staticmethod
    def foreign_shapes(program: Program) -> list[Any]:
        return [(x.shape, x.dtype) for x in program.all_steps() if x.function is backend.opaque]

    def check(self, fresh: "Summary") -> None:
        """Raise unless a fresh trace agrees with this one."""
        if _nameless(self.lines) != _nameless(fresh.lines):
            changes = difflib.unified_diff(self.lines, fresh.lines, "replay", "step", lineterm="")
            raise AuditError("a replay would have been stale:\n" + "\n".join(changes))


def _digest(x: Any) -> str:
    """Identifies a large constant, a generator or a foreign function."""
    if backend.is_array(x):
        return f"{x.shape} {x.dtype} {hashlib.sha256(backend.to_host(x).tobytes()).hexdigest()}"
    return getattr(x, "__qualname__", None) or f"<{type(x).__name__} {id(x)}>"


def _nameless(lines: list[str]) -> str:
    """The lines with a number for each variable, since the names only follow the user's."""
    text = "\n".join(lines)
    signature = re.findall(r"^def \w+\(([^)]*)\)", text, re.MULTILINE)[0]
    names = dict.fromkeys(re.findall(r"\w+", signature) + re.findall(r"^ *(\w+) = ", text, re.M))
    numbers = {name: f"<{i}>" for i, name in enumerate(names)}
    return re.sub(r"(?<![.\w])\w+(?![\w=])", lambda match: numbers.get(match[0], match[0]), text)
