"""Whether the body of a user's op may run on tracers, or be called again by a replay."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.tensor import Tensor
from . import purity
from .code import Names
from .reach import Reach, reach

STORES = {"STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_GLOBAL"}
ITEM_STORES = {"STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR"}
READERS = {*dir(tuple), *dir(frozenset), "get", "items", "keys", "values"}
WRITERS = {*dir(list), *dir(dict), *dir(set), "fill", "put"} - READERS


def survey(body: Callable[..., Any]) -> Reach:
    """All that `body` can reach, on any of its branches and those of the functions it calls."""
    names, taken = Names(), set[int]()
    while True:
        found = reach(lambda walk: walk.add([(body, "it")]), names)
        if found.functions.keys() <= taken:
            return found
        for key in found.functions.keys() - taken:
            names.add(*found.functions[key])
        taken |= found.functions.keys()


def obstacle(found: Reach) -> str | None:
    """Why a surveyed body cannot be part of a replay, if it cannot."""
    if found.unknown:
        return f"uses {found.unknown[0]}, whose effects cannot be checked"
    if found.objects(Tensor):
        return "uses a tensor that is not among its arguments"
    if may_write(found) and tests_types(found):
        return "may change state outside it"
    return None


def may_write(found: Reach) -> bool:
    """Whether a surveyed body may change state, so that it must run just once for each call."""
    names = found.names
    mutable = any(map(found.objects, (list, dict, set, np.ndarray)))
    edits = names.operations & ITEM_STORES or names.named & WRITERS
    return bool(names.operations & STORES or found.finds([setattr, delattr]) or (mutable and edits))


def tests_types(found: Reach) -> bool:
    """Whether a surveyed body could tell a tracer from an array."""
    names = found.names
    asks = "__class__" in names.attributes or "MATCH_CLASS" in names.operations
    return asks or names.catches or found.finds(purity.TYPE_TESTS)
