"""`tinygrad-lr train`"""

import argparse
import importlib.util
import io
import json
import sys
import time
from pathlib import Path
from typing import Any

from . import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `train`."""
    files.add_arguments(parser)
    add = parser.add_argument_group("columns (a name, a position from 1, A:B or A,B)").add_argument
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
    add("--target", **several, help="what to predict (default: the last column)")
    add("--drop", **several, help="leave these out")
    add(
        "--keep",
        **several,
        help="use these although they look like ids, dates, text or misspellings",
    )
    add("--categorical", **several, help="one-hot encode these although they hold numbers")
    add = parser.add_argument_group("training").add_argument
    add("--task", choices=["regression", "classification"], help="default: judged from the target")
    add("--hidden", type=files.above(-1), nargs="*", default=[64, 64], metavar="WIDTH",
        help="the hidden layers; 0 for a linear model (default: 64 64)")  # fmt: skip
    add("--epochs", type=files.above(0), help="default: 5 to 200, fewer for more rows")
    add("--batch-size", type=files.above(0), help="default: 64, or 256 for a large table")
    add("--lr", type=files.above(0, float), help="the learning rate (default: 0.003 for adam)")
    add("--optimizer", type=str.lower, choices=["adam", "adamw", "rmsprop", "sgd"], default="adam")
    add("--seed", type=files.above(-1), default=0, help="for the split, weights and batches")
    add("--device", help="cpu or cuda")
    add = parser.add_argument_group("output").add_argument
    add("--plot", metavar="FILE", help="draw the losses in a .png, .svg or .pdf file")
    add("--save", metavar="FILE", help="write the model, for `tinygrad-lr predict`")
    add("--json", action="store_true", help="print the report as JSON")


def run(args: argparse.Namespace) -> None:
    """Train, print the report, and write what was asked for."""
    from ..tables import Settings, train

    files.check_output(args.save, args.file)
    files.check_output(args.plot, args.file, args.save)
    if args.plot and Path(args.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot needs a name that ends in .png, .svg or .pdf, not {args.plot}")
    if args.plot and not importlib.util.find_spec("matplotlib"):
        raise RuntimeError("--plot needs Matplotlib: run `pip install matplotlib`")
    table, shown = files.read(args), time.monotonic()

    def progress(epoch: int, epochs: int, loss: float, validation: float) -> None:
        nonlocal shown
        if time.monotonic() - shown > 2:
            shown = time.monotonic()
            line = f"epoch {epoch} of {epochs}: loss {loss:.4g}, validation {validation:.4g}"
            print(line, file=sys.stderr)

    hidden = [width for width in args.hidden if width]
    settings = Settings(
        hidden, args.epochs, args.batch_size, args.lr, args.optimizer, args.seed, args.device
    )
    choices = args.target or ["last"], args.task, args.drop, args.keep, args.categorical
    model, report = train(table, *choices, settings, progress)
    files.print_notes(table)
    if args.save:
        model.save(args.save)
    if args.plot:
        plot(report["history"], args.plot)
    print(json.dumps(report) if args.json else "\n".join(describe(report)))


def describe(report: dict[str, Any]) -> list[str]:
    """The report as lines of text."""
    rows, held, classes = report["rows"], report["test_rows"], report["classes"]
    lines = [f"Target: {', '.join(report['target'])} ({report['task']}"]
    lines[0] += f", {len(classes)} classes)" if classes else ")"
    lines += [f"Rows: {rows - held} to train, {held} to test"]
    if dropped := report["rows_without_target"]:
        lines[-1] += f", {dropped} dropped for having no target"
    width = max(len(recipe["name"]) for recipe in report["columns"])
    lines += [f"Features: {report['features']}"]
    lines += [f"  {r['name']:{width}}  {treatment(r)}" for r in report["columns"]]
    losses = [validation for _, validation in report["history"]]
    lines += [f"Epochs: {len(losses)}, of which {losses.index(min(losses)) + 1} validated best", ""]
    trivial = "class frequencies" if classes else "the mean"
    lines += [f"{'Test rows':20}{'model':>10}{'baseline':>12} ({trivial})"]
    for name, score in report["test"].items():
        if score is not None:
            title = name.replace("loss", "loss (cross-entropy)" if classes else "loss (mse)")
            lines += [f"{title.replace('_', ' '):20}{score:10.4g}{report['baseline'][name]:12.4g}"]
    return lines


def treatment(recipe: dict[str, Any]) -> str:
    """What was done with a column."""
    if "unused" in recipe:
        return f"left out: {recipe['unused']}"
    if "categories" in recipe:
        labels = [label or "(missing)" for label in recipe["categories"]]
        text = f"one-hot, {len(labels)}: {', '.join(labels[:5])}" + ", ..." * (len(labels) > 5)
        return text + (f"; {recipe['rare']} rarer ones are all zeros" if recipe["rare"] else "")
    filled = f"; {recipe['missing']} missing, filled with the mean" if recipe["missing"] else ""
    return f"standardised (mean {recipe['mean']:.4g}, deviation {recipe['scale']:.4g}){filled}"


def plot(history: list[list[float]], path: str) -> None:
    """Draw both losses against the epoch."""
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    axes = figure.add_subplot(xlabel="epoch", ylabel="loss")
    axes.plot(range(1, len(history) + 1), history, ".-", label=["training", "validation"])
    axes.legend()
    figure.savefig(image := io.BytesIO(), format=Path(path).suffix[1:])
    files.write(path, image.getvalue())
