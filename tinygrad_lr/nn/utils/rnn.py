"""Batches of sequences that differ in length: padded to the longest, or packed with no gaps."""

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ...backend import CPU, Array
from ...core.tensor import Tensor
from ...ops.creation import tensor
from ...ops.joining import cat


class PackedSequence(NamedTuple):
    """The first element of every sequence, then the second of each that has one, and so on.

    The sequences go from the longest to the shortest, and `batch_sizes` counts them at each step.
    `sorted_indices` says where each stood in the batch, and `unsorted_indices` is its inverse.
    """

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> "PackedSequence":
        """The same with `data.to(...)`. The batch sizes stay on the CPU."""
        data = self.data.to(*args, **kwargs)
        orders = (None if x is None else x.to(data.device) for x in self[2:])
        return PackedSequence(data, self.batch_sizes, *orders)

    def cpu(self) -> "PackedSequence":
        """The same on the CPU."""
        return self.to("cpu")

    def cuda(self) -> "PackedSequence":
        """The same on the GPU."""
        return self.to("cuda")

    def float(self) -> "PackedSequence":
        """The same in float32."""
        return self.to(np.float32)

    def double(self) -> "PackedSequence":
        """The same in float64."""
        return self.to(np.float64)


def _lengths(given: Any, batch: int, steps: int) -> Array:
    """`given` as an array, once it is known to hold a length for each sequence."""
    values = given.tolist() if isinstance(given, Tensor) else given
    lengths = np.array([operator.index(length) for length in values], np.int64)
    if len(lengths) != batch or not batch:
        raise ValueError(f"got {len(lengths)} lengths for a batch of {batch}: check batch_first")
    if lengths.min() < 1 or lengths.max() > steps:
        raise ValueError(
            f"lengths must be from 1 to the {steps} padded steps, and are from {lengths.min()} to "
            f"{lengths.max()}: leave out empty sequences, and check batch_first"
        )
    return lengths


def _padded(data: Tensor, places: Array, batch_first: bool, padding_value: float) -> Tensor:
    """data[places], with padding where the place is -1. `places` is (steps, batch)."""
    rows = cat([data, data.new_full((1, *data.shape[1:]), padding_value)])
    return rows[tensor(places.T if batch_first else places, device=data.device)]


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Tensors of (length, ...) as one of (longest, batch, ...), with the shorter ones padded."""
    sequences = list(sequences)
    if not sequences or not all(isinstance(x, Tensor) and x.ndim for x in sequences):
        raise TypeError("expected one or more tensors of (length, ...): wrap lists in tl.tensor")
    if padding_side not in ("left", "right"):
        raise ValueError(f"padding_side must be 'left' or 'right', not {padding_side!r}")
    lengths = np.array([len(x) for x in sequences])
    steps = np.arange(lengths.max())[:, None]
    steps = steps if padding_side == "right" else steps - (lengths.max() - lengths)
    places = np.where((steps >= 0) & (steps < lengths), steps + lengths.cumsum() - lengths, -1)
    return _padded(cat(sequences), places, batch_first, padding_value)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Any, batch_first: bool = False
) -> list[Tensor]:
    """The reverse of `pad_sequence`."""
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[: operator.index(n)] for row, n in zip(rows, lengths, strict=True)]


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack (steps, batch, ...), so that a recurrent layer stops at the end of each sequence."""
    if input.ndim < 2:
        raise ValueError(f"expected padded sequences, (steps, batch, ...), not shape {input.shape}")
    input = input.transpose(0, 1) if batch_first else input
    lengths = _lengths(lengths, input.shape[1], input.shape[0])
    if enforce_sorted and (np.diff(lengths) > 0).any():
        raise ValueError(
            "the lengths do not go from longest to shortest: pass enforce_sorted=False"
        )
    order = np.argsort(-lengths, kind="stable")
    present = np.arange(lengths.max())[:, None] < lengths[order]
    steps, ranks = np.nonzero(present)
    data = input[tensor(steps, device=input.device), tensor(order[ranks], device=input.device)]
    orders = () if enforce_sorted else (order, np.argsort(order))
    sizes = tensor(present.sum(1), device=CPU)
    return PackedSequence(data, sizes, *(tensor(x, device=input.device) for x in orders))


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The reverse of `pack_padded_sequence`: the sequences as they stood, and the lengths."""
    if not isinstance(sequence, PackedSequence):
        raise TypeError(f"expected a PackedSequence, not a {type(sequence).__name__}")
    sizes = np.array(sequence.batch_sizes.tolist())
    if total_length is not None and total_length < len(sizes):
        raise ValueError(f"total_length is {total_length}, but the longest has {len(sizes)} steps")
    sizes = np.pad(sizes, (0, (total_length or len(sizes)) - len(sizes)))[:, None]
    order = sequence.unsorted_indices
    ranks = np.arange(sizes.max()) if order is None else np.array(order.tolist())
    places = np.where(ranks < sizes, sizes.cumsum(0) - sizes + ranks, -1)
    lengths = tensor((ranks < sizes).sum(0), device=CPU)
    return _padded(sequence.data, places, batch_first, padding_value), lengths


def pack_sequence(sequences: Iterable[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack tensors of (length, ...)."""
    sequences = list(sequences)
    padded = pad_sequence(sequences)
    return pack_padded_sequence(padded, map(len, sequences), enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The reverse of `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
