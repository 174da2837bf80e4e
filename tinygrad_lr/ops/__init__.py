"""Every operation, one file to a family. Importing this room gives Tensor its methods."""

from . import methods
