"""Time training steps in tinygrad_lr and its peers. docs/benchmarks.md gives the method.

With no flag but --device, it runs everything and rewrites the results on that page. With any
other flag it only prints:

    python benchmarks/run.py -w mlp-small -l tl tl.jit torch jax.jit
    python benchmarks/run.py -w cnn -l tl torch --scale 1.2
"""

import argparse
import dataclasses
import platform
import subprocess
import sys
import tempfile
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import report
import worker
from libraries import LIBRARIES
from measure import import_seconds, in_new_process, measure, set_environment
from workloads import WORKLOADS

DOCS = Path(__file__).resolve().parent.parent / "docs"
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
    args = parser.parse_args(argv)
    args.full = args == parser.parse_args(["--device", args.device])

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


def gpu_against_cpu(args: argparse.Namespace) -> str:
    """Time our own large MLP on both devices as the batch grows."""
    times = {}
    for batch in CROSSOVER_BATCHES:
        workload = dataclasses.replace(WORKLOADS["mlp-large"], batch=batch)
        times[batch] = {
            device: measure(workload, list(report.OURS), device, args.rounds, args.seconds)
            for device in ("cpu", "cuda")
        }
    return report.crossover(times)


def main(argv: list[str] | None = None) -> None:
    args, began = parse(argv), time.perf_counter()
    with tempfile.TemporaryDirectory() as cache:
        threads = set_environment(cache)
        text = machine(args, threads, in_new_process(worker.blas))
        results, rate = {}, 0.0
        for name in args.workloads:
            print(f"{time.perf_counter() - began:4.0f} s  {name}", file=sys.stderr)
            workload = WORKLOADS[name].scaled(args.scale)
            if workload.large:  # the best of several tries, as a slow moment would raise the floor
                rate = max(rate, in_new_process(worker.gemm_rate, args.device))
            row = measure(workload, args.libraries, args.device, args.rounds, args.seconds)
            results[workload] = row
        text += report.tables(results, args.device, rate)

        if args.full and args.device == "cuda":
            text += gpu_against_cpu(args)
        elif args.full:
            text += report.imports(import_seconds(["numpy", "tinygrad_lr", "torch", "jax"], 5))
    print(text, end="")
    if args.full:
        report.write_between_markers(DOCS / "benchmarks.md", args.device, text)
    if args.full and args.device == "cpu":
        report.chart(results, DOCS / "images" / "benchmarks.svg")


if __name__ == "__main__":
    main()
