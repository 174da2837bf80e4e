"""Notices when a value that was saved for backward has been overwritten since."""

from collections.abc import Iterable
from typing import Any

from ..backend import Array
from .errors import describe_site
from .graph import Node, call_site, clock

# The last write to each block of memory, as (time, what, site), by the id of the array that owns
# it. An entry may outlive its array: whatever reuses the id is saved later than that write.
writes: dict[int, Any] = {}
last_write = -1


def owner(array: Array) -> int:
    """Identifies the memory behind an array. A view has the same owner as its base."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return id(array)


def note_write(what: str, arrays: Iterable[Array]) -> None:
    """Call this whenever the memory of a tensor is written to."""
    global last_write
    last_write = next(clock)
    write = (last_write, what, call_site())
    for array in arrays:
        writes[id(array)] = write  # for a view, this tells which way the write came
        if array.base is not None:
            writes[owner(array)] = write


def check_saved(node: Node) -> None:
    """Raise if a write has touched what `node` saved."""
    for _, rule, saved in node.edges or ():
        for name, value in zip(rule.needs, saved):
            for array in value if isinstance(value, (list, tuple)) else [value]:
                write = writes.get(owner(array)) if hasattr(array, "shape") else None
                if write is not None and write[0] > node.time:
                    raise RuntimeError(
                        f"{node} at {describe_site(node.site)} saved {name!r} for the backward "
                        f"pass, but an in-place write has changed it since: {write[1]} at "
                        f"{describe_site(write[2])}. Call backward() before the write, or write "
                        "to a clone()."
                    )
