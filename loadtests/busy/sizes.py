"""How large and how long a run is. Each field is a flag."""

from dataclasses import dataclass, field
from typing import Any


def _flag(default: float, help_: str) -> Any:
    return field(default=default, metadata={"help": help_})


@dataclass(frozen=True)
class Sizes:
    nodes: int = _flag(1000, "nodes in all; those that no trouble needs are for the small pods")
    calm: float = _flag(30.0, "seconds of the calm cluster")
    busy: float = _flag(180.0, "the least seconds of the busy cluster")
    rate: float = _flag(10.0, "small pods a second")
    waiting_gpus: int = _flag(512, "GPUs for the gang that needs one more")
    claims_gang: int = _flag(2000, "members of the large gang with claims")
    half_gang: int = _flag(1000, "members of the gang of which half fit")
    relabelled_gang: int = _flag(64, "members of the gang with a label that keeps changing")
    racks: int = _flag(10, "racks of four nodes")
    binding_delay: float = _flag(0.15, "seconds that a webhook takes over each Binding")
    status_delay: float = _flag(0.2, "seconds that it takes over each write to a pod's status")
    patience: float = _flag(120.0, "seconds to wait for anything that must happen")

    def problem(self) -> str:
        """Why no run can have these sizes, if so."""
        for name, value in vars(self).items():
            if not (value > 0 or (value == 0 and name.endswith("_delay"))):
                return f"--{name.replace('_', '-')} must be above 0"
        return ""
