"""Pictures: a subset of torchvision."""

import importlib.util
import sys

if not importlib.util.find_spec("PIL"):
    raise ModuleNotFoundError('tl.vision needs Pillow: run `pip install ".[vision]"`', name="PIL")

from .. import __version__, pytorch
from . import datasets, io, transforms, utils

pytorch.answer_for(
    sys.modules[__name__], datasets, io, transforms, transforms.functional, transforms.v2, utils
)
