"""Gradients as return values, and PyTorch's way of writing an op."""

from .function import Function
from .gradients import backward, grad
