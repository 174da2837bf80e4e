"""Exercise 2. The gradient of a line's loss, by calculus.

A line guesses W * x + b, and its loss is the mean of the squared errors:

    error = W * x + b - y
    loss = mean(error ** 2)

Measuring slopes costs two losses for every parameter. The chain rule is exact,
and cheaper:

    ∂loss/∂W = mean(∂(error²)/∂error * ∂error/∂W)

W and b are numbers. x and y are NumPy arrays, with one element for each point.
"""

import numpy as np
from checks.by_hand import check_line


def gradient(W, b, x, y):
    error = W * x + b - y
    return np.mean(2 * error * x), np.mean(2 * error)


check_line(gradient)
