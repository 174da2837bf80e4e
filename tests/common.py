"""Shorthands for the tests."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import tinygrad_lr as tl

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"


def T(values, **options):
    return tl.tensor(values, requires_grad=True, **options)


def host(x):
    """A tensor of ours or PyTorch's, or anything array-like, as a NumPy array."""
    return x.detach().cpu().numpy() if hasattr(x, "detach") else np.asarray(x)


def close(actual, expected, rtol=1e-5, atol=1e-7):
    actual, expected = host(actual), host(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def listed(text):
    """The expressions in a text, between semicolons and line ends."""
    return [code.strip() for line in text.splitlines() for code in line.split(";") if code.strip()]


def installed(*names):
    """The path of the first of these programs that is there. With none, the test is skipped."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")
