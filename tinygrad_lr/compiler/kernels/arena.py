"""Gives every scratch buffer a place in one block. A place is reused once its buffer is dead."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .statements import Buffer

ALIGNMENT = 64  # a cache line, and the widest vector


def _on_host(size: int) -> Any:
    block = np.zeros(size + ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % ALIGNMENT :]


def place(uses: list[list[Buffer]], allocate: Callable[[int], Any] = _on_host) -> dict[Buffer, Any]:
    """The bytes of each scratch buffer, given the buffers that each task uses."""
    last = {buffer: i for i, buffers in enumerate(uses) for buffer in buffers}
    spans: dict[Buffer, tuple[int, int]] = {}
    live: list[Buffer] = []
    for i, buffers in enumerate(uses):
        live = [buffer for buffer in live if last[buffer] >= i]
        for buffer in buffers:
            if buffer.kind == "scratch" and buffer not in spans:
                size = math.ceil(buffer.array.nbytes / ALIGNMENT) * ALIGNMENT
                start = _first_gap(size, [spans[other] for other in live])
                spans[buffer] = (start, start + size)
                live.append(buffer)
    block = allocate(max([0, *(end for _, end in spans.values())]))
    return {buffer: block[start:end] for buffer, (start, end) in spans.items()}


def _first_gap(size: int, taken: list[tuple[int, int]]) -> int:
    """The lowest place with room for `size` bytes."""
    start = 0
    for begin, end in sorted(taken):
        if begin - start >= size:
            break
        start = max(start, end)
    return start
