"""Standing in for PyTorch: its import paths, and what to say of the names that we lack."""

from .imports import as_torch
from .names import Absent, answer_for
from .scripts import run_script
