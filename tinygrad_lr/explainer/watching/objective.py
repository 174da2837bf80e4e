"""The history of one loss. A GAN has two or three, and most programs one."""

import math

import numpy as np

from ...core.sites import Site
from ..recorder import line_at
from .network import Network
from .samples import MANY, Sample

MOST_LOSSES = 2_000  # beyond this many, every other one is dropped
MOST_EXTRA = 5
PATIENCE = 100  # passes to wait for a sampled step's update, while gradients are accumulated


class Objective:
    """All that is kept about the steps that call backward() from one line, on one model."""

    def __init__(self, site: Site) -> None:
        self.site, self.line = site, line_at(site)
        self.steps = self.due = 0  # how many there have been, and the next to sample
        self.losses: list[tuple[int, float]] = []
        self.stride = 1
        self.streak = 0  # how many extra samples in a row there have been
        self.alternates = False  # whether it takes turns with another
        self.samples: list[Sample] = []
        self.first: Network | None = None
        self.latest: Network | None = None
        self.spoiled: Network | None = None  # the first step with NaN or infinity
        self.spoiled_at: int | None = None
        self.following = False  # whether the update of the latest sample is still to come

    def count(self, loss: float | None) -> None:
        """A step has been taken, whose loss may be unknown."""
        if loss is not None and self.steps % self.stride == 0:
            self.losses.append((self.steps, loss))
            if len(self.losses) > MOST_LOSSES:
                self.losses, self.stride = self.losses[::2], self.stride * 2
        self.steps += 1

    def sample(self, network: Network | None) -> None:
        """Measure this step, and choose the next: soon at first, and then ever more rarely."""
        if network:
            with np.errstate(all="ignore"):
                self.samples.append(Sample(network))
            self.first, self.latest, self.following = self.first or network, network, True
        # Units that look stuck on one batch are tried on the next few too.
        doubtful = network and any(x.stuck > MANY for x in self.samples[-1].units.values())
        self.streak = self.streak + 1 if doubtful and self.streak < MOST_EXTRA else 0
        gap = min(self.steps, max(128, self.steps // 8))
        self.due = self.steps + (1 if self.streak else max(gap, 1))

    def follow(self) -> None:
        """Between two steps, look for the update that came of the latest sample."""
        if self.following and self.latest:
            with np.errstate(all="ignore"):
                found = self.samples[-1].follow(self.latest)
            self.following = not found and self.steps < self.latest.step + PATIENCE

    @property
    def networks(self) -> list[Network]:
        """The steps whose stories are kept."""
        return list(dict.fromkeys(filter(None, [self.first, self.latest, self.spoiled])))

    def contests(self, other: "Objective") -> bool:
        """Whether the two take turns on the same parameters, so that neither loss need fall."""
        if other is self or not (self.alternates and other.alternates):
            return False
        ours, theirs = (
            {x for n in o.networks for x in n.parameters.values()} for o in (self, other)
        )
        return not ours.isdisjoint(theirs)

    @property
    def late(self) -> list[Sample]:
        """The later samples, which show where the run has got to."""
        return [x for x in self.samples if x.step >= self.samples[-1].step / 4]

    def loss_during(self, start: float, end: float) -> float:
        """The mean loss between two fractions of the run."""
        count = len(self.losses)
        part = self.losses[int(start * count) : math.ceil(end * count)]
        return sum(loss for _, loss in part) / len(part)


def skill(samples: list[Sample]) -> float:
    """How much of the loss is saved by giving each sample its own prediction. 0 is guessing."""
    loss, shuffled = sum(x.loss for x in samples), sum(x.shuffled for x in samples)
    return 1 - loss / shuffled if loss >= 0 and shuffled > 0 else math.nan
