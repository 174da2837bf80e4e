"""Turn columns into a network's inputs and targets.

How a column is turned is its *recipe*: a plain dict, learned on the training rows and saved with
the model. It has a "name", and either "mean" and "scale", or "categories", or why it is "unused";
and the column's "decimal" mark, if the file told it.
"""

import re
from typing import Any

import numpy as np

from ..backend import Array
from . import cells
from .table import Table

Recipe = dict[str, Any]
MOST_CATEGORIES, MOST_CLASSES = 50, 1000
ID_NAME = re.compile(r"(^|[\W_])(?i:id)$|[a-z]I[dD]$")  # user_id and userId, but not "paid"
LONG_CODE = re.compile(r"\d{16,}")  # more digits than a float holds
DATE_NAME = re.compile(r"(?i:(^|[\W_])date)\b|Date\b")  # start_date and startDate, not "update"


def mean_and_scale(values: Array) -> Recipe:
    """What standardises a column: (x - mean) / scale. A constant column is only shifted."""
    known = values[~np.isnan(values)]
    # Rounding gives 0.1, 0.1, 0.1 a spread of 1e-17, and no threshold tells that from small data.
    if known.size == 0 or known.min() == known.max():
        return {"mean": float(known[0]) if known.size else 0.0, "scale": 1.0}
    unit = np.abs(known).max()  # keeps the squares from overflowing or vanishing
    return {
        "mean": float((known / unit).mean() * unit),
        "scale": float((known / unit).std() * unit),
    }


def standardise(values: Array, recipe: Recipe) -> Array:
    """(x - mean) / scale, with gaps filled by the mean."""
    return np.where(np.isnan(values), 0, (values - recipe["mean"]) / recipe["scale"])


