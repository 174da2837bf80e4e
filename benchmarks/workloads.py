"""What is timed: the shapes, the targets, and the data and weights that every library is given."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

BATCHES = 4  # steps cycle through several, so that no compiler can treat the data as a constant
CLASSES, HEADS = 10, 4  # of the CNN; of the transformer block
BETA1, BETA2, EPS = 0.9, 0.999, 1e-8  # Adam's defaults in PyTorch


@dataclass(frozen=True)
class Workload:
    """One training step. `sizes` holds, for each `model`:

    mlp: the width of each layer. cnn: the image's side, and the channels of the two layers.
    attention: tokens and width. scalar: a line's (1, 1), fitted one point at a time.
    """

    name: str
    model: str
    batch: int
    sizes: tuple[int, ...]
    loss: str = "mse"
    optimizer: str = "sgd"
    eager_target: float | None = None
    jit_target: float | None = None
    large: bool = False  # bound by arithmetic, not dispatch: it has a floor and a memory target

    @property
    def lr(self) -> float:
        """The learning rate: enough for a wrong gradient to show in the next few losses."""
        return 0.001 if self.optimizer == "adam" else 0.05

    def scaled(self, factor: float) -> "Workload":
        """The same model with its batch and its inner sizes multiplied by `factor`."""

        def scale(size: int, multiple: int = 1) -> int:
            return max(1, round(size * factor / multiple)) * multiple

        first, *rest = self.sizes
        if self.model == "cnn":
            sizes = (scale(first, 4), *map(scale, rest))  # the image is halved twice
        elif self.model == "attention":
            sizes = (scale(first), scale(rest[0], HEADS))
        else:
            sizes = (scale(first) if first > 1 else 1, *map(scale, rest[:-1]), rest[-1])
        return replace(self, batch=scale(self.batch), sizes=sizes)

    def describe(self) -> str:
        """The shape, loss and optimizer in words."""
        first, *rest = self.sizes
        shape = {
            "mlp": f"batch {self.batch}, " + "→".join(map(str, self.sizes)),
            "cnn": f"batch {self.batch}, {first}×{first}, channels {rest[0]} and {rest[-1]}",
            "attention": f"{self.batch}×{first} tokens, width {rest[0]}, {HEADS} heads",
            "scalar": f"{5 * self.batch:,} operations",
        }[self.model]
        loss = "MSE" if self.loss == "mse" else "cross-entropy"
        return f"{shape}, {loss}, {'Adam' if self.optimizer == 'adam' else 'SGD'}"

    def weight_shapes(self) -> list[tuple[int, ...]]:
        """The shape of each layer's weight, in PyTorch's layout. Each layer also has a bias."""
        if self.model == "cnn":
            side, c1, c2 = self.sizes
            return [(c1, 1, 3, 3), (c2, c1, 3, 3), (CLASSES, c2 * (side // 4) ** 2)]
        if self.model == "attention":
            d = self.sizes[1]
            return [(d,), (3 * d, d), (d, d), (d,), (4 * d, d), (d, 4 * d)]
        return [(outputs, inputs) for inputs, outputs in pairwise(self.sizes)]

    def weights(self) -> list[np.ndarray]:
        """The starting weight and bias of each layer, in turn."""
        rng, arrays = np.random.default_rng(0), []
        for shape in self.weight_shapes():
            bound = 1 / math.sqrt(math.prod(shape[1:]))
            arrays += [(2 * rng.random(s, np.float32) - 1) * bound for s in (shape, shape[:1])]
        return arrays

    def batches(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Random inputs and targets."""
        rng, outputs = np.random.default_rng(1), self.weight_shapes()[-1][0]
        row = {"cnn": (1, self.sizes[0], self.sizes[0]), "attention": self.sizes}
        shape = (self.batch, *row.get(self.model, self.sizes[:1]))

        def target() -> np.ndarray:
            if self.loss == "mse":
                return rng.standard_normal((*shape[:-1], outputs), np.float32)
            return rng.integers(outputs, size=self.batch)

        return [(rng.standard_normal(shape, np.float32), target()) for _ in range(BATCHES)]

    def flops(self) -> int:
        """The floating point operations in one step's matrix products."""
        products = [math.prod(shape) for shape in self.weight_shapes() if len(shape) > 1]
        if self.model == "attention":
            tokens, width = self.sizes
            return 2 * 3 * self.batch * tokens * (sum(products) + 2 * tokens * width)
        if self.model == "cnn":
            products[0] *= self.sizes[0] ** 2
            products[1] *= (self.sizes[0] // 2) ** 2
        # Forward, the weight's gradient and the input's, which the first layer does not need.
        return 2 * self.batch * (3 * sum(products) - products[0])


_ALL = [
    Workload("line", "mlp", 200, (1, 1), "mse", "sgd", 3, 2),
    Workload("perceptron", "mlp", 10, (10, 1), "mse", "sgd", 3, 2),
    Workload("mlp-small", "mlp", 32, (10, 32, 32, 1), "mse", "sgd", 2, 2),
    Workload("mlp-medium", "mlp", 64, (64, 128, 10), "mse", "sgd", 2, 2),
    Workload("mlp-large", "mlp", 256, (784, 512, 512, 10), "mse", "sgd", 1, 1, large=True),
    Workload("line-adam", "mlp", 200, (1, 1), "mse", "adam", None, 2),
    Workload("perceptron-adam", "mlp", 10, (10, 1), "mse", "adam", None, 2),
    # Cross-entropy over a single class is always 0, so this one has ten outputs.
    Workload("mlp-small-adam", "mlp", 32, (10, 32, 32, 10), "ce", "adam", 2, 2),
    Workload("mlp-medium-adam", "mlp", 64, (64, 128, 10), "ce", "adam", 2, 2),
    Workload("mlp-large-adam", "mlp", 256, (784, 512, 512, 10), "ce", "adam", 1, 1, large=True),
    Workload("cnn", "cnn", 64, (28, 16, 32), "ce", "sgd", 0.5, 1.5, large=True),
    Workload("attention", "attention", 16, (64, 128), "mse", "sgd", 0.5, 1, large=True),
    Workload("scalar", "scalar", 2000, (1, 1), "mse", "sgd", 2, None),
]
WORKLOADS = {workload.name: workload for workload in _ALL}
