"""The settings that all services share."""

from collections.abc import Callable
from dataclasses import dataclass

from moorage.bus._sharing import SharedReader
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError


@dataclass(frozen=True)
class Settings:
    nats_url: str
    kubeconfig: str | None = None
    lease_namespace: str = "kube-system"
    lease_seconds: float = 12.0
    api_timeout_seconds: float = 15.0
    log_replicas: int = 1
    is_shadow: bool = False
    """Whether nothing may be written to Kubernetes, not even a Lease."""
    reader: SharedReader | None = None
    """What the services of one process follow the log with. Without it, each has a consumer of its own."""

    def bus(self, component: str, complain: Callable[[BusError], None]) -> Bus:
        return Bus(self.nats_url, component, complain, self.reader)
