"""The nominated pods whose place depends on more than their room: on where other pods are, or on a shared claim."""

from collections.abc import Hashable, Iterator

from moorage.model.pods import Pod


def shared_claims(pod: Pod) -> list[str]:
    """The keys of the pod's ResourceClaims that other pods can name too."""
    return [f"{pod.ref.namespace}/{each.claim}" for each in pod.claims if not each.generated]


def has_rules(pod: Pod) -> bool:
    return pod.has_inter_pod_constraints or bool(shared_claims(pod))


class NomineeRules:
    def __init__(self) -> None:
        self.by_claim: dict[str, dict[str, Pod]] = {}
        """For each claim that can be shared, the nominated pods that name it, by uid."""
        self._by_rules: dict[Hashable, dict[str, Pod]] = {}
        self._pods: dict[str, Pod] = {}

    def __bool__(self) -> bool:
        return bool(self._pods)

    def alike(self) -> Iterator[list[Pod]]:
        """The pods with required affinity or spread, in groups that have the same rules and priority."""
        return (list(each.values()) for each in self._by_rules.values())

    def add(self, pod: Pod) -> None:
        self.discard(uid := pod.ref.uid)
        if has_rules(pod):
            self._pods[uid] = pod
            for key in shared_claims(pod):
                self.by_claim.setdefault(key, {})[uid] = pod
            if pod.has_inter_pod_constraints:
                self._by_rules.setdefault(_rules(pod), {})[uid] = pod

    def discard(self, uid: str) -> None:
        if pod := self._pods.pop(uid, None):
            for key in set(shared_claims(pod)):
                del self.by_claim[key][uid]
                if not self.by_claim[key]:
                    del self.by_claim[key]
            if pod.has_inter_pod_constraints:
                rules = _rules(pod)
                del self._by_rules[rules][uid]
                if not self._by_rules[rules]:
                    del self._by_rules[rules]


def _rules(pod: Pod) -> Hashable:
    return pod.ref.namespace, pod.priority, pod.terms, pod.constraints
