"""Steps aside for the real CuPy, on the emulator."""

import sys
from pathlib import Path

here = Path(__file__).parent
sys.path[:] = [*(folder for folder in sys.path if Path(folder) != here), str(here.parents[1])]
del sys.modules["cupy"]
__import__("emulator").install()
