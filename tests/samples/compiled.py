"""Compares a compiled step with the same step run eagerly on the CPU."""

import contextlib
import functools
import sys

from common import close, host

import tinygrad_lr as tl


def compare(make, backend=None, calls=3, rtol=1e-9, atol=1e-11):
    """`make(wrap)` gives a function whose every call returns a list of tensors."""
    jit = functools.partial(tl.jit, backend=backend)
    expected = _results(make, lambda step: step, "cpu", calls)
    results = _results(make, jit, tl.get_default_device(), calls)
    for got, wanted in zip(results, expected, strict=True):
        assert got.dtype == wanted.dtype
        close(got, wanted, rtol, atol)


def _results(make, wrap, device, calls):
    before, results = tl.get_default_device(), []
    try:
        tl.set_default_device(device)
        tl.manual_seed(0)
        call = make(wrap)
        for turn in range(calls):
            with _threads_in_order(turn):
                results += [host(x).copy() for x in call()]
    finally:
        tl.set_default_device(before)
    return results


def _threads_in_order(turn):
    """On the emulator, the GPU's threads run in another order on each call."""
    if kernels := sys.modules.get("emulator.kernels"):
        return kernels.running(kernels.ORDERS[turn % len(kernels.ORDERS)])
    return contextlib.nullcontext()
