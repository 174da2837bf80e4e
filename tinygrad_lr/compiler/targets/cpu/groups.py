"""Groups kernels that can run together part by part: the unit of work for a thread.

Where kernels meet in a reduction or a product, fusion has to stop. But a row's softmax needs only
that row, and its activation only that row of the product. So a thread takes a few rows through all
the kernels of a group while they are in its cache, and waits for no other thread in between.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

from ...kernels.fusion import Kernel, parameters, written
from ...kernels.statements import Buffer
from .cuts import Cut, cuts, work
from .tiles import CACHED

WORTH_THREADS, WORTH_SHARING, WORTH_A_PART = 80_000, 24_000, 12_000  # cycles
NEARBY = 4  # groups that a kernel may be moved past, which keeps its sources alive for longer
LARGEST = 32  # kernels in a group

Seen = dict[Buffer, set[tuple[int | None, bool]]]  # each use's period, and whether it writes


class Group:
    """Kernels in order, each with a cut. Part p of one needs only part p of those before it."""

    def __init__(self, threads: int, kernels: list[Kernel], chosen: list[Cut]) -> None:
        self.threads, self.kernels, self.cuts = threads, kernels, chosen
        self.work = sum(map(work, kernels))
        self.used = {buffer for kernel in kernels for buffer in parameters(kernel)}
        self.written = {buffer for kernel in kernels for buffer in written(kernel)}
        # Every cut loop has a whole number of turns in each of the group's `units`.
        self.units = math.gcd(*(cut.turns for cut in chosen)) or 1
        self.grain = math.lcm(
            *(c.grain // math.gcd(c.grain, c.turns // self.units) for c in chosen)
        )

    @property
    def footprint(self) -> int:
        """The bytes that the parts divide among them."""
        moving = {buffer for cut in self.cuts for buffer, period, _ in cut.uses() if period}
        return sum(buffer.array.nbytes for buffer in moving)

    @property
    def is_shared(self) -> bool:
        return self.threads > 1 and self.work >= WORTH_SHARING

    @property
    def fewest(self) -> int:
        """The parts that it takes to keep the threads busy."""
        return min(2 * self.threads, int(self.work // WORTH_A_PART)) if self.is_shared else 1

    @property
    def most(self) -> int:
        return min([math.ceil(self.units / self.grain), *(cut.most for cut in self.cuts)])

    @property
    def is_efficient(self) -> bool:
        return self.most >= max(self.fewest, self.footprint / (8 * CACHED))

    def step(self) -> int:
        """The units in a part."""
        wanted = min(self.most, max(self.fewest, math.ceil(self.footprint / CACHED)))
        threads = min(self.threads, self.fewest)

        def cost(step: int) -> float:  # the busiest thread's time; a shorter last part is more code
            whole, rest = divmod(self.units, step)
            busiest = whole // threads * step + (step if whole % threads else rest)
            unwanted = abs(math.log2(math.ceil(self.units / step) / wanted))
            return busiest * threads / self.units + (unwanted + bool(rest)) / 32

        counts = range(math.ceil(wanted / 2), min(2 * wanted, self.most) + 1)
        return min((math.ceil(self.units / n / self.grain) * self.grain for n in counts), key=cost)

    def conflicts(self, kernel: Kernel) -> bool:
        return bool(self.used & written(kernel) or self.written.intersection(parameters(kernel)))

    def joined(self, kernel: Kernel) -> "Group | None":
        """This group with `kernel` before it, if they can be cut alike and stay efficient."""
        kernels, offers = [kernel, *self.kernels], cuts(kernel, self.threads)
        if len(kernels) > LARGEST or self.used.isdisjoint(parameters(kernel)):
            return None
        for known in [self.cuts, *([cut] for cut in offers)]:
            chosen = _aligned(known, kernels, self.threads)
            if chosen and (group := Group(self.threads, kernels, chosen)).is_efficient:
                return group
        return None


def _alone(kernel: Kernel, threads: int) -> Group:
    groups = [Group(threads, [kernel], [cut]) for cut in cuts(kernel, threads)]
    finest = max(groups, key=lambda group: group.most, default=Group(threads, [kernel], []))
    return next((group for group in groups if group.is_efficient), finest)


def _aligned(known: list[Cut], kernels: list[Kernel], threads: int) -> list[Cut] | None:
    """A cut for each kernel that agrees with those that are known, if there is one."""
    chosen: dict[Kernel, Cut] = {}
    seen: Seen = defaultdict(set)
    new = known
    while new:
        for cut in new:
            chosen[cut.kernel] = cut
            for buffer, period, writes in cut.uses():
                seen[buffer].add((period, writes))
        waiting = (kernel for kernel in kernels if kernel not in chosen)
        matches = (_matching(kernel, seen, threads) for kernel in waiting)
        new = list(itertools.islice(filter(None, matches), 1))
    return [chosen[kernel] for kernel in kernels] if len(chosen) == len(kernels) else None


def _matching(kernel: Kernel, seen: Seen, threads: int) -> Cut | None:
    """A cut that takes its period from a buffer that is `seen`, and clashes with none."""
    links = [(x, period) for x in kernel.touched for period, _ in seen[x.buffer.memory] if period]
    for offer in cuts(kernel, threads) if links else []:
        fits = {p // s for x, p in links if (s := x.strides[offer.loop]) > 0 and p % s == 0}
        for turns in sorted(fits - {1}, reverse=True):
            cut = replace(offer, turns=turns)
            if offer.turns % turns == 0 and cut.is_safe and not _clashes(cut, seen):
                return cut
    return None


def _clashes(cut: Cut, seen: Seen) -> bool:
    """Whether one part could touch what another part of another kernel writes."""
    return any(
        (writes or they_write) and not (period and period == theirs)
        for buffer, period, writes in cut.uses()
        for theirs, they_write in seen[buffer]
    )


def grouped(tasks: list[Any], threads: int) -> list[Any]:
    """Go backwards, and put each kernel in a group that follows closely. Other tasks stay put."""
    if sum(work(task) for task in tasks if isinstance(task, Kernel)) < WORTH_THREADS:
        threads = 1  # one shared group among so few would spend its time fetching their data
    groups: list[Any] = []  # last first
    for task in reversed(tasks):
        place, group = _host(task, groups) if isinstance(task, Kernel) else (0, None)
        if group:
            groups[place] = group
        else:
            groups.append(_alone(task, threads) if isinstance(task, Kernel) else task)
    return groups[::-1]


def _host(kernel: Kernel, groups: list[Any]) -> tuple[int, Group | None]:
    """The farthest of the next groups that `kernel` can join, with it."""
    places = []
    for place in range(len(groups))[: -NEARBY - 1 : -1]:
        if not isinstance(groups[place], Group):
            break
        places.append(place)
        if groups[place].conflicts(kernel):
            break
    joined = ((place, groups[place].joined(kernel)) for place in reversed(places))
    return next(((place, group) for place, group in joined if group), (0, None))
