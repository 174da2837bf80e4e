"""Time training steps in tinygrad_lr and its peers. docs/benchmarks.md gives the method.

With no flag but --device, it runs everything and rewrites the results on that page. With --save it
replaces the rows of the workloads named. Otherwise it only prints:

    python benchmarks/run.py -w mlp-small -l tl tl.jit torch jax.jit
    python benchmarks/run.py -w cnn -l tl torch --scale 1.2
    python benchmarks/run.py -w lstm gru --save
"""

import argparse
import dataclasses
import json
import platform
import signal
import subprocess
import sys
import tempfile
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import report
import worker
from libraries import LIBRARIES
from measure import Result, import_seconds, in_new_process, measure, set_environment
from workloads import WORKLOADS, Workload

HERE = Path(__file__).resolve().parent
DOCS = HERE.parent / "docs"
CACHE = Path.home() / ".cache" / "tinygrad_lr_benchmarks"
CROSSOVER_BATCHES = (1, 16, 64, 256, 1024, 4096)


def positive(kind):
    """An argument type: a number of this `kind` above 0."""

    def positive_number(text):
        if not 0 < kind(text) < float("inf"):
            raise ValueError
        return kind(text)

    return positive_number


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("-w", "--workloads", nargs="+", choices=WORKLOADS, metavar="NAME", help="%(choices)s")
    add("-l", "--libraries", nargs="+", choices=LIBRARIES, metavar="NAME", help="%(choices)s")
    add("--scale", type=positive(float), default=1, help="multiply the batch and the inner sizes")
    add("--rounds", type=positive(int), default=7, help="timed rounds for each library")
    add("--seconds", type=positive(float), default=0.05, help="the length of a round")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--cold", action="store_true", help="give every compiler an empty cache")
    add("--save", action="store_true", help="replace these workloads' rows on the page")
    args = parser.parse_args(argv)
    args.full = args == parser.parse_args(["--device", args.device])
    changed = {key for key, value in vars(args).items() if value != parser.get_default(key)}
    if args.save and changed & {"libraries", "scale", "rounds", "seconds"}:
        parser.error("a saved row has every library, at the usual size and length")
    args.save |= args.full

    offered = [name for name, library in LIBRARIES.items() if args.device in library.devices]
    if not set(args.libraries or []) <= set(offered):
        parser.error(f"on {args.device}, the libraries are {', '.join(offered)}")
    args.libraries = [name for name in offered if name in (args.libraries or offered)]
    args.workloads = args.workloads or list(WORKLOADS)
    return args


def machine(args: argparse.Namespace, threads: int, blas: str) -> str:
    """A paragraph on the hardware and the versions."""
    info = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in info if line.startswith("model name"))
    hardware = next(names, platform.machine())
    if args.device == "cuda":
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        hardware += ", " + subprocess.check_output(query, text=True).strip()
    packages = ["numpy", *(["llvmlite"] if "tl.jit" in args.libraries else [])]
    packages += [LIBRARIES[name].imports[0].partition(".")[0] for name in args.libraries]
    try:
        versions = ", ".join(f"{package} {version(package)}" for package in dict.fromkeys(packages))
    except PackageNotFoundError as error:
        fix = 'pip install -e ".[jit]" -r benchmarks/requirements.txt'
        raise SystemExit(f"{error.name} is missing: run `{fix}`, or leave it out with -l") from None
    return (
        f"{hardware}; threads: {threads}; BLAS: {blas}.\n"
        f"Python {platform.python_version()}, {versions}.\n\n"
    )


def measure_row(workload: Workload, names: list[str], device: str, args: argparse.Namespace):
    """Compilers keep their caches between runs, but ours starts empty for a row that is saved."""
    with tempfile.TemporaryDirectory() as empty:
        caches = {}
        for name in names:
            cold = args.cold or (args.save and name in report.COMPARISONS)
            caches[name] = (Path(empty) if cold else CACHE) / name
        return measure(workload, caches, device, args.rounds, args.seconds)


def gpu_against_cpu(args: argparse.Namespace) -> str:
    """Time our own large MLP on both devices as the batch grows."""
    times = {}
    for batch in CROSSOVER_BATCHES:
        workload = dataclasses.replace(WORKLOADS["mlp-large"], batch=batch)
        times[batch] = {
            device: measure_row(workload, report.ON_BOTH_DEVICES, device, args)
            for device in ("cpu", "cuda")
        }
    return report.crossover(times)


def open_record(path: Path, machine: str, merge: bool) -> dict:
    """What was measured: nothing yet, or the saved figures if new rows are to join them."""
    if not (merge and path.exists()):
        return {"machine": machine, "rate": 0.0, "rows": {}, "appendix": ""}
    record = json.loads(path.read_text(encoding="utf-8"))
    if record["machine"] != machine:
        raise SystemExit(f"run everything again: the saved rows are from\n{record['machine']}")
    return record


def results_of(record: dict, scale: float) -> report.Results:
    """The rows of a record, in the order of the tables."""
    return {
        workload.scaled(scale): {key: Result(**row) for key, row in record["rows"][name].items()}
        for name, workload in WORKLOADS.items()
        if name in record["rows"]
    }


def main(argv: list[str] | None = None) -> None:
    args, began = parse(argv), time.perf_counter()
    path, threads = HERE / f"results_{args.device}.json", set_environment()
    setting = machine(args, threads, in_new_process(worker.blas))
    record = open_record(path, setting, merge=args.save and not args.full)
    if args.full and args.device == "cuda":
        record["appendix"] = gpu_against_cpu(args)
    elif args.full:
        modules = ["numpy", "tinygrad_lr", "torch", "jax"]
        record["appendix"] = report.imports(import_seconds(modules, 5))
    for name in args.workloads:
        print(f"{time.perf_counter() - began:4.0f} s  {name}", file=sys.stderr)
        workload = WORKLOADS[name].scaled(args.scale)
        if workload.flops():  # the best of several tries, as a slow moment would raise the floor
            record["rate"] = max(record["rate"], in_new_process(worker.gemm_rate, args.device))
        row = measure_row(workload, args.libraries, args.device, args)
        record["rows"][name] = {key: dataclasses.asdict(result) for key, result in row.items()}
        if args.save:  # at once, so that a run that stops can go on with --save
            path.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")

    results = results_of(record, args.scale)
    text = setting + report.tables(results, args.device, record["rate"]) + record["appendix"]
    print(text, end="")
    if args.save:
        report.write_between_markers(DOCS / "benchmarks.md", args.device, text)
    if args.save and args.device == "cpu":
        report.chart(results, DOCS / "images" / "benchmarks.svg")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers end too
    main()
