"""Each project's rules, sub-groups and ranks, and what is said about those that cannot be used."""

from itertools import permutations

import pytest
from msgspec.structs import replace

from moorage.events.decisions import PodPlaced
from moorage.model.pools import Pools
from moorage.scheduling._cycle import SchedulingCycle
from moorage.scheduling.whatif.remedies import remedies_for
from tests.support.claims import pod_group
from tests.support.manifests import owned_by
from tests.support.network import (
    BLOCK,
    RACK,
    G,
    K,
    by_pattern,
    gather,
    hypernode,
    in_parts,
    kueue_topology,
    member,
    occupant,
    pods_by_rack,
    racked,
    racks_of,
    ruled_gang,
    sub_group_policy,
)
from tests.support.queues import gpu_node, queued, victims
from tests.support.world import World, fact_of

RACK_REQUIRED = {f"{K}/podset-required-topology": RACK}


@pytest.fixture
def world():
    return World().add(*racked())


def slices(size, level=RACK):
    return {f"{K}/podset-slice-required-topology": level, f"{K}/podset-slice-size": str(size)}


def gang_with(size, annotations, least=None, gpus=8):
    return [pod_group("g", least or size), *(member("g", n, gpus, annotations=annotations) for n in range(size))]


def test_members_beyond_the_minimum_stay_in_the_required_domain(world):
    world.add(*ruled_gang("g", 7, least=2)).wait(120)
    assert racks_of(world, "g") == ["r4"] * 5 + [None] * 2
    assert "lies in the rack r4" in world["g-6"].message


def test_a_domain_is_chosen_for_all_members_and_not_only_the_minimum(world):
    assert racks_of(world.add(*ruled_gang("g", 4, least=1)), "g") == ["r2"] * 4


def test_a_gang_that_fits_on_one_node_takes_the_fullest_such_node(world):
    world.add(occupant("r4-2", 4), *ruled_gang("g", 4, gpus=1))
    assert {world[f"g-{n}"].node for n in range(4)} == {"r4-2"}


def test_the_fewest_children_come_before_the_fewest_slots():
    world = World().add(*racked({"a": {"r1": 2, "r2": 2, "r3": 2}, "b": {"r4": 4, "r5": 4}}))
    assert pods_by_rack(world.add(*ruled_gang("g", 6, "block")), "g") == {"r4": 4, "r5": 2}


def test_scores_break_ties_between_children():
    world = World().add(*racked({"a": {"r1": 2, "r2": 2, "r3": 2}}))
    world.add(*(occupant(node, 0, cpu=32) for node in ("r1-0", "r1-1")), *ruled_gang("g", 4, "block", cpu=1))
    assert racks_of(world, "g") == ["r2", "r2", "r3", "r3"]


def test_nodes_in_no_domain_are_refused_by_a_required_rule_and_used_by_a_preferred_one():
    world = World().add(*racked({"a": {"r1": 1}}), gpu_node("x-0"), gpu_node("x-1"))
    world.add(*ruled_gang("hard", 2), *ruled_gang("soft", 3, required=False))
    assert (pods_by_rack(world, "hard"), pods_by_rack(world, "soft")) == ({}, {"r1": 1, "x": 2})


def test_a_rack_name_that_two_blocks_share_is_two_racks():
    nodes = [gpu_node(f"{block}-{n}", 8, {BLOCK: block, RACK: "rack-1"}) for block in "ab" for n in range(2)]
    world = World().add(*nodes, kueue_topology(version="v1beta1"), *ruled_gang("g", 3, project="kueue"))
    assert "holds 3 members; a/rack-1 holds 2" in world["g-0"].message


def test_a_label_that_no_topology_lists_is_one_level(world):
    clique = "nvidia.com/gpu.clique"
    world.add(
        *(gpu_node(f"{name}-{n}", 8, {clique: name}) for name, count in (("c1", 4), ("c2", 2)) for n in range(count))
    )
    assert racks_of(world.add(*gang_with(2, {f"{K}/podset-required-topology": clique})), "g") == ["c2"] * 2


def test_kueues_rules_bind_the_members_with_equal_values(world):
    workers = [member("g", n, annotations=RACK_REQUIRED) for n in range(5)]
    others = [member("g", n, annotations={f"{K}/podset-required-topology": BLOCK}) for n in range(5, 11)]
    racks = racks_of(world.add(pod_group("g", 11), *workers, *others), "g")
    assert racks == ["r4"] * 5 + ["r2"] * 4 + ["r1"] * 2


