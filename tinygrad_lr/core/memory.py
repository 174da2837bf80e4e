"""Notices when a value that was saved for backward has been overwritten since."""

from collections.abc import Callable, Iterable
from typing import Any

from ..backend import Array, is_array, owner, trees
from .mode import clock
from .sites import Site, describe_site

# The last write to each block of memory, as (time, what, site), by the id of the array that owns
# it. An entry may outlive its array: whatever reuses the id is saved later than that write.
writes: dict[int, Any] = {}
last_write = -1
followers: dict[int, dict[int, Callable[[], None]]] = {}  # by block: what to call after a write


def note_write(what: str, arrays: Iterable[Array], site: Site) -> None:
    """Everything that writes to the memory of a tensor calls this afterwards."""
    global last_write
    last_write = next(clock)
    write = (last_write, what, site)
    for array in arrays:
        writes[block := id(array)] = write  # for a view, this tells by which one it came
        if array.base is not None:
            writes[block := owner(array)] = write
        for follow in list(followers[block].values()) if block in followers else ():
            follow()


def check_saved(node: Any) -> None:
    """Raise if a write has touched what `node` saved."""
    for name, value in node.saved().items():
        for array in filter(is_array, trees.leaves(value)):
            time, what, site = writes.get(owner(array), (-1, "", None))
            if time > node.time:
                raise RuntimeError(
                    f"{node} at {describe_site(node.site)} saved {name!r} for the backward pass, "
                    f"but an in-place write has changed it since: {what} at {describe_site(site)}. "
                    "Call backward() before the write, or write to a clone()."
                )
