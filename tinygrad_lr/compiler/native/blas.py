"""Matrix products, as calls from native code to the BLAS that SciPy ships."""

import contextlib
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import get_cython_function_address

from .loops import BYTES, INDEX
from .statements import Product, View


def gemm_address(dtype: Any) -> int:
    return get_cython_function_address(
        "scipy.linalg.cython_blas", "sgemm" if dtype == "f4" else "dgemm"
    )


def describe(product: Product) -> str:
    """All that its code depends on."""
    return repr(
        [(x.shape, x.strides, x.offset, x.dtype) for x in (*product.sources, product.target)]
    )


def _layout(rows: int, columns: int, down: int, across: int) -> tuple[str, int]:
    """BLAS stores by columns, so a matrix stored by rows is a transposed one."""
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return "N", max(across, rows)
    return "T", max(down, columns)


def emit(builder: Any, product: Product, gemm: Any, bases: list[Any]) -> None:
    """`bases` point to the buffers of the two sources and the target."""
    views: list[View] = [*product.sources, product.target]
    matrices = [(*x.shape[-2:], *x.strides[-2:]) for x in views]
    order = [0, 1, 2]
    if _layout(*matrices[2])[0] == "T":  # compute the transpose: b.T @ a.T
        matrices, order = [(n, m, across, down) for m, n, down, across in matrices], [1, 0, 2]
    a, b, c = (matrices[i] for i in order)
    real = ir.FloatType() if product.target.dtype == "f4" else ir.DoubleType()

    def boxed(value: Any) -> Any:  # Fortran takes everything by reference
        kind = {str: ir.IntType(8), int: ir.IntType(32), float: real}[type(value)]
        number = kind(ord(value) if isinstance(value, str) else value)
        return builder.bitcast(cgutils.alloca_once_value(builder, number), BYTES)

    with contextlib.ExitStack() as stack:
        counters = [
            stack.enter_context(cgutils.for_range(builder, INDEX(n))).index
            for n in product.target.shape[:-2]
        ]
        pointers = []
        for i in order:
            place = INDEX(views[i].offset * views[i].dtype.itemsize)
            for counter, stride in zip(counters, views[i].strides):
                place = builder.add(
                    place, builder.mul(counter, INDEX(stride * views[i].dtype.itemsize))
                )
            pointers.append(builder.gep(bases[i], [place]))
        (form_a, lead_a), (form_b, lead_b), (_, lead_c) = _layout(*a), _layout(*b), _layout(*c)
        arguments = [
            *map(boxed, (form_a, form_b, c[0], c[1], a[1], 1.0)),
            pointers[0],
            boxed(lead_a),
        ]
        arguments += [pointers[1], boxed(lead_b), boxed(0.0), pointers[2], boxed(lead_c)]
        builder.call(
            builder.bitcast(gemm, ir.FunctionType(ir.VoidType(), [BYTES] * 13).as_pointer()),
            arguments,
        )