def test_a_pod_that_kueue_has_assigned_goes_by_its_node_selector(world):
    assigned = {"labels": {f"{K}/podset": "main"}, "nodeSelector": {BLOCK: "a"}}
    assert pods_by_rack(world.add(*ruled_gang("g", 6, project="kueue", **assigned)), "g") == {"r1": 2, "r2": 4}


def test_koordinators_rule_covers_the_gang_group(world):
    linked = {f"{G}/groups": '["default/g", "default/h"]'}
    first, second = ruled_gang("g", 2, project="koordinator"), [pod_group("h", 2), member("h", 0), member("h", 1)]
    first[0]["metadata"]["annotations"] |= linked
    second[0]["metadata"]["annotations"] = linked
    world.add(*first, *second)
    assert racks_of(world, "g") + racks_of(world, "h") == ["r2"] * 4


def test_the_lowest_layer_that_must_gather_counts(world):
    world.add(*gang_with(6, gather(block="MustGather", rack="MustGather")))
    assert "no rack holds 6" in world["g-0"].message


def test_pods_without_a_gang_are_grouped_by_controller(world):
    def replica(n):
        return owned_by("Job", queued(f"job-{n}", "", 8, annotations=RACK_REQUIRED))

    assert racks_of(world.add(*map(replica, range(3))), "job") == ["r3"] * 3
    assert racks_of(world.add(replica(3), queued("lone-0", "", 8, annotations=RACK_REQUIRED)), "job")[3] is None
    assert world["lone-0"].node
    for n in range(3):
        world.remove(f"job-{n}")
    assert world.add()["job-3"].node


def test_a_small_launcher_joins_the_workers_rack(world):
    world.add(*ruled_gang("g", 3, least=4), member("g", 3, 0, cpu=1))
    assert racks_of(world, "g") == ["r3"] * 4


def test_members_that_repel_each_other_count_one_to_a_node(world):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "g"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    assert racks_of(world.add(*ruled_gang("g", 4, gpus=1, labels={"app": "g"}, affinity=affinity)), "g") == ["r2"] * 4


def test_mixed_shapes_that_fit_only_one_way_are_placed():
    world = World().add(*racked({"a": {"r1": 2}}))
    rule = {"networkTopology": {"highestTierAllowed": 1}}
    world.add(pod_group("g", 6, **rule), *(member("g", n, gpus) for n, gpus in enumerate((3, 3, 3, 3, 2, 2))))
    assert racks_of(world, "g") == ["r1"] * 6


@pytest.mark.parametrize("said", [slices(3), gather(rack=("PreferGather", 3))])
def test_each_slice_of_consecutive_ranks_lies_in_one_rack(world, said):
    racks = racks_of(world.add(*gang_with(9, said)), "g")
    assert [set(racks[start : start + 3]) for start in (0, 3, 6)] == [{"r3"}, {"r4"}, {"r2"}]


def test_a_replacement_returns_to_its_own_slice(world):
    gang = gang_with(6, slices(3))
    world.add(*gang)
    for lost in (1, 4):
        world.delete(f"g-{lost}")
    assert world.submit(gang[5]).node.startswith("r4")
    assert world.submit(gang[2]).node.startswith("r3")


def test_a_replacement_without_a_rank_fills_the_gap(world):
    def unranked(name):
        return queued(name, "", 8, annotations=slices(2) | {"scheduling.k8s.io/group-name": "g"})

    world.add(
        pod_group("g", 4),
        *(unranked(f"g-{n}") for n in (9, 10, 11, 12)),
        *map(occupant, ("r2-0", "r2-1", "r4-0", "r4-1")),
    )
    before = racks_of(world, "g")
    assert before[0] == before[1] != before[2] == before[3]
    world.delete("g-12")
    assert world.submit(unranked("g-1")).node.startswith(before[2])


