"""Steps that prepare or vary a picture: a PIL image, or a tensor (..., channels, height, width)."""

from . import functional, v2
from .transforms import *
