"""Read a delimited text file, as people save them, into named columns."""

import io
import json
import re
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..backend import Array
from . import cells, layout
from .learned import Learned
from .table import Table

Sample = dict[str, list[str]]  # the first cells of each column
TOTAL = re.compile(
    r"((grand )?totals?|sum|summe|gesamt|합계|총계|合計|合计|итого):?", re.IGNORECASE
)


def read_table(
    path: str | Path,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    learned: Learned | None = None,
) -> Table:
    """Read a table. What is left as None is judged from the file, and from what a model learned."""
    parse = partial(_parse, _read_text(path, encoding, skip_rows), separator, decimal, header)
    return parse(learned) if learned else replace(parse(None), again=parse)


def _parse(
    text: str,
    separator: str | None,
    decimal: str | None,
    header: bool | None,
    learned: Learned | None,
) -> Table:
    separator = separator or layout.find_separator(text, learned)
    data = (layout.squeeze(text) if separator == " " else text).encode()
    rows = layout.first_rows(data, separator)
    width, _ = layout.usual_width(list(rows.values()))
    top = None if header is False else layout.find_header(rows, width, bool(header), learned)
    if header and top is None:
        top = min(rows)
    labels = learned.labels if learned else set()  # a row that starts with one of these is data
    above = top or layout.last_title(rows, width, labels)
    filled = _filled_rows(data, separator, width, above)
    names = _names(rows[top] if top else [], width)
    below = [row for n, row in rows.items() if n > above]
    first = {name: [row[i] for row in below] for i, name in enumerate(names)}
    frame = _read_cells(data, separator, names, first, filled)
    notes = [f"skipped the title in row {n}" for n in rows if n <= above and n != top][:3]
    if len(frame) > 1 and _ends_with_totals(frame, labels):
        notes.append(f"skipped the totals in row {filled[-1]}")
        frame = frame.iloc[:-1]
    table = Table(frame, top is not None, separator, {}, notes)
    # A separator at the end of each line makes a last column with no name and no values.
    unnamed = not any(first[names[-1]]) and not (top and any(rows[top][width - 1 :]))
    spare = unnamed and frame[names[-1]].isna().all()
    if not learned:
        table = replace(table, frame=frame.iloc[:, :-1]) if spare else table
        return replace(table, decimals=_decimals(table, first, decimal, dict.fromkeys(names)))
    own = _match(table, learned, spare)
    needed = {own[name]: recipe.get("decimal") for name, recipe in learned.inputs.items()}
    marks = _decimals(table, first, decimal, needed)
    frame = frame[list(own.values())].set_axis(list(own), axis=1)
    return replace(table, frame=frame, decimals={n: marks[own[n]] for n in own if own[n] in marks})


def _read_text(path: str | Path, encoding: str | None, skip_rows: int) -> str:
    """The file's text. Skipped rows are left blank, so that the others keep their numbers."""
    raw = Path(path).read_bytes()
    encoding = encoding or json.detect_encoding(raw)  # UTF-8, or what a byte-order mark says
    try:
        text = io.TextIOWrapper(io.BytesIO(raw), encoding).read()
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text ({error}). Save it as CSV UTF-8, or pass --encoding: "
            "cp949 for Korean Windows, cp1252 for Western Windows, utf-16-le, ..."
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
    if not widths.any():
        raise ValueError("the file has a header and no rows below it")
    return np.flatnonzero(widths) + 1


