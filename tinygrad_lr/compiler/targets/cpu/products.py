"""Prepares products for `tiles`: they read through copies, and add straight into overlaps.

A convolution arrives as windows, copied into a matrix, times the filters. But a copy only changes
strides, so the product can take the copy's loops as its own and read the windows where they are.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...kernels.fusion import Access, Kernel, literal
from ...kernels.lowering import Lowering
from ...kernels.statements import Buffer, Loop, Statement, View, allocate
from .tiles import CACHED, Tiled

SMALL = 2000  # multiplications, below which a product is a loop, and fuses with its neighbours
COPY = 8  # the multiply-adds that take as long as copying an element
FOLDING = 16  # terms in a sum for each use of an element, above which folding beats transposing
REUSE, FAR = 32, 1024  # a source that is used so often, with terms so many bytes apart, is packed


@dataclass(eq=False)
class Contraction(Statement):
    """`target = sum(sources[0] * sources[1])` over the axes along which the target does not move.

    All its views have one shape. Once it is planned, the lanes run along the last axis.
    """

    adds: bool = False  # to what the target holds
    is_pure = True

    def kernel(self) -> Tiled:
        kernel = Tiled(Loop(self.target, self.sources, "multiply", combine="add", initial=0))
        kernel.starts = not self.adds
        return kernel

    def like(self, kernel: Tiled) -> "Contraction":
        target, *sources = (_view(x, tuple(kernel.sizes)) for x in kernel.accesses)
        return Contraction(target, sources, self.adds)


def multiply(to: Lowering, a: View, b: View, out: View) -> None:
    """out = a @ b"""
    (rows, columns), inner = out.shape[-2:], a.shape[-1]
    small = rows * inner * columns <= SMALL * (16 if min(rows, columns) == 1 else 1)
    # With one row or column nothing is reused, and a loop reads the matrix in the order it lies.
    streams = inner > 64 and 1 in (rows * b.strides[-1], columns * a.strides[-2])
    if small or streams or inner == 1 or rows * columns == 1:
        to.multiply_by_loops(a, b, out)
        return
    a, b = (x if literal(x.buffer) is None else to.copy(x) for x in (a, b))  # tiles read memory
    shape, views = (*out.shape[:-1], inner, columns), ((out, -2), (a, -1), (b, -3))
    target, *sources = (x.seen(np.expand_dims, axis).spread(shape) for x, axis in views)
    to.statements.append(Contraction(target, sources))


def refine(statements: list[Statement]) -> list[Statement]:
    """Join each product with the copies round it. Those that nobody reads any more will go."""
    made: dict[Buffer, Statement] = {}
    refined: list[Statement] = []
    for statement in statements:
        if isinstance(statement, Contraction):
            for i, source in enumerate(statement.sources, 1):
                if (copy := _as_copy(made.get(source.buffer))) and copy.is_map:
                    statement = _through(statement, i, copy.target, copy.sources[0]) or statement
        elif (copy := _as_copy(statement)) and copy.combine == "add" and not _is_sum(copy):
            product = made.get(copy.sources[0].buffer)
            if isinstance(product, Contraction):
                adding = replace(product, adds=True)
                statement = _through(adding, 0, copy.sources[0], copy.target) or statement
        made[statement.target.buffer] = statement
        refined += _planned(statement) if isinstance(statement, Contraction) else [statement]
    return refined


def _as_copy(statement: Statement | None) -> Loop | None:
    """The statement, if all that it does is to move elements from some strides to others."""
    if isinstance(statement, Loop) and statement.function == "copy" and not statement.indirect:
        (source,) = statement.sources
        if source.dtype == statement.target.dtype and literal(source.buffer) is None:
            return statement
    return None


def _is_sum(loop: Loop) -> bool:
    return any(n > 1 and not stride for n, stride in zip(loop.target.shape, loop.target.strides))


def _through(product: Contraction, i: int, dense: View, strided: View) -> Contraction | None:
    """The product with `strided` for its view `i`, of all of `dense`, if that can be and pays."""
    kernel, copy = product.kernel(), Kernel(Loop(dense, [strided]))
    copy.follow_memory()
    access, (old, new) = kernel.accesses[i], copy.accesses
    distinct = _view(access, kernel.extent(access))
    if not (dense.is_whole and distinct.is_whole and kernel.split_like(access, old)):
        return None
    vars(access).update(vars(kernel.translated(new, old, access)))
    joined, saved = product.like(kernel), COPY * dense.array.size / math.prod(kernel.sizes)
    return joined if _cost(_arranged(joined)) <= _cost(_arranged(product)) + saved else None


def _cost(kernel: Tiled) -> float:
    """The time for each useful multiply-add: lanes may be left empty, or need a copy to fill."""
    (target, _, second), size = kernel.accesses, kernel.sizes[-1]
    strided = second.strides[-1] not in (0, 1)
    cost = math.ceil(size / kernel.lanes) * kernel.lanes / size
    return cost + strided * 2 * COPY / kernel.reuse(second) if target.strides[-1] < 2 else math.inf


def _arranged(product: Contraction) -> Tiled:
    """Its kernel, with the loop for the lanes last, and second the source that moves along that."""
    kernel = product.kernel()
    kernel.follow_memory()
    member, sizes = kernel.members[0], kernel.sizes
    lane = min(kernel.kept, key=lambda i: (member.target.strides[i], -sizes[i]))
    if member.sources[0].strides[lane]:
        member.sources.reverse()
    first, second = member.sources
    reuse = kernel.reuse(second)
    awkward = sizes[lane] < kernel.lanes or (second.strides[lane] not in (0, 1) and reuse < REUSE)
    if awkward and kernel.turns(kernel.summed) > FOLDING * reuse:
        along = [i for i in kernel.summed if first.strides[i] == second.strides[i] == 1]
        lane = next((i for i in along if sizes[i] >= kernel.lanes), lane)
    kernel.reorder([*kernel.loops_except(lane), lane])
    return kernel


def _planned(product: Contraction) -> list[Statement]:
    """The product, after copies of the sources that lie badly for it."""
    kernel, packing = _arranged(product), []
    first, second = kernel.members[0].sources
    if kernel.folds:
        return [product.like(kernel)]
    if second.strides[-1] not in (0, 1) or _is_scattered(kernel, second):
        if kernel.sizes[-1] % kernel.panel == 0:  # then each panel can be contiguous
            kernel.split(len(kernel.sizes) - 1, kernel.panel)
        packing.append(_packed(kernel, second, [*kernel.summed, len(kernel.sizes) - 1]))
    panels = kernel.reuse(first) / min(kernel.sizes[-1], kernel.panel)  # each reads all of `first`
    if panels >= 4 and first.buffer.array.nbytes > 2 * CACHED and _is_scattered(kernel, first):
        packing.append(_packed(kernel, first, kernel.summed))
    return [*packing, product.like(kernel)]


def _is_scattered(kernel: Tiled, source: Access) -> bool:
    """Whether terms that are used often lie so far apart that they compete for the cache."""
    array = source.buffer.array
    nearest = min(abs(source.strides[i]) for i in kernel.summed) * array.itemsize
    overlapping = math.prod(kernel.extent(source)) > array.size  # as windows are: they would grow
    return kernel.reuse(source) >= REUSE and nearest >= FAR and not overlapping


def _packed(kernel: Tiled, source: Access, inner: list[int]) -> Loop:
    """Redirect a source to a copy in which the `inner` loops come last. Returns that copy."""
    dtype, shape = source.buffer.array.dtype, kernel.extent(source)
    packed = allocate(shape, dtype, (*(i for i in range(len(shape)) if i not in inner), *inner))
    copy = Loop(packed, [_view(source, shape)], dtypes=[dtype])
    source.buffer, source.offset, source.strides = packed.buffer, 0, list(packed.strides)
    return copy


def _view(access: Access, shape: tuple[int, ...]) -> View:
    array, as_strided = access.buffer.array, np.lib.stride_tricks.as_strided
    start = as_strided(array, (2,), (access.offset * array.itemsize,))[1:]
    strides = [stride * array.itemsize for stride in access.strides]
    return View(access.buffer, as_strided(start, shape, strides))
