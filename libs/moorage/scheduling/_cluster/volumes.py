"""The ledger's volumes: what exists, which pods use it, and what has been chosen for pods that are not bound yet."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from moorage._compat import keep_old_members
from moorage.events import facts, objects
from moorage.events.facts import Deleted, Seen
from moorage.model.storage import Capacity, Disk, StorageClass, Volume, VolumeClaim
from moorage.scheduling._cluster.nodes import NodeInfo, PodInfo
from moorage.scheduling._results import STORAGE, storage_class_topic, volume_claim_topic, volume_topic

K = TypeVar("K")
V = TypeVar("V")

_HOSTNAME = "kubernetes.io/hostname"


@keep_old_members
class VolumeCache:
    """The objects of storage, indexed for the volume plugins. Claims are keyed by `namespace/name`."""

    def __init__(self) -> None:
        self.version = 0
        """A counter that rises with every fact about storage."""
        self._offers_changed: Counter[str] = Counter()
        """By StorageClass, a counter that rises when the volumes or capacity that it offers may have changed."""
        self.claims: dict[str, VolumeClaim] = {}
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.limits: dict[str, dict[str, int]] = {}
        self.registered: dict[str, tuple[str, ...]] = {}
        """By node, the CSI drivers that its CSINode lists."""
        self.required_on_node: set[str] = set()
        """The CSI drivers that keep their volumes' pods off the nodes where they have not registered."""
        self.reporting_capacity: set[str] = set()
        self.capacities: dict[str, dict[str, Capacity]] = {}
        """The CSIStorageCapacity objects, by StorageClass and then by key."""
        self.users: Counter[str] = Counter()
        self._chosen: dict[str, Counter[tuple[str, str]]] = {}
        """By claim, the (volume, node) pairs that placed pods have chosen. The node is set only without a volume."""
        self._taken: Counter[str] = Counter()
        self._unbound: dict[tuple[str, str], dict[str, Volume]] = {}
        """The volumes that a claim may get, by `_index_key`."""
        self._attached: dict[str, dict[str, str]] = {}
        self._facts: dict[facts.Identity, Seen] = {}

    def record(self, fact: Seen | Deleted) -> None:
        self.version += 1
        if before := self._facts.pop(fact.identity(), None):
            self._forget(before)
        if isinstance(fact, Seen):
            self._facts[fact.identity()] = fact
            self._learn(fact)
        for name in filter(None, map(_class_offering, (before, fact))):
            self._offers_changed[name] += 1

    def state_of(self, key: str) -> bytes:
        """A cache key for the claim: equal for as long as it could be given the same volumes on the same nodes."""
        if (claim := self.claims.get(key)) is None:
            return b""
        if claim.bound:
            return msgspec.json.encode((claim.name, self.volumes.get(claim.volume)))
        offers = self._offers_changed[claim.shape.storage_class], sorted(self.reporting_capacity)
        return msgspec.json.encode((claim, self.chosen(claim), offers))

    def topics_for(self, key: str) -> Iterator[str]:
        """The topics whose change may help a pod with that claim."""
        yield from (STORAGE, volume_claim_topic(key))
        if claim := self.claims.get(key):
            yield volume_topic(claim.volume) if claim.bound else storage_class_topic(claim.shape.storage_class)

    def topics_freed_by(self, info: PodInfo) -> Iterator[str]:
        """The topics of the claims and classes that the pod's removal may free for other pods."""
        yield from map(volume_claim_topic, info.volume_claims)
        volumes = filter(None, (self.volumes.get(choice.volume) for choice in info.choices))
        yield from (storage_class_topic(each.shape.storage_class) for each in volumes)

    def count_pod(self, info: PodInfo, sign: int) -> None:
        """Adds a pod's claims and chosen volumes (`sign` is 1), or removes them (-1)."""
        for key in set(info.volume_claims):
            _add(self.users, key, sign)
        for choice in info.choices:
            if volume := self.volumes.get(choice.volume):
                self._offers_changed[volume.shape.storage_class] += 1
            _add(
                chosen := self._chosen.setdefault(choice.claim, Counter()),
                (choice.volume, "" if choice.volume else info.node),
                sign,
            )
            _add(self._taken, choice.volume, sign)
            if not chosen:
                del self._chosen[choice.claim]

    def chosen(self, claim: VolumeClaim) -> tuple[str, str]:
        """The volume chosen for an unbound claim, or else the node to provision it on. Both are empty if neither is."""
        return min(self._chosen.get(claim.key, ()), default=("", claim.selected_node))

    def offered(self, storage_class: str, node: NodeInfo) -> Iterator[Volume]:
        """The available volumes of the class that no pod has chosen, except those tied to another host."""
        for host in {"", node.node.labels.get(_HOSTNAME, "")}:
            yield from (
                each for each in self._unbound.get((storage_class, host), {}).values() if each.name not in self._taken
            )

    def set_aside_for(self, claim: VolumeClaim) -> list[Volume]:
        """The volumes whose `claimRef` names the claim."""
        named = self._unbound.get(("", claim.key), {}).values()
        return [
            each
            for each in named
            if each.claim_uid in ("", claim.uid) and each.shape.storage_class == claim.shape.storage_class
        ]

    def disk_of(self, key: str) -> Disk | None:
        """The disk behind a claim. For a claim without a volume, a stand-in for what its class will provision."""
        if (claim := self.claims.get(key)) is None:
            return None
        if volume := self.volumes.get(claim.volume):
            return volume.disk
        of_class = self.classes.get(claim.shape.storage_class)
        return Disk(of_class.provisioner, f"claim {key}") if of_class and of_class.provisioner else None

    def disks(self, claims: Iterable[str], inline: Iterable[Disk]) -> set[tuple[str, str]]:
        return {(disk.driver, disk.handle) for disk in (*filter(None, map(self.disk_of, claims)), *inline)}

    def attached(self, node: str) -> set[tuple[str, str]]:
        """The (driver, handle) of each disk with a VolumeAttachment to the node, even if its pod has gone."""
        volumes = filter(None, map(self.volumes.get, self._attached.get(node, {}).values()))
        return self.disks((), (each.disk for each in volumes if each.disk))

    def node_of(self, fact: Seen | Deleted) -> str:
        """The node whose attachments or limits the fact changes, if any. Call it before `record`."""
        match self._facts.get(fact.identity(), fact):
            case objects.CsiNodeSeen(name) | objects.AttachmentSeen(node=name):
                return name
        return ""

    def _learn(self, fact: Seen) -> None:
        match fact:
            case objects.VolumeClaimSeen(claim):
                self.claims[claim.key] = claim
            case objects.VolumeSeen(volume):
                self.volumes[volume.name] = volume
                if self._may_be_offered(volume):
                    self._unbound.setdefault(_index_key(volume), {})[volume.name] = volume
            case objects.StorageClassSeen(of_class):
                self.classes[of_class.name] = of_class
            case objects.CapacitySeen(capacity):
                self.capacities.setdefault(capacity.storage_class, {})[fact.identity()[1]] = capacity
            case objects.CsiNodeSeen(name, limits, drivers):
                self.limits[name], self.registered[name] = limits, drivers
            case objects.CsiDriverSeen(name, reports_capacity, required_on_node):
                self.reporting_capacity |= {name} if reports_capacity else set()
                self.required_on_node |= {name} if required_on_node else set()
            case objects.AttachmentSeen(name, node, volume):
                self._attached.setdefault(node, {})[name] = volume

    def _forget(self, fact: Seen) -> None:
        key = fact.identity()[1]
        match fact:
            case objects.VolumeClaimSeen():
                del self.claims[key]
            case objects.VolumeSeen(volume):
                del self.volumes[key]
                _drop(self._unbound, _index_key(volume), key)
            case objects.StorageClassSeen():
                del self.classes[key]
            case objects.CapacitySeen(capacity):
                _drop(self.capacities, capacity.storage_class, key)
            case objects.CsiNodeSeen():
                del self.limits[key], self.registered[key]
            case objects.CsiDriverSeen():
                self.reporting_capacity.discard(key)
                self.required_on_node.discard(key)
            case objects.AttachmentSeen(node=node):
                _drop(self._attached, node, key)

    def _may_be_offered(self, volume: Volume) -> bool:
        return not volume.terminating and (volume.available or bool(volume.claim))


