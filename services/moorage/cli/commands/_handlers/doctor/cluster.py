"""Checks of the API server and the bus."""

from collections.abc import AsyncIterator
from itertools import product

import msgspec

from moorage.bus.checkpoints import current_view
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError
from moorage.cli._hosting import nearby
from moorage.cli.commands._handlers.doctor import unsupported
from moorage.cli.commands._handlers.doctor.findings import Finding, failure, ok, some, warning
from moorage.events.facts import NodeSeen, TopologySeen
from moorage.kube._facts import sources
from moorage.kube.client import Client, decode_answer
from moorage.kube.credentials import Credentials
from moorage.kube.errors import KubeError
from moorage.kube.manifests import shipped
from moorage.kube.watching import served_version
from moorage.model._errors import MoorageError

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_OPTIONAL = (
    (sources.TOPOLOGIES, "pods with a strict NUMA policy stay Pending", "kubectl create -f deploy/k8s/crds"),
    (sources.CLAIMS, "pods with claims stay Pending", "upgrade to Kubernetes 1.34"),
    (sources.NODE_SLOS, "no NodeSLOs are written", "kubectl create -f deploy/k8s/crds"),
)


class _Status(msgspec.Struct):
    allowed: bool = False


class _Review(msgspec.Struct):
    status: _Status


class _Version(msgspec.Struct, rename="camel"):
    git_version: str


async def check(kubeconfig: str | None, nats_url: str | None) -> list[Finding]:
    findings = []
    try:
        (credentials := Credentials(kubeconfig)).check()
        async with Client(credentials) as client:
            async for finding in _kubernetes(client):
                findings.append(finding)
    except KubeError as error:
        findings.append(failure("Kubernetes", str(error), "pass the --kubeconfig that Moorage is to use"))
    try:
        async with Bus(nats_url or nearby.find_nats(), "doctor") as bus:
            async for finding in _log(bus):
                findings.append(finding)
    except MoorageError as error:
        findings.append(warning("bus", f"it was not checked: {error}", "start `moorage run`, or pass --nats"))
    except BusError as error:
        findings.append(
            failure("bus", str(error), "start nats-server 2.9 or newer with --jetstream, and Moorage with its URL")
        )
    return findings


async def _kubernetes(client: Client) -> AsyncIterator[Finding]:
    yield ok("Kubernetes", decode_answer(await client.request("GET", "/version"), _Version).git_version)
    if lacking := [each async for each in _lacking_rights(client)]:
        fix = "apply deploy/k8s/rbac.yaml, and bind that role to this user"
        yield failure("RBAC", f"this user may not {some(lacking)}", fix)
    else:
        yield ok("RBAC", "this user may do all that Moorage needs")
    for source, without, fix in _OPTIONAL:
        served = await served_version(client, source.group, source.versions, source.resource)
        name = f"{source.resource}.{source.group}"
        yield ok("APIs", f"{name} {served}") if served else warning("APIs", f"{name} is missing, so {without}", fix)
    async for finding in unsupported.check(client):
        yield finding


async def _lacking_rights(client: Client) -> AsyncIterator[str]:
    for rule in shipped("rbac")["rules"]:
        for group, resource, verb, name in product(
            rule["apiGroups"], rule["resources"], rule["verbs"], rule.get("resourceNames", [""])
        ):
            plural, _, subresource = resource.partition("/")
            asked = {"group": group, "resource": plural, "subresource": subresource, "verb": verb, "name": name}
            answer = await client.request("POST", _REVIEWS, {"spec": {"resourceAttributes": asked}})
            if not decode_answer(answer, _Review).status.allowed:
                yield f"{verb} {resource} {name}".rstrip()


async def _log(bus: Bus) -> AsyncIterator[Finding]:
    log = await bus.open_log(create=False)
    version = log.client.connected_server_version
    if (version.major, version.minor) < (2, 9):
        yield failure("bus", f"NATS is {version.major}.{version.minor}", "upgrade it to 2.9 or newer")
        return
    view = await current_view(log)
    if not view.complete:
        why = view.too_new or view.fault or f"{some(sorted(view.facts.unlisted))} have not been listed"
        yield failure(
            "bus", f"the log does not show the whole cluster: {why}", "see that a watcher runs, and what it logs"
        )
        return
    yield ok(
        "bus", f"NATS {version.major}.{version.minor}, with a whole view of the cluster in {view.sequence} messages"
    )
    nodes = {fact.node.name for fact in view.facts if isinstance(fact, NodeSeen)}
    known = {fact.topology.node for fact in view.facts if isinstance(fact, TopologySeen) and fact.topology.zones}
    if blind := sorted(nodes - known):
        yield warning(
            "nodes",
            f"no sound topology is published for {some(blind)}",
            "run `moorage enforcer` on each, and `moorage doctor node`",
        )
    else:
        yield ok("nodes", f"all {len(nodes)} have a topology")
