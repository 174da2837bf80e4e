"""A strict stand-in for CuPy, so that the "cuda" device can be tested with no GPU.

Its arrays keep their numbers in NumPy, but they are not NumPy arrays. They refuse what CuPy 14
refuses and are silent where it is silent, and when the real CuPy is installed, every name and
keyword is checked against it. It cannot show a kernel's rounding, its speed or a driver's faults.
"""

import sys
from pathlib import Path

from .arrays import synchronisations
from .library import MODULES

PATH = Path(__file__).parent / "path"  # with this on PYTHONPATH, `import cupy` finds the stand-in


def install():
    sys.modules.update(MODULES)
