"""What is said about one mistake."""

from dataclasses import dataclass, field

from ..records import Line, Snapshot
from .network import Network


@dataclass(eq=False)
class Finding:
    """One thing that is wrong with a run."""

    kind: str  # such as "dead-units"
    summary: str  # what is wrong
    measurement: str  # what shows it
    fix: str
    line: Line | None  # in the user's program
    network: Network | None = field(default=None, repr=False)  # a step that shows it
    focus: Snapshot | None = field(default=None, repr=False)  # and where in that step to look

    @property
    def step(self) -> int | None:
        """The step that shows it, counted from 0."""
        return self.network.step if self.network else None

    @property
    def details(self) -> list[str]:
        """The paragraphs after the summary."""
        place = [f"  {self.line.place}: `{self.line.text}`"] if self.line else []
        return [self.measurement, *place, f"Fix: {self.fix}"]
