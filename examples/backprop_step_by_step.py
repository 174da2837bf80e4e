"""Four things that puzzle people about backpropagation, each shown on the real backward pass.

Run it to read the accounts. With `--html FOLDER`, it also writes a page for each to step through.
"""

import argparse
from pathlib import Path

import tinygrad_lr as tl


def reused_value():
    """A value that is used more than once gets the sum of the gradients from its uses."""

    def model(x):
        h = 3 * x
        loss = h * h + h
        return loss

    story = tl.explain(model, tl.tensor(2.0, requires_grad=True))
    return story, "h"


def broadcast_bias():
    """A bias that is added to three rows is used three times, so its gradient sums over them."""

    def model(x, bias):
        shifted = x + bias
        loss = shifted.square().sum()
        return loss

    x = tl.tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    story = tl.explain(model, x, tl.tensor([0.5, -4.5], requires_grad=True))
    return story, "bias"


def dead_relu():
    """A ReLU whose input is negative passes nothing back, so its weight cannot learn."""

    def model(w, x):
        z = w * x - 10
        h = z.relu()
        loss = (h - 1) ** 2
        return loss

    story = tl.explain(model, tl.tensor(2.0, requires_grad=True), tl.tensor(3.0))
    return story, "w"


def hidden_nan():
    """The loss is finite, and yet a branch that `where` did not choose spoils the gradient."""

    def model(x):
        y = tl.where(x > 0, x.log(), x)
        loss = y.sum()
        return loss

    story = tl.explain(model, tl.tensor([0.0, 1.0, 2.0], requires_grad=True))
    return story, None  # the account of a NaN already ends with its cause


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--html", type=Path, metavar="FOLDER", help="where to write the pages")
    folder = parser.parse_args().html
    for lesson in (reused_value, broadcast_bias, dead_relu, hidden_nan):
        story, question = lesson()
        print(f"{'=' * 96}\n{lesson.__doc__}\n{'=' * 96}\n{story}\n")
        if question:
            print(f"{story.why(question)}\n")
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            story.save(folder / f"{lesson.__name__}.html")


if __name__ == "__main__":
    main()
