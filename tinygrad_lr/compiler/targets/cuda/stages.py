"""Packs kernels into few launches, as a launch costs the host more than a small kernel the GPU.

Kernels that do not depend on each other share a launch, each on blocks of its own. Those that do
may form a chain, if each block needs only its own results, such as a few rows of a softmax. There
is a barrier between the kernels of a chain. Nothing else orders the threads of a launch.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...kernels.fusion import Kernel, drop_fills, fuse, parameters, written
from ...kernels.repeats import Repeat
from ...kernels.statements import Buffer, Call, Statement
from ...kernels.target import Target
from .grids import TURNS, Grid, blocks_for, grids

LONGEST_CHAIN = 12  # kernels, of which each waits for the one before
MOST_BUFFERS = 500  # the arguments of a launch must fit in 4 KB


@dataclass(eq=False)
class Launch:
    """Some chains of kernels, each with its number of blocks."""

    chains: dict[tuple[Grid, ...], int] = field(default_factory=dict)
    buffers: dict[Buffer, None] = field(default_factory=dict)

    def add(self, grid: Grid, needs: set[Grid]) -> bool:
        """Take in a kernel that has to run after `needs`, if that is possible."""
        before = [chain for chain in self.chains if needs.intersection(chain)]
        chain = [*(x for chain in before for x in chain), grid]
        buffers = self.buffers | dict.fromkeys(parameters(grid.kernel))
        full = self.chains and len(buffers) > MOST_BUFFERS
        if full or len(chain) > LONGEST_CHAIN or not (blocks := blocks_for(chain)):
            return False
        others = {x: count for x, count in self.chains.items() if x not in before}
        self.chains, self.buffers = others | {tuple(chain): blocks}, buffers
        return True


@dataclass(eq=False)
class Wait:
    """The host looks at the flags of all the checks at once, and makes the calls that raise."""

    checks: list[Call]


Stage = Launch | Wait | Statement


def buffers_of(stage: Stage) -> list[Buffer]:
    """The memory that has to stay in place while a stage runs."""
    if isinstance(stage, Launch):
        return list(stage.buffers)
    if isinstance(stage, Wait):
        return [buffer for check in stage.checks for buffer in buffers_of(check)]
    inner = (
        [x for part in stage.body for x in buffers_of(part)] if isinstance(stage, Repeat) else []
    )
    return [view.buffer.memory for view in (*stage.sources, stage.target)] + inner


class Schedule:
    """Fills `stages`. A kernel goes into the first launch that may have it."""

    def __init__(self, statements: list[Statement], target: Target) -> None:
        self.stages: list[Stage] = []
        self.position: dict[Any, int] = {}  # of each task's stage
        self.users: dict[Buffer, list[Any]] = defaultdict(list)
        self.writers: dict[Buffer, list[Any]] = defaultdict(list)
        self.safe = 0  # before this stage something may still raise, so no input is written
        checks, checked = [], 0
        for task in drop_fills(fuse(statements, target)):
            if isinstance(task, Kernel):
                for grid in grids(task):
                    self._add_kernel(grid)
            elif isinstance(task, Call) and task.only_if:
                checks.append(task)
                needs = [x for buffer in buffers_of(task) for x in self.writers[buffer]]
                checked = max(checked, self._last(needs) + 1)
                self.safe = max(self.safe, checked)
            else:
                self._add_statement(task, target)
        if checks:
            self.stages.insert(checked, Wait(checks))

    def _last(self, tasks: Any) -> int:
        return max((self.position[task] for task in tasks), default=-1)

    def _note(self, task: Any, position: int, used: Any, changed: Any) -> None:
        self.position[task] = position
        for buffer in used:
            self.users[buffer].append(task)
        for buffer in changed:
            self.writers[buffer].append(task)

    def _add_statement(self, task: Statement, target: Target) -> None:
        changed = [task.target.buffer.memory]
        if isinstance(task, Repeat):
            task.body = Schedule(task.body, target).stages
            changed = [view.buffer.memory for view in task.rows.values()]
        self._note(task, len(self.stages), buffers_of(task), changed)
        self.stages.append(task)
        if isinstance(task, (Call, Repeat)):
            self.safe = len(self.stages)

    def _add_kernel(self, grid: Grid) -> None:
        used, changed = parameters(grid.kernel), written(grid.kernel)
        needs = {x for buffer in set(used) - changed for x in self.writers[buffer]}
        needs |= {
            x for buffer in changed for x in self.users[buffer] if not _apart(x, grid, buffer)
        }
        overwrites = any(member.target.buffer.home for member in grid.kernel.members)
        first = max(self._last(needs), self.safe if overwrites else 0)
        positions = range(first, len(self.stages))
        # A large kernel that needs nothing, such as a fill, would only hold memory if it ran early.
        for position in positions if needs or grid.blocks <= TURNS else reversed(positions):
            if isinstance(launch := self.stages[position], Launch) and launch.add(grid, needs):
                break
        else:
            position, launch = len(self.stages), Launch()
            launch.add(grid, needs)
            self.stages.append(launch)
        self._note(grid, position, used, changed)


def _apart(earlier: Any, grid: Grid, buffer: Buffer) -> bool:
    """Whether two kernels only write to separate elements of `buffer`, as in a concatenation."""
    if not isinstance(earlier, Grid):
        return False
    first, second = (x.kernel.members[-1].loop for x in (earlier, grid))
    plain = all(x.target.buffer is buffer and not x.combine for x in (first, second))
    return plain and not np.shares_memory(first.target.array, second.target.array)
