"""Recurrent layers. A cell takes one step; RNN, GRU and LSTM take a step for each element.

A step is given x = W input + b and h = U hidden + b, and the state, whose first part is `hidden`.
W and U each hold the matrices of all the gates, one above another.
"""

from typing import Any, Unpack

from ..core.tensor import Tensor
from ..ops.creation import Options, zeros
from ..ops.joining import cat, stack
from . import functional as F
from . import init
from .module import Module, Parameter

State = tuple[Tensor, ...]
NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _gru_step(x: Tensor, h: Tensor, hidden: Tensor) -> State:
    cut = 2 * hidden.shape[-1]
    reset, update = (x[..., :cut] + h[..., :cut]).sigmoid().chunk(2, -1)
    candidate = (x[..., cut:] + reset * h[..., cut:]).tanh()
    return (candidate + update * (hidden - candidate),)


def _lstm_step(x: Tensor, h: Tensor, hidden: Tensor, cell: Tensor) -> State:
    admit, forget, candidate, show = (x + h).chunk(4, -1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


class _Recurrent(Module):
    _gates = 1
    nonlinearity = "tanh"
    hidden_size: int
    bias: bool

    def _add_weights(self, suffix: str, input_size: int, options: Options) -> None:
        if self.nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity must be 'tanh' or 'relu', not {self.nonlinearity!r}")
        rows = self._gates * self.hidden_size
        for name, shape in zip(NAMES, [(rows, input_size), (rows, self.hidden_size), rows, rows]):
            wanted = self.bias or name.startswith("weight")
            setattr(self, name + suffix, Parameter(zeros(shape, **options)) if wanted else None)

    def reset_parameters(self) -> None:
        """Draw from ±1 / sqrt(hidden_size)."""
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def _start(self, input: Tensor, given: Any, shape: tuple[int, ...]) -> State:
        """The state that was given, once it is known to fit, or else zeros."""
        count = 2 if self._gates == 4 else 1
        if given is None:
            return (input.new_zeros(shape),) * count
        state = tuple(given) if count == 2 and isinstance(given, (tuple, list)) else (given,)
        shapes = [getattr(part, "shape", type(part).__name__) for part in state]
        if shapes != [shape] * count:
            raise ValueError(
                f"an input of {input.shape} needs a state of {[shape] * count}, not {shapes}: "
                "leave the state out to start from zeros"
            )
        return state

    def _step(self, input: Tensor, state: State, suffix: str = "") -> State:
        """The next state, by the weights whose names end in `suffix`."""
        weight_ih, weight_hh, bias_ih, bias_hh = [self.__dict__[name + suffix] for name in NAMES]
        x, h = F.linear(input, weight_ih, bias_ih), F.linear(state[0], weight_hh, bias_hh)
        if self._gates == 1:
            return ((x + h).tanh() if self.nonlinearity == "tanh" else (x + h).relu(),)
        return _gru_step(x, h, *state) if self._gates == 3 else _lstm_step(x, h, *state)


class _Cell(_Recurrent):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, **options: Unpack[Options]
    ) -> None:
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._add_weights("", input_size, options)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if input.ndim not in (1, 2):
            raise ValueError(f"a cell takes one step, (batch, features), not shape {input.shape}")
        state = self._step(input, self._start(input, hx, (*input.shape[:-1], self.hidden_size)))
        return state if len(state) == 2 else state[0]


class RNNCell(_Cell):
    """h' = tanh(W x + U h), or the same with relu."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        **options: Unpack[Options],
    ) -> None:
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias, **options)


class GRUCell(_Cell):
    """h' = (1 - update) * tanh(W x + reset * U h) + update * h"""

    _gates = 3


class LSTMCell(_Cell):
    """c' = forget * c + admit * candidate, and h' = show * tanh(c'). The state is (h, c)."""

    _gates = 4


class _Layers(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        **options: Unpack[Options],
    ) -> None:
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, not {num_layers}")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.bidirectional = bias, batch_first, bidirectional
        self.dropout = F.basic.probability("dropout", dropout)
        self._directions = ("", "_reverse") if bidirectional else ("",)
        for layer in range(num_layers):
            width = hidden_size * len(self._directions) if layer else input_size
            for direction in self._directions:
                self._add_weights(f"_l{layer}{direction}", width, options)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> tuple[Tensor, Any]:
        """The top layer's hidden state at every step, and every layer's last state."""
        time = int(self.batch_first and input.ndim == 3)
        if input.ndim not in (2, 3) or input.shape[-1] != self.input_size or not input.shape[time]:
            axes = "batch, steps" if self.batch_first else "steps, batch"
            raise ValueError(
                f"{type(self).__name__} takes ({axes}, {self.input_size}) with at least one step, "
                f"not shape {input.shape}: check input_size and batch_first"
            )
        count, batch = self.num_layers * len(self._directions), input.shape[1 - time : 2 - time]
        start = self._start(input, hx, (count, *batch[: input.ndim - 2], self.hidden_size))
        ends: list[State] = []
        for layer in range(self.num_layers):
            input, outputs = F.dropout(input, self.dropout, self.training and layer > 0), []
            for direction in self._directions:
                state = tuple(part[len(ends)] for part in start)
                output, state = self._run(input, time, state, f"_l{layer}{direction}")
                outputs.append(output)
                ends.append(state)
            input = cat(outputs, -1) if self.bidirectional else outputs[0]
        last = tuple(stack(part) for part in zip(*ends))
        return input, last if len(last) == 2 else last[0]

    def _run(self, input: Tensor, time: int, state: State, suffix: str) -> tuple[Tensor, State]:
        """One layer in one direction, along the axis `time`."""
        order, outputs = -1 if suffix.endswith("reverse") else 1, []
        for element in input.unbind(time)[::order]:
            state = self._step(element, state, suffix)
            outputs.append(state[0])
        return stack(outputs[::order], time), state


class RNN(_Layers):
    """Layers of `RNNCell` over (steps, batch, features). The other options are those of `GRU`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)


class GRU(_Layers):
    """Layers of `GRUCell` over (steps, batch, features), with dropout between them."""

    _gates = 3


class LSTM(_Layers):
    """Layers of `LSTMCell` over (steps, batch, features), with dropout between them."""

    _gates = 4
