"""Random changes to a full cluster. No time passes, so only a queueing hint can wake a pod that has come to fit."""

import random
from collections import Counter

import pytest

from moorage.lab.hardware import TWO_ZONES
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._placement.placer import Placer
from moorage.scheduling._results import Placed
from moorage.scheduling.plugins import PLUGINS
from tests.support.claims import device_class, gpus, in_gang, option, pod_group, pool, with_claim
from tests.support.manifests import SNN, container, lsr, pod
from tests.support.storage import NO_PROVISIONER, claim_spec, local_volume, mount, storage_class, volume_claim
from tests.support.world import World, fact_of

NODES, APPS = "abc", ("red", "blue")


class Churn:
    preemption = False

    def __init__(self, seed):
        self.rng, self.made = random.Random(seed), 0
        self.world = World(preemption=self.preemption).add(device_class(), storage_class("local", NO_PROVISIONER))
        self.world.add(*map(TWO_ZONES.topology, NODES))
        self.changes = {self.submit: 10, self.delete: 4, self.finish: 1, self.relabel: 1, self.change_node: 4}
        self.changes |= {self.delete_node: 0.3, self.change_devices: 1.5, self.add_volume: 0.7}
        self.changes |= {self.relabel_namespace: 0.7, self.limit_volumes: 0.7}

    def run(self, count=70):
        """Returns how many waiting pods were started by a change."""
        woken = 0
        for change in self.rng.choices(list(self.changes), list(self.changes.values()), k=count):
            waiting = {each.name for each in self.world.pods if not each.node}
            change()
            self.world.settle()
            woken += sum(bool(each.node) for each in self.world.pods if each.name in waiting)
            self.assert_no_waiting_pod_fits(change.__name__)
        return woken

    def assert_no_waiting_pod_fits(self, change):
        """Judged on a ledger of its own, made from the objects alone."""
        ledger, facts = Ledger(scheduler_names=["moorage"]), list(map(fact_of, self.world.objects.values()))
        for fact in facts:
            ledger.record(fact)
        placer, planned = Placer(ledger, self.world.config), self.world.planner.ledger.pods.keys() - ledger.pods.keys()
        assert not planned
        jobs = {}
        for waiting in (fact_of(each.manifest).pod for each in self.world.pods if not each.node):
            if waiting.scheduler == "moorage" and not waiting.finished:
                jobs.setdefault(waiting.gang_name or str(waiting.ref), []).append(waiting)
        for name, pods in jobs.items():
            with ledger.without_nominees_below(pods[0].priority), placer.statement() as trial:
                fits = all(isinstance(placer.add_pod(trial, each, 0), Placed) for each in pods)
            assert not (fits and len(pods) == (2 if pods[0].gang else 1)), f"{name} fits after {change}"

    def submit(self):
        rng, self.made = self.rng, self.made + 1
        options, app = {"labels": {"app": rng.choice(APPS)}}, {"matchLabels": {"app": rng.choice(APPS)}}
        term = {"topologyKey": rng.choice(["zone", "kubernetes.io/hostname"]), "labelSelector": app}
        term |= rng.choice([{}, {"namespaceSelector": {"matchLabels": {"team": "x"}}}])
        required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": app}
        rules = [
            {"affinity": {"podAffinity": required}},
            {"affinity": {"podAntiAffinity": required}},
            {"topologySpreadConstraints": [spread]},
            {"nodeSelector": {"zone": rng.choice("12")}},
            {"tolerations": [{"key": "t", "operator": "Exists"}]},
            {"containers": [container(cpu=1, ports=[{"hostPort": 80}])]},
            {"volumes": [{"name": "d", "awsElasticBlockStore": {"volumeID": f"disk-{rng.randrange(4)}"}}]},
        ]
        for rule in rng.sample(rules, rng.choice([0, 1, 1, 2])):
            options |= rule
        name, cpu, others = f"p{self.made}", rng.choice([1, 2, 4, 6, 10]), []
        if rng.random() < 0.1:
            others, options = [volume_claim(name, claim_spec("local"))], options | {"volumes": [mount(name)]}
        manifest = lsr(name, cpu, SNN, **options) if rng.random() < 0.3 else pod(name, cpu, **options)
        manifests = with_claim(manifest, gpu=option(rng.choice([1, 2]))) if rng.random() < 0.25 else [manifest]
        for each in (*others, *manifests):
            self.world.put(each)

    def delete(self):
        if pods := self.world.pods:
            self.world.remove(self.rng.choice(pods).name)

    def finish(self):
        if bound := [each for each in self.world.pods if each.node]:
            self.world.patch(self.rng.choice(bound).name, phase="Succeeded")

    def relabel(self):
        if pods := self.world.pods:
            manifest = self.rng.choice(pods).manifest
            manifest["metadata"]["labels"]["app"] = self.rng.choice(APPS)
            self.world.put(manifest)

    def change_node(self):
        rng = self.rng
        manifest = TWO_ZONES.node(rng.choice(NODES), {"zone": rng.choice("12")})
        taint = {"taints": [{"key": "t", "effect": "NoSchedule"}]}
        self.world.put(manifest | {"spec": rng.choice([{}, {}, taint, {"unschedulable": True}])})

    def delete_node(self):
        if ("Node", name := self.rng.choice(NODES)) in self.world.objects:
            self.world.remove(name, "Node")

    def change_devices(self):
        self.world.put(pool(name := self.rng.choice(NODES), gpus(self.rng.randint(1, 3), 0), node=name))

    def add_volume(self):
        self.made += 1
        self.world.put(local_volume(f"v{self.made}", "local", node=self.rng.choice(NODES)))

    def relabel_namespace(self):
        self.world.put(
            {"kind": "Namespace", "metadata": {"name": "default", "labels": {"team": self.rng.choice("xy")}}}
        )

    def limit_volumes(self):
        drivers = [{"name": "ebs.csi.aws.com", "allocatable": {"count": self.rng.randrange(3)}}]
        self.world.put({"kind": "CSINode", "metadata": {"name": self.rng.choice(NODES)}, "spec": {"drivers": drivers}})


