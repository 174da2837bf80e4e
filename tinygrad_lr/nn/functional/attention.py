"""Attention: each query takes a mean of the values, weighted by how well it matches their keys."""

import math

from ...core.tensor import Tensor
from ...ops.creation import arange
from .basic import dropout


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Tensor:
    """softmax(query @ key.mT / sqrt(width) + mask) @ value

    A boolean `attn_mask` is true where a query may look, and any other is added to the scores.
    `is_causal` hides the keys after each query. A query that sees no key gives zeros.
    """
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    mask = attn_mask
    if mask is not None and mask.dtype.kind == "b":
        mask = scores.new_zeros(()).where(mask, -math.inf)
    elif mask is not None and mask.dtype.kind != "f":
        raise TypeError(f"attn_mask must be boolean or floating, not {mask.dtype}: use .bool()")
    if is_causal:
        queries, keys = (arange(n, device=scores.device) for n in scores.shape[-2:])
        mask = scores.new_zeros(()) if mask is None else mask
        mask = mask.where(keys <= queries[:, None], -math.inf)
    if mask is None or attn_mask is None:
        return _mix(scores if mask is None else scores + mask, value, dropout_p)
    blind = (mask == -math.inf).all(-1, keepdim=True)  # their softmax would be 0 / 0
    return _mix(scores + mask.masked_fill(blind, 0), value, dropout_p).masked_fill(blind, 0)


def _mix(scores: Tensor, value: Tensor, dropout_p: float) -> Tensor:
    return dropout(scores.softmax(-1), dropout_p) @ value
