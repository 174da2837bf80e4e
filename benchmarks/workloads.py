"""What is timed: the shapes, and the data and weights that every library is given."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

BATCHES = 4  # steps cycle through several, so that no compiler can treat the data as a constant
CLASSES, HEADS, VOCABULARY = 10, 4, 65  # of images; of a transformer block; of text
BETA1, BETA2, EPS = 0.9, 0.999, 1e-8  # Adam's defaults in PyTorch
DROPOUT = 0.1

Layer = list[tuple[int, ...]]  # the shapes of its parameters, in PyTorch's order and layout


def biased(*shape: int) -> Layer:
    """A weight of `shape`, and a bias for each of its rows."""
    return [shape, shape[:1]]


def dense(*widths: int) -> list[Layer]:
    """Linear layers from each width to the next."""
    return [biased(outputs, inputs) for inputs, outputs in pairwise(widths)]


def block(width: int) -> list[Layer]:
    """A transformer block: attention, then a wide layer, each after a LayerNorm."""
    attention = [biased(3 * width, width), biased(width, width)]
    return [biased(width), *attention, biased(width), *dense(width, 4 * width, width)]


@dataclass(frozen=True)
class Workload:
    """One training step. Each subclass says what its `sizes` are, and defines three methods:

    `shape()` puts them in words, `layers()` lists the parameters, and `draw(rng)` makes a batch.
    """

    name: str
    model: str
    batch: int
    sizes: tuple[int, ...]
    loss: str = "ce"
    optimizer: str = "adam"
    large: bool = True  # bound by arithmetic, not dispatch
    random: bool = False  # the step draws random numbers

    multiples = (1, 1, 1)  # what each size must stay a multiple of, or 0 if it never changes
    tolerance = 2e-5  # on each loss, relative: float32 sums differ by their order, and no more

    @property
    def lr(self) -> float:
        """The learning rate: enough for a wrong gradient to show in the next few losses."""
        return 0.001 if self.optimizer == "adam" else 0.05

    @property
    def dropout(self) -> float:
        return DROPOUT if self.random else 0.0

    def scaled(self, factor: float) -> "Workload":
        """The same model with its batch and its inner sizes multiplied by `factor`."""

        def scale(size: int, multiple: int = 1) -> int:
            return max(1, round(size * factor / multiple)) * multiple if multiple else size

        sizes = tuple(map(scale, self.sizes, self.multiples))
        return replace(self, batch=scale(self.batch), sizes=sizes)

    def describe(self) -> str:
        """The shape, loss and optimizer in words."""
        loss = {"mse": "MSE", "ce": "cross-entropy"}.get(self.loss, self.loss)
        return f"{self.shape()}, {loss}, {'Adam' if self.optimizer == 'adam' else 'SGD'}"

    def weights(self) -> list[np.ndarray]:
        """The starting value of each parameter."""
        rng, arrays = np.random.default_rng(0), []
        for layer in self.layers():
            bound = 1 / math.sqrt(math.prod(layer[0][1:]))
            arrays += [(2 * rng.random(shape, np.float32) - 1) * bound for shape in layer]
        return arrays

    def batches(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Random inputs and targets."""
        rng = np.random.default_rng(1)
        return [self.draw(rng) for _ in range(BATCHES)]

    def stacked(self) -> list[np.ndarray]:
        """The inputs and the targets of many steps, for a scan."""
        batches = self.batches() * (1 if self.large else 100)
        return [np.stack(arrays) for arrays in zip(*batches)]

    def normal(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        return rng.standard_normal((self.batch, *shape), np.float32)

    def flops(self) -> int:
        """The floating point operations in one step's matrix products, or 0 if not counted."""
        return 0

    def _flops(self, uses: list[int]) -> int:
        """For layers in a row, each used so many times for one example."""
        products = [math.prod(layer[0]) * count for layer, count in zip(self.layers(), uses)]
        # Forward, the weight's gradient and the input's, which the first layer does not need.
        return 2 * self.batch * (3 * sum(products) - products[0])


class Mlp(Workload):
    """The width of each layer."""

    @property
    def multiples(self):
        return (int(self.sizes[0] > 1), *[1] * (len(self.sizes) - 2), 0)

    def shape(self):
        return f"batch {self.batch}, " + "→".join(map(str, self.sizes))

    def layers(self):
        return dense(*self.sizes)

    def draw(self, rng):
        x, outputs = self.normal(rng, self.sizes[0]), self.sizes[-1]
        if self.loss == "ce":
            return x, rng.integers(outputs, size=self.batch)
        return x, self.normal(rng, outputs)

    def flops(self):
        return self._flops([1] * len(self.sizes)) if self.large else 0


class Scalar(Mlp):
    """A line's (1, 1), fitted one point at a time."""

    def shape(self):
        return f"{5 * self.batch:,} operations"


class Cnn(Workload):
    """The image's side, and the channels of the two stages."""

    multiples, colours = (4, 1, 1), 1  # the image is halved twice

    def shape(self):
        return "batch {0}, {1}×{1}, channels {2} and {3}".format(self.batch, *self.sizes)

    def layers(self):
        side, c1, c2 = self.sizes
        return [biased(c1, 1, 3, 3), biased(c2, c1, 3, 3), biased(CLASSES, c2 * (side // 4) ** 2)]

    def draw(self, rng):
        side = self.sizes[0]
        return self.normal(rng, self.colours, side, side), rng.integers(CLASSES, size=self.batch)

    def flops(self):
        return self._flops([self.sizes[0] ** 2, (self.sizes[0] // 2) ** 2, 1])


class ResNet(Cnn):
    """The same sizes."""

    colours = 3
    tolerance = 2e-4  # Adam magnifies the rounding in gradients that BatchNorm all but cancels

    def layers(self):
        _, c1, c2 = self.sizes
        filters = [(c1, 3, 3, 3), (c1, c1, 3, 3), (c1, c1, 3, 3)]
        filters += [(c2, c1, 3, 3), (c2, c2, 3, 3), (c2, c1, 1, 1)]
        normalized = [layer for shape in filters for layer in ([shape], biased(shape[0]))]
        return [*normalized, biased(CLASSES, c2)]

    def flops(self):
        return 0


class Attention(Workload):
    """Tokens and width."""

    multiples = (1, HEADS)

    def shape(self):
        return f"{self.batch}×{self.sizes[0]} tokens, width {self.sizes[1]}, {HEADS} heads"

    def layers(self):
        return block(self.sizes[1])

    def draw(self, rng):
        return self.normal(rng, *self.sizes), self.normal(rng, *self.sizes)

    def flops(self):
        tokens, width = self.sizes
        return 2 * 3 * self.batch * tokens * (12 * width**2 + 2 * tokens * width)


class Text(Workload):
    """A model that predicts each next token. Its first size is the number of tokens."""

    def draw(self, rng):
        return tuple(rng.integers(VOCABULARY, size=(2, self.batch, self.sizes[0])))


class Recurrent(Text):
    """Tokens, and the widths of the embedding and of the hidden state."""

    def shape(self):
        return "{}×{} tokens, embedding {}, state {}".format(self.batch, *self.sizes)

    def layers(self):
        _, width, hidden = self.sizes
        rows = {"gru": 3, "lstm": 4}[self.model] * hidden
        recurrent = [(rows, width), (rows, hidden), (rows,), (rows,)]
        return [[(VOCABULARY, width)], recurrent, biased(VOCABULARY, hidden)]


class Gpt(Text):
    """Tokens, width and the number of blocks."""

    multiples = (1, HEADS, 0)

    def shape(self):
        return "{}×{} tokens, width {}, {} blocks, dropout".format(self.batch, *self.sizes)

    def layers(self):
        tokens, width, blocks = self.sizes
        embeddings = [[(VOCABULARY, width)], [(tokens, width)]]
        return [*embeddings, *block(width) * blocks, biased(width), biased(VOCABULARY, width)]


class Vae(Workload):
    """The pixels, and the widths of the hidden layers and of the code."""

    def shape(self):
        return "batch {}, {}→{}→{} and back".format(self.batch, *self.sizes)

    def layers(self):
        return [*dense(*self.sizes), *dense(*self.sizes[1:]), *dense(*self.sizes[::-1])]

    def draw(self, rng):
        return (rng.random((self.batch, self.sizes[0]), np.float32),) * 2


class Pinn(Mlp):
    """The width of each layer of a network u, which is to solve u'' + u = y."""

    def draw(self, rng):
        x = self.normal(rng, 1)
        return x, np.sin(3 * x)


def _mlps(suffix: str, loss: str, optimizer: str) -> list[Workload]:
    outputs = 1 if loss == "mse" else CLASSES  # cross-entropy over a single class is always 0
    shapes = [
        ("line", 200, (1, 1), "mse"),
        ("perceptron", 10, (10, 1), "mse"),
        ("mlp-small", 32, (10, 32, 32, outputs), loss),
        ("mlp-medium", 64, (64, 128, 10), loss),
        ("mlp-large", 256, (784, 512, 512, 10), loss),
    ]
    return [
        Mlp(name + suffix, "mlp", batch, sizes, loss, optimizer, large=name == "mlp-large")
        for name, batch, sizes, loss in shapes
    ]


WHOLE_MODELS = [
    Recurrent("lstm", "lstm", 32, (40, 64, 128)),
    Recurrent("gru", "gru", 32, (40, 64, 128)),
    Gpt("gpt", "gpt", 16, (64, 64, 4), random=True),
    ResNet("resnet", "resnet", 32, (32, 16, 32)),
    Vae("vae", "vae", 128, (784, 400, 20), "ELBO", random=True),
    Pinn("pinn", "pinn", 200, (1, 32, 32, 1), "the residual of u'' + u", large=False),
]
_ALL = [
    *WHOLE_MODELS,
    *_mlps("", "mse", "sgd"),
    *_mlps("-adam", "ce", "adam"),
    Cnn("cnn", "cnn", 64, (28, 16, 32), "ce", "sgd"),
    Attention("attention", "attention", 16, (64, 128), "mse", "sgd"),
    Scalar("scalar", "scalar", 2000, (1, 1), "mse", "sgd", large=False),
]
WORKLOADS = {workload.name: workload for workload in _ALL}
