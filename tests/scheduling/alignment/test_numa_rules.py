import json

import pytest

from moorage.kube.wire import koordinator as keys
from moorage.kube.wire import topologies
from moorage.lab.hardware import TWO_ZONES, Hardware
from tests.support.examples import FULL_CORES_ONLY, LEAST, WHOLE_CORES
from tests.support.manifests import SNN, holding, ls, lsr, node, pairs, pod, topology

POLICIES = [None, "BestEffort", "Restricted", SNN]
GIB16 = {"memory": "16Gi"}
TWO = {0: (pairs(0, 8), GIB16), 1: (pairs(8, 8), GIB16)}


@pytest.mark.parametrize("of_node", POLICIES)
@pytest.mark.parametrize("of_pod", POLICIES)
def test_matrix_of_pod_and_node_policy(world, of_pod, of_node):
    world.add_node(labels={keys.NODE_POLICY: of_node} if of_node else None)
    answer = world.submit(ls("p", 1, of_pod))
    if of_pod and of_node and of_pod != of_node:
        assert f"the pod asks for {of_pod}, the node runs {of_node}" in answer.message
    else:
        assert world.decisions_on("p")[0].placement.policy == (of_pod or of_node or "None")
        assert bool(answer.zones) == bool(of_pod or of_node)


@pytest.mark.parametrize(
    "annotations",
    [
        {keys.NUMA_SPEC: '{"numaTopologyPolicy": "SingleNUMANode", "unknownField": 1}'},
        {keys.RESOURCE_SPEC: '{"numaTopologyPolicy": "SingleNUMANode"}'},
        {keys.VOLCANO_POLICY: "single-numa-node"},
        {keys.NUMA_SPEC: '{"numaTopologyPolicy": "SingleNUMANode"}', keys.VOLCANO_POLICY: "best-effort"},
        {keys.NUMA_SPEC: '{"numaTopologyPolicy": ""}', keys.RESOURCE_SPEC: '{"numaTopologyPolicy": "SingleNUMANode"}'},
    ],
)
def test_each_spelling_of_the_policy_holds(world, annotations):
    assert "in one zone" in world.add_node().submit(lsr("p", 10, annotations=annotations)).message


def test_none_means_no_policy_even_beside_another_spelling(world):
    answer = world.add_node().submit(lsr("p", 10, "None", annotations={keys.VOLCANO_POLICY: "single-numa-node"}))
    assert answer.cpus == "0-9"


def test_a_pod_that_requests_nothing_skips_numa(world):
    world.add_node(labels={keys.NODE_POLICY: "Restricted"} | FULL_CORES_ONLY)
    answer = world.submit(pod("p", policy=SNN))
    assert (answer.node, answer.status) == ("n", {})


@pytest.mark.parametrize(
    ("options", "cpus"),
    [
        ({"qos": "LSE"}, "0-1"),
        ({"qos": "LSR", "priority": 9500}, "0-1"),
        ({"qos": "LSR", "priority": 5500}, None),
        ({"qos": "LSR", "priority": 5500, "labels": {keys.PRIORITY_CLASS: "koord-prod"}}, "0-1"),
        ({"qos": "LSR", "labels": {keys.PRIORITY_CLASS: "koord-mid"}}, None),
        ({"qos": "LSR", "resource_spec": {"preferredCPUBindPolicy": "ConstrainedBurst"}}, None),
        ({"guaranteed": True}, None),
        ({"guaranteed": True, "policy": "BestEffort"}, "0-1"),
        ({"guaranteed": True, "policy": SNN, "qos": "LS"}, None),
        ({"policy": SNN}, None),
    ],
)
def test_who_is_pinned(world, options, cpus):
    answer = world.add_node().submit(pod("p", 2, "1Gi", **options))
    assert (answer.node, answer.cpus) == ("n", cpus)


