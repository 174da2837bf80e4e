"""Check derivatives: `gradcheck` for any function of tensors, and `check_op` for an op."""

from .checker import GradcheckError, gradcheck
from .sampling import arguments
from .search import Report, check_op

__all__ = ["GradcheckError", "Report", "arguments", "check_op", "gradcheck"]
