"""Read a delimited text file, as people save them, into named columns."""

import contextlib
import csv
import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..backend import Array
from . import cells, layout

TOTAL = re.compile(
    r"((grand )?totals?|sum|summe|gesamt|합계|총계|合計|合计|итого):?", re.IGNORECASE
)


@dataclass
class Table:
    """Named columns. The frame's index holds each row's number in the file."""

    frame: Any
    decimal: str
    has_header: bool
    notes: list[str]  # what was skipped or merged on the way, for the user to see

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return list(self.frame.columns)

    def named(self, name: str) -> str | None:
        """The one column with this name, give or take letter case, spaces and underscores."""
        name, names = cells.tidy(name), self.names
        if names.count(name) == 1:
            return name
        found = [own for own in names if _loosely(own) == _loosely(name)]
        return found[0] if len(found) == 1 else None

    def select(self, *wanted: str) -> list[str]:
        """The columns meant by names, positions from 1, "last", ranges "A:B" and lists "A,B"."""
        places = {str(i): name for i, name in enumerate(self.names, 1)}
        places |= {"first": self.names[0], "last": self.names[-1]}
        found = []
        for text in wanted:
            if name := self.named(text) or places.get(text.strip().casefold()):
                found.append(name)
            elif "," in text:
                found += self.select(*text.split(","))
            elif text.count(":") == 1:
                ends = sorted(self.names.index(self.select(end)[0]) for end in text.split(":"))
                found += self.names[ends[0] : ends[1] + 1]
            else:
                raise ValueError(f"there is no column {text!r}: {self.contents()}")
        return list(dict.fromkeys(found))

    def contents(self) -> str:
        """Which columns there are, for an error message."""
        if len(self.names) == 1:
            return f"only {self.names[0][:40]!r} was found: check --separator and --skip-rows"
        if self.has_header:
            more = ", ..." if len(self.names) > 40 else ""
            return f"the file has {', '.join(self.names[:40])}{more}"
        return f"no header was found, so name one of 1 to {len(self.names)}, or pass --header"

    def distinct(self, name: str) -> tuple[list[str], Array]:
        """A column's different cells, tidied, and for each row which of them it has."""
        codes, values = pd.factorize(self.frame[name], use_na_sentinel=False)
        return [
            cells.tidy(v) if isinstance(v, str) else str(v).replace(".", self.decimal)
            for v in values.tolist()
        ], codes

    def parsed(self, name: str) -> bool:
        """Whether pandas found nothing but numbers and gaps in a column."""
        return self.frame[name].dtype.kind in "iuf"

    def numbers(self, name: str, fix: str = "correct or empty the cell") -> Array:
        """A column as float64, with NaN for gaps. Any other cell is an error."""
        column = self.frame[name]
        if self.parsed(name):
            values = column.to_numpy(float)
        else:
            texts, codes = self.distinct(name)
            read = [cells.number(text, self.decimal) for text in texts]
            if read.count(None) > len(read) / 2:  # it may be pasted in, with the other decimal mark
                mark = "," if self.decimal == "." else "."
                other = [cells.number(text, mark) for text in texts]
                if None not in other:
                    read = other
            # A cell that is no number becomes infinity, and so is reported with those that are.
            values = np.array([np.inf if value is None else value for value in read])[codes]
        if (stray := np.flatnonzero(np.isinf(values))).size:
            raise ValueError(
                f"row {column.index[stray[0]]}, column {name!r}: expected a finite number such as "
                f"1{self.decimal}5, but found {str(column.iloc[stray[0]])[:40]!r} "
                f"({stray.size} such in the column): {fix}"
            )
        return values

    def labels(self, name: str) -> tuple[list[str], Array]:
        """A column's categories, commonest first, with "" for gaps; and each row's category."""
        texts, codes = self.distinct(name)
        spelled = pd.Series([cells.label(text, self.decimal) for text in texts], dtype=object)
        spelled = spelled.iloc[np.argsort(-np.bincount(codes), kind="stable")]
        keys = spelled.map(cells.category)
        usual = spelled.groupby(keys).transform("first")  # each category's commonest spelling
        if (odd := spelled[spelled != usual]).size:
            self.notes.append(f"column {name!r}: took {odd.iloc[0]!r} for {usual[odd.index[0]]!r}")
        merged, labels = pd.factorize(usual)
        of_text = merged[np.argsort(spelled.index)]  # back in the order of `texts`
        return list(labels), of_text[codes]


