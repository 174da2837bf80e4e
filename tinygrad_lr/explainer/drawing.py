"""Still pictures of the graph: SVG, and DOT for Graphviz."""

import html
import itertools
import math

from .account import brief, columns
from .layout import Layout
from .records import Snapshot

MOST_BOXES = 5_000  # a picture or a page of a larger graph shows those nearest the output
BOX_HEIGHT, LETTER = 72, 7.9
# Boxes are opaque and lines are mid-grey, so the picture reads on any background.
STYLE = """
text { font: 13px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; fill: #1c2430;
  text-anchor: middle }
.box { fill: #fff; stroke: #7d8896; stroke-width: 1.3 } .leaf { fill: #e6f0fd }
.constant { stroke-dasharray: 4 3 } .name { font-weight: bold } .value { fill: #1558b0 }
.grad { fill: #a84300; font-weight: bold } .pill { fill: #fff1e4; stroke: #d9822b }
path { fill: none; stroke: #7d8896; stroke-width: 1.6 } marker path { fill: #7d8896; stroke: none }
"""


def printable(text: str) -> str:
    """Text without the control characters that XML and DOT cannot hold."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def captions(value: Snapshot) -> list[str]:
    """The three lines of a box: what it is, its value or shape, and its gradient."""
    scalar = value.size == 1
    if scalar:
        shown = "not kept" if value.array is None else f"value {brief(value.array)}"
    else:
        shown = f"shape {' × '.join(map(str, value.shape))}"
    kind = "grad" if scalar else "grad rms"
    grad = "no grad" if value.grad is None else f"{kind} {brief(value.grad)}"
    made = value.expression if len(value.expression) <= 20 else value.op
    name = value.name if len(value.name) <= 30 else f"…{value.name[-29:]}"
    return [f"{name} = {made}" if made else name, shown, grad]


def slope(parent: Snapshot, value: Snapshot) -> str:
    """For scalars, the local derivative that the chain rule multiplies by along an edge."""
    if value.grad is None or value.grad.size != 1 or not 0 < abs(value.grad.item()) < math.inf:
        return ""
    shares = [share.grad for share in parent.uses if share.step.output is value]
    if not shares or shares[0].size != 1:
        return ""
    return f"× {sum(share.item() for share in shares) / value.grad.item() + 0:.3g}"


def svg(everything: list[Snapshot]) -> str:
    """A short graph runs from left to right, and a long one from top to bottom."""
    values = everything[-MOST_BOXES:]
    layout = Layout(values)
    texts = {value: list(map(printable, captions(value))) for value in values}
    box = max(columns(text) for lines in texts.values() for text in lines) * LETTER + 20
    across = layout.height <= 6
    along, beside = (box + 72, BOX_HEIGHT + 26) if across else (BOX_HEIGHT + 52, box + 20)
    reach = (box if across else BOX_HEIGHT) / 2  # from the middle of a box to where edges meet it

    def point(row: float, x: float, shift: float = 0) -> tuple[float, float]:
        """A place of the layout in pixels, moved by `shift` towards the output."""
        place = (round(row * along + reach + 4 + shift, 1), round(x * beside, 1))
        return place if across else place[::-1]

    parts, labels = [], []
    for parent, users in layout.users.items():
        for value in users:
            end = layout.trunks[value][0]
            spots = [spot for spot in layout.trunks[parent] if spot.row < end.row]
            path = ["M", *point(spots[0].row, spots[0].x, reach)]
            for start, stop in itertools.pairwise([*spots, end]):
                middle = (start.row + stop.row) / 2
                path += ["C", *point(middle, start.x), *point(middle, stop.x)]
                path += [*point(stop.row, stop.x, -reach - 2), "L"]
                path += point(stop.row, stop.x, -reach - 1 if stop is end else reach)
            parts.append(f'<path d="{" ".join(map(str, path))}" marker-end="url(#tip)"/>')
            if text := slope(parent, value):
                x, y = point(end.row - 0.5, (spots[-1].x + end.x) / 2, -3)
                labels.append(_rect("pill", x, y, len(text) * LETTER + 10, 20))
                labels.append(_text("grad", x, y, text))
    for value, (name, shown, grad) in texts.items():
        x, y = point(layout.trunks[value][0].row, layout.trunks[value][0].x)
        kind = "constant" if not value.requires_grad else "op" if value.op else "leaf"
        parts.append(_rect(f"box {kind}", x, y, box, BOX_HEIGHT))
        parts.append(_text("name", x, y - 20, name))
        parts.append(_text("value", x, y, shown))
        parts.append(_text("grad", x, y + 20, grad))
    width, height = point(layout.height - 1, layout.width, reach + 4)
    title = f"The backward pass of {texts[values[-1]][0]}"
    if everything[MOST_BOXES:]:
        title += f": the last {MOST_BOXES} of {len(everything)} values"
        labels.append(_rect("box", width / 2, height + 14, width, 26))
        labels.append(_text("", width / 2, height + 14, title))
        height += 30
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img"><title>{html.escape(title)}</title>',
        f"<style>{STYLE}</style>",
        '<marker id="tip" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="5.5" markerHeight="5.5" '
        'orient="auto"><path d="M0 0L8 4L0 8z"/></marker>',
        *parts, *labels, "</svg>\n",
    ])  # fmt: skip


def _rect(kind: str, x: float, y: float, width: float, height: float) -> str:
    corner = f'x="{x - width / 2:.1f}" y="{y - height / 2:.1f}"'
    return f'<rect class="{kind}" {corner} width="{width:.1f}" height="{height}" rx="9"/>'


def _text(kind: str, x: float, y: float, text: str) -> str:
    return f'<text class="{kind}" x="{x:.1f}" y="{y + 4.5:.1f}">{html.escape(text)}</text>'


def dot(values: list[Snapshot]) -> str:
    """A box for each value, and an arrow for each use."""
    ids = {value: i for i, value in enumerate(values)}
    lines = ["digraph backward {", '  node [shape=box, style=rounded, fontname="monospace"];']
    for value, i in ids.items():
        label = "\\n".join(map(_quoted, captions(value)))
        style = "" if value.requires_grad else ', style="rounded,dashed"'
        lines.append(f'  n{i} [label="{label}"{style}];')
        for parent in dict.fromkeys(value.parents):
            lines.append(f'  n{ids[parent]} -> n{i} [label="{slope(parent, value)}"];')
    return "\n".join([*lines, "}\n"])


def _quoted(text: str) -> str:
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
