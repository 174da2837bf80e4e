"""Layers, losses, and the Module that holds their parameters."""

from . import functional
from .layers import Linear, MSELoss, ReLU, Sequential
from .module import Module, Parameter
