"""The story as text for a terminal."""

from __future__ import annotations

import math
import re
import textwrap
import unicodedata
from typing import TYPE_CHECKING, Any

import numpy as np

from ..autograd.anomaly import flaw
from .recorder import SECOND_FORM
from .records import Snapshot, Step

if TYPE_CHECKING:
    from .story import Story

MOST_ROWS = 200  # of values, and of steps
NOT_KEPT = f"The graph keeps only the values that its rules need. To see all, use {SECOND_FORM}."


class Words(str):
    """Text that a prompt or a notebook shows as it reads, without quotes."""

    __repr__ = str.__str__


def wrap(lines: list[str]) -> str:
    """Paragraphs and indented items, folded to fit a terminal, but never inside `code`."""
    folded = []
    for line in lines:
        # textwrap breaks at spaces, so those in code are hidden from it as "\0".
        glued = re.sub("`.*?`", lambda code: code[0].replace(" ", "\0"), line)
        indent = "    " if line.startswith(" ") else ""
        paragraph = textwrap.fill(
            glued, 96, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
        folded.append(paragraph.replace("\0", " "))
    return "\n".join(folded)


def listed(items: list[str], most: int) -> str:
    """The first few items, and a count of the rest."""
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if items[most:] else "")


def columns(text: str) -> int:
    """How wide a text is in a fixed-width font, where a Korean or Chinese letter takes two."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def number(value: Any) -> str:
    """Four significant digits, and no sign on zero."""
    return f"{float(value) + 0:.4g}"


def rms(array: Any) -> float:
    """The typical size of an element: sqrt(mean(array ** 2))."""
    flat = np.asarray(array, np.float64).ravel()
    return math.sqrt(np.vdot(flat, flat) / max(flat.size, 1))


def describe(array: Any) -> str:
    """A few numbers in full; for more, the shape and statistics."""
    if array is None:
        return "not kept"
    if array.size <= 6 and array.ndim <= 2:
        return _nested(array.tolist())
    if not array.size:
        return f"shape {array.shape}"
    if (array == array.flat[0]).all():
        return f"shape {array.shape}, all {number(array.flat[0])}"
    finite = array[np.isfinite(array)].astype(np.float64)
    parts = [f"shape {array.shape}"]
    if finite.size:
        parts += [f"rms {rms(finite):.3g}", f"from {finite.min():.3g} to {finite.max():.3g}"]
    counts = {"zero": array == 0, "NaN": np.isnan(array), "infinite": np.isinf(array)}
    parts += [f"{where.sum()} {kind}" for kind, where in counts.items() if where.any()]
    return ", ".join(parts)


def brief(array: Any) -> str:
    """One number for an array: itself, or the typical size of its elements."""
    return number(array.item()) if array.size == 1 else f"{rms(array):.2g}"


def _nested(item: Any) -> str:
    return f"[{', '.join(map(_nested, item))}]" if isinstance(item, list) else number(item)


def text(story: Story) -> str:
    """The forward pass, each step of the backward pass, and the gradients of the leaves."""
    output = story.output
    lines = ["Forward", *_table([_forward_row(value) for value in story.values[-MOST_ROWS:]])]
    if story.values[MOST_ROWS:]:
        lines.insert(1, f"  ({len(story.values) - MOST_ROWS} earlier values are in story.values)")
    if any(value.array is None for value in story.values):
        lines += ["", wrap([NOT_KEPT])]
    if output.grad is None:
        return "\n".join([*lines, "", story.why(output.name)])
    lines += ["", f"Backward, from grad[{output.name}] = 1"]
    lines += _table([row for step in story.steps[:MOST_ROWS] for row in _step_rows(step)])
    if story.steps[MOST_ROWS:]:
        lines.append(f"  ({len(story.steps) - MOST_ROWS} more steps are in story.steps)")
    leaves = [value for value in story.values if value.is_leaf]
    lines += _table([row for leaf in leaves[:MOST_ROWS] for row in _hook_rows(leaf)])
    rows = [[x.name, "None" if x.grad is None else describe(x.grad)] for x in leaves[:MOST_ROWS]]
    lines += ["", f"Gradients of {output.name}", *_table(rows)]
    if leaves[MOST_ROWS:]:
        lines.append(f"  ({len(leaves) - MOST_ROWS} more leaves are in story.values)")
    if spoiled := [leaf for leaf in leaves if flaw(leaf.grad)]:
        lines += ["", story.why(spoiled[0].name)]
    elif flaw(output.array):
        lines += ["", story.why(output.name)]
    return "\n".join(lines)


def _forward_row(value: Snapshot) -> list[str]:
    made = f"= {value.expression}" if value.op else ""
    note = f"   ({value.cut}: no gradient passes)" if value.cut in ("detach", "no_grad") else ""
    shown = "not kept" if value.array is None else f"= {describe(value.array)}"
    return [value.name, made, shown + note]


def _hook_rows(value: Snapshot) -> list[list[str]]:
    if value.before_hook is None:
        return []
    change = f"from {describe(value.before_hook)} to {describe(value.grad)}"
    return [[""], [f"A hook changes grad[{value.name}] {change}"]]


def _step_rows(step: Step) -> list[list[str]]:
    grads = " and ".join(describe(x.grad) for x in step.outputs)
    title = f"{step.number}. {step.title}, with grad = {grads}"
    rows = [*(row for x in step.outputs for row in _hook_rows(x)), [""], [title]]
    if step.line:
        rows.append([f"   {step.line.place}: {step.line.text}"])
    for share in step.shares:
        target = f"   grad[{share.input.name}]"
        rule = f"{' =' if share.before is None else '+='} {share.named}"
        result = describe(share.raw)
        worked = f"= {share.worked}" if (share.worked or result).strip("()") != result else ""
        rows.append([target, rule, worked, f"= {result}"])
        if share.summed_axes:
            axes = ", ".join(map(str, share.summed_axes))
            rows.append(
                ["", f"   summed over broadcast axis {axes}", "", f"= {describe(share.grad)}"]
            )
        if share.before is not None:
            terms = f"= {describe(share.before)} + {describe(share.grad)}"
            shown = terms if share.total.size == 1 else ""
            rows.append(["", "   total so far", shown, f"= {describe(share.total)}"])
    return rows


def _table(rows: list[list[str]]) -> list[str]:
    """Aligned columns. A row of one cell is a heading, and a very long cell overhangs."""
    sizes = zip(*(map(columns, row) for row in rows if len(row) > 1))
    widths = [max([size for size in column if size <= 44], default=0) for column in sizes]
    lines = []
    for row in rows:
        cells = [cell + " " * (width - columns(cell)) for cell, width in zip(row, [*widths, 0])]
        lines.append(("  " + "  ".join(cell for cell in cells if cell)).rstrip())
    return lines
