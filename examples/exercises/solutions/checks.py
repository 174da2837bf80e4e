"""Makes `checks` mean ../checks here too, so that a solution runs just as its exercise does."""

from pathlib import Path

__path__ = [str(Path(__file__).parent.parent / "checks")]
