"""Every pool, class and taint rule, and which claims hold which devices."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage.dra.pools import Pool, PoolId, Unit
from moorage.events import facts
from moorage.events.base import Event
from moorage.model._gpus import is_gpu_driver
from moorage.model.claims import Result
from moorage.model.config import ANY_ZONE_DRIVERS
from moorage.model.devices import DeviceClass, Reach, Slice, TaintRule
from moorage.model.hardware import PciDevice
from moorage.model.nodes import Taint

FAILED = "node.moorage.io/failed"
"""The taint of a device that its node reports a fault in."""
IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"
"""This prefix and a class's name form the extended resource that every DeviceClass provides."""

Usage = dict[PoolId, dict[str, tuple[Result, ...]]]
"""The allocation results that hold devices, by pool and claim. Entries stay while their pool is missing."""


class Shelf(NamedTuple):
    """The devices that one node can reach (`units`), and the pools that it reaches but cannot use (`broken`)."""

    units: list[Unit]
    """The devices, in the order in which the search tries them."""
    broken: list[Pool]


class Inventory:
    """The cluster's devices and their use.

    Each change returns the pools that it affects, in their old and new forms.
    """

    def __init__(self, zone_attributes: Sequence[str] = (), any_zone_drivers: Sequence[str] = ANY_ZONE_DRIVERS) -> None:
        self.zone_attributes = zone_attributes
        self.any_zone_drivers = any_zone_drivers
        self.classes: dict[str, DeviceClass] = {}
        self.pools: dict[PoolId, Pool] = {}
        self.roaming: dict[PoolId, Pool] = {}
        self.usage: Usage = {}
        self.gpu_pools = 0
        self.local_units = 0
        self.roaming_units = 0
        """The largest number of network-attached devices that are reachable from the same nodes."""
        self.last_traits: tuple[object, object] | None = None
        """The device requests that were last asked about, and what follows from them and the classes."""
        self._units_by_reach: Counter[frozenset[Reach]] = Counter()
        self._local: dict[str, dict[PoolId, Pool]] = {}
        self._slices: dict[PoolId, dict[str, Slice]] = {}
        self._pool_of_slice: dict[str, PoolId] = {}
        self._reported: dict[str, tuple[PciDevice, ...]] = {}
        self._rules: dict[str, TaintRule] = {}
        self._held: dict[str, tuple[Result, ...]] = {}
        self._class_for: dict[str, str] = {}

    def shelf(self, node: str, labels: dict[str, str]) -> Shelf:
        """The devices that a node can reach. Those that take time to attach come last."""
        shelf = Shelf([], [])
        pools = self._local.get(node, {}) | self.roaming
        reached = (pool for pool in pools.values() if pool.is_reached_from(node, labels))
        for pool in sorted(reached, key=_shelf_order):
            if pool.problem:
                shelf.broken.append(pool)
            else:
                shelf.units.extend(unit for unit in pool.units if unit.reach.includes(node, labels))
        return shelf

    def local_pools(self, node: str) -> list[Pool]:
        """The pools that name this node, in the order in which the search tries them."""
        pools = list(self._local.get(node, {}).values())
        return sorted(pools, key=_shelf_order) if len(pools) > 1 else pools

    def unit(self, result: Result) -> Unit | None:
        pool = self.pools.get((result.driver, result.pool))
        return pool.by_name.get(result.device) if pool else None

    def class_for(self, resource: str) -> str | None:
        """The DeviceClass that provides an extended resource, if any."""
        name = resource.removeprefix(IMPLICIT_RESOURCE)
        return name if name != resource and name in self.classes else self._class_for.get(resource)

    def record(self, fact: Event) -> list[Pool]:
        match fact:
            case facts.SliceSeen(new):
                return self._set_slice(new.name, new)
            case facts.SliceDeleted(name):
                return self._set_slice(name, None)
            case facts.TopologySeen(topology):
                return self._set_reported(topology.node, topology.devices)
            case facts.TopologyDeleted(node):
                return self._set_reported(node, ())
            case facts.ClassSeen(device_class):
                return self._set_class(device_class.name, device_class)
            case facts.ClassDeleted(name):
                return self._set_class(name, None)
            case facts.TaintRuleSeen(rule):
                return self._set_rule(rule.name, rule)
            case facts.TaintRuleDeleted(name):
                return self._set_rule(name, None)
        return []

    def held_by(self, claim: str) -> tuple[Result, ...]:
        return self._held.get(claim, ())

    def set_held(self, claim: str, results: Iterable[Result]) -> list[Pool]:
        """Records which devices a claim holds, and returns the pools affected. Admin access holds nothing."""
        before, now = self._held.pop(claim, ()), tuple(result for result in results if not result.admin)
        self._held |= {claim: now} if now else {}
        concerned = {(result.driver, result.pool) for result in before + now} if before != now else set()
        for pool_id in concerned:
            users = self.usage.setdefault(pool_id, {})
            users[claim] = tuple(result for result in now if (result.driver, result.pool) == pool_id)
            if not users[claim]:
                del users[claim]
            if not users:
                del self.usage[pool_id]
        return [self.pools[pool_id] for pool_id in concerned if pool_id in self.pools]

    def _set_slice(self, name: str, new: Slice | None) -> list[Pool]:
        concerned = set()
        if before := self._pool_of_slice.pop(name, None):
            del self._slices[before][name]
            concerned.add(before)
        if new:
            self._pool_of_slice[name] = now = new.driver, new.pool
            self._slices.setdefault(now, {})[name] = new
            concerned.add(now)
        return [pool for pool_id in concerned for pool in self._rebuild(pool_id)]

    def _set_reported(self, node: str, devices: tuple[PciDevice, ...]) -> list[Pool]:
        before = self._reported.pop(node, ())
        self._reported |= {node: devices} if devices else {}
        concerned = list(self._local.get(node, ())) if devices != before else []
        return [pool for pool_id in concerned for pool in self._rebuild(pool_id)]

    def _set_class(self, name: str, new: DeviceClass | None) -> list[Pool]:
        old, self.last_traits = self.classes.pop(name, None), None
        self.classes |= {name: new} if new else {}
        if any(each and each.extended_resource for each in (old, new)):
            # Of two classes for one resource the newer wins, and then the first by name.
            by_name = sorted(self.classes.values(), key=lambda each: each.name, reverse=True)
            self._class_for = {c.extended_resource: c.name for c in sorted(by_name, key=lambda each: each.created)}
        return self._retaint() if any(rule.device_class == name for rule in self._rules.values()) else []

    def _set_rule(self, name: str, new: TaintRule | None) -> list[Pool]:
        self._rules.pop(name, None)
        self._rules = dict(sorted((self._rules | ({name: new} if new else {})).items()))
        return self._retaint()

    def _rebuild(self, pool_id: PoolId) -> list[Pool]:
        versions = []
        if old := self.pools.pop(pool_id, None):
            versions.append(old)
            self._count(old, -1)
            self.roaming.pop(pool_id, None)
            for node in old.nodes:
                del self._local[node][pool_id]
                if not self._local[node]:
                    del self._local[node]
        if not self._slices[pool_id]:
            del self._slices[pool_id]
            return versions
        slices = self._slices[pool_id].values()
        self.pools[pool_id] = new = Pool(slices, self.zone_attributes, self._reported, self.any_zone_drivers)
        self._taint(new)
        self._count(new, +1)
        self.roaming |= {pool_id: new} if new.roams else {}
        for node in new.nodes:
            self._local.setdefault(node, {})[pool_id] = new
        return [*versions, new]

    def _count(self, pool: Pool, sign: int) -> None:
        self.gpu_pools += sign * is_gpu_driver(pool.id[0])
        if pool.roams:
            self._units_by_reach[frozenset(pool.reaches)] += sign * len(pool.units)
            self._units_by_reach = +self._units_by_reach
            self.roaming_units = max(self._units_by_reach.values(), default=0)
        else:
            self.local_units += sign * len(pool.units)

    def _retaint(self) -> list[Pool]:
        return [pool for pool in self.pools.values() if self._taint(pool)]

    def _taint(self, pool: Pool) -> bool:
        """Recomputes the taints of the pool's devices, and returns whether any changed."""
        before = [unit.taints for unit in pool.units]
        pool.likenesses.clear()
        for unit in pool.units:
            by_rule = (rule.taint for rule in self._rules.values() if rule.taint and self._applies(rule, unit))
            failed = [Taint(FAILED, "NoSchedule", unit.hardware.fault)] if unit.hardware and unit.hardware.fault else []
            unit.taints = (*unit.device.taints, *by_rule, *failed)
        return before != [unit.taints for unit in pool.units]

    def _applies(self, rule: TaintRule, unit: Unit) -> bool:
        """Whether the rule taints the device. As in Kubernetes, a selector that fails on a device does not taint it."""
        named = zip((rule.driver, rule.pool, rule.device), (*unit.pool.id, unit.device.name), strict=True)
        if any(wanted not in ("", actual) for wanted, actual in named):
            return False
        if not rule.device_class:
            return unit.is_selected_by(rule.selectors, on_error=False)
        of_class = self.classes.get(rule.device_class)
        return of_class is not None and unit.is_selected_by(of_class.selectors + rule.selectors, on_error=False)


def _shelf_order(pool: Pool) -> tuple[bool, PoolId]:
    return pool.attaches, pool.id
