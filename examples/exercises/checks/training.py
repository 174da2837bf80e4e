"""The exercises that train on the abalone data."""

import tinygrad_lr as tl

from .verdict import Wrong, expect, numbers, random, verdict

GOOD_ENOUGH = 2.4  # the error in rings. A straight line gets 2.2, and one guess for all gets 3.2


def abalone(dtype):
    """Scaled measurements and rings: of the rows to learn from, and of those to test on."""
    x, rings = tl.datasets.abalone(dtype=dtype)
    test = tl.arange(len(x)) % 5 == 0
    x = (x - x[~test].mean(dim=0)) / x[~test].std(dim=0)
    return x[~test], rings[~test], x[test], rings[test]


def typical_error(guess, rings):
    return ((guess.reshape(-1, 1) - rings) ** 2).mean().sqrt().item()


def check_two_steps(step, x, rings):
    """The first step shows how the parameters move, and the second what the first left behind."""
    parameters = {"W": random(10, 1).requires_grad_(), "b": random(1).requires_grad_()}
    lr, earlier = 0.05, {"W": 0, "b": 0}
    for turn in ("first", "second"):
        before = {name: numbers(value) for name, value in parameters.items()}
        error = numbers(x) @ before["W"] + before["b"] - numbers(rings)
        grads = {"W": 2 * numbers(x).T @ error / len(x), "b": 2 * error.mean(axis=0)}
        try:
            step(*parameters.values(), x, rings, lr)
        except (AttributeError, TypeError) as problem:
            if "NoneType" in str(problem):
                problem.add_note(
                    "diagnosis: `.grad` is None until you call `loss.backward()`, and so is that "
                    "of the new tensor that `W = W - ...` makes."
                )
            raise
        for name, now in parameters.items():
            old, grad = before[name], grads[name]
            mistakes = {
                f"{name} did not move. `{name} = {name} - ...` makes a new tensor, and leaves the "
                f"model's as it was: use `-=`, before the gradient is cleared.": old,
                "it moved uphill. The gradient points to a larger loss.": old + lr * grad,
                "it moved by the whole gradient. Multiply that by `lr`.": old - grad,
                "the last step's gradient was still in `.grad`, and backward() added to it. "
                "Clear it.": old - lr * (grad + earlier[name]),
            }
            expect(f"after the {turn} step, {name}", now, old - lr * grad, mistakes)
        earlier = grads


@verdict()
def check_descent(step):
    x, rings, test_x, test_rings = abalone(tl.float64)
    check_two_steps(step, x[:50], rings[:50])

    print("Right. Your step trains the perceptron. Its error on abalones that it has not seen:")
    W, b = (tl.zeros(shape, dtype=tl.float64, requires_grad=True) for shape in [(10, 1), (1,)])
    for count in range(301):
        if count in (0, 3, 10, 30, 100, 300):
            print(
                f"  after {count:3} steps: {typical_error(test_x @ W + b, test_rings):5.2f} rings"
            )
        step(W, b, x, rings, 0.1)
    print(f"  always guessing the mean: {typical_error(rings.mean(), test_rings):.2f} rings")


@verdict()
def check_training(train):
    x, rings, test_x, test_rings = abalone(tl.float32)
    with tl.watch() as run:
        model = train(x, rings.flatten())
    if not callable(model):
        raise Wrong("return the model that you trained.")
    error = typical_error(model(test_x), test_rings)
    baseline = typical_error(rings.mean(), test_rings)
    score = (
        f"On abalones that it has not seen, the network is off by {error:.2f} rings.\n"
        f"Always guessing the mean is off by {baseline:.2f}. The goal is {GOOD_ENOUGH}, "
        "with nothing found by tl.watch."
    )
    if run.findings or not error < GOOD_ENOUGH:
        raise Wrong(f"find the mistake in `train`, put it right, and run again.\n{score}\n\n{run}")
    print(f"Right. {score}\n\n{run}")
