"""`tinygrad-lr run`"""

import argparse
import sys
from pathlib import Path

from ..pytorch import run_script
from . import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `run`."""
    parser.add_argument(
        "--watch", metavar="FILE", help="say what is wrong with the training, and write FILE.html"
    )
    parser.add_argument("script", nargs=argparse.PARSER, help="a Python file, and its arguments")


def run(args: argparse.Namespace) -> int:
    """Run the script, and report on it if asked, however it ends."""
    if args.watch is None:
        return run_script(args.script)
    from ..explainer.watching.run import check_name, watch

    check_name(args.watch)
    files.check_output(args.watch, args.script[0])
    page, watched = Path(args.watch).absolute(), watch()  # the script may change directory
    Path(args.script[0]).stat()  # a misspelt script must not cost an earlier page
    try:
        with watched:
            return run_script(args.script)
    finally:
        watched.save(page)
        print(f"\n{watched}\n\nWrote {args.watch}: open it in a browser.", file=sys.stderr)
