"""`watch`, and the run that it returns."""

import collections
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from ...core.tensor import Tensor
from ...nn import Module
from ...utils.files import replacing
from .. import page
from ..account import wrap
from ..names import search, tensors_in
from . import wiring
from .findings import Finding
from .network import Network
from .objective import Objective
from .observer import Observer
from .training import Checks, non_finite


def watch(*models: Module) -> "TrainingRun":
    """Watch the training inside a `with` block, to say what is wrong with it. Nothing changes.

    The loss and the optimizer are found by themselves. Without `models`, so are the parameters.
    """
    for model in models:
        if not isinstance(model, Module):
            raise TypeError(
                f"watch takes modules, and got a {type(model).__name__}. It finds the optimizer "
                "and plain tensors by itself: write tl.watch(model), or just tl.watch()"
            )
    return TrainingRun(list(models))


class TrainingRun:
    """A training run. Print it, read its `findings`, or `save` it as a page."""

    def __init__(self, models: list[Module]) -> None:
        self._models, self._observer = models, Observer()
        self._names: dict[Tensor, str] = {}
        self._final: list[Finding] | None = None
        self._ended = False

    def __enter__(self) -> Self:
        self._observer.__enter__().read_variables()
        self._final, self._ended = None, False
        return self

    def __exit__(self, *error: object) -> None:
        self._observer.__exit__()
        self._observer.ledger.settle(self._models)
        self._ended = True

    @property
    def findings(self) -> list[Finding]:
        """What is wrong: the likeliest root cause first, and its symptoms after it."""
        if self._final is not None:
            return self._final
        if not self._ended:
            self._observer.ledger.settle(self._models)
        by_kind: dict[str, Finding] = {}
        with np.errstate(all="ignore"):
            for finding in filter(None, self._look()):
                by_kind.setdefault(finding.kind, finding)
        self._final = list(by_kind.values()) if self._ended else None
        return list(by_kind.values())

    def _look(self) -> Iterator[Finding | None]:
        """Every check, with causes before what they cause."""
        observer, ledger = self._observer, self._observer.ledger
        objectives = observer.objectives
        faults = [
            ledger.not_updated(self._name),
            ledger.no_gradient(self._name, objectives),
            ledger.not_cleared(self._name),
        ]
        networks = [x for objective in objectives for x in objective.networks]
        for check in wiring.CHECKS:
            faults.append(next(filter(None, map(check, networks)), None))
        yield from faults
        contested = {x for x in objectives if any(map(x.contests, objectives))}
        for objective in objectives:
            if objective.spoiled:
                objective.spoiled.named(self._roots())
            if objective.samples:
                checks = Checks(objective, self._layer_name, objective in contested)
                yield from checks.findings(any(faults), observer.warming_up)
            else:
                yield non_finite(objective)
        yield observer.modes.finding(bool(objectives), bool(contested))

    def _name(self, parameter: Tensor) -> str:
        """The program's name for a parameter, such as "model.fc1.weight"."""
        if parameter not in self._names:
            found = [*search(self._roots()), *(("model", model) for model in self._models)]
            # The name that a whole model has for it is better than a part's, or a loop variable.
            found.sort(key=lambda x: -len(list(x[1].modules())) if isinstance(x[1], Module) else 0)
            for name, tensor in tensors_in(found):
                self._names.setdefault(tensor, name)
        return self._names.setdefault(parameter, f"a parameter of shape {parameter.shape}")

    def _layer_name(self, parameter: Tensor) -> str:
        return self._name(parameter).removesuffix(".weight").removesuffix(".bias")

    def _roots(self) -> list[tuple[str, Any]]:
        return [(name, x) for (name, _), x in self._observer.variables.items()]

    def __str__(self) -> str:
        lines = [self._title()]
        for number, finding in enumerate(self.findings, 1):
            lines += ["", f"{number}. {finding.summary} [{finding.kind}]", *finding.details]
        return wrap([*lines, "", *self._notes()]).rstrip()

    def __repr__(self) -> str:
        return f"<TrainingRun: {self._title()} Print it to read it>"

    def _title(self) -> str:
        count = len(self.findings)
        found = {0: "Nothing was found", 1: "1 finding"}.get(count, f"{count} findings")
        order = ", the likeliest cause first" * (count > 1)
        return f"{found} in {self._observer.passes:,} backward passes{order}."

    def _notes(self) -> list[str]:
        notes = [
            f"The loss at {x.line.place} went from {x.losses[0][1]:.4g} to "
            f"{x.loss_during(0.9, 1):.4g} in {x.steps:,} steps."
            + " Its layers could not be followed, as under vmap."
            * (not x.samples and not x.spoiled)
            for x in self._observer.objectives
        ]
        return notes or ["No backward() ran inside the with block, so there was little to check."]

    def html(self) -> str:
        """The page, as one file that needs nothing else."""
        objectives = self._observer.objectives
        networks = [x for objective in objectives for x in objective.networks]
        stories = [{"step": x.step, "page": x.named(self._roots()).html()} for x in networks]
        findings = [
            {"kind": x.kind, "summary": x.summary, "lines": x.details, "step": x.step}
            | {"story": x.network and networks.index(x.network), "focus": x.focus and x.focus.name}
            for x in self.findings
        ]
        data = {
            "title": self._title(),
            "notes": self._notes(),
            "findings": findings,
            "objectives": [self._curves(objective, networks) for objective in objectives],
            "stories": stories,
        }
        return page.render("run.html", data)

    def _curves(self, objective: Objective, networks: list[Network]) -> dict[str, Any]:
        layers: dict[str, dict[str, list[Any]]] = collections.defaultdict(dict)
        for measure in ("gradient", "activation", "update"):
            for sample in objective.samples:
                sizes = getattr(sample, measure)
                # A layer goes by its weight, which is met before its bias.
                named = {self._layer_name(x): sizes[x] for x in reversed(sizes)}
                for name in reversed(named):
                    layers[name].setdefault(measure, []).append(_point(sample.step, named[name]))
        return {
            "title": f"{objective.line.place}: {objective.line.text}",
            "range": [0, objective.steps - 1],
            "losses": [_point(*point) for point in objective.losses],
            "layers": [{"name": name, **curves} for name, curves in layers.items()],
            "stories": [networks.index(x) for x in objective.networks],
        }

    def save(self, path: str | Path) -> None:
        """Write the page to a file whose name ends in .html."""
        check_name(path)
        with replacing(path) as draft:
            draft.write_text(self.html(), encoding="utf-8")

    def _repr_html_(self) -> str:
        return page.inline(self.html(), "A training run")


def check_name(path: str | Path) -> None:
    """Refuse a name that is not a page's, such as that of the script to watch."""
    if Path(path).suffix.lower() != ".html":
        raise ValueError(f"a run is saved as a page, so '{path}' must end in .html")


def _point(step: int, value: float) -> tuple[int, float | None]:
    return step, float(f"{value:.4g}") if math.isfinite(value) else None
