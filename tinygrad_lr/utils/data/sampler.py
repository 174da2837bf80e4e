"""Samplers: the order in which a loader takes the samples."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from ...backend import Generator
from ...ops.creation import as_tensor
from ...ops.random import multinomial, randint, randperm


class Sampler[Index]:
    """Subclass this and write `__iter__`, which gives indices, and `__len__`."""

    def __init__(self, data_source: Any = None) -> None:
        """There is nothing to set up."""


@dataclass(eq=False)
class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    data_source: Any

    def __len__(self) -> int:
        return len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))


class RandomSampler(Sampler[int]):
    """Indices in a new random order on each pass: by default, every index once."""

    def __init__(
        self,
        data_source: Any,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        if num_samples is not None and (num_samples < 1 or not len(data_source)):
            raise ValueError(f"cannot draw {num_samples} samples from {len(data_source)}")
        self.data_source, self.replacement = data_source, replacement
        self.num_samples, self.generator = num_samples, generator

    def __len__(self) -> int:
        return self.num_samples or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        return islice(chain.from_iterable(self._endless()), len(self))

    def _endless(self, block: int = 4096) -> Iterator[list[int]]:
        """A block at a time, since `num_samples` may be far more than memory holds."""
        while count := len(self.data_source):
            if self.replacement:
                drawn = randint(count, (block,), generator=self.generator, device="cpu").numpy()
            else:
                drawn = randperm(count, generator=self.generator, device="cpu").numpy()
            yield from (drawn[i : i + block].tolist() for i in range(0, len(drawn), block))


@dataclass(eq=False)
class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a new random order on each pass."""

    indices: Any
    generator: Generator | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[int]:
        return (self.indices[i] for i in RandomSampler(self.indices, generator=self.generator))


@dataclass(eq=False)
class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn in proportion to its weight."""

    weights: Any
    num_samples: int
    replacement: bool = True
    generator: Generator | None = None

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        weights = as_tensor(self.weights, "float64", "cpu")
        if weights.ndim != 1:
            raise ValueError(f"expected one weight for each sample, not the shape {weights.shape}")
        drawn = multinomial(weights, self.num_samples, self.replacement, generator=self.generator)
        return iter(drawn.tolist())


@dataclass(eq=False)
class BatchSampler(Sampler[list[Any]]):
    """What another sampler gives, in lists of `batch_size`."""

    sampler: Any
    batch_size: int
    drop_last: bool

    def __post_init__(self) -> None:
        if not hasattr(self.batch_size, "__index__") or self.batch_size < 1:
            raise ValueError(f"batch_size must be a whole number above 0, not {self.batch_size!r}")
        self.batch_size = int(self.batch_size)

    def __len__(self) -> int:
        count = len(self.sampler)
        return count // self.batch_size if self.drop_last else math.ceil(count / self.batch_size)

    def __iter__(self) -> Iterator[list[Any]]:
        order, size = iter(self.sampler), self.batch_size
        while len(rows := list(islice(order, size))) >= (size if self.drop_last else 1):
            yield rows
