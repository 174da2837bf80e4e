"""Exercise 7. The backward loop itself.

You have written rules. Now write the loop that calls them, on the engine's real
graph.

`nodes` has one node for each value, in the order in which they were computed,
so the loss is last. A node has an edge to each of its inputs, and this is how a
gradient crosses one:

    for parent, rule, saved in node.edges:
        share = rule.function(gradient_of_node, *saved)

Three things to decide: the gradient to start from, the order of the nodes, and
what to do with each share.
"""

from checks.by_hand import check_backward


def backward(nodes):
    grads = dict.fromkeys(nodes, 0.0)
    grads[nodes[-1]] = 1.0
    for node in reversed(nodes):
        for parent, rule, saved in node.edges:
            grads[parent] += rule.function(grads[node], *saved)
    return grads


check_backward(backward)