def test_further_sub_groups_are_placed_whole_as_they_fit(world):
    world.add(*in_parts(ruled_gang("g", 9, "block", least=3, group={"subGroupPolicy": [sub_group_policy(3)]}), 3))
    assert racks_of(world, "g") == ["r3"] * 3 + ["r4"] * 3 + [None] * 3
    assert racks_of(world.add(*racked({"b": {"r3": 3, "r4": 5, "r5": 2}})), "g")[6:] == [None] * 3
    assert racks_of(world.add(gpu_node("r5-2", 8, {BLOCK: "b", RACK: "r5"})), "g")[6:] == ["r5"] * 3


def test_a_gang_needs_its_minimum_of_sub_groups(world):
    policy = {"subGroupPolicy": [sub_group_policy(4, least=3)]}
    world.add(*in_parts([pod_group("g", 1, **policy), *(member("g", n) for n in range(12))], 4))
    assert not world.events(PodPlaced)
    assert "no rack holds 4 members" in world["g-0"].message


def test_an_incomplete_sub_group_waits_for_its_last_pod(world):
    gang = in_parts([pod_group("g", 2, subGroupPolicy=[sub_group_policy(2)]), *(member("g", n) for n in range(4))], 2)
    world.add(*gang[:-1]).wait(3)
    assert (racks_of(world, "g")[2], "part-1 of the gang default/g needs 2" in world["g-2"].message) == (None, True)
    racks = racks_of(world.add(gang[-1]), "g")
    assert racks[2] == racks[3] is not None


