"""Turn measurements into Markdown tables and a chart."""

import math
from pathlib import Path
from statistics import geometric_mean

from libraries import LIBRARIES
from measure import Result
from workloads import WHOLE_MODELS, Workload

Results = dict[Workload, dict[str, Result]]

PEERS = ("torch", "torch.compile", "torch.graph", "jax.jit")
COMPARISONS = {  # each of our forms: a title, and the peers of which the fastest counts
    "tl": ("Eager over PyTorch", ("torch",)),
    "tl.compile": ("tl.compile over PyTorch", ("torch",)),
    "tl.jit": ("tl.jit over the fastest peer", PEERS),
    "tl.scan": ("step.scan over lax.scan", ("lax.scan",)),
}
ON_BOTH_DEVICES = ("tl", "tl.jit")
EMPTY = "–"


def table(title: str, header: list[str], rows: list[list[str]]) -> str:
    """A Markdown table under a heading, padded so that it also reads well in a terminal."""
    if not rows:
        return ""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows)]
    lines = [header, ["-" * width for width in widths], *rows]
    text = "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)
    return f"### {title}\n\n{text}\n"


def number(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def by_library(title: str, results: Results, cell) -> str:
    """A table of `cell(result)`, with a row for each workload and a column for each library."""
    names = [name for name in LIBRARIES if any(name in row for row in results.values())]
    rows = [
        [workload.name, *(cell(row[name]) if name in row else EMPTY for name in names)]
        for workload, row in results.items()
    ]
    return table(title, ["Workload", *(LIBRARIES[name].label for name in names)], rows)


def speed_ups(results: Results, ours: str) -> dict[str, float]:
    """For each workload where both ran, how many times quicker `ours` is than its fastest peer."""
    ratios = {}
    for workload, row in results.items():
        times = [row[peer].seconds for peer in COMPARISONS[ours][1] if peer in row]
        if times and ours in row:
            ratios[workload.name] = min(times) / row[ours].seconds
    return ratios


def speed_up_tables(results: Results) -> str:
    """The whole models with their mean, and then the other steps. Bold marks a loss."""

    def cell(ratio: float | None) -> str:
        return EMPTY if ratio is None else f"{ratio:.2f}" if ratio >= 1 else f"**{ratio:.2f}**"

    text, whole = "", [workload.name for workload in WHOLE_MODELS]
    for title, wanted in [("Speed-ups on whole models", True), ("Speed-ups on other steps", False)]:
        part = {w: row for w, row in results.items() if (w.name in whole) == wanted}
        columns = {COMPARISONS[ours][0]: speed_ups(part, ours) for ours in COMPARISONS}
        columns = {header: ratios for header, ratios in columns.items() if ratios}
        rows = [[w.name, *(cell(ratios.get(w.name)) for ratios in columns.values())] for w in part]
        if wanted and len(rows) > 1:
            means = [geometric_mean(ratios.values()) for ratios in columns.values()]
            rows.append(["Geometric mean", *map(cell, means)])
        text += table(title, ["Workload", *columns], rows if columns else [])
    return text


def losses(results: Results) -> str:
    """Every peer that is quicker than us. Eager is set against the peers that do not compile."""

    def cell(row: dict[str, Result], ours: str) -> str:
        if ours not in row:
            return EMPTY
        peers = [n for n in row if n not in COMPARISONS]
        peers = [n for n in peers if LIBRARIES[ours].compiled or not LIBRARIES[n].compiled]
        ratios = {LIBRARIES[n].label: row[n].seconds / row[ours].seconds for n in peers}
        return ", ".join(f"{label} {ratio:.2f}" for label, ratio in ratios.items() if ratio < 1)

    forms = [ours for ours in COMPARISONS if any(ours in row for row in results.values())]
    rows = [[w.name, *(cell(row, ours) for ours in forms)] for w, row in results.items()]
    header = ["Workload", *(LIBRARIES[ours].label for ours in forms)]
    title = "Where we lose: each quicker peer, and our speed over its"
    return table(title, header, [row for row in rows if set(row[1:]) - {"", EMPTY}])


def floors(results: Results, rate: float) -> str:
    """For the large steps, how much of the time their matrix products alone would take."""
    rows, names = [], ("tl", "tl.jit", "torch", "torch.compile", "jax.jit")
    for workload, row in results.items():
        if not workload.flops():
            continue
        floor = workload.flops() / rate
        shares = [f"{floor / row[name].seconds:.0%}" if name in row else EMPTY for name in names]
        rows.append([workload.name, number(floor * 1e6), *shares])
    header = ["Workload", "Floor, µs", *(LIBRARIES[name].label for name in names)]
    return table(f"The floor, at {rate / 1e9:,.0f} GFLOP/s, as a share of each step", header, rows)


def imports(seconds: dict[str, float]) -> str:
    """The time that each import takes."""
    cells = [number(value * 1e3) for value in seconds.values()]
    return table("Import time, ms", list(seconds), [cells])


def crossover(times: dict[int, dict[str, dict[str, Result]]]) -> str:
    """From `times[batch][device]`: the batch size from which the GPU stays ahead of the CPU."""
    rows = []
    for ours in ON_BOTH_DEVICES:
        ratios = {
            batch: t["cpu"][ours].seconds / t["cuda"][ours].seconds for batch, t in times.items()
        }
        behind = max((batch for batch, ratio in ratios.items() if ratio <= 1), default=0)
        first = next((str(batch) for batch in ratios if batch > behind), "never")
        rows.append([LIBRARIES[ours].label, *map(number, ratios.values()), first])
    header = ["Batch size", *map(str, times), "GPU ahead from"]
    return table("The GPU's speed-up over the CPU on mlp-large", header, rows)


def tables(results: Results, device: str, rate: float) -> str:
    """All that is said about the workloads."""

    def first_calls(result: Result) -> str:
        return number(result.first_calls * 1e3) + " †" * result.cached

    shapes = [[workload.name, workload.describe()] for workload in results]
    memory = by_library("Peak memory above the import, MiB", results, lambda r: number(r.megabytes))
    parts = [
        speed_up_tables(results),
        losses(results),
        by_library("Microseconds a step", results, lambda r: number(r.seconds * 1e6)),
        floors(results, rate),
        by_library("The first three calls, ms († from a compiler's cache)", results, first_calls),
        memory if device == "cpu" else "",
        table("Workloads", ["Workload", "Step"], shapes),
    ]
    return "".join(parts)


def write_between_markers(page: Path, device: str, text: str) -> None:
    """Replace the part of `page` that holds the results for `device`."""
    start, end = f"<!-- {device} results -->", f"<!-- end of {device} results -->"
    before, rest = page.read_text(encoding="utf-8").split(start)
    page.write_text(f"{before}{start}\n\n{text}{end}{rest.split(end)[1]}", encoding="utf-8")


def chart(results: Results, path: Path) -> None:
    """Draw the speed-ups as bars that start at 1."""
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 1.2 + 0.3 * len(results)), layout="constrained")
    names = [workload.name for workload in results]
    panels = figure.subplots(1, len(COMPARISONS), sharex=True, sharey=True)
    for axes, (ours, (title, _)) in zip(panels, COMPARISONS.items()):
        for name, ratio in speed_ups(results, ours).items():
            y = names.index(name)
            axes.barh(y, math.log2(ratio), 0.7, color="#2b7bba" if ratio >= 1 else "#d9692b")
            axes.text(1.01, y, f"{ratio:.2f}×", va="center", transform=axes.get_yaxis_transform())
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.locator_params(axis="x", integer=True)
        axes.xaxis.set_major_formatter(lambda power, _: f"{2**power:.3g}×")
        axes.set_yticks(range(len(results)), names)
        axes.set(title=title, ylim=(len(results) - 0.4, -0.6))
        axes.tick_params(axis="y", length=0)
        axes.use_sticky_edges = False
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Speed-up of a training step", size="medium")
    path.parent.mkdir(exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "benchmarks"}):
        figure.savefig(path, metadata={"Date": None})
