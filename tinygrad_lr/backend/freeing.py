"""Python frees a chain of objects by recursion. In a browser, a thousand overflow the stack."""

from collections import deque
from typing import Any


def free_in_a_loop(kind: Any, link: str) -> None:
    """Make the objects of a class let go of their attribute `link` one after another."""
    waiting: deque[Any] = deque()

    def let_go(dying: Any) -> None:
        waiting.append(getattr(dying, link, None))
        setattr(dying, link, None)
        if len(waiting) == 1:  # or else a call further up is in this loop already
            while waiting:
                waiting[0] = None  # frees the next objects, whose own links join the queue
                waiting.popleft()

    kind.__del__ = let_go
