"""Shards may differ in length by one row, but every rank has to take the same number of steps."""

import math
import weakref
from collections.abc import Callable, Mapping
from typing import Any

lengths: dict[
    int, tuple[int, int]
] = {}  # by the id of a shard: the shortest and longest of its kin


def note_shard(shard: Any, total: int, ranks: int) -> None:
    """Note that `shard` is one rank's part of `total` rows."""
    lengths[id(shard)] = total // ranks, math.ceil(total / ranks)
    weakref.finalize(shard, lengths.pop, id(shard))


def batch_sizes(dataset: Any, size: int, drop_last: bool) -> list[int] | None:
    """The rows in each batch of a shard, or of a TensorDataset of shards. Otherwise None."""
    parts = dataset.tensors if isinstance(getattr(dataset, "tensors", None), tuple) else [dataset]
    if not (known := [lengths[id(part)] for part in parts if id(part) in lengths]):
        return None
    shortest, longest = known[0]
    if drop_last:
        return [size] * (shortest // size)
    sizes = [min(size, len(dataset) - start) for start in range(0, longest, size)]
    if size > 1 and sizes[-2:] == [size, 0]:  # few models can take an empty batch
        sizes[-2:] = size - size // 2, size // 2
    return sizes


def empty_batch(shard: Any, collate: Callable[[list[Any]], Any]) -> Any:
    """A batch of no rows. A sample shows its form, and the whole data set always has one."""
    return _emptied(collate([getattr(shard, "dataset", shard)[0]]))


def _emptied(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _emptied(value) for key, value in batch.items()}
    if isinstance(batch, (list, tuple)) and not any(isinstance(x, (str, bytes)) for x in batch):
        return getattr(batch, "_make", type(batch))(map(_emptied, batch))
    return batch[:0]
