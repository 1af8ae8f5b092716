"""The reviewed fields against the API server's own list, what is said of those beyond it, and 1.36's PodGroup."""

import asyncio
import json

import pytest

from moorage.binder.writes import Writes
from moorage.events.control import UnreviewedFieldFound
from moorage.events.decisions import GroupStatusChanged, Step
from moorage.events.facts import ClaimSeen, GroupSeen
from moorage.kube._reviewed_fields import ANY_KEY, REVIEWED
from moorage.kube.client import Client
from moorage.kube.credentials import Credentials
from moorage.kube.manifests import CRDS
from moorage.lab import apis
from moorage.model.gangs import SCHEDULED, GroupStatus
from tests.support.claims import claim, native_group
from tests.support.cluster import CLAIMS, said
from tests.support.manifests import node, pod
from tests.support.telemetry import Probe
from tests.support.waiting import eventually

SCHEMAS = {
    "pods": ("api/v1", "core.v1.Pod"),
    "nodes": ("api/v1", "core.v1.Node"),
    "resourceclaims": ("apis/resource.k8s.io/v1", "resource.v1.ResourceClaim"),
    "resourceslices": ("apis/resource.k8s.io/v1", "resource.v1.ResourceSlice"),
    "deviceclasses": ("apis/resource.k8s.io/v1", "resource.v1.DeviceClass"),
    "devicetaintrules": ("apis/resource.k8s.io/v1alpha3", "resource.v1alpha3.DeviceTaintRule"),
}


def disagreements(schemas, schema, fields, path):
    """The fields that the schema has and the review lacks, and those that the review gives the wrong form."""
    [schema] = schema.get("allOf", [schema])
    schema = schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    if fields is None:
        return []
    if isinstance(fields, list):
        return disagreements(schemas, schema["items"], fields[0], path) if "items" in schema else [f"{path}: no list"]
    members = (
        {ANY_KEY: schema["additionalProperties"]} if "additionalProperties" in schema else schema.get("properties")
    )
    if members is None:
        return [f"{path}: no object"]
    return [
        found
        for name, member in members.items()
        for found in (
            disagreements(schemas, member, fields[name], f"{path}.{name}") if name in fields else [f"{path}.{name}"]
        )
    ]


async def test_every_field_of_the_api_servers_openapi_document_was_reviewed(cluster):
    for collection, (root, name) in SCHEMAS.items():
        schemas = (await cluster.get(f"/openapi/v3/{root}"))["components"]["schemas"]
        fields, schema = REVIEWED[collection], schemas[f"io.k8s.api.{name}"]
        assert disagreements(schemas, schema, fields, collection) == []
        assert disagreements(schemas, schema, fields | {"spec": {}}, collection) != []


@pytest.fixture
async def install(cluster):
    """Installs stand-ins for other APIs, and removes them after the test."""
    names = []

    async def install(group, kind, version, **options):
        plural = f"{kind.lower()}s"
        await apis.install(cluster.client, group, kind, plural, (version,), **options)
        names.append(f"{plural}.{group}")
        return f"/apis/{group}/{version}{'/namespaces/default' if options.get('namespaced') else ''}/{plural}"

    async def gone():
        return not {each["metadata"]["name"] for each in (await cluster.get(CRDS))["items"]}.intersection(names)

    yield install
    await asyncio.gather(*(cluster.client.request("DELETE", f"{CRDS}/{name}") for name in names))
    await eventually(gone)


@pytest.fixture
async def create_native_group(cluster, install, proxy):
    """No CRD can stand in for a built-in group, so the proxy serves one of another group under that name."""
    path = await install("scheduling.example.com", "PodGroup", "v1alpha2", namespaced=True, status=True)
    proxy.renamed = {"scheduling.k8s.io": "scheduling.example.com"}

    async def create(name, **spec):
        manifest = native_group(name, 2, **spec) | {"apiVersion": "scheduling.example.com/v1alpha2"}
        await cluster.client.request("POST", path, manifest)

    return create


async def not_obeyed(cluster, kubeconfig=None):
    _, output = await cluster.command(
        "doctor",
        "cluster",
        "--json",
        f"--kubeconfig={kubeconfig or cluster.plane.kubeconfig}",
        f"--nats={cluster.nats.url}",
    )
    return [each for each in json.loads(output) if each["check"] == "not obeyed"]


