"""Gradients as return values, anomaly detection, and the two ways of writing an op."""

from collections.abc import Callable

from .anomaly import detect_anomaly, set_detect_anomaly
from .function import Function
from .gradients import Variable, backward, grad

# PyTorch keeps these here. They are `testing`'s, a room above, so the package fills them in.
gradcheck: Callable[..., bool]
GradcheckError: type[Exception]