def topics_of(fact: Seen | Deleted) -> Iterator[str]:
    """The topics that a fact about storage changes."""
    collection, key = fact.identity()
    if collection == facts.VOLUME_CLAIMS:
        yield volume_claim_topic(key)
    elif collection == facts.VOLUMES:
        yield volume_topic(key)
    elif collection == facts.CSI_DRIVERS:
        yield STORAGE
    if name := _class_offering(fact):
        yield storage_class_topic(name)


def _class_offering(fact: Seen | Deleted | None) -> str:
    match fact:
        case objects.VolumeSeen(volume):
            return volume.shape.storage_class
        case objects.StorageClassSeen(of_class):
            return of_class.name
        case objects.CapacitySeen(capacity):
            return capacity.storage_class
    return ""


def _index_key(volume: Volume) -> tuple[str, str]:
    """A volume's class and the one host that it is tied to, if any. For a volume that names a claim, ("", claim)."""
    only = volume.node_terms[0].labels if len(volume.node_terms) == 1 else ()
    hosts = (each.values[0] for each in only if (each.key, each.operator, len(each.values)) == (_HOSTNAME, "In", 1))
    return ("", volume.claim) if volume.claim else (volume.shape.storage_class, next(hosts, ""))


def _add(counter: Counter[K], key: K, sign: int) -> None:
    counter[key] += sign
    if not counter[key]:
        del counter[key]


def _drop(index: dict[K, dict[str, V]], group: K, key: str) -> None:
    index.get(group, {}).pop(key, None)
    if not index.get(group, True):
        del index[group]
