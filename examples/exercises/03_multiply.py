"""Exercise 3. The rules of multiply.

Nobody wants to redo the calculus for each new model. So each operation gets one
rule for each of its inputs, once, and backward() chains the rules together.

A rule is given `grad`, which is ∂loss/∂result. It returns ∂loss/∂input, by the
chain rule:

    ∂loss/∂a = ∂loss/∂result * ∂result/∂a
"""

from checks.rules import check_multiply

import tinygrad_lr as tl


@tl.op
def multiply(a, b):
    return a * b


@multiply.derivative("a")
def multiply_grad_a(grad, a, b):
    raise NotImplementedError("return the gradient of a: how does a move a * b?")


@multiply.derivative("b")
def multiply_grad_b(grad, a, b):
    raise NotImplementedError("return the gradient of b")


check_multiply(multiply)
