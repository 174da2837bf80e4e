"""Step through a backward pass.

Press Play to follow the values forwards, and the gradients
back. Then change a number or a line, and run it again.
"""

import tinygrad_lr as tl


def squared_error(w, x, b, y):
    guess = w * x + b
    error = guess - y
    loss = error**2
    return loss


w = tl.tensor(2.0, requires_grad=True)
b = tl.tensor(1.0, requires_grad=True)
x, y = tl.tensor(3.0), tl.tensor(5.0)

story = tl.explain(squared_error, w, x, b, y)
print(story.why(w))
