"""The handle: the parts of a planner that its actions share, like kube-scheduler's framework handle."""

from dataclasses import dataclass

from moorage.model.config import PlannerConfig
from moorage.scheduling._cluster.eviction_limiter import EvictionLimiter
from moorage.scheduling._cluster.holds import Holds
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.ownership import Ownership
from moorage.scheduling._gangs.index import GangIndex
from moorage.scheduling._placement.placer import Placer
from moorage.scheduling._queueing.assumed import AssumedPods
from moorage.scheduling._queueing.gang_backoff import GangBackoffs
from moorage.scheduling._queueing.nominator import Nominator
from moorage.scheduling._queueing.queue import SchedulingQueue
from moorage.scheduling._queueing.requeueing import Requeuer
from moorage.scheduling.state import Progress


@dataclass
class Handle:
    progress: Progress
    config: PlannerConfig
    ledger: Ledger
    ownership: Ownership
    holds: Holds
    limiter: EvictionLimiter
    placer: Placer
    gangs: GangIndex
    queue: SchedulingQueue
    nominator: Nominator
    assumed: AssumedPods
    requeuer: Requeuer
    backoffs: GangBackoffs


def new_handle(progress: Progress) -> Handle:
    """The parts of a planner that has seen no fact yet."""
    config = progress.started.config
    ledger = Ledger(config.zone_attributes, config.numa_strategy, config.scheduler_names, config.any_zone_drivers)
    queue, placer = SchedulingQueue(), Placer(ledger, config)
    placer.failed_nodes = queue.failed_nodes
    nominator = Nominator(ledger, queue)
    return Handle(
        progress,
        config,
        ledger,
        Ownership(ledger, config),
        Holds(),
        EvictionLimiter(progress, ledger.pod_counts),
        placer,
        GangIndex(config),
        queue,
        nominator,
        AssumedPods(ledger, queue, nominator),
        Requeuer(progress, queue, nominator, ledger.claims, placer),
        GangBackoffs(progress, ledger, queue, nominator),
    )
