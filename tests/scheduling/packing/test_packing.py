"""The strategy LeastFragmented. Where MostAllocated is run beside it, it shows that the scenario has a trap."""

import random

import pytest

from loadtests.packing import manifests, mixes
from loadtests.packing.audit import Audit
from loadtests.packing.trial import percent_allocated
from moorage.events.checkpoints import CheckpointStarted
from moorage.events.decisions import PodPlaced
from moorage.lab.hardware import Hardware
from moorage.model.policies import Strategy
from moorage.scheduling import checkpoint
from moorage.scheduling._packing import packer, stock, worth
from moorage.scheduling._packing import profile as mix
from moorage.scheduling._packing.profile import WorkloadProfile
from tests.support.claims import device, device_class, given, option, pool, with_claim
from tests.support.manifests import SNN, lsr, node, pod
from tests.support.replays import replay
from tests.support.world import World, fact_of

LEARNT, FULLEST = Strategy.LEAST_FRAGMENTED, Strategy.MOST_ALLOCATED
GPU = "example.com/gpu"
UID = {"uid": "probe"}


def packing(strategy=LEARNT):
    return World(node_strategy=strategy, numa_strategy=strategy).add(device_class())


def shared_gpus(name, *models, cpu=64):
    shared = {"allowMultipleAllocations": True, "capacity": {"memory": {"value": "10Gi"}}}
    listed = [device(f"gpu-{index}", None, {"model": model}, **shared) for index, model in enumerate(models)]
    return node(name, allocatable={"cpu": str(cpu)}), pool(name, listed, node=name)


def share(world, name, gib, *models, cpu=1):
    selectors = [f"device.attributes['gpu.example.com'].model == '{model}'" for model in models]
    wanted = option(1, *selectors, capacity={"requests": {"memory": f"{gib}Gi"}})
    return world.submit(*with_claim(pod(name, cpu), gpu=wanted)).node, *given(world.claim(name))


def came_and_went(world, submit, times=4):
    for index in range(times):
        submit(f"earlier-{index}")
        world.delete(f"earlier-{index}")


def forecast(world):
    return {
        (shape.millicores, len(shape.wants)): count
        for shape, count in world.planner.ledger.plugin_state(WorkloadProfile).shape_weights
    }


@pytest.mark.parametrize(("usual", "gpu"), [(4, "gpu-0"), (5, "gpu-1")])
def test_a_share_goes_to_the_gpu_whose_rest_the_usual_pod_can_use(usual, gpu):
    world = packing().add(*shared_gpus("n", "a", "b"))
    came_and_went(world, lambda name: share(world, name, usual))
    share(world, "five", 5, "a"), share(world, "three", 3, "b")
    assert share(world, "p", 1) == ("n", gpu)  # five and seven GiB were free


@pytest.mark.parametrize(("strategy", "chosen"), [(LEARNT, "b"), (FULLEST, "a")])
def test_a_model_that_pods_ask_for_is_kept_for_them(strategy, chosen):
    world = packing(strategy).add(*shared_gpus("a", "rare"), *shared_gpus("b", "common"))
    came_and_went(world, lambda name: share(world, name, 10, "rare"), 1)
    assert share(world, "p", 10) == (chosen, "gpu-0")


@pytest.mark.parametrize(("strategy", "chosen"), [(LEARNT, "large"), (FULLEST, "small")])
@pytest.mark.parametrize("by_dra", [True, False])
def test_a_pod_without_a_gpu_does_not_take_the_cpus_that_one_needs(strategy, chosen, by_dra):
    world = packing(strategy)
    for name, cpu in ("small", 8), ("large", 16):
        world.add(*shared_gpus(name, "a", cpu=cpu) if by_dra else [node(name, allocatable={"cpu": str(cpu), GPU: "1"})])
    came_and_went(world, lambda n: share(world, n, 10, cpu=6) if by_dra else world.add(pod(n, 6, more={GPU: 1})), 1)
    assert world.submit(pod("p", 4)).node == chosen


@pytest.mark.parametrize(("strategy", "zone", "last"), [(LEARNT, 1, "n"), (FULLEST, 0, None)])
def test_a_zone_is_chosen_so_that_the_usual_pod_still_fits(strategy, zone, last):
    world = packing(strategy).add_node()
    came_and_went(world, lambda name: world.add(lsr(name, 6, SNN)))
    world.add(lsr("first", 2, SNN))
    assert list(world.submit(lsr("p", 2, SNN)).zones) == [zone]
    assert [world.submit(lsr(name, 6, SNN)).node for name in "ab"] == ["n", last]


