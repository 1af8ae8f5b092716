"""Which queue a pod is in. Every queue here has a limit of 0, so the pod's condition names it."""

import re

import pytest

from moorage.model.waivers import Waiver
from tests.support.claims import in_gang, pod_group
from tests.support.queues import QUEUE_NAME, Q, gpu_node, koordinator_quota, plugins_quota, queue, queued
from tests.support.world import World

KUEUE = {"kueue.x-k8s.io/podset": "main"}
NAMESPACE = {
    "apiVersion": "v1",
    "kind": "Namespace",
    "metadata": {"name": "default", "annotations": {QUEUE_NAME: "ns"}},
}
BY_PRECEDENCE = {
    "ns": queue("ns", limit=0),
    "default": koordinator_quota("default", limit=0),
    "listed": koordinator_quota("listed", limit=0, namespaces=["default"], namespace="other"),
    "default/own": plugins_quota("default", limit=0, name="own"),
    "koordinator-default-quota": koordinator_quota("koordinator-default-quota", limit=0, namespace="other"),
}


def queue_of(pod, *objects, **config):
    answer = World(**config).add(gpu_node("n"), *objects).submit(pod)
    return None if answer.node else re.search(r"The queue (\S+)", answer.message)[1]


@pytest.mark.parametrize("first", range(len(BY_PRECEDENCE)))
def test_a_pod_that_names_no_queue_goes_by_its_namespace_and_then_by_default(first):
    names = list(BY_PRECEDENCE)[first:]
    objects = [BY_PRECEDENCE[name] for name in names] + [NAMESPACE] * ("ns" in names)
    assert queue_of(queued("p", ""), *objects) == names[0]


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        (queued("p", "named", labels={f"{Q}/name": "listed"}, **in_gang("g")), "group"),
        (queued("p", "named", labels={f"{Q}/name": "listed"}), "named"),
        (queued("p", "", annotations={"volcano.sh/queue-name": "named"}), "named"),
        (queued("p", "default", labels={f"{Q}/name": "listed"}), "listed"),
        (queued("p", "", labels={f"{Q}/name": "koordinator-system-quota"}), None),
        (queued("p", "named", priority=2_000_000_000), None),
        (queued("p", "", labels=KUEUE), None),
        (queued("p", "named", labels=KUEUE), "named"),
    ],
)
def test_what_a_pod_names_comes_before_its_namespace(pod, expected):
    named = queue("named", limit=0), queue("group", limit=0), pod_group("g", 1, queue="group")
    assert queue_of(pod, NAMESPACE, *BY_PRECEDENCE.values(), *named) == expected


def test_the_waivers_switch_their_kind_off():
    assert queue_of(queued("p", "a"), queue("a", limit=0), waivers=(Waiver.VOLCANO_QUEUES,)) is None
    assert queue_of(queued("p", ""), *list(BY_PRECEDENCE.values())[1:], waivers=(Waiver.ELASTIC_QUOTAS,)) is None


def test_a_gated_pod_counts_for_nothing_and_another_schedulers_bound_pod_does():
    world = World().add(
        gpu_node("n"), queue("a", limit=2), queued("gated", "a", 2, schedulingGates=[{"name": "kueue"}])
    )
    assert world.submit(queued("p", "a")).node
    assert not world.submit(queued("theirs", "a", schedulerName="volcano", nodeName="n"), queued("q", "a")).node


def test_a_running_pod_whose_label_changes_is_charged_to_its_new_queue():
    world = World().add(gpu_node("n"), koordinator_quota("a", limit=1), koordinator_quota("b"))
    world.add(*(queued(name, "", labels={f"{Q}/name": "a"}) for name in "pq"))
    moved = world.objects["Pod", "p"]
    assert world.add(moved | {"metadata": moved["metadata"] | {"labels": {f"{Q}/name": "b"}}})["q"].node
