"""What lowering and fusion have to ask of the machine that they work for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from .fusion import Kernel
    from .lowering import Lowering
    from .statements import Statement, View


@dataclass(frozen=True)
class Target:
    """Each target fills in one of these."""

    # Whether its loops can apply a ufunc to these dtypes. If not, the step becomes a Call.
    supports: Callable[[np.ufunc, Sequence[Any]], bool]
    # Adds the statements for `out = a @ b`, given (lowering, a, b, out). Batches may broadcast.
    multiply: Callable[[Lowering, View, View, View], None]
    # Has the last word on the loops of a fused kernel, which come in the order of memory.
    arrange: Callable[[Kernel], None] = lambda kernel: None
    # How many running totals share a sum along contiguous memory.
    lanes: int = 1
    # More rules for `lowering.RULES`, or better ones, by primitive.
    rules: Mapping[Any, Callable[..., View]] = field(default_factory=dict)
    # Rewrites the statements once they are all there. Loops whose results go unread are dropped.
    refine: Callable[[list[Statement]], list[Statement]] = list
