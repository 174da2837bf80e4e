"""Notices dropout or batch statistics in a forward pass that is not trained on."""

import weakref
from dataclasses import dataclass
from typing import Any

from ...backend import trees
from ...core.mode import mode
from ...core.op import Op
from ...core.sites import Site, is_ours
from ...core.tensor import Tensor
from ..recorder import callers, line_at
from .findings import Finding
from .network import over_batch

TRAINING_OPS = {"dropout", "centre"}
MOST_MARKS = 20_000


@dataclass(eq=False)
class ModelCall:
    """A line that calls a model in training mode."""

    site: Site | None
    op: str
    late: bool  # whether training had begun: before that, it may only be finding a shape
    count: int = 0
    trains: bool = False  # whether a loss that came of it was given to backward()
    scored: bool = False  # whether it led to one number, or to a choice such as argmax


class Modes:
    """Marks what each such call computes, until its results are seen to be trained on."""

    def __init__(self) -> None:
        self.calls: dict[tuple[Any, bool], ModelCall] = {}
        self.marks: dict[Any, tuple[Any, set[ModelCall]]] = {}
        self.active = False  # whether a call is being followed

    def note(self, op: Op, args: tuple[Any, ...], result: Any, late: bool) -> None:
        """One of `TRAINING_OPS` has run. The line that counts entered the outermost `forward`."""
        if op.name == "centre" and not over_batch(args):
            return
        site = None
        for frame in callers():
            if frame.f_code.co_name == "forward":
                if (
                    op.name == "centre"
                    and getattr(frame.f_locals.get("self"), "running_mean", 0) is None
                ):
                    return  # it keeps no statistics, so it has no other mode
                site = None
            elif site is None and not is_ours(frame.f_code):
                site = frame.f_code, frame.f_lasti
        key = site and (id(site[0]), site[1]), mode.recording  # hashing code is slow
        call = self.calls.setdefault(key, ModelCall(site, op.name, late))
        if not call.trains:
            call.count += 1
            self.active = True
            self._mark(result, {call})

    def carry(self, args: tuple[Any, ...], result: Any) -> None:
        """What is computed from a marked tensor is marked."""
        if calls := {call for x in args if isinstance(x, Tensor) for call in self._calls_of(x)}:
            self._mark(result, calls)

    def trained_on(self, loss: Tensor) -> None:
        """backward() starts from this."""
        for call in self._calls_of(loss):
            call.trains = True
        self.active = False

    def _mark(self, result: Any, calls: set[ModelCall]) -> None:
        if len(self.marks) > MOST_MARKS:
            self.marks = dict(list(self.marks.items())[MOST_MARKS // 2 :])
        for x in trees.leaves(result):
            self.marks[_key(x)] = weakref.ref(x), calls | self._calls_of(x)
            if x.numel() == 1 or x.dtype.kind != "f":
                for call in calls:
                    call.scored = True

    def _calls_of(self, x: Tensor) -> set[ModelCall]:
        reference, calls = self.marks.get(_key(x), (None, set()))
        return calls if reference and (x._node or reference() is x) else set()

    def finding(self, trained: bool, contested: bool) -> Finding | None:
        """A GAN draws samples in training mode on purpose, so there only a score counts."""
        calls = [
            call
            for (_, recorded), call in self.calls.items()
            if not call.trains and (trained or not recorded)
            if call.scored or (call.late and not contested)
        ]
        if not calls:
            return None
        noise = "dropout" if calls[0].op == "dropout" else "normalisation by the batch's statistics"
        return Finding(
            "wrong-mode",
            "The model is evaluated in training mode.",
            f"From this line {noise} was on and no backward pass followed ({calls[0].count:,} "
            "in all). So the results are noisier, and usually worse, than the model's own.",
            "call model.eval() before it and model.train() after. F.dropout needs "
            "training=self.training.",
            calls[0].site and line_at(calls[0].site),
        )


def _key(x: Tensor) -> tuple[str, int]:
    """An in-place op hands its node on to another tensor, so the node is the surer mark."""
    return ("node", x._node.time) if x._node else ("tensor", id(x))
