"""Allocates a pod's DRA devices together with its NUMA zones. It runs last, so a node that it passes is feasible."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
from msgspec.structs import replace

from moorage._compat import keep_old_members
from moorage.dra.candidates import Part
from moorage.dra.cel import SelectorError
from moorage.dra.results import allocation_of
from moorage.dra.search import OutOfBudgetError, SearchBudget
from moorage.model.claims import Claim, DeviceAllocation
from moorage.model.placements import Placement, Refusal
from moorage.model.pods import Pod
from moorage.model.quantities import Resources
from moorage.scheduling._alignment import locality
from moorage.scheduling._alignment.fit_cache import Choice, FitCache, FitSummary
from moorage.scheduling._alignment.joint import Fitted, JointSearch
from moorage.scheduling._alignment.slots import slots_in_devices, slots_in_zones
from moorage.scheduling._cluster.claims import Draft, User, made_stem
from moorage.scheduling._cluster.device_requests import DeviceRequests, check_claims, device_requests_of, extended_claim
from moorage.scheduling._cluster.events import DevicesChanged, DevicesFreed, NodeChanged, PodRemoved
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._cluster.tables import Numbers, Rows
from moorage.scheduling._framework.allocation_hint import AllocationHint
from moorage.scheduling._framework.plugin import TOP_SCORE, UNLIMITED, CostlyPlugin
from moorage.scheduling._quota.devices import within
from moorage.scheduling._quota.quotas import Quotas
from moorage.scheduling._results import CLASSES, Unplaced, claim_topic

QUICK_LOOKS = 1024
"""The budget of the quick search that every node gets, in looks: checks of one device for one request.

