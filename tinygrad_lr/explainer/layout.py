"""Where each value goes in a picture: rows from the inputs to the output, with few crossings.

A module gets rows of its own, so the page can collapse it by dropping them, with no new layout.
An edge that passes a row takes a narrow place in it, which all edges from one value share.
"""

import bisect
import collections
import graphlib
import itertools
import math
import statistics
from dataclasses import dataclass, field

from .names import shared
from .records import Snapshot

LANE = 0.16  # the width of a passing edge, where a value is 1 wide
MOST_LANES = 12_000  # beyond this many, the longest edges go straight to their end


@dataclass(eq=False)
class Spot:
    """A place in a row, for a value or for an edge that passes."""

    row: int
    width: float
    x: float = 0.0
    above: dict["Spot", int] = field(default_factory=dict)  # and the longest path through each
    below: list["Spot"] = field(default_factory=list)


Rows = list[list[Spot]]


class Layout:
    """For each value: its `scopes`, and a `trunk` of spots from its own down to its last use."""

    def __init__(self, values: list[Snapshot]) -> None:
        self.users: dict[Snapshot, list[Snapshot]] = {value: [] for value in values}
        self.parents = {x: [p for p in dict.fromkeys(x.parents) if p in self.users] for x in values}
        for value in values:
            for parent in self.parents[value]:
                self.users[parent].append(value)
        self.scopes = {value: self._scope(value) for value in values}
        self.trunks = self._trunks(self._rows(values))
        self._link(values)
        rows = _untangle(_first_order([self.trunks[value][0] for value in values]))
        _place(rows, _columns(rows))
        self.height = len(rows)
        self.width = max(row[-1].x + row[-1].width / 2 for row in rows)

    def _scope(self, value: Snapshot) -> tuple[str, ...]:
        """A leaf stands beside its first use, unless it came into the module from outside."""
        if value.op or not self.users[value]:
            return value.scope
        scope = self.users[value][0].scope
        return shared(scope, value.scope) if value.named else scope

    def _rows(self, values: list[Snapshot]) -> dict[Snapshot, int]:
        """Put each value as late as it can be, and start new rows wherever the module changes."""
        starts: dict[tuple[str, ...], int] = {}  # where the current run of each scope began
        scope: tuple[str, ...] = ()
        order = {}
        for i, value in enumerate(values):
            own = self.scopes[value]
            inner = own if value.op or not self.users[value] else self.users[value][0].scope
            for depth in range(len(shared(scope, inner)), len(inner)):
                starts[inner[: depth + 1]] = i
            # A leaf from outside goes just before the module that uses it.
            order[value] = (i if own == inner else starts[inner[: len(own) + 1]], len(own))
            scope = inner
        depths: dict[Snapshot, int] = {}
        floor, deepest = 0, -1
        for value in sorted(values, key=order.__getitem__)[::-1]:
            if self.scopes[value] != scope:
                floor, scope = deepest + 1, self.scopes[value]
            depths[value] = max([floor, *(depths[user] + 1 for user in self.users[value])])
            deepest = max(deepest, depths[value])
        return {value: deepest - depths[value] for value in values}

    def _trunks(self, rows: dict[Snapshot, int]) -> dict[Snapshot, list[Spot]]:
        """A spot for each value, and one in each row that its edges pass, the shortest first."""
        spans = {x: max((rows[u] - rows[x] for u in self.users[x]), default=1) for x in rows}
        trunks, room = {}, MOST_LANES
        for value in sorted(rows, key=spans.__getitem__):
            room -= spans[value] - 1
            lanes = range(1, spans[value] if room >= 0 else 0)
            trunks[value] = [Spot(rows[value], 1), *(Spot(rows[value] + i, LANE) for i in lanes)]
        return trunks

    def _link(self, values: list[Snapshot]) -> None:
        """Join the spots, and weigh each link by the longest chain of ops that it is part of."""
        behind, ahead = dict.fromkeys(values, 0), dict.fromkeys(values, 0)
        for value in values:
            behind[value] = max((behind[x] + 1 for x in self.parents[value]), default=0)
        for value in reversed(values):
            ahead[value] = max((ahead[x] + 1 for x in self.users[value]), default=0)
        for value in values:
            end = self.trunks[value][0]
            for parent in self.parents[value]:
                trunk, weight = self.trunks[parent], behind[parent] + ahead[value]
                lower = end
                for upper in reversed(trunk[: end.row - trunk[0].row]):
                    if upper.row + 1 < lower.row or lower.above.get(upper, -1) >= weight:
                        break
                    if upper not in lower.above:
                        upper.below.append(lower)
                    lower.above[upper] = weight
                    lower = upper


