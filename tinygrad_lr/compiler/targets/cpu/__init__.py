"""The CPU target. `products` plans the products, `cuts` and `groups` divide kernels into parts, and
`tasks` makes jobs of them for `threads`. `loops` and `tiles` write the kernels' code, `entry` the
function that runs them all, and `machine_code` compiles it.
"""

from .runtime import build