def kind_of(table: Table, name: str) -> str:
    """Whether a column holds "numbers", "dates" or "words". Stray cells do not change that."""
    values = table.frame[name].unique()
    if len(values) <= MOST_CATEGORIES and any(LONG_CODE.fullmatch(str(v)) for v in values):
        return "words"
    if table.parsed(name):
        return "numbers"
    texts, codes = table.distinct(name)
    # A thousand different cells, weighted by their rows, speak for all.
    sample = list(zip(texts, np.bincount(codes)))[:: len(texts) // 1000 + 1]
    counts = {text: n for text, n in sample if text.casefold() not in cells.NO_NUMBER}
    rows = sum(counts.values())
    if sum(n for text, n in counts.items() if cells.DATE.fullmatch(text)) > rows / 2:
        return "dates"
    words = [text for text in counts if not cells.is_number(text)]
    if len(words) > 10:  # "39.1 mm" is a number gone wrong, but "1st" and "2nd" are categories
        words = [text for text in words if not cells.QUANTITY.fullmatch(text)]
    wordy = sum(counts[text] for text in words)
    if len(words) > 20 and wordy > rows / 10:  # codes, of which some happen to be all digits
        return "words"
    return "words" if wordy > rows / 2 and len(words) > len(counts) / 2 else "numbers"


def learn_input(table: Table, name: str, rows: Array, keep: bool, categorical: bool) -> Recipe:
    """The recipe for an input column, learned on `rows`. With `keep` it is no id or free text."""
    kind = "words" if categorical else kind_of(table, name)
    exact, keep = keep, keep or categorical
    if not keep and ID_NAME.search(name):
        return {"unused": "an id"}
    if kind == "numbers":
        return _learn_numbers(table, name, rows, keep)
    if kind == "dates" and not keep:
        return {"unused": "dates or times"}
    return _learn_categories(table, name, rows, keep, exact)


def _learn_numbers(table: Table, name: str, rows: Array, keep: bool) -> Recipe:
    fix = "correct or empty such cells, or name the column in --drop or --categorical"
    values = table.numbers(name, fix)
    known = values[rows][~np.isnan(values[rows])]
    if known.size == 0 or known.min() == known.max():
        return {"unused": "constant" if known.size else "empty"}
    if not keep and DATE_NAME.search(name) and known.min() > 20_000:
        return {"unused": "dates or times"}  # a spreadsheet's day numbers, or 20240131
    if not keep and _numbers_the_rows(name, values) and len(table.names) > 2:
        return {"unused": "an id"}
    return mean_and_scale(known) | {"missing": int(np.isnan(values).sum())}


def _learn_categories(table: Table, name: str, rows: Array, keep: bool, exact: bool) -> Recipe:
    if not keep and table.frame[name].nunique() > max(10_000, len(table.frame) / 2):
        return {"unused": "ids or free text"}  # plain enough without reading each cell
    labels, codes = table.labels(name, exact)
    counts = np.bincount(codes[rows], minlength=len(labels))
    seen = {labels[i]: int(counts[i]) for i in np.argsort(-counts, kind="stable") if counts[i]}
    if len(seen) < 2:
        return {"unused": "constant"}
    if not keep and _is_free_text({label: n for label, n in seen.items() if label}):
        return {"unused": "ids or free text"}
    categories = sorted(list(seen)[:MOST_CATEGORIES], key=labels.index)
    return {"categories": categories, "rare": len(seen) - len(categories)}


def _numbers_the_rows(name: str, values: Array) -> bool:
    """Whether a column counts 1, 2, 3 ..., or has an id's name and never repeats."""
    if values[0] in (0, 1) and (np.diff(values) == 1).all():
        return True
    named = re.search(r"(id|\bno\.?|number|index|key|번호)$", name.replace("_", " ").casefold())
    return bool(named) and (values % 1 == 0).all() and np.unique(values).size == values.size


def _is_free_text(counts: dict[str, int]) -> bool:
    """Whether cells seldom repeat, or are sentences of which some never do."""
    sentences = sum(label.count(" ") >= 4 for label in counts) > len(counts) / 2
    varied = len(counts) > max(10, sum(counts.values()) / 2)
    return varied or (sentences and min(counts.values()) == 1)


def encode(table: Table, recipes: list[Recipe]) -> Array:
    """The inputs, of shape (rows, features). A category that training never saw is all zeros."""
    widths = [len(recipe["categories"]) if "categories" in recipe else 1 for recipe in recipes]
    inputs = np.zeros((len(table.frame), sum(widths)), np.float32)
    for recipe, start in zip(recipes, np.cumsum([0, *widths])):
        name = recipe["name"]
        if "categories" in recipe:
            places = _places(table, recipe)
            inputs[places >= 0, start + places[places >= 0]] = 1
            continue
        values = table.numbers(name)
        inputs[:, start] = standardise(values, recipe)
        gaps = np.isnan(values)
        if gaps.all() or (gaps.any() and not recipe.get("missing")):  # else training had them too
            table.notes.append(f"column {name!r}: filled {gaps.sum()} empty cells with the mean")
    return inputs


def _places(table: Table, recipe: Recipe) -> Array:
    """Each row's place among the recipe's categories, or -1. Spelling counts where it differs."""
    name, decimal = recipe["name"], table.decimal(recipe["name"])
    spelled = {label: i for i, label in enumerate(recipe["categories"])}
    keys = [cells.category(label, recipe.get("decimal", ".")) for label in spelled]
    alike = {key: i for i, key in enumerate(keys) if keys.count(key) == 1}

    def place(text: str) -> int:
        label = cells.label(text, decimal)
        rounded = spelled.get(str(cells.number(text, decimal) or label), -1)  # as format 1 has it
        return spelled.get(label, alike.get(cells.category(label, decimal), rounded))

    texts, codes = table.distinct(name)
    places = np.array([place(text) for text in texts])[codes]
    if (new := np.flatnonzero(places < 0)).size:
        example = cells.label(texts[codes[new[0]]], decimal)
        table.notes.append(
            f"column {name!r}: {new.size} of its cells, such as {example!r} in "
            f"row {table.frame.index[new[0]]}, are in none of the model's categories"
        )
    return places


def read_target(
    table: Table, names: list[str], task: str | None, exact: bool
) -> tuple[Array, list[str]]:
    """The target as (rows, columns) of floats with NaN for gaps, and its classes if it has any."""
    kind = kind_of(table, names[0])
    if len(names) > 1 or task == "regression" or (kind == "numbers" and not task):
        fix = "correct or empty such cells, or pass --task classification"
        values = np.stack([table.numbers(name, fix) for name in names], axis=1)
        known = values[~np.isnan(values).any(axis=1)]
        if task == "regression":
            return values, []
        if len(names) > 1:
            if _is_one_hot(known, required=bool(task)):
                return values @ np.arange(len(names))[:, None], names  # the place of each row's 1
            return values, []
        if not _are_class_numbers(np.unique(known)):
            return values, []
    return _read_classes(table, names[0], exact)


def _is_one_hot(rows: Array, required: bool) -> bool:
    """Whether each row is zeros and one 1. If most are, or all must be, any other is an error."""
    odd = ~np.isin(rows, (0, 1)).all(axis=1) | (rows.sum(axis=1) != 1)
    if odd.any() and (required or odd.mean() < 0.5):
        raise ValueError(
            f"one-hot targets need exactly one 1 in each row, but {odd.sum()} rows differ, "
            f"such as {rows[odd][0].tolist()}: correct them or pass --task regression"
        )
    return not odd.any()


def _are_class_numbers(levels: Array) -> bool:
    """Whether a target has just two different values, or up to ten that count from 0 or 1."""
    if len(levels) <= 2:
        return True
    return len(levels) <= 10 and levels[0] in (0, 1) and bool((np.diff(levels) == 1).all())


def _read_classes(table: Table, name: str, exact: bool) -> tuple[Array, list[str]]:
    labels, codes = table.labels(name, exact)
    classes = [label for label in labels if label]
    if len(classes) > min(MOST_CLASSES, max(2, len(codes) / 2)):
        raise ValueError(
            f"the target {name!r} has {len(classes)} different values in {len(codes)} rows, "
            "too many for classes: choose another --target, or --task regression for numbers"
        )
    places = {label: i for i, label in enumerate(classes)}
    return np.array([places.get(label, np.nan) for label in labels])[codes, None], classes
