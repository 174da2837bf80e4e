"""Gradient descent and its refinements.

`foreach=` and `fused=` choose among PyTorch's implementations. They are accepted and do nothing.
"""

from . import lr_scheduler
from .adaptive import Adadelta, Adagrad, Adam, AdamW, RMSprop
from .lbfgs import LBFGS
from .optimizer import Optimizer
from .sgd import SGD
