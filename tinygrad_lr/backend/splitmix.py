"""Random numbers as a function of their place in a stream, so that all can be made at once.

This is SplitMix64 (Steele, Lea and Flood, 2014): each number has a counter, whose bits are
scrambled. The same lines run on NumPy, on CuPy and inside the jit's kernels, with `library` as
NumPy or CuPy. They overwrite `counters`.
"""

import math
from typing import Any

import numpy as np

from .dispatch import Array


def _bits(x: Array, count: int) -> Array:
    """The top `count` of the 64 random bits that belong to each counter."""
    x *= np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
    x ^= x >> np.uint64(30)
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    if count > 31:  # this leaves the top 31 as they are
        x ^= x >> np.uint64(31)
    return x if count == 64 else x >> np.uint64(64 - count)


def uniform(library: Any, counters: Array, dtype: Any) -> Array:
    """On [0, 1), with as many bits as `dtype` holds: more would be rounded, at times up to 1."""
    digits, real = np.finfo(dtype).nmant + 1, np.promote_types(dtype, np.float32).type
    whole = _bits(counters, digits).astype(np.int32 if digits < 32 else np.int64)
    return whole.astype(real) * real(2.0**-digits)


def normal(library: Any, counters: Array, dtype: Any) -> Array:
    """Box and Muller's sqrt(-2 log u) sin(angle), with half of the bits for each."""
    bits, real = _bits(counters, 64), np.promote_types(dtype, np.float32).type
    u = ((bits >> np.uint64(33)).astype(np.int32).astype(real) + real(0.5)) * real(2.0**-31)
    angle = bits.astype(np.int32).astype(real) * real(math.pi * 2.0**-32)
    return library.sqrt(real(-2) * library.log(u)) * _sine(angle, real)


def _sine(x: Array, real: Any) -> Array:
    """Taylor's series, good to 6e-8 within a quarter turn. The C library's sin is a slow loop."""
    square, series = x * x, real(0)
    for k in (11, 9, 7, 5, 3):
        series = (real(1 / math.factorial(k)) - series) * square
    return x - x * series


def integers(library: Any, counters: Array, dtype: Any, low: Array, count: Array) -> Array:
    """One of the `count` integers from `low` on. Negative ones wrap around, and back when cast."""
    return low + _bits(counters, 64) % count


def bounds(*ends: int) -> tuple[np.uint64, ...]:
    """The last arguments of `integers`, from its low and high end. Other formulas have none."""
    if not ends:
        return ()
    low, high = ends
    if not 0 < high - low < 2**64:
        raise ValueError(f"random integers need 0 < high - low < 2**64, not {low} to {high}")
    return np.uint64(low % 2**64), np.uint64(high - low)


FORMULAS: dict[str, Any] = {"random": uniform, "standard_normal": normal, "integers": integers}
