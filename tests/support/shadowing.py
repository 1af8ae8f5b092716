"""Plays another scheduler before shadow mode, fact by fact."""

import copy
import itertools

from moorage.events.records import Record
from moorage.history._shadow import ShadowTally
from moorage.model.config import PlannerConfig
from moorage.scheduling._shadow.follower import Follower
from tests.support.claims import allocated
from tests.support.world import fact_of


class Shadowed:
    def __init__(self, *manifests, rack_label="", **config):
        self.objects, self.reports, self.now_ms = {}, [], 1_000_000
        self._versions = itertools.count(1)
        self._follower = Follower(map(self._fact, manifests), PlannerConfig(**config), rack_label, self.now_ms)

    def _fact(self, manifest):
        manifest = copy.deepcopy(manifest)
        meta = manifest["metadata"]
        meta |= {"uid": meta["name"], "resourceVersion": str(next(self._versions))}
        self.objects[manifest["kind"], meta["name"]] = manifest
        return fact_of(manifest)

    def add(self, *manifests):
        for manifest in manifests:
            self._follower.apply(self._fact(manifest), self.now_ms)
        return self.wait(0)

    def delete(self, name):
        self._follower.apply(fact_of(self.objects.pop(("Pod", name))).deletion(), self.now_ms)
        return self.wait(0)

    def wait(self, seconds):
        for passed_ms in (0, *[1000] * seconds):
            self.now_ms += passed_ms
            self.reports += self._follower.step(self.now_ms)
        return self

    def allocate(self, name, node, *devices):
        return self.add(allocated(self.objects["ResourceClaim", name], *devices, node=node, users=[name]))

    def bind(self, name, node):
        pod = self.objects["Pod", name]
        return self.add(pod | {"spec": pod["spec"] | {"nodeName": node}})

    def refuse(self, name, message="no room"):
        pod = self.objects["Pod", name]
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
        return self.add(pod | {"status": pod.get("status", {}) | {"conditions": [condition]}})

    @property
    def report(self):
        tally = ShadowTally("")
        for sequence, event in enumerate(self.wait(5).reports, 1):
            tally.add(Record(sequence, self.now_ms, "", None, event))
        return tally.report(50)
