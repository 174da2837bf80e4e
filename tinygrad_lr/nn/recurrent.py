"""Recurrent cells: one step from an input and a hidden state to the next hidden state."""

from typing import Unpack

from ..core.tensor import Tensor
from ..ops.creation import Options, zeros
from . import functional as F
from . import init
from .module import Module, Parameter


class _Cell(Module):
    _gates: int  # how many weight matrices are stacked in one

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, **options: Unpack[Options]
    ) -> None:
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        rows = self._gates * hidden_size
        self.weight_ih = Parameter(zeros(rows, input_size, **options))
        self.weight_hh = Parameter(zeros(rows, hidden_size, **options))
        self.bias_ih = Parameter(zeros(rows, **options)) if bias else None
        self.bias_hh = Parameter(zeros(rows, **options)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw from ±1 / sqrt(hidden_size)."""
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def _state(self, input: Tensor, state: Tensor | None) -> Tensor:
        """The state that was given, once it is known to fit, or else zeros."""
        shape = (*input.shape[:-1], self.hidden_size)
        if input.ndim not in (1, 2):
            raise ValueError(f"a cell takes one step, (batch, features), not shape {input.shape}")
        if state is not None and getattr(state, "shape", None) != shape:
            given = getattr(state, "shape", type(state).__name__)
            raise ValueError(f"an input of {input.shape} needs a state of {shape}, not {given}")
        return self.weight_hh.new_zeros(shape) if state is None else state

    def _products(self, input: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        from_input = F.linear(input, self.weight_ih, self.bias_ih)
        return from_input, F.linear(hidden, self.weight_hh, self.bias_hh)


class RNNCell(_Cell):
    """h' = tanh(W x + U h), or the same with relu."""

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        **options: Unpack[Options],
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
        super().__init__(input_size, hidden_size, bias, **options)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        x, h = self._products(input, self._state(input, hx))
        return (x + h).tanh() if self.nonlinearity == "tanh" else (x + h).relu()


class GRUCell(_Cell):
    """h' = (1 - update) * tanh(W x + reset * U h) + update * h"""

    _gates = 3

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        hidden, cut = self._state(input, hx), 2 * self.hidden_size
        x, h = self._products(input, hidden)
        reset, update = (x[..., :cut] + h[..., :cut]).sigmoid().chunk(2, -1)
        candidate = (x[..., cut:] + reset * h[..., cut:]).tanh()
        return candidate + update * (hidden - candidate)


class LSTMCell(_Cell):
    """c' = forget * c + admit * candidate, and h' = show * tanh(c'). The state is (h, c)."""

    _gates = 4

    def forward(
        self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        hidden, cell = (self._state(input, part) for part in ((None, None) if hx is None else hx))
        x, h = self._products(input, hidden)
        admit, forget, candidate, show = (x + h).chunk(4, -1)
        cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        return show.sigmoid() * cell.tanh(), cell
