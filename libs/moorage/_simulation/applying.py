"""Works out the facts that the watcher would report after `kubectl apply`, once Kubernetes' controllers had acted."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from moorage._simulation import defaulting, operators, workloads
from moorage._simulation.kinds import CLUSTER_WIDE, WATCHED, fact_of, is_watched
from moorage._simulation.manifests import Json, Manifest
from moorage._simulation.operators.making import Setup
from moorage._simulation.policies import POLICIES, Policies
from moorage._simulation.workloads import MOST_PODS, WORKLOADS, Template, owned_by
from moorage.events.facts import Identity, NodeSeen, PodSeen, Seen
from moorage.events.objects import NamespaceSeen
from moorage.kube.client import timestamp
from moorage.kube.wire.meta import Object
from moorage.model.pods import Pod
from moorage.model.values import InvalidValueError

_READ = WATCHED | POLICIES | WORKLOADS | operators.JOBS | operators.RUNTIMES
_WITHOUT_PODS = re.compile(
    r"[^./]*|(.*\.)?(k8s\.io|kueue\.x-k8s\.io|cert-manager\.io|(networking|security)\.istio\.io|external-secrets\.io)"
    r"|monitoring\.coreos\.com/(ServiceMonitor|PodMonitor|PrometheusRule)"
)
"""The API groups, and the kinds of others, that are known to make no pods."""
_STABLY_NAMED = "Pod", "StatefulSet", "PyTorchJob", "MPIJob", "LeaderWorkerSet"
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_NAME_LABEL = "kubernetes.io/metadata.name"
_IMMUTABLE_KINDS = ("ResourceClaim", "PersistentVolumeClaim", "PersistentVolume")
"""The kinds for which applying an object that exists changes nothing that scheduling reads."""
_USER_METADATA = ("name", "namespace", "labels", "annotations", "ownerReferences")


def stored_facts(dump: Sequence[Manifest]) -> list[Seen]:
    """The facts about the objects in a dump. A hand-written object gets the fields that an API server would add."""
    facts = []
    for number, manifest in enumerate(filter(is_watched, dump)):
        manifest.meta.setdefault("resourceVersion", "1")
        if "uid" not in manifest.meta:
            manifest.meta["uid"] = f"stored-{number}"
            with manifest.blamed():
                _complete(manifest, "default")
                if manifest.kind == "Pod":
                    status = manifest.body.get("status", {})
                    defaulting.check_form(manifest.body)
                    defaulting.default_containers(manifest.body["spec"])
                    defaulting.finish(manifest.body)
                    manifest.body["status"] |= msgspec.convert(status, dict[str, Any])
        facts.append(fact_of(manifest, stored=True))
    return facts


class Application:
    """One simulated `kubectl apply` to a cluster. It collects the new facts, the pods, and notes for the user."""

    def __init__(
        self, stored: Sequence[Seen], namespace: str, scheduler: str | None, own_names: Sequence[str] = ("moorage",)
    ) -> None:
        """If `scheduler` is given, it replaces the `schedulerName` of every pod. `own_names` are Moorage's."""
        self.facts: list[Seen] = []
        self.pods: list[tuple[Pod, str]] = []
        """Each pod with the name of the object that makes it, including pods that exist already."""
        self.notes: list[str] = []
        self.unplanned: list[Manifest] = []
        """The objects that were skipped, though they may make pods."""
        self._setup = Setup(own_names, ())
        self._known: dict[Identity, Seen] = {fact.identity(): fact for fact in stored}
        self._stored_pods = {str(fact.pod.ref): fact.pod for fact in stored if isinstance(fact, PodSeen)}
        self._namespace, self._scheduler = namespace, scheduler
        self._numbers, self._now = itertools.count(1), timestamp()
        self._policies = Policies([])

    def apply(self, manifests: Sequence[Manifest], policies: Sequence[Manifest]) -> None:
        """Creates the objects: first those that make no pods, then the pods and workloads in the order given."""
        unread = [each for each in manifests if not _bears_on_scheduling(each)]
        self.unplanned = list(filter(_may_make_pods, unread))
        if skipped := Counter(each.kind for each in unread):
            self.notes.append(f"Skipped: {', '.join(f'{count} {kind}' for kind, count in sorted(skipped.items()))}.")
        created = list(self._distinct([each for each in manifests if _bears_on_scheduling(each)]))
        self._policies = Policies([*policies, *created])
        self._setup = self._setup._replace(objects=[*policies, *created])
        for manifest in sorted(created, key=_makes_pods):
            if workloads.is_daemon_set(manifest):
                self._add_daemons(manifest)
            elif workloads.is_workload(manifest):
                self._add_workload(manifest)
            elif (manifest.group, manifest.kind) in operators.JOBS:
                for made in operators.made_from(manifest, self._setup):
                    self._add_made(made, manifest)
            elif is_watched(manifest):
                self._add(manifest, manifest)

    def is_new(self, pod: Pod) -> bool:
        return self._stored_pods.get(str(pod.ref)) is not pod

    def _distinct(self, manifests: Sequence[Manifest]) -> Iterator[Manifest]:
        earlier: dict[tuple[str, str, str, str], tuple[Manifest, bytes]] = {}
        for manifest in manifests:
            with manifest.blamed():
                written = msgspec.json.encode(manifest.body, order="sorted")
                if not manifest.name and (stem := manifest.meta.get("generateName")):
                    manifest.meta["name"] = f"{stem}{next(self._numbers)}"
                self._create(manifest)
                if not all(map(_NAME.fullmatch, filter(None, (manifest.name, manifest.namespace)))):
                    raise InvalidValueError("a name or namespace may have only a-z, 0-9, - and ., and 253 of them")
                key = manifest.group, manifest.kind, manifest.namespace, manifest.name
                first, as_written = earlier.setdefault(key, (manifest, written))
                if as_written != written:
                    raise InvalidValueError(f"it is given differently in {first.place}")
            if first is manifest:
                yield manifest

    def _create(self, manifest: Manifest) -> None:
        meta = {key: value for key, value in manifest.meta.items() if key in _USER_METADATA}
        uid = f"planned-{next(self._numbers):08}"
        manifest.body["metadata"] = meta | {"uid": uid, "resourceVersion": uid, "creationTimestamp": self._now}
        if manifest.kind not in ("Node", "PodDisruptionBudget"):
            manifest.body.pop("status", None)
        _complete(manifest, self._namespace)

    def _add_workload(self, workload: Manifest) -> None:
        if workload.kind not in ("StatefulSet", "CronJob") and (count := self._running_like(workload)):
            self.notes.append(f"{count} pods seem to belong to {workload} already. The plan adds its pods beside them.")
        for made in workloads.made_from(workload):
            self._add_made(made, workload)

    def _running_like(self, workload: Manifest) -> int:
        """How many running pods seem to belong to a workload. Their names decide, since the log holds no workloads."""
        random_parts = 2 if workload.kind == "Deployment" else 1
        return sum(
            bool(pod.controller) and not pod.finished
            for name, pod in self._stored_pods.items()
            if name.rsplit("-", random_parts)[0] == f"{workload.namespace}/{workload.name}"
        )

    def _add_daemons(self, workload: Manifest) -> None:
        template = workloads.daemon_template(workload)
        with workload.blamed():
            defaulting.check_form(template.body)
        allows = _pod_of(template).constraints.allow
        nodes = [fact.node for _, fact in sorted(self._known.items()) if isinstance(fact, NodeSeen)]
        for made in workloads.daemons(template, [node for node in nodes if allows(node.name, node.labels)]):
            self._add_made(made, workload)

    def _add_made(self, made: Manifest, origin: Manifest) -> None:
        with origin.blamed():
            self._create(made)
        self._add(made, origin)

    def _add(self, manifest: Manifest, origin: Manifest) -> None:
        if manifest.kind == "Pod":
            self._add_pod(manifest, origin)
            return
        lacks_class = manifest.kind == "PersistentVolumeClaim" and not self._give_storage_class(manifest)
        fact = fact_of(manifest, stored=False)
        if not (manifest.kind in _IMMUTABLE_KINDS and fact.identity() in self._known):
            self._record(fact)
            if lacks_class:
                self.notes.append(f"A volume claim of {origin} names no StorageClass, and no default is known.")

    def _give_storage_class(self, claim: Manifest) -> bool:
        with claim.blamed():
            spec = claim.body["spec"] = msgspec.convert(claim.body.get("spec", {}), dict[str, Any])
        if default := self._policies.default_storage_class():
            spec.setdefault("storageClassName", default)
        return "storageClassName" in spec

    def _add_pod(self, manifest: Manifest, origin: Manifest) -> None:
        name, body = f"{manifest.namespace}/{manifest.name}", manifest.body
        has_stable_name = origin.kind in _STABLY_NAMED or (origin.group, origin.kind) == ("batch.volcano.sh", "Job")
        if has_stable_name and (stored := self._stored_pods.get(name)):
            self.pods.append((stored, str(origin)))
            return
        with origin.blamed():
            if len(self.pods) >= MOST_PODS:
                raise InvalidValueError(f"it takes the plan past {MOST_PODS:,} pods")
            defaulting.check_form(body)
            body["spec"] |= {"schedulerName": self._scheduler} if self._scheduler else {}
            defaulting.default_containers(body["spec"])
            self._policies.admit(body)
            defaulting.finish(body)
            claims = [*self._device_claims(manifest), *self._volume_claims(manifest)]
        for claim in claims:
            self._add_made(Manifest(claim, manifest.place), origin)
        namespace = NamespaceSeen(manifest.namespace, {_NAME_LABEL: manifest.namespace})
        if namespace.identity() not in self._known:
            self._record(namespace)
        self._record(PodSeen(pod := _pod_of(manifest)))
        self.pods.append((pod, str(origin)))

    def _device_claims(self, pod: Manifest) -> Iterator[Json]:
        for entry in pod.body["spec"].get("resourceClaims", ()):
            if template := entry.get("resourceClaimTemplateName"):
                name = f"{pod.name}-{entry.get('name')}"
                named = {"name": entry.get("name", ""), "resourceClaimName": name}
                pod.body["status"].setdefault("resourceClaimStatuses", []).append(named)
                yield self._policies.claim_template(pod.namespace, str(template)).make(
                    "resource.k8s.io/v1", "ResourceClaim", name, pod.namespace, ownerReferences=_owned_by(pod)
                )

    def _volume_claims(self, pod: Manifest) -> Iterator[Json]:
        for volume in pod.body["spec"].get("volumes", ()):
            if "ephemeral" in volume:
                template = msgspec.convert(volume["ephemeral"], dict[str, Template]).get("volumeClaimTemplate")
                if template is None:
                    raise InvalidValueError("it has an ephemeral volume without a volumeClaimTemplate")
                name = f"{pod.name}-{volume.get('name')}"
                yield template.make("v1", "PersistentVolumeClaim", name, pod.namespace, ownerReferences=_owned_by(pod))

    def _record(self, fact: Seen) -> None:
        self._known[fact.identity()] = fact
        self.facts.append(fact)


