"""Tells from slots alone that a gang cannot start, and which domains are worth a trial."""

from collections.abc import Iterator

import numpy as np

from moorage.model.neighbours import PodTerm
from moorage.model.pods import Pod
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.pod_counts import Query, per_domain
from moorage.scheduling._cluster.tables import Numbers
from moorage.scheduling._framework.plugin import Mask
from moorage.scheduling._gangs.structure import JobStructure, SubGroup
from moorage.scheduling._results import NeededSlots
from moorage.scheduling.plugins.resources import Resources

_FIRST_NODES_TRIED = 64


def needed_slots(structure: JobStructure, spare: int) -> Iterator[tuple[Pod, NeededSlots]]:
    """Conditions for all but `spare` of the members to fit, each with the pod whose slots it counts.

    Each shape needs slots of its own. Members that request at least as much compete for them, whatever their shape.
    """
    for pod, alike in structure.shapes:
        if len(alike) > spare:
            terms = [term for term in pod.terms if not term.weight and _binds_all(term, alike, structure)]
            together = next((t.topology_key for t in terms if not t.repels and _confines(t, pod, structure)), "")
            apart = next((term.topology_key for term in terms if term.repels), "")
            shared = structure.shared_claims(alike[0])
            yield pod, NeededSlots(pod.ref.uid, len(alike) - spare, structure.ignored, shared, together, apart)
    others = tuple(plugin.name for plugin in structure.slots.plugins if plugin.name != Resources.name)
    for pod, alike in structure.shapes if len(structure.shapes) > 1 and Resources.name not in structure.ignored else ():
        count = sum(len(each.alike) for each in structure.shapes if _requests_no_less(each.pod, pod))
        if count > max(len(alike), spare):
            yield pod, NeededSlots(pod.ref.uid, count - spare, others)


def usable_slots(needed: NeededSlots, pod: Pod, slots: Numbers, ledger: Ledger) -> int:
    """How many of the slots, which are by row, the members could use at once under their rules about each other."""
    if needed.apart:
        domains = ledger.figures.domains(needed.apart)
        slots = np.where(domains > 0, np.minimum(slots, 1), slots)
    usable = int(slots.sum())
    if needed.together and not _has_placed_match(pod, ledger):
        usable = int(per_domain(ledger.figures.domains(needed.together), slots).max())
    if needed.apart:
        usable = min(usable, int(np.count_nonzero(per_domain(domains, slots))) + int(slots[domains == 0].sum()))
    return usable


def domains_for(
    group: SubGroup, structure: JobStructure, spare: int, within: Mask, *, with_victims: bool = False
) -> Iterator[Mask]:
    """The domains `within` a mask that have the slots for all but `spare` of a sub-group, best first, then by name.

    In free room the tightest is best. `with_victims` counts the slots of empty nodes, and the emptiest is best.
    For a sub-group that shares a claim, the domains are single nodes for its first member, emptiest first.
    """
    ledger, counter, uids = structure.ledger, structure.slots, {pod.ref.uid for pod in group.pods}
    count = counter.when_empty if with_victims else counter.free
    rows = (within & ledger.table.exists).nonzero()[0]
    rows = rows[ledger.by_name(rows).argsort()]
    if not group.topology_key:
        rows = rows[count(group.pods[0])[rows] > 0]
        rows = rows[np.argsort(-counter.free(group.pods[0])[rows], kind="stable")[:_FIRST_NODES_TRIED]]
        return (np.arange(len(within)) == row for row in rows.tolist())
    domains = ledger.figures.domains(group.topology_key) * within
    ids, first = np.unique(domains[rows], return_index=True)
    has_slots, free = ids > 0, np.zeros(len(ids), dtype=np.int64)
    for pod, alike in structure.shapes:
        if size := sum(each.ref.uid in uids for each in alike):
            has_slots &= per_domain(domains, count(pod, structure.ignored))[ids] >= size - spare
            free += per_domain(domains, counter.free(pod, structure.ignored))[ids]
    order = np.lexsort((first, -free if with_victims else free))
    return (domains == each for each in ids[order[has_slots[order]]].tolist())


def _binds_all(term: PodTerm, pods: list[Pod], structure: JobStructure) -> bool:
    """Whether each of the pods has the term, and is selected by it."""
    selected = structure.selected(term.pods)
    return all(pod.ref.uid in selected and term in pod.terms for pod in pods)


def _confines(term: PodTerm, pod: Pod, structure: JobStructure) -> bool:
    """Whether no sibling can open a second domain for the pod's affinity, by meeting it without being bound by it."""
    selected = structure.selected(term.pods)
    return all(each.terms == pod.terms for each in structure.pods if each.ref.uid in selected)


def _has_placed_match(pod: Pod, ledger: Ledger) -> bool:
    """Whether a placed pod meets the pod's affinity. There may then be several domains to join."""
    wanted = tuple(term.pods for term in pod.terms if not (term.weight or term.repels))
    return bool(ledger.pod_counts.per_node(Query(wanted, with_nominated=False)).any())


def _requests_no_less(pod: Pod, other: Pod) -> bool:
    return all(pod.requests.get(name, 0) >= amount for name, amount in other.requests.items())
