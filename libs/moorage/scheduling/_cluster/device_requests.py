"""The devices that a pod requests: through its claims, and through extended resources that a DeviceClass serves."""

import hashlib
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, cast

import msgspec
from msgspec.structs import replace

from moorage.dra._extended import DeviceRequest, device_requests
from moorage.dra.cel import looks_for
from moorage.dra.inventory import Inventory
from moorage.dra.likeness import Viewpoint
from moorage.model.claims import MOST_USERS, Claim, ClaimRef, ClaimSpec, DeviceAllocation, Option
from moorage.model.placements import PendingReason
from moorage.model.pods import ExtendedRequest, Pod, PodClaim
from moorage.scheduling._cluster.claims import ClaimCache, made_stem
from moorage.scheduling._cluster.nodes import NodeInfo
from moorage.scheduling._results import CLASSES, Unplaced, claim_topic


class Traits(NamedTuple):
    """What caches and budgets ask of a pod's device requests many times."""

    shape: bytes
    viewpoint: Viewpoint
    looks_per_device: int


class DeviceRequests(NamedTuple):
    """One pod's requests for devices."""

    open: tuple[Claim, ...]
    """The claims that have yet to be allocated."""
    allocated: tuple[tuple[Claim, DeviceAllocation], ...]
    extended: tuple[tuple[ExtendedRequest, str], ...]
    """The extended resources that DRA can serve, each with the name of its DeviceClass."""

    def selectors(self, inventory: Inventory) -> Iterator[tuple[str, ...]]:
        options = [option for claim in self.open for request in claim.spec.requests for option in request]
        yield from (inventory.classes[option.device_class].selectors + option.selectors for option in options)
        yield from (inventory.classes[name].selectors for _, name in self.extended)

    def looks_per_device(self, inventory: Inventory) -> int:
        """The search's cost for each device, in the looks of `SearchBudget`, if it never backtracks.

        The device is matched to each option, and checked again for every later request.
        """
        return self.traits(inventory).looks_per_device

    def shape(self, inventory: Inventory) -> bytes:
        """An encoding that is equal for requests that the same devices would meet. It is part of a pod's signature."""
        return self.traits(inventory).shape

    def traits(self, inventory: Inventory) -> Traits:
        if (last := inventory.last_traits) is None or last[0] is not self:
            specs, given = [claim.spec for claim in self.open], [allocation for _, allocation in self.allocated]
            options = tuple(self.selectors(inventory))
            attributes = tuple([each.attribute for spec in specs for each in spec.constraints])
            requests = sum([len(spec.requests) for spec in specs]) + len(self.extended)
            looks = _looks_for(options) + len(options) * (requests + 1) // 2
            shape = msgspec.json.encode((specs, given, self.extended, options))
            inventory.last_traits = last = self, Traits(shape, Viewpoint(options, attributes), looks)
        return cast("Traits", last[1])


@lru_cache(maxsize=256)
def _looks_for(options: tuple[tuple[str, ...], ...]) -> int:
    return sum(map(looks_for, {each for option in options for each in option}))


def device_requests_of(pod: Pod, claims: ClaimCache) -> DeviceRequests | None:
    """The pod's device requests, or None. Claims that are missing or lack a usable class are left out."""
    if not (pod.claims or (pod.extended and (claims.inventory.classes or claims.made_for(pod.ref)))):
        return None
    if (last := claims.last_requests) is None or last[0] is not pod:
        claims.last_requests = last = pod, _collect_requests(pod, claims)
    return cast("DeviceRequests | None", last[1])


def _collect_requests(pod: Pod, claims: ClaimCache) -> DeviceRequests | None:
    keys = dict.fromkeys(f"{pod.ref.namespace}/{each.claim}" for each in pod.claims)
    keys |= dict.fromkeys(key for key in (claims.made_for(pod.ref) if pod.extended else ()) if claims.allocation(key))
    stored = [(claims.stored[key], claims.allocation(key)) for key in keys if key in claims.stored]
    requests = DeviceRequests(
        tuple(claim for claim, given in stored if not given and not _lacking_class(claim, claims.inventory)),
        tuple((claim, given) for claim, given in stored if given),
        tuple((each, name) for each in pod.extended if (name := claims.inventory.class_for(each.resource))),
    )
    return requests if any(requests) else None


def maps_several_requests(node: NodeInfo) -> bool:
    """Whether a container there can use several requests for one resource, which Kubernetes allows from 1.35.

    A kubelet that declares features is at least that new, and no API server is older than its kubelets.
    """
    return bool(node.node.declared_features)


def _extended_requests(requests: DeviceRequests, node: NodeInfo) -> dict[str, tuple[DeviceRequest, str]]:
    """By name, each request and its class, for the extended resources that no device plugin serves on this node."""
    by_dra = {
        at: each for at, (each, _) in enumerate(requests.extended) if not node.node.allocatable.get(each.resource)
    }
    merged = device_requests(by_dra, several_per_container=maps_several_requests(node)) if by_dra else {}
    return {f"request-{at}": (request, requests.extended[at][1]) for at, request in merged.items()}


