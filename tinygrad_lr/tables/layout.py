"""How a file is laid out, judged from its first rows: separator, header and decimal mark."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from .cells import NUMBER, is_number, is_word, tidy

Rows = dict[int, list[str]]  # by row number, as a spreadsheet counts them


def records(data: bytes, separator: str) -> Iterator[list[str]]:
    """The cells of each row of UTF-8 text."""
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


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


def find_separator(text: str) -> str:
    """The separator that splits the most rows evenly. In a tie, the one rarest within cells."""
    head = text.lstrip()[:100_000]
    shares = {}
    for separator in "\t;|, ":
        rows = records((squeeze(head) if separator == " " else head).encode(), separator)
        width, share = usual_width([row for row in rows if row])
        shares[separator] = share if width > 1 else 0
    if len(re.findall(r"\d\.?  +-?\d", head)) > head.count("\n") and shares[" "] >= shares["\t"]:
        shares["\t"] = 0  # numbers are lined up with spaces, and a tab is just more padding
    if max(shares[separator] for separator in "\t;|,") > 0.5:
        shares[" "] -= 0.02  # a few ragged rows are faults to report, and no sign of spaces
    best = max(shares, key=shares.__getitem__)
    enough = 0.5 if best == " " else 0
    return best if shares[best] > enough else "\t"


def find_header(rows: Rows, width: int, sure: bool) -> int | None:
    """The row that names the columns, if any: it has words where the rows below have numbers."""
    full = {n: (row + [""])[:width] for n, row in rows.items() if _fits(row, width, rows)}
    columns = list(zip(*full.values()))
    below = [cells[1:] or cells for cells in columns]
    numeric = [i for i, c in enumerate(below) if sum(map(is_number, c)) > sum(map(is_word, c))]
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


def last_title(rows: Rows, width: int) -> int:
    """In a table with no header, the last of the top rows that hold a lone phrase; or 0."""
    titles = itertools.takewhile(lambda n: is_word(rows[n][0]) and not any(rows[n][1:]), rows)
    return max(titles, default=0) if width > 2 else 0  # in a narrow table, that could be data


def _fits(row: list[str], width: int, rows: Rows) -> bool:
    """Whether a row is as wide as the table, give or take a separator at the end of lines."""
    if len(row) == width - 1:
        return not any(other[-1] for other in rows.values() if len(other) == width)
    return len(row) >= width and not any(row[width:])


def find_decimal(rows: Rows, separator: str) -> str:
    """The decimal mark, from numbers that can be read in one way only, unlike 1,234."""
    votes, unclear = Counter[str](), []
    for n, row in rows.items():
        for cell in row:
            marks = [mark for mark in NUMBER if NUMBER[mark].fullmatch(cell)]
            if len(marks) == 1:
                votes[marks[0]] += 1
            elif marks and re.search("[.,]", cell):
                unclear.append((cell, n))
    if separator != ";" and not votes[","]:  # nothing suggests that 1.234 could be a thousand
        unclear = [(cell, n) for cell, n in unclear if "," in cell]
    if unclear and len(votes) != 1:
        cell, n = unclear[0]
        raise ValueError(
            f"{cell!r} in row {n} may have a decimal mark or a thousands mark: "
            "pass --decimal point or --decimal comma"
        )
    return "," if votes[","] > votes["."] else "."
