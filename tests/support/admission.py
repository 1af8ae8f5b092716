"""What the chart's admission policy makes of a namespace's owner, who may do anything there but is no scheduler."""

import asyncio
import json
from itertools import product

from moorage.kube.client import MERGE_PATCH, Client
from moorage.kube.credentials import Credentials
from moorage.kube.errors import StatusError
from moorage.kube.wire import koordinator as keys
from moorage.kube.wire.claims import STAMP
from moorage.kube.wire.gangs import PROVISIONAL
from moorage.kube.wire.meta import Metadata
from moorage.model.policies import BindPolicy, CpuExclusivity, Exclusivity, Policy, Qos, Strategy
from moorage.model.values import InvalidValueError
from tests.support.claims import claim, template
from tests.support.cluster import PATHS, PODS
from tests.support.manifests import SNN, holding, lsr, pod
from tests.support.waiting import eventually

FORGED = {keys.RESOURCE_STATUS: '{"cpuset": "0-3"}'}
ONLY_A_SCHEDULER = "only a scheduler may set, change or remove the"
_PATHS = PATHS | {
    "Deployment": "/apis/apps/v1/namespaces/default/deployments",
    "CronJob": "/apis/batch/v1/namespaces/default/cronjobs",
    "Binding": f"{PODS}/unbound/binding",
}
_FIELDS = {
    "numaTopologyPolicy": Policy,
    "singleNUMANodeExclusive": Exclusivity,
    "numaAllocateStrategy": Strategy,
    "requiredCPUBindPolicy": [*BindPolicy, "Default", "ConstrainedBurst"],
    "preferredCPUBindPolicy": [*BindPolicy, "Default", "ConstrainedBurst"],
    "preferredCPUExclusivePolicy": CpuExclusivity,
}
_TEXTS = (
    *("", " ", "null", "{}", "{ }", "{", "[]", "5", SNN, "{'a': 1}", '{"a": 1,}', '{"a": 1} x', '{"a" 1}', '{a: "b"}'),
    '{\n  "numaTopologyPolicy" : "Restricted",\n  "more": [1, {"numaTopologyPolicy": "x"}]\n}\n',
    '{"note": "say \\"numaTopologyPolicy\\": 1", "n": -1.5e3, "b": true}',
    '{"numaTopologyPolicy": "\\u0052estricted"}',
    '{"numaTopologyPolicy": "Restricted", "singleNUMANodeExclusive": "required"}',
    json.dumps({"long": "x" * 200_000}),
)


def workload(kind, of):
    pod_template = {
        "metadata": of["metadata"] | {"labels": of["metadata"]["labels"] | {"app": "a"}},
        "spec": of["spec"],
    }
    if kind == "Deployment":
        spec = {"selector": {"matchLabels": {"app": "a"}}, "template": pod_template}
    else:
        pod_template["spec"] = of["spec"] | {"restartPolicy": "Never"}
        spec = {"schedule": "@daily", "jobTemplate": {"spec": {"template": pod_template}}}
    version = "apps/v1" if kind == "Deployment" else "batch/v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "w"}, "spec": spec}


def offences():
    """Each with what its owner is told."""
    stamped, stamping = claim("c"), template("t")
    stamped["metadata"]["labels"] = {STAMP: "mine"}
    stamping["spec"]["metadata"] = {"labels": {STAMP: "mine"}}
    pods = [
        (
            pod("forged", annotations=FORGED, schedulerName="other"),
            f"{ONLY_A_SCHEDULER} annotation {keys.RESOURCE_STATUS}",
        ),
        (pod("provisional", annotations={PROVISIONAL: "true"}), f"{ONLY_A_SCHEDULER} annotation {PROVISIONAL}"),
        (pod("system", qos="SYSTEM", schedulerName="other"), "may be SYSTEM only in these namespaces: kube-system"),
        (pod("typo", policy="SingleNumaNode"), "must be one of: None, BestEffort, Restricted, SingleNUMANode"),
    ]
    workloads = [(workload(kind, each), told) for kind in ("Deployment", "CronJob") for each, told in pods]
    return [*pods, *workloads, *((each, f"{ONLY_A_SCHEDULER} label {STAMP}") for each in (stamped, stamping))]


async def ordinary_user(plane, folder):
    await plane.kubectl("create", "serviceaccount", "owner")
    await plane.kubectl(
        "create", "rolebinding", "owner", "--clusterrole=cluster-admin", "--serviceaccount=default:owner"
    )
    token = (await plane.kubectl("create", "token", "owner")).strip()
    return User(plane, plane.write_kubeconfig(folder / "owner", {"token": token}))


