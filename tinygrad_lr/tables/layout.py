"""How a file is laid out: its separator, its header, and its columns' decimal marks."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from .cells import NUMBER, is_number, is_word, loosely, tidy
from .learned import Learned

Rows = dict[int, list[str]]  # by row number, as a spreadsheet counts them
MOST_COLUMNS = 100_000


def records(data: bytes, separator: str) -> Iterator[list[str]]:
    """The cells of each row of UTF-8 text."""
    lines, n = io.TextIOWrapper(io.BytesIO(data), "utf-8"), 0
    try:
        for n, row in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1):
            if len(row) > MOST_COLUMNS:
                raise ValueError(f"row {n} has {len(row):,} cells: the limit is {MOST_COLUMNS:,}")
            yield row
    except csv.Error as error:
        raise ValueError(
            f"row {n + 1} has a cell beyond the limit of {csv.field_size_limit():,} characters, "
            'or a quote (") that never closes'
        ) from error


def squeeze(text: str) -> str:
    """Text whose columns are lined up with spaces and tabs, as a file separated by spaces."""
    return "\n".join(line.strip() for line in text.replace("\t", " ").split("\n"))


def first_rows(data: bytes, separator: str) -> Rows:
    """The first rows that are not empty, tidied."""
    rows = enumerate(records(data, separator), 1)
    filled = ((n, row) for n, row in rows if "".join(row).strip())
    return {n: [tidy(cell) for cell in row] for n, row in itertools.islice(filled, 300)}


def usual_width(rows: list[list[str]]) -> tuple[int, float]:
    """The commonest number of cells in a row, and the share of the rows that have it."""
    width, count = Counter(len(row) for row in reversed(rows)).most_common(1)[0]
    return width, count / len(rows)


def find_separator(text: str, learned: Learned | None) -> str:
    """The separator that splits the most rows evenly. In a tie, the one rarest within cells."""
    head = text.lstrip()[: MOST_COLUMNS - 1]
    shares = {}
    for separator in "\t;|, ":
        data = (squeeze(head) if separator == " " else head).encode()
        rows = [row for row in records(data, separator) if row]
        if learned and separator == learned.separator and learned.recognises(rows[:20]):
            return separator  # even if it splits nothing: "85,5" may be a table of one column
        width, share = usual_width(rows)
        shares[separator] = share if width > 1 else 0
    if len(re.findall(r"\d\.?  +-?\d", head)) > head.count("\n") and shares[" "] >= shares["\t"]:
        shares["\t"] = 0  # numbers are lined up with spaces, and a tab is just more padding
    if max(shares[separator] for separator in "\t;|,") > 0.5:
        shares[" "] -= 0.02  # a few ragged rows are faults to report, and no sign of spaces
    best = max(shares, key=shares.__getitem__)
    enough = 0.5 if best == " " else 0
    return best if shares[best] > enough else "\t"


def find_header(rows: Rows, width: int, sure: bool, learned: Learned | None) -> int | None:
    """The row that names the columns, if any: it has words where the rows below have numbers."""
    full = {n: (row + [""])[:width] for n, row in rows.items() if _fits(row, width, rows)}
    columns = list(zip(*full.values()))
    below = [cells[1:] or cells for cells in columns]
    numeric = [i for i, c in enumerate(below) if sum(map(is_number, c)) > sum(map(is_word, c))]
    if learned and (named := learned.header_among(full)):
        return named
    if learned and (order := learned.orders.get(width) or learned.orders.get(width - 1)):
        numeric = [i for i, name in enumerate(order) if "scale" in learned.inputs.get(name, ())]
        if not numeric:
            return None
    if not numeric:  # among words alone, a header is a row whose cells do not come again
        first = max(list(full)[:10], key=lambda n: sum(map(bool, full[n])))
        repeats = sum(cells.count(cell) > 1 for cell, cells in zip(full[first], columns))
        return first if repeats < width / 2 else None
    words = {}  # a title or a row of group names has fewer than the header
    for n, row in full.items():
        if any(is_word(row[i]) for i in numeric):
            words[n] = sum(map(is_word, row))
        elif any(row[i] for i in numeric):
            break
    top = max(words, key=words.__getitem__, default=None)
    if top and not sure and sum(is_number(full[top][i]) for i in numeric) >= len(numeric) / 2:
        raise ValueError(
            f"row {top} mixes words and numbers ({', '.join(full[top])[:60]}), so it may be the "
            "header, or data with a stray cell: pass --header or --no-header"
        )
    return top


def last_title(rows: Rows, width: int, labels: set[str]) -> int:
    """In a table with no header, the last of the top rows that hold a lone phrase; or 0."""

    def lone(n: int) -> bool:
        return is_word(rows[n][0]) and not any(rows[n][1:]) and loosely(rows[n][0]) not in labels

    titles = itertools.takewhile(lone, rows)
    return max(titles, default=0) if width > 2 else 0  # in a narrow table, that could be data


def _fits(row: list[str], width: int, rows: Rows) -> bool:
    """Whether a row is as wide as the table, give or take a separator at the end of lines."""
    if len(row) == width - 1:
        return not any(other[-1] for other in rows.values() if len(other) == width)
    return len(row) >= width and not any(row[width:])


def marks_in(cells: Iterable[str]) -> tuple[Counter[str], list[str]]:
    """How many cells show each decimal mark; and those that read both ways, as 1,234 does."""
    votes, unclear = Counter[str](), []
    for cell in filter(re.compile("[.,]").search, cells):
        marks = [mark for mark in NUMBER if NUMBER[mark].fullmatch(cell)]
        if len(marks) == 1:
            votes[marks[0]] += 1
        elif marks:
            unclear.append(cell)
    return votes, unclear


def find_decimals(
    columns: dict[str, list[str]], separator: str, given: str | None, learned: dict[str, str]
) -> Iterator[tuple[str, str | None, list[str]]]:
    """Each column's name, decimal mark (None if nothing tells), and cells that read both ways."""
    evidence = {name: marks_in(cells) for name, cells in columns.items()}
    shown = {name: votes.most_common(1)[0][0] for name, (votes, _) in evidence.items() if votes}
    marks = set(shown.values())
    if any(learned.get(name, mark) != mark for name, mark in shown.items()):
        learned = {}  # this file plainly has another custom than the model's
    for name, (votes, unclear) in evidence.items():
        mark = given or learned.get(name) or (min(marks) if len(marks) == 1 else None)
        if votes.total() > len(unclear):
            mark = shown[name]
        elif unclear and not mark and separator != ";" and "," not in "".join([*marks, *unclear]):
            mark = "."  # nothing suggests that 1.234 could be a thousand
        yield name, mark, unclear
