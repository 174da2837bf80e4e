"""Per-thread switches: whether ops are recorded, and who is watching."""

import contextlib
import contextvars
import itertools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

# Every node and every write takes a number. An op's inputs exist before its output does, so
# "newest first" is an order in which each gradient is complete before it is passed on.
clock = itertools.count()

# Infinity and NaN are values here, not warnings. This is np.errstate at a tenth of its cost.
quiet = contextvars.Context()
quiet.run(np.seterr, all="ignore")


class Mode(threading.local):
    def __init__(self) -> None:
        self.recording = True
        self.watchers: tuple[Any, ...] = ()  # tools that are told of each op and each rule


mode = Mode()


@contextlib.contextmanager
def recording(on: bool) -> Iterator[None]:
    """Record ops inside this `with` block, or do not."""
    before, mode.recording = mode.recording, on
    try:
        yield
    finally:
        mode.recording = before