class User:
    def __init__(self, plane, kubeconfig):
        self.plane, self.kubeconfig = plane, kubeconfig

    def client(self):
        return Client(Credentials(str(self.kubeconfig)))

    async def apply(self, *manifests, dry_run="server"):
        """With kubectl. Returns its exit status and its warnings or errors."""
        flags = f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.kubeconfig}.cache", f"--dry-run={dry_run}"
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(self.plane.programs / "kubectl", "apply", "-f-", *flags, **pipes)
        _, said = await process.communicate(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}).encode()
        )
        return process.returncode, said.decode()


async def refusal(client, manifest, path=None):
    """Of a dry run: a creation, or with `path` a patch. Empty if it is let in."""
    try:
        if path:
            await client.request("PATCH", path, manifest, params={"dryRun": "All"}, content_type=MERGE_PATCH)
        else:
            collection = _PATHS[manifest["kind"]].replace("default", manifest["metadata"].get("namespace", "default"))
            await client.request("POST", collection, manifest, params={"dryRun": "All"})
    except StatusError as error:
        if "ValidatingAdmissionPolicy" not in error.message:
            raise
        return error.message
    return ""


async def assert_warns(user):
    for manifest, told in offences()[:4]:
        status, said = await user.apply(manifest, dry_run="none")
        assert (status, said.startswith("Warning"), told in said) == (0, True, True), said
    assert await user.apply(lsr("unbound", 2, SNN), dry_run="none") == (0, "")


async def assert_denies(user, plane):
    """After `assert_warns`, whose pods now predate the refusals."""
    async with user.client() as owner, plane.client() as scheduler:
        await eventually(lambda: refusal(owner, pod("p", annotations=FORGED)))
        await eventually(lambda: refusal(owner, offences()[-1][0]))
        status, said = await user.apply(pod("p", policy="Single"))
        assert (status, "numaTopologyPolicy in the annotation" in said) == (1, True), said
        for manifest, told in offences():
            assert told in await refusal(owner, manifest), manifest

        await scheduler.request("POST", PODS, holding("pinned", "4-5", 2))
        binding = {"kind": "Binding", "metadata": {"name": "unbound", "annotations": FORGED}, "target": {"name": "n"}}
        assert ONLY_A_SCHEDULER in await refusal(owner, binding)
        assert await refusal(scheduler, binding) == ""
        for path, value in product(("pinned", "pinned/status"), (FORGED[keys.RESOURCE_STATUS], None)):
            patch = {"metadata": {"annotations": {keys.RESOURCE_STATUS: value}}}
            assert ONLY_A_SCHEDULER in await refusal(owner, patch, f"{PODS}/{path}")
        assert "SYSTEM" in await refusal(owner, {"metadata": {"labels": {keys.QOS_CLASS: "SYSTEM"}}}, f"{PODS}/pinned")

        for name in ("pinned", "forged", "system", "typo"):
            assert await refusal(owner, {"metadata": {"labels": {"new": "label"}}}, f"{PODS}/{name}") == ""
        for sound in (claim("c"), workload("CronJob", lsr("p", 2, SNN)), pod("p", policy="x", schedulerName="other")):
            assert await refusal(owner, sound) == ""
        assert await refusal(scheduler, pod("p", qos="SYSTEM", namespace="kube-system")) == ""
        await _assert_agrees_with_the_parser(owner)


async def _assert_agrees_with_the_parser(client):
    documents = [json.dumps({field: value}) for field, good in _FIELDS.items() for value in (*good, "", None, "x", 1)]
    pods = [
        *(
            pod("p", annotations={key: text})
            for key in (keys.NUMA_SPEC, keys.RESOURCE_SPEC)
            for text in (*documents, *_TEXTS)
        ),
        *(pod("p", annotations={keys.VOLCANO_POLICY: text}) for text in (*keys._VOLCANO_POLICIES, "", SNN)),
        *(pod("p", qos=str(qos)) for qos in (*Qos, "lsr") if qos != Qos.SYSTEM),
    ]
    refusals = await asyncio.gather(*(refusal(client, each) for each in pods))
    assert [
        (each["metadata"], said) for each, said in zip(pods, refusals, strict=True) if bool(said) != _is_bad(each)
    ] == []


def _is_bad(manifest):
    metadata = Metadata(labels=manifest["metadata"]["labels"], annotations=manifest["metadata"]["annotations"])
    try:
        keys.parse_numa_spec(metadata, {}, "BestEffort", 0)
    except InvalidValueError:
        return True
    return False
