"""Seeded mixed workloads, and the decisions that a planner makes on them as lines of text.

The world settles after each action, and every random choice is made from the cluster's objects alone. So the same
decisions lead to the same workload, however many messages the log holds.

The lines for release 0.1.0 were made by this code: a change to it, or to the builders that it uses, needs a new
recording from that release (see `record.py`).
"""

import random

from moorage.events.decisions import EvictionRequested, PodPlaced
from moorage.lab.hardware import Hardware
from moorage.model.policies import Strategy
from moorage.scheduling import checkpoint
from tests.support import claims, storage
from tests.support.manifests import SNN, ls, lsr, pod
from tests.support.world import World

ZONE, HOST, GPU = "topology.kubernetes.io/zone", "kubernetes.io/hostname", "example.com/gpu"
MACHINES = (
    Hardware(gpus_per_zone=2),
    Hardware(),
    Hardware(zones_per_socket=2, cores_per_zone=2, gib_per_zone=8, gpus_per_zone=1, siblings_adjacent=False),
    Hardware(cores_per_zone=6, reserved_cpus="0,1"),
)
PACKING = {"node_strategy": Strategy.LEAST_FRAGMENTED, "numa_strategy": Strategy.LEAST_FRAGMENTED}
BIN_PACKING = {"node_strategy": Strategy.MOST_ALLOCATED, "numa_strategy": Strategy.LEAST_ALLOCATED}

# Release 0.1.0 can loop for ever when a gang and a single pod both starve, so no workload has gangs and starvation.
WORKLOADS = {
    "gangs": (1, {"starvation_ms": 0}),
    "starvation": (2, {}),
    "packing-gangs": (3, PACKING | {"starvation_ms": 0}),
    "packing-starvation": (4, PACKING),
    "bin-packing": (5, BIN_PACKING | {"starvation_ms": 0}),
    "no-preemption": (6, {"preemption": False}),
}


def decisions(name, **settings):
    seed, config = WORKLOADS[name]
    return Workload(seed, config | settings).run(actions=170)


def budget(allowed):
    return {
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "budget", "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": "db"}}},
        "status": {"disruptionsAllowed": allowed},
    }


def term(app, key):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}


def required(kind, app, key):
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term(app, key)]}}}


def describe(event):
    if isinstance(event, EvictionRequested):
        return f"evict {event.pod.name} from {event.node} for {event.preemptor.name if event.preemptor else '-'}"
    placement = event.placement
    charges = placement.allocation.charges
    parts = {
        "cpus": placement.allocation.cpus,
        "zones": ",".join(f"{each.zone}:{each.resources.get('cpu', 0)}" for each in charges),
        "devices": ",".join(each.device.split("/", 1)[1] for each in placement.devices),
        "volumes": ",".join(each.volume or "new" for each in placement.volumes),
    }
    details = "".join(f" {name}={text}" for name, text in parts.items() if text)
    return f"place {event.pod.name} on {placement.node}{details}"