class CompetingChurn(Churn):
    """Adds priorities and preemption, gangs of two equal pods, and pods that another scheduler has nominated."""

    preemption = True

    def __init__(self, seed):
        super().__init__(seed)
        self.changes |= {self.submit_gang: 2, self.nominate: 1.5}

    def submit(self):
        super().submit()
        manifest = self.world.objects["Pod", f"p{self.made}"]
        self.world.unwatched.pop()
        manifest["spec"] |= {
            "priority": self.rng.choice([0, 0, 5]),
            "preemptionPolicy": self.rng.choice([None, "Never"]),
        }
        self.world.put(manifest)

    def submit_gang(self):
        self.made += 1
        gang, cpu = f"g{self.made}", self.rng.choice([2, 4, 8])
        for each in (pod_group(gang, 2), *(pod(f"{gang}-{number}", cpu, **in_gang(gang)) for number in range(2))):
            self.world.put(each)

    def nominate(self):
        self.made += 1
        nominee = pod(f"n{self.made}", self.rng.choice([4, 8]), priority=self.rng.choice([0, 3]), schedulerName="other")
        self.world.put(nominee | {"status": {"nominatedNodeName": self.rng.choice(NODES)}})


@pytest.mark.parametrize("kind", [Churn, CompetingChurn])
def test_at_rest_no_waiting_pod_fits(kind):
    woken = Counter(min(kind(seed).run(), 3) for seed in range(12))
    assert woken[3] >= 8


@pytest.mark.parametrize("name", ["resources", "taints", "host-ports", "devices", "spread", "pod-affinity"])
@pytest.mark.long
def test_a_plugin_that_gives_no_hint_is_caught(monkeypatch, name):
    [plugin] = [each for each in PLUGINS if each.name == name]
    monkeypatch.setattr(plugin, "queueing_hint", lambda self, pod, change: False)
    with pytest.raises(AssertionError, match="fits after"):
        [Churn(seed).run() for seed in range(200)]
