"""Exercise 12. A transformer's attention.

Each position in a text has a query, a key and a value, of `width` numbers each.
It gathers the values of the positions whose keys match its query:

1. Position i gives position j a score: query[i] · key[j], divided by the square
   root of `width`.
2. It may not look ahead. Where `future` is true, the score must lead to a
   weight of 0.
3. Softmax turns the scores that position i gave into weights.
4. Its result is the sum of the values, with those weights.

These are tensors of the shape (batch, positions, width), so you need no rule:
the engine chains the ones that you wrote before. You will want `@`, `.mT`,
`.masked_fill(where, value)` and `.softmax(dim)`.
"""

import math

from checks.attention import check_attention

import tinygrad_lr as tl


def attention(query, key, value):
    batch, positions, width = query.shape
    future = tl.ones(positions, positions).triu(1) == 1  # future[i, j] is whether j > i
    raise NotImplementedError("return what each position gathers, as (batch, positions, width)")


check_attention(attention)
