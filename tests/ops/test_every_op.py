"""Every built-in op goes through check_op, so that none can go untested."""

import pytest
from samples.arguments import SAMPLERS
from samples.ops import OPS

import tinygrad_lr as tl


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_op(op):
    report = tl.testing.check_op(op, examples=25)
    expected = {"the NumPy subset", "vmap", "non-contiguous inputs", "dtypes"}
    if op.rules:
        expected |= {"first order", "second order", "forward mode"}
    if tl.cuda.is_available():
        expected |= {"devices"}
    assert expected <= set(report.passed)


def test_each_sampler_belongs_to_one_op():
    names = [op.name for op in OPS]
    assert len(set(names)) == len(names)
    assert set(SAMPLERS) <= set(names)
