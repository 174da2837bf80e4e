"""Recurrent layers. A cell takes one step; RNN, GRU and LSTM take a step for each element.

Each weight holds the matrices of all the gates, one above another. functional/recurrence.py has
the formulas.
"""

import itertools
from typing import Any, Unpack

from ..core.tensor import Tensor
from ..ops.creation import Options, zeros
from ..ops.joining import cat, stack
from . import functional as F
from . import init
from .functional.recurrence import _gru, _gru_cell, _lstm, _lstm_cell, _rnn
from .module import Module, Parameter
from .utils.rnn import PackedSequence

State = tuple[Tensor, ...]  # the hidden state, and an LSTM's cell state
NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


class _Recurrent(Module):
    _gates = 1
    nonlinearity = "tanh"
    proj_size = 0
    hidden_size: int
    bias: bool

    def _add_weights(self, suffix: str, input_size: int, options: Options) -> None:
        if self.nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity must be 'tanh' or 'relu', not {self.nonlinearity!r}")
        rows = self._gates * self.hidden_size
        shapes: list[Any] = [(rows, input_size), (rows, self.proj_size or self.hidden_size)]
        shapes += [rows if self.bias else None] * 2
        shapes += [(self.proj_size, self.hidden_size)] if self.proj_size else []
        for name, shape in zip(NAMES, shapes):
            weight = None if shape is None else Parameter(zeros(shape, **options))
            setattr(self, name + suffix, weight)

    def reset_parameters(self) -> None:
        """Draw from ±1 / sqrt(hidden_size)."""
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def _start(self, input: Tensor, given: Any, leading: tuple[int, ...]) -> State:
        """The state that was given, once it is known to fit, or else zeros."""
        widths = [self.proj_size or self.hidden_size] + [self.hidden_size] * (self._gates == 4)
        wanted = [(*leading, width) for width in widths]
        if given is None:
            return tuple(map(input.new_zeros, wanted))
        state = tuple(given) if len(wanted) == 2 and isinstance(given, (tuple, list)) else (given,)
        shapes = [getattr(part, "shape", type(part).__name__) for part in state]
        if shapes != wanted:
            raise ValueError(
                f"an input of {input.shape} needs a state of {wanted}, not {shapes}: "
                "leave the state out to start from zeros"
            )
        return state


