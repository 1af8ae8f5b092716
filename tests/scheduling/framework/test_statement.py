import copy
import random

import numpy as np
import pytest

from moorage.lab.hardware import TWO_ZONES
from moorage.scheduling._framework.plugin import Plugin
from moorage.scheduling._framework.statement import Evict, Pipeline, Statement
from moorage.scheduling._placement.evaluation import Evaluator
from tests.support.manifests import container, holding, lsr
from tests.support.storm import random_pod
from tests.support.world import World, fact_of

REPELS = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "x"}}}
        ]
    }
}


def pod_of(manifest):
    manifest["metadata"]["uid"] = manifest["metadata"]["name"]
    return fact_of(manifest).pod


def snapshot(ledger):
    rows = np.arange(len(ledger.table))
    nodes = {name: (node.pods, node.used, node.machine and node.occupancy) for name, node in ledger.nodes.items()}
    free = {resource: ledger.table.free(resource, rows).tolist() for resource in ("cpu", "memory", "pods")}
    return copy.deepcopy((ledger.pods, ledger.pod_counts.terms, nodes, free))


class Recorder(Plugin):
    name = "recorder"

    def __init__(self):
        self.allocated = []

    def on_allocate(self, pod, node, placement):
        self.allocated.append(pod)
        return placement

    def on_undo(self, pod, placement):
        assert self.allocated.pop() is pod


@pytest.mark.parametrize("seed", range(60))
def test_undo_restores_the_ledger_exactly(seed):
    rng = random.Random(seed)
    world = World().add_node("a").add_node("b").add(*(random_pod(rng, f"old-{i}") for i in range(5)))
    world.add(holding("on a missing node", "0-1", 2, node="gone", affinity=REPELS))
    ledger, recorder = world.planner.ledger, Recorder()
    plugins = [recorder, *world.planner.handle.placer.plugins]
    evaluator, before, evicted_from = Evaluator(ledger, plugins), snapshot(ledger), set()
    with Statement(ledger, plugins) as statement:
        for number in range(12):
            if number == 0 or (ledger.pods and rng.random() < 0.3):
                uid = rng.choice(sorted(ledger.pods))
                evicted_from.add(ledger.pods[uid].node)
                statement.evict(uid)
                assert number or snapshot(ledger) != before
                continue
            manifest = random_pod(rng, f"new-{number}")
            manifest["spec"]["containers"].append(container("port", ports=[{"hostPort": rng.randint(1, 9)}]))
            survey = evaluator.filter_nodes(pod := pod_of(manifest))
            if len(survey.feasible):
                node = evaluator.best(survey, 1)[0].node
                (statement.pipeline if node in evicted_from else statement.allocate)(pod, node)
    assert snapshot(ledger) == before
    assert recorder.allocated == []


def test_a_hook_that_fails_undoes_the_whole_statement(world):
    ledger, recorder = world.add_node().planner.ledger, Recorder()
    before = snapshot(ledger)

    def plan():
        with Statement(ledger, [recorder, *world.planner.handle.placer.plugins]) as statement:
            statement.allocate(pod_of(lsr("a", 10)), "n")
            statement.allocate(pod_of(lsr("b", 10)), "n")

    with pytest.raises(ValueError, match="n cannot take the pod"):
        plan()
    assert (snapshot(ledger), recorder.allocated) == (before, [])


def test_an_eviction_frees_room_only_for_pipelining_and_only_a_fact_frees_it_for_good(world):
    ledger = world.add_node("n", TWO_ZONES).add(lsr("victim", 16)).planner.ledger
    [victim] = ledger.pods
    with Statement(ledger, world.planner.handle.placer.plugins) as statement:
        statement.evict(victim)
        with pytest.raises(ValueError, match="can only be pipelined"):
            statement.allocate(pod_of(lsr("p", 8)), "n")
        assert statement.pipeline(pod_of(lsr("p", 8)), "n").allocation.cpus == "0-7"
        assert [type(operation) for operation in statement.commit()] == [Evict, Pipeline]
    assert ledger.pods.keys() == {victim, "p"}
