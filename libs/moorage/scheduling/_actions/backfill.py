"""The action backfill, as in Slurm: lends kept room to a job that will have ended before its holder can start."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from moorage.model.pods import Pod
from moorage.scheduling._actions.action import Attempt
from moorage.scheduling._actions.allocate import Allocate
from moorage.scheduling._handle import Handle
from moorage.scheduling._queueing.nominator import Nomination
from moorage.scheduling._results import Placed


class Backfill(Allocate):
    """Allocates with the reservation out of the ledger. What it places there, the holder then waits for too."""

    def run(self, attempt: Attempt) -> bool:
        handle, kept = self.handle, self.handle.nominator.starving
        if not (kept and attempt.short_of_room and all(ends_in_time(pod, kept, handle) for pod in attempt.job.pods)):
            return False
        refusals = attempt.verdicts
        with _lent(handle, kept):
            has_placed = super().run(attempt)
        if not has_placed:
            attempt.verdicts = refusals
            return False
        # A borrower on another node can be in the way too, by its devices or by anti-affinity.
        borrowers = {uid for uid, verdict in attempt.verdicts.items() if isinstance(verdict, Placed)}
        handle.nominator.lift(kept)
        handle.nominator.put(replace(kept, awaited=tuple(sorted({*kept.awaited, *borrowers}))))
        return True


def ends_in_time(pod: Pod, kept: Nomination, handle: Handle) -> bool:
    """Whether the pod, if it is placed now, will have gone by the time that the holder of the room can start."""
    if kept.starts_ms is None or not pod.declared_ms:
        return False
    ledger, end_ms = handle.ledger, handle.progress.stamp_ms + pod.declared_ms
    claims = (ledger.volumes.claims.get(f"{pod.ref.namespace}/{each.claim}") for each in pod.volumes)
    if not all(claim and claim.bound for claim in claims):
        return False  # it may take the volume that was chosen for the holder, and would not give that back
    if (pod.claims or pod.extended) and any(pool.attaches for pool in ledger.claims.inventory.pools.values()):
        end_ms += handle.config.attach_timeout_ms
    return end_ms <= kept.starts_ms


def wake_borrowers(handle: Handle, kept: Nomination) -> None:
    """Wakes the waiting pods that would end in time and may fit in the kept room."""
    sleeping = handle.queue.sleeping() if kept.starts_ms is not None else []
    holders = {each.uid for each in kept.seats}
    short = [(name, pod) for name, pod in sleeping if pod.ref.uid not in holders and ends_in_time(pod, kept, handle)]
    if short:
        nodes = None if any(each.devices for each in kept.seats) else {each.placement.node for each in kept.seats}
        with _lent(handle, kept):
            handle.queue.awake.update(name for name, pod in short if handle.placer.refusing_plugins(pod, nodes) is None)


@contextmanager
def _lent(handle: Handle, kept: Nomination) -> Iterator[None]:
    handle.nominator.lift(kept)
    try:
        yield
    finally:
        handle.nominator.put(kept)
