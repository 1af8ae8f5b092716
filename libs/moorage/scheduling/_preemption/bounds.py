"""A lower bound on the victims that each node needs, so that a search can stop at a choice that no node can beat."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from moorage.model.pods import Pod
from moorage.model.quantities import LARGEST
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, Rows


def fewest_running_victims(pod: Pod, ledger: Ledger, rows: Rows, leaving: Iterable[str]) -> Numbers:
    """For each of the rows, the fewest running pods of lower priority whose requests would make room for the pod's.

    `leaving` are the uids of the pods whose room costs nothing, besides the terminating ones.
    """
    figures, fewest = ledger.usage_figures, np.zeros(len(rows), dtype=np.int64)
    infos = [each for each in map(ledger.pods.get, leaving) if each and not each.kin.terminating]
    homes = np.array([ledger.nodes[each.node].row for each in infos], dtype=np.intp)
    for resource, amount in pod.requests.items():
        if not ledger.claims.inventory.class_for(resource):
            left = figures.of(("left", resource), partial(_left, resource)).copy()
            np.add.at(left, homes, np.array([each.requests.get(resource, 0) for each in infos], dtype=np.int64))
            largest = figures.of(("largest", resource, pod.priority), partial(_largest, resource, pod.priority))
            fewest = np.maximum(fewest, -((left[rows] - amount) // np.maximum(largest[rows], 1)))
    return fewest


def _left(resource: str, node: NodeInfo) -> int:
    """What the node has free once its terminating pods have gone. A nominated pod can make that negative."""
    staying = sum([each.requests.get(resource, 0) for each in node.pods.values() if not each.kin.terminating])
    return max(node.node.allocatable.get(resource, 0) - staying, -LARGEST)


def _largest(resource: str, below: int, node: NodeInfo) -> int:
    return max([each.requests.get(resource, 0) for each in node.pods.values() if each.priority < below], default=0)
