"""The loader, which cuts a data set into batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array, Generator
from ...backend.devices import HOST
from ...core.mode import mode
from ...core.tensor import Tensor, wrap
from ...ops.creation import tensor
from ...ops.joining import stack
from .. import shards
from .dataset import IterableDataset, Subset, TensorDataset
from .sampler import BatchSampler, RandomSampler, SequentialSampler

_batched: dict[Any, Callable[[Any, Array], Any]] = {}  # see `in_batches`
_PAIRS = "For inputs x and targets y, write DataLoader(TensorDataset(x, y))."


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first axis, field by field. Strings stay in a sequence."""
    first = batch[0]
    if isinstance(first, Tensor):
        return _stacked(batch)
    if isinstance(first, (str, bytes)):
        return batch
    if isinstance(first, np.ndarray):
        return tensor(stack_arrays(batch))
    if isinstance(first, (np.generic, int, float)):
        return tensor(np.array(batch))
    if not isinstance(first, (Mapping, Sequence)):
        raise TypeError(
            f"cannot put {type(first).__name__} samples in a batch: make them tensors, as "
            "transform=ToTensor() does for pictures, or pass a collate_fn"
        )
    if len(sizes := set(map(len, batch))) > 1:
        raise RuntimeError(f"samples have lengths {sorted(sizes)}: pad them, or pass a collate_fn")
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    fields = [default_collate(field) for field in zip(*batch)]
    return type(first)(*fields) if hasattr(first, "_fields") else fields


def stack_arrays(batch: Sequence[Array]) -> Array:
    """NumPy's arrays along a new first axis."""
    _check_shapes(batch)
    return np.array(batch)


def _check_shapes(batch: Sequence[Any]) -> None:
    if len(shapes := {x.shape for x in batch}) > 1:
        raise ValueError(
            f"a batch needs samples of one shape, not {sorted(shapes)}: pad them, resize them, or "
            f"pass a collate_fn. {_PAIRS}"
        )


def _stacked(batch: Sequence[Any]) -> Tensor:
    arrays = [x._array for x in batch if isinstance(x, Tensor) and x._node is None]
    _check_shapes(arrays or batch)
    on_host = len(arrays) == len(batch) and all(issubclass(t, HOST) for t in set(map(type, arrays)))
    if on_host and len({x.dtype for x in arrays}) == 1:  # then NumPy alone will do
        return wrap(np.array(arrays))
    return stack(list(batch))


def get_worker_info() -> None:
    """None, as in PyTorch's main process: there are no workers."""


class DataLoader:
    """Each pass over this gives a data set in batches, which are copies.

    It reads in this process, as PyTorch's does with `num_workers=0`. So the options that set up
    workers or pin memory do nothing, and `worker_init_fn` has no worker to be called in.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
    ) -> None:
        if getattr(batch_size, "ndim", 0):
            raise TypeError(f"batch_size must be a number, not an array. {_PAIRS}")
        stream = isinstance(dataset, IterableDataset)
        orders = {
            "shuffle=True": shuffle,
            "a sampler": sampler is not None,
            "a batch_sampler": batch_sampler is not None,
            "an IterableDataset": stream,
        }
        if len(given := [name for name in orders if orders[name]]) > 1:
            raise ValueError(f"{given[1]} sets the order: pass it or {given[0]}, not both")
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise ValueError("a batch_sampler sets the batches: pass no batch_size or drop_last")
        if sampler is None:
            sampler = (
                RandomSampler(dataset, generator=generator)
                if shuffle
                else SequentialSampler(dataset)
            )
        own = BatchSampler(dataset if stream else sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.num_workers = dataset, sampler, num_workers
        self.batch_sampler: Any = own if batch_sampler is None else batch_sampler
        self.batch_size = own.batch_size if batch_sampler is None else None
        self.collate_fn, self.drop_last = collate_fn or default_collate, drop_last

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("dataset", "batch_size", "sampler", "drop_last") and name in vars(self):
            raise ValueError(f"a loader's {name} cannot be changed: make a new DataLoader")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        sizes = self._shard_sizes()
        return len(self.batch_sampler if sizes is None else sizes)

    def __iter__(self) -> Iterator[Any]:
        for batch in self._read():
            for watcher in mode.watchers if self.collate_fn is default_collate else ():
                watcher.loaded(batch)
            yield batch

    def _read(self) -> Iterator[Any]:
        if isinstance(self.dataset, IterableDataset):
            yield from map(self.collate_fn, self.batch_sampler)
            return
        read = _batch_reader(self.dataset) if self.collate_fn is default_collate else None
        for rows in self._batches():
            if read:
                yield read(np.array(rows if len(rows) else np.arange(0)))
            elif len(rows):
                yield self.collate_fn([self.dataset[i] for i in rows])
            else:
                yield shards.empty_batch(self.dataset, self.collate_fn)

    def _batches(self) -> Iterable[Sequence[Any]]:
        if (sizes := self._shard_sizes()) is None:
            return self.batch_sampler
        order = iter(self.sampler)
        return (list(islice(order, count)) for count in sizes)

    def _shard_sizes(self) -> list[int] | None:
        shuffled = isinstance(self.sampler, RandomSampler) and self.sampler.num_samples is None
        each_once = shuffled or isinstance(self.sampler, SequentialSampler)
        if self.batch_size and each_once:  # any other sampler sets the number of steps itself
            return shards.batch_sizes(self.dataset, self.batch_size, self.drop_last)
        return None


def in_batches[Method](read: Callable[[Any, Array], Any]) -> Callable[[Method], Method]:
    """Tell the loader that `read(dataset, rows)` gives a whole batch of this `__getitem__`."""

    def mark(getitem: Method) -> Method:
        _batched[getitem] = read
        return getitem

    return mark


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
    if many := _batched.get(getitem):
        return lambda rows: (
            many(dataset, rows) if rows.size else shards.empty_batch(dataset, default_collate)
        )
    return None


def _take(x: Tensor, rows: Any) -> Tensor:
    plain = x._node is None and isinstance(x._array, HOST)
    return wrap(backend.take(x._array, rows, 0)) if plain else x[rows]
