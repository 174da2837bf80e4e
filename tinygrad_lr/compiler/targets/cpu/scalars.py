"""Arithmetic on single elements, as LLVM instructions.

Numba already knows what each ufunc does to one element. But its exp, log, tanh and erf call the C
library, which stops a loop from being vectorised, so those are polynomials here.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.np import ufunc_db

POLYNOMIALS = ["exp", "log", "log1p", "logaddexp", "tanh", "erf"]
ANY_DTYPE = str.split(
    "add subtract multiply negative absolute square maximum minimum equal not_equal less "
    "less_equal greater greater_equal logical_and logical_or logical_not bitwise_and bitwise_or "
    "bitwise_xor invert isnan isinf isfinite"
)
FLOATS_ONLY = POLYNOMIALS + str.split(
    "divide power sqrt sign floor ceil rint expm1 log2 log10 sin cos tan arcsin arccos arctan "
    "sinh cosh"
)


def _loop_name(ufunc: np.ufunc, dtypes: Sequence[Any]) -> str:
    *inputs, output = ufunc.resolve_dtypes((*dtypes, None))
    return "".join(dtype.char for dtype in inputs) + "->" + output.char


def supports(ufunc: np.ufunc, dtypes: Sequence[Any]) -> bool:
    """Whether native code gives what NumPy gives."""
    names = ANY_DTYPE + FLOATS_ONLY if all(dtype.kind == "f" for dtype in dtypes) else ANY_DTYPE
    known = ufunc.__name__ in names and ufunc is getattr(np, ufunc.__name__)
    return known and _loop_name(ufunc, dtypes) in ufunc_db.get_ufunc_info(ufunc)


class Scalars:
    """Emits instructions through `builder`."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def constant(self, value: Any, dtype: Any) -> Any:
        return ir.Constant(
            self.context.get_value_type(numba.from_dtype(dtype)), dtype.type(value).item()
        )

    def pointer(self, base: Any, dtype: Any, index: Any) -> Any:
        element = self.context.get_data_type(numba.from_dtype(dtype))
        return self.builder.gep(
            self.builder.bitcast(base, element.as_pointer()), [index], inbounds=True
        )

    def load(self, pointer: Any, dtype: Any) -> Any:
        return self.context.unpack_value(self.builder, numba.from_dtype(dtype), pointer)

    def store(self, value: Any, pointer: Any, dtype: Any) -> None:
        self.context.pack_value(self.builder, numba.from_dtype(dtype), value, pointer)

    def cast(self, value: Any, source: Any, target: Any) -> Any:
        return self.context.cast(
            self.builder, value, numba.from_dtype(source), numba.from_dtype(target)
        )

    def apply(self, name: str, args: list[Any], dtypes: list[Any]) -> Any:
        """A function of a Loop, on arguments that already have these dtypes."""
        b = self.builder
        if name == "copy":
            return args[0]
        if name == "where":
            return b.select(*args)
        if name == "outside":
            return b.or_(
                b.icmp_signed("<", args[0], args[1]), b.icmp_signed(">=", args[0], args[2])
            )
        if name in POLYNOMIALS:
            return getattr(Polynomials(b, dtypes[0]), name)(*args)
        ufunc = getattr(np, name)
        *inputs, output = map(numba.from_dtype, ufunc.resolve_dtypes((*dtypes, None)))
        implementation = ufunc_db.get_ufunc_info(ufunc)[_loop_name(ufunc, dtypes)]
        return implementation(self.context, b, output(*inputs), args)

    def combine(self, name: str, total: Any, value: Any, dtype: Any) -> Any:
        """One step of a reduction. Its order may change; NaN and infinity keep their meaning."""
        if dtype.kind == "f" and name == "add":
            return self.builder.fadd(total, value, flags=["reassoc"])
        if dtype.kind == "f" and name in ("maximum", "minimum"):
            return Polynomials(self.builder, dtype).llvm(name, total, value)
        return self.apply(name, [total, value], [dtype, dtype])