def _loosely(name: str) -> str:
    return re.sub(r"[ _]", "", name.casefold())


@contextlib.contextmanager
def _blaming_quotes() -> Iterator[None]:
    try:
        yield
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f'a cell is too long, or its quote (") never closes: {error}') from error


@_blaming_quotes()
def read_table(
    path: str | Path,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
) -> Table:
    """Read a table. What is left as None is judged from the file's first rows."""
    text = _read_text(path, encoding, skip_rows)
    separator = separator or layout.find_separator(text)
    data = (layout.squeeze(text) if separator == " " else text).encode()
    del text

    rows = layout.first_rows(data, separator)
    width, _ = layout.usual_width(list(rows.values()))
    top = None if header is False else layout.find_header(rows, width, sure=bool(header))
    if header and top is None:
        top = min(rows)
    names = _names(rows[top] if top else [], width)
    above = top or layout.last_title(rows, width)
    decimal = decimal or layout.find_decimal({n: rows[n] for n in rows if n > above}, separator)
    filled = _filled_rows(data, separator, width, above)
    if not filled.size:
        raise ValueError(f"{path} has a header and no rows below it")
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = pd.read_csv(
            io.BytesIO(data), sep=separator, decimal=decimal, skipinitialspace=True,
            names=names, usecols=range(width), skiprows=int(filled[0]) - 1, skip_blank_lines=False,
            keep_default_na=False, na_values=cells.MISSING,
        )  # fmt: skip
    frame.index += filled[0]
    notes = [f"skipped the title in row {n}" for n in rows if n <= above and n != top][:3]
    last_row = frame.loc[filled[-1]].dropna()
    if last_row.size and TOTAL.fullmatch(cells.tidy(last_row.iloc[0])):
        notes.append(f"skipped the totals in row {filled[-1]}")
        filled = filled[:-1]
    frame = frame.loc[filled]
    # A separator at the end of each line makes a last column with no name and no values.
    if frame[names[-1]].isna().all() and not (top and any(rows[top][width - 1 :])):
        frame = frame.iloc[:, :-1]
    return Table(frame, decimal, top is not None, notes)


def _read_text(path: str | Path, encoding: str, skip_rows: int) -> str:
    """The file's text. Skipped rows are left blank, so that the others keep their numbers."""
    try:
        text = Path(path).read_text(encoding)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text ({error}). Save it as CSV UTF-8, or pass --encoding: "
            "cp949 for Korean Windows, cp1252 for Western Windows, utf-16 for 'Unicode text'"
        ) from error
    text = text.removeprefix("\ufeff").replace("\0", "")
    text = "\n" * skip_rows + "".join(text.split("\n", skip_rows)[skip_rows:])
    if not re.search(r"\w", text):
        where = " below the skipped rows" if skip_rows > 0 else ""
        raise ValueError(f"{path} is empty{where}")
    return text


def _names(header: list[str], width: int) -> list[str]:
    """A different name for each column."""
    names: dict[str, None] = {}
    for place, name in enumerate((header + [""] * width)[:width], 1):
        name = name or f"column {place}"
        names[f"{name} (column {place})" if name in names else name] = None
    return list(names)


def _filled_rows(data: bytes, separator: str, width: int, top: int) -> Array:
    """The numbers of the rows below `top` that hold something, all checked to be `width` wide.

    pandas pads a short row, which would put its cells under the wrong names without a word.
    """
    rows = layout.records(data, separator)
    widths = np.fromiter((len(row) if any(map(str.strip, row)) else 0 for row in rows), int)
    widths[:top] = 0
    if (ragged := np.flatnonzero((widths != 0) & (widths != width))).size:
        raise ValueError(
            f"row {ragged[0] + 1} has {widths[ragged[0]]} cells, but most rows have {width} when "
            f"split at {separator!r}: correct or delete it, or pass --separator or --skip-rows"
        )
    return np.flatnonzero(widths) + 1