@pytest.mark.parametrize(
    ("given", "labels", "written"),
    [
        (None, None, {"preferredCPUBindPolicy": "FullPCPUs"}),
        ({"preferredCPUBindPolicy": "Default", "mine": 1}, None, {"preferredCPUBindPolicy": "FullPCPUs", "mine": 1}),
        ({"requiredCPUBindPolicy": "Default"}, None, {"requiredCPUBindPolicy": "FullPCPUs"}),
        ({"preferredCPUBindPolicy": "SpreadByPCPUs"}, None, {"preferredCPUBindPolicy": "SpreadByPCPUs"}),
        (None, {keys.NODE_BIND_POLICY: "SpreadByPCPUs"}, {"requiredCPUBindPolicy": "SpreadByPCPUs"}),
    ],
)
def test_the_resolved_bind_policy_is_written_back(world, given, labels, written):
    answer = world.add_node(labels=labels).submit(lsr("p", 2, resource_spec=given))
    assert json.loads(answer.annotations[keys.RESOURCE_SPEC]) == written


def test_a_node_refuses_another_required_bind_policy(world):
    world.add_node(labels=FULL_CORES_ONLY)
    assert (
        "bind policy mismatch"
        in world.submit(lsr("p", 2, resource_spec={"requiredCPUBindPolicy": "SpreadByPCPUs"})).message
    )


def test_kubelets_full_pcpus_only_forces_whole_cores(world):
    policy = json.dumps({"policy": "static", "options": {"full-pcpus-only": "true"}})
    world.add(node("n"), topology("n", TWO, annotations={topologies.CPU_MANAGER_POLICY: policy}))
    assert world.submit(lsr("odd", 3)).refused
    assert world.submit(ls("even", 2)).cpus == "0-1"


def test_core_exclusive_pods_keep_off_each_others_cores(world):
    exclusive = {"preferredCPUExclusivePolicy": "PCPULevel"}
    world.add_node()
    assert [world.submit(lsr(name, 1, resource_spec=exclusive)).cpus for name in "abcde"] == ["0", "2", "4", "6", "8"]
    assert world.submit(lsr("indifferent", 1)).cpus == "1"


def test_zone_exclusive_pods_keep_off_each_others_zones_while_they_can(world):
    exclusive = {"preferredCPUExclusivePolicy": "NUMANodeLevel"}
    world.add_node()
    assert [world.submit(lsr(name, 2, SNN, resource_spec=exclusive)).cpus for name in "abc"] == ["0-1", "8-9", "2-3"]
    assert world.decisions_on("c")[0].placement.compromises == ("preferredCPUExclusivePolicy could not be met",)


def test_preferred_exclusivity_avoids_a_conflict_while_anything_else_fits(world):
    world.add_node(hardware=Hardware(sockets=3))
    assert world.submit(lsr("wide", 10, "Restricted")).zones.keys() == {0, 1}
    assert world.submit(lsr("p", 2, SNN, exclusive="Preferred")).zones.keys() == {2}


def test_the_pods_strategy_overrides_the_nodes(world):
    world.add_node(labels=LEAST).add(holding("a", "0-3", 4))
    assert world.submit(lsr("p", 2, SNN, strategy="MostAllocated")).cpus == "4-5"


def test_distribute_evenly_spreads_a_pod_over_all_zones_unless_a_policy_keeps_it_narrow(world):
    world.add_node(labels={keys.NODE_STRATEGY: "DistributeEvenly"})
    assert world.submit(lsr("free", 6)).cpus == "0-2,8-10"
    assert world.submit(lsr("narrow", 2, "BestEffort")).cpus == "4-5"
    assert world.submit(lsr("next", 2, "BestEffort")).cpus == "12-13"


@pytest.mark.parametrize(("strategy", "nodes"), [(None, "aaa"), ("LeastAllocated", "aba"), ("DistributeEvenly", "aba")])
def test_the_strategy_also_chooses_between_nodes(world, strategy, nodes):
    world.add_node("a").add_node("b")
    assert "".join(world.submit(lsr(f"p{i}", 2, SNN, strategy=strategy)).node for i in range(3)) == nodes


