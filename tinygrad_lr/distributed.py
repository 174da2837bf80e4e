"""Data-parallel training over MPI. Start a program with `mpiexec -n 2 python train.py`.

Each process, or rank, holds the whole model and a share of the rows. All start from the same
weights and step with the same averaged gradient, so their weights stay equal.
"""

import atexit
import contextlib
import functools
import os
import signal
import sys
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from . import backend
from .core.tensor import Tensor, wrap
from .nn import Module
from .utils.data import Subset
from .utils.shards import note_shard

RANK_PID = "TINYGRAD_LR_RANK_PID"  # tells a rank from the programs that it starts


def get_rank() -> int:
    """The number of this process, from 0."""
    return _job().world.rank


def get_world_size() -> int:
    """How many processes there are. Without `mpiexec`, 1."""
    return _job().world.size


def shard(data: Any) -> Any:
    """This rank's rows of a tensor or a data set: with n ranks, every n-th one."""
    mine = slice(get_rank(), None, get_world_size())
    rows = data[mine] if isinstance(data, Tensor) else Subset(data, range(len(data))[mine])
    note_shard(rows, len(data), get_world_size())
    return rows


def broadcast_parameters(model: Module) -> None:
    """Give every rank the parameters and buffers of rank 0."""
    job, state = _job(), model.state_dict()
    layout = zlib.crc32(repr([(name, x.shape, x.dtype) for name, x in state.items()]).encode())
    if job.broadcast(np.int64(layout)) != layout:
        raise RuntimeError("this rank's model differs from rank 0's in its names, shapes or dtypes")
    for tensor in state.values():
        tensor.copy_(wrap(job.broadcast(backend.to_host(tensor._array))))


def average_gradients(parameters: Iterable[Tensor], weight: float = 1) -> None:
    """Set each `.grad` to sum(weight * grad) / sum(weight) over the ranks, in one all-reduce.

    For a loss that is a mean, `weight` is the number of rows it was taken over on this rank.
    A missing gradient counts as zero, and stays None if no rank has one.
    """
    params, weight = list(parameters), float(weight)
    if not params or not 0 <= weight < np.inf:
        raise ValueError("expected a fresh model.parameters(), and a finite weight of 0 or more")
    # One message: each gradient, then whether each is there, then the weight.
    ends = np.cumsum([param.numel() for param in params] + [len(params)])
    message = np.zeros(ends[-1] + 1, np.result_type(np.float32, *{p.dtype for p in params}))
    *parts, present, total = np.split(message, ends)
    for i, (param, part) in enumerate(zip(params, parts)):
        if param.grad is not None and weight > 0:  # the mean loss of no rows is NaN
            grad = backend.to_host(param.grad._array).ravel()
            np.multiply(grad, message.dtype.type(weight), out=part)
            present[i] = 1
    total[0] = weight
    _job().sum(message)
    for param, part, count in zip(params, parts, present):
        param.grad = wrap((part / total).reshape(param.shape)).to(param) if count else None


class _Job:
    """The link to the other ranks, which sees to it that none waits for one that has gone."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:  # the second is for a missing MPI library
            raise ImportError(
                "this needs mpi4py and an MPI library: pip install 'tinygrad-lr[mpi]'. On Windows, "
                "install Microsoft MPI as well."
            ) from error
        self.mpi, self.world = MPI, MPI.COMM_WORLD.Dup()
        self.exchanges = 0
        if self.world.size > 1:
            sys.excepthook = _end_all_ranks
        # On leaving, each rank tells the next how many exchanges it took part in.
        self.last_exchange = np.zeros(1, np.int64)
        self.previous = (self.world.rank - 1) % self.world.size
        self.farewell = self.world.Irecv(self.last_exchange, self.previous)

    def broadcast(self, array: Any) -> Any:
        """Rank 0's array."""
        copy = np.array(array, order="C")
        self.wait(self.world.Ibcast([copy, self.mpi.BYTE]))
        return copy

    def sum(self, array: Any) -> None:
        """Replace the array with its sum over all ranks."""
        self.wait(self.world.Iallreduce(self.mpi.IN_PLACE, array))

    def wait(self, request: Any) -> None:
        """Wait for one exchange to finish, or raise if a rank has left without taking part."""
        self.exchanges += 1
        while not request.Test():
            if self.farewell.Test() and self.last_exchange[0] < self.exchanges:
                raise RuntimeError(
                    f"rank {self.previous} has ended while this one waits for it: every rank must "
                    "make the same calls, and take the same number of steps"
                )

    def leave(self) -> None:
        self.world.Send(np.array(self.exchanges), (self.world.rank + 1) % self.world.size)
        self.farewell.Wait()


def _end_all_ranks(*error: Any) -> None:
    """Report an uncaught exception. An ordinary exit would then leave the other ranks waiting."""
    _report(*error)
    sys.stdout.flush()
    print("tinygrad_lr: one rank has failed, so all of them stop", file=sys.stderr, flush=True)
    if _job.cache_info().currsize:  # MPI has started
        _job().world.Abort(1)
    signal.raise_signal(signal.SIGTERM)  # before MPI has started, only a signal alerts mpiexec


def _leave() -> None:
    """A rank that never called us starts MPI now, or the others would wait in starting theirs."""
    mpi = sys.modules.get("mpi4py.MPI")
    if _job.cache_info().currsize or os.environ.get(RANK_PID) == str(os.getpid()):
        with contextlib.suppress(ImportError):
            if not (mpi and mpi.Is_finalized()):
                _job().leave()


_job = functools.cache(_Job)  # MPI starts on the first call
_report = sys.excepthook
atexit.register(_leave)
if int(os.environ.get("PMI_SIZE", 1)) > 1:  # set by MPICH's mpiexec
    sys.excepthook = _end_all_ranks
    os.environ.setdefault(RANK_PID, str(os.getpid()))
