"""`step.scan`: a step on each row of its arguments, with no return to Python between the rows.

Turns begin as ordinary calls. If two in a row fit the same replay, so will all that follow, as
nothing but the step runs in between. The second then makes all of them, and the replay's effects
are applied once. The first has shown where each array comes from: a row, an output of the turn
before, or the same place every time.
"""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend import Array
from ..backend.trees import leaves, tree_map
from ..core.tensor import Tensor, wrap
from ..ops.creation import tensor
from ..ops.joining import cat, stack

PAUSE_AFTER = 0.02  # seconds; Python then sees to Ctrl-C and to other threads


def scan(call: Callable[..., Any], sequences: tuple[Any, ...]) -> Any:
    """`call(rows, watch)` is the step. A replay of it has `watch(run, *arrays)` run its program."""
    lengths = [len(x) for x in sequences]
    if len(set(lengths)) != 1 or 0 in lengths:
        raise ValueError(
            "scan calls the step on each row of its arguments, so they need one length of at "
            f"least 1, not {lengths}: pass what is the same for every row by keyword"
        )
    results: list[Any] = []
    turn, done = None, 0
    while done < lengths[0]:
        turn = Turn(sequences, done, turn)
        turn.result = call(turn.rows, turn.watch)
        if turn.interruption:
            raise turn.interruption
        if turn.count > 1:
            results[-1] = turn.stacked  # which begins with the turn before
        else:
            results.append(turn.result)
        turn.before, done = None, done + turn.count
    return tree_map(_joined, *results)


@dataclass
class Block:
    """Results that are stacked already."""

    rows: Array


class Turn:
    """One call of the step, which stands for `count` rows."""

    def __init__(self, sequences: tuple[Any, ...], start: int, before: "Turn | None") -> None:
        self.sequences, self.start, self.before = sequences, start, before
        self.rows, self.count = tuple(x[start] for x in sequences), 1
        self.run: Any = None  # the program, if it ran for this row alone
        self.result: Any = None
        self.stacked: Any = None
        self.interruption: BaseException | None = None

    def watch(self, run: Any, *passed: Any) -> list[Array]:
        before = self.before
        if before and before.run is run and hasattr(run, "repeat"):
            origins = self._origins(before, passed)
            if origins is not None and (out := self._hurry(before, origins, passed)) is not None:
                return out
        began, self.out = time.perf_counter(), run(*passed)
        self.run, self.passed, self.seconds = run, passed, time.perf_counter() - began
        self.kinds = [(x.shape, x.dtype) for x in self.out]  # the replay may yet transpose them
        return self.out

    def _origins(self, before: "Turn", passed: tuple[Any, ...]) -> list[Any] | None:
        """Where each passed array comes from, or None if the next turns need Python."""
        made = {id(x): ("output", i) for i, x in enumerate(before.out) if x.flags.c_contiguous}
        known = made | {id(_array(x)): ("row", i) for i, x in enumerate(self.rows)}
        origins = [
            ("same", i) if x is old or (type(x) is float and x == old) else known.get(id(x))
            for i, (x, old) in enumerate(zip(passed, before.passed))
        ]
        unclear = (
            None in origins
            or any(x is not None and id(_array(x)) not in made for x in leaves(before.result))
            or any(type(x) is np.bool_ for x in (*passed, *before.out))  # there are only two
            or any(_needs_guards(x, ("row", i) in origins) for i, x in enumerate(self.sequences))
        )
        return None if unclear else origins

    def _hurry(self, before: "Turn", origins: list[Any], passed: Any) -> list[Array] | None:
        """Make this turn and the rest, up to one that raises. Gives the outputs of the last."""
        rows = [_array(x)[self.start :] for x in self.sequences]
        count, slots = len(rows[0]), {id(x): i for i, x in enumerate(before.out)}
        returned = tree_map(lambda x: slots.get(id(_array(x))), before.result)
        earlier = {i: before.out[i] for i in leaves(returned) if i is not None}
        before.out = []  # it holds a set of gradients
        # An output's history begins with the turn before. Unless it is returned, two rows will do.
        histories = [
            np.empty((count + 1 if i in earlier else 2, *shape), dtype)
            for i, (shape, dtype) in enumerate(before.kinds)
        ]
        for i, x in earlier.items():
            histories[i][0] = x
        tracks = [_track(origin, x, rows, histories) for origin, x in zip(origins, passed)]
        tracks += [x[::-1] if len(x) == 2 else x[1:] for x in histories]
        done = np.zeros((), np.int64)
        try:
            before.run.repeat(tracks, done, count, int(PAUSE_AFTER / before.seconds) + 1)
        except BaseException as error:  # Ctrl-C waits for the effects of the finished turns
            if not done:
                raise
            self.interruption = error
        if not done:
            return None
        self.count = last = int(done)
        blocks = {i: Block(histories[i][: last + 1]) for i in earlier}
        self.stacked = tree_map(blocks.get, returned)
        return [x[last % len(x), ...] for x in histories]


def _track(origin: tuple[str, int], first: Any, rows: list[Array], histories: list[Array]) -> Array:
    """What a passed array is on each turn, given what it is on the first."""
    kind, i = origin
    if kind == "same":
        return np.asarray(first, order="C")[None]
    if kind == "row":
        return rows[i] if first.flags.c_contiguous else np.ascontiguousarray(rows[i])
    histories[i][0] = first
    return histories[i]


def _needs_guards(sequence: Any, is_passed: bool) -> bool:
    """Whether its rows may differ in what guards look at, as a list's items or numbers do."""
    return not (isinstance(sequence, Tensor) or (type(sequence) is np.ndarray and is_passed))


def _array(x: Any) -> Any:
    return x._array if isinstance(x, Tensor) else x


def _joined(*results: Any) -> Any:
    """One leaf of each turn's result, as a tensor with a row for each if they can be one."""
    if len(results) == 1 and isinstance(results[0], Block):
        return wrap(results[0].rows.copy())  # the step may have kept the last row
    if all(isinstance(x, (Tensor, Block)) for x in results):
        blocks = []
        for is_block, group in itertools.groupby(results, lambda x: isinstance(x, Block)):
            run = list(group)
            blocks += [wrap(x.rows) for x in run] if is_block else [stack(run)]
        return cat(blocks)
    if all(isinstance(x, (int, float)) for x in results):
        return tensor(results)
    return None if all(x is None for x in results) else list(results)
