"""torchvision's newer names for the same transforms. Each takes one picture."""

from . import functional
from .transforms import *
from .transforms import PILToTensor

ToImage = PILToTensor
