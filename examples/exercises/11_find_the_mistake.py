"""Exercise 11. A network that does not learn.

This program raises no error, and its loss even falls. Yet the network that it
trains is no better than guessing the same age for every abalone. Two lines are
wrong. Find them, and put them right.

The checker runs your training inside `with tl.watch()`, as you can with any
program of your own.

`x` is (rows, 10), already scaled, and `rings` is (rows,).
"""

from checks.training import check_training

import tinygrad_lr as tl
from tinygrad_lr import nn


def train(x, rings):
    model = nn.Sequential(nn.Linear(10, 32), nn.Tanh(), nn.Linear(32, 1))
    optimizer = tl.optim.SGD(model[2].parameters(), lr=0.02)
    for _ in range(600):
        batch = tl.randint(len(x), (64,))
        error = model(x[batch]) - rings[batch]
        loss = (error**2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model


check_training(train)