class Polynomials:
    """Functions of a float32 or float64 that need no branch and no call, to within a few ulps."""

    def __init__(self, builder: Any, dtype: Any) -> None:
        self.b, self.info, self.single = builder, np.finfo(dtype), dtype == np.float32
        self.real = ir.FloatType() if self.single else ir.DoubleType()
        self.whole = ir.IntType(self.info.bits)

    def llvm(self, name: str, *args: Any) -> Any:
        kind = ir.FunctionType(self.real, [self.real] * len(args))
        function = cgutils.get_or_insert_function(
            self.b.module, kind, f"llvm.{name}.f{self.info.bits}"
        )
        return self.b.call(function, [self.real(x) if isinstance(x, float) else x for x in args])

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
        return self.b.bitcast(self.b.shl(biased, self.whole(self.info.nmant)), self.real)

    def reduced(self, x: Any) -> tuple[Any, Any]:
        """n and q such that exp(x) = 2**n * (1 + q), with q small."""
        b, shift = self.b, 1.5 * 2.0**self.info.nmant  # adding this rounds to an integer
        shifted = self.llvm("fmuladd", x, 1 / math.log(2), shift)
        n = b.fsub(shifted, self.real(shift))
        # log(2) in two parts, of which the first times n is exact.
        r = self.llvm("fmuladd", n, -0.693359375, x)
        r = self.llvm("fmuladd", n, 2.1219444005469058e-4, r)
        series = self.horner(r, [1 / math.factorial(k) for k in range(1, 8 if self.single else 14)])
        bits = b.sub(b.bitcast(shifted, self.whole), b.bitcast(self.real(shift), self.whole))
        return bits, b.fmul(r, series)

    def exp(self, x: Any) -> Any:
        b, high = self.b, math.log(self.info.max) + 1
        low = math.log(self.info.smallest_subnormal) - 1
        n, q = self.reduced(self.pick(x, "<", low, 0.0, self.pick(x, ">", high, high, x)))
        half = b.ashr(n, self.whole(1))  # in two factors, since 2**n alone may be out of range
        first = self.power_of_two(half)
        result = b.fmul(self.llvm("fmuladd", q, first, first), self.power_of_two(b.sub(n, half)))
        return self.pick(x, "<", low, 0.0, result)

    def expm1(self, x: Any) -> Any:
        """For moderate x only."""
        n, q = self.reduced(x)
        scale = self.power_of_two(n)
        return self.llvm("fmuladd", q, scale, self.b.fsub(scale, self.real(1)))

    def capped(self, x: Any, limit: float) -> Any:
        size = self.llvm("fabs", x)
        return self.pick(size, ">", limit, limit, size)

    def tanh(self, x: Any) -> Any:
        grown = self.expm1(self.b.fmul(self.capped(x, 20.0), self.real(2)))
        return self.llvm("copysign", self.b.fdiv(grown, self.b.fadd(grown, self.real(2))), x)

    def erf(self, x: Any) -> Any:
        """erf(a) = 1 - exp(-a * g(a)), where g is smooth enough for one polynomial."""
        limit, degree = (4.0, 8) if self.single else (6.0, 28)  # beyond it, erf rounds to 1
        size = self.capped(x, limit)
        g = self.horner(
            self.llvm("fmuladd", size, 2 / limit, -1.0), _erf_coefficients(limit, degree)
        )
        return self.llvm("copysign", self.expm1(self.b.fneg(self.b.fmul(size, g))), x)

    def log(self, x: Any) -> Any:
        """With x = m * 2**n and s = (m - 1) / (m + 1), log(m) = 2 * (s + s**3 / 3 + ...)."""
        b, digits, tiny = self.b, self.info.nmant, float(self.info.smallest_normal)
        normal = self.pick(x, "<", tiny, b.fmul(x, self.real(2.0**digits)), x)
        bits = b.bitcast(normal, self.whole)
        n = b.ashr(b.sub(bits, b.bitcast(self.real(0.5**0.5), self.whole)), self.whole(digits))
        m = b.bitcast(b.sub(bits, b.shl(n, self.whole(digits))), self.real)
        s = b.fdiv(b.fsub(m, self.real(1)), b.fadd(m, self.real(1)))
        series = self.horner(b.fmul(s, s), [2 / k for k in range(1, 11 if self.single else 23, 2)])
        power = b.sitofp(n, self.real)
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
        return b.fadd(self.log(rounded), correction)

    def logaddexp(self, x: Any, y: Any) -> Any:
        b = self.b
        gap = b.select(b.fcmp_ordered("==", x, y), self.real(0), b.fsub(x, y))  # inf - inf is NaN
        larger = self.pick(gap, ">", 0.0, x, y)
        return b.fadd(larger, self.log1p(self.exp(b.fneg(self.llvm("fabs", gap)))))


@functools.cache
def _erf_coefficients(limit: float, degree: int) -> list[float]:
    """Least squares in t = 2 * a / limit - 1, weighted by how much an error in g changes erf."""
    a = np.linspace(0, limit, 2000)[1:]
    erf, erfc = np.vectorize(math.erf)(a), np.vectorize(math.erfc)(a)
    g = -np.where(a < 0.5, np.log1p(-np.minimum(erf, 0.9)), np.log(erfc)) / a
    t, weights, chebyshev = 2 * a / limit - 1, a * erfc / erf + 1e-3, np.polynomial.chebyshev
    fit = chebyshev.chebfit(t, g, degree, w=weights)
    fit += chebyshev.chebfit(t, g - chebyshev.chebval(t, fit), degree, w=weights)  # its rounding
    return chebyshev.cheb2poly(fit).tolist()
