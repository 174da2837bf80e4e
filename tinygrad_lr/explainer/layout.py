"""Where each value goes in a picture: rows from the inputs to the output, with few crossings.

A module gets rows of its own, so the page can collapse it by dropping them, with no new layout.
An edge that passes a row takes a narrow place in it, which all edges from one value share.
"""

import bisect
import collections
import itertools
from dataclasses import dataclass, field

from .names import shared
from .records import Value

LANE = 0.16  # the width of a passing edge, where a value is 1 wide
MOST_LANES = 12_000  # beyond this many, the longest edges go straight to their end


@dataclass(eq=False)
class Spot:
    """A place in a row, for a value or for an edge that passes."""

    row: int
    width: float
    x: float = 0.0
    above: list["Spot"] = field(default_factory=list)
    below: list["Spot"] = field(default_factory=list)


class Layout:
    """For each value: its `scopes`, and a `trunk` of spots from its own down to its last use."""

    def __init__(self, values: list[Value]) -> None:
        self.users: dict[Value, list[Value]] = {value: [] for value in values}
        for value in values:
            for parent in dict.fromkeys(value.parents):
                self.users.get(parent, []).append(value)
        self.scopes = {value: self._scope(value) for value in values}
        self.trunks = self._trunks(self._rows(values))
        rows = self._first_order(values)
        _untangle(rows)
        _straighten(rows)
        left = min(spot.x - spot.width / 2 for row in rows for spot in row)
        for spot in itertools.chain(*rows):
            spot.x -= left
        self.height = len(rows)
        self.width = max(row[-1].x + row[-1].width / 2 for row in rows)

    def _scope(self, value: Value) -> tuple[str, ...]:
        """A leaf stands beside its first use, unless it came into the module from outside."""
        if value.op or not self.users[value]:
            return value.scope
        scope = self.users[value][0].scope
        return shared(scope, value.scope) if value.scope or value.named else scope

    def _rows(self, values: list[Value]) -> dict[Value, int]:
        """Put each value as late as it can be, and start new rows wherever the module changes."""
        depths: dict[Value, int] = {}
        floor, deepest, scope = 0, -1, self.scopes[values[-1]]
        waiting: list[Value] = []  # leaves from outside, until their user's module is complete
        for value in reversed(values):
            if not value.op and self.users[value] and self.scopes[value] != scope:
                waiting.append(value)
                continue
            inside = len(shared(scope, self.scopes[value]))
            ready = [leaf for leaf in waiting if len(self.scopes[leaf]) >= inside < len(scope)]
            waiting = [leaf for leaf in waiting if leaf not in ready]
            for item in [*sorted(ready, key=lambda x: -len(self.scopes[x])), value]:
                if self.scopes[item] != scope:
                    floor, scope = deepest + 1, self.scopes[item]
                depths[item] = max([floor, *(depths[user] + 1 for user in self.users[item])])
                deepest = max(deepest, depths[item])
        for leaf in sorted(waiting, key=lambda x: -len(self.scopes[x])):
            if self.scopes[leaf] != scope:
                deepest, scope = deepest + 1, self.scopes[leaf]
            depths[leaf] = deepest
        return {value: deepest - depths[value] for value in values}

    def _trunks(self, rows: dict[Value, int]) -> dict[Value, list[Spot]]:
        spans = {x: max((rows[u] - rows[x] for u in self.users[x]), default=1) for x in rows}
        trunks, room = {}, MOST_LANES
        for value in sorted(rows, key=spans.__getitem__):
            room -= spans[value] - 1
            lanes = range(1, spans[value] if room >= 0 else 0)
            trunks[value] = [Spot(rows[value], 1), *(Spot(rows[value] + i, LANE) for i in lanes)]
        for value in rows:
            links = list(itertools.pairwise(trunks[value]))
            for parent in dict.fromkeys(value.parents):
                if parent in rows:
                    last = trunks[parent][: rows[value] - rows[parent]][-1]
                    links.append((last, trunks[value][0]))
            for upper, lower in links:
                upper.below.append(lower)
                lower.above.append(upper)
        return trunks

    def _first_order(self, values: list[Value]) -> list[list[Spot]]:
        """Depth first from the output, which draws any tree without a crossing."""
        rows, seen = collections.defaultdict(list), set()
        stack = [self.trunks[value][0] for value in values]
        while stack:
            if (spot := stack.pop()) not in seen:
                seen.add(spot)
                spot.x = len(rows[spot.row])
                rows[spot.row].append(spot)
                stack += reversed(spot.above)
        return [rows[i] for i in range(len(rows))]


def _middle(spots: list[Spot], default: float) -> float:
    return sum(spot.x for spot in spots) / len(spots) if spots else default


def _untangle(rows: list[list[Spot]]) -> None:
    """Sort each row by where its neighbours are, down and then up. Keep the best order seen."""
    best, fewest = [list(row) for row in rows], crossings(rows)
    for down in (True, False) * 3 if fewest else ():
        for row in rows if down else reversed(rows):
            free = [spot for spot in row if (spot.above if down else spot.below)]
            ordered = iter(sorted(free, key=lambda s: _middle(s.above if down else s.below, 0)))
            row[:] = [next(ordered) if (s.above if down else s.below) else s for s in row]
            for i, spot in enumerate(row):
                spot.x = i
        if (count := crossings(rows)) < fewest:
            best, fewest = [list(row) for row in rows], count
    rows[:] = best


def crossings(rows: list[list[Spot]]) -> int:
    """How many pairs of edges cross between neighbouring rows."""
    count = 0
    for row in rows:
        ends: list[float] = []
        for spot in row:
            for x in sorted(other.x for other in spot.below):
                count += len(ends) - bisect.bisect(ends, x)
                bisect.insort(ends, x)
    return count


def _straighten(rows: list[list[Spot]]) -> None:
    """Pull each spot towards its neighbours: first under the output, and then from both sides."""
    for row in reversed(rows):
        _place(row, [_middle(spot.below, 0) for spot in row])
    for row in [*rows, *reversed(rows)] * 3:
        targets = []
        for spot in row:
            up, down = _middle(spot.above, spot.x), _middle(spot.below, spot.x)
            targets.append((up + down) / 2 if spot.above and spot.below else up + down - spot.x)
        _place(row, targets)


def _place(row: list[Spot], targets: list[float]) -> None:
    """Put spots as near their targets as they fit: those that would overlap move as one block."""
    ends = itertools.accumulate(spot.width for spot in row)
    offsets = [end - spot.width / 2 for end, spot in zip(ends, row)]
    blocks: list[tuple[float, int]] = []  # the sum of the members' shifts, and their number
    for target, offset in zip(targets, offsets):
        total, count = target - offset, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / count:
            earlier = blocks.pop()
            total, count = total + earlier[0], count + earlier[1]
        blocks.append((total, count))
    shifts = [total / count for total, count in blocks for _ in range(count)]
    for spot, offset, shift in zip(row, offsets, shifts):
        spot.x = offset + shift
