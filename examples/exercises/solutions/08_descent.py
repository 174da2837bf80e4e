"""Exercise 8. Gradient descent on the abalone data.

From here on, the engine runs that loop for you. This perceptron estimates the
age of a sea snail from its measurements, and one step of training it has three
parts:

1. `loss.backward()` adds the gradients to `W.grad` and `b.grad`.
2. Each parameter moves against its gradient, by `lr` times that gradient.
   Change it in place, and inside `with tl.no_grad():`, since the move is not a
   part of the model.
3. Each `.grad` is set to None, ready for the next step.
"""

from checks.training import check_descent

import tinygrad_lr as tl


def step(W, b, x, rings, lr):
    loss = ((x @ W + b - rings) ** 2).mean()
    loss.backward()
    with tl.no_grad():
        W -= lr * W.grad
        b -= lr * b.grad
    W.grad = b.grad = None


check_descent(step)