def _read_cells(data: bytes, separator: str, names: list[str], first: Sample, filled: Array) -> Any:
    """The filled rows: as numbers where pandas, which is quick, can lose nothing; else as text."""
    votes, _ = layout.marks_in(cell for sample in first.values() for cell in sample[:20])
    decimal = "," if votes[","] > votes["."] else "."
    read = partial(
        pd.read_csv, sep=separator, decimal=decimal, skipinitialspace=True, names=names,
        skiprows=int(filled[0]) - 1, skip_blank_lines=False, keep_default_na=False,
        na_values=cells.MISSING,
    )  # fmt: skip
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = read(io.BytesIO(data), usecols=range(len(names)))
    except pd.errors.ParserError as error:
        raise ValueError(f'row {filled[-1]} has a quote (") that never closes') from error
    doubted = [i for i, n in enumerate(names) if not _faithful(frame[n], first[n], decimal)]
    if doubted:
        texts = read(io.BytesIO(data), usecols=doubted, dtype=object)
        frame = pd.concat([frame.drop(columns=texts.columns), texts], axis=1)[names]
    return frame.set_axis(frame.index + filled[0]).loc[filled]


def _faithful(column: Any, sample: list[str], decimal: str) -> bool:
    """Whether pandas surely kept the meaning of each cell, as it may not for 007, 1.10 or 8.500."""
    if column.dtype.kind in "iu":
        return not any(re.match(r"0\d", cell) for cell in sample)
    if column.dtype.kind == "f":
        votes, unclear = layout.marks_in(sample)
        return votes[decimal] > len(unclear) and len(set(sample)) > min(50, len(sample) / 2)
    return pd.api.types.is_string_dtype(column)


def _ends_with_totals(frame: Any, labels: set[str]) -> bool:
    """Whether the last row starts with a word such as "Total", which is no category."""
    for name, cell in frame.iloc[-1].dropna().iloc[:1].items():
        if TOTAL.fullmatch(text := cells.tidy(str(cell))):
            return (frame[name] == cell).sum() == 1 and cells.loosely(text) not in labels
    return False


def _match(table: Table, learned: Learned, spare: bool) -> dict[str, str]:
    """For each of a model's inputs, its column: by name, or by position if a header is absent."""
    if table.has_header and learned.has_header:
        found = {name: own for name in learned.inputs if (own := table.named(name))}
        if absent := [name for name in learned.inputs if name not in found]:
            raise ValueError(f"the model needs the column {absent[0]!r}, but {table.contents()}")
        return found
    if table.has_header:
        table.notes.append("took the first row for a header: if it is data, pass --no-header")
    width = len(table.names)
    orders = [learned.orders[n] for n in range(width - spare, width + 1) if n in learned.orders]
    if not orders:
        raise ValueError(
            f"without a header, columns are matched by position: expected {max(learned.orders)}, "
            f"or {min(learned.orders)} without the target, not {width - spare}"
        )
    if orders[0] != orders[-1][: len(orders[0])]:
        raise ValueError(
            "each row ends with a separator, so it may have the target or not: remove the "
            "separators, or write NA after them"
        )
    return {name: own for name, own in zip(orders[0], table.names) if name in learned.inputs}


def _decimals(
    table: Table, first: Sample, given: str | None, needed: dict[str, str | None]
) -> dict[str, str]:
    """The decimal marks of the `needed` columns, which come with those of training, if any."""
    columns = {
        name: first[name] if table.parsed(name) else table.distinct(name)[0]
        for name in table.names
        if sum(map(cells.is_word, first[name])) <= len(first[name]) / 2
    }
    known = {name: mark for name, mark in needed.items() if mark}
    decimals = {}
    for name, mark, unclear in layout.find_decimals(columns, table.separator, given, known):
        if unclear and not mark and name in needed:
            texts, codes = table.distinct(name)
            row = table.frame.index[codes == texts.index(unclear[0])][0]
            raise ValueError(
                f"{unclear[0]!r} in row {row} may have a decimal mark or a thousands mark: "
                "pass --decimal point or --decimal comma"
            )
        if unclear and not given and known.get(name, mark) != mark:
            table.notes.append(
                f"column {name!r}: read {unclear[0]!r} with {mark!r} as the decimal mark, which "
                "other numbers show and the training file did not: see --decimal"
            )
        if mark:
            decimals[name] = mark
    return decimals
