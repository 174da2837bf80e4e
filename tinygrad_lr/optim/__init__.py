"""Gradient descent and its refinements."""

from .sgd import SGD
