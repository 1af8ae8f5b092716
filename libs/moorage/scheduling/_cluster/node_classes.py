"""Node classes: the nodes that have and use the same amounts share one, so that a score for one holds for all."""

from collections.abc import Hashable
from functools import lru_cache

from moorage.scheduling._cluster.gpus import gpus_on
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo


def class_of(node: NodeInfo, ledger: Ledger) -> object:
    """A token that is the same only for nodes with equal resources, usage, GPUs and NUMA rules.

    A node with Reservations is in a class of its own. The ledger drops the token whenever the node changes.
    """
    if node.node_class is None:
        amounts = tuple(node.node.allocatable.items()), frozenset(node.used.items())
        traits = amounts, node.rules, gpus_on(node, ledger.claims.inventory)
        node.node_class = object() if node.name in ledger.reservations.on_node else _token(traits)
    return node.node_class


@lru_cache(maxsize=16_384)
def _token(traits: Hashable) -> object:
    return object()
