"""From a CSV file to a trained network: what `tinygrad-lr train` and `predict` do."""

from .fitting import Settings
from .model import Model, train
from .reading import read_table
from .table import Table
