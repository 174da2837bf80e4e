"""Three small tables that come with the package. CREDITS.md, beside them, says whose they are."""

from pathlib import Path
from typing import Any

import numpy as np

from ..core.tensor import Tensor
from ..ops.creation import get_default_dtype, tensor

FOLDER = Path(__file__).parent


def abalone(*, dtype: Any = None, device: str | None = None) -> tuple[Tensor, Tensor]:
    """4,177 sea snails, for regression: features (4177, 10) and the number of rings (4177, 1).

    The features are the sex, one-hot in the order I, M, F, and then 7 unscaled measurements.
    """
    table = _read("abalone", converters={0: "IMF".index})
    features = np.hstack([table[:, :1] == np.arange(3), table[:, 1:-1]])
    return _floats(features, dtype, device), _floats(table[:, -1:], dtype, device)


def breast_cancer(*, dtype: Any = None, device: str | None = None) -> tuple[Tensor, Tensor]:
    """569 tumours: unscaled features (569, 30) and int64 labels, 0 for malignant, 1 for benign."""
    return _labelled("breast_cancer", dtype, device)


def digits(*, dtype: Any = None, device: str | None = None) -> tuple[Tensor, Tensor]:
    """1,797 handwritten digits: 8 by 8 pixels from 0 to 16 as (1797, 64), and int64 labels."""
    return _labelled("digits", dtype, device)


def _read(name: str, **options: Any) -> Any:
    return np.loadtxt(FOLDER / f"{name}.csv", delimiter=",", skiprows=1, **options)


def _floats(values: Any, dtype: Any, device: str | None) -> Tensor:
    return tensor(values, dtype=get_default_dtype() if dtype is None else dtype, device=device)


def _labelled(name: str, dtype: Any, device: str | None) -> tuple[Tensor, Tensor]:
    table = _read(name)
    labels = tensor(table[:, -1], dtype=np.int64, device=device)
    return _floats(table[:, :-1], dtype, device), labels
