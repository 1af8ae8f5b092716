"""The enforcer's settings."""

from dataclasses import dataclass, field
from pathlib import Path

from moorage.netqos.shaping import Tuning


@dataclass(frozen=True)
class NodeSettings:
    host: Path = Path("/")
    """Where the node's /sys, /proc, /run and /var/lib/kubelet are seen."""
    cgroups: Path | None = None
    nri: Path | None = None
    state_dir: Path = Path("/run/moorage")
    terway_dir: Path = Path("/var/lib/terway/qos")
    tuning: Tuning = field(default_factory=Tuning)
    pins: bool = True
    binds_memory: bool = True
    check_seconds: float = 5

    @property
    def cgroup_root(self) -> Path:
        return self.cgroups or self.host / "sys/fs/cgroup"

    @property
    def nri_socket(self) -> Path:
        return self.nri or self.host / "run/nri/nri.sock"
