"""Checks that another scheduler has stopped, by its Lease and its pods, before Moorage takes over its name."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Annotated

import msgspec

from moorage.kube.client import Client, decode_answer, path_of
from moorage.kube.errors import StatusError
from moorage.kube.wire.meta import Wire
from moorage.model.pods import HIGHEST_USER_PRIORITY, Pod
from moorage.model.values import quote

USUAL_LEASES = {
    "default-scheduler": ("kube-system/kube-scheduler",),
    "koord-scheduler": ("koordinator-system/koord-scheduler",),
    "volcano": ("volcano-system/volcano",),
}
_USUAL_LABELS = {
    "default-scheduler": ("component", "kube-scheduler"),
    "koord-scheduler": ("koord-app", "koord-scheduler"),
    "volcano": ("app", "volcano-scheduler"),
}
"""The label that each scheduler's own installation gives its pods."""


class _Spec(Wire):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    renew_time: Annotated[datetime, msgspec.Meta(tz=True)] | None = None

    @property
    def is_held(self) -> bool:
        """Whether the Lease is live by our clock. Watching for a renewal would delay each start by its duration."""
        if not (self.holder_identity and self.renew_time):
            return False
        return (datetime.now(UTC) - self.renew_time).total_seconds() < (self.lease_duration_seconds or 0)


class _Lease(Wire):
    spec: _Spec = msgspec.field(default_factory=_Spec)


async def name_in_use(client: Client, names: Iterable[str], leases: Mapping[str, tuple[str, ...]]) -> str:
    """A message about the first name whose original scheduler still holds its Lease. Empty if there is none."""
    for name in names:
        for lease in leases.get(name, USUAL_LEASES.get(name, ())):
            if (spec := await _read(client, *lease.split("/"))).is_held:
                return (
                    f"the scheduler name {name} is in use: {quote(spec.holder_identity)} holds the Lease {lease}."
                    " Stop that scheduler, or leave the name out"
                )
    return ""


def name_of_running(pods: Iterable[Pod], names: Iterable[str], leases: Mapping[str, tuple[str, ...]]) -> str:
    """A message about a pod of the original scheduler of one of the names, which may run without a Lease.

    Anyone can label a pod, so it counts only in the namespace of that Lease, or with a priority of the system's.
    """
    homes = {
        name: {lease.partition("/")[0] for lease in leases.get(name, USUAL_LEASES[name])}
        for name in names
        if name in _USUAL_LABELS
    }
    for pod in pods if homes else ():
        for name, namespaces in homes.items():
            key, value = _USUAL_LABELS[name]
            is_trusted = pod.ref.namespace in namespaces or pod.priority > HIGHEST_USER_PRIORITY
            if namespaces and is_trusted and pod.labels.get(key) == value and pod.node and not pod.finished:
                return (
                    f"the scheduler name {name} is in use: its pod {pod.ref} is running."
                    " Stop that scheduler, or leave the name out"
                )
    return ""


async def _read(client: Client, namespace: str, name: str) -> _Spec:
    try:
        answer = await client.request("GET", path_of("/apis/coordination.k8s.io/v1", "leases", namespace, name))
    except StatusError as error:
        if error.code != 404:
            raise
        return _Spec()
    return decode_answer(answer, _Lease).spec
