"""Watches a whole training run, and says why it does not learn."""

from .findings import Finding
from .run import TrainingRun, watch
