"""The options that say how to read a table, and checks on the files to write."""

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..utils.files import check_writable, replacing

if TYPE_CHECKING:
    from ..tables import Table
    from ..tables.learned import Learned

BUNDLED = {path.stem: path for path in (Path(__file__).parents[1] / "datasets").glob("*.csv")}
MARKS = {"point": ".", "comma": ",", "tab": "\t", "space": " ", ";": ";", "|": "|"}


def above(limit: int, kind: Callable[[str], float] = int) -> Callable[[str], Any]:
    """The type of an option that is a finite number above `limit`."""

    def number(text: str) -> float:
        if not limit < kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"expected a number above {limit}, not {text}")
        return kind(text)

    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the table's path and the options for reading it."""
    parser.add_argument("file", help=f"a CSV file, or one of: {', '.join(sorted(BUNDLED))}")
    add = parser.add_argument_group("reading (by default, judged from the file)").add_argument
    add("--encoding", help="such as cp949 or cp1252 (default: utf-8, or by the byte-order mark)")
    add("--separator", choices=["comma", "tab", "space", ";", "|"])
    add("--decimal", choices=["point", "comma"])
    add("--header", action=argparse.BooleanOptionalAction, help="whether a row names the columns")
    add("--skip-rows", type=above(-1), default=0, metavar="N", help="ignore the first N lines")


def read(args: argparse.Namespace, learned: "Learned | None" = None) -> "Table":
    """The table that the arguments name. A file of that name comes before a bundled table."""
    from ..tables import read_table

    path = args.file if Path(args.file).is_file() else BUNDLED.get(args.file, args.file)
    marks = MARKS.get(args.separator), MARKS.get(args.decimal)
    return read_table(path, args.encoding, *marks, args.header, args.skip_rows, learned)


def print_notes(table: "Table") -> None:
    """Say what was skipped or merged."""
    for note in dict.fromkeys(table.notes):
        print(f"note: {note}", file=sys.stderr)


def check_output(path: str | None, *others: str | None) -> None:
    """Refuse, before any work, a path that cannot be written or that is one of `others`."""
    if path is None:
        return
    check_writable(path)
    if any(_same_file(Path(path), Path(other)) for other in others if other):
        raise ValueError(f"{path} is named twice, and would be overwritten: choose another name")


def _same_file(a: Path, b: Path) -> bool:
    """Names cannot always tell: on macOS, data.csv and Data.csv are one file."""
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def write(path: str, content: bytes) -> None:
    """Write a file whole or not at all."""
    with replacing(path) as draft:
        draft.write_bytes(content)