def _first_order(spots: list[Spot]) -> Rows:
    """Depth first from the output, which draws any tree without a crossing."""
    rows: dict[int, list[Spot]] = collections.defaultdict(list)
    seen = set()
    while spots:
        if (spot := spots.pop()) not in seen:
            seen.add(spot)
            spot.x = len(rows[spot.row])
            rows[spot.row].append(spot)
            inputs = list(spot.above)
            if len(inputs) == 3:  # the main path goes in the middle, as between weight and bias
                main = max(inputs, key=spot.above.__getitem__)
                inputs.remove(main)
                inputs.insert(1, main)
            spots += reversed(inputs)
    return [rows[i] for i in range(len(rows))]


def _untangle(rows: Rows) -> Rows:
    """Sort each row by where its neighbours are, down and then up. Keep the best order seen."""
    best, fewest = [list(row) for row in rows], _crossings(rows)
    if fewest == 0:
        return best
    for down in (True, False) * 3:
        for row in rows if down else reversed(rows):
            near = {spot: [x.x for x in (spot.above if down else spot.below)] for spot in row}
            middles = {spot: sum(xs) / len(xs) for spot, xs in near.items() if xs}
            ordered = iter(sorted(middles, key=middles.__getitem__))
            row[:] = [next(ordered) if spot in middles else spot for spot in row]
            for i, spot in enumerate(row):
                spot.x = i
        if (count := _crossings(rows)) < fewest:
            best, fewest = [list(row) for row in rows], count
    return best


def _crossings(rows: Rows) -> int:
    """Taken from left to right, a link crosses each earlier one that ends further right."""
    count = 0
    for row in rows:
        ends: list[float] = []
        for spot in row:
            for x in sorted(lower.x for lower in spot.below):
                count += len(ends) - bisect.bisect(ends, x)
                bisect.insort(ends, x)
    return count


def _columns(rows: Rows) -> dict[Spot, Spot]:
    """Choose links to draw straight down, the heaviest first. Each spot gets its column's top."""
    index = {spot: i for row in rows for i, spot in enumerate(row)}
    tops = {spot: spot for spot in index}
    for row in rows:
        links = [(upper, lower) for lower in row for upper in lower.above]
        links.sort(key=lambda link: (-link[1].above[link[0]], link[0].width + link[1].width))
        chosen = [(-1, -1), (len(index), len(index))]  # in order, between two walls
        for upper, lower in links:
            link = (index[upper], index[lower])
            i = bisect.bisect(chosen, link)
            left, right = chosen[i - 1], chosen[i]
            if left[0] < link[0] < right[0] and left[1] < link[1] < right[1]:  # it meets neither
                chosen.insert(i, link)
                tops[lower] = tops[upper]
    return tops


def _place(rows: Rows, tops: dict[Spot, Spot]) -> None:
    """Pack the columns to the left, and then slide each towards those it is linked to."""
    lefts: dict[Spot, list[tuple[Spot, float]]] = {top: [] for top in tops.values()}
    rights: dict[Spot, list[tuple[Spot, float]]] = {top: [] for top in lefts}
    for left, right in itertools.chain(*map(itertools.pairwise, rows)):
        gap = (left.width + right.width) / 2
        lefts[tops[right]].append((tops[left], gap))
        rights[tops[left]].append((tops[right], gap))
    linked: dict[Spot, list[Spot]] = {top: [] for top in lefts}
    for spot, top in tops.items():
        linked[top] += [tops[x] for x in (*spot.above, *spot.below) if tops[x] is not top]
    graph = {top: [left for left, _ in lefts[top]] for top in lefts}
    order = list(graphlib.TopologicalSorter(graph).static_order())
    for top in order:
        top.x = max((left.x + gap for left, gap in lefts[top]), default=0)
    for top in [*reversed(order), *order] * 2:
        low = max((left.x + gap for left, gap in lefts[top]), default=-math.inf)
        high = min((right.x - gap for right, gap in rights[top]), default=math.inf)
        wanted = statistics.median([other.x for other in linked[top]] or [top.x])
        top.x = min(max(wanted, low), high)
    edge = min(top.x - spot.width / 2 for spot, top in tops.items())
    places = {spot: top.x - edge for spot, top in tops.items()}  # read before any top is moved
    for spot, x in places.items():
        spot.x = x
