"""Every built-in op, and one of a user's."""

import numpy as np

import tinygrad_lr as tl
from tinygrad_lr.core.op import registry

OPS = sorted((op for op in registry if op.built_in), key=lambda op: op.name)


@tl.op
def softplus(x):
    return np.logaddexp(0, x)


@softplus.derivative("x")
def _(grad, x, out):
    return grad * np.exp(x - out)
