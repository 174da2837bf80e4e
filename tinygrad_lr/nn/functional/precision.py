"""float16 ends at 65,504 and has three digits, so a layer that sums works in float32."""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from ...core.tensor import Tensor

HALF = np.dtype(np.float16)


def sums_in_float32[Layer: Callable[..., Tensor]](layer: Layer) -> Layer:
    """Widen a float16 input, which then widens whatever it meets, and round only the result."""

    @functools.wraps(layer)
    def widened(input: Any, *args: Any, **kwargs: Any) -> Tensor:
        if not isinstance(input, Tensor) or input._array.dtype != HALF:
            return layer(input, *args, **kwargs)
        out = layer(input.float(), *args, **kwargs)
        others = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
        wider = any(x.is_floating_point() and x.dtype != HALF for x in others)
        return out if wider else out.to(HALF)

    return cast(Layer, widened)