class _Cell(_Recurrent):
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, **options: Unpack[Options]
    ) -> None:
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._add_weights("", input_size, options)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if input.ndim not in (1, 2):
            raise ValueError(f"a cell takes one step, (batch, features), not shape {input.shape}")
        hidden, *cell = self._start(input, hx, input.shape[:-1])
        x = F.linear(input, self.weight_ih, self.bias_ih)
        memory = F.linear(hidden, self.weight_hh, self.bias_hh)
        if self._gates == 1:
            return (x + memory).tanh() if self.nonlinearity == "tanh" else (x + memory).relu()
        return _lstm_cell(x + memory, *cell) if cell else _gru_cell(x, memory, hidden)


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
        proj_size: int = 0,
        **options: Unpack[Options],
    ) -> None:
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, not {num_layers}")
        if proj_size and not (self._gates == 4 and 0 < proj_size < hidden_size):
            raise ValueError(f"proj_size={proj_size} needs an LSTM with a larger hidden_size")
        if proj_size:
            self.proj_size = proj_size
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.bidirectional = bias, batch_first, bidirectional
        self.dropout = F.basic.probability("dropout", dropout)
        self._directions = ("", "_reverse") if bidirectional else ("",)
        for layer in range(num_layers):
            width = (proj_size or hidden_size) * len(self._directions) if layer else input_size
            for direction in self._directions:
                self._add_weights(f"_l{layer}{direction}", width, options)
        self.reset_parameters()

    @property
    def _flat_weights_names(self) -> list[str]:
        """PyTorch's name for this list, which course programs read."""
        return [name for name, _ in self.named_parameters(recurse=False)]

    def flatten_parameters(self) -> None:
        """Does nothing. In PyTorch it lays the weights out for cuDNN."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        """The top layer's hidden state at every step, and every layer's last state."""
        run = self._on_packed if isinstance(input, PackedSequence) else self._on_tensor
        output, last = run(input, hx)
        return output, last if len(last) == 2 else last[0]

    def _on_tensor(self, input: Tensor, hx: Any) -> tuple[Tensor, State]:
        time = int(self.batch_first and input.ndim == 3)
        if input.ndim not in (2, 3) or input.shape[-1] != self.input_size or not input.shape[time]:
            axes = "batch, steps" if self.batch_first else "steps, batch"
            raise ValueError(
                f"{type(self).__name__} takes ({axes}, {self.input_size}) with at least one step, "
                f"not shape {input.shape}: check input_size and batch_first"
            )
        steps = input.transpose(0, 1) if time else input
        start = self._start(input, hx, (self._runs, *steps.shape[1:-1]))
        output, last = self._layers(steps, start, None)
        return output.transpose(0, 1) if time else output, last

    def _on_packed(self, input: PackedSequence, hx: Any) -> tuple[PackedSequence, State]:
        if input.data.shape[1:] != (self.input_size,):
            raise ValueError(
                f"{type(self).__name__} takes packed elements of {self.input_size} numbers, "
                f"not of shape {input.data.shape[1:]}: check input_size"
            )

        def in_order(state: State, order: Tensor | None) -> State:
            return state if order is None else tuple(part[:, order] for part in state)

        sizes = input.batch_sizes.tolist()
        start = self._start(input.data, hx, (self._runs, sizes[0]))
        output, last = self._layers(input.data, in_order(start, input.sorted_indices), sizes)
        return input._replace(data=output), in_order(last, input.unsorted_indices)

    @property
    def _runs(self) -> int:
        """How many times the sequence is gone through, each with a state of its own."""
        return self.num_layers * len(self._directions)

    def _layers(self, input: Tensor, start: State, sizes: list[int] | None) -> tuple[Tensor, State]:
        """Every layer in turn. `sizes` are the batch sizes of packed input."""
        ends: list[State] = []
        for layer in range(self.num_layers):
            input, outputs = F.dropout(input, self.dropout, self.training and layer > 0), []
            for direction in self._directions:
                suffix, state = f"_l{layer}{direction}", tuple(part[len(ends)] for part in start)
                x = self._weighted(input, suffix)
                output, state = (
                    self._run_packed(x, state, suffix, sizes)
                    if sizes
                    else self._run(x, state, suffix)
                )
                outputs.append(output)
                ends.append(state)
            input = cat(outputs, -1) if self.bidirectional else outputs[0]
        return input, tuple(stack(part) for part in zip(*ends))

    def _weighted(self, input: Tensor, suffix: str) -> Tensor:
        """W x + b for all steps. Only the GRU needs its second bias apart from the first."""
        weight, _, bias, second = (self.__dict__[name + suffix] for name in NAMES[:4])
        return F.linear(input, weight, bias if bias is None or self._gates == 3 else bias + second)

    def _run(self, x: Tensor, state: State, suffix: str) -> tuple[Tensor, State]:
        """One layer in one direction, by the weights whose names end in `suffix`."""
        weight, reverse, rest = self.__dict__["weight_hh" + suffix], "reverse" in suffix, []
        if self._gates == 1:
            output = _rnn(x, *state, weight, self.nonlinearity == "relu", reverse)
        elif self._gates == 3:
            output = _gru(x, *state, weight, self.__dict__["bias_hh" + suffix], reverse)
        else:
            projection = self.__dict__["weight_hr" + suffix] if self.proj_size else None
            output, *rest = _lstm(x, *state, weight, projection, reverse)
        return output, (output[0 if reverse else -1], *rest)

    def _run_packed(
        self, x: Tensor, state: State, suffix: str, sizes: list[int]
    ) -> tuple[Tensor, State]:
        """The same, one stretch of steps with an equal batch at a time. The other rows wait."""
        stretches = [(len(list(steps)), size) for size, steps in itertools.groupby(sizes)]
        pieces = x.split([steps * size for steps, size in stretches])
        order, outputs = -1 if "reverse" in suffix else 1, []
        for piece, (steps, size) in list(zip(pieces, stretches))[::order]:
            active = tuple(part[:size] for part in state)
            output, active = self._run(piece.reshape(steps, size, -1), active, suffix)
            state = tuple(cat([new, old[size:]]) for new, old in zip(active, state))
            outputs.append(output.flatten(0, 1))
        return cat(outputs[::order]), state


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
    """Layers of `LSTMCell` over (steps, batch, features), with dropout between them.

    With `proj_size`, the hidden state is multiplied by a matrix `weight_hr` to that smaller width.
    """

    _gates = 4
