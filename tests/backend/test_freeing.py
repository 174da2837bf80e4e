import weakref

from tinygrad_lr.backend.freeing import free_in_a_loop


def test_a_chain_is_freed_link_by_link_as_far_as_what_is_still_held():
    freed = []

    class Link:
        def __init__(self, number, rest):
            self.edges = {"rest": rest, "marker": set()}  # recursion would free the rest first
            weakref.finalize(self.edges["marker"], freed.append, number)

    free_in_a_loop(Link, "edges")
    chain = kept = Link(0, None)
    for number in range(1, 5001):
        chain = Link(number, chain)
    del chain
    assert freed == list(range(5000, 0, -1)) and kept.edges is not None
