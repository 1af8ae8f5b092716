"""Follows which pods hold which GPUs, and which of those GPUs idle."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from moorage.dra.inventory import Inventory
from moorage.dra.pools import Unit
from moorage.events.base import Event
from moorage.events.facts import ClaimSeen
from moorage.model._gpus import gpus_requested, is_gpu_driver
from moorage.model.claims import Result
from moorage.model.hardware import GpuUsage
from moorage.model.pods import Pod
from moorage.model.quantities import parse_exact

IDLE_BELOW_PERCENT = 5

_Shares = list[tuple[Result, Fraction]]


class GpuHolders:
    def __init__(self) -> None:
        self._inventory = Inventory()
        self._claimed: dict[str, dict[str, _Shares]] = {}
        """By uid and claim, the pod's part of each GPU. It outlasts the claim, whose end may be seen first."""

    def record(self, fact: Event) -> Sequence[str]:
        """Takes in a fact, and returns the uids of the pods whose GPUs it may change."""
        self._inventory.record(fact)
        if not (isinstance(fact, ClaimSeen) and (claim := fact.claim).allocation):
            return ()
        given = [each for each in claim.allocation.results if is_gpu_driver(each.driver) and not each.admin]
        for uid in claim.reserved_for if given else ():
            shares = [(each, self._share_of(each) / len(claim.reserved_for)) for each in given]
            self._claimed.setdefault(uid, {})[str(claim.ref)] = shares
        return claim.reserved_for

    def forget(self, uid: str) -> None:
        self._claimed.pop(uid, None)

    def milligpus_of(self, pod: Pod) -> int:
        """A request that DRA serves shows both in the pod and in a claim, and counts once."""
        return round(1000 * max(_requested(pod), sum(share for _, share in self._shares(pod))))

    def loads(self, pods: Mapping[str, Pod], gpus: Sequence[GpuUsage]) -> Iterator[tuple[Pod, Fraction, Fraction]]:
        """For each of a node's pods, how many GPUs it holds whose load is known, and how many of those idle.

        Which GPUs a device plugin has given to whom is not known, so its pods share the idle ones by their requests.
        """
        is_idle = {
            each.address: each.busy_percent < IDLE_BELOW_PERCENT for each in gpus if each.busy_percent is not None
        }
        addresses, claimed = {each.uuid.lower(): each.address for each in gpus}, set[str]()
        for pod in pods.values():
            located = ((_address_of(self._inventory.unit(each), addresses), share) for each, share in self._shares(pod))
            if own := [(address, share) for address, share in located if address in is_idle]:
                claimed.update(address for address, _ in own)
                measured = sum((share for _, share in own), Fraction())
                yield pod, measured, sum((share for address, share in own if is_idle[address]), Fraction())
        by_plugin = [pod for pod in pods.values() if _requested(pod) and not self._shares(pod)]
        others = [idles for address, idles in is_idle.items() if address not in claimed]
        if 0 < (held := sum(map(_requested, by_plugin))) <= len(others):
            idle = Fraction(max(held - others.count(False), 0), held)
            yield from ((pod, Fraction(_requested(pod)), idle * _requested(pod)) for pod in by_plugin)

    def _shares(self, pod: Pod) -> _Shares:
        return [each for shares in self._claimed.get(pod.ref.uid, {}).values() for each in shares]

    def _share_of(self, result: Result) -> Fraction:
        """The largest part that the result takes of any of its GPU's capacities."""
        unit = self._inventory.unit(result)
        totals = dict(zip(unit.device.capacity, unit.capacity, strict=True)) if unit else {}
        parts = (
            Fraction(parse_exact(text), totals[name]) for name, text in result.consumed.items() if totals.get(name)
        )
        return max(parts, default=Fraction(1))


def _requested(pod: Pod) -> int:
    return gpus_requested(pod.requests)


def _address_of(unit: Unit | None, by_uuid: Mapping[str, str]) -> str:
    if unit and unit.hardware:
        return unit.hardware.address
    values = (str(each).lower() for each in unit.device.attributes.values()) if unit else ()
    return next((by_uuid[each] for each in values if each in by_uuid), "")
