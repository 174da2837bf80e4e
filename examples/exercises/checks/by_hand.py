"""Gradients without the engine's help: a measured slope, calculus, and a backward loop."""

import math

import numpy as np

import tinygrad_lr as tl
from tinygrad_lr.autograd.walks import ancestors

from .verdict import Wrong, expect, verdict


@verdict()
def check_slope(slope):
    # The steps are large, so that the formulas differ by far more than rounding.
    for name, f, x, h in [("x³", lambda x: x**3, 2.0, 0.1), ("sin", math.sin, -1.0, 0.3)]:
        rise = f(x + h) - f(x - h)
        mistakes = {
            "that is the rise alone. Divide it by the run.": rise,
            "twice too large. From x - h to x + h, the run is 2 * h.": rise / h,
            "`/ 2 * h` divides by 2 and then multiplies by h. Use brackets.": rise / 2 * h,
            "wrong sign. The rise is the right side minus the left.": -rise / (2 * h),
            "that looks only to the right, which is less exact. Look both ways.": (
                (f(x + h) - f(x)) / h
            ),
            "that looks only to the left, which is less exact. Look both ways.": (
                (f(x) - f(x - h)) / h
            ),
            "only one term is divided. Put the rise in brackets.": f(x + h) - f(x - h) / (2 * h),
        }
        what = f"the slope of {name} at {x:g}, with h = {h},"
        expect(what, slope(f, x, h), rise / (2 * h), mistakes)

    print("Right. Your slope finds the bottom of (x - 3)², by always stepping downhill:")
    x = 0.0
    for _ in range(8):
        found = slope(lambda x: (x - 3) ** 2, x, 1e-4)
        print(f"  at x = {x:.3f} the slope is {found:.3f}")
        x -= 0.3 * found


def points():
    """Points near the line y = 0.1 x + 0.3."""
    x, noise = np.random.default_rng(0).standard_normal((2, 200))
    return 0.55 * x, 0.1 * 0.55 * x + 0.3 + 0.03 * noise


def fit_line(gradient):
    x, y = points()
    W, b = -0.8, -0.4
    for step in range(31):
        if step % 5 == 0:
            loss = np.mean((W * x + b - y) ** 2)
            print(f"  step {step:2}: y = {W:6.3f} x {b:+.3f}, loss {loss:.5f}")
        grad_W, grad_b = gradient(W, b, x, y)
        W, b = W - 0.5 * grad_W, b - 0.5 * grad_b


@verdict()
def check_line(gradient):
    x, y = points()
    for W, b in [(-0.8, -0.4), (1.5, 0.7)]:
        answer = gradient(W, b, x, y)
        if not isinstance(answer, (tuple, list, np.ndarray)) or len(answer) != 2:
            raise Wrong("return two numbers, as in `return grad_W, grad_b`.")
        error = W * x + b - y
        for_W, for_b = 2 * error * x, 2 * error
        cases = [("W", answer[0], for_W, for_b, "x"), ("b", answer[1], for_b, for_W, "1")]
        for name, given, each, other, inner in cases:
            mistakes = {
                "a 2 is lost. The slope of error² is 2 * error.": each.mean() / 2,
                "the loss is a mean over the points, and you took a sum.": each.sum(),
                "that is one number for each point. Take their mean.": each,
                "wrong sign. Return the slope: the step downhill comes later.": -each.mean(),
                f"that belongs to the other parameter. ∂error/∂{name} is {inner}.": other.mean(),
                "multiply by x point by point, before the mean.": for_b.mean() * x.mean(),
            }
            expect(f"∂loss/∂{name}", given, each.mean(), mistakes)

    print("Right. Your gradient fits a line to points near y = 0.1 x + 0.3:")
    fit_line(gradient)


def reused(x):
    h = 3 * x
    loss = h * h + h
    return loss


def by_loop(backward, loss, *leaves):
    """The gradients that the learner's loop finds for the leaves."""
    nodes = ancestors([loss.grad_fn])
    grads = backward(nodes)
    if not isinstance(grads, dict):
        raise Wrong("return `grads`, the dict with a gradient for each node.")
    if grads[nodes[-1]] == 0:
        raise Wrong("start the loss off with its gradient, ∂loss/∂loss: the loss is the last node.")
    return [float(grads[x._node]) for x in leaves]


@verdict()
def check_backward(backward):
    # Each graph needs one more thing to be right than the one before it.
    graphs = {"3 * x": lambda x: 3 * x, "sin(3 * x)": lambda x: (3 * x).sin()}
    graphs["h * h + h, with h = 3 * x,"] = reused
    known = [
        {
            "the gradient never gets to x. A share goes to the parent's entry in `grads`.": 0,
            "the gradient is handed on unchanged. Pass it through the edge's rule.": 1,
        },
        {
            "a node had its turn before its own gradient came. Go from the loss backwards.": 0,
            "give each rule the gradient of its node, not that of the loss.": 3,
        },
        {
            "h is used three times, and one share replaced the others. Add them up.": 18,
            "h is used three times, and only its first share was kept. Add them up.": 3,
            "h handed on its running total several times. Give each node one turn.": 93,
        },
    ]
    for (formula, function), mistakes in zip(graphs.items(), known):
        x = tl.tensor(2.0, dtype=tl.float64, requires_grad=True)
        [answer] = by_loop(backward, function(x), x)
        [right] = tl.autograd.grad(function(x), x)
        expect(f"for {formula} at x = 2, the gradient", answer, right, mistakes)

    def gradient(W, b, x, y):
        W, b = (tl.tensor(value, dtype=tl.float64, requires_grad=True) for value in (W, b))
        errors = [W * float(xi) + b - float(yi) for xi, yi in zip(x[:20], y[:20])]
        return by_loop(backward, sum(error * error for error in errors) / 20, W, b)

    print("Right. Your loop finds the gradients that the engine's does. These are the steps:\n")
    print(tl.explain(reused, x))
    print("\nAnd it fits the line of exercise 2, with no calculus on your part:")
    fit_line(gradient)
