"""How often `tl.watch` names a planted mistake first, and how often it accuses a sound run.

    python benchmarks/mistakes.py                  # the half that no threshold was set on
    python benchmarks/mistakes.py --half tuning
    python benchmarks/mistakes.py --overhead       # what watching adds to 1,000 steps

The halves differ in seeds, widths, batch sizes, optimizers, and the model that has each mistake.
"""

import argparse
import contextlib
import functools
import itertools
import time
from dataclasses import dataclass, replace

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.nn import functional as F

FAMILIES = ["mlp", "regression", "cnn", "lstm", "gru", "rnn", "transformer"]
CLASSIFIERS = [family for family in FAMILIES if family != "regression"]
PLAIN = ["mlp", "regression", "cnn"]
JITTED = {"small-jit": 32, "large-jit": 512}  # widths
OPTIMIZERS = {
    "adam": (tl.optim.Adam, 3e-3),
    "momentum": (functools.partial(tl.optim.SGD, momentum=0.9), 0.02),
    "rmsprop": (tl.optim.RMSprop, 2e-3),
    "sgd": (tl.optim.SGD, 0.1),
    "adamw": (tl.optim.AdamW, 2e-3),
}


@dataclass(frozen=True)
class Recipe:
    """One training run. With the defaults, it is sound."""

    family: str = "mlp"
    optimizer: str = "adam"
    seed: int = 0
    width: int = 32
    batch: int = 32
    steps: int = 200
    depth: int = 2
    activation: type = nn.ReLU
    rate: float = 1.0  # times the optimizer's usual one
    input_scale: float = 1.0
    weight_scale: float = 1.0
    twists: str = ""  # words, which the model and the loop look for

    def has(self, twist):
        return twist in self.twists.split()


# For each kind, the ways to plant it: the families that can have it, and the change to the recipe.
MISTAKES = {
    "gradients-not-cleared": [
        (FAMILIES, {"twists": "never-clears"}),
        (FAMILIES, {"twists": "clears-each-epoch"}),
    ],
    "not-updated": [
        (FAMILIES, {"twists": "no-step"}),
        (FAMILIES, {"twists": "head-left-out"}),
        (FAMILIES, {"twists": "clears-before-step"}),
    ],
    "no-gradient": [(FAMILIES, {"twists": "detaches"}), (FAMILIES, {"twists": "through-numpy"})],
    "activation-twice": [
        (CLASSIFIERS, {"twists": "softmax-first"}),
        (CLASSIFIERS, {"twists": "binary sigmoid-first"}),
    ],
    "broadcast-loss": [
        (["regression"], {"twists": "own-loss flat-target"}),
        (CLASSIFIERS, {"twists": "binary own-loss flat-target"}),
    ],
    "samples-mix": [
        (["lstm", "gru", "rnn", "transformer"], {"twists": "batch-as-time"}),
        (CLASSIFIERS, {"twists": "softmax-over-batch"}),
        (["mlp", "regression", "cnn", "lstm"], {"twists": "reshape-for-transpose"}),
    ],
    "wrong-mode": [
        (FAMILIES, {"twists": "dropout validates stays-training"}),
        (PLAIN, {"twists": "batch-norm validates stays-training keeps-recording"}),
    ],
    "rate-too-high": [(FAMILIES, {"rate": 100}), (FAMILIES, {"rate": 500})],
    "rate-too-low": [(FAMILIES, {"rate": 1e-3}), (FAMILIES, {"rate": 1e-5})],
    "unscaled-inputs": [(FAMILIES, {"input_scale": 255}), (FAMILIES, {"input_scale": 3000})],
    "symmetric-weights": [(PLAIN, {"twists": "constant-weights"}), (PLAIN, {"weight_scale": 0})],
    "dead-units": [(PLAIN, {"twists": "negative-bias"}), (PLAIN, {"twists": "negative-weights"})],
    "saturated-units": [
        (PLAIN, {"activation": nn.Tanh, "weight_scale": 60}),
        (PLAIN, {"activation": nn.Sigmoid, "weight_scale": 200}),
    ],
    "vanishing-gradients": [
        (PLAIN, {"activation": nn.Sigmoid, "depth": 10, "optimizer": "sgd"}),
        (PLAIN, {"activation": nn.Tanh, "depth": 8, "weight_scale": 0.2, "optimizer": "momentum"}),
    ],
    "exploding-gradients": [
        (PLAIN, {"depth": 10, "weight_scale": 7}),
        (["rnn"], {"twists": "relu-memory", "weight_scale": 8}),
    ],
    "non-finite": [
        (FAMILIES, {"twists": "missing-value"}),
        (FAMILIES, {"twists": "root-of-zero"}),
        (CLASSIFIERS, {"twists": "log-of-scores"}),
    ],
}
# What sound programs do, much of which looks like a mistake.
HABITS = [
    (FAMILIES, {}),
    (FAMILIES, {"steps": 20}),
    (FAMILIES, {"steps": 600}),
    (FAMILIES, {"rate": 3}),
    (FAMILIES, {"rate": 0.3}),
    (FAMILIES, {"batch": 4, "rate": 0.3}),
    (FAMILIES, {"twists": "accumulates"}),
    (FAMILIES, {"twists": "dropout validates"}),
    (PLAIN, {"twists": "batch-norm validates keeps-recording"}),
    (FAMILIES, {"twists": "warms-up clips"}),
    (FAMILIES, {"twists": "frozen-body"}),
    (FAMILIES, {"twists": "by-hand", "optimizer": "sgd"}),
    (FAMILIES, {"twists": "binary own-loss"}),
    (FAMILIES, {"twists": "zero-head"}),
    (PLAIN, {"activation": nn.Tanh}),
    (PLAIN, {"activation": nn.Sigmoid, "optimizer": "adam", "rate": 3}),
    (PLAIN, {"activation": nn.LeakyReLU, "depth": 4, "optimizer": "adamw"}),
]


