"""`check_op`: search for the smallest input on which an op breaks one of its promises."""

import dataclasses
import random
import re
from typing import Any

import numpy as np

from ..core.mode import enable_grad
from ..core.op import Op
from .differences import Tolerance
from .gradients import GradcheckError
from .properties import PROPERTIES, Case
from .sampling import arguments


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
    import hypothesis

    report, failures = Report(op), []
    limits = Tolerance(tolerance / 10, tolerance / 10, tolerance)

    def note(limit: str) -> None:
        if strict or op.built_in:
            raise GradcheckError(limit)
        report.notes[limit] = None

    def fails(args: tuple[Any, ...]) -> bool:
        case = Case(op, args, limits, note)
        for name, check in PROPERTIES.items():
            try:
                with enable_grad(), np.errstate(all="ignore"):
                    if check(case) is not False:
                        report.passed[name] = None
            except Exception as error:
                failures.append((name, error))
                return True
        report.examples += 1
        return False

    phases = [hypothesis.Phase.generate, hypothesis.Phase.shrink]
    settings = hypothesis.settings(
        max_examples=examples, phases=phases, database=None, deadline=None, derandomize=False
    )
    try:
        smallest = hypothesis.find(strategy, fails, settings=settings, random=random.Random(seed))
    except hypothesis.errors.NoSuchExample:
        return report
    name, error = failures[-1]  # Hypothesis ends by running the smallest one again
    ours = isinstance(error, GradcheckError)
    why = [str(error) if ours else f"{type(error).__name__}: {error}"]
    names = op.parameters + op.parameters[-1:] * len(smallest)
    given = [f"  {name} = {arg!r}" for name, arg in zip(names, smallest)]
    lines = [f"{op.name} fails on {name}", *why, *getattr(error, "__notes__", [])]
    message = "\n".join([*lines, "smallest failing input:", *given])
    message = re.sub(r" at .*hypothesis.core\.py:\d+ \(`.*?`\)", "", message)  # not the user's line
    raise GradcheckError(message) from None if ours else error
