"""Gives allocation problems to real schedulers, all at once, and collects what each made of them."""

import asyncio
import json
from typing import NamedTuple

from moorage.kube.client import MERGE_PATCH
from moorage.lab.control_plane import DRA_GATES
from tests.support.answers import Answer
from tests.support.cluster import CLAIMS, PATHS, PODS
from tests.support.dra_problems import Problem, selector_problem
from tests.support.dra_selectors import TRUE
from tests.support.waiting import eventually

THEIRS, OURS = "default-scheduler", "moorage"

_LASTING_ERRORS = ("CEL runtime error", "asks for all devices", "a claim constraint would not be satisfied")
"""kube-scheduler reports a write that it will retry under the same reason as these."""


class Outcome(NamedTuple):
    problem: Problem
    pod: Answer
    claims: dict
    """As stored, by name."""

    @property
    def fits(self):
        return self.pod.node is not None


async def contest(cluster, problems):
    """Takes and returns lists by scheduler. The cluster must be the caller's own: nothing is cleaned up."""
    label = {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}
    await cluster.client.request("PATCH", "/api/v1/namespaces/default", label, content_type=MERGE_PATCH)
    scouts = {scheduler: selector_problem(f"scout-{scheduler}", TRUE[0]) for scheduler in problems}
    entries = [(scheduler, problem) for scheduler, own in problems.items() for problem in own]
    await asyncio.gather(*(_set_up(cluster.client, problem) for _, problem in [*entries, *scouts.items()]))

    # Once it has bound its scout, a scheduler has read the cluster, and its first answer is its last.
    for scheduler, scout in scouts.items():
        _start(cluster, scheduler)
        await cluster.client.request("POST", PODS, scout.pod(scheduler))
    await asyncio.gather(*(cluster.bound(scout.name) for scout in scouts.values()))
    await asyncio.gather(*(cluster.client.request("POST", PODS, problem.pod(name)) for name, problem in entries))

    async def answered():
        pods = await cluster.pods(fieldSelector="spec.nodeName=")
        waiting[:] = [(pod.manifest["metadata"]["name"], pod.message) for pod in pods if not _is_final(pod)]
        return not waiting

    waiting = []
    try:
        await eventually(answered, 120)
    except AssertionError:
        raise AssertionError(f"{len(waiting)} pods have no answer, such as {waiting[:5]}") from None
    pods = {pod.manifest["metadata"]["name"]: pod for pod in await cluster.pods()}
    claims = {claim["metadata"]["name"]: claim for claim in (await cluster.get(CLAIMS))["items"]}

    def outcome(problem):
        names = [claim["metadata"]["name"] for claim in problem.claims + problem.stored]
        return Outcome(problem, pods[problem.name], {name: claims[name] for name in names})

    return {scheduler: [outcome(problem) for problem in own] for scheduler, own in problems.items()}


def _is_final(pod):
    if pod.manifest["spec"]["schedulerName"] == THEIRS and pod.reason == "SchedulerError":
        return any(words in pod.message for words in _LASTING_ERRORS)
    return pod.reason in ("Unschedulable", "InvalidSpec", "SchedulerError")


async def _set_up(client, problem):
    await client.request("POST", PATHS["Node"], problem.node())
    for manifest in problem.classes:
        await client.request("POST", PATHS["DeviceClass"], manifest)
    for manifest in problem.slices:
        await client.request("POST", PATHS["ResourceSlice"], manifest)
    for manifest in problem.claims + problem.stored:
        await client.request("POST", CLAIMS, manifest)
    for manifest in problem.stored:
        path = f"{CLAIMS}/{manifest['metadata']['name']}/status"
        await client.request("PATCH", path, {"status": manifest["status"]}, content_type=MERGE_PATCH)


def _start(cluster, scheduler):
    if scheduler == OURS:
        cluster.start("run")
        return
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(cluster.plane.kubeconfig), "qps": 10_000, "burst": 10_000},
        "leaderElection": {"leaderElect": False},
        # Every allocation wakes every refused pod, and those retries would take the time from first attempts.
        "podInitialBackoffSeconds": 10,
    }
    (path := cluster.folder / "kube-scheduler.json").write_text(json.dumps(config))
    cluster.plane.run("kube-scheduler", f"--config={path}", "--secure-port=0", DRA_GATES)
