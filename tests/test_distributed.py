"""Each test starts a real mpiexec, whose ranks run one of the functions at the top of this file."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import tinygrad_lr as tl
from tinygrad_lr import distributed, nn
from tinygrad_lr.utils.data import DataLoader, TensorDataset

MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
pytestmark = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs the mpi extra"
)


def train(seed, shard, share_weights, share_gradients):
    """Only the row at 0 in each batch uses `rare`, so one rank does. No rank uses `unused`."""
    tl.manual_seed(0)
    x, y = tl.randn(11, 3).double(), tl.randn(11, 2).double()
    tl.manual_seed(seed)
    model = nn.ModuleDict({name: nn.Linear(3, 2) for name in ("main", "rare", "unused")})
    model.register_buffer("count", tl.randint(1000, ()))
    model.scale = nn.Parameter(tl.rand(()))
    share_weights(model.double())
    optimizer = tl.optim.AdamW(model.parameters(), lr=0.1, eps=0.1)  # so that the scale matters
    for rows in [*tl.arange(11).split(5)] * 3:  # the last batch leaves a rank with no rows
        mine = shard(rows)
        optimizer.zero_grad()
        loss = (model["main"](x[mine]) * model.scale - y[mine]).square().sum()
        if rows[0].item() in mine.tolist():
            loss = loss + model["rare"](x[rows[0]]).square().sum()
        (loss / len(mine)).backward()
        share_gradients(model.parameters(), weight=len(mine))
        optimizer.step()
    assert model["unused"].weight.grad is None
    return model.state_dict()


def rank_trains(rank):
    sharing = distributed.shard, distributed.broadcast_parameters, distributed.average_gradients
    weights = train(rank, *sharing)
    half = nn.Parameter(tl.ones(1, dtype=tl.float16))
    half.grad = tl.full_like(half, 1000 * rank)
    distributed.average_gradients([half], weight=1000)
    for parameters, weight in [([], 1), ([half], -1), ([half], float("nan"))]:
        with pytest.raises(ValueError, match="expected"):
            distributed.average_gradients(parameters, weight)
    tl.save([weights, list(distributed.shard(range(7))), half.grad], f"{rank}.safetensors")


def rank_loads_its_shard(rank):
    for total, size in [(65, 32), (64, 32), (7, 2), (5, 1), (1, 4)]:
        rows, weight = tl.arange(float(total)), nn.Parameter(tl.zeros(()))
        for data in (
            distributed.shard(TensorDataset(rows)),
            TensorDataset(distributed.shard(rows)),
            distributed.shard([(row, {"name": "a"}) for row in rows]),
        ):
            loader, seen = DataLoader(data, size, shuffle=True), []
            for x, *_ in loader:
                weight.grad = x.sum()
                distributed.average_gradients([weight])
                seen.append(weight.grad.item() * distributed.get_world_size())
                assert len(x) or size == 1 or total == 1
            assert len(seen) == len(loader) and sum(seen) == pytest.approx(sum(range(total)))
            whole = total // distributed.get_world_size() // size
            assert [len(x) for x, *_ in DataLoader(data, size, drop_last=True)] == [size] * whole


def rank_raises(rank):
    if rank == 1:
        raise KeyError("a bad row")
    distributed.average_gradients(nn.Linear(1, 1).parameters())


def rank_stops_early(rank):
    for _ in range(2 + rank):
        distributed.average_gradients(nn.Linear(1, 1).parameters())
    sys.exit()


def rank_has_another_model(rank):
    distributed.broadcast_parameters(nn.Linear(2 + rank, 3 - rank, bias=False))


def mpiexec(ranks, folder, *arguments):
    command = [MPIEXEC, "-n", str(ranks), sys.executable, *arguments]
    env = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "MPIEXEC_TIMEOUT": "60"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=90)


def assert_ended(result, message):
    assert result.returncode != 0 and message in result.stderr
    assert "TIMED OUT" not in result.stdout + result.stderr


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_learn_the_weights_of_one_process(tmp_path, ranks):
    from common import close

    result = mpiexec(ranks, tmp_path, __file__, "rank_trains")
    assert (result.returncode, result.stderr) == (0, "")
    expected = train(0, lambda rows: rows, lambda model: None, lambda parameters, weight: None)
    for rank in range(ranks):
        weights, rows, half = tl.load(tmp_path / f"{rank}.safetensors")
        for name, value in expected.items():
            close(weights[name], value, 1e-12, 1e-14)
        assert rows == list(range(rank, 7, ranks))
        assert (half.item(), half.dtype) == (500 * (ranks - 1), tl.float16)


@pytest.mark.parametrize("ranks", [2, 3])
def test_unequal_shards_take_equal_steps(tmp_path, ranks):
    result = mpiexec(ranks, tmp_path, __file__, "rank_loads_its_shard")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "program, message",
    [
        ("rank_raises", "a bad row"),
        ("rank_stops_early", "rank 0 has ended"),
        ("rank_has_another_model", "differs from rank 0"),
    ],
)
def test_a_fault_on_one_rank_ends_the_job(tmp_path, program, message):
    assert_ended(mpiexec(2, tmp_path, __file__, program), message)


@pytest.mark.parametrize("start", ["pass", "from mpi4py import MPI"])
@pytest.mark.parametrize("end", ["raise KeyError", "sys.exit"])
def test_an_end_before_the_first_call_ends_the_job(tmp_path, start, end):
    program = f"""
import os, sys, tinygrad_lr as tl
{start}
if os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) == "1":
    {end}("no " + "data")
tl.distributed.broadcast_parameters(tl.nn.Linear(1, 1))
"""
    assert_ended(mpiexec(2, tmp_path, "-c", program), "no data")


def test_a_program_that_makes_no_call_ends_well_and_so_does_its_child(tmp_path):
    child = [sys.executable, "-c", "import tinygrad_lr"]
    program = f"import subprocess, tinygrad_lr; subprocess.run({child}, check=True)"
    result = mpiexec(2, tmp_path, "-c", program)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_missing_library_gets_the_install_hint():
    command = [sys.executable, "-c", "import tinygrad_lr as tl; tl.distributed.get_rank()"]
    env = {**os.environ, "MPI4PY_LIBMPI": "missing.so"}
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "pip install 'tinygrad-lr[mpi]'" in result.stderr.splitlines()[-1]


def test_the_example_gives_one_result_on_one_rank_and_two(tmp_path):
    example = Path(__file__).parents[1] / "examples" / "data_parallel.py"
    losses = []
    for ranks in (1, 2):
        result = mpiexec(ranks, tmp_path, example, "--epochs=3", "--hidden=32", "--batch-size=149")
        assert result.returncode == 0 and f"ranks: {ranks}" in result.stdout, result.stderr
        losses.append(float(result.stdout.split("loss: ")[1].split()[0]))
    assert losses[0] < 1 and losses[0] == pytest.approx(losses[1], abs=2e-4)


if __name__ == "__main__":
    globals()[sys.argv[1]](distributed.get_rank())
