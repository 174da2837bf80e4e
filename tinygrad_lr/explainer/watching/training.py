"""Mistakes that show over time, in the sizes of activations, gradients and updates.

Sound runs have some dead units, small gradients and steps that overshoot. So each of these counts
only if it is extreme, or if the run has also failed to learn.
"""

import math
from collections.abc import Callable

import numpy as np

from ...autograd.anomaly import BAD_INPUT
from ...core.tensor import Tensor
from ..account import rms
from ..why import alarm
from .findings import Finding
from .network import Network
from .objective import Objective, skill
from .samples import MANY, Sample, Units, activations, scale
from .wiring import unscaled_inputs

FEWEST_STEPS = 10  # a shorter run has had no time to learn
USUAL = "0.001 to 0.01 is usual"
FEWEST_VALUES = 64  # that a unit must have given before it is judged


class Checks:
    """The checks on one objective's history. Each gives a finding, or None."""

    def __init__(
        self, objective: Objective, layer_name: Callable[[Tensor], str], contested: bool
    ) -> None:
        assert objective.first and objective.latest
        self.objective, self.samples, self.layer_name = objective, objective.samples, layer_name
        self.first, self.latest = objective.first, objective.latest
        self.start, self.end = self.samples[0].loss, objective.loss_during(0.75, 1)
        self.contested = contested  # as in a GAN, whose losses are not meant to fall
        self.failed = self._has_not_learned() if objective.spoiled_at is None else self._blew_up()

    def findings(self, explained: bool, warming_up: bool) -> list[Finding | None]:
        """Causes first. The learning rate is blamed only if nothing else explains the run."""
        # With one layer, a small enough learning rate makes up for any scale.
        unscaled = (
            unscaled_inputs(self.first) if self.failed or len(self.first.layers) > 1 else None
        )
        at_start = [
            unscaled,
            self.symmetric_weights(),
            self.flat_units(True),
            self.exploding_gradients(),
        ]
        too_high = None if explained or any(at_start) else self.rate_too_high()
        later = [self.vanishing_gradients(), self.flat_units(False), non_finite(self.objective)]
        explained = explained or any(at_start) or too_high is not None
        for symptom in filter(None, later if explained and self.failed else []):
            symptom.fix = f"mend what is listed before this first. If it stays: {symptom.fix}"
        quiet = explained or warming_up or any(later)
        return [
            *at_start,
            too_high,
            *later,
            None if quiet else self.rate_too_low() or self.forgets(),
        ]

    def _blew_up(self) -> bool:
        """Whether a NaN came at the end of a run that had gone wrong, or out of the blue."""
        losses = [x for _, x in self.objective.losses if math.isfinite(x)]
        losses += [x.loss_after for x in self.samples]
        return any(x > 10 * abs(self.start) for x in losses) or _update(self.samples[-1]) > 10

    def _has_not_learned(self) -> bool:
        if self.contested or self.objective.steps < FEWEST_STEPS or not self.start > 0:
            return False
        stalled = self.end > 0.7 * self.start and not skill(self.samples[:1]) > 0.3
        return stalled or self.end > 3 * self.start or skill(self.objective.late) < 0.1

    def _at_layer(self, weight: Tensor, network: Network, kind: str, *texts: str) -> Finding:
        summary, measurement, fix = texts
        layer = next(
            (x for x, w in network.layers.items() if network.parameters[w] is weight), None
        )
        return Finding(
            kind, summary, measurement, fix, layer.line if layer else None, network, layer
        )

    def symmetric_weights(self) -> Finding | None:
        """A hidden layer's units began alike, and are alike still."""
        for layer, weight in self.first.layers.items():
            tensor, axis = self.first.parameters[weight], -(layer.op == "matmul")
            now = self.latest.value_of(tensor)
            if layer not in self.first.hidden or weight.shape[axis] < 2 or len(weight.shape) < 2:
                continue
            if now is None or now.grad is None or np.ptp(weight.array) or self.latest.step < 4:
                continue
            spread = rms(now.array - now.array.mean(axis, keepdims=True)) / (rms(now.array) or 1)
            if spread < (0.3 if self.failed else 0.05):
                return self._at_layer(
                    tensor,
                    self.latest,
                    "symmetric-weights",
                    f"The units of {self.layer_name(tensor)} are copies of one another.",
                    f"Its weights all began as {weight.array.flat[0]:.3g}, and at step "
                    f"{self.latest.step} its {weight.shape[axis]} units differ by {spread:.0%}. "
                    "Equal units get equal gradients, so they stay equal.",
                    "start from random weights, as the layers do if they are left alone.",
                )
        return None

    def flat_units(self, from_the_start: bool) -> Finding | None:
        """Most units of a layer are dead or saturated, over many batches."""
        for (weight, op), (value, _) in activations(self.latest).items():
            began_so = _pooled(self.samples[:1], (weight, op)).stuck > MANY
            late = _pooled(self.objective.late, (weight, op))
            if late.given < FEWEST_VALUES or began_so != from_the_start or late.stuck <= MANY:
                continue
            # Up to half of the ReLUs may start dead, and more in a narrow layer by chance.
            by_design = began_so and late.stuck > 0.5 + 1.75 / math.sqrt(late.flat.size)
            if not (self.failed or (by_design or late.stuck >= 0.9 if op == "relu" else began_so)):
                continue
            state, flat = ("dead", "0") if op == "relu" else ("saturated", "mostly at their limits")
            fix = "lower the learning rate, or use leaky_relu or a normalisation layer."
            if from_the_start:
                fix = "they began so: use the default initial weights and biases, on scaled inputs."
            return Finding(
                f"{state}-units",
                f"The {op} units after {self.layer_name(weight)} are {state}.",
                f"{round(late.stuck * late.flat.size)} of {late.flat.size} units pass no gradient "
                f"back: they were {flat} for {late.given:,} inputs from step "
                f"{self.objective.late[0].step} on.",
                fix,
                value.line,
                self.latest,
                value,
            )
        return None

    def exploding_gradients(self) -> Finding | None:
        """Before any update, the layers already multiply the gradient on its way back."""
        weight, gain = max(self.samples[0].gain.items(), key=lambda x: x[1], default=(None, 0))
        if weight is None or not gain > (200 if self.failed else 500):
            return None
        return self._at_layer(
            weight,
            self.first,
            "exploding-gradients",
            "The gradient explodes on its way back through the layers.",
            f"At step {self.first.step} it is {gain:.2g} times as large at "
            f"{self.layer_name(weight)} as at the output.",
            "start from smaller weights, and add normalisation or nn.utils.clip_grad_norm_.",
        )

    def vanishing_gradients(self) -> Finding | None:
        """The first layers get next to none of the gradient, all through the run."""
        layers = [weight for weight, gain in self.samples[0].gain.items() if gain < 1e-3]
        gains = {
            w: float(np.median([x.gain.get(w, 1) for x in self.objective.late])) for w in layers
        }
        weight = min(gains, key=gains.__getitem__, default=None)
        if weight is None or not self.failed or not 0 < gains[weight] < 1e-3:
            return None
        return self._at_layer(
            weight,
            self.latest,
            "vanishing-gradients",
            "The gradient vanishes on its way back through the layers.",
            f"At {self.layer_name(weight)} it is {gains[weight]:.1g} of its size at the output. "
            + self._course(),
            "use ReLU with nn.init.kaiming_normal_, normalisation or residual connections.",
        )

    def forgets(self) -> Finding | None:
        """A recurrent layer still guesses, and the early steps of its input get no gradient."""
        if self.objective.steps < 50 or not (self.failed and skill(self.objective.late) < 0.02):
            return None
        for layer in self.latest.layers:
            if layer.op in ("rnn", "gru", "lstm") and (grad := layer.parents[0].grad) is not None:
                sizes = [rms(step) for step in grad]
                if len(sizes) >= 20 and sizes[0] < 1e-6 * sizes[-1]:
                    return self._at_layer(
                        weight := self.latest.parameters[self.latest.layers[layer]],
                        self.latest,
                        "vanishing-gradients",
                        "The gradient vanishes on its way back through time.",
                        f"In {self.layer_name(weight)}, the first of {len(sizes)} steps gets "
                        f"{sizes[0] / sizes[-1]:.1g} of the last one's. {self._course()}",
                        "if the answer lies in the early steps, shorten the sequences, pool over "
                        "all steps, or use attention or an LSTM with a large forget bias.",
                    )
        return None

    def rate_too_high(self) -> Finding | None:
        """Updates overshoot on the very batch that they came from, or swamp the weights."""
        if not self.failed:
            return None
        rose = (x for x in self.samples if x.loss_after > max(1.5 * x.loss, self.start) > 0)
        # The first steps of Adam and RMSprop are always their largest.
        swamped = (x for x in self.samples if _update(x) > (0.5 if x.step > 1 else 2))
        sample = next(rose, None) or next(swamped, None)
        if sample is None:
            return None
        effect = (
            f", and raised its own batch's loss from {sample.loss:.3g} to {sample.loss_after:.3g}"
        )
        return Finding(
            "rate-too-high",
            "The learning rate is too high.",
            f"The update of step {sample.step} changed a layer by {_update(sample):.2g} times its "
            f"weights, where {USUAL}{effect * (sample.loss_after > sample.loss)}. {self._course()}",
            "divide the learning rate by 10, and again if need be.",
            self.objective.line,
            self.first,
        )

    def rate_too_low(self) -> Finding | None:
        """The model still guesses, and its updates are too small to change that."""
        largest = max(map(_update, self.samples))
        stalled = self.end > 0.85 * self.objective.loss_during(0, 0.25)
        if not (self.failed and stalled and largest < 3e-4):
            return None
        if self._best_step() > 0.98 * self.samples[-1].loss:
            return None  # it is at a minimum, and no step would help
        factor = 10 ** min(4, round(math.log10(3e-3 / (largest or 1e-9))))
        return Finding(
            "rate-too-low",
            "The learning rate is too low.",
            f"No update changed a layer by over {largest:.1g} times its weights, where {USUAL}. "
            + self._course(),
            f"try one that is {factor:,} times as high.",
            self.objective.line,
            self.latest,
        )

    def _best_step(self) -> float:
        """The lowest loss that longer steps down the latest gradient give, or NaN."""
        leaves = [x for x in self.latest.parameters if x.grad is not None]
        steepest = max((rms(x.grad) / scale(x) for x in leaves), default=0) or 1
        return min(
            self.latest.loss_with({x: x.array - length / steepest * x.grad for x in leaves})
            for length in (0.01, 0.1, 1)
        )

    def _course(self) -> str:
        end = self.objective.spoiled_at
        until = f"{self.end:.3g}" if end is None else f"NaN or infinity at step {end}"
        return f"Over the run, the loss went from {self.start:.3g} to {until}."


