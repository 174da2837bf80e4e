"""A matrix transposed in square blocks, inside vector registers.

LLVM does not find this by itself: it would move one element at a time.
"""

import math
from typing import Any

from llvmlite import ir

from ...kernels.statements import Statement
from . import ssa, threads
from .ssa import INDEX, INT

SIDE = 8


def emit(module: Any, task: Statement, name: str) -> Any:
    """A function of the source, which is stored by columns, and the target, stored by rows."""
    function = threads.declare(module, name, 2)
    builder = ir.IRBuilder(function.append_basic_block())
    (source,), target = task.sources, task.target
    width = target.dtype.itemsize
    line = ir.VectorType(ir.IntType(8 * width), SIDE)

    def start(block: Any, length: int) -> Any:  # the last block overlaps the one before it
        place, last = builder.mul(block, INDEX(SIDE)), INDEX(length - SIDE)
        return builder.select(builder.icmp_signed("<", place, last), place, last)

    def pointer(base: Any, offset: int, stride: int, outer: Any, inner: Any) -> Any:
        place = builder.add(builder.add(builder.mul(outer, INDEX(stride)), inner), INDEX(offset))
        return builder.bitcast(
            builder.gep(base, [builder.mul(place, INDEX(width))]), line.as_pointer()
        )

    rows, columns = (math.ceil(n / SIDE) for n in target.shape)
    with ssa.loop(builder, rows) as row, ssa.loop(builder, columns) as column:
        row, column = map(start, (row, column), target.shape)
        across, down = source.strides[1], target.strides[0]
        lines = [
            builder.load(
                pointer(function.args[1], source.offset + i * across, across, column, row),
                align=width,
            )
            for i in range(SIDE)
        ]
        for i, values in enumerate(_transposed(builder, lines)):
            builder.store(
                values, pointer(function.args[2], i * down, down, row, column), align=width
            )
    builder.ret_void()
    return function


def _transposed(builder: Any, lines: list[Any]) -> list[Any]:
    """Each perfect shuffle moves one bit of an element's position from its line to its lane."""
    half = SIDE // 2
    masks = [[start + i + side for i in range(half) for side in (0, SIDE)] for start in (0, half)]
    for _ in range(half.bit_length()):
        lines = [
            builder.shuffle_vector(lines[i], lines[i + half], ir.VectorType(INT, SIDE)(mask))
            for i in range(half)
            for mask in masks
        ]
    return lines