def reused_requests(requests: DeviceRequests, node: NodeInfo) -> dict[str, tuple[ExtendedRequest, ...]]:
    """By request of `extended_claim`, the init containers that also use its devices."""
    by_name = _extended_requests(requests, node)
    return {name: tuple(each.containers[1:]) for name, (each, _) in by_name.items() if each.containers[1:]}


def extended_claim(
    pod: Pod, requests: DeviceRequests, node: NodeInfo, claims: ClaimCache
) -> tuple[Claim, dict[str, ExtendedRequest]] | None:
    """The claim to make for the pod's extended resources that no device plugin serves on this node.

    With it comes the extended resource that each of its requests stands for.
    """
    if not (requests.extended and (by_name := _extended_requests(requests, node))):
        return None
    options = (Option(name, of_class, count=each.devices) for name, (each, of_class) in by_name.items())
    spec, reused = ClaimSpec(tuple((option,) for option in options)), reused_requests(requests, node)
    # A pod's status is written only when the claim's name changes, so the name must change with the mappings too.
    digest = hashlib.blake2b(msgspec.json.encode((spec, reused) if reused else spec), digest_size=3).hexdigest()
    ref = ClaimRef(pod.ref.namespace, f"{made_stem(pod.ref)}-{digest}")
    claim = replace(claims.stored.get(str(ref)) or Claim(ref), spec=spec)
    return claim, {name: each.containers[0] for name, (each, _) in by_name.items()}


def check_claims(pod: Pod, claims: ClaimCache) -> Unplaced | None:
    """Why the pod's claims cannot be allocated yet, on any node."""
    if pod.claims and claims.unavailable:
        message = f"The pod has resource claims, but {claims.unavailable}."
        return Unplaced.because(PendingReason.UNSUPPORTED, message, CLASSES)
    for each in pod.extended:
        if (name := claims.inventory.class_for(each.resource)) and (problem := claims.inventory.classes[name].problem):
            return Unplaced.because(PendingReason.INVALID, f"The DeviceClass {name} cannot be used: {problem}", CLASSES)
    made = [PodClaim("", key.partition("/")[2], True) for key in claims.made_for(pod.ref)] if pod.extended else []
    return next(filter(None, (_check_claim(each, pod, claims) for each in (*pod.claims, *made))), None)


def _unusable(claim: Claim, pod: Pod, claims: ClaimCache, *, generated: bool) -> Unplaced | None:
    key = str(claim.ref)
    joining = {user.pod.uid for user in claims.drafts[key].users} if key in claims.drafts else set()
    if claims.holds.get(key) or claim.half_allocated:
        return _waiting(key, "has an earlier write in flight; if this lasts, is an allocator running?", passing=True)
    if claim.terminating:
        return _waiting(key, "is being deleted")
    if generated and claim.owner != pod.ref.uid:
        return _waiting(key, "was not made for this pod")
    if len({*claim.reserved_for, *joining, pod.ref.uid}) > MOST_USERS:
        return _waiting(key, f"has {MOST_USERS} users, which is the most that one can have")
    return None


def _check_claim(named: PodClaim, pod: Pod, claims: ClaimCache) -> Unplaced | None:
    if not named.claim:
        message = (
            f"The claim {named.name} has yet to be made from its template; if this lasts, does the template exist?"
        )
        return Unplaced.because(PendingReason.CLAIM, message, passing=True)
    key = f"{pod.ref.namespace}/{named.claim}"
    if (claim := claims.stored.get(key)) is None:
        return _waiting(key, "does not exist", passing=True)
    if found := _unusable(claim, pod, claims, generated=named.generated):
        return found
    if claims.allocation(key):
        return None
    if claim.problem:
        return Unplaced.because(
            PendingReason.INVALID, f"The claim {key} cannot be used: {claim.problem}", claim_topic(key)
        )
    if lacking := _lacking_class(claim, claims.inventory):
        return Unplaced.because(PendingReason.CLAIM, f"The claim {key}, {lacking}", claim_topic(key), CLASSES)
    return None


def _lacking_class(claim: Claim, inventory: Inventory) -> str:
    for option in (option for request in claim.spec.requests for option in request):
        found = inventory.classes.get(option.device_class)
        if found is None or found.problem:
            why = f"cannot be used: {found.problem}" if found else "does not exist"
            return f"request {option.name}, names the DeviceClass {option.device_class}, which {why}"
    return ""


def _waiting(key: str, why: str, *, passing: bool = False) -> Unplaced:
    return Unplaced.because(PendingReason.CLAIM, f"The claim {key} {why}", claim_topic(key), passing=passing)