def test_a_pod_or_node_that_names_a_strategy_keeps_it():
    world = packing().add_node("a").add_node("b", labels={"node.koordinator.sh/numa-allocate-strategy": FULLEST.value})
    world.add(lsr("p", 2, SNN), lsr("own", 2, SNN, strategy="LeastAllocated"))
    usual, own = ({each.node: each.by_plugin for each in world.decisions_on(name)[0].scores} for name in ("p", "own"))
    assert (usual["a"]["packing"] > 0, usual["b"]["packing"], "packing" in own["a"]) == (True, 0, False)


def test_fewer_zones_count_before_the_packing():
    world = packing().add_node("snug", Hardware(cores_per_zone=2)).add_node("wide", Hardware(cores_per_zone=32))
    assert world.submit(lsr("p", 8, "Restricted")).node == "wide"


def test_a_pod_cannot_name_the_strategy():
    answer = packing().add_node().submit(lsr("p", 2, SNN, strategy=LEARNT.value))
    assert (answer.node, "numaAllocateStrategy" in answer.message) == (None, True)


def test_nothing_is_learnt_or_scored_while_it_is_off():
    world = World().add(node("n"), pod("p", 1))
    assert "packing" not in world.events(PodPlaced)[0].scores[0].by_plugin
    assert world.planner.ledger.plugin_state(WorkloadProfile).save() == []


def test_a_pod_that_waits_counts_once():
    world = packing().add(node("n", allocatable={"cpu": "4"}), pod("large", 8))
    counted = world.planner.ledger.plugin_state(WorkloadProfile).save()
    world.wait(30)
    assert world.add(node("m", allocatable={"cpu": "8"}))["large"].node == "m"
    assert (list(forecast(world)), world.planner.ledger.plugin_state(WorkloadProfile).save()) == ([(8000, 0)], counted)


def test_a_pod_that_first_waited_for_its_claim_counts():
    world = packing().add(node("n"), pool("n", [device("gpu-0")]))
    its_claim, late = with_claim(pod("late", 2))
    world.add(late).wait(3)
    assert world.add(its_claim)["late"].node == "n"
    assert [shape.millicores for shape, _ in world.planner.ledger.plugin_state(WorkloadProfile).shape_weights] == [2000]


def test_a_successor_learns_from_the_running_pods():
    world = packing().add(*shared_gpus("n", "a"), pod("gone", 2), pod("other", 3, nodeName="n", schedulerName="other"))
    share(world, "running", 1, cpu=4)
    world.delete("gone")
    world.restart_planner()
    world.add(pod("p", 5))
    assert set(forecast(world)) == {(4000, 1), (5000, 0)}


def test_the_mix_is_bounded_and_follows_a_change(monkeypatch):
    monkeypatch.setattr(mix, "MOST_COUNTED", 12)
    monkeypatch.setattr(mix, "MOST_WEIGHTED", 3)
    monkeypatch.setattr(mix, "_LONGEST_INTERVAL", 2)
    world = packing().add(node("n", allocatable={"cpu": "999", "pods": "999"}))
    world.add(*(pod(f"old-{n}", 1) for n in range(30)), *(pod(f"odd-{n}", f"{10 + n}m") for n in range(20)))
    [saved] = world.planner.ledger.plugin_state(WorkloadProfile).save()
    assert (len(saved.counts), len(saved.forecast), saved.forecast[0][0].millicores) == (12, 3, 1000)
    world.add(*(pod(f"new-{n}", 2) for n in range(10)))
    assert next(iter(forecast(world))) == (2000, 0)


def test_huge_amounts_and_a_selector_that_fails_harm_no_other_pod():
    world = packing().add(*shared_gpus("a", "a"), node("b", allocatable={"cpu": "9T", "memory": "7Ei", GPU: "1M"}))
    world.add(pod("huge", "8T", "6Ei", more={GPU: 3}))
    world.add(*with_claim(pod("some"), gpu=option(1, "device.attributes['gpu.example.com'].absent == 1")))
    assert (world["huge"].node, world["some"].node, share(world, "p", 1)) == ("b", None, ("a", "gpu-0"))


