"""Checks that another scheduler has stopped, by its Lease, before Moorage takes over its scheduler name."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Annotated

import msgspec

from moorage.kube.client import Client, decode_answer, path_of
from moorage.kube.errors import StatusError
from moorage.kube.wire.meta import Wire
from moorage.model.values import quote

USUAL_LEASES = {
    "default-scheduler": ("kube-system/kube-scheduler",),
    "koord-scheduler": ("koordinator-system/koord-scheduler",),
    "volcano": ("volcano-system/volcano",),
}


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


async def _read(client: Client, namespace: str, name: str) -> _Spec:
    try:
        answer = await client.request("GET", path_of("/apis/coordination.k8s.io/v1", "leases", namespace, name))
    except StatusError as error:
        if error.code != 404:
            raise
        return _Spec()
    return decode_answer(answer, _Lease).spec
