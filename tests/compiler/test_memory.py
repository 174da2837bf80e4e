"""A jitted step needs little more memory than an eager one, while it is traced and afterwards."""

import subprocess
import sys
import tracemalloc

import pytest

import tinygrad_lr as tl
from tinygrad_lr import nn

pytestmark = pytest.mark.cpu_only("it measures the host's memory")


def peaks(wrap):
    """Of each call, with the model."""
    tracemalloc.start()
    model = nn.Sequential(*(nn.Linear(400, 400) for _ in range(8)))
    optimizer = tl.optim.SGD(model.parameters(), lr=0.1)

    def step(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    found, x = [], tl.randn(2, 400)
    step(x)
    step = wrap(step)
    for _ in range(3):
        tracemalloc.reset_peak()
        step(x)
        found.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    return found


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_there_is_one_set_of_gradients(backend):
    tl.jit(lambda x: x + 1, backend=backend)(tl.ones(1))  # the compiler's own is not counted
    jitted, eager = peaks(lambda f: tl.jit(f, backend=backend, audit=False)), peaks(lambda f: f)
    if backend == "native":  # compiling asks for arrays that it never touches, and that would count
        del jitted[0]
    assert max(jitted) < 1.2 * max(eager)


UNROLLED = """
import resource, sys
import tinygrad_lr as tl
cell, x = tl.nn.LSTMCell(1, 16), tl.randn(250, 8, 1)
def step():
    cell.zero_grad()
    state = None
    for row in x:
        state = cell(row, state)
    state[0].sum().backward()
    return cell.weight_hh.grad
for run in (step, tl.jit(step, backend="numpy")):
    total = [run().abs().sum().item() for _ in range(2)][-1]
    print(total, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def test_a_long_loop_in_python_takes_little_memory():
    done = subprocess.run(
        [sys.executable, "-c", UNROLLED], capture_output=True, text=True, check=True
    )
    (expected, eager), (total, jitted) = (map(float, x.split()) for x in done.stdout.splitlines())
    assert total == pytest.approx(expected, rel=1e-4) and jitted < 2 * eager
