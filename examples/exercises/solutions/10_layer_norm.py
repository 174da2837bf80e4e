"""Exercise 10. LayerNorm.

LayerNorm gives each row a mean of 0 and a spread of 1:

    out = (x - mean(x)) / spread(x)

An element of x reaches `out` by three paths: directly, through its row's mean,
and through its row's spread. The last two change every element of the row. For
a row of n elements,

    ∂mean/∂x[i] = 1 / n             ∂out[j]/∂mean = -1 / spread
    ∂spread/∂x[i] = out[i] / n      ∂out[j]/∂spread = -out[j] / spread

Work on paper first. The answer fits on one line, with the helper `mean` in it
twice.
"""

import numpy as np
from checks.rules import check_layer_norm

import tinygrad_lr as tl


def mean(x):
    return np.mean(x, axis=-1, keepdims=True)


def spread(x):
    return np.sqrt(mean((x - mean(x)) ** 2) + 1e-5)


@tl.op
def layer_norm(x):
    return (x - mean(x)) / spread(x)


@layer_norm.derivative("x")
def layer_norm_grad(grad, x, out):
    return (grad - mean(grad) - out * mean(grad * out)) / spread(x)


check_layer_norm(layer_norm)
