"""The error function, which NumPy lacks. It is plain NumPy, so every kind of array gets it."""

import numpy as np

from .dispatch import Array, ArrayLike, Wrapper
from .primitives import cast

# erf(x) = tanh(x * P(t)) with t = x**2 / (x**2 + 16), to within 5 units in the last place. Each P
# is a least-squares fit, highest power first, up to the limit beyond which erf rounds to 1.
SINGLE = 4.2, (
    4.77382085, -0.304457359, -1.03135204, 1.59785083, 1.64425623, 1.12837939,
)  # fmt: skip
DOUBLE = 6.2, (
    76453.10415628333, -325774.8315304343, 613121.7541413072, -657776.0758662678,
    424779.9100993848, -148966.54339257738, 7505.310241576016, 16366.323727104304,
    -5665.668006169298, 4.5579682477954435, 88.23992413163346, 201.8748652104758,
    -47.62158706596342, -34.39483913578256, 9.63478040336152, 7.498720184445532,
    -1.5394602516005378, -0.8798900133101144, 1.5908078247456015, 1.6443616528314227,
    1.1283791670955123,
)  # fmt: skip


def erf(x: Array) -> Array:
    """2 / sqrt(pi) times the integral of exp(-t**2) from 0 to x."""
    if isinstance(x, Wrapper) and not isinstance(x, ArrayLike):  # a tensor has the exact rule
        return x.handle(erf, (x,))
    if x.dtype == np.float16:
        return cast(erf(cast(x, np.dtype(np.float32))), x.dtype)
    limit, (p, *coefficients) = SINGLE if x.dtype == np.float32 else DOUBLE
    x = np.clip(x, -limit, limit)
    t = x * x
    t = t / (t + 16)
    for coefficient in coefficients:
        p = p * t + coefficient
    return np.tanh(x * p)
