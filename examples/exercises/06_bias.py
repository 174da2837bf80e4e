"""Exercise 6. A bias that is broadcast.

A layer adds one bias to every row of a batch. NumPy repeats it without being
asked:

    x is (rows, outputs)     bias is (outputs,)     grad is (rows, outputs)

So each element of the bias is used once for each row, and you know from the
last exercise what a value gets when it is used more than once.

The engine would do this part for you. Here the checker does not let it.
"""

import numpy as np
from checks.rules import check_bias

import tinygrad_lr as tl


@tl.op
def add_bias(x, bias):
    return x + bias


@add_bias.derivative("x")
def add_bias_grad_x(grad):
    return grad


@add_bias.derivative("bias")
def add_bias_grad_bias(grad):
    raise NotImplementedError("return the gradient of the bias, with the shape (outputs,)")


check_bias(add_bias)