def non_finite(objective: Objective) -> Finding | None:
    """The first NaN or infinity, and the op that made it."""
    if objective.spoiled_at is None:
        return None
    summary = f"NaN or infinity appears at step {objective.spoiled_at}."
    found = objective.spoiled and alarm(objective.spoiled.story)
    if not found:
        measurement = "That step was not recorded op by op, as it ran compiled or was too large."
        fix = "run it inside tl.autograd.detect_anomaly() to find the op. " + BAD_INPUT
        return Finding("non-finite", summary, measurement, fix, objective.line)
    measurement, *advice = [line for line in found.cause if not line.startswith(" ")]
    line = found.value.line or objective.line
    fix = " ".join(advice) or BAD_INPUT
    return Finding("non-finite", summary, measurement, fix, line, objective.spoiled, found.value)


def _update(sample: Sample) -> float:
    """The largest relative update. A bias starts near 0, so it counts only if there is no more."""
    matrices = [size for tensor, size in sample.update.items() if tensor.ndim > 1]
    return max(matrices or sample.update.values(), default=0)


def _pooled(samples: list[Sample], key: tuple[Tensor, str]) -> Units:
    """The counts of one activation over several batches."""
    seen = [x.units[key] for x in samples if key in x.units]
    seen = [x for x in seen if x.flat.shape == seen[-1].flat.shape]
    return Units(key[1], sum(x.flat for x in seen), sum(x.given for x in seen) or 1)
