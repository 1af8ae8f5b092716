"""Makes the manifests of a cluster of equal GPU nodes, and of the queues in a table of tenants."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from moorage._simulation.manifests import Json, Manifest
from moorage._simulation.traces.tables import Row, read_table
from moorage.model._queues import DEFAULT_QUOTA, ROOT_NAMES, SYSTEM_QUOTA
from moorage.model.values import quote
from moorage.model.waivers import DEFAULT_QUEUE

MOST_GPUS = 1_000_000
TENANT_ALIASES = {"queue": "tenant"}

_CPUS_PER_GPU = 8
_GIB_PER_GPU = 64


class Tenant(NamedTuple):
    name: str
    row: Row

    @property
    def queue(self) -> str:
        """The name of its Queue: its own, unless that has a special meaning. No cell ends in a space."""
        return self.name + " " * (self.name in (*ROOT_NAMES, DEFAULT_QUEUE, DEFAULT_QUOTA, SYSTEM_QUOTA))


def made_nodes(count: int, gpus: int, resource: str) -> Iterator[Manifest]:
    amounts = {
        "cpu": gpus * _CPUS_PER_GPU,
        "memory": f"{gpus * _GIB_PER_GPU}Gi",
        "pods": max(gpus, 110),
        resource: gpus,
    }
    for number in range(count):
        name = f"node-{number:05}"
        meta = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        status = {"allocatable": {key: str(amount) for key, amount in amounts.items()}}
        yield Manifest({"apiVersion": "v1", "kind": "Node", "metadata": meta, "status": status}, "--nodes")


def read_tenants(path: Path) -> dict[str, Tenant]:
    tenants: dict[str, Tenant] = {}
    for row in read_table(path, ("tenant", "deserved_gpus"), TENANT_ALIASES):
        if (name := row.text("tenant")) in tenants:
            raise row.refusal(f"the tenant {quote(name)} is also in {tenants[name].row.place}")
        tenants[name] = Tenant(name, row)
    return tenants


def made_queue(tenant: Tenant, tenants: dict[str, Tenant], resource: str) -> Manifest:
    row = tenant.row
    spec: Json = {"weight": row.whole("weight", 1, 65535, 1), "priority": row.whole("priority", 0, 2**31 - 1, 0)}
    for column, field in (("deserved_gpus", "deserved"), ("limit_gpus", "capability"), ("guarantee_gpus", "guarantee")):
        if column in row.cells:
            amounts = {resource: str(row.whole(column, 0, MOST_GPUS))}
            spec[field] = {"resource": amounts} if field == "guarantee" else amounts
    if parent := row.text("parent", ""):
        if parent not in tenants:
            raise row.refusal(f"the parent {quote(parent)} has no row of its own")
        spec["parent"] = tenants[parent].queue
    body = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": tenant.queue}}
    return Manifest(body | {"spec": spec}, row.place)
