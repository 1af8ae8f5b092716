"""What every service is told at start."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    nats_url: str
    kubeconfig: str | None = None
    lease_namespace: str = "kube-system"
    lease_seconds: float = 15.0
    api_timeout_seconds: float = 15.0
