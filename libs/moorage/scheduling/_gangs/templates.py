"""Finds the members of a large job that no plugin tells apart, so that each plugin is asked about only one of them."""

from collections.abc import Sequence

from msgspec.structs import replace

from moorage.model.pods import Pod
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import Kin
from moorage.scheduling._cluster.reservations import ignores_reservations
from moorage.scheduling._framework.plugin import Plugin, is_built_in
from moorage.scheduling._limits import LARGE_GANG
from moorage.scheduling._quota.membership import QUEUE_LABELS


def representatives(pods: Sequence[Pod], ledger: Ledger, plugins: Sequence[Plugin]) -> list[Pod]:
    """For each pod, itself or an earlier one from the same template."""
    if len(pods) <= LARGE_GANG or not all(map(is_built_in, plugins)):
        return list(pods)
    found: list[Pod] = []
    latest: dict[str, Pod] = {}
    for pod in pods:
        task = pod.gang.task if pod.gang else ""
        if _has_objects_of_its_own(pod, ledger):
            found.append(pod)
        else:
            if task not in latest or not _are_alike(latest[task], pod, ledger):
                latest[task] = pod
            found.append(latest[task])
    return found


def _has_objects_of_its_own(pod: Pod, ledger: Ledger) -> bool:
    if pod.claims or pod.volumes or pod.ref.uid in ledger.held_back.nodes_of:
        return True
    return bool(pod.extended and ledger.claims.stored and ledger.claims.made_for(pod.ref))


def _are_alike(one: Pod, other: Pod, ledger: Ledger) -> bool:
    renamed = replace(
        other,
        ref=one.ref,
        version=one.version,
        created=one.created,
        labels=one.labels,
        condition=one.condition,
        rank=one.rank,
    )
    if renamed != one or other.ref.namespace != one.ref.namespace:
        return False
    if ledger.reservations.owned_by(one).digest != ledger.reservations.owned_by(other).digest:
        return False
    if other.labels == one.labels:
        return True
    if (
        one.has_inter_pod_constraints
        or ledger.nominee_rules
        or ignores_reservations(one) != ignores_reservations(other)
    ):
        return False
    counts = ledger.pod_counts
    if counts.terms and set(counts.terms_about(Kin.of(one))) != set(counts.terms_about(Kin.of(other))):
        return False
    return all(one.labels.get(key) == other.labels.get(key) for key in QUEUE_LABELS)
