"""Whether evictions would take from a nominated pod the neighbours that its affinity or its spread needs."""

from collections.abc import Callable, Collection

from moorage.model.pods import Pod
from moorage.model.selectors import selects
from moorage.scheduling._cluster.nodes import Kin
from moorage.scheduling._framework.plugin import ClusterPlugin
from moorage.scheduling._handle import Handle


def strands_nominee(handle: Handle, running: list[Pod], uids: Collection[str], outranks: Callable[[Pod], bool]) -> bool:
    """`running` are those of the victims, `uids`, that would be evicted. Nominees that are outranked do not count."""
    for alike in handle.ledger.nominee_rules.alike() if running else ():
        counted = [pod.ref.uid for pod in running if _counts_on(handle, alike[0], pod)]
        nominees = (each for each in alike if each.ref.uid not in uids and not outranks(each))
        if counted and any(_holds(handle, each, ()) and not _holds(handle, each, counted) for each in nominees):
            return True
    return False


def _counts_on(handle: Handle, nominee: Pod, other: Pod) -> bool:
    wanted = (term.pods for term in nominee.terms if not (term.weight or term.repels))
    spread = (each.selector for each in nominee.constraints.spreads if each.required and each.selector is not None)
    return any(handle.ledger.pod_counts.includes(each, Kin.of(other)) for each in wanted) or (
        other.ref.namespace == nominee.ref.namespace and any(selects(each, other.labels) for each in spread)
    )


def _holds(handle: Handle, nominee: Pod, without: Collection[str]) -> bool:
    """Whether the nominee's rules about other pods hold on its node, once its own victims and these pods have gone."""
    ledger, nomination = handle.ledger, handle.nominator.of(nominee.ref.uid)
    if (info := ledger.pods.get(nominee.ref.uid)) is None or not (node := ledger.nodes[info.node]).exists:
        return False
    with handle.placer.statement() as trial:
        for uid in sorted(
            {nominee.ref.uid, *without, *(nomination.awaited if nomination else ())} & ledger.pods.keys()
        ):
            trial.evict(uid)
        rules = (each for each in handle.placer.plugins if isinstance(each, ClusterPlugin))
        return not any(each.key(nominee) is not None and each.filter(nominee, node) for each in rules)
