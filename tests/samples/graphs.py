"""Graphs to explain."""

import random

from common import T

import tinygrad_lr as tl
from tinygrad_lr import nn

UNARY = [tl.tanh, tl.sin, tl.relu, tl.sigmoid, tl.neg, lambda a: a.sum(0, keepdim=True)]
UNARY += [lambda a: a.mean(), lambda a: a.softmax(-1), lambda a: a[..., None][..., 0] * 0.5]
BINARY = [tl.add, tl.sub, tl.mul, tl.maximum, lambda a, b: tl.where(a > b, a, b * 2)]
BINARY += [lambda a, b: a / (2 + b * b), lambda a, b: tl.stack([a + b, b - a]).mean(0)]
HOSTILE = '</script><img src=x onerror="window.ran=1"><!-- {{page.js}} \\" & \x07'


def random_program(seed, *leaves):
    choices, values = random.Random(seed), list(leaves)
    for _ in range(25):
        a, b = choices.choice(values[-4:]), choices.choice(values)
        unary = a.ndim and choices.random() < 0.4
        values.append(choices.choice(UNARY)(a) if unary else choices.choice(BINARY)(a, b))
    return sum(value.sum() for value in values[-3:])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(4)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))

    def forward(self, x):
        return x + self.layers(self.norm(x))


def chain(w, x, length):
    for _ in range(length // 2):
        x = (x * w).tanh()
    return x.sum()


def hostile_story():
    table, holder = {HOSTILE: T(2.0)}, nn.Module()
    setattr(holder, HOSTILE, nn.Parameter(tl.tensor(float("nan"))))
    return tl.explain(table[HOSTILE] * getattr(holder, HOSTILE))  # </script><b>bold</b>
