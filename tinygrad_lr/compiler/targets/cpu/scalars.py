"""Elementwise arithmetic on vectors, as LLVM instructions.

The C library takes one number at a time, so exp, log and tanh are polynomials here.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from .ssa import INT, intrinsic, splat

POLYNOMIALS = ["exp", "log", "log1p", "logaddexp", "tanh"]
ANY_DTYPE = str.split(
    "add subtract multiply negative absolute square maximum minimum equal not_equal less "
    "less_equal greater greater_equal logical_and logical_or logical_not bitwise_and bitwise_or "
    "bitwise_xor invert isnan isinf isfinite"
)
FROM_C = str.split("expm1 log2 log10 sin cos tan arcsin arccos arctan sinh cosh")
FLOATS_ONLY = POLYNOMIALS + FROM_C + str.split("divide power sqrt sign floor ceil rint")
UNSIGNED_ONLY = ["right_shift", "remainder"]

# The builder's method for floats, for integers and for booleans.
ARITHMETIC = {
    "add": ("fadd", "add", "or_"),
    "subtract": ("fsub", "sub", None),
    "multiply": ("fmul", "mul", "and_"),
    "divide": ("fdiv", None, None),
    "negative": ("fneg", "neg", None),
    "bitwise_and": (None, "and_", "and_"),
    "bitwise_or": (None, "or_", "or_"),
    "bitwise_xor": (None, "xor", "xor"),
    "invert": (None, "not_", "not_"),
}
LOGICAL = {"logical_and": "and_", "logical_or": "or_", "logical_not": "not_"}
COMPARISONS = {
    **{"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="},
    **{"greater": ">", "greater_equal": ">="},
}
INTRINSICS = {"power": "pow", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "rint": "rint"}
BYTE = np.dtype(np.uint8)


def supports(ufunc: np.ufunc, dtypes: Sequence[Any]) -> bool:
    """Whether native code gives what NumPy gives."""
    names = ANY_DTYPE + {"f": FLOATS_ONLY, "u": UNSIGNED_ONLY}.get(dtypes[0].kind, [])
    known = ufunc.__name__ in names and ufunc is getattr(np, ufunc.__name__)
    return known and len(set(dtypes)) == 1 and dtypes[0].kind in "biuf"


def stored_type(dtype: Any) -> Any:
    """The LLVM type of an element in memory. In a register, a boolean has one bit."""
    if dtype.kind in "biu":
        return ir.IntType(8 * dtype.itemsize)
    return {"float32": ir.FloatType(), "float64": ir.DoubleType()}[dtype.name]


class Scalars:
    """Emits instructions through `builder`."""

    def __init__(self, builder: Any, lanes: int) -> None:
        self.builder, self.lanes = builder, lanes

    def constant(self, value: Any, dtype: Any) -> Any:
        kind = ir.IntType(1) if dtype.kind == "b" else stored_type(dtype)
        return splat(ir.VectorType(kind, self.lanes), dtype.type(value).item())

    def cast(self, value: Any, source: Any, target: Any) -> Any:
        b, kind = self.builder, ir.VectorType(stored_type(target), self.lanes)
        if source == target:
            return value
        if target.kind == "b":
            return self.compare("!=", value, self.constant(0, source), source)
        if source.kind == "f":  # lowering leaves floats that become integers to NumPy
            return (b.fpext if target.itemsize > source.itemsize else b.fptrunc)(value, kind)
        if target.kind == "f":
            return (b.sitofp if source.kind == "i" else b.uitofp)(value, kind)
        if kind.element.width < value.type.element.width:
            return b.trunc(value, kind)
        return (b.sext if source.kind == "i" else b.zext)(value, kind)

    def compare(self, symbol: str, x: Any, y: Any, dtype: Any) -> Any:
        b = self.builder
        if dtype.kind == "f":  # only != holds for NaN
            return (b.fcmp_unordered if symbol == "!=" else b.fcmp_ordered)(symbol, x, y)
        return (b.icmp_signed if dtype.kind == "i" else b.icmp_unsigned)(symbol, x, y)

    def apply(self, name: str, args: list[Any], dtypes: list[Any]) -> Any:
        """A function of a Loop, on arguments that already have these dtypes."""
        b, dtype = self.builder, np.dtype(dtypes[0])
        if name in ARITHMETIC:
            return getattr(b, str(ARITHMETIC[name][{"f": 0, "b": 2}.get(dtype.kind, 1)]))(*args)
        if name in COMPARISONS:
            return self.compare(COMPARISONS[name], args[0], args[1], dtype)
        if name in LOGICAL:
            return getattr(b, LOGICAL[name])(*(self.cast(x, dtype, np.dtype(bool)) for x in args))
        if name in POLYNOMIALS:
            return getattr(Polynomials(b, dtype, self.lanes), name)(*args)
        if name in INTRINSICS:
            return Polynomials(b, dtype, self.lanes).llvm(INTRINSICS[name], *args)
        if name in FROM_C:
            return self._from_c(name.replace("arc", "a") + "f" * (dtype == np.float32), *args)
        return getattr(self, name)(dtype, *args)

    def _from_c(self, name: str, x: Any) -> Any:
        b = self.builder
        for lane in map(INT, range(self.lanes)):
            x = b.insert_element(
                x, intrinsic(b, name, x.type.element, b.extract_element(x, lane)), lane
            )
        return x

    def copy(self, dtype: Any, x: Any) -> Any:
        return x

    def where(self, dtype: Any, condition: Any, x: Any, y: Any) -> Any:
        return self.builder.select(condition, x, y)

    def outside(self, dtype: Any, x: Any, low: Any, high: Any) -> Any:
        return self.builder.or_(
            self.compare("<", x, low, dtype), self.compare(">=", x, high, dtype)
        )

    def right_shift(self, dtype: Any, x: Any, by: Any) -> Any:
        within = self.compare("<", by, self.constant(8 * dtype.itemsize, dtype), dtype)
        return self.builder.select(within, self.builder.lshr(x, by), self.constant(0, dtype))

    def remainder(self, dtype: Any, x: Any, y: Any) -> Any:
        at_least_one = self.maximum(dtype, y, self.constant(1, dtype))  # NumPy's x % 0 is 0
        return self.builder.urem(x, at_least_one)

    def square(self, dtype: Any, x: Any) -> Any:
        return self.apply("multiply", [x, x], [dtype])

    def absolute(self, dtype: Any, x: Any) -> Any:
        if dtype.kind == "f":
            return Polynomials(self.builder, dtype, self.lanes).llvm("fabs", x)
        return self.maximum(dtype, x, self.builder.neg(x)) if dtype.kind == "i" else x

    def sign(self, dtype: Any, x: Any) -> Any:
        pick = Polynomials(self.builder, dtype, self.lanes).pick
        return pick(x, ">", 0.0, 1.0, pick(x, "<", 0.0, -1.0, self.absolute(dtype, x)))

    def maximum(self, dtype: Any, x: Any, y: Any, symbol: str = ">") -> Any:
        first = self.builder.or_(self.compare(symbol, x, y, dtype), self.isnan(dtype, x))
        return self.builder.select(first, x, y)

    def minimum(self, dtype: Any, x: Any, y: Any) -> Any:
        return self.maximum(dtype, x, y, "<")

    def isnan(self, dtype: Any, x: Any) -> Any:
        return self.compare("!=", x, x, dtype)

    def isinf(self, dtype: Any, x: Any) -> Any:
        if dtype.kind != "f":
            return self.constant(False, np.dtype(bool))
        return self.compare("==", self.absolute(dtype, x), self.constant(math.inf, dtype), dtype)

    def isfinite(self, dtype: Any, x: Any) -> Any:
        return self.builder.not_(self.builder.or_(self.isnan(dtype, x), self.isinf(dtype, x)))


class Polynomials:
    """Functions of a float32 or float64 that need no branch and no call, to within a few ulps."""

    def __init__(self, builder: Any, dtype: Any, lanes: int) -> None:
        self.b, self.info, self.single = builder, np.finfo(dtype), dtype == np.float32
        self.reals = ir.VectorType(stored_type(dtype), lanes)
        self.wholes = ir.VectorType(ir.IntType(self.info.bits), lanes)
        self.real, self.whole = (functools.partial(splat, x) for x in (self.reals, self.wholes))
        self.suffix = f"v{lanes}f{self.info.bits}"

    def llvm(self, name: str, *args: Any) -> Any:
        values = [self.real(x) if isinstance(x, float) else x for x in args]
        return intrinsic(self.b, f"llvm.{name}.{self.suffix}", self.reals, *values)

    def folded(self, x: Any) -> Any:
        """The sum of the lanes, in any order."""
        name, element = f"llvm.vector.reduce.fadd.{self.suffix}", self.reals.element
        total = intrinsic(self.b, name, element, element(-0.0), x)
        total.fastmath.add("reassoc")
        return total

    def horner(self, x: Any, coefficients: Sequence[float]) -> Any:
        result = self.real(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            result = self.llvm("fmuladd", result, x, coefficient)
        return result

    def pick(self, x: Any, comparison: str, limit: float, then: Any, otherwise: Any) -> Any:
        """`then` if the comparison holds, which it never does for NaN."""
        then = self.real(then) if isinstance(then, float) else then
        return self.b.select(self.b.fcmp_ordered(comparison, x, self.real(limit)), then, otherwise)

    def power_of_two(self, n: Any) -> Any:
        biased = self.b.add(n, self.whole(self.info.maxexp - 1))
        return self.b.bitcast(self.b.shl(biased, self.whole(self.info.nmant)), self.reals)

    def reduced(self, x: Any) -> tuple[Any, Any]:
        """n and q such that exp(x) = 2**n * (1 + q), with q small."""
        b, shift = self.b, 1.5 * 2.0**self.info.nmant  # adding this rounds to an integer
        shifted = self.llvm("fmuladd", x, 1 / math.log(2), shift)
        n = b.fsub(shifted, self.real(shift))
        # log(2) in two parts, of which the first times n is exact.
        r = self.llvm("fmuladd", n, -0.693359375, x)
        r = self.llvm("fmuladd", n, 2.1219444005469058e-4, r)
        series = self.horner(r, [1 / math.factorial(k) for k in range(1, 8 if self.single else 14)])
        bits = b.sub(b.bitcast(shifted, self.wholes), b.bitcast(self.real(shift), self.wholes))
        return bits, b.fmul(r, series)

    def exp(self, x: Any) -> Any:
        b, high = self.b, math.log(self.info.max) + 1
        low = math.log(self.info.smallest_subnormal) - 1
        n, q = self.reduced(self.pick(x, "<", low, 0.0, self.pick(x, ">", high, high, x)))
        half = b.ashr(n, self.whole(1))  # in two factors, since 2**n alone may be out of range
        first = self.power_of_two(half)
        result = b.fmul(self.llvm("fmuladd", q, first, first), self.power_of_two(b.sub(n, half)))
        return self.pick(x, "<", low, 0.0, result)

    def tanh(self, x: Any) -> Any:
        """g / (g + 2), where g = exp(2 * x) - 1."""
        b, size = self.b, self.llvm("fabs", x)
        n, q = self.reduced(b.fmul(self.pick(size, ">", 20.0, 20.0, size), self.real(2)))
        scale = self.power_of_two(n)
        grown = self.llvm("fmuladd", q, scale, b.fsub(scale, self.real(1)))
        return self.llvm("copysign", b.fdiv(grown, b.fadd(grown, self.real(2))), x)

    def log(self, x: Any) -> Any:
        """With x = m * 2**n and s = (m - 1) / (m + 1), log(m) = 2 * (s + s**3 / 3 + ...)."""
        b, digits, tiny = self.b, self.info.nmant, float(self.info.smallest_normal)
        normal = self.pick(x, "<", tiny, b.fmul(x, self.real(2.0**digits)), x)
        bits = b.bitcast(normal, self.wholes)
        n = b.ashr(b.sub(bits, b.bitcast(self.real(0.5**0.5), self.wholes)), self.whole(digits))
        m = b.bitcast(b.sub(bits, b.shl(n, self.whole(digits))), self.reals)
        s = b.fdiv(b.fsub(m, self.real(1)), b.fadd(m, self.real(1)))
        series = self.horner(b.fmul(s, s), [2 / k for k in range(1, 11 if self.single else 23, 2)])
        power = b.sitofp(n, self.reals)
        power = self.pick(x, "<", tiny, b.fsub(power, self.real(digits)), power)
        result = self.llvm("fmuladd", power, math.log(2), b.fmul(s, series))
        result = self.pick(x, "<", 0.0, math.nan, self.pick(x, "==", 0.0, -math.inf, result))
        return self.pick(x, "<", math.inf, result, x)

    def log1p(self, x: Any) -> Any:
        """log(1 + x), plus the slope times what rounding took from 1 + x."""
        b = self.b
        rounded = b.fadd(x, self.real(1))
        correction = b.fdiv(b.fsub(x, b.fsub(rounded, self.real(1))), rounded)
        correction = self.pick(self.llvm("fabs", correction), "<", 1.0, correction, self.real(0))
        return self.pick(x, "==", 0.0, x, b.fadd(self.log(rounded), correction))  # it may be -0

    def logaddexp(self, x: Any, y: Any) -> Any:
        b = self.b
        gap = b.select(b.fcmp_ordered("==", x, y), self.real(0), b.fsub(x, y))  # inf - inf is NaN
        larger = self.pick(gap, ">", 0.0, x, y)
        return b.fadd(larger, self.log1p(self.exp(b.fneg(self.llvm("fabs", gap)))))
