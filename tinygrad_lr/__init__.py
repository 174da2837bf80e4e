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

from . import amp, autograd, cuda, func, linalg, nn, ops, optim, pytorch, testing, utils
from .autograd.custom import op
from .backend import Device as device
from .backend import Generator, default_generator, get_default_device, set_default_device
from .core.tensor import Tensor
from .func import vmap
from .ops.arithmetic import *
from .ops.assignment import *
from .ops.attributes import *
from .ops.comparisons import *
from .ops.composites import *
from .ops.conversion import *
from .ops.creation import *
from .ops.grad_modes import *
from .ops.indexing import *
from .ops.joining import *
from .ops.linalg import *
from .ops.matrices import *
from .ops.ordering import *
from .ops.piecewise import *
from .ops.random import *
from .ops.reductions import *
from .ops.shapes import *
from .ops.smooth import *
from .ops.sparse import *
from .ops.windows import *
from .pytorch import as_torch

__version__ = "0.2.0"

Size, dtype, finfo, iinfo = tuple, numpy.dtype, numpy.finfo, numpy.iinfo
float16 = half = numpy.dtype("float16")
float32 = float = numpy.dtype("float32")
float64 = double = numpy.dtype("float64")
int8, int16, uint8 = numpy.dtype("int8"), numpy.dtype("int16"), numpy.dtype("uint8")
int32 = int = numpy.dtype("int32")
int64 = long = numpy.dtype("int64")
bool = numpy.dtype("bool")

autograd.gradcheck, autograd.GradcheckError = testing.gradcheck, testing.GradcheckError

# What the first lines of a course program ask. There is no MPS here, and no cuDNN to configure.
backends = _Names(mps=_Names(is_available=lambda: False), cudnn=_Names())
backends.cuda = _Names(matmul=_Names())
autocast, bfloat16 = amp.autocast, pytorch.Absent(__name__, "bfloat16")
accelerator = _Names(
    is_available=cuda.is_available,
    current_accelerator=lambda: device("cuda") if cuda.is_available() else None,
)


def is_tensor(obj: object) -> typing.TypeGuard[Tensor]:
    """Whether `obj` is a Tensor."""
    return isinstance(obj, Tensor)


# Rooms that are loaded on first use, and the names that come from them.
_ROOMS = ("datasets", "distributed", "distributions", "vision")
_NAMES = {"compile": "compiler", "jit": "compiler", "watch": "explainer.watching"}
_NAMES |= {"explain": "explainer", "load": "utils.saving", "save": "utils.saving"}

if typing.TYPE_CHECKING:
    from . import datasets, distributed, distributions, vision
    from .compiler import compile, jit
    from .explainer import explain
    from .explainer.watching import watch
    from .utils.saving import load, save
else:

    def __getattr__(name):
        if name in _ROOMS:
            return importlib.import_module(f".{name}", __name__)
        if name in _NAMES:
            return getattr(importlib.import_module(f".{_NAMES[name]}", __name__), name)
        raise AttributeError(name)


pytorch.answer_for(
    importlib.import_module(__name__), amp, autograd, cuda, func, linalg, nn, nn.functional,
    nn.init, nn.utils, nn.utils.rnn, optim, optim.lr_scheduler, utils, utils.data,
)  # fmt: skip


if "PMI_SIZE" in os.environ:  # under mpiexec, an exception must end every rank from the start
    importlib.import_module(".distributed", __name__)
