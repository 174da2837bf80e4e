"""`tinygrad-lr run`"""

import argparse

from ..pytorch import run_script


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `run`."""
    parser.add_argument("script", nargs=argparse.PARSER, help="a Python file, and its arguments")


def run(args: argparse.Namespace) -> int:
    """Run the script."""
    return run_script(args.script)