def test_a_node_where_the_pod_is_narrower_beats_a_fuller_one(world):
    world.add_node("full").add_node("roomy", Hardware(cores_per_zone=8))
    assert world.submit(lsr("p", 10, "Restricted")).node == "roomy"


def test_the_closest_zones_are_chosen(world):
    zones = {zone: (pairs(4 * zone, 4), GIB16) for zone in range(4)}
    world.add(node("n"), topology("n", zones, costs=lambda a, b: 10 if a == b else 11 if {a, b} == {1, 3} else 30))
    assert world.submit(lsr("p", 8, "Restricted")).cpus == "4-7,12-15"


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({}, {"annotations": {keys.VOLCANO_POLICY: "restricted"}}),
        ({"topologyPolicies": ["Restricted"]}, {}),
        ({"topologyPolicies": ["RestrictedContainerLevel"]}, {}),
        ({"topologyPolicies": ["RestrictedPodLevel"]}, {"policy": "Restricted", "exclusive": "Preferred"}),
        ({"attributes": [{"name": "topologyManagerPolicy", "value": "restricted"}]}, {}),
    ],
)
def test_volcanos_and_kubelets_restricted_is_no_wider_than_on_an_empty_machine(world, fields, options):
    world.add_node(**fields).add(holding("a", "0-4", 5), holding("b", "8-12", 5))
    assert "the pod needs 4 in one zone, as on an empty machine" in world.submit(lsr("p", 4, **options)).message


def test_hugepages_are_counted_per_zone_and_divided_in_whole_pages(world):
    world.add_node(hardware=Hardware(huge_gib_per_zone=4))
    assert "4Gi free hugepages-1Gi" in world.submit(lsr("one", 2, SNN, more={"hugepages-1Gi": "5Gi"})).message
    zones = world.submit(lsr("two", 2, "Restricted", more={"hugepages-1Gi": "5Gi"})).zones
    assert [zones[zone]["hugepages-1Gi"] for zone in (0, 1)] == ["2Gi", "3Gi"]


def test_other_resources_that_a_zone_lists_are_aligned_and_the_rest_ignored(world):
    zones = {0: (pairs(0, 8), GIB16), 1: (pairs(8, 8), GIB16 | {"example.com/nic": 1})}
    world.add(node("n", allocatable={"example.com/nic": "1", "example.com/licence": "1"}), topology("n", zones))
    answer = world.submit(lsr("p", 2, "BestEffort", more={"example.com/nic": 1, "example.com/licence": 1}))
    assert answer.zones == {1: {"cpu": "2", "memory": "2Gi", "example.com/nic": "1"}}


def test_sparse_unordered_ids_and_zones_without_cpus_or_memory(world):
    zones = {250: ([], GIB16), 70: ([[300, 65], [7, 1000]], {}), 3: ([[2]], {"memory": "1Gi"})}
    world.add(node("n"), topology("n", zones))
    assert world.submit(lsr("one", 4, SNN)).refused
    answer = world.submit(lsr("two", 4, "Restricted"))
    assert (answer.cpus, answer.zones) == ("7,65,300,1000", {70: {"cpu": "4"}, 250: {"memory": "2Gi"}})


def test_whole_cores_on_hybrid_hardware(world):
    world.add(node("n"), topology("n", {0: ([[0, 1], [2, 3], [4], [5]], GIB16)}))
    assert world.submit(lsr("three", 3, SNN, resource_spec=WHOLE_CORES)).cpus == "0-1,4"
    assert world.submit(lsr("one", 1, SNN, resource_spec=WHOLE_CORES)).cpus == "5"
    assert world.submit(lsr("half a core", 1, SNN, resource_spec=WHOLE_CORES)).refused


