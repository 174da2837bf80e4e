"""An autodiff micro-framework with a subset of PyTorch's interface.

>>> import tinygrad_lr as tl
>>> x = tl.tensor(3.0, requires_grad=True)
>>> (x * x).backward()
>>> x.grad
tensor(6.)
"""

import importlib
import os
import typing
from math import e, inf, nan, pi
from types import SimpleNamespace as _Names

import numpy

from . import autograd, cuda, func, linalg, nn, ops, optim, pytorch, utils
from .backend import Device as device
from .backend import Generator, default_generator, get_default_device, set_default_device
from .core.mode import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from .core.op import op
from .core.tensor import Tensor
from .func import vmap
from .pytorch import as_torch

# isort: off
# fmt: off
from .ops.arithmetic import add, clone, div, floor_divide, mul, neg, pow, remainder, sub
from .ops.comparisons import (
    allclose, eq, equal, ge, gt, isclose, isfinite, isinf, isnan, le, logical_and, logical_not,
    logical_or, logical_xor, lt, ne,
)
from .ops.composites import (
    addcdiv, addcmul, cdist, clamp_max, clamp_min, count_nonzero, cumprod, diff, hstack, lerp,
    masked_select, meshgrid, nan_to_num, unflatten, vstack,
)
from .ops.conversion import is_floating_point, numel
from .ops.creation import (
    TypedTensor, arange, as_tensor, eye, from_dlpack, from_numpy, full, full_like,
    get_default_dtype, linspace, logspace, ones, ones_like, set_default_dtype, tensor, zeros,
    zeros_like,
)
from .ops.indexing import gather, index_add, index_select, scatter, scatter_add
from .ops.linalg import bmm, det, dot, einsum, inv as inverse, matmul, mm, mv, outer, slogdet
from .ops.matrices import diag, diag_embed, diagonal, trace, tril, triu
from .ops.ordering import (
    argmax, argmin, argsort, bincount, max, median, min, nonzero, sort, topk, unique,
)
from .ops.piecewise import (
    abs, ceil, clamp, floor, masked_fill, maximum, minimum, relu, round, sign, where,
)
from .ops.random import (
    bernoulli, manual_seed, multinomial, normal, rand, rand_like, randint, randn, randn_like,
    randperm,
)
from .ops.reductions import (
    all, amax, amin, any, cumsum, log_softmax, logsumexp, mean, norm, prod, softmax, std, sum, var,
)
from .ops.shapes import (
    cat, chunk, expand, flatten, flip, movedim, narrow, pad, permute, repeat, repeat_interleave,
    reshape, roll, split, squeeze, stack, t, transpose, unbind, unsqueeze, view,
)
from .ops.smooth import (
    acos, asin, atan, atan2, cos, cosh, erf, exp, expm1, log, log1p, log2, log10, logaddexp,
    reciprocal, rsqrt, sigmoid, sin, sinh, sqrt, square, tan, tanh,
)
from .ops.views import detach
# fmt: on
# isort: on

__version__ = "0.1.0"

clip, concat, swapaxes, broadcast_to, ravel = clamp, cat, transpose, expand, flatten
empty, empty_like, inference_mode = zeros, zeros_like, no_grad

Size, dtype, finfo, iinfo = tuple, numpy.dtype, numpy.finfo, numpy.iinfo
float16 = half = numpy.dtype("float16")
float32 = float = numpy.dtype("float32")
float64 = double = numpy.dtype("float64")
int8, int16, uint8 = numpy.dtype("int8"), numpy.dtype("int16"), numpy.dtype("uint8")
int32 = int = numpy.dtype("int32")
int64 = long = numpy.dtype("int64")
bool = numpy.dtype("bool")
FloatTensor, DoubleTensor = TypedTensor(float32), TypedTensor(float64)
IntTensor, LongTensor, BoolTensor = TypedTensor(int32), TypedTensor(int64), TypedTensor(bool)
ByteTensor = TypedTensor(uint8)

# What the first lines of a course program ask. There is no MPS here, and no cuDNN to configure.
backends = _Names(mps=_Names(is_available=lambda: False), cudnn=_Names())
accelerator = _Names(
    is_available=cuda.is_available,
    current_accelerator=lambda: device("cuda") if cuda.is_available() else None,
)


def is_tensor(obj: object) -> typing.TypeGuard[Tensor]:
    """Whether `obj` is a Tensor."""
    return isinstance(obj, Tensor)


# Rooms that are loaded on first use, and the names that come from them.
_ROOMS = ("datasets", "distributed", "testing", "vision")
_NAMES = {"explain": "explainer", "jit": "compiler", "load": "utils.saving", "save": "utils.saving"}

if typing.TYPE_CHECKING:
    from . import datasets, distributed, testing, vision
    from .compiler import jit
    from .explainer import explain
    from .utils.saving import load, save
else:

    def __getattr__(name):
        if name in _ROOMS:
            return importlib.import_module(f".{name}", __name__)
        if name in _NAMES:
            return getattr(importlib.import_module(f".{_NAMES[name]}", __name__), name)
        raise AttributeError(name)


pytorch.answer_for(
    importlib.import_module(__name__), autograd, cuda, func, linalg, nn, nn.functional, nn.init,
    nn.utils, optim, optim.lr_scheduler, utils, utils.data,
)  # fmt: skip


if "PMI_SIZE" in os.environ:  # under mpiexec, an exception must end every rank from the start
    importlib.import_module(".distributed", __name__)
