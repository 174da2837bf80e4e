"""What a model learned about its file, by which it reads new ones."""

from dataclasses import dataclass
from typing import Any

from .cells import is_word, loosely, number, tidy


@dataclass
class Learned:
    """A few new rows show far less of their layout than the training file did."""

    orders: dict[int, list[str]]  # the columns of a file with or without the target, by its width
    inputs: dict[str, dict[str, Any]]  # recipes, by name
    classes: list[str]
    has_header: bool
    separator: str | None

    def __post_init__(self) -> None:
        recipes = self.inputs.items()
        self.marks = {r["decimal"] for _, r in recipes if "decimal" in r} or {"."}
        categories = [label for _, r in recipes for label in r.get("categories", ())]
        self.labels = set(map(loosely, categories + self.classes))
        self.names = {loosely(name) for order in self.orders.values() for name in order}

    def recognises(self, rows: list[list[str]]) -> bool:
        """Whether most rows hold only the model's names, its categories and numbers like its."""
        words = self.names | self.labels

        def known(cell: str) -> bool:
            return loosely(cell) in words or any(number(cell, m) is not None for m in self.marks)

        wide = (row for row in rows if len(row) >= len(self.inputs))
        return sum(all(known(tidy(cell)) for cell in row) for row in wide) > len(rows) / 2

    def header_among(self, rows: dict[int, list[str]]) -> int | None:
        """The row that names the most columns, if it names every input or cannot be data."""
        named = {n: self.names.intersection(map(loosely, row)) for n, row in rows.items()}
        top = max(named, key=lambda n: len(named[n]))
        telling = any(is_word(name) for name in named[top] - self.labels)
        return top if telling or named[top].issuperset(map(loosely, self.inputs)) else None