def test_all_four_kinds_of_reserved_cpus_are_never_pinned(world):
    annotations = {
        topologies.CPU_MANAGER_POLICY: '{"reservedCPUs": "0"}',
        topologies.POD_CPU_ALLOCS: '[{"uid": "u", "cpuset": "1", "managedByKubelet": true}]',
        topologies.RESERVATION: '{"reservedCPUs": "2"}',
        topologies.SYSTEM_QOS: '{"cpuset": "3"}',
    }
    world.add(node("n"), topology("n", TWO, annotations=annotations))
    assert world.submit(lsr("p", 12)).cpus == "4-15"
    assert world.submit(lsr("q", 1)).refused


def test_system_cpus_that_are_not_exclusive_can_be_pinned(world):
    annotations = {
        topologies.SYSTEM_QOS: '{"cpuset": "0-1", "cpusetExclusive": false}',
        topologies.POD_CPU_ALLOCS: "null",
    }
    assert world.add(node("n"), topology("n", TWO, annotations=annotations)).submit(lsr("p", 2)).cpus == "0-1"


@pytest.mark.parametrize(
    ("manifest", "placed"),
    [
        (ls("p", 1), True),
        (ls("p", 1, "BestEffort"), True),
        (pod("p", 1, "1Gi", "BestEffort", guaranteed=True), True),
        (ls("p", 1, "Restricted"), False),
        (ls("p", 1, SNN), False),
        (lsr("p", 1), False),
    ],
)
def test_a_node_without_topology(world, manifest, placed):
    answer = world.add(node("n")).submit(manifest)
    assert (answer.node == "n", "no NodeResourceTopology" in answer.message) == (placed, not placed)


def test_zones_from_an_agent_that_publishes_no_cpu_ids_align_but_cannot_pin(world):
    report = TWO_ZONES.topology("n")
    del report["metadata"]["annotations"]
    world.add(node("n"), report)
    assert "no CPU ids" in world.submit(lsr("must", 2, SNN)).message
    answer = world.submit(pod("may", 2, "1Gi", SNN, guaranteed=True))
    assert (answer.cpus, answer.zones) == (None, {0: {"cpu": "2", "memory": "1Gi"}})


def test_best_effort_is_placed_even_when_the_zones_lack_memory(world):
    world.add(node("n", allocatable={"memory": "64Gi"}), topology("n", TWO))
    assert world.submit(lsr("p", 2, "BestEffort", "40Gi")).cpus == "0-1"
    assert world.decisions_on("p")[0].placement.compromises == ("no set of zones had room for all of the pod",)


def test_koordinators_placements_are_adopted_with_their_charges(world):
    status = {"cpuset": "0-1", "numaNodeResources": [{"node": 0, "resources": {"cpu": "2", "memory": "15Gi"}}]}
    world.add_node().add(lsr("theirs", 2, SNN, "15Gi", status=status, nodeName="n", schedulerName="koord-scheduler"))
    assert world.submit(lsr("large", 2, SNN)).cpus == "8-9"
    assert world.submit(lsr("small", 2, SNN, "1Gi")).cpus == "2-3"


def test_resource_status_on_an_unbound_pod_is_not_trusted_and_is_overwritten(world):
    forged = {"cpuset": "0-15"}
    world.add_node().add(lsr("elsewhere", 16, status=forged, schedulerName="nobody"))
    assert world.submit(lsr("pinned", 2, status=forged)).cpus == "0-1"
    assert world.submit(ls("plain", 1, status=forged)).status == {}


def test_best_effort_goes_unpinned_rather_than_be_refused(world):
    world.add(node("n"), topology("n", {0: (pairs(0, 2), {"memory": "16Gi"})}))
    answer = world.submit(pod("p", 4, "1Gi", "BestEffort", guaranteed=True))
    assert (answer.node, answer.cpus) == ("n", None)
    assert "not pinned" in world.decisions_on("p")[0].placement.compromises[-1]
