"""What a compiled function did when it last ran eagerly, so that its other calls can be counted."""

import functools
from typing import Any

from ...backend import trees
from ...core.tensor import Tensor
from .objective import Objective


class Habit:
    """The backward passes that one call took, and where among its results their losses were."""

    def __init__(self, taken: list[tuple[Objective, Tensor]], result: Any) -> None:
        tensors = _tensors(result)
        places = {id(x._array): i for i, x in enumerate(tensors)}
        self.passes = [(objective, places.get(id(loss._array))) for objective, loss in taken]
        self.trains = bool(taken) or any(x.requires_grad for x in tensors)

    def losses(self, result: Any) -> list[tuple[Objective, Tensor | None]]:
        """The passes behind the result of a compiled call, each with its loss if that is there."""
        tensors: dict[int | None, Tensor] = dict(enumerate(_tensors(result)))
        return [(objective, tensors.get(place)) for objective, place in self.passes]


class OneThread:
    """Keeps NumPy's matrix products on one core, for the eager steps among compiled ones.

    Its threads spin for a tenth of a second after each product, which stalls the compiled steps'.
    """

    def __init__(self) -> None:
        self.limit: Any = None

    def hold(self) -> None:
        """From now on."""
        self.limit = self.limit or _libraries().limit(limits=1, user_api="blas")

    def release(self) -> None:
        """No longer."""
        if self.limit:
            self.limit.restore_original_limits()
            self.limit = None


@functools.cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _tensors(result: Any) -> list[Tensor]:
    return [x for x in trees.leaves(result) if isinstance(x, Tensor)]