def test_anti_affinity_keeps_sub_groups_apart(world):
    gang = in_parts(
        [pod_group("g", 4, subGroupPolicy=[sub_group_policy(2)]), *(member("g", n, 1) for n in range(4))], 2
    )
    for each in gang[1:]:
        own = each["metadata"]["labels"]["part"]
        others = [{"key": "part", "operator": "Exists"}, {"key": "part", "operator": "NotIn", "values": [own]}]
        term = {"topologyKey": RACK, "labelSelector": {"matchExpressions": others}}
        each["spec"]["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    racks = racks_of(world.add(*gang), "g")
    assert racks[0] == racks[1] != racks[2] == racks[3] is not None


@pytest.mark.parametrize(
    "key", [f"{G}/network-topology-index", f"{K}/pod-group-pod-index", "apps.kubernetes.io/pod-index"]
)
def test_a_rank_is_read_from_a_label_too(world, key):
    gang = ruled_gang("g", 6, required=False)
    for n, each in enumerate(gang[1:]):
        del each["metadata"]["annotations"]["volcano.sh/task-index"]
        each["metadata"]["labels"][key] = str(5 - n)
    assert racks_of(world.add(*gang), "g") == ["r1"] * 2 + ["r2"] * 4


def test_members_are_replaced_one_by_one_and_as_near_as_they_can(world):
    gang = ruled_gang("g", 4, "block")
    world.add(*gang)
    for n in (0, 1):
        node = world[f"g-{n}"].node
        world.remove(f"g-{n}")
        world.add(*[occupant(node)] * n)
    world.add(*map(occupant, ("r1-0", "r1-1")), *gang[1:3])
    assert racks_of(world, "g") == ["r2", None, "r2", "r2"]
    world.delete("on-r1-0")
    assert racks_of(world, "g") == ["r2", "r1", "r2", "r2"]


def test_without_survivors_the_choice_is_free_again(world):
    gang = ruled_gang("g", 3)
    world.add(*gang)
    for n in range(3):
        world.remove(f"g-{n}")
    assert racks_of(world.add(occupant("r3-0"), *gang[1:]), "g") == ["r2"] * 3


def test_of_split_survivors_the_domain_with_most_counts(world):
    world.add(*ruled_gang("g", 3, project="kueue"))
    world.add(*(gpu_node(f"r3-{n}", 8, {BLOCK: "b", RACK: "r4"}) for n in (1, 2)))
    assert world.submit(member("g", 3, annotations=RACK_REQUIRED)).node.startswith("r4")


def test_a_node_that_refuses_a_binding_is_passed_over(world):
    world.forbids = lambda decision: isinstance(decision, PodPlaced) and decision.placement.node == "r1-0"
    world.add(queued("p", "", 8, annotations=RACK_REQUIRED)).wait(2)
    assert world["p"].node == "r1-1"


def test_a_preferred_rule_evicts_nobody_where_scattered_room_would_do(world):
    world.add(*(occupant(f"{rack}-{n}") for rack, count in (("r2", 3), ("r3", 2), ("r4", 4)) for n in range(count)))
    assert None not in racks_of(world.add(*ruled_gang("g", 5, required=False, priority=100)), "g")
    assert not victims(world)


@pytest.mark.parametrize(
    ("manifests", "named"),
    [
        (gang_with(2, {f"{G}/network-topology-spec": "{rack"}), "{rack"),
        (gang_with(2, gather(rack="MustScatter")), "MustScatter"),
        (gang_with(2, gather(aisle="MustGather")), "aisle"),
        (gang_with(2, {"volcano.sh/network-topology-highest-tier": "two"}), "two"),
        (gang_with(2, RACK_REQUIRED | gather(rack="MustGather")), "Koordinator and Kueue conflict"),
        (gang_with(2, RACK_REQUIRED | {f"{K}/podset-preferred-topology": BLOCK}), "conflict"),
        (gang_with(2, slices(0)), "podset-slice-size"),
        (gang_with(5, slices(2)), "minimum of 5 is no multiple of 2"),
        (gang_with(6, gather(block=("MustGather", 3), rack=("PreferGather", 2))), "multiples 3 and 2"),
        ([*gang_with(1, gather(rack="MustGather")), member("g", 1, annotations=gather(block="MustGather"))], "block"),
        ([pod_group("g", 1, networkTopology={"highestTierName": "aisle"}), member("g", 0)], "aisle"),
        (ruled_gang("g", 2, annotations=gather(rack="MustGather")), "Volcano's required tier 1 and Koordinator's"),
    ],
)
def test_a_rule_that_cannot_be_used_is_named_harms_no_other_gang_and_can_be_waived(world, manifests, named):
    world.add(*manifests, *ruled_gang("other", 2))
    assert (world["g-0"].reason, named in world["g-0"].message) == ("InvalidSpec", True)
    assert racks_of(world, "other") == ["r1"] * 2
    assert World(waivers=("network-topology",)).add(*racked(), *manifests)["g-0"].node


def test_the_waivers_set_rules_and_sub_groups_aside():
    assert World(waivers=("network-topology",)).add(*racked(), *ruled_gang("g", 9))["g-8"].node
    gang = in_parts([pod_group("g", 6, subGroupPolicy=[sub_group_policy(6)]), *(member("g", n) for n in range(6))], 6)
    assert World(waivers=("sub-groups",)).add(*racked(), *gang)["g-5"].node


def test_a_rule_that_an_older_watcher_only_flagged_is_not_ignored(world):
    pod = fact_of(queued("p", "", 8, annotations=RACK_REQUIRED)).pod
    flagged = tuple(replace(each, parsed=False) for each in pod.constraints.reliances)
    refusal = world.planner.handle.placer.run_pre_filter(
        replace(pod, topology=None, constraints=replace(pod.constraints, reliances=flagged))
    )
    assert refusal.condition.reason == "UnsupportedConstraint"


def test_each_job_of_a_set_counts_its_own_slices(world):
    def indexed(job, index):
        said = slices(2) | {"scheduling.k8s.io/group-name": "g", "batch.kubernetes.io/job-completion-index": str(index)}
        made = queued(f"{job}-{index}", "", 8, annotations=said)
        made["metadata"]["ownerReferences"] = [{"kind": "Job", "uid": job, "controller": True}]
        return made

    world.add(
        *map(occupant, ("r2-0", "r2-1", "r4-0", "r4-1")),
        pod_group("g", 4),
        *(indexed(job, n) for job in "ab" for n in range(2)),
    )
    before = racks_of(world, "a"), racks_of(world, "b")
    assert before[0][0] == before[0][1] != before[1][0] == before[1][1]
    world.remove("a-1")
    world.remove("b-0")
    world.add(indexed("b", 0)).add(indexed("a", 1))
    assert (racks_of(world, "a"), racks_of(world, "b")) == before


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("lost", [*permutations((0, 2, 5)), (1, 5), (4, 0)])
def test_slices_keep_their_borders_while_members_are_missing(first, lost):
    pods = [member("g", first + n, annotations=gather(rack=("PreferGather", 2))) for n in range(6)]
    world = World().add(*racked({"a": {"r1": 2, "r2": 2, "r3": 2}}), pod_group("g", 6), *pods)
    for n in lost:
        world.remove(f"g-{first + n}")
    for n in lost:
        world.add(pods[n])
    assert racks_of(world, "g") == ["r1", "r1", "r2", "r2", "r3", "r3"]


def test_the_minimum_holds_again_once_the_survivors_nodes_have_gone():
    gang = ruled_gang("g", 4)
    world = World().add(*racked({"a": {"r1": 4, "r2": 2}}), *gang)
    for n in range(4):
        world.remove(f"r1-{n}", "Node")
    for n in range(1, 4):
        world.remove(f"g-{n}")
    assert racks_of(world.add(*gang[2:]), "g")[1:] == [None] * 3


def test_a_replacement_waits_while_its_survivors_hypernode_is_broken(world):
    gang = ruled_gang("g", 3)
    world.add(*gang).add(hypernode("r3", 1, by_pattern("^r3-("))).delete("g-1")
    assert "its running pods are in none. The HyperNode r3 is left out" in world.submit(gang[2]).message
    assert racks_of(world.add(hypernode("r3", 1, by_pattern("^r3-"))), "g") == ["r3"] * 3


def test_the_waiting_pods_of_a_controller_share_one_attempt(world, monkeypatch):
    said = {f"{K}/podset-preferred-topology": RACK}
    world.add(*(owned_by("ReplicaSet", queued(f"d-{n}", "", 8, annotations=said)) for n in range(100)))
    attempts, attempt = [], SchedulingCycle.attempt
    monkeypatch.setattr(SchedulingCycle, "attempt", lambda *given: attempts.append(given) or attempt(*given))
    assert "more" in racks_of(world.add(gpu_node("more-0")), "d")
    assert len(attempts) <= 4


def test_waiting_sub_groups_with_different_rules_are_each_woken():
    policies = [sub_group_policy(2, level, key=level) for level in ("rack", "block")]
    pods = [member("g", n, labels={key: "0"}) for n, key in enumerate(["none", "rack", "rack", "block", "block"])]
    world = World().add(*racked({"a": {"r1": 1, "r2": 1, "r3": 1}}), occupant("r2-0"), occupant("r3-0"))
    world.add(pod_group("g", 1, subGroupPolicy=policies), *pods)
    world.remove("on-r2-0")
    world.delete("on-r3-0")
    assert racks_of(world, "g") == ["r1", None, None, "r2", "r3"]


def test_remedies_obey_the_rules_and_change_nothing(world):
    world.add(*ruled_gang("g", 6))
    found = remedies_for(world.planner, world.planner.queue[world["g-0"].manifest["metadata"]["uid"]][0])
    changes = {each.changes for each in found}
    assert {
        ("lower the gang's minimum from 6 to 5",),
        ("drop its required network topology and sub-groups",),
    } <= changes
    assert () not in changes
    assert not world.planner.ledger.pods


def test_multiples_at_two_layers_nest():
    world = World().add(*racked({"a": {"r1": 3, "r2": 2}}, gpus=6))
    world.add(*gang_with(8, gather(rack=("PreferGather", 4), NodeTopologyLayer=("PreferGather", 2)), gpus=2))
    nodes = [world[f"g-{n}"].node for n in range(8)]
    assert (nodes[::2], len(set(nodes))) == (nodes[1::2], 4)
    assert racks_of(world, "g") == ["r1"] * 4 + ["r2"] * 4


def test_linked_gangs_each_keep_their_own_rule_and_start_together(world):
    def linked(name, size):
        gang = ruled_gang(name, size)
        gang[0]["metadata"]["annotations"] = {f"{G}/groups": '["default/g", "default/h"]'}
        return gang

    world.add(occupant("r4-0"), *linked("g", 3), *linked("h", 5))
    assert not world.events(PodPlaced)
    world.delete("on-r4-0")
    assert (pods_by_rack(world, "g"), pods_by_rack(world, "h")) == ({"r3": 3}, {"r4": 5})


def test_a_domain_counts_only_the_nodes_of_the_gangs_pool():
    world = World(pools=Pools("pool", ("other",))).add(*racked())
    world.add(gpu_node("r3-0", 8, {BLOCK: "b", RACK: "r3", "pool": "other"}))
    assert racks_of(world.add(*ruled_gang("g", 3)), "g") == ["r2"] * 3
