import numpy as np
import pytest
from common import close, host

import tinygrad_lr as tl


def test_abalone_is_exact_in_float64():
    x, y = map(host, tl.datasets.abalone(dtype=tl.float64))
    assert (x.shape, y.shape) == ((4177, 10), (4177, 1))
    assert x[0].tolist() == [0, 1, 0, 0.455, 0.365, 0.095, 0.514, 0.2245, 0.101, 0.15]
    assert x[:, :3].sum(0).tolist() == [1342, 1528, 1307]
    assert (x == x.round(4)).all() and y[0, 0] == 15
    close(y.mean(), 9.933684)


@pytest.mark.parametrize(
    "name, shape, counts",
    [
        ("breast_cancer", (569, 30), [212, 357]),
        ("digits", (1797, 64), [178, 182, 177, 183, 181, 182, 181, 179, 174, 180]),
    ],
)
def test_labelled_tables(name, shape, counts):
    x, y = getattr(tl.datasets, name)()
    assert (x.shape, x.dtype, y.shape, y.dtype) == (shape, tl.float32, shape[:1], tl.int64)
    assert np.bincount(host(y)).tolist() == counts
    assert x.max().item() == {"digits": 16, "breast_cancer": 4254}[name]


@pytest.mark.parametrize("name", ["abalone", "breast_cancer", "digits"])
def test_each_call_gives_fresh_tensors_as_asked(name):
    load = getattr(tl.datasets, name)
    load()[0].zero_()
    x, y = load(dtype=tl.float64, device="cpu")
    assert (x.dtype, x.device, y.device) == (tl.float64, "cpu", "cpu") and x.sum() > 0
    assert f"{name}.csv" in (tl.datasets.FOLDER / "CREDITS.md").read_text(encoding="utf-8")
