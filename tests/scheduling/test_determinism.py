import os
import random
import subprocess
import sys

import pytest
from msgspec.structs import replace

from moorage.events.checkpoints import CheckpointStarted
from moorage.events.decisions import PodPlaced
from moorage.lab.hardware import Hardware
from moorage.model.policies import Strategy
from moorage.numa.fit import fit
from moorage.scheduling._placement import evaluation as survey
from moorage.scheduling._placement.ranking import Ranker
from tests.support import storm
from tests.support.claims import device_class, with_claim
from tests.support.manifests import SNN, ls, lsr, node, pod
from tests.support.replays import replay
from tests.support.storm import DeviceStorm, Storm
from tests.support.world import World

_WISH = {"weight": 7, "preference": {"matchExpressions": [{"key": "z", "operator": "In", "values": ["a"]}]}}
_EVERY_POD = {"matchExpressions": [{"key": "none", "operator": "DoesNotExist"}]}
PREFERS_A = {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [_WISH]}}}
SPREADS = {
    "topologySpreadConstraints": [
        {"maxSkew": 2, "topologyKey": key, "whenUnsatisfiable": when, "labelSelector": _EVERY_POD}
        for key, when in (("z", "DoNotSchedule"), ("kubernetes.io/hostname", "ScheduleAnyway"))
    ]
}


def steps_agree(world, records):
    steps = list(replay(world.log_id, records))
    assert [step for step in steps if step.recorded != step.derived] == []
    return len(steps)


@pytest.mark.parametrize("kind", [Storm, DeviceStorm])
@pytest.mark.parametrize("seed", range(20))
def test_the_same_log_gives_the_same_decisions(seed, kind):
    weather = kind(seed, lossy=False)
    weather.run()
    world = weather.calm()
    assert steps_agree(world, world.records) > 10


@pytest.mark.parametrize("kind", [Storm, DeviceStorm])
@pytest.mark.parametrize("seed", range(20))
def test_a_trimmed_log_gives_the_same_decisions_from_its_checkpoints(seed, kind):
    weather = kind(seed, lossy=False)
    weather.run(200).watch()
    weather.world.write_checkpoints()
    weather.run(200)
    world = weather.calm()
    cuts = [record.sequence for record in world.records if isinstance(record.event, CheckpointStarted)]
    assert cuts
    for cut in cuts:
        assert steps_agree(world, world.records[cut - 1 :]) > 0


def test_a_checkpoint_replays_a_step_that_wakes_more_signatures_than_it_can_try():
    def with_port(manifest):
        manifest["spec"]["containers"][0]["ports"] = [{"hostPort": 80, "containerPort": 80}]
        return manifest

    world = World().add(node("n", allocatable={"cpu": "200", "pods": "500"}))
    world.add(with_port(pod("web", 1, nodeName="n")), pod("hog", 199, nodeName="n"))
    for prefix, count, make in (("z", 20, with_port), ("a", 70, dict)):  # a checkpoint has the younger ones first
        for number in range(count):
            manifest = make(pod(name := f"{prefix}{number:02}", f"{1000 + number}m"))
            world.put(manifest | {"metadata": manifest["metadata"] | {"uid": name}})
        world.settle()
    world.write_checkpoints()
    world.settle()
    world.delete("hog")
    cut = max(record.sequence for record in world.records if isinstance(record.event, CheckpointStarted))
    assert steps_agree(world, world.records[cut - 1 :]) > 1


def test_an_altered_decision_is_found():
    world = World().add_node().add(lsr("a", 2)).add(lsr("b", 2))
    at, record = next((i, r) for i, r in enumerate(world.records) if isinstance(r.event, PodPlaced))
    altered = replace(record.event, placement=replace(record.event.placement, node="elsewhere"))
    world.records[at] = record._replace(event=altered)
    assert [step.step for step in replay(world.log_id, world.records) if not step.agrees] == [altered.step]


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_another_process_with_another_hash_seed_decides_the_same(hash_seed, pytestconfig):
    command = [sys.executable, "-m", "tests.support.storm", *map(str, range(5))]
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    printed = subprocess.check_output(command, env=environment, cwd=pytestconfig.rootpath, text=True)
    assert printed.strip() == storm.digest(range(5))


def test_caches_change_no_result(monkeypatch):
    cached = storm.digest(range(5))
    monkeypatch.setattr(survey, "_CACHED_KEYS", 1)
    monkeypatch.setattr("moorage.scheduling._alignment.fit_cache.likeness", lambda *_: None)
    monkeypatch.setattr("moorage.scheduling._placement.ranking._ScoreCache.catch_up", lambda self, pod: False)
    monkeypatch.setattr("moorage.scheduling._placement.fixed_scores.FixedScores.catch_up", lambda self, pod: False)
    monkeypatch.setattr("moorage.scheduling._placement.ranking.class_of", lambda *_: object())
    monkeypatch.setattr("moorage.scheduling._placement.placer._is_told_by_key", lambda plugin: False)
    monkeypatch.setattr("moorage.scheduling._alignment.locality.fit", fit.__wrapped__)
    monkeypatch.setattr("moorage.dra.pools._VERDICTS_KEPT", 1)
    monkeypatch.setattr("moorage.dra.cel._VERDICTS_KEPT", 0)
    monkeypatch.setattr("moorage.scheduling.plugins.resources.Resources.queueing_hint", lambda *_: True)
    assert storm.digest(range(5)) == cached


@pytest.mark.parametrize("seed", range(6))
def test_ranking_finds_what_asking_every_rule_about_every_node_would(seed, monkeypatch):
    rng, compared, best = random.Random(seed), [], Ranker.best

    def checked(self, pod, count, within):
        evaluator = survey.Evaluator(self._ledger, self._of_node + self._of_usage + self._cluster_plugins)
        found, whole = best(self, pod, count, within), evaluator.filter_nodes(pod)
        compared.append(found == (evaluator.best(whole, count), len(whole.candidates)))
        return found

    monkeypatch.setattr(Ranker, "best", checked)
    monkeypatch.setattr("moorage.scheduling._placement.ranking._KEPT_PARTS", seed)
    world = World(
        node_strategy=rng.choice([Strategy.LEAST_ALLOCATED, Strategy.MOST_ALLOCATED, Strategy.LEAST_FRAGMENTED])
    ).add(device_class())
    for turn in range(50):
        if turn < 4 or rng.random() < 0.15:
            machine, labels = Hardware(gpus_per_zone=(at := rng.randrange(6)) % 3), {"z": rng.choice("ab")}
            taints = {"taints": [{"key": "a", "effect": "PreferNoSchedule"}]} if rng.random() < 0.15 else {}
            world.add_node(f"n{at}", machine, labels).add(machine.node(f"n{at}", labels) | {"spec": taints})
        manifest = rng.choice([lsr, ls])(f"p{turn}", rng.choice([1, 2, 10]), rng.choice([None, SNN, "BestEffort"]))
        manifest["spec"] |= rng.choice([{}, {}, PREFERS_A, SPREADS])
        world.add(*(with_claim(manifest) if rng.random() < 0.3 else [manifest]))
        if rng.random() < 0.4:
            world.delete(rng.choice(world.pods).name)
    assert len(compared) >= 50
    assert all(compared)
