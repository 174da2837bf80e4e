"""Data sets: what holds the samples."""

import bisect
import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

from ...backend import Generator
from ...core.tensor import Tensor
from ...ops.random import randperm


class Dataset[Sample]:
    """Subclass this and write `__len__`, and `__getitem__` for one sample."""

    def __getitem__(self, index: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} needs a __getitem__ method")

    def __add__(self, other: Any) -> "ConcatDataset":
        return ConcatDataset([self, other])


class IterableDataset[Sample](Dataset[Sample]):
    """Subclass this and write `__iter__`, for samples that come as a stream."""


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample i is row i of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if not all(isinstance(x, Tensor) for x in tensors):
            raise TypeError("TensorDataset takes tensors: wrap each array in tl.tensor(...)")
        if len({len(x) for x in tensors}) != 1:
            raise ValueError(f"expected equal numbers of rows, not {[len(x) for x in tensors]}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(x[index] for x in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[Any]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Any) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, list):
            return self.dataset[[self.indices[i] for i in index]]
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[Any]):
    """The samples of several data sets, one set after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self.cumulative_sizes = list(accumulate(map(len, self.datasets)))

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        part = bisect.bisect(self.cumulative_sizes, index)
        return self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return max(self.cumulative_sizes, default=0)


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset]:
    """Deal the samples at random into subsets. `lengths` are counts, or fractions of the whole."""
    total, counts = len(dataset), list(lengths)
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for i in range(total - int(sum(counts))):
            counts[i % len(counts)] += 1
    if sum(counts) != total or any(count < 0 or count % 1 for count in counts):
        raise ValueError(f"expected counts that sum to {total} or fractions of 1, not {lengths}")
    order = randperm(total, generator=generator, device="cpu").tolist()
    ends = list(accumulate(map(int, counts)))
    return [Subset(dataset, order[start:end]) for start, end in zip([0, *ends], ends)]
