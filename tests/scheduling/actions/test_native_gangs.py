"""Kubernetes' own PodGroup, written from the types of k8s.io/api 0.36 and 0.37, and Kueue's topology rules."""

import pytest

from moorage.events.facts import ADDED_COLLECTIONS, COLLECTIONS, ListEnded, ListStarted
from moorage.events.view import LiveFacts
from tests.support.claims import native_group
from tests.support.manifests import node, pod
from tests.support.world import World


def members(count, cpu=4, **spec):
    return [pod(f"g{number}", cpu, schedulingGroup={"podGroupName": "g"}, **spec) for number in range(count)]


def bound(world):
    return sorted(answer.name for answer in world.pods if answer.node)


def conditions(world):
    status = world.objects["PodGroup", "g"].get("status", {})
    return [(each["type"], each["status"]) for each in status.get("conditions", [])]


@pytest.mark.parametrize(
    ("version", "condition"),
    [
        ("v1alpha2", "PodGroupScheduled"),
        ("v1alpha3", "PodGroupInitiallyScheduled"),
        ("v1beta1", "PodGroupInitiallyScheduled"),
    ],
)
def test_no_member_is_bound_until_all_fit_and_then_the_group_says_so(version, condition):
    world = World().add(node("a"), native_group("g", 3, version), *members(3, cpu=8))
    assert (bound(world), conditions(world)) == ([], [])
    assert "needs 3 pods, and only 2 fit together" in world["g0"].message
    world.add(node("b")).wait(5)  # writes to one group are spaced out, and it was just told why it waited
    assert (bound(world), conditions(world)) == (["g0", "g1", "g2"], [(condition, "True")])
    world.delete("g0")
    world.wait(600)
    assert (bound(world), conditions(world)) == (["g1", "g2"], [(condition, "True")])


def test_members_wait_for_their_group_and_a_lowered_minimum_starts_them():
    world = World().add(node("a"), *members(2))
    world.wait(3)
    assert "No PodGroup of scheduling.k8s.io gives the size of the gang default/g" in world["g0"].message
    assert bound(world.add(native_group("g", 3))) == []
    assert bound(world.add(native_group("g", 2))) == ["g0", "g1"]


def test_the_pods_of_a_basic_group_go_one_by_one():
    world = World().add(node("a"), native_group("g"), *members(3, cpu=8))
    assert (bound(world), world["g2"].reason) == (["g0", "g1"], "Unschedulable")


def test_a_group_with_a_policy_that_is_not_known_holds_its_pods():
    world = World().add(node("a"), native_group("g", schedulingPolicy={"future": {}}), *members(1))
    assert (world["g0"].reason, "must have either basic or gang" in world["g0"].message) == ("InvalidSpec", True)


@pytest.mark.parametrize(
    ("mode", "left"), [("Pod", 3), ({"single": {}}, 3), (None, 3), ("PodGroup", 0), ({"all": {}}, 0)]
)
def test_the_disruption_mode_says_whether_spare_members_can_be_preempted_alone(mode, left):
    group = native_group("g", 2, **({"disruptionMode": mode} if mode else {}))
    world = World().add(node("a"), group, *members(4))
    assert world.submit(pod("urgent", 4, priority=10)).node == "a"
    assert len(bound(world)) - 1 == left


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"priority": 1000}, "has the priority 1000, and the pod 0"),
        ({"preemptionPolicy": "Never"}, "has the preemptionPolicy Never, and the pod has not"),
    ],
)
def test_members_must_agree_with_their_group_on_priority(spec, words):
    world = World().add(node("a"), native_group("g", 1, **spec), *members(1))
    assert (world["g0"].reason, words in world["g0"].message) == ("InvalidSpec", True)
    world.delete("g0")
    assert world.submit(*members(1, **spec)).node == "a"


@pytest.mark.parametrize(
    ("spec", "waiver"),
    [
        ({"parentCompositePodGroupName": "parent"}, "sub-groups"),
        ({"resourceClaims": [{"name": "c", "resourceClaimTemplateName": "t"}]}, "group-claims"),
    ],
)
def test_a_rule_of_the_group_that_is_not_evaluated_is_named(spec, waiver):
    manifests = node("a"), native_group("g", 1, **spec), *members(1)
    answer = World().submit(*manifests)
    assert (answer.reason, f"spec.{next(iter(spec))}" in answer.message) == ("UnsupportedConstraint", True)
    assert World(waivers=(waiver,)).submit(*manifests).node == "a"