def busy_world():
    """Shares, pinned pods and plain ones come and go, across two checkpoints and a takeover."""
    dice, world, live = random.Random(0), packing(), []
    world.add(*shared_gpus("a", "x", "y", cpu=16), *shared_gpus("b", "y", "y", "y", cpu=12))
    world.add_node("c", Hardware(gpus_per_zone=2)).add_node("d")
    kinds = [
        lambda name: share(world, name, dice.choice([1, 3, 4, 10]), *dice.choice([(), (), ("y",)]), cpu=2),
        lambda name: world.add(lsr(name, dice.choice([2, 3, 5]), SNN)),
        lambda name: world.add(*with_claim(lsr(name, 2, SNN))),
        lambda name: world.add(pod(name, dice.choice([1, 3]))),
    ]
    for index in range(40):
        live.append(f"pod-{index}")
        dice.choice([kinds[0], *kinds])(live[-1])
        if index % 2:
            world.delete(live.pop(dice.randrange(len(live))))
        if index in (10, 32):
            world.write_checkpoints()
        if index == 28:
            world.restart_planner()
    return world


def test_it_replays_from_the_start_and_from_checkpoints_whatever_is_cached(monkeypatch):
    world = busy_world()
    cuts = [record.sequence - 1 for record in world.records if isinstance(record.event, CheckpointStarted)]
    assert (len(cuts), len(world.events(PodPlaced)) > 30) == (2, True)
    for module, limit in (packer, "_COSTS_KEPT"), (worth, "_REGIONS_KEPT"), (stock, "_EXTRA_ENTRIES"):
        monkeypatch.setattr(module, limit, -1000)
    for cut in (0, *cuts):
        assert {step.recorded == step.derived for step in replay(world.log_id, world.records[cut:])} == {True}
    saved = checkpoint.save(world.planner)
    assert checkpoint.save(checkpoint.restore(world.planner.view, saved)) == saved


@pytest.mark.parametrize("manifest", [pod("probe", 1), lsr("probe", 2, SNN)])
def test_the_score_of_one_node_is_the_one_that_it_gets_among_all(manifest):
    world = packing().add_node("a").add_node("b").add(lsr("pinned", 7, SNN), lsr("small", 6, SNN))
    placer, probe = world.planner.handle.placer, fact_of(manifest | {"metadata": manifest["metadata"] | UID}).pod
    among_all = placer.evaluator.best(placer.evaluator.filter_nodes(probe), 3)
    assert (placer.place_pod(probe).scores, among_all[0].total > among_all[1].total) == (among_all, True)


def test_the_load_test_packs_a_trace_more_tightly_than_spreading_does(tmp_path):
    (tmp_path / mixes.NODE_LIST).write_text("sn,cpu_milli,memory_mib,gpu,model\na,32000,9000,4,T4\nb,32000,9000,4,G2\n")
    rows = "1000,100,1,300,\n2000,100,1,700,T4|G2\n4000,100,2,1000,\n1000,100,0,0,\n"
    (tmp_path / mixes.POD_LIST).write_text(f"cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n{rows}")
    trace = mixes.read_trace(tmp_path)
    spread, packed = (sum(percent_allocated(trace, s, n) for n in range(3)) for s in (Strategy.LEAST_ALLOCATED, LEARNT))
    assert spread < packed <= 300
    (tmp_path / mixes.POD_LIST).write_text("cpu_milli,memory_mib,num_gpu,gpu_milli\n1,1,1,1\n1,many,1,1\n")
    with pytest.raises(mixes.TraceError, match="line 3: memory_mib is 'many'"):
        mixes.read_trace(tmp_path)


def test_the_load_test_notices_a_gpu_that_is_given_out_too_often():
    job, audit = mixes.Job(1, 1, 1, 600), Audit([mixes.Machine("n", 9, 9, 1)])
    bound = manifests.pod("p", job, pinned=False) | {"spec": {"nodeName": "n"}}
    result = {"pool": "n", "device": "gpu-0", "consumedCapacity": {manifests.CAPACITY: "600"}}
    claim = {"status": {"allocation": {"devices": {"results": [result]}}, "reservedFor": [{"uid": "p"}]}}
    audit.check(job, bound, claim)
    with pytest.raises(AssertionError, match="too much of gpu-0"):
        audit.check(job, bound, claim)
