"""A pod's shape: the pod reduced to what decides how well it packs."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from functools import lru_cache

from moorage.dra.cel import looks_for
from moorage.dra.inventory import Inventory
from moorage.model.claims import MOST_DEVICES, Claim
from moorage.model.pods import Pod
from moorage.model.policies import Policy
from moorage.model.quantities import CPU, MEMORY
from moorage.model.values import Value

_MOST_WANTS = 4
_LONGEST_WANT = 1024
_MOST_LOOKS = 64
"""A want is kept in checkpoints and tried on every device, so one with long or costly selectors is left out."""
LARGEST_AMOUNT = 2**50


class Reach(StrEnum):
    """Over how much of a node a pod may spread."""

    NODE = "node"
    FEW_ZONES = "few zones"
    ONE_ZONE = "one zone"


class Want(Value, frozen=True):
    """One request for devices, from a claim or an extended resource."""

    count: int
    selectors: tuple[str, ...] | None
    """The selectors of its class, then its own. None if only a device plugin can serve it."""
    capacity: tuple[tuple[str, str], ...] = ()
    resource: str = ""
    """The extended resource, if it is asked for as one."""


class Shape(Value, frozen=True):
    """A pod's CPU, memory, need for locality, and requests for devices."""

    millicores: int
    memory: int
    reach: Reach
    wants: tuple[Want, ...] = ()

    def simplified(self) -> list["Shape"]:
        """One shape for each want, with sizes rounded down so that pods of nearly the same size count together."""
        size = _leading_digits(self.millicores, 2, base=10), _leading_digits(self.memory, 3, base=2)
        return [Shape(*size, self.reach, (want,)) for want in self.wants] or [Shape(*size, self.reach)]


def shape_of(pod: Pod, claims: Iterable[Claim], inventory: Inventory) -> Shape:
    reach = Reach.FEW_ZONES if pod.numa.wants_locality else Reach.NODE
    wants = [want for want in _wants(pod, claims, inventory) if _is_modest(want)]
    return Shape(
        min(pod.requests.get(CPU, 0), LARGEST_AMOUNT),
        min(pod.requests.get(MEMORY, 0), LARGEST_AMOUNT),
        Reach.ONE_ZONE if pod.numa.policy is Policy.SINGLE_ZONE else reach,
        tuple(wants[:_MOST_WANTS]),
    )


def _wants(pod: Pod, claims: Iterable[Claim], inventory: Inventory) -> Iterator[Want]:
    """The pod's requests for devices. Of a request's alternatives, only the first counts."""
    for option in (option for claim in claims for request in claim.spec.requests for option in request[:1]):
        if not option.admin and (of_class := inventory.classes.get(option.device_class)):
            yield Want(option.count, of_class.selectors + option.selectors, tuple(sorted(option.capacity.items())))
    for resource, count in sorted(pod.requests.items()):
        if "/" in resource:
            name = inventory.class_for(resource)
            yield Want(count, inventory.classes[name].selectors if name else None, resource=resource)


@lru_cache(maxsize=1024)
def _is_modest(want: Want) -> bool:
    selectors = want.selectors or ()
    length = sum(map(len, (*selectors, want.resource, *map("".join, want.capacity))))
    return 0 < want.count <= MOST_DEVICES and length <= _LONGEST_WANT and sum(map(looks_for, selectors)) <= _MOST_LOOKS


def _leading_digits(amount: int, digits: int, *, base: int) -> int:
    unit, limit = 1, base**digits
    while amount // unit >= limit:
        unit *= base
    return amount - amount % unit
