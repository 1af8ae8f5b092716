"""What keeps the cluster busy. Each trouble has nodes of its own, so that there is one right way for it to end."""

import json
from collections.abc import Iterator
from itertools import count
from math import ceil

from loadtests.busy import manifests
from loadtests.busy.manifests import HIGH, SLICES, Creation, in_gang, members, node, pod
from loadtests.busy.stage import Stage
from loadtests.rig import objects
from loadtests.rig.objects import CLAIMS, write
from loadtests.rig.running import FailedError
from moorage.events.base import PLANNER
from moorage.events.checkpoints import CheckpointWritten
from moorage.events.subjects import own_subject
from moorage.kube.client import MERGE_PATCH, timestamp
from moorage.lab import devices
from moorage.lab.hardware import Hardware
from moorage.runtime.tasks import first_to_end, side_by_side

NO_UPDATES = "no-updates"
NO_BINDING = "no-binding"
"""Policies refuse the writes to pods whose names begin with these."""

_GPUS = 8
_EIGHT_GPUS = Hardware(gpus_per_zone=_GPUS // 2)
_REST_SECONDS = 5


class Trouble:
    """By default it has rounds, which follow each other until the run is over."""

    area: str
    ends: str
    """What has been seen, if `run` returns."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.sizes = stage, stage.sizes
        self.rounds = 0

    def furniture(self) -> Iterator[Creation]:
        """The objects that exist from the start, in the calm cluster too."""
        yield from ()

    async def run(self) -> None:
        while not (self.rounds and self.stage.over.is_set()):
            await self.round(f"{self.area}-r{self.rounds}")
            self.rounds += 1
            await self.stage.rest(_REST_SECONDS)

    async def round(self, name: str) -> None:
        raise NotImplementedError

    def nodes(self, number: int, machine: Hardware, gpus: int = 0) -> Iterator[Creation]:
        for name in members(self.area, number):
            yield from node(name, self.area, machine, gpus=gpus)

    async def short_jobs(self, gpus: int = 0) -> None:
        """Three at a time come and go in the area, until the run is over."""

        async def one_after_another(lane: int) -> None:
            for turn in count():
                await self.stage.create(pod(name := f"{self.area}-job-{lane}.{turn}", self.area, gpus=gpus))
                await self.stage.until_bound(name)
                await self.stage.rest(1)
                self.stage.expect_unharmed(name)
                await self.stage.delete(name)
                if self.stage.over.is_set():
                    return

        await side_by_side(*map(one_after_another, range(3)))


class OneGpuShort(Trouble):
    area = "one-short"
    ends = "a gang that lacks one GPU waits while short jobs run, and starts when that GPU is added"

    def furniture(self) -> Iterator[Creation]:
        for number, first in enumerate(range(0, self.sizes.waiting_gpus, _GPUS)):
            yield from node(f"{self.area}-{number}", self.area, gpus=min(_GPUS, self.sizes.waiting_gpus - first))

    async def run(self) -> None:
        names = members(self.area, self.sizes.waiting_gpus + 1)
        await self.stage.create(*(pod(n, self.area, gpus=1, metadata=in_gang(self.area, len(names))) for n in names))
        await self.short_jobs(gpus=1)
        await self.stage.until_unschedulable(*names)
        for creation in node(f"{self.area}-last", self.area, gpus=1):
            await write(self.stage.client, "POST", *creation)
        await self.stage.until_bound(*names)


class HalfFits(Trouble):
    """Each member needs most of a zone, so the nodes' sums promise more room than there is."""

    area = "half"
    ends = "an urgent gang of which half fit waits, and evicts none of the short jobs"

    def furniture(self) -> Iterator[Creation]:
        return self.nodes(ceil(self.sizes.half_gang / 8), Hardware(zones_per_socket=2))

    async def run(self) -> None:
        names = members(self.area, self.sizes.half_gang)
        gang, spec = objects.in_gang(self.area, len(names)), manifests.within(self.area) | {"priorityClassName": HIGH}
        await self.stage.create(*(objects.pinned_pod(name, 6, gang, **spec) for name in names))
        await self.short_jobs()
        await self.stage.until_unschedulable(*names)


class ReservedDuringCheckpoint(Trouble):
    """One member's device is attached only after a checkpoint, so that the checkpoint must hold the whole plan."""

    area = "reserved"
    ends = "a large gang whose claims are being reserved during a checkpoint is bound"

    def furniture(self) -> Iterator[Creation]:
        yield from self.nodes(ceil(self.sizes.claims_gang / _GPUS), _EIGHT_GPUS)
        yield SLICES, manifests.attachable_slice(f"{self.area}-0")
        first, *others = members(self.area, self.sizes.claims_gang)
        yield CLAIMS, manifests.nic_claim(first)
        yield from ((CLAIMS, objects.gpu_claim(name)) for name in others)

    async def run(self) -> None:
        names = members(self.area, self.sizes.claims_gang)
        gang = in_gang(self.area, len(names))
        await self.stage.create(*(pod(n, self.area, metadata=gang, resourceClaims=objects.using(n)) for n in names))
        await first_to_end(self.stage.until_bound(*names), self._attach_after_checkpoints(f"{CLAIMS}/{names[0]}"))

    async def _attach_after_checkpoints(self, claim: str) -> None:
        """Again and again, since a new planner releases the claim and allocates it anew."""

        async def awaits_attachment() -> bool:
            status = json.loads(await self.stage.client.request("GET", claim))["status"]
            return "allocation" in status and "devices" not in status

        while True:
            await self.stage.until(awaits_attachment, "the gang is not bound, and no device awaits its driver", 0.5)
            await self._until_checkpoint()
            attached = {"type": "Attached", "status": "True", "reason": "Done", "lastTransitionTime": timestamp()}
            device = {"driver": devices.NICS, "pool": f"{self.area}-0", "device": "fabric", "conditions": [attached]}
            if await awaits_attachment():
                patch = {"status": {"devices": [device]}}
                await write(self.stage.client, "PATCH", f"{claim}/status", patch, MERGE_PATCH)

    async def _until_checkpoint(self) -> None:
        now = (await self.stage.log.verify()).last_seq

        async def covers_now() -> bool:
            record = await self.stage.log.last(own_subject(CheckpointWritten, PLANNER))
            return bool(record and record.event.sequence >= now)

        await self.stage.until(covers_now, "the planner has written no checkpoint of the gang's plan", 0.5)


class Relabelled(Trouble):
    area = "relabelled"
    ends = "a gang with claims is bound while a member's label changes 20 times a second"

    def furniture(self) -> Iterator[Creation]:
        yield from self.nodes(ceil(self.sizes.relabelled_gang / _GPUS), _EIGHT_GPUS)
        yield from ((CLAIMS, objects.gpu_claim(name)) for name in members(self.area, self.sizes.relabelled_gang))

    async def round(self, name: str) -> None:
        names = members(name, size := self.sizes.relabelled_gang)
        first, *others = (
            pod(member, self.area, metadata=in_gang(name, size), resourceClaims=objects.using(claim))
            for member, claim in zip(names, members(self.area, size), strict=True)
        )

        async def join_and_start() -> None:
            await self.stage.create(*others)
            await self.stage.until_bound(*names)
            await self.stage.rest(4 * _REST_SECONDS)

        await self.stage.create(first)
        await first_to_end(join_and_start(), self.stage.keep_changing(names[0], "labels", 20))
        await self.stage.delete(*names)


class Annotated(Trouble):
    area = "annotated"
    ends = "a pod whose annotation changes 10 times a second is bound through the slow webhook"

    async def round(self, name: str) -> None:
        await self.stage.create(pod(name))
        await first_to_end(self.stage.until_bound(name), self.stage.keep_changing(name, "annotations", 10))
        await self.stage.delete(name)


class UpdatesRefused(Trouble):
    """The pod cannot be fenced. It has no area, so the small pods show whether more than its share is held back."""

    area = NO_UPDATES
    ends = "a Pending pod that takes no update stays Pending through the restart"

    async def run(self) -> None:
        await self.stage.create(pod(self.area, cpu="1000"))
        await self.stage.over.wait()
        self.stage.expect_unbound(self.area)
        if self.stage[self.area].reason:
            raise FailedError("the policy has let a write to the pod's status through")


class BindingRefused(Trouble):
    area = "refused"
    ends = "the node of a pod whose Binding and status are refused goes to the next pod"

    def furniture(self) -> Iterator[Creation]:
        return self.nodes(1, Hardware(), gpus=1)

    async def round(self, name: str) -> None:
        async with self.stage.no_restart:  # a new planner may hold back what a pod that it cannot fence could take
            await self.stage.create(pod(refused := f"{NO_BINDING}-{name}", self.area, gpus=1))
            await self.stage.rest(2)
            await self.stage.create(pod(name, self.area, gpus=1))
            await self.stage.until_bound(name)
            self.stage.expect_unbound(refused)
            await self.stage.delete(refused, name)


class StuckVictim(Trouble):
    area = "stuck"
    ends = "a preemptor whose victim stays behind a finalizer evicts another, and is bound"

    def furniture(self) -> Iterator[Creation]:
        yield from self.nodes(2, Hardware(), gpus=1)
        yield "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "lowest"}, "value": -1}

    async def round(self, name: str) -> None:
        stuck, other, kept = f"{name}-kept", f"{name}-other", {"finalizers": [manifests.FINALIZER]}
        await self.stage.create(pod(stuck, self.area, gpus=1, metadata=kept, priorityClassName="lowest"))
        await self.stage.create(pod(other, self.area, gpus=1))
        await self.stage.until_bound(stuck, other)
        await self.stage.create(pod(name, self.area, gpus=1, priorityClassName=HIGH))
        await self.stage.until_bound(name)
        if not (self.stage[stuck].deleted and self.stage[name].node == self.stage[other].node):
            raise FailedError(f"{name} did not evict {stuck} first, and then take the place of {other}")
        await self.stage.patch(stuck, finalizers=None)
        await self.stage.delete(name)


class HugeSlice(Trouble):
    area = "wordy"
    ends = "a device of the largest legal ResourceSlice is selected by an attribute, each time that it is published"

    def furniture(self) -> Iterator[Creation]:
        return self.nodes(1, Hardware())

    async def round(self, name: str) -> None:
        published = manifests.wordy_slice(f"{self.area}-0", generation := self.rounds + 1)
        domain, attribute = manifests.wordy_attribute(31)
        selector = f"device.attributes['{domain}'].{attribute} == '{manifests.wordy_value(127, generation)}'"
        await write(self.stage.client, "POST", SLICES, published)
        await write(self.stage.client, "POST", CLAIMS, manifests.nic_claim(name, selector))
        await self.stage.create(pod(name, self.area, resourceClaims=objects.using(name)))
        await self.stage.until_bound(name)
        await self.stage.rest(2 * _REST_SECONDS)
        await self.stage.delete(name)
        for path in (f"{CLAIMS}/{name}", f"{SLICES}/{published['metadata']['name']}"):
            await write(self.stage.client, "DELETE", path)


class RackAffinity(Trouble):
    """One GPU is in use in every rack but the middle one. Every second gang could evict those pods."""

    area = "racks"
    ends = "gangs with affinity by rack take the one empty rack, and evict nobody"

    def furniture(self) -> Iterator[Creation]:
        for rack in range(self.sizes.racks):
            for name in members(f"rack-{rack}", 4):
                yield from node(name, self.area, gpus=_GPUS, labels={manifests.RACK: str(rack)})
        yield from ((objects.PODS, pod(name, self.area, gpus=1, nodeName=name)) for name in self._bystanders())

    def _bystanders(self) -> list[str]:
        return [f"rack-{rack}-3" for rack in range(self.sizes.racks) if rack != self.sizes.racks // 2]

    async def round(self, name: str) -> None:
        names = members(name, 4)
        spec = {"affinity": manifests.same_rack_as(name)} | ({"priorityClassName": HIGH} if self.rounds % 2 else {})
        await self.stage.create(*(pod(n, self.area, gpus=_GPUS, metadata=in_gang(name, 4), **spec) for n in names))
        await self.stage.until_bound(*names)
        self.stage.expect_unharmed(*self._bystanders())
        if (nodes := sorted(self.stage[n].node for n in names)) != members(f"rack-{self.sizes.racks // 2}", 4):
            raise FailedError(f"{name} is bound to {', '.join(nodes)}")
        await self.stage.delete(*names)


TROUBLES = (
    OneGpuShort,
    HalfFits,
    ReservedDuringCheckpoint,
    Relabelled,
    Annotated,
    UpdatesRefused,
    BindingRefused,
    StuckVictim,
    HugeSlice,
    RackAffinity,
)
ALWAYS_CHANGING = (Annotated.area, Relabelled.area)
"""Their status is not slowed. The API server starts a write over when its object changes, so none would ever land."""
