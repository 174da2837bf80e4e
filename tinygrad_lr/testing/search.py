"""`check_op`: search for the smallest input on which an op breaks one of its promises."""

import dataclasses
import random
import re
from typing import Any

import numpy as np

from ..core.op import Op
from ..ops.grad_modes import enable_grad
from .differences import Tolerance
from .gradients import GradcheckError
from .properties import PROPERTIES, Case
from .sampling import arguments, parameter_at


@dataclasses.dataclass
class Report:
    """What `check_op` found to hold, and the limits that it noticed."""

    op: Op
    examples: int = 0
    passed: dict[str, None] = dataclasses.field(default_factory=dict)
    notes: dict[str, None] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        head = f"{self.op.name} passed on {self.examples} inputs: {', '.join(self.passed)}"
        return "\nnote: ".join([head, *self.notes])


def check_op(
    op: Op,
    /,
    *,
    examples: int = 50,
    seed: int = 0,
    tolerance: float = 1e-5,
    strict: bool = False,
    **hints: Any,
) -> Report:
    """Test an op on many inputs. Raises AssertionError with the smallest one that fails.

    The hints say what inputs are valid: see `arguments`. `tolerance` is relative; raise it for a
    forward that is itself approximate. Code outside the NumPy subset passes with a note in the
    report, unless `strict` is on, as it always is for a built-in op.
    """
    strategy = arguments(op, **hints)
    step = tolerance / 10
    search = Search(op, strict or op.built_in, Tolerance(eps=step, atol=step, rtol=tolerance))
    search.run(strategy, examples, seed)
    if 1e-14 < search.steepest < 1e-3:  # any rule would pass: look again, on the op's own scale
        search.tolerance = Tolerance(eps=step, atol=step * search.steepest, rtol=tolerance)
        search.run(strategy, examples, seed + 1)
    return search.report


class Search:
    """Tries every property on each input that Hypothesis offers."""

    def __init__(self, op: Op, strict: bool, tolerance: Tolerance) -> None:
        self.op, self.strict, self.tolerance = op, strict, tolerance
        self.report = Report(op)
        self.steepest = 0.0  # the largest element of any gradient so far

    def note(self, limit: str) -> None:
        """Put a limit of the op in the report, or fail on it if strict."""
        if self.strict:
            raise GradcheckError(limit)
        self.report.notes[limit] = None

    def fails(self, args: tuple[Any, ...]) -> bool:
        """Whether the op breaks a promise on `args`. If so, `failure` says which and how."""
        case = Case(self.op, args, self.tolerance, self.note)
        for name, check in PROPERTIES.items():
            try:
                with enable_grad(), np.errstate(all="ignore"):
                    if check(case) is not False:
                        self.report.passed[name] = None
            except Exception as error:
                self.failure = name, error
                return True
        self.report.examples += 1
        self.steepest = max(self.steepest, case.steepest)
        return False

    def run(self, strategy: Any, examples: int, seed: int) -> None:
        """Raise if any of `examples` inputs fails, with the smallest such input."""
        from hypothesis import Phase, errors, find, settings

        phases = [Phase.generate, Phase.shrink]
        how = settings(max_examples=examples, phases=phases, deadline=None, database=None)
        try:
            smallest = find(strategy, self.fails, settings=how, random=random.Random(seed))
        except errors.NoSuchExample:
            return
        name, error = self.failure  # Hypothesis ends by running the smallest input again
        ours = isinstance(error, GradcheckError)
        why = str(error) if ours else f"{type(error).__name__}: {error}"
        lines = [f"{self.op.name} fails on {name}", why, *getattr(error, "__notes__", [])]
        lines.append("smallest failing input:")
        lines += [f"  {parameter_at(self.op, i)} = {x!r}" for i, x in enumerate(smallest)]
        # The engine names the line that called the op, which here is not the user's.
        message = re.sub(r" at .*hypothesis.core\.py:\d+ \(`.*?`\)", "", "\n".join(lines))
        raise GradcheckError(message) from (None if ours else error)