Nodes that need more are searched only if no other fits, on a budget that all pods share.
"""
MOST_LOOKS = 300_000
"""The size of that shared budget."""

OUT_OF_BUDGET = Refusal("the device search ran out of budget", "it will be tried again", unsure=True)
ALLOCATED_ELSEWHERE = "a claim is allocated elsewhere"

_STRAY = "a device lies outside the pod's zones, or its zone is unknown"


@keep_old_members
class Devices(CostlyPlugin):
    name = "devices"
    events = (NodeChanged, PodRemoved, DevicesFreed, DevicesChanged)
    weight = 3
    by_node_class = True
    quotas: Quotas | None = None

    @cached_property
    def _fits(self) -> FitCache:
        return FitCache(self.ledger.claims.inventory, lambda pod, node: self.fit(pod, node, SearchBudget(QUICK_LOOKS)))

    def pre_filter(self, pod: Pod) -> Unplaced | None:
        return check_claims(pod, self.ledger.claims)

    def key(self, pod: Pod) -> Hashable | None:
        if (requests := device_requests_of(pod, self.ledger.claims)) is None:
            return None
        shape, headroom = requests.shape(self.ledger.claims.inventory), self._headroom(pod, requests)
        return shape, pod.numa, tuple(pod.requests.items()), self.is_heavy(pod), *headroom.items()

    def awaits(self, pod: Pod) -> Iterator[str]:
        yield from (claim_topic(f"{pod.ref.namespace}/{each.claim}") for each in pod.claims)
        if pod.claims or pod.extended:
            yield CLASSES

    def looks_per_node(self, pod: Pod) -> int:
        """The estimated cost of a search on an average node. It ignores caches, so that replay gets the same."""
        requests, inventory = device_requests_of(pod, self.ledger.claims), self.ledger.claims.inventory
        devices = inventory.local_units // max(len(self.ledger.nodes), 1) + 1 + inventory.roaming_units
        return requests.looks_per_device(inventory) * devices if requests else 0

    def is_heavy(self, pod: Pod) -> bool:
        """Whether even a quick search of every node would keep other pods waiting. Such a pod takes the first fit."""
        looks = self.looks_per_node(pod) if pod.claims or pod.extended else 0
        return looks > QUICK_LOOKS and looks * len(self.ledger.nodes) > MOST_LOOKS // 4

    def mark(self, pod: Pod, rows: Rows) -> Numbers:
        return np.full(len(rows), self.mark_for(OUT_OF_BUDGET)) if self.is_heavy(pod) else super().mark(pod, rows)

    def filter(self, pod: Pod, node: NodeInfo) -> Refusal | None:
        found = self.fit(pod, node, SearchBudget(QUICK_LOOKS))
        return found if isinstance(found, Refusal) else None

    def verdict(self, pod: Pod, node: NodeInfo) -> Refusal | int:
        requests = device_requests_of(pod, self.ledger.claims)
        assert requests is not None
        found = self._fits.summary(pod, requests, node, tuple(self._headroom(pod, requests).items()))
        return found if isinstance(found, Refusal) else _score(pod, node, found)

    def slots(self, pod: Pod, node: NodeInfo, leaving: Collection[str] | None) -> int:
        by_devices = UNLIMITED if self.is_heavy(pod) else slots_in_devices(pod, node, self.ledger.claims, leaving)
        return min(by_devices, slots_in_zones(pod, node, leaving))

    def ceiling(self, pod: Pod, node: NodeInfo) -> int:
        return (4 * TOP_SCORE + 2 * locality.ceiling(pod, node)) // 6

    def ceilings(self, pod: Pod, rows: Rows) -> Numbers:
        return (4 * TOP_SCORE + 2 * locality.ceilings(pod, self.ledger, rows)) // 6

    def on_allocate(self, pod: Pod, node: NodeInfo, placement: Placement) -> Placement:
        claims = self.ledger.claims
        if (requests := device_requests_of(pod, claims)) is None:
            return placement
        needed, limits = self._claims(pod, requests, node), tuple(self._headroom(pod, requests).items())
        unallocated = [str(claim.ref) for claim, given in needed if not given]
        choose = partial(self._choose, pod, node, unallocated, hint := self.lean(pod, node))
        found = choose() if hint else self._fits.choice(pod, requests, node, limits, choose)
        placement = locality.grant(pod, node, found.zones, placement)
        user, made = User(pod.ref, node.name, found.required), extended_claim(pod, requests, node, claims)
        chosen = iter(found.allocations)
        for claim, given in needed:
            key = str(claim.ref)
            earlier = claims.drafts[key].users if key in claims.drafts else ()
            allocation = given or next(chosen)
            claims.set_draft(
                key, Draft(claim, allocation, (*earlier, user), made[1] if made and made[0].ref == claim.ref else {})
            )
        return replace(placement, compromises=(*placement.compromises, _STRAY)) if found.stray else placement

    def on_undo(self, pod: Pod, placement: Placement) -> None:
        claims = self.ledger.claims
        keys = [f"{pod.ref.namespace}/{each.claim}" for each in pod.claims]
        if pod.extended:
            stem = f"{pod.ref.namespace}/{made_stem(pod.ref)}"
            keys += [key for key in claims.drafts if key.startswith(stem)]
        for key in keys:
            if (draft := claims.drafts.get(key)) and draft.users and draft.users[-1].pod == pod.ref:
                claims.set_draft(key, draft._replace(users=draft.users[:-1]) if draft.users[:-1] else None)

    def fit(
        self,
        pod: Pod,
        node: NodeInfo,
        budget: SearchBudget,
        companions: Sequence[Part] = (),
        hint: AllocationHint | None = None,
    ) -> Fitted | Refusal:
        """Searches for the pod's zones and devices on the node. `companions` are other claims to allocate anew."""
        claims = self.ledger.claims
        requests = device_requests_of(pod, claims)
        assert requests is not None
        needed = self._claims(pod, requests, node)
        for claim, given in needed:
            if given and not given.reaches(node.name, node.node.labels):
                return Refusal(
                    ALLOCATED_ELSEWHERE, f"claim {claim.ref} needs {', or '.join(map(str, given.node_terms))}"
                )
        unallocated = [claim for claim, given in needed if not given]
        results = [result for _, given in needed if given for result in given.results]

        def search(these: Sequence[Claim]) -> Fitted | Refusal:
            return JointSearch(pod, node, list(these), results, claims.inventory, budget, companions, hint).fit()

        try:
            if headroom := self._headroom(pod, requests):
                made = unallocated[len(requests.open) :]  # the pod's requests count for these already
                return within(headroom, requests.open, lambda own: search([*own, *made]), lambda found: found.solution)
            return search(unallocated)
        except SelectorError as error:
            return Refusal("a selector fails", str(error), fatal=True)
        except OutOfBudgetError:
            return OUT_OF_BUDGET

    def _choose(self, pod: Pod, node: NodeInfo, claims: Sequence[str], hint: AllocationHint | None) -> Choice:
        found = self.fit(pod, node, SearchBudget(MOST_LOOKS), (), hint)
        if hint and isinstance(found, Refusal):  # another order of devices may need a longer search
            found = self.fit(pod, node, SearchBudget(MOST_LOOKS))
        if isinstance(found, Refusal):
            raise ValueError(f"{node.name} cannot take the pod: {found.reason}: {found.detail}")
        allocations = tuple(allocation_of(key, found.solution, node.name) for key in claims)
        return Choice(found.zones, found.required, found.stray, allocations)

    def _headroom(self, pod: Pod, requests: DeviceRequests) -> Resources:
        return self.quotas.device_headroom(pod, requests.open) if self.quotas and self.quotas.objects else {}

    def _claims(
        self, pod: Pod, requests: DeviceRequests, node: NodeInfo
    ) -> list[tuple[Claim, DeviceAllocation | None]]:
        claims: list[tuple[Claim, DeviceAllocation | None]] = [
            *((claim, None) for claim in requests.open),
            *requests.allocated,
        ]
        if (made := extended_claim(pod, requests, node, self.ledger.claims)) and not made[0].allocation:
            claims.append((made[0], None))
        return claims


def _score(pod: Pod, node: NodeInfo, found: FitSummary) -> int:
    """Scores a fit: earlier options of a request count most, then the pod's zones, then devices that lie together."""
    preferred = TOP_SCORE // (1 + found.later_options)
    together = TOP_SCORE // found.scatter
    return (3 * preferred + together + 2 * locality.score(pod, node, found.zones)) // 6
