"""Turn measurements into Markdown tables and a chart."""

import math
from pathlib import Path

from libraries import LIBRARIES
from measure import Result
from workloads import Workload

Results = dict[Workload, dict[str, Result]]

OURS = ("tl", "tl.jit")
JIT_PEERS = {"cpu": ("torch", "torch.compile", "jax.jit"), "cuda": ("torch",)}
MEMORY_LIMIT, IMPORT_LIMIT = 1.25, 0.050  # times PyTorch's; seconds more than NumPy's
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


def by_library(title: str, results: Results, value) -> str:
    """A table of `value(result)`, with a row for each workload and a column for each library."""
    names = [name for name in LIBRARIES if any(name in row for row in results.values())]
    rows = [
        [workload.name, *(number(value(row[name])) if name in row else EMPTY for name in names)]
        for workload, row in results.items()
    ]
    return table(title, ["Workload", *(LIBRARIES[name].label for name in names)], rows)


def speed_up(row: dict[str, Result], ours: str, peers: tuple[str, ...]) -> float | None:
    """How many times quicker `ours` is than the fastest of the `peers` that were run."""
    times = [row[peer].seconds for peer in peers if peer in row]
    return min(times) / row[ours].seconds if times and ours in row else None


def against(ratio: float | None, target: float | None) -> list[str]:
    """Two cells: a speed-up, and its target with the verdict."""
    shown = EMPTY if ratio is None else f"{ratio:.2f}"
    if ratio is None or target is None:
        return [shown, EMPTY]
    return [shown, f"{target:g}, met" if ratio >= target else f"**{target:g}, missed**"]


def beaten_by(row: dict[str, Result], ours: str) -> str:
    """The peers that are quicker. Eager is set against eager peers, and the jit against all."""
    if ours not in row:
        return EMPTY
    peers = [n for n in row if n not in OURS and (ours == "tl.jit" or not LIBRARIES[n].compiled)]
    winners = [LIBRARIES[name].label for name in peers if row[name].seconds < row[ours].seconds]
    return f"**{', '.join(winners)}**" if winners else "none"


def speed_ups(results: Results, device: str) -> str:
    """Our speed beside the targets."""
    rows = []
    for workload, row in results.items():
        eager, jit = workload.eager_target, workload.jit_target
        if device == "cuda":  # only the jit on the MLPs has a target there
            eager, jit = None, jit if workload.model == "mlp" else None
        cells = against(speed_up(row, "tl", ("torch",)), eager) + [beaten_by(row, "tl")]
        cells += against(speed_up(row, "tl.jit", JIT_PEERS[device]), jit)
        rows.append([workload.name, *cells, beaten_by(row, "tl.jit")])
    peer = "fastest peer" if device == "cpu" else "PyTorch"
    header = ["Eager over PyTorch", "Target", "Loses to", f"Jit over {peer}", "Target", "Loses to"]
    return table("Speed-ups", ["Workload", *header], rows)


def floors(results: Results, rate: float) -> str:
    """For the large steps, how much of the time their matrix products alone would take."""
    rows, names = [], (*OURS, *JIT_PEERS["cpu"])
    for workload, row in results.items():
        if not workload.large:
            continue
        floor = workload.flops() / rate
        shares = [f"{floor / row[name].seconds:.0%}" if name in row else EMPTY for name in names]
        rows.append([workload.name, number(floor * 1e6), *shares])
    header = ["Workload", "Floor, µs", *(LIBRARIES[name].label for name in names)]
    return table(f"The floor, at {rate / 1e9:,.0f} GFLOP/s, as a share of each step", header, rows)


def memory(results: Results) -> str:
    """Peak memory, and for the large steps its ratio to PyTorch's."""

    def ratio(row: dict[str, Result], ours: str) -> str:
        if ours not in row:
            return EMPTY
        times = row[ours].megabytes / row["torch"].megabytes
        return f"{times:.2f}, met" if times <= MEMORY_LIMIT else f"**{times:.2f}, missed**"

    rows = [
        [workload.name, *(ratio(row, ours) for ours in OURS)]
        for workload, row in results.items()
        if workload.large and "torch" in row
    ]
    title = f"Peak memory over PyTorch's: at most {MEMORY_LIMIT}"
    peaks = by_library("Peak memory above the import, MiB", results, lambda r: r.megabytes)
    return peaks + table(title, ["Workload", *(LIBRARIES[ours].label for ours in OURS)], rows)


def imports(seconds: dict[str, float]) -> str:
    """Import times, and ours against its limit."""
    extra = seconds["tinygrad_lr"] - seconds["numpy"]
    verdict = "met" if extra <= IMPORT_LIMIT else "**missed**"
    cells = [number(value * 1e3) for value in seconds.values()]
    header = [*seconds, f"Ours beyond NumPy's: at most {IMPORT_LIMIT * 1e3:.0f}"]
    return table("Import time, ms", header, [[*cells, f"{extra * 1e3:.0f}, {verdict}"]])


def crossover(times: dict[int, dict[str, dict[str, Result]]]) -> str:
    """From `times[batch][device]`: the batch size from which the GPU stays ahead of the CPU."""
    rows = []
    for ours in OURS:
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
    shapes = [[workload.name, workload.describe()] for workload in results]
    parts = [
        speed_ups(results, device),
        by_library("Microseconds a step", results, lambda r: r.seconds * 1e6),
        floors(results, rate),
        by_library("The first three calls, cold, ms", results, lambda r: r.first_calls * 1e3),
        memory(results) if device == "cpu" else "",
        table("Workloads", ["Workload", "Step"], shapes),
    ]
    return "".join(parts)


def write_between_markers(page: Path, device: str, text: str) -> None:
    """Replace the part of `page` that holds the results for `device`."""
    start, end = f"<!-- {device} results -->", f"<!-- end of {device} results -->"
    before, rest = page.read_text(encoding="utf-8").split(start)
    page.write_text(f"{before}{start}\n\n{text}{end}{rest.split(end)[1]}", encoding="utf-8")


def chart(results: Results, path: Path) -> None:
    """Draw the speed-ups as bars that start at 1, each with a tick at its target."""
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.4 + 0.32 * len(results)), layout="constrained")
    panels = [
        ("Eager, over PyTorch", "tl", ("torch",), "eager_target"),
        (
            "tl.jit, over the fastest of PyTorch,\ntorch.compile and jax.jit",
            "tl.jit",
            JIT_PEERS["cpu"],
            "jit_target",
        ),
    ]
    for axes, (title, ours, peers, field) in zip(
        figure.subplots(1, 2, sharex=True, sharey=True), panels
    ):
        for y, (workload, row) in enumerate(results.items()):
            ratio, target = speed_up(row, ours, peers), getattr(workload, field)
            if ratio is None:
                continue
            axes.barh(y, math.log2(ratio), 0.7, color="#2b7bba" if ratio >= 1 else "#d9692b")
            axes.text(1.01, y, f"{ratio:.2f}×", va="center", transform=axes.get_yaxis_transform())
            if target:
                axes.vlines(math.log2(target), y - 0.45, y + 0.45, color="black")
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.locator_params(axis="x", integer=True)
        axes.xaxis.set_major_formatter(lambda power, _: f"{2**power:.3g}×")
        axes.set_yticks(range(len(results)), [workload.name for workload in results])
        axes.set(title=title, ylim=(len(results) - 0.4, -0.6))
        axes.tick_params(axis="y", length=0)
        axes.use_sticky_edges = False
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Speed-up of a training step. Black ticks mark the targets.", size="medium")
    path.parent.mkdir(exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "benchmarks"}):
        figure.savefig(path, metadata={"Date": None})
