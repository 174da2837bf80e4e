"""Data sets, and the loader that cuts them into batches."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, islice
from typing import Any, Generic, TypeVar

import numpy as np

from .. import backend
from ..backend import Generator
from ..backend.devices import HOST
from ..core.tensor import Tensor, wrap
from ..ops.creation import tensor
from ..ops.random import randint, randperm
from ..ops.shapes import stack
from . import shards

Sample = TypeVar("Sample", covariant=True)
_PAIRS = "For inputs x and targets y, write DataLoader(TensorDataset(x, y))."


class Dataset(Generic[Sample]):
    """Subclass this and write `__len__`, and `__getitem__` for one sample."""

    def __getitem__(self, index: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} needs a __getitem__ method")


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


class RandomSampler:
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


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first axis, field by field. Strings stay in a sequence."""
    first = batch[0]
    if isinstance(first, Tensor):
        return _stacked(batch)
    if isinstance(first, (str, bytes)):
        return batch
    if isinstance(first, (np.ndarray, np.generic, int, float)):
        return tensor(np.array(batch))
    if not isinstance(first, (Mapping, Sequence)):
        raise TypeError(f"cannot put {type(first).__name__} samples in a batch: pass a collate_fn")
    if len(sizes := set(map(len, batch))) > 1:
        raise RuntimeError(f"samples have lengths {sorted(sizes)}: pad them, or pass a collate_fn")
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    fields = [default_collate(field) for field in zip(*batch)]
    return type(first)(*fields) if hasattr(first, "_fields") else fields


def _stacked(batch: Sequence[Any]) -> Tensor:
    arrays = [x._array for x in batch if isinstance(x, Tensor) and x._node is None]
    if len(shapes := {x.shape for x in arrays or batch}) > 1:
        raise ValueError(
            f"a batch needs samples of one shape, not {sorted(shapes)}: pad them, or pass a "
            f"collate_fn. {_PAIRS}"
        )
    on_host = len(arrays) == len(batch) and all(issubclass(t, HOST) for t in set(map(type, arrays)))
    if on_host and len({x.dtype for x in arrays}) == 1:  # then NumPy alone will do
        return wrap(np.array(arrays))
    return stack(list(batch))


class DataLoader:
    """Each pass over this gives a data set in batches, which are copies.

    `num_workers` and `pin_memory` change no result, and do nothing here.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = None,
        sampler: Iterable[int] | None = None,
        *,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        generator: Generator | None = None,
    ) -> None:
        if getattr(batch_size, "ndim", 0):
            raise TypeError(f"batch_size must be a number, not an array. {_PAIRS}")
        if not hasattr(batch_size, "__index__") or batch_size < 1:
            raise ValueError(f"batch_size must be a whole number above 0, not {batch_size!r}")
        if shuffle and sampler is not None:
            raise ValueError("a sampler sets the order: pass it or shuffle=True, not both")
        self.dataset, self.batch_size = dataset, operator.index(batch_size)
        self.sampler = RandomSampler(dataset, generator=generator) if shuffle else sampler
        self.collate_fn, self.drop_last = collate_fn or default_collate, drop_last

    def __len__(self) -> int:
        if (sizes := self._shard_sizes()) is not None:
            return len(sizes)
        count = len(self._order())
        return count // self.batch_size if self.drop_last else math.ceil(count / self.batch_size)

    def __iter__(self) -> Iterator[Any]:
        read = _batch_reader(self.dataset) if self.collate_fn is default_collate else None
        for rows in self._batches():
            if read:
                yield read(np.array(rows or np.arange(0)))
            elif rows:
                yield self.collate_fn([self.dataset[i] for i in rows])
            else:
                yield shards.empty_batch(self.dataset, self.collate_fn)

    def _batches(self) -> Iterator[list[int]]:
        order, size = iter(self._order()), self.batch_size
        if (sizes := self._shard_sizes()) is not None:
            yield from (list(islice(order, count)) for count in sizes)
            return
        while len(rows := list(islice(order, size))) >= (size if self.drop_last else 1):
            yield rows

    def _shard_sizes(self) -> list[int] | None:
        shuffled = isinstance(self.sampler, RandomSampler) and self.sampler.num_samples is None
        if self.sampler is None or shuffled:  # any other sampler sets the number of steps itself
            return shards.batch_sizes(self.dataset, self.batch_size, self.drop_last)
        return None

    def _order(self) -> Any:
        return range(len(self.dataset)) if self.sampler is None else self.sampler


def _batch_reader(dataset: Any) -> Callable[[Any], Any] | None:
    """A function that reads many rows at once. None where a user's `__getitem__` has to run."""
    getitem = getattr(type(dataset), "__getitem__", None)
    if getitem is Tensor.__getitem__:
        return lambda rows: _take(dataset, rows)
    if getitem is TensorDataset.__getitem__:
        return lambda rows: [_take(x, rows) for x in dataset.tensors]
    if getitem is Subset.__getitem__ and (read := _batch_reader(dataset.dataset)):
        indices = np.asarray(dataset.indices, np.int64)
        return lambda rows: read(indices[rows])
    return None


def _take(x: Tensor, rows: Any) -> Tensor:
    plain = x._node is None and isinstance(x._array, HOST)
    return wrap(backend.take(x._array, rows, 0)) if plain else x[rows]
