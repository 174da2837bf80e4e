"""Named columns, as numbers or as categories."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..backend import Array
from . import cells
from .learned import Learned


@dataclass(frozen=True)
class Table:
    """Named columns. The frame's index holds each row's number in the file."""

    frame: Any
    has_header: bool
    separator: str
    decimals: dict[str, str]  # each column's decimal mark, where the file tells it
    notes: list[str]  # what was skipped or merged on the way, for the user to see
    again: Callable[[Learned], "Table"] | None = None  # reads the same text for a model

    @cached_property
    def names(self) -> list[str]:
        """The names of the columns."""
        return list(self.frame.columns)

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.names:
            found.setdefault(cells.loosely(name), []).append(name)
        return found

    def named(self, name: str) -> str | None:
        """The one column with this name, give or take letter case, spaces and underscores."""
        name = cells.tidy(name)
        found = self._spellings.get(cells.loosely(name), [])
        return name if name in found else found[0] if len(found) == 1 else None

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

    def decimal(self, name: str) -> str:
        """A column's decimal mark."""
        return self.decimals.get(name, ".")

    def distinct(self, name: str) -> tuple[list[str], Array]:
        """A column's different cells, tidied, and for each row which of them it has."""
        codes, values = pd.factorize(self.frame[name], use_na_sentinel=False)
        return [
            cells.tidy(v) if isinstance(v, str) else str(v).replace(".", self.decimal(name))
            for v in values.tolist()
        ], codes

    def parsed(self, name: str) -> bool:
        """Whether a column is held as numbers and gaps, and not as text."""
        return self.frame[name].dtype.kind in "iuf"

    def numbers(self, name: str, fix: str = "correct or empty the cell") -> Array:
        """A column as float64, with NaN for gaps. Any other cell is an error."""
        column, decimal = self.frame[name], self.decimal(name)
        if self.parsed(name):
            values = column.to_numpy(float)
        else:
            texts, codes = self.distinct(name)
            read = [cells.number(text, decimal) for text in texts]
            # A cell that is no number becomes infinity, and so is reported with those that are.
            values = np.array([np.inf if value is None else value for value in read])[codes]
        if (stray := np.flatnonzero(np.isinf(values))).size:
            raise ValueError(
                f"row {column.index[stray[0]]}, column {name!r}: expected a finite number such as "
                f"1{decimal}5, but found {str(column.iloc[stray[0]])[:40]!r} "
                f"({stray.size} such in the column): {fix}"
            )
        return values

    def labels(self, name: str, exact: bool = False) -> tuple[list[str], Array]:
        """A column's categories in order, with "" for gaps; and each row's category.

        Spellings are merged unless `exact`, or they are all there is to tell apart: AA, Aa, aa.
        """
        texts, codes = self.distinct(name)
        spelled = [cells.label(text, self.decimal(name)) for text in texts]
        keys = [(cells.category(label, self.decimal(name)), "") for label in spelled]
        if exact or len({key for key, _ in keys if key}) == 1:
            keys = [(key, label) for (key, _), label in zip(keys, spelled)]
        commonest_last = np.argsort(-np.bincount(codes), kind="stable")[::-1]
        usual = {keys[i]: spelled[i] for i in commonest_last}
        if odd := [f"{s!r} for {usual[key]!r}" for s, key in zip(spelled, keys) if s != usual[key]]:
            took = ", ".join(odd[:10]) + ", ..." * (len(odd) > 10)
            self.notes.append(f"column {name!r}: took {took}; --keep keeps them apart")
        places = {key: i for i, key in enumerate(sorted(usual))}
        return [usual[key] for key in places], np.array([places[key] for key in keys])[codes]
