"""Gradients as return values, anomaly detection, and PyTorch's way of writing an op."""

import typing

from .anomaly import detect_anomaly, set_detect_anomaly
from .function import Function
from .gradients import Variable, backward, grad

if typing.TYPE_CHECKING:
    from ..testing import GradcheckError, gradcheck
else:

    def __getattr__(name):  # PyTorch keeps these here, and we load them on first use
        if name not in ("gradcheck", "GradcheckError"):
            raise AttributeError(f"tinygrad_lr.autograd has no {name!r}")
        from .. import testing

        return getattr(testing, name)
