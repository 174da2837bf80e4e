"""Arrays, tensors or anything else inside nested tuples, lists and dicts."""

from collections.abc import Callable, Iterable
from typing import Any

BRANCHES = (tuple, list, dict)  # and their subclasses. Anything else is a leaf.


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`function` on each leaf. Where one of `others` ends early, its leaf serves all below."""
    if not isinstance(tree, BRANCHES):
        return function(tree, *others)
    nested = [other for other in others if isinstance(other, BRANCHES)]
    if any(len(other) != len(tree) for other in nested):
        raise ValueError(f"expected {len(tree)} entries, one each, not {[len(o) for o in nested]}")

    def branch(key: Any) -> Any:
        parts = [other[key] if isinstance(other, BRANCHES) else other for other in others]
        return tree_map(function, tree[key], *parts)

    if isinstance(tree, dict):
        return {key: branch(key) for key in tree}
    items = [branch(i) for i in range(len(tree))]
    return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)


def leaves(tree: Any) -> list[Any]:
    """The leaves, in order."""
    if not isinstance(tree, BRANCHES):
        return [tree]
    return [x for item in (tree.values() if isinstance(tree, dict) else tree) for x in leaves(item)]


def rebuild(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """The structure of `tree` around other leaves."""
    remaining = iter(new_leaves)
    return tree_map(lambda _: next(remaining), tree)
