"""The Transformer of "Attention Is All You Need" (Vaswani and others, 2017).

Sequences and masks are as for `MultiheadAttention`. The `src` is encoded into a `memory`, to which
the decoder attends as it works on the `tgt`.
"""

import copy
from collections.abc import Callable
from typing import Any

from ..core.tensor import Tensor
from . import functional as F
from . import init
from .attention import MultiheadAttention, causal_mask
from .containers import ModuleList
from .layers import Dropout, Linear
from .module import Module
from .normalization import LayerNorm

Function = Callable[[Tensor], Tensor]
Mask = Tensor | None


class _Layer(Module):
    """Attentions and then an MLP. Each adds to its input, with a dropout and a norm of its own."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Function = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        **options: Any,
    ) -> None:
        if isinstance(activation, str) and activation not in ("relu", "gelu"):
            raise ValueError(f"activation is 'relu', 'gelu' or a function, not {activation!r}")
        settings = (d_model, nhead, dropout, bias)
        for name in self._attentions:
            self.add_module(name, MultiheadAttention(*settings, batch_first=batch_first, **options))
        self.linear1 = Linear(d_model, dim_feedforward, bias, **options)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, **options)
        parts = range(1, len(self._attentions) + 2)
        for i in parts:
            self.add_module(f"norm{i}", LayerNorm(d_model, layer_norm_eps, bias=bias, **options))
        for i in parts:
            self.add_module(f"dropout{i}", Dropout(dropout))
        self.activation = getattr(F, activation) if isinstance(activation, str) else activation
        self.norm_first = norm_first

    def _residual(self, x: Tensor, part: Function, norm: Module, dropout: Module) -> Tensor:
        return x + dropout(part(norm(x))) if self.norm_first else norm(x + dropout(part(x)))

    def _mlp(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _attend(layer: Module, memory: Mask, mask: Mask, padding: Mask, causal: Any) -> Function:
    """Attention to `memory`, or without one to the sequence itself."""

    def attend(x: Tensor) -> Tensor:
        seen = x if memory is None else memory
        masks = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": bool(causal)}
        return layer(x, seen, seen, need_weights=False, **masks)[0]

    return attend


class TransformerEncoderLayer(_Layer):
    """Self-attention, then an MLP. `norm_first` normalises before each, instead of after."""

    _attentions = ("self_attn",)

    def forward(
        self: Any,
        src: Tensor,
        src_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool = False,
    ) -> Tensor:
        to_itself = _attend(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        x = self._residual(src, to_itself, self.norm1, self.dropout1)
        return self._residual(x, self._mlp, self.norm2, self.dropout2)


class TransformerDecoderLayer(_Layer):
    """Self-attention, then attention to the encoder's `memory`, then an MLP."""

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self: Any,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        to_itself = _attend(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        to_memory = _attend(
            self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal
        )
        x = self._residual(tgt, to_itself, self.norm1, self.dropout1)
        x = self._residual(x, to_memory, self.norm2, self.dropout2)
        return self._residual(x, self._mlp, self.norm3, self.dropout3)


class TransformerEncoder(Module):
    """Copies of one layer in a row, and then `norm`. The last two options change nothing."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        src: Tensor,
        mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        for layer in self.layers:
            src = layer(
                src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=is_causal
            )
        return src if self.norm is None else self.norm(src)


class TransformerDecoder(Module):
    """Copies of one layer in a row, and then `norm`. It takes the masks that the layer takes."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        self.layers = ModuleList(copy.deepcopy(decoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(self, tgt: Tensor, memory: Tensor, *masks: Mask, **named: Any) -> Tensor:
        for layer in self.layers:
            tgt = layer(tgt, memory, *masks, **named)
        return tgt if self.norm is None else self.norm(tgt)


class Transformer(Module):
    """An encoder and a decoder. Embeddings, positions and the output layer are left to you."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Function = "relu",
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        **options: Any,
    ) -> None:
        def stack(kind: Any, layer_kind: Any, count: int) -> Module:
            settings = (dropout, activation, layer_norm_eps, batch_first, norm_first, bias)
            layer = layer_kind(d_model, nhead, dim_feedforward, *settings, **options)
            return kind(layer, count, LayerNorm(d_model, layer_norm_eps, bias=bias, **options))

        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        self.encoder, self.decoder = custom_encoder, custom_decoder
        if custom_encoder is None:
            self.encoder = stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            self.decoder = stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Tensor:
        """The mask that hides later positions: -inf above the diagonal, and 0 elsewhere."""
        return causal_mask(sz, sz, device=device, dtype=dtype)
