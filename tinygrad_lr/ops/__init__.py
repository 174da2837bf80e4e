"""Every operation, one file to a family. Each says there what it exports, and its methods."""

from . import numpy_calls
