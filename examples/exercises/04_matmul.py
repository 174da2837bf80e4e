"""Exercise 4. The rules of a matrix product.

A layer of a network is a matrix product:

    result[i, j] = the sum over k of x[i, k] * w[k, j]

So x[i, k] has a part in every result[i, j] of its row, and collects a gradient
from each of them. That sum is a matrix product too. The shapes tell you which:
a gradient has the shape of its input.

    x is (rows, inputs)     w is (inputs, outputs)     grad is (rows, outputs)

In NumPy, `a @ b` is the matrix product and `a.T` is the transpose.
"""

from checks.rules import check_matmul

import tinygrad_lr as tl


@tl.op
def matmul(x, w):
    return x @ w


@matmul.derivative("x")
def matmul_grad_x(grad, x, w):
    raise NotImplementedError("return the gradient of x, with the shape (rows, inputs)")


@matmul.derivative("w")
def matmul_grad_w(grad, x, w):
    raise NotImplementedError("return the gradient of w, with the shape (inputs, outputs)")


check_matmul(matmul)