def test_a_workload_of_kubernetes_1_35_is_refused_by_name():
    manifests = node("a"), pod("p", 1, workloadRef={"name": "job", "podGroup": "workers"})
    answer = World().submit(*manifests)
    assert (answer.reason, "spec.workloadRef" in answer.message) == ("UnsupportedConstraint", True)
    assert World(waivers=("workloads",)).submit(*manifests).node == "a"


def test_kueues_slices_at_several_levels_are_refused_unless_kueue_has_assigned_the_pod():
    rule = "slice-required-topology-constraints"
    world, annotations = World().add(node("a")), {f"kueue.x-k8s.io/podset-{rule}": "rack"}
    answer = world.submit(pod("alone", 1, annotations=annotations))
    assert (answer.reason, f"podset-{rule})" in answer.message) == ("UnsupportedConstraint", True)
    assert world.submit(pod("assigned", 1, annotations=annotations, labels={"kueue.x-k8s.io/podset": "main"})).node
    assert world.submit(pod("soft", 1, annotations={"kueue.x-k8s.io/podset-preferred-topology": "rack"})).node


def test_a_view_waits_for_an_added_collection_only_if_the_watcher_lists_it():
    live, released = LiveFacts(), [each for each in COLLECTIONS if each not in ADDED_COLLECTIONS]
    for fact in (*map(ListStarted, released), *map(ListEnded, released)):
        live.apply(fact)
    assert not live.unlisted
    live.apply(ListStarted(ADDED_COLLECTIONS[0]))
    assert live.unlisted == {"podgroups.scheduling.k8s.io"}


def stray(name="stray", **spec):
    return pod(name, 1, schedulingGroup={"podGroupName": "g"}, **spec)


@pytest.mark.parametrize("least", [None, 2])
def test_a_pod_that_differs_from_its_group_harms_only_itself(least):
    world = World().add(node("a"), native_group("g", least, priority=0), stray(priority=1), *members(2))
    assert (bound(world), world["stray"].reason) == (["g0", "g1"], "InvalidSpec")


@pytest.mark.parametrize("later", [{"priority": -1}, {"parentCompositePodGroupName": "all"}])
def test_a_running_gang_is_preempted_whole_although_a_further_member_is_refused(later):
    world = World().add(node("a"), native_group("g", 4), *members(4))
    world.add(native_group("g", 4, **later), stray())
    assert world["stray"].reason in ("InvalidSpec", "UnsupportedConstraint")
    assert bound(world.add(pod("urgent", 4, priority=10))) == ["urgent"]


def test_a_protected_pod_of_a_basic_group_does_not_protect_the_others():
    protected = stray("protected", labels={"scheduling.koordinator.sh/disable-preemptible": "true"})
    world = World().add(node("a"), native_group("g"), protected, *members(3, cpu=5))
    assert bound(world.add(pod("urgent", 4, priority=10))) == ["g0", "g1", "protected", "urgent"]


def test_a_member_may_forgo_preemption_although_its_group_does_not():
    member = stray(labels={"scheduling.koordinator.sh/preemption-policy": "Never"})
    assert World().submit(node("a"), native_group("g", 1, preemptionPolicy="PreemptLowerPriority"), member).node == "a"


def test_pods_of_another_api_do_not_count_towards_a_group_of_the_same_name():
    others = [pod(f"v{number}", 1, annotations={"scheduling.k8s.io/group-name": "g"}) for number in range(2)]
    world = World().add(node("a"), native_group("g", 3), *members(1), *others)
    assert (bound(world), "only spec.schedulingGroup can name it" in world["v0"].message) == ([], True)


def test_a_refusal_says_how_much_is_held_for_the_nominees_of_other_schedulers():
    nominee = pod("nominee", 16, schedulerName="other") | {"status": {"nominatedNodeName": "a"}}
    answer = World().submit(node("a"), nominee, pod("p", 1))
    assert "0 of 16 free; the pod needs 1; 16 is held for pods that another scheduler nominated" in answer.message