class Workload:
    def __init__(self, seed, config):
        self.random, self.count = random.Random(seed).random, 0
        self.world = World(**config)
        self.world.add(
            claims.device_class(extendedResourceName=GPU),
            storage.storage_class("local", storage.NO_PROVISIONER),
            storage.storage_class("dynamic"),
            budget(1),
        )
        self.nodes = []
        for _ in range(8):
            self.add_node()

    def pick(self, *choices):
        """Only `random()` is promised to give the same numbers in every version of Python."""
        return choices[int(self.random() * len(choices))]

    def run(self, actions):
        weights = {
            self.plain: 4, self.pinned: 6, self.with_devices: 4, self.with_neighbours: 5, self.with_volume: 3,
            self.large: 2, self.gang: 0 if self.world.config.starvation_ms else 3,
            self.delete: 5, self.change_node: 2, self.change_budget: 1, self.wait: 3,
        }  # fmt: skip
        drawn = [action for action, weight in weights.items() for _ in range(weight)]
        fixed = {actions // 3: self.restore_checkpoint, actions // 2: self.restart, actions * 2 // 3: self.add_node}
        fixed[actions * 5 // 6] = self.restore_checkpoint
        lines = []
        for self.count in range(actions):
            action, before = fixed.get(self.count) or self.pick(*drawn), len(self.world.records)
            action()
            self.world.settle()
            self.play_controllers()
            events = (record.event for record in self.world.records[before:])
            made = (event for event in events if isinstance(event, PodPlaced | EvictionRequested))
            lines += [f"{self.count} {action.__name__}: {describe(event)}" for event in made]
        return lines

    def play_controllers(self):
        """Provisions volumes, and binds each claim to the volume that names it."""
        objects = self.world.objects
        for (kind, _), claim in sorted(objects.items()):
            if kind == "PersistentVolumeClaim" and not claim["spec"].get("volumeName"):
                if storage.selected_node(claim):
                    made = storage.provisioned(claim)
                    self.world.put(made | {"metadata": {"name": f"pv-{claim['metadata']['name']}"}})
                for (kind, name), volume in list(objects.items()):
                    owner = volume["spec"].get("claimRef", {}) if kind == "PersistentVolume" else {}
                    if owner.get("name") == claim["metadata"]["name"]:
                        meta = claim["metadata"] | {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
                        spec = claim["spec"] | {"volumeName": name}
                        self.world.add(claim | {"metadata": meta, "spec": spec, "status": {"phase": "Bound"}})

    def submit(self, *manifests):
        """A uid is made from the name, since the world's own would count the writes so far."""
        for manifest in manifests:
            manifest["metadata"]["uid"] = f"{manifest['kind']}-{manifest['metadata']['name']}".lower()
        self.world.add(*manifests)

    @property
    def name(self):
        return f"p{self.count}"

    def usual(self):
        options = {"priority": self.pick(0, 0, 0, 3, 3, 7), "labels": {"app": self.pick("web", "db", "cache")}}
        return options | self.pick({}, {}, {}, {"terminationGracePeriodSeconds": 30})

    def plain(self):
        preferred = {"weight": 50, "preference": {"matchExpressions": [storage.among(ZONE, "z1")]}}
        rules = self.pick(
            {},
            {"nodeSelector": {ZONE: "z0"}},
            {"tolerations": [{"key": "dedicated", "operator": "Exists"}]},
            {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preferred]}}},
        )
        self.submit(pod(self.name, self.pick("500m", 1, 2, 3), self.pick("1Gi", "6Gi"), **rules, **self.usual()))

    def pinned(self):
        policy, build = self.pick(None, SNN, SNN, "Restricted", "BestEffort"), self.pick(lsr, lsr, lsr, ls)
        self.submit(build(self.name, self.pick(1, 2, 2, 4, 6), policy, **self.usual()))

    def large(self):
        self.submit(pod(self.name, self.pick(8, 12), "4Gi", **self.usual()))

    def with_devices(self):
        count = self.pick(1, 1, 2)
        if self.random() < 0.35:
            self.submit(pod(self.name, 1, "1Gi", more={GPU: count}, **self.usual()))
        else:
            user = lsr(self.name, 2, self.pick(None, SNN), **self.usual())
            self.submit(*claims.with_claim(user, gpu=claims.option(count)))

    def with_neighbours(self):
        options = self.usual()
        app, other = options["labels"]["app"], self.pick("web", "db", "cache")
        preferred = {"weight": 80, "podAffinityTerm": term(other, HOST)}
        spread = term(app, ZONE) | {"maxSkew": 1, "whenUnsatisfiable": self.pick("DoNotSchedule", "ScheduleAnyway")}
        rules = self.pick(
            required("podAffinity", other, self.pick(HOST, ZONE)),
            required("podAntiAffinity", app, HOST),
            {"affinity": {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preferred]}}},
            {"topologySpreadConstraints": [spread]},
            {"topologySpreadConstraints": [spread]},
        )
        self.submit(pod(self.name, self.pick(1, 2), "1Gi", **rules, **options))

    def with_volume(self):
        wanted = storage.claim_spec(self.pick("local", "local", "dynamic"), self.pick(5, 20))
        user = pod(self.name, 1, "1Gi", volumes=[storage.mount(self.name)], **self.usual())
        self.submit(storage.volume_claim(self.name, wanted), user)

    def gang(self):
        name, size, cpu, kind = f"g{self.count}", self.pick(2, 3, 4), self.pick(2, 4), self.pick(0, 1, 2, 3)
        options = claims.in_gang(name) | {"priority": self.pick(0, 3, 7), "labels": {"app": name}}
        options |= required("podAffinity", name, ZONE) if kind == 3 else {}
        manifests = [claims.pod_group(name, size - self.pick(0, 0, 1))]
        for number in range(size):
            member = (lsr if kind == 1 else ls)(f"{name}-{number}", cpu, SNN if kind == 1 else None, **options)
            manifests += claims.with_claim(member) if kind == 2 else [member]
        self.submit(*manifests)

    def delete(self):
        for _ in range(self.pick(1, 2, 3)):
            if bound := sorted(each.name for each in self.world.pods if each.node):
                self.world.delete(self.pick(*bound))

    def add_node(self):
        number = len(self.nodes)
        self.nodes.append(name := f"n{number}")
        self.world.add_node(name, MACHINES[number % len(MACHINES)], {ZONE: f"z{number % 3}"})
        self.submit(*(storage.local_volume(f"{name}-{gib}gi", "local", name, gib) for gib in (10, 30)))

    def change_node(self):
        node = self.world.objects["Node", self.pick(*self.nodes)]
        taints = [{"key": "dedicated", "effect": self.pick("NoSchedule", "PreferNoSchedule")}]
        labels = node["metadata"]["labels"] | {ZONE: self.pick("z0", "z1", "z2")}
        relabelled = {"metadata": node["metadata"] | {"labels": labels}}
        change = self.pick({"spec": {"unschedulable": True}}, {"spec": {"taints": taints}}, relabelled)
        closed = [self.world.objects["Node", name] for name in self.nodes]
        self.world.add(*(each | {"spec": {}} for each in closed if each.get("spec")), node | change)

    def change_budget(self):
        self.world.add(budget(self.pick(0, 0, 1, 3)))

    def wait(self):
        """Time passes, and then the pods that were evicted with a grace period are gone."""
        self.world.wait(self.pick(3, 20, 70))
        for name in sorted(each.name for each in self.world.pods if each.terminating):
            self.world.delete(name)

    def restart(self):
        self.world.restart_watcher()
        self.world.restart_planner()

    def restore_checkpoint(self):
        self.world.write_checkpoints()
        self.world.settle()
        self.world.leader.planner = checkpoint.restore(self.world.planner.view, checkpoint.save(self.world.planner))
