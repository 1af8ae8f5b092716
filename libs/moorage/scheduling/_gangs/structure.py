"""What a search needs to know about a job's pods: which are interchangeable, and which are tied to each other."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from moorage.model.neighbours import PodSelection, PodTerm
from moorage.model.pods import Pod
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.nodes import Kin
from moorage.scheduling._gangs.job import PluginKeys
from moorage.scheduling._placement.slots import SlotCounter

_MOST_SHAPES = 8


class Shape(NamedTuple):
    """Members that need the same of a node, as far as slots can tell."""

    pod: Pod
    """The first of them, without the claims that it shares."""
    alike: list[Pod]


class SubGroup(NamedTuple):
    """Members that are tied to each other, and so are given one domain before any of them is placed."""

    topology_key: str
    """The label of their required affinity. Empty if they share a claim, which follows the first member's node."""
    pods: list[Pod]
    children: "list[SubGroup]"
    """The sub-groups within it, largest first. No pod is in two of them."""


class JobStructure:
    """It lasts for one attempt, and works out each answer when it is first needed."""

    def __init__(self, pods: list[Pod], ledger: Ledger, slots: SlotCounter, keys: PluginKeys | None = None) -> None:
        self._known_keys = {} if keys is None else keys
        self.pods, self.ledger, self.slots = pods, ledger, slots
        self._selected: dict[PodSelection, set[str]] = {}

    # Shapes, for counting slots

    @cached_property
    def ignored(self) -> tuple[str, ...]:
        """The plugins that tell too many of the members apart, such as by their own volumes, to be asked for slots."""
        columns = zip(self.slots.plugins, zip(*self._keys, strict=True), strict=True)
        return tuple(plugin.name for plugin, keys in columns if len(set(keys)) > _MOST_SHAPES)

    @cached_property
    def shapes(self) -> list[Shape]:
        """The most common shapes, by their number of members."""
        alike: dict[int, list[Pod]] = {}
        for pod in self.pods:
            alike.setdefault(self.shape_numbers[pod.ref.uid], []).append(pod)
        common = sorted(alike.values(), key=len, reverse=True)[:_MOST_SHAPES]
        return [Shape(without_claims(pods[0], self.shared_claims(pods[0])), pods) for pods in common]

    @cached_property
    def shape_numbers(self) -> dict[str, int]:
        """By uid, a number that is equal for members of one shape."""
        asked = [at for at, plugin in enumerate(self.slots.plugins) if plugin.name not in self.ignored]
        numbers: dict[Hashable, int] = {}
        return {
            pod.ref.uid: numbers.setdefault(tuple([keys[at] for at in asked]) if self.ignored else keys, len(numbers))
            for pod, keys in zip(self.pods, self._keys, strict=True)
        }

    def shared_claims(self, pod: Pod) -> tuple[str, ...]:
        return tuple(each.claim for each in pod.claims if self._users["claim", pod.ref.namespace, each.claim] > 1)

    @cached_property
    def _keys(self) -> list[tuple[Hashable, ...]]:
        known = self._known_keys
        for pod in (without_claims(pod, self.shared_claims(pod)) for pod in self.pods if pod.ref.uid not in known):
            known[pod.ref.uid] = tuple([plugin.key(pod) for plugin in self.slots.plugins])
        return [known[pod.ref.uid] for pod in self.pods]

    # Roles, for trying only one of several equal members

    @cached_property
    def roles(self) -> dict[str, int]:
        """By uid, a number that is equal for members that could trade places in any placement of the job."""
        numbers: dict[Hashable, int] = {}
        return {
            pod.ref.uid: numbers.setdefault((keys, self._role(pod)), len(numbers))
            for pod, keys in zip(self.pods, self._keys, strict=True)
        }

    def depends_on_siblings(self, pod: Pod) -> bool:
        """Whether the pod's siblings affect it, or it them, other than by the room that they take."""
        return pod.has_inter_pod_constraints or pod.ref.uid in self._selected_by or any(self._shared(pod))

    def _role(self, pod: Pod) -> Hashable:
        counts = self.ledger.pod_counts
        by_others = frozenset(counts.terms_about(Kin.of(pod))) if counts.terms else None
        rules = pod.terms, pod.constraints.spreads, self._selected_by.get(pod.ref.uid), by_others
        return rules, tuple(self._shared(pod)), pod.gang_name, pod.gang and pod.gang.task, pod.preemptible

    @cached_property
    def _selected_by(self) -> dict[str, tuple[int, ...]]:
        """By uid, the numbers of the members' required rules that select the pod."""
        rules: dict[PodSelection, None] = {}
        for pod in self.pods:
            rules.update((term.pods, None) for term in pod.terms if not term.weight)
            spreads = (each for each in pod.constraints.spreads if each.required)
            rules.update((PodSelection(each.selector, (pod.ref.namespace,)), None) for each in spreads)
        found: dict[str, tuple[int, ...]] = {}
        for number, selection in enumerate(rules):
            found.update((uid, (*found.get(uid, ()), number)) for uid in self.selected(selection))
        return found

    # Ties

    def selected(self, selection: PodSelection) -> set[str]:
        """The uids of the members that a rule selects."""
        if selection not in self._selected:
            exact = (each for each in selection.selector or () if each.operator == "In" and len(each.values) == 1)
            likely = min((self._labelled.get((each.key, each.values[0]), []) for each in exact), key=len, default=None)
            labels_of = self.ledger.pod_counts.namespaces
            self._selected[selection] = {
                pod.ref.uid
                for pod in (self.pods if likely is None else likely)
                if selection.includes(pod.ref.namespace, pod.selectable, labels_of.get(pod.ref.namespace, {}))
            }
        return self._selected[selection]

    @cached_property
    def sub_groups(self) -> list[SubGroup]:
        """The outermost sub-groups, largest first. One that only overlaps a larger one is left out."""
        roots: list[SubGroup] = []
        innermost: dict[str, SubGroup] = {}
        order = {pod.ref.uid: at for at, pod in enumerate(self.pods)}
        for key, uids in sorted(
            self._ties(), key=lambda tie: (-len(tie[1]), not tie[0], min(map(order.__getitem__, tie[1])))
        ):
            parent, *others = (innermost.get(uid) for uid in uids)
            if all(each is parent for each in others):
                group = SubGroup(key, [self.pods[at] for at in sorted(map(order.__getitem__, uids))], [])
                (parent.children if parent else roots).append(group)
                innermost.update(dict.fromkeys(uids, group))
        return roots

    def _ties(self) -> Iterator[tuple[str, set[str]]]:
        """Each topology key with each set of members that affinities by that key connect, and the same for claims."""
        by_term: dict[PodTerm, set[str]] = {}
        by_claim: dict[Hashable, set[str]] = {}
        for pod in self.pods:
            for term in (each for each in pod.terms if not (each.weight or each.repels) and self.selected(each.pods)):
                by_term.setdefault(term, set()).add(pod.ref.uid)
            for claim in self._shared(pod):
                by_claim.setdefault(claim, set()).add(pod.ref.uid)
        by_key: dict[str, list[set[str]]] = {"": list(by_claim.values())}
        for term, uids in by_term.items():
            by_key.setdefault(term.topology_key, []).append(uids | self.selected(term.pods))
        return ((key, uids) for key, sets in sorted(by_key.items()) for uids in _connected(sets) if len(uids) > 1)

    def _shared(self, pod: Pod) -> Iterator[tuple[str, str, str]]:
        return (each for each in _claims_of(pod) if self._users[each] > 1)

    @cached_property
    def _users(self) -> Counter[tuple[str, str, str]]:
        return Counter(claim for pod in self.pods if pod.claims or pod.volumes for claim in _claims_of(pod))

    @cached_property
    def _labelled(self) -> dict[tuple[str, str], list[Pod]]:
        pods: dict[tuple[str, str], list[Pod]] = {}
        for pod in self.pods:
            for label in pod.selectable.items():
                pods.setdefault(label, []).append(pod)
        return pods


def without_claims(pod: Pod, names: tuple[str, ...]) -> Pod:
    return replace(pod, claims=tuple(each for each in pod.claims if each.claim not in names)) if names else pod


def _claims_of(pod: Pod) -> Iterable[tuple[str, str, str]]:
    devices = [("claim", pod.ref.namespace, each.claim) for each in pod.claims]
    return dict.fromkeys(devices + [("volume", pod.ref.namespace, each.claim) for each in pod.volumes])


def _connected(sets: list[set[str]]) -> list[set[str]]:
    """The sets, with those that overlap merged."""
    merged: list[set[str]] = []
    for each in sets:
        touching = [other for other in merged if not other.isdisjoint(each)]
        merged = [other for other in merged if other.isdisjoint(each)] + [each.union(*touching)]
    return merged
