"""The story as one HTML file. This gathers the data, and the scripts in web/ show it."""

from __future__ import annotations

import html
import json
import math
import re
from importlib import resources
from typing import TYPE_CHECKING, Any

import numpy as np

from .account import NOT_KEPT, brief, number, rms
from .drawing import MOST_BOXES, slope
from .layout import Layout
from .records import Share, Snapshot, Step
from .why import alarm, broadcast, diagnose

if TYPE_CHECKING:
    from .story import Story

DETAILED = 300  # a graph with more values gets smaller grids and heat maps
MOST_SHARES = 64  # of one step
MOST_LAYERS = 400
MOST_ANSWERS = 200  # each may follow a gradient through the whole graph
BINS = 24


def render(template: str, data: dict[str, Any]) -> str:
    """A page of web/, with its styles, scripts and data inside it."""
    folder = resources.files(__package__) / "web"

    def part(slot: re.Match[str]) -> str:
        if slot[1] != "data":
            return (folder / slot[1]).read_text("utf-8").strip()
        # With no "<" in the data, nothing in a name or a source line can end its script element.
        return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")

    return re.sub(r"\{\{([\w.]+)\}\}", part, (folder / template).read_text("utf-8"))


def inline(page: str, title: str) -> str:
    """A page as the output of a notebook's cell."""
    return (
        f'<iframe sandbox="allow-scripts" title="{title}" srcdoc="{html.escape(page)}" '
        'style="width:100%;height:680px;border:0"></iframe>'
    )


