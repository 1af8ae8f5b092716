"""The handle: the parts of a planner that its actions share, like kube-scheduler's framework handle."""

from collections.abc import Callable
from dataclasses import dataclass

from moorage.model.config import PlannerConfig
from moorage.model.pods import Pod
from moorage.scheduling._cluster.eviction_limiter import EvictionLimiter
from moorage.scheduling._cluster.holds import Holds
from moorage.scheduling._cluster.ledger import Ledger
from moorage.scheduling._cluster.ownership import Ownership
from moorage.scheduling._gangs.index import GangIndex
from moorage.scheduling._gangs.job import Job
from moorage.scheduling._placement.placer import Placer
from moorage.scheduling._queueing.admission import Admission
from moorage.scheduling._queueing.assumed import AssumedPods
from moorage.scheduling._queueing.fair_share import FairShare
from moorage.scheduling._queueing.gang_backoff import GangBackoffs
from moorage.scheduling._queueing.jobs import job_of
from moorage.scheduling._queueing.moves import Moves
from moorage.scheduling._queueing.nominator import Nominator
from moorage.scheduling._queueing.queue import SchedulingQueue
from moorage.scheduling._queueing.quota_hints import QuotaHints
from moorage.scheduling._queueing.requeueing import Requeuer
from moorage.scheduling._quota.quotas import Quotas
from moorage.scheduling._topology.index import TopologyIndex
from moorage.scheduling.plugins._queues import NodeGroups, Quota
from moorage.scheduling.plugins.devices import Devices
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
    quotas: Quotas
    admission: Admission
    fair_share: FairShare
    quota_hints: QuotaHints
    topology: TopologyIndex
    moves: Moves


def new_handle(progress: Progress, pods: Callable[[str], Pod | None] = lambda _uid: None) -> Handle:
    """The parts of a planner that has seen no fact yet. `pods` gives a pod's latest fact by its uid."""
    config = progress.started.config
    ledger = Ledger(config.zone_attributes, config.numa_strategy, config.scheduler_names, config.any_zone_drivers)
    queue, placer = SchedulingQueue(), Placer(ledger, config)
    placer.failed_nodes = queue.failed_nodes
    nominator = Nominator(ledger, queue)
    ownership = Ownership(ledger, config)
    gangs = GangIndex(config, lambda node: node in ledger.nodes and ledger.nodes[node].exists)
    quotas = Quotas(ledger, ownership, config, pods)
    quotas.doomed = nominator.doomed
    for plugin in placer.plugins:
        if isinstance(plugin, Quota | NodeGroups | Devices):
            plugin.quotas = quotas
    admission = Admission(quotas, queue, nominator, placer)
    fair_share = FairShare(
        ledger, quotas, queue, lambda pod: job_of(group, queue) if (group := gangs.lacks_members(pod)) else Job([pod])
    )
    return Handle(
        progress,
        config,
        ledger,
        ownership,
        Holds(),
        EvictionLimiter(progress, ledger.pod_counts),
        placer,
        gangs,
        queue,
        nominator,
        AssumedPods(ledger, queue, nominator),
        Requeuer(progress, queue, nominator, ledger.claims, placer),
        GangBackoffs(progress, ledger, queue, nominator),
        quotas,
        admission,
        fair_share,
        QuotaHints(config, quotas, queue, nominator, admission, fair_share.classes),
        TopologyIndex(config, ledger, gangs, lambda uid: bool(queue.get(uid)) and not queue.is_held(uid)),
        Moves(progress, ledger),
    )
