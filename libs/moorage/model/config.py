"""The settings that a planner decides by. They enter the log, so that decisions can be derived again."""

from moorage.model.policies import Strategy
from moorage.model.values import Value


class PlannerConfig(Value, frozen=True, omit_defaults=False):
    scheduler_names: tuple[str, ...] = ("moorage",)
    node_strategy: Strategy = Strategy.LEAST_ALLOCATED
    """Between nodes, for pods that have neither a NUMA policy nor pinned CPUs."""
    max_in_flight: int = 512
    """How far decisions may run ahead of the binders. A pod of higher priority waits behind no more."""
    reissue_ms: int = 15_000
    """How long a hold may make no progress before its decision is sent again."""