class Gatherer:
    """Turns a story into JSON. Arrays and long texts go into tables, so that each is there once."""

    def __init__(self, story: Story) -> None:
        self.story = story
        self.ids = {value: i for i, value in enumerate(story.values[-MOST_BOXES:])}
        self.side = 32 if len(self.ids) <= DETAILED else 8
        self.arrays: dict[int, tuple[int, Any]] = {}
        self.texts: dict[str | None, int] = {}
        leaves = [x for x in self.ids if x.is_leaf]
        self.unanswered = set(leaves[MOST_ANSWERS // 2 : -MOST_ANSWERS // 2])

    def data(self) -> dict[str, Any]:
        """All that the page needs."""
        story, layout = self.story, Layout(list(self.ids))
        values = [self.value(value, layout) for value in self.ids]
        steps = [self.step(step) for step in story.steps if step.output in self.ids]
        notes = [NOT_KEPT] if any(value.array is None for value in self.ids) else []
        if story.values[MOST_BOXES:]:
            notes.append(
                f"This is a summary: it draws the last {MOST_BOXES:,} of {len(story.values):,} "
                "values. The plot of gradient sizes covers them all, and so does story.steps."
            )
        found = alarm(story)
        return {
            "values": values,
            "steps": steps,
            "hasForward": story.has_forward,
            "notes": notes,
            "alarm": found and found._asdict() | {"value": self.ids.get(found.value)},
            "layers": self.layers(),
            "arrays": [picture(x, self.side) for _, x in self.arrays.values()],
            "texts": list(self.texts),
        }

    def array(self, array: Any) -> int | None:
        """An array's place in the table."""
        if array is None:
            return None
        return self.arrays.setdefault(id(array), (len(self.arrays), array))[0]

    def text(self, text: str | None) -> int:
        """A text's place in the table."""
        return self.texts.setdefault(text, len(self.texts))

    def value(self, value: Snapshot, layout: Layout) -> dict[str, Any]:
        """One box of the graph."""
        parents = layout.parents[value]
        asked = value.is_leaf or (value is self.story.output and value.grad is None)
        if value in self.unanswered:
            answer = ["In a graph with this many leaves, ask `story.why` about this one."]
        else:
            answer = diagnose(self.story, value, value.name) if asked else []
        return {
            "name": value.name,
            "named": value.named,
            "op": value.op,
            "part": value.part,
            "expression": value.expression,
            "shape": value.shape,
            "tracked": value.requires_grad,
            "cut": value.cut,
            "place": self.text(value.line and value.line.place),
            "line": self.text(value.line and value.line.text[:400]),
            "scope": list(map(self.text, layout.scopes[value])),
            "parents": [self.ids[x] for x in parents],
            "slopes": [slope(x, value) for x in parents],
            "array": self.array(value.array),
            "grad": self.array(value.grad),
            "beforeHook": self.array(value.before_hook),
            "why": list(map(self.text, answer)),
            "row": layout.trunks[value][0].row,
            "trunk": [round(spot.x, 2) for spot in layout.trunks[value]],
        }

    def step(self, step: Step) -> dict[str, Any]:
        """One step of the backward pass."""
        drawn = [share for share in step.shares if share.input in self.ids]
        return {
            "title": step.title,
            "outputs": [self.ids[x] for x in step.outputs if x in self.ids],
            "totals": [(self.ids[share.input], self.array(share.total)) for share in drawn],
            "shares": [self.share(share) for share in step.shares[:MOST_SHARES]],
            "more": len(step.shares[MOST_SHARES:]),
        }

    def share(self, share: Share) -> dict[str, Any]:
        """One rule of a step."""
        labels = share.labels
        arrays = {name: x for name, x in share.saved.items() if isinstance(x, np.ndarray)}
        return {
            "name": share.input.name,
            "formula": share.named,
            "worked": share.worked,
            "source": self.text(share.source),
            "saved": [[labels.get(name, name), self.array(x)] for name, x in arrays.items()],
            "axes": share.summed_axes,
            "broadcast": broadcast(share),
            "reused": len(share.input.uses) > 1,
            "alone": len(share.input.uses) == 1 and share.input.before_hook is None,
            "arrays": list(map(self.array, (share.raw, share.grad, share.before, share.total))),
        }

    def layers(self) -> list[dict[str, Any]]:
        """The size of the gradient for each module that has parameters, and each other leaf."""
        groups: dict[str, list[Snapshot]] = {}
        for leaf in self.story.values:
            if not leaf.op and leaf.grad is not None:
                groups.setdefault(leaf.scope[-1] if leaf.scope else leaf.name, []).append(leaf)
        names, layers = list(groups), []
        stride = math.ceil(len(names) / MOST_LAYERS) or 1
        for run in (names[i : i + stride] for i in range(0, len(names), stride)):
            leaves = [leaf for name in run for leaf in groups[name]]
            size = rms(np.concatenate([leaf.grad.ravel() for leaf in leaves]))
            label = run[0] if len(run) == 1 else f"{run[0]} +{len(run) - 1}"
            layers.append({"name": label, "size": f"{size:.2g}", "value": self.ids.get(leaves[0])})
        return layers


def picture(array: Any, side: int) -> dict[str, Any]:
    """A small array's numbers; for a larger one, statistics, a histogram and a heat map."""
    facts = {"shape": array.shape, "brief": brief(array)}
    small = array.size <= 2 * side and max(array.shape, default=0) <= 16
    if small or not array.size:
        return facts | {"cells": " ".join(map(number, array.ravel().tolist()))}
    table = array.reshape(-1, array.shape[-1]).astype(np.float64)
    finite = table[np.isfinite(table)]
    if not finite.size:
        return facts | {"everywhere": " or ".join(map(number, np.unique(table)))}
    low, high = finite.min(), finite.max()
    if low == high and finite.size == table.size:
        return facts | {"everywhere": number(low)}
    top = max(-low, high) or 1.0  # dividing by it first keeps high - low from overflowing
    bins = (finite / top - low / top) * (BINS / (high / top - low / top or 1))
    counts = np.bincount(bins.astype(int).clip(max=BINS - 1), minlength=BINS)
    # Evenly spaced rows and columns, so that a dead unit still shows as an empty stripe.
    first = table[: array.shape[-2]] if array.ndim > 2 else table
    sample = first[:: math.ceil(len(first) / side), :: math.ceil(first.shape[1] / side)]
    levels = np.sign(sample) * np.ceil(np.abs(sample) / top * 12)
    # A letter for each cell: "a" to "y", with "m" at 0, and "!" for NaN or infinity.
    letters = np.where(np.isfinite(sample), levels + ord("m"), ord("!"))
    return facts | {
        "stats": [f"{x:.2g}" for x in (low, high, rms(finite))],
        "zeros": int(finite.size - np.count_nonzero(finite)),
        "bad": table.size - finite.size,
        "bins": _letters(np.ceil(counts * 25 / counts.max(initial=1)) + ord("a")),
        "heat": _letters(letters),
        "width": sample.shape[1],
    }


def _letters(codes: Any) -> str:
    return codes.astype(np.uint8).tobytes().decode()