def _complete(manifest: Manifest, namespace: str) -> None:
    """Fills in the namespace, and the API server's defaults for kinds other than Pod."""
    body, meta = manifest.body, manifest.meta
    if not msgspec.convert(body, Object).metadata.name:
        raise InvalidValueError("it has no name")
    meta["namespace"] = "" if manifest.kind in CLUSTER_WIDE else manifest.namespace or namespace
    status = msgspec.convert(body.get("status", {}), dict[str, Any])
    if manifest.kind == "Node":
        body["status"] = {"allocatable": status.get("capacity", {})} | status
    elif manifest.kind == "PersistentVolume":
        body["status"] = {"phase": "Available"} | status
    elif manifest.kind == "Namespace":
        meta["labels"] = meta.get("labels", {}) | {_NAME_LABEL: manifest.name}


def _pod_of(manifest: Manifest) -> Pod:
    fact = fact_of(manifest, stored=False)
    assert isinstance(fact, PodSeen)
    return fact.pod


def _owned_by(pod: Manifest) -> list[Json]:
    return owned_by("Pod", pod.meta["uid"])


def _makes_pods(manifest: Manifest) -> bool:
    return manifest.kind == "Pod" or (manifest.group, manifest.kind) in WORKLOADS | operators.JOBS


def _may_make_pods(unread: Manifest) -> bool:
    return not any(map(_WITHOUT_PODS.fullmatch, (unread.group, f"{unread.group}/{unread.kind}")))


def _bears_on_scheduling(manifest: Manifest) -> bool:
    """Whether scheduling reads this kind. A misspelt kind or group raises, since skipping it would change the plan."""
    if (manifest.group, manifest.kind) in _READ:
        return True
    for group, kind in sorted(_READ):
        if kind.lower() == manifest.kind.lower() and (group == manifest.group or "." not in manifest.group):
            with manifest.blamed():
                meant = f"{kind} of {f'the API group {group}' if group else 'v1'}"
                raise InvalidValueError(
                    f"there is no such kind in {manifest.body['apiVersion']}; did you mean {meant}?"
                )
    return False
