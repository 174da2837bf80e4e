"""Several attentions side by side, each on its own projection of the inputs."""

import math
from typing import Any

from ..core.tensor import Tensor
from ..ops.creation import full, zeros
from ..ops.joining import cat
from . import functional as F
from . import init
from .layers import Linear
from .module import Module, Parameter


def causal_mask(queries: int, keys: int, **options: Any) -> Tensor:
    """What to add to the scores so that no query sees a later key: -inf above the diagonal."""
    return full((queries, keys), -math.inf, **options).triu(1)


class MultiheadAttention(Module):
    """out_proj(cat(heads)), where head i is attention(query @ Q_i, key @ K_i, value @ V_i).

    Sequences are (length, batch, width), (batch, length, width) with `batch_first`, or
    (length, width). Keys and values may have widths of their own, `kdim` and `vdim`.
    `add_bias_kv` appends a trained key and value to each sequence, and `add_zero_attn` zeros.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        **options: Any,
    ) -> None:
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ValueError(f"embed_dim={embed_dim} must be a multiple of num_heads={num_heads}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.batch_first = F.basic.probability("dropout", dropout), batch_first

        def matrix(rows: int, columns: int) -> Parameter:
            return Parameter(init.xavier_uniform_(zeros(rows, columns, **options)))

        stacked = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = matrix(3 * embed_dim, embed_dim) if stacked else None
        if not stacked:
            self.q_proj_weight = matrix(embed_dim, embed_dim)
            self.k_proj_weight = matrix(embed_dim, self.kdim)
            self.v_proj_weight = matrix(embed_dim, self.vdim)
        self.in_proj_bias = Parameter(zeros(3 * embed_dim, **options)) if bias else None
        self.bias_k = self.bias_v = None
        if add_bias_kv:
            self.bias_k = Parameter(init.xavier_normal_(zeros(1, 1, embed_dim, **options)))
            self.bias_v = Parameter(init.xavier_normal_(zeros(1, 1, embed_dim, **options)))
        self.add_zero_attn = add_zero_attn
        self.out_proj = Linear(embed_dim, embed_dim, bias, **options)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result, and the weight that each query gave to each key.

        A boolean mask is true where a query may *not* look, and any other is added to the scores.
        `key_padding_mask` is (batch, keys). `attn_mask` is (queries, keys), or one such matrix for
        each head of each example. Where there is none, `is_causal` hides the later keys.
        """
        self._check(query, key, value)
        q, k, v = map(self._heads, self._projected(query, key, value))
        if is_causal and attn_mask is None:
            attn_mask = causal_mask(q.shape[2], k.shape[2], dtype=q.dtype, device=q.device)
        mask = _joint_mask(attn_mask, key_padding_mask, q, k.shape[2])
        if self.bias_k is not None or self.add_zero_attn:
            k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
            mask = mask if mask is None else F.pad(mask, (0, k.shape[2] - mask.shape[-1]))
        p, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            scores = (q * self.head_dim**-0.5) @ k.mT
            weights = F.dropout((scores if mask is None else scores + mask).softmax(-1), p)
            mixed = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if query.ndim == 3 else weights[0]
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, mask, p)
        joined = mixed.permute((0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3))
        return self.out_proj(joined.reshape(query.shape)), weights

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        widths = (self.embed_dim, self.kdim, self.vdim)
        batch = 0 if self.batch_first else 1
        fits = query.ndim == key.ndim in (2, 3) and key.shape[:-1] == value.shape[:-1]
        fits = fits and (query.ndim == 2 or query.shape[batch] == key.shape[batch])
        if not fits or (query.shape[-1], key.shape[-1], value.shape[-1]) != widths:
            layout = "batch, length" if self.batch_first else "length, batch"
            raise ValueError(
                f"with batch_first={self.batch_first}, query, key and value are ({layout}, width) "
                f"with widths {widths}, one batch size, and as many keys as values; but got "
                f"{query.shape}, {key.shape} and {value.shape}"
            )

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if weight is None:
            weights: tuple[Tensor, ...] = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        elif query is key is value:  # one large product is quicker than three
            return F.linear(query, weight, bias).chunk(3, -1)
        else:
            weights = weight.chunk(3)
        biases = (None,) * 3 if bias is None else bias.chunk(3)
        return tuple(map(F.linear, (query, key, value), weights, biases))

    def _heads(self, x: Tensor) -> Tensor:
        """A sequence as (batch, heads, length, head_dim)."""
        x = x if x.ndim == 3 else x.unsqueeze(0 if self.batch_first else 1)
        x = x.reshape(*x.shape[:2], self.num_heads, self.head_dim)
        return x.permute((0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3))

    def _extended(self, heads: Tensor, last: Tensor | None) -> Tensor:
        if last is not None:
            heads = cat([heads, self._heads(last).expand(len(heads), -1, -1, -1)], 2)
        return F.pad(heads, (0, 0, 0, 1)) if self.add_zero_attn else heads


def _joint_mask(mask: Tensor | None, padding: Tensor | None, q: Tensor, keys: int) -> Tensor | None:
    """Both masks as one, to add to scores of shape (batch, heads, queries, keys)."""
    batch, heads, queries, _ = q.shape
    if mask is not None:
        mask = _additive("attn_mask", mask, q, (queries, keys), (batch * heads, queries, keys))
        mask = mask if mask.ndim == 2 else mask.reshape(batch, heads, queries, keys)
    if padding is None:
        return mask
    padding = padding[None] if padding.ndim == 1 else padding
    padding = _additive("key_padding_mask", padding, q, (batch, keys)).reshape(batch, 1, 1, keys)
    return padding if mask is None else mask + padding


def _additive(name: str, mask: Tensor, like: Tensor, *shapes: tuple[int, ...]) -> Tensor:
    if mask.shape not in shapes:
        raise ValueError(
            f"{name} must have shape {' or '.join(map(str, shapes))}, not {mask.shape}: check "
            "batch_first, and that attn_mask and key_padding_mask are not swapped"
        )
    if mask.dtype.kind not in "bf":
        raise TypeError(f"{name} must be boolean or floating, not {mask.dtype}: use .bool()")
    if mask.dtype.kind == "b":
        return like.new_zeros(mask.shape).masked_fill(mask, -math.inf)
    return mask.to(like.dtype)
