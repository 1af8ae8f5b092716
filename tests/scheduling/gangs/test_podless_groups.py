"""Which Volcano PodGroups Moorage admits before they have pods."""

import pytest

from tests.support.claims import pod_group
from tests.support.queues import GPU, gpu_node, queue
from tests.support.world import World

VOLCANO_JOB, PYTORCH_JOB = ("batch.volcano.sh/v1alpha1", "Job"), ("kubeflow.org/v1", "PyTorchJob")


def phase(world):
    return world.objects["PodGroup", "g"].get("status", {}).get("phase")


def job_and_group(of, spec, **more):
    job = {"apiVersion": of[0], "kind": of[1], "metadata": {"name": "j", "namespace": "default"}, "spec": spec}
    group = pod_group("g", 1, **more)
    group["metadata"]["ownerReferences"] = [{"apiVersion": of[0], "kind": of[1], "name": "j", "controller": True}]
    return job, group


def task(scheduler):
    return {"template": {"spec": {"schedulerName": scheduler}}}


@pytest.mark.parametrize("more", [{}, {"minResources": {GPU: "1"}}, {"minResources": {GPU: "800"}}])
def test_a_default_installation_writes_nothing_to_a_group_that_may_be_volcanos(more):
    world = World().add(gpu_node("n"), queue("a", limit=8), pod_group("g", 1, queue="a", **more))
    world.wait(10)
    assert phase(world) is None


@pytest.mark.parametrize("more", [{}, {"minResources": {GPU: "1"}}])
@pytest.mark.parametrize(
    ("of", "spec", "expected"),
    [
        (VOLCANO_JOB, {"schedulerName": "moorage", "tasks": [{}]}, "Inqueue"),
        (VOLCANO_JOB, {"schedulerName": "volcano", "tasks": [task("moorage")]}, "Inqueue"),
        (VOLCANO_JOB, {"schedulerName": "volcano", "tasks": [{}, task("moorage")]}, None),
        (PYTORCH_JOB, {"pytorchReplicaSpecs": {"Worker": task("moorage")}}, "Inqueue"),
        (PYTORCH_JOB, {"pytorchReplicaSpecs": {"Worker": {}}}, None),
    ],
)
def test_the_owners_scheduler_name_decides_even_if_the_job_is_seen_later(of, spec, expected, more):
    job, group = job_and_group(of, spec, **more)
    world = World().add(gpu_node("n"), group)
    assert phase(world) is None
    assert phase(world.add(job)) == expected
    assert phase(World().add(gpu_node("n"), job, group)) == expected


def test_a_listed_queue_does_not_take_over_another_schedulers_job():
    made = job_and_group(VOLCANO_JOB, {"schedulerName": "volcano"}, queue="a")
    assert phase(World(volcano_queues=("a",)).add(*made)) is None


@pytest.mark.parametrize("named", [{}, {"queue": "default"}, {"queue": "team-a"}])
def test_under_the_name_volcano_the_groups_of_every_queue_are_served(named):
    world = World(scheduler_names=("volcano",), volcano_queues=("team-a",))
    assert phase(world.add(gpu_node("n"), pod_group("g", 1, minResources={GPU: "1"}, **named))) == "Inqueue"


def test_a_group_waits_until_its_job_has_been_seen():
    job, group = job_and_group(VOLCANO_JOB, {"schedulerName": "volcano"}, queue="a")
    assert phase(World(volcano_queues=("a",)).add(group).add(job)) is None


@pytest.mark.parametrize(("names", "allocated"), [(("moorage",), {"cpu": "5"}), (("volcano",), {})])
def test_the_status_of_a_queue_without_its_pods_is_moorages_only_under_volcanos_name(names, allocated):
    world = World(scheduler_names=names).add(gpu_node("n"), queue("a") | {"status": {"allocated": {"cpu": "5"}}})
    world.wait(10)
    assert world.objects["Queue", "a"]["status"]["allocated"] == allocated
