"""Every built-in op, and one of a user's."""

import numpy as np

import tinygrad_lr as tl
from tinygrad_lr.testing.sampling import built_in_ops

from .arguments import SAMPLERS

OPS = built_in_ops()
for _op in OPS:
    if _op.name in SAMPLERS:
        _op.hints["sample"] = SAMPLERS[_op.name]


@tl.op
def softplus(x):
    return np.logaddexp(0, x)


@softplus.derivative("x")
def _(grad, x, out):
    return grad * np.exp(x - out)
