"""Finds the objects and fields in a cluster that hold rules which Moorage does not obey."""

from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

from msgspec import Raw

from moorage.cli.commands._handlers.doctor.findings import Finding, Verdict, ok, some, warning
from moorage.kube._facts import sources
from moorage.kube._review import FieldReview
from moorage.kube._reviewed_fields import REVIEWED
from moorage.kube.client import Client, path_of
from moorage.kube.errors import StatusError
from moorage.kube.watching import Collection, served_version
from moorage.kube.wire.meta import Object
from moorage.kube.wire.nesting import decoder


class _Object(Object):
    spec: dict[str, Any] | None = None
    data: dict[str, str] = {}

    def sets(self, *fields: str) -> bool:
        return any(map((self.spec or {}).get, fields))

    def is_marked(self, key: str) -> bool:
        return key in self.metadata.labels or key in self.metadata.annotations


class _Api(NamedTuple):
    resource: str
    group: str = ""
    versions: tuple[str, ...] = ()
    namespace: str = ""

    def __str__(self) -> str:
        return f"{self.resource}.{self.group}".rstrip(".") + (f" in {self.namespace}" if self.namespace else "")


class _Rule(NamedTuple):
    what: str
    fix: str
    is_in: Callable[[_Object], bool] = lambda _: True


def _is_gated_by_volcano(pod: _Object) -> bool:
    return {"name": "scheduling.volcano.sh/queue-allocation-gate"} in (pod.spec or {}).get("schedulingGates", ())


def _configures_a_scheduler(config_map: _Object) -> bool:
    texts = config_map.data
    return "volcano-scheduler.conf" in texts or any("KubeSchedulerConfiguration" in each for each in texts.values())


_KEEP = "keep the pods that depend on them with their own scheduler"
_USE_POOLS = "give the queue a node pool, with the annotation scheduling.moorage.io/pool"
_CONFIGURATIONS = (
    _Rule(
        "other schedulers' profiles, plugins and extenders are not read",
        "carry them over with `moorage config import`",
        _configures_a_scheduler,
    ),
)
_RULES: dict[_Api, tuple[_Rule, ...]] = {
    _Api("pods"): (
        _Rule(
            "volcano.sh/preemptable spares a pod only from the jobs of queues, and not from pods in no queue",
            "give it a higher priority, or the label scheduling.koordinator.sh/disable-preemptible",
            lambda pod: (
                "false"
                in (each.get("volcano.sh/preemptable") for each in (pod.metadata.labels, pod.metadata.annotations))
            ),
        ),
        _Rule(
            "only Volcano's scheduler lifts the gate scheduling.volcano.sh/queue-allocation-gate",
            "do not opt Moorage's pods in to that gate",
            _is_gated_by_volcano,
        ),
    ),
    _Api("nodes"): (
        _Rule(
            "a node with usage thresholds takes no pods without the waiver usage-thresholds",
            "add that waiver to place pods there whatever the load",
            lambda node: node.is_marked("scheduling.koordinator.sh/usage-thresholds"),
        ),
        _Rule(
            "a node in a revocable zone takes no pods without the waiver revocable-zones",
            "add that waiver to place pods there at any hour",
            lambda node: node.is_marked("volcano.sh/revocable-zone"),
        ),
    ),
    _Api("elasticquotas", "scheduling.sigs.k8s.io", ("v1alpha1",)): (
        _Rule(
            "a tree id does not give an ElasticQuota nodes of its own",
            _USE_POOLS,
            lambda quota: quota.is_marked("quota.scheduling.koordinator.sh/tree-id"),
        ),
    ),
    _Api("elasticquotaprofiles", "quota.koordinator.sh", ("v1alpha1",)): (
        _Rule("ElasticQuotaProfiles are not read", _USE_POOLS),
    ),
    _Api("queues", "scheduling.volcano.sh", ("v1beta1",)): (
        _Rule("a Queue's extendClusters are not read", _KEEP, lambda queue: queue.sets("extendClusters")),
        _Rule(
            "the annotation volcano.sh/hierarchy does not place a Queue in the tree",
            "set spec.parent and spec.weight",
            lambda queue: queue.metadata.annotations.get("volcano.sh/hierarchy", "").count("/") > 1,
        ),
    ),
    **{
        _Api("configmaps", namespace=namespace): _CONFIGURATIONS
        for namespace in ("kube-system", "koordinator-system", "volcano-system", "scheduler-plugins")
    },
}
_REVIEWED_APIS = {
    _Api(source.resource, source.group, source.versions if source.group else ()): source.collection
    for source in sources.all_sources("", "")
    if source.collection in REVIEWED
}
_decode = decoder(_Object)


async def check(client: Client) -> AsyncIterator[Finding]:
    """Warns of each unknown field and each rule that Moorage does not obey. It lists every collection once."""
    findings, forbidden = [], []
    for api in {**_REVIEWED_APIS, **_RULES}:
        try:
            findings += await _findings_in(client, api)
        except StatusError as error:
            if error.code != 403:
                raise
            forbidden.append(str(api))
    for finding in findings:
        yield finding
    if forbidden:
        found = f"this user may not list {some(forbidden)}, so their rules were not checked"
        yield warning("not obeyed", found, "run this once with an administrator's --kubeconfig")
    elif not findings:
        yield ok("not obeyed", "no object has a field or a rule that Moorage passes over")


async def _findings_in(client: Client, api: _Api) -> list[Finding]:
    review, findings = FieldReview(_REVIEWED_APIS.get(api, "")), []
    holders: dict[_Rule, list[str]] = {rule: [] for rule in _RULES.get(api, ())}
    async for page in _pages(client, api):
        for field, example in review.new_fields(page):
            found = f"{api} have the field {field}, which this version of Moorage does not know; {example} is one"
            findings.append(
                warning("not obeyed", found, "upgrade Moorage, or see that it has no bearing on scheduling")
            )
        for each in map(_decode, page if holders else ()):
            for rule in (rule for rule in holders if rule.is_in(each)):
                holders[rule].append(f"{each.metadata.namespace}/{each.metadata.name}".removeprefix("/"))
    for rule, names in holders.items():
        if names:
            found = f"{rule.what}: {api.resource} {some(names)}"
            findings.append(Finding(Verdict.WARNING, "not obeyed", found, rule.fix, names))
    return findings


async def _pages(client: Client, api: _Api) -> AsyncIterator[list[Raw]]:
    """The API's objects, page by page. Nothing if the API is not installed."""
    root = "/api/v1"
    if api.group:
        if not (version := await served_version(client, api.group, api.versions, api.resource)):
            return
        root = f"/apis/{api.group}/{version}"
    async for page in Collection(client, path_of(root, api.resource, api.namespace)).pages():
        yield page
