"""The stand-in is as strict as CuPy, and as silent. Under `--device cuda`, CuPy itself says so."""

import sys
from subprocess import check_output

import numpy as np
import pytest

from tinygrad_lr import backend


@pytest.fixture
def names(gpu):
    cupy = backend.module("cuda")
    return {"np": np, "cupy": cupy, "x": cupy.arange(3.0), "i": cupy.array([4, -5])}


@pytest.mark.parametrize(
    "code",
    ["np.asarray(x)", "np.array([x, x])", "x + np.ones(3)", "np.ones(3) * x", "x + np.array(1.0)",
     "np.add(x, [1, 2, 3])", "x.__setitem__(slice(None), np.ones(3))", "np.ones(3)[i]",
     "np.concatenate([x, np.ones(1)])", "np.where(np.ones(3) > 0, x, 0)", "range(i[0])",
     "x.flags.writeable", "x.setflags", "x.__imatmul__", "cupy.errstate", "np.vecdot(x, x)",
     "np.insert(x, 0, 1)", "np.maximum.reduce(x)", "np.add(x, x, where=True)", "x.max(initial=0)",
     "np.sum(x, where=True)", "np.var(x, correction=1)", "np.take(x, i, mode='clip')",
     "np.clip(x, min=0)", "np.reshape(x, shape=3)", "np.sort(x, stable=True)",
     "cupy.zeros(1, device='cpu')", "np.take_along_axis(x, i)", "x[3]",
     "cupy.lib.stride_tricks.as_strided(x, writeable=False)",
     "cupy.add.at(x.astype('int8'), i, x[:2].astype('int8'))",
     "np.linalg.solve(cupy.eye(3), cupy.ones((2, 3, 1)))"],
)  # fmt: skip
def test_refuses(code, names):
    with pytest.raises((TypeError, AttributeError, ValueError, IndexError, NotImplementedError)):
        eval(code, names)


def test_results_stay_on_the_device(names):
    x = names["x"]
    for result in (x.sum(), np.max(x), x[0], x @ x, np.exp(x[0])):
        assert type(result) is type(x) and result.shape == () and not isinstance(result, np.ndarray)
    assert x[1:][0].base is x and (x + 1).base is None


def test_indices_wrap(names):
    x, i = names["x"], names["i"]
    assert x[i].tolist() == x.take(i).tolist() == x[None][..., [4, -5]][0].tolist() == [1, 1]


def test_the_last_write_to_a_place_need_not_win(names, synchronisations):
    x = names["x"]
    x[names["cupy"].array([0, 0])] = x[1:]
    assert x.tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    "code, count",
    [("float(x[0])", 1), ("int(x[0])", 1), ("bool(x[0])", 1), ("f'{x[0]}'", 1), ("x.get()", 1),
     ("x[x > 0]", 1), ("x.__setitem__(x > 0, 1)", 1), ("np.nonzero(x)", 1),
     ("(x * x[i[0]]).sum()", 0)],
)  # fmt: skip
def test_synchronisations_are_counted(code, count, names, synchronisations):
    eval(code, names)
    assert synchronisations.total() == count


def test_the_real_package_judges_names_and_keywords(synchronisations):
    from standin import library, real

    if not real.PACKAGES:
        pytest.skip("CuPy is not installed")
    with pytest.raises(AttributeError, match="unstack"):
        library.function("cupy.unstack")(np.unstack)
    for name in ("cupy.sum", "cupy.ndarray.sum"):  # one in Python, and one compiled
        real.check_call(name, 1, ("axis", "keepdims"))
        with pytest.raises(TypeError, match="initial"):
            real.check_call(name, 1, ("initial",))


def test_a_program_that_a_test_starts_has_the_same_device():
    code = "import tinygrad_lr as tl; print(tl.ones(1).device)"
    assert check_output([sys.executable, "-c", code], text=True).strip() == backend.resolve(None)
