"""Gives the very same pods and nodes to kube-scheduler, and then to Moorage.

kube-scheduler answers to Moorage's name, and shows the nodes that pass its filters to an extender, which notes them
and refuses them all. So it names every node that a pod fits, and leaves the cluster as it was.
"""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web

from moorage.kube.client import MERGE_PATCH
from moorage.lab.processes import LOOPBACK, free_ports
from tests.support.answers import Answer
from tests.support.rule_problems import BAIT, BETWEEN_PODS, NAMESPACES, NODE_RULES, Problem, bare_problem, spread
from tests.support.storage import VOLUME_CLAIMS, VOLUMES, collection_of, selected_node
from tests.support.volume_problems import DRIVERS, VOLUME_RULES, attach_limits, broken_claims, static
from tests.support.waiting import eventually

CONTROLLERS = ("ephemeral-volume-controller",)
"""Nothing binds or provisions, so a pod with an unbound claim gets no further than asking for its volume."""
RULES = NODE_RULES + BETWEEN_PODS + VOLUME_RULES
_LEADS = (*RULES, *BETWEEN_PODS * 2, spread, static, attach_limits)
"""The rules with the most corners lead more problems."""
_JOINERS = [rule for rule in RULES if rule is not broken_claims]
"""A broken claim would hide what leads the problem."""
_CACHED = {"resourceVersion": "0"}


class Outcome(NamedTuple):
    problem: Problem
    feasible: list
    """The nodes that kube-scheduler accepts."""
    objections: str
    """What it holds against the others."""
    pod: Answer
    """As Moorage left it."""
    unbound: dict
    """For each of its claims that has no volume: the selected node, and the volumes that are set aside for it."""

    @property
    def node(self):
        """Where Moorage bound the pod, or keeps room for it until its volumes are there."""
        return self.pod.node or _awaited_node(self.pod)


def random_problem(seed):
    problem = bare_problem(seed)
    others = problem.dice.sample(_JOINERS, problem.one_of(0, 0, 1, 1, 2))
    for rule in (_LEADS[seed % len(_LEADS)], *others):
        if rule.__name__ not in problem.families:
            problem.families.add(rule.__name__)
            rule(problem)
    return problem


async def contest(cluster, problems):
    """The cluster must be the caller's own: nothing is cleaned up."""
    await _set_up(cluster, problems)
    async with _extender() as (url, feasible):
        scheduler = _start_kube_scheduler(cluster, url)
        theirs = await _answers(cluster, lambda pod: pod.reason == "Unschedulable")
        scheduler.stop(grace_seconds=0)

    # A node that Moorage wrongly accepts would go unseen if it chose another, so those are made to look the best.
    refused = [name for p in problems if p.name in feasible for name in p.node_names if name not in feasible[p.name]]
    await asyncio.gather(*(cluster.patch("Node", name, {"metadata": {"labels": {BAIT: ""}}}) for name in refused))
    cluster.start("run", "--lease-duration=60s")  # listing so much on a busy machine can outlast a short one
    ours = await _answers(cluster, lambda pod: pod.node or pod.message != theirs[pod.name].message)
    claims = {claim["metadata"]["name"]: claim for claim in (await cluster.get(VOLUME_CLAIMS))["items"]}
    refs = {
        each["metadata"]["name"]: each["spec"].get("claimRef", {}) for each in (await cluster.get(VOLUMES))["items"]
    }

    def outcome(problem):
        mounted = [each.get("persistentVolumeClaim", {}).get("claimName") for each in problem.spec["volumes"]]
        own = {
            name: (selected_node(claims[name]), [volume for volume, ref in refs.items() if ref.get("name") == name])
            for name in mounted + problem.generated
            if name in claims and not claims[name]["spec"].get("volumeName")
        }
        name = problem.name
        return Outcome(problem, sorted(feasible.get(name, [])), theirs[name].message, ours[name], own)

    return [outcome(problem) for problem in problems]


def _awaited_node(pod):
    placed = re.match(r"Placed on (\S+), but", pod.message)
    return placed[1] if placed and pod.reason == "WaitingForClaim" else None


async def _answers(cluster, is_final):
    pods, waiting = {}, []

    async def answered():
        pods.update(
            (pod.name, pod) for pod in await cluster.pods(fieldSelector="spec.schedulerName=moorage", **_CACHED)
        )
        waiting[:] = [(pod.name, pod.message) for pod in pods.values() if not is_final(pod)]
        return not waiting

    try:
        await eventually(answered)
    except AssertionError:
        raise AssertionError(f"{len(waiting)} pods have no answer, such as {waiting[:5]}") from None
    return pods


async def _set_up(cluster, problems):
    """All is in place before a scheduler starts, so that its first answer is its last."""
    client = cluster.client

    async def create(manifest, fate=None):
        await client.request("POST", collection_of(manifest), manifest)
        path = f"{collection_of(manifest)}/{manifest['metadata']['name']}"
        if fate == "terminating":
            await client.request("DELETE", path, {"gracePeriodSeconds": 3600})
        elif fate:
            await client.request("PATCH", f"{path}/status", {"status": {"phase": fate}}, content_type=MERGE_PATCH)

    async def claims_are_generated():
        names = {each["metadata"]["name"] for each in (await cluster.get(VOLUME_CLAIMS, **_CACHED))["items"]}
        return all(name in names for problem in problems for name in problem.generated)

    for name in NAMESPACES.keys() - {"default"}:
        await create({"kind": "Namespace", "metadata": {"name": name, "labels": NAMESPACES[name]}})
    await asyncio.gather(*map(create, [*DRIVERS, *(claim for problem in problems for claim in problem.claims)]))
    rest = ((each, p.fates) for p in problems for each in [*p.storage, *p.nodes, *p.residents, p.pod])
    await asyncio.gather(*(create(each, fates.get(each["metadata"]["name"])) for each, fates in rest))
    await eventually(claims_are_generated)


@asynccontextmanager
async def _extender():
    feasible = {}

    async def note(request):
        asked = await request.json()
        feasible[asked["Pod"]["metadata"]["name"]] = asked["NodeNames"]
        return web.json_response({"NodeNames": []})

    application, (port,) = web.Application(), free_ports(1)
    application.router.add_post("/filter", note)
    runner = web.AppRunner(application)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, port).start()
        yield f"http://{LOOPBACK}:{port}", feasible
    finally:
        await runner.cleanup()


def _start_kube_scheduler(cluster, extender):
    plugins = {
        # With this filter first, every other objection is to one of the problem's own nodes.
        "filter": {"enabled": [{"name": "NodeAffinity"}]},
        "postFilter": {"disabled": [{"name": "*"}]},
    }
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(cluster.plane.kubeconfig), "qps": 10_000, "burst": 10_000},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": 100,
        "podInitialBackoffSeconds": 10,
        "profiles": [{"schedulerName": "moorage", "plugins": plugins}],
        "extenders": [{"urlPrefix": extender, "filterVerb": "filter", "nodeCacheCapable": True}],
    }
    (path := cluster.folder / "kube-scheduler.json").write_text(json.dumps(config))
    return cluster.plane.run("kube-scheduler", f"--config={path}", "--secure-port=0")