def recipes(half):
    """Pairs of the planted kind, or None, and a recipe. Each way of doing things comes thrice."""
    turn = ["tuning", "held-out"].index(half)
    ways = [(kind, way) for kind in MISTAKES for way in MISTAKES[kind]]
    ways += [(None, way) for way in HABITS]
    for number, ((kind, (families, change)), repeat) in enumerate(
        itertools.product(ways, range(3))
    ):
        recipe = Recipe(
            family=families[(number // 3 + 2 * repeat + turn) % len(families)],
            optimizer=list(OPTIMIZERS)[(number + 2 * turn) % len(OPTIMIZERS)],
            seed=2000 * turn + number,
            width=[(16, 32, 48), (24, 40, 20)][turn][repeat],
            batch=[32, 24][turn],
        )
        yield kind, replace(recipe, **change)


class Block(nn.Module):
    """One head of attention and a perceptron, each added to its input."""

    def __init__(self, width):
        self.norm, self.project = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, x):
        x = x + F.scaled_dot_product_attention(*self.project(self.norm(x)).chunk(3, -1))
        return x + self.mlp(x)


def body(recipe, features):
    """The layers before the head, and how many numbers they give for each sample."""
    family, width = recipe.family, recipe.width
    if family == "transformer":
        return nn.Sequential(nn.Linear(8, width), Block(width)), 8 * width
    if family not in PLAIN:
        options = {"nonlinearity": "relu"} if recipe.has("relu-memory") else {}
        layer = getattr(nn, family.upper())
        return layer(8, width, batch_first=not recipe.has("batch-as-time"), **options), width
    layer, norm = nn.Linear, nn.BatchNorm1d
    if family == "cnn":
        layer, norm = functools.partial(nn.Conv2d, kernel_size=3, padding=1), nn.BatchNorm2d
        features, width = 1, width // 4
    layers = []
    for given in [features] + [width] * (recipe.depth - 1):
        layers += [layer(given, width), *[norm(width)] * recipe.has("batch-norm")]
        layers.append(recipe.activation())
    return nn.Sequential(*layers), width * (64 if family == "cnn" else 1)


class Net(nn.Module):
    def __init__(self, recipe, features, outputs):
        self.recipe = recipe
        self.body, width = body(recipe, features)
        self.dropout = nn.Dropout(0.2 * recipe.has("dropout"))
        self.head = nn.Linear(width, outputs)
        with tl.no_grad():
            self.initialise(recipe)
        self.body.requires_grad_(not recipe.has("frozen-body"))

    def initialise(self, recipe):
        for parameter in self.body.parameters():
            parameter *= recipe.weight_scale
        if recipe.has("negative-bias"):
            self.body[0].bias.fill_(-6)
        if recipe.has("negative-weights"):
            self.body[2].weight.copy_(-self.body[2].weight.abs() - 0.2)
        if recipe.has("constant-weights") or not recipe.weight_scale:
            for parameter in self.parameters():
                parameter.fill_(0.05 * recipe.weight_scale)
        if recipe.has("zero-head"):
            self.head.weight.zero_()

    def forward(self, x):
        recipe, count = self.recipe, len(x)
        if recipe.has("reshape-for-transpose"):
            x = x.reshape(-1, count).T
        if recipe.family == "cnn":
            h = self.body(x.reshape(count, 1, 8, 8))
        elif recipe.family in PLAIN:
            h = self.body(x)
        elif recipe.family != "transformer":
            h = self.body(x.reshape(count, 8, 8))[0][:, -1]
        elif recipe.has("batch-as-time"):
            h = self.body(x.reshape(count, 8, 8).transpose(0, 1)).transpose(0, 1)
        else:
            h = self.body(x.reshape(count, 8, 8))
        if recipe.has("detaches"):
            h = h.detach()
        if recipe.has("through-numpy"):
            h = tl.tensor(h.detach().cpu().numpy())
        return self.head(self.dropout(h.flatten(1)))


@functools.cache
def table(name, device):
    return getattr(tl.datasets, name)(device=device)


def data(recipe):
    """Scaled inputs and targets, and the number of outputs."""
    x, y = table("abalone" if recipe.family == "regression" else "digits", tl.get_default_device())
    if recipe.family == "regression":
        x, y, outputs = (x - x.mean(0)) / x.std(0), (y - y.mean()) / y.std(), 1
    elif recipe.has("binary"):
        x, y, outputs = x / 16, (y % 2).float()[:, None], 1
    else:
        x, outputs = x / 16, 10
    x = x * recipe.input_scale
    if recipe.has("missing-value"):
        x[tl.randint(1400, (3,)), 3] = tl.nan
    return x, y, outputs


def loss_of(recipe, scores, y):
    if recipe.has("softmax-first"):
        scores = scores.softmax(1)
    if recipe.has("sigmoid-first"):
        scores = scores.sigmoid()
    if recipe.has("softmax-over-batch"):
        return F.nll_loss(scores.log_softmax(0), y)
    if recipe.has("log-of-scores"):
        return F.nll_loss(scores.log(), y)
    if recipe.has("own-loss"):
        return ((scores - (y.flatten() if recipe.has("flat-target") else y)) ** 2).mean()
    if recipe.family == "regression":
        return F.mse_loss(scores, y)
    if recipe.has("binary"):
        return F.binary_cross_entropy_with_logits(scores, y)
    return F.cross_entropy(scores, y)


def validate(recipe, model, x, y):
    model.train(recipe.has("stays-training"))
    with tl.set_grad_enabled(recipe.has("keeps-recording")):
        loss = loss_of(recipe, model(x), y).item()
    model.train()
    return loss


def update(recipe, optimizer):
    [group] = optimizer.param_groups
    if recipe.has("clears-before-step"):
        optimizer.zero_grad(set_to_none=recipe.seed % 2 == 0)
    if recipe.has("clips"):
        nn.utils.clip_grad_norm_(group["params"], 1.0)
    if recipe.has("by-hand"):
        for parameter in group["params"]:
            parameter.data -= group["lr"] * parameter.grad
            parameter.grad.zero_()
    elif not recipe.has("no-step"):
        optimizer.step()
    if not any(map(recipe.has, ["never-clears", "clears-each-epoch", "by-hand"])):
        optimizer.zero_grad()


def train(recipe, watch=tl.watch):
    """Train by the recipe. Returns what `watch` made, and the model."""
    tl.manual_seed(recipe.seed)
    x, y, outputs = data(recipe)
    model = Net(recipe, x.shape[1], outputs)
    make, rate = OPTIMIZERS[recipe.optimizer]
    trained = model.body if recipe.has("head-left-out") else model
    optimizer = make(trained.parameters(), lr=rate * recipe.rate)
    ramp = (lambda i: min(i / 40, 1 - i / recipe.steps)) if recipe.has("warms-up") else None
    schedule = ramp and tl.optim.lr_scheduler.LambdaLR(optimizer, ramp)
    period = 4 if recipe.has("accumulates") else 1
    with watch(model) as run:
        for step in range(recipe.steps):
            if step % 50 == 0 and recipe.has("clears-each-epoch"):
                optimizer.zero_grad()
            rows = tl.randint(1400, (recipe.batch,))
            scores = model(x[rows])
            loss = loss_of(recipe, scores, y[rows])
            if recipe.has("root-of-zero"):
                loss = loss + 1e-3 * (scores[:, None] - scores).square().sum(-1).sqrt().mean()
            (loss / period if period > 1 else loss).backward()
            if step % period == period - 1:
                update(recipe, optimizer)
            if schedule:
                schedule.step()
            if step % 50 == 49 and recipe.has("validates"):
                validate(recipe, model, x[1400:1700], y[1400:1700])
    return run, model


def score(half):
    right, total = {True: 0, False: 0}, {True: 0, False: 0}
    for kind, recipe in recipes(half):
        found = [finding.kind for finding in train(recipe)[0].findings]
        total[bool(kind)] += 1
        if found[:1] == ([kind] if kind else []):
            right[bool(kind)] += 1
        else:
            print(f"{kind or 'sound'}: found {found} in {recipe}")
    print(f"The planted cause came first in {right[True]} of {total[True]} runs.")
    print(f"Nothing was found in {right[False]} of {total[False]} sound runs.")


def jitted(width):
    """A run of a perceptron's jitted step, which is compiled beforehand."""
    x, y, outputs = data(recipe := Recipe(width=width))
    model = Net(recipe, x.shape[1], outputs)
    optimizer = tl.optim.Adam(model.parameters())

    @tl.jit
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    def run(watch, steps=1000):
        with watch(model) as made:
            for _ in range(steps):
                rows = tl.randint(len(x), (64,))
                step(x[rows], y[rows])
        return made, model

    run(contextlib.nullcontext, 5)
    return run


def overhead(names):
    def seconds(run, watch):
        start = time.perf_counter()
        str(run(watch)[0])
        return time.perf_counter() - start

    for name in names:
        eager = functools.partial(train, Recipe(name, steps=1000))
        run = jitted(JITTED[name]) if name in JITTED else eager
        pairs = [[seconds(run, w) for w in (contextlib.nullcontext, tl.watch)] for _ in range(3)]
        plain, watched = map(min, zip(*pairs))
        print(f"{name:12} {plain:.3f} s, watched {watched:.3f} s: {watched / plain - 1:+.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--half", choices=["tuning", "held-out"], default="held-out")
    parser.add_argument("--overhead", nargs="*", choices=[*FAMILIES, *JITTED], metavar="MODEL")
    args = parser.parse_args()
    score(args.half) if args.overhead is None else overhead(args.overhead or [*FAMILIES, *JITTED])
