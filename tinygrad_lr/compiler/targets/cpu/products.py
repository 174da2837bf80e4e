"""Prepares products for `tiles`: they read through copies, and add straight into overlaps.

A convolution arrives as windows, copied into a matrix, times the filters. But a copy only changes
strides, so the product can take the copy's loops as its own and read the windows where they are.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...kernels.fusion import Access, Kernel, literal
from ...kernels.lowering import Lowering
from ...kernels.statements import Buffer, Loop, Statement, View, allocate
from .nests import vector_bytes
from .tiles import Tiled, registers

SMALL = 2000  # multiplications, below which a product is a loop, and fuses with its neighbours
RUN = 8  # contiguous elements, below which the copy that gathers them is worth keeping
FOLDING = 16  # terms in a sum for each use of a number, above which folding beats transposing
REUSE, FAR = 48, 1024  # a source that is used so often, with rows so many bytes apart, is packed


@dataclass(eq=False)
class Contraction(Statement):
    """`target = sum(sources[0] * sources[1])` over the axes along which the target does not move.

    All its views have one shape, and the lanes run along the last axis.
    """

    adds: bool = False  # to what the target holds
    is_pure = True

    def kernel(self) -> Tiled:
        dtypes = [self.target.dtype] * 2
        kernel = Tiled(Loop(self.target, self.sources, "multiply", dtypes, "add", 0))
        kernel.starts = not self.adds
        return kernel


def panel(dtype: np.dtype) -> int:
    """The elements across a tile of the usual shape."""
    return registers() // 8 * vector_bytes() // dtype.itemsize


def multiply(to: Lowering, a: View, b: View, out: View) -> None:
    """out = a @ b"""
    (rows, columns), inner = out.shape[-2:], a.shape[-1]
    small = rows * inner * columns <= SMALL * (16 if min(rows, columns) == 1 else 1)
    if small or inner == 1 or rows * columns == 1:
        to.multiply_by_loops(a, b, out)
        return
    a, b = (x if literal(x.buffer) is None else to.copy(x) for x in (a, b))  # tiles read memory
    shape = (*out.shape[:-1], inner, columns)
    views = [
        x.seen(np.expand_dims, axis).spread(shape) for x, axis in ((out, -2), (a, -1), (b, -3))
    ]
    to.statements.append(Contraction(views[0], views[1:]))


def refine(statements: list[Statement]) -> list[Statement]:
    """Join each product with the copies round it. Those that nobody reads any more will go."""
    made: dict[Buffer, Statement] = {}
    refined: list[Statement] = []
    for statement in statements:
        new: list[Statement] = [statement]
        if isinstance(statement, Contraction):
            new = _planned(_reading_through(statement, made))
        elif _is_overlap(statement):
            (values,) = statement.sources
            if isinstance(product := made.get(values.buffer), Contraction):
                kernel = _reading_through(product, made)
                kernel.starts = False
                new = _planned(kernel) if _redirect(kernel, 0, values, statement.target) else new
        made[statement.target.buffer] = statement
        refined += new
    return refined


def _is_overlap(statement: Statement) -> bool:
    """Whether it adds elements to places that may coincide, other than by a plain sum."""
    adds = isinstance(statement, Loop) and statement.combine == "add"
    view = statement.target
    return (
        adds
        and all(s or n == 1 for n, s in zip(view.shape, view.strides))
        and _moves_runs(statement)
    )


def _moves_runs(statement: Statement | None) -> bool:
    """Whether this is a plain copy between strides, which keeps runs of elements together."""
    if not isinstance(statement, Loop) or statement.function != "copy" or statement.indirect:
        return False
    kernel = Kernel(statement)
    kernel.follow_memory()
    runs = [
        n
        for n, *steps in zip(kernel.sizes, *(x.strides for x in kernel.accesses))
        if steps == [1, 1]
    ]
    return statement.target.dtype == statement.sources[0].dtype and max(runs, default=0) >= RUN


def _reading_through(product: Contraction, made: dict[Buffer, Statement]) -> Tiled:
    kernel = product.kernel()
    for position, source in enumerate(product.sources, 1):
        copy = made.get(source.buffer)
        if isinstance(copy, Loop) and copy.is_map and _moves_runs(copy):
            _redirect(kernel, position, copy.target, copy.sources[0])
    return kernel


def _redirect(kernel: Tiled, position: int, dense: View, strided: View) -> bool:
    """Make an access to all of `dense` go to the same elements of `strided`, if strides allow."""
    copy = Kernel(Loop(dense, [strided]))
    copy.follow_memory()
    access, (old, new) = kernel.accesses[position], copy.accesses
    moving = tuple(n if stride else 1 for n, stride in zip(kernel.sizes, access.strides))
    if not (dense.is_whole and _view(access, moving).is_whole and kernel.split_like(access, old)):
        return False
    vars(access).update(vars(kernel.translated(new, old, access)))
    return True


def _planned(kernel: Tiled) -> list[Statement]:
    """Choose the loop for the lanes, and pack the source that is read along it if that pays."""
    kernel.follow_memory()
    member, sizes = kernel.members[0], kernel.sizes
    kept = [i for i, stride in enumerate(member.target.strides) if stride]
    lane = min(kept, key=lambda i: member.target.strides[i])
    if member.sources[0].strides[lane]:
        member.sources.reverse()
    first, second = member.sources
    lanes = vector_bytes() // second.buffer.array.itemsize
    reuse = math.prod(sizes[i] for i in kept if not second.strides[i])
    along = [i for i in kernel.summed if first.strides[i] == second.strides[i] == 1]
    along = [i for i in along if sizes[i] >= lanes]
    strided = second.strides[lane] not in (0, 1)
    terms = math.prod(sizes[i] for i in kernel.summed)
    folds = bool(along) and (strided or sizes[lane] < lanes) and terms > FOLDING * reuse
    lane = along[0] if folds else lane
    kernel.reorder([*kernel.loops_except(lane), lane])
    packs = not folds and (strided or (reuse >= REUSE and _is_scattered(kernel, second)))
    packing = [_packed(kernel, second)] if packs else []
    target, *sources = (_view(x, tuple(kernel.sizes)) for x in kernel.accesses)
    return [*packing, Contraction(target, sources, adds=not kernel.starts)]


def _is_scattered(kernel: Tiled, source: Access) -> bool:
    """Whether a panel's rows lie so far apart that they compete for a few lines of the cache."""
    array = source.buffer.array
    size = math.prod(n for n, stride in zip(kernel.sizes, source.strides) if stride)
    nearest = min(abs(source.strides[i]) for i in kernel.summed)
    return size <= array.size and nearest * array.itemsize >= FAR  # windows would grow


def _packed(kernel: Tiled, source: Access) -> Loop:
    """Redirect a source to a copy in which each panel is contiguous. Returns that copy."""
    dtype = source.buffer.array.dtype
    if kernel.sizes[-1] % panel(dtype) == 0:
        kernel.split(len(kernel.sizes) - 1, panel(dtype))
    shape = tuple(n if stride else 1 for n, stride in zip(kernel.sizes, source.strides))
    *outer, lane = range(len(shape))
    packed = allocate(shape, dtype, (*sorted(outer, key=kernel.summed.__contains__), lane))
    copy = Loop(packed, [_view(source, shape)], dtypes=[dtype])
    source.buffer, source.offset, source.strides = packed.buffer, 0, list(packed.strides)
    return copy


def _view(access: Access, shape: tuple[int, ...]) -> View:
    array = access.buffer.array
    start = np.lib.stride_tricks.as_strided(array, (2,), (access.offset * array.itemsize,))[1:]
    strides = [stride * array.itemsize for stride in access.strides]
    return View(access.buffer, np.lib.stride_tricks.as_strided(start, shape, strides))
