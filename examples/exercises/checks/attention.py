"""The last exercise: attention."""

import math

import tinygrad_lr as tl
from tinygrad_lr import nn

from .verdict import expect, random, verdict


def mistakes(query, key, value):
    """What the usual wrong answers come to, by their hints."""
    _, positions, width = query.shape
    future = tl.ones(positions, positions).triu(1) == 1
    products = query @ key.mT
    scores = products / math.sqrt(width)

    def weigh(scores, hidden=future, fill=-math.inf, dim=-1):
        return scores.masked_fill(hidden, fill).softmax(dim)

    weights = {
        "the scores are not scaled. Divide them by the square root of the width.": weigh(products),
        "divide by the square root of the width, not by the width.": weigh(products / width),
        "the query and the key have changed places.": weigh(scores.mT),
        "each position can see the future. Mask those scores.": scores.softmax(-1),
        "a score of 0 still gets a weight, since exp(0) is 1. Which score gets none?": (
            weigh(scores, fill=0)
        ),
        "mask before the softmax. After it, the weights no longer add up to 1.": (
            scores.softmax(-1).masked_fill(future, 0)
        ),
        "the mask hides the past. It should hide the future.": weigh(scores, ~future),
        "the softmax is over the wrong axis. Each row of weights should add up to 1.": (
            weigh(scores, dim=-2)
        ),
    }
    known = {hint: each @ value for hint, each in weights.items()}
    return known | {"those are the weights. Use them to sum the values.": weigh(scores)}


@verdict()
def check_attention(attention):
    for shape in [(2, 4, 3), (1, 3, 5)]:
        inputs = [random(*shape) for _ in range(3)]
        right = nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
        expect("the result", attention(*inputs), right, mistakes(*inputs))
    tl.testing.gradcheck(attention, inputs)

    print("Right. Now your attention is trained to repeat the value from one position back.")
    query, key = (nn.Parameter(0.1 * tl.randn(1, 5, 8)) for _ in range(2))
    value = tl.eye(5, 8)[None]  # with these values, the result shows the weights themselves
    wanted = value[:, [0, 0, 1, 2, 3]]

    def loss():
        return ((attention(query, key, value) - wanted) ** 2).sum()

    def show_weights(when):
        print(f"\nThe weights {when}, with a row for each position that looks:")
        for row in attention(query, key, value)[0, :, :5].tolist():
            print("".join(f"{weight:6.2f}" for weight in row))

    show_weights("at first")
    optimizer = tl.optim.Adam([query, key], lr=0.1)
    for _ in range(50):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    show_weights("after 50 steps")
