"""Exercise 5. A value that is used twice.

The activation called swish is x * sigmoid(x). Here x reaches the result by two
paths:

    x ──────────────────────┐
    │                       × ── result
    └── sigmoid ── gate ────┘

Send `grad` back along each path, and then work out what x gets from the two.
The slope of the sigmoid is gate * (1 - gate).
"""

import numpy as np
from checks.rules import check_swish

import tinygrad_lr as tl


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@tl.op
def swish(x):
    return x * sigmoid(x)


@swish.derivative("x")
def swish_grad(grad, x):
    gate = sigmoid(x)
    direct = grad * gate
    through_gate = grad * x * gate * (1 - gate)
    return direct + through_gate


check_swish(swish)
