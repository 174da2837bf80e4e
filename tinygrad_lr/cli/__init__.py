"""The `tinygrad-lr` command: arguments and printing only."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from .. import __version__
from . import explain, predict, run, train

COMMANDS = {
    "train": (train, "train a network on a table and score it on held-out rows"),
    "predict": (predict, "apply a saved model to a table"),
    "explain": (explain, "show a backward pass, step by step"),
    "run": (run, "run a PyTorch script on tinygrad_lr, unchanged"),
}


class Parser(argparse.ArgumentParser):
    """A parser whose complaints take one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = Parser(prog="tinygrad-lr", description="Train on tables; watch backward passes.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (module, summary) in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    args, rest = parser.parse_known_args(argv)
    if args.command == "explain":  # argparse ends a list of values at the first option
        args.values += rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if args.command != "run" and isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal may lack the letters of a table.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        status = COMMANDS[args.command][0].run(args)
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`: nobody is reading, so write no more
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        message = " ".join(str(error).splitlines()).strip() or type(error).__name__
        print(f"tinygrad-lr: error: {message}", file=sys.stderr)
        return 1