async def test_a_new_field_is_reported_once_in_the_logs_in_a_metric_and_by_the_doctor(
    cluster, proxy, create_native_group
):
    """Only a custom resource can have a field that this API server does not know."""
    probe = Probe()
    watcher = cluster.start("watcher", probe.flag, kubeconfig=proxy.kubeconfig())
    await create_native_group("a", mustBeNear="x")
    await said(watcher, "have the field spec.mustBeNear")
    await create_native_group("b", mustBeNear="y")

    async def both_seen():
        return [each.group.api_version for each in await cluster.logged(GroupSeen)] == ["v1alpha2"] * 2

    await eventually(both_seen)
    [finding] = await not_obeyed(cluster, proxy.kubeconfig())
    assert "podgroups.scheduling.k8s.io have the field spec.mustBeNear" in finding["found"]
    assert watcher.log.read_text().count("mustBeNear") == 1
    assert await cluster.logged(UnreviewedFieldFound) == [
        UnreviewedFieldFound("podgroups.scheduling.k8s.io", "spec.mustBeNear", "default/a")
    ]
    assert await probe.value("moorage_unreviewed_field", field="spec.mustBeNear") == 1


async def test_the_doctor_lists_the_objects_whose_rules_are_not_obeyed(cluster, install):
    await cluster.create(node("plain"), pod("plain"))
    assert [each["verdict"] for each in await not_obeyed(cluster)] == ["ok"]

    async def create(group, kind, version, *specs, **options):
        path = await install(group, kind, version, **options)
        for name, spec in specs:
            manifest = {"apiVersion": f"{group}/{version}", "kind": kind, "metadata": {"name": name}, "spec": spec}
            await cluster.client.request("POST", path, manifest)

    limited, extended = {"capability": {"cpu": 1}}, {"extendClusters": [{"name": "other"}]}
    await asyncio.gather(
        create("scheduling.x-k8s.io", "ElasticQuota", "v1alpha1", ("quota", {}), namespaced=True),
        create("quota.koordinator.sh", "ElasticQuotaProfile", "v1alpha1", *((f"r{n}", {}) for n in range(7))),
        create("scheduling.volcano.sh", "Queue", "v1beta1", ("default", limited), ("extended", extended)),
        create(
            "scheduling.volcano.sh", "PodGroup", "v1beta1", ("spark", {"minResources": {"cpu": 1}}), namespaced=True
        ),
    )
    await cluster.create(
        node("revocable", {"volcano.sh/revocable-zone": "night"}),
        pod("spared", annotations={"volcano.sh/preemptable": "false"}),
        pod("gated", schedulingGates=[{"name": "scheduling.volcano.sh/queue-allocation-gate"}]),
    )
    maps = "/api/v1/namespaces/kube-system/configmaps"
    profiles = {"metadata": {"name": "profiles"}, "data": {"config.yaml": "kind: KubeSchedulerConfiguration"}}
    await cluster.client.request("POST", maps, profiles)
    findings = await not_obeyed(cluster)
    await cluster.client.request("DELETE", f"{maps}/profiles")
    assert [each["objects"] for each in findings] == [
        *(["revocable"], ["default/spared"], ["default/gated"], [f"r{n}" for n in range(7)]),
        *(["extended"], ["kube-system/profiles"]),
    ]
    assert findings[3]["found"].endswith("are not read: elasticquotaprofiles r0, r1, r2, r3, r4 and 2 more")


async def test_the_binders_condition_on_a_native_group_comes_back_as_a_fact(cluster, proxy, create_native_group):
    """This API server drops a pod's schedulingGroup, so the test makes the planner's decision."""
    cluster.start("watcher", kubeconfig=proxy.kubeconfig())
    await create_native_group("g")
    group = (await eventually(lambda: cluster.logged(GroupSeen)))[0].group
    named = group.api, group.namespace, group.name, group.version
    async with Client(Credentials(str(proxy.kubeconfig()))) as client:
        decision = GroupStatusChanged(Step(1, 1, 1), *named, GroupStatus(SCHEDULED), group.api_version)
        await Writes(client, None).carry_out(decision)

    async def is_scheduled():
        return (await cluster.logged(GroupSeen))[-1].group.status == GroupStatus(SCHEDULED)

    await eventually(is_scheduled)


async def test_a_claim_with_half_a_surrogate_pair_stops_nothing(cluster):
    """Go keeps opaque parameters as they were written, and msgspec refuses such text even where it skips it."""
    config = [{"opaque": {"driver": "example.com", "parameters": {"lone": "\ud800", "whole": "😀", "no": "\\ud800"}}}]
    for name in ("listed", "watched"):
        await cluster.client.request("POST", CLAIMS, json.dumps(claim(name, config=config)).encode())
        if name == "listed":
            await cluster.add_node()
            process = cluster.start("run")
        assert (await cluster.submit(pod(f"after-{name}", 1))).node == "n"
    assert {each.claim.ref.name for each in await cluster.logged(ClaimSeen)} == {"listed", "watched"}
    assert "cannot be decoded" not in process.log.read_text()
