"""Matrix products, as calls from native code to the BLAS that SciPy ships."""

import contextlib
import ctypes
import math
from typing import Any

from llvmlite import ir
from scipy.linalg import cython_blas

from ...kernels.statements import Statement, View
from . import ssa, threads
from .ssa import BYTES, INDEX

PER_THREAD = 1 << 21  # multiplications that make it worth waking a thread


def address(name: str) -> int:
    """Of "sgemm" or "dgemm"."""
    capsule, python = cython_blas.__pyx_capi__[name], ctypes.pythonapi
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", python))
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return unwrap(("PyCapsule_GetPointer", python))(capsule, label(capsule))


def routine(product: Statement) -> str:
    return "sgemm" if product.target.dtype == "f4" else "dgemm"


def parts(product: Statement) -> int:
    """How many threads share the first axis of a batch."""
    *batch, _, _ = product.target.shape
    work = math.prod(product.target.shape) * product.sources[0].shape[-1]
    return threads.parts_of(batch[0]) if batch and work >= PER_THREAD else 1


def _by_columns(x: View) -> bool:
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    return (down == 1 or rows == 1) and (across >= rows or columns == 1)


def suits(x: View) -> bool:
    """Whether BLAS can take these matrices as they lie, by columns or by rows."""
    return _by_columns(x) or _by_columns(x.seen(lambda m: m.mT))


def _layout(x: View) -> tuple[str, int]:
    """BLAS stores by columns, so a matrix stored by rows is a transposed one."""
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    return ("N", max(across, rows)) if _by_columns(x) else ("T", max(down, columns))


def emit(module: Any, product: Statement, name: str) -> Any:
    """A function of the buffers of the two sources and the target, and of the BLAS routine."""
    function = threads.declare(module, name, 4)
    builder = ir.IRBuilder(function.append_basic_block())
    part, *bases, gemm = function.args
    views = [*product.sources, product.target]
    if _layout(views[2])[0] == "T":  # c.T = b.T @ a.T
        views = [views[i].seen(lambda x: x.mT) for i in (1, 0, 2)]
        bases = [bases[i] for i in (1, 0, 2)]
    (form_a, lead_a), (form_b, lead_b), (_, lead_c) = (_layout(x) for x in views)
    *batch, rows, columns = views[2].shape
    real = ir.FloatType() if routine(product) == "sgemm" else ir.DoubleType()

    def boxed(value: Any) -> Any:  # Fortran takes everything by reference
        kind = {str: ir.IntType(8), int: ir.IntType(32), float: real}[type(value)]
        number = kind(ord(value) if isinstance(value, str) else value)
        return builder.bitcast(ssa.variable(builder, number), BYTES)

    def matrix(view: View, base: Any) -> Any:
        place = INDEX(view.offset)
        for counter, stride in zip(counters, view.strides):
            place = builder.add(place, builder.mul(counter, INDEX(stride)))
        return builder.gep(base, [builder.mul(place, INDEX(view.dtype.itemsize))])

    with contextlib.ExitStack() as stack:
        counts = [INDEX(n // parts(product) if i == 0 else n) for i, n in enumerate(batch)]
        counters = [stack.enter_context(ssa.loop(builder, n)) for n in counts]
        if batch:
            counters[0] = builder.add(counters[0], builder.mul(part, counts[0]))
        beta = boxed(0.0)
        if batch and batch[-1] > 1 and views[2].strides[-3] == 0:
            beta = builder.select(
                builder.icmp_signed("==", counters[-1], INDEX(0)), beta, boxed(1.0)
            )
        a, b, c = map(matrix, views, bases)
        arguments = [*map(boxed, (form_a, form_b, rows, columns, views[0].shape[-1], 1.0))]
        arguments += [a, boxed(lead_a), b, boxed(lead_b), beta, c, boxed(lead_c)]
        kind = ir.FunctionType(ir.VoidType(), [BYTES] * len(arguments))
        builder.call(builder.bitcast(gemm, kind.as_pointer()), arguments)
    builder.ret_void()
    return function
