"""`check_op`: search for the smallest input on which an op breaks one of its promises."""

import dataclasses
import functools
import random
import re
from typing import Any

import numpy as np

from ..backend import to_host
from ..core.op import Op
from ..ops.grad_modes import enable_grad
from .checker import GradcheckError
from .differences import Tolerance
from .properties import PROPERTIES, Case
from .ranges import Range, constants, ranges
from .sampling import arguments, domains_of, parameter_at, sampler_of


@dataclasses.dataclass
class Report:
    """What `check_op` found to hold, and the limits that it noticed."""

    op: Op
    examples: int = 0
    passed: dict[str, None] = dataclasses.field(default_factory=dict)
    notes: dict[str, None] = dataclasses.field(default_factory=dict)
    ranges: dict[str, Range] = dataclasses.field(default_factory=dict)  # that each input took

    def __repr__(self) -> str:
        head = f"{self.op.name} passed on {self.examples} inputs: {', '.join(self.passed)}"
        tried = [
            f"{name} from {low:.3g} to {high:.3g}" for name, (low, high) in self.ranges.items()
        ]
        head += f"\ngradients were checked for {', '.join(tried)}" if tried else ""
        return "\nnote: ".join([head, *self.notes])

    def include(self, case: Case) -> None:
        """Widen `ranges` to the values of a case that has passed."""
        for i in case.variables:
            values, name = to_host(case.args[i]), case.names[i]
            low, high = self.ranges.get(name, (np.inf, -np.inf))
            self.ranges[name] = float(values.min(initial=low)), float(values.max(initial=high))


def check_op(
    op: Op,
    /,
    *,
    examples: int = 50,
    seed: int = 0,
    tolerance: float = 1e-5,
    strict: bool = False,
    own_sums: bool = False,
    **hints: Any,
) -> Report:
    """Test an op on many inputs. Raises AssertionError with the smallest one that fails.

    The hints say what inputs are valid: see `arguments`. `tolerance` is relative; raise it for a
    forward that is itself approximate. Code outside the NumPy subset passes with a note in the
    report, unless `strict` is on, as it always is for a built-in op. With `own_sums`, a rule
    fails if it leaves the sum over broadcast axes to the engine.
    """
    strategy = arguments(op, **hints)
    step = tolerance / 10
    search = Search(op, strict or op.built_in, Tolerance(eps=step, atol=step, rtol=tolerance))
    search.properties |= {"the rules' own sums": Case.own_sums} if own_sums else {}
    search.run(strategy, examples, seed)
    if 1e-14 < search.steepest < 1e-3:  # any rule would pass: look again, on the op's own scale
        search.tolerance = Tolerance(eps=step, atol=step * search.steepest, rtol=tolerance)
        search.run(strategy, examples, seed + 1)
    search.widely(hints, seed)
    return search.report


class Search:
    """Tries every property on each input that Hypothesis offers."""

    failure: tuple[str, Exception]  # the promise that the latest failing input broke, and how

    def __init__(self, op: Op, strict: bool, tolerance: Tolerance) -> None:
        self.op, self.strict, self.tolerance = op, strict, tolerance
        self.report, self.properties = Report(op), dict(PROPERTIES)
        self.steepest = 0.0  # the largest element of any gradient so far

    def note(self, limit: str) -> None:
        """Put a limit of the op in the report, or fail on it if strict."""
        if self.strict:
            raise GradcheckError(limit)
        self.report.notes[limit] = None

    def fails(self, args: tuple[Any, ...]) -> bool:
        """Whether the op breaks a promise on `args`. If so, `failure` says which and how."""
        case = Case(self.op, args, self.tolerance, self.note)
        for name, check in self.properties.items():
            try:
                with enable_grad(), np.errstate(all="ignore"):
                    if check(case) is not False:
                        self.report.passed[name] = None
            except Exception as error:
                self.failure = name, error
                return True
        self.report.examples += 1
        self.report.include(case)
        self.steepest = max(self.steepest, case.steepest)
        return False

    def widely(self, hints: dict[str, Any], seed: int) -> None:
        """Check the first order again, with each input in turn in other ranges."""
        known = self.op.hints | hints
        if "args" in known or sampler_of(self.op, hints):
            return
        domains, sizes = domains_of(self.op, known), constants(self.op, known)
        for name in {
            rule.input: None for rule in self.op.rules.values() if rule.input not in known
        }:
            for low, high in ranges(sizes, domains.get(name)):
                strategy = arguments(self.op, **hints | {"domain": domains | {name: (low, high)}})
                self.run(strategy, 3, seed, functools.partial(self.fails_in_range, high - low))

    def fails_in_range(self, width: float, args: tuple[Any, ...]) -> bool:
        """Whether a rule is wrong on `args`, which the op may not be able to take at all."""
        case = Case(self.op, args, self.tolerance._replace(eps=width * 1e-6), lambda note: None)
        try:
            with enable_grad(), np.errstate(all="ignore"):
                case.forward()
                if failure := case.surely_wrong(width):
                    self.failure = "first order", failure
                    return True
        except Exception:
            return False
        self.report.include(case)
        return False

    def run(self, strategy: Any, examples: int, seed: int, fails: Any = None) -> None:
        """Raise if any of `examples` inputs fails, with the smallest such input."""
        from hypothesis import Phase, errors, find, settings

        phases = [Phase.generate, Phase.shrink]
        how = settings(max_examples=examples, phases=phases, deadline=None, database=None)
        try:
            smallest = find(strategy, fails or self.fails, settings=how, random=random.Random(seed))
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
