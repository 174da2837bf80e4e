"""The only room that chooses NumPy or CuPy, and the NumPy subset that op bodies are written in."""

from . import conveniences, dtypes, factors, subset, trees
from .bounds import bounded, measured
from .devices import (
    CPU,
    CUDA,
    HOST,
    Device,
    arange,
    cuda_is_available,
    device_of,
    get_default_device,
    meeting_place,
    module,
    resolve,
    same_device,
    set_default_device,
    to_host,
)
from .dispatch import (
    Array,
    ForeignCall,
    Shape,
    Wrapper,
    call,
    context,
    from_data,
    is_array,
    owner,
    primitive,
    reads_as,
    with_memory,
)
from .einsum import einsum
from .factors import packed_factors
from .indexing import flat_places, on_axis, replace, select, split_key, unselect
from .layout import keeping_order
from .loops import loop
from .primitives import (
    assign,
    cast,
    check_range,
    cholesky,
    cofactor,
    concatenate,
    copy,
    full,
    inv,
    keep,
    opaque,
    overlap,
    scatter,
    solve,
    take,
    transfer,
    windows,
)
from .random import Generator, default_generator, draw
from .special import erf
from .summation import stretched_axes, total
from .updates import elementwise, joint_norm, widened
