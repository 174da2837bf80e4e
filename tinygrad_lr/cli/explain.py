"""Show the backward pass of a formula, step by step."""

import argparse
import re
import sys

from . import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `tinygrad-lr explain`."""
    parser.add_argument("formula", help='such as "(w*x + b - y)**2"')
    parser.add_argument("values", nargs="*", metavar="NAME=VALUE", help="such as w=2 or x=[1,2,3]")
    parser.add_argument("--html", metavar="FILE", help="also write FILE: .html, .svg or .dot")
    parser.add_argument("--why", metavar="NAME", help="also say why NAME has its gradient")
    parser._negative_number_matcher = re.compile(r"-[^-]")  # "-log(p)" is a formula, not an option


def run(args: argparse.Namespace) -> int:
    """Print the account of the formula, and write its page if asked."""
    from ..explainer.formula import explain_formula

    files.check_output(args.html)
    try:
        story = explain_formula(args.formula, args.values)
    except ValueError as error:  # printed here, so that the mark stays under its place
        print(f"tinygrad-lr: error: {error}", file=sys.stderr)
        return 1
    if args.why and all(value.name != args.why for value in story.values):
        raise ValueError(f"--why {args.why}: the formula has no such variable")
    if args.html:
        story.save(args.html)
    print(story)
    if args.why:
        print(f"\n{story.why(args.why)}")
    if args.html:
        print(f"\nWrote {args.html}.")
    return 0
