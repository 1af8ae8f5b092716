"""Answers questions about one pod with the planner as it was, restored from the nearest checkpoint."""

from collections import deque
from collections.abc import Callable
from contextlib import aclosing

import msgspec
from msgspec.structs import replace

from moorage.bus.checkpoints import load_checkpoint, manifests
from moorage.events.base import is_planner, planner_of
from moorage.events.checkpoints import CheckpointWritten
from moorage.events.control import PlannerStarted, StepTaken, SyncRequested
from moorage.events.decisions import Decision, Step
from moorage.events.records import Origin, Record
from moorage.events.subjects import own_subject, pattern
from moorage.events.view import View
from moorage.history.entries import Stage
from moorage.history.errors import HistoryError
from moorage.history.replay import restored_from, started_by
from moorage.history.sources import Source
from moorage.history.timeline import Explanation
from moorage.model.config import PlannerConfig
from moorage.model.pods import Pod
from moorage.scheduling._framework.plugin import Mask
from moorage.scheduling._framework.statement import Statement
from moorage.scheduling._network_book import GangState, gang_state
from moorage.scheduling._placement.placer import Placer
from moorage.scheduling._results import Placed, Unplaced
from moorage.scheduling.planner import Planner
from moorage.scheduling.whatif.inspection import NodeVerdict, inspect_node
from moorage.scheduling.whatif.remedies import Remedy, remedies_for


class Judgement(msgspec.Struct):
    """How the plugins judged one node for a pod, at one point of the log."""

    verdict: NodeVerdict
    sequence: int
    """The sequence of the state that was judged."""
    as_decided: bool
    """That is the very state of the pod's scheduling attempt. False if the attempt could not be replayed."""


class _Configured(msgspec.Struct):
    started: PlannerStarted
    rival: str = ""


async def config_at(source: Source, sequence: int) -> PlannerConfig | None:
    """The configuration of the planner that started last, whose pools are in force. None if none had run by then."""
    starts = [await _latest_start(source, writer, sequence) for writer in await _planners(source, PlannerStarted)]
    start = max(filter(None, starts), key=lambda record: record.sequence, default=None)
    if start and isinstance(start.event, PlannerStarted):
        return start.event.config
    written = [
        each for writer in await _planners(source, CheckpointWritten) for each in await manifests(source, writer)
    ]
    for manifest in sorted(written, key=lambda each: -each.event.sequence):
        if manifest.event.sequence <= sequence and (saved := await load_checkpoint(source, manifest)):
            progress = msgspec.json.decode(saved.items[0], type=_Configured)
            if not progress.rival:
                return progress.started.config
    return None


async def remedies_at(source: Source, view: View, pod: Pod) -> list[Remedy] | None:
    """The changes that would make the pod fit. None if it is not waiting for Moorage, or is placed or preempting."""
    config = await _config_for(source, view, pod)
    planner = await _derive(source, planner_of(config.pool), view.sequence, view.sequence)
    if planner is None or planner.progress.rival:
        planner = _from_facts(source, view, config)
    if (nomination := planner.handle.nominator.of(pod.ref.uid)) and not nomination.evicts:
        planner.handle.nominator.lift(nomination)  # the pods that it waits for may never end
    if not planner.handle.ownership.owns_pending(pod) or pod.ref.uid in planner.ledger.pods:
        return None
    return remedies_for(planner, pod)


async def planners_at(source: Source, view: View) -> list[Planner]:
    """A planner for each pool, as it was at the view's sequence. Empty if none has run.

    One whose steps cannot be derived again starts from the facts, without its timers and the room that it kept.
    """
    config, planners = await config_at(source, view.sequence), list[Planner]()
    for pool in config.pools.all if config else ():
        planner = await _derive(source, planner_of(pool), view.sequence, view.sequence)
        if config and (planner is None or planner.progress.rival or planner.deposed):
            started = PlannerStarted("", replace(config, pool=pool), fence=())
            origin = Origin(source.id, planner_of(pool), view.numbering.epoch_of(planner_of(pool)))
            planner = Planner.start(
                view.copy(), Record(view.sequence, (await source.span()).last_ms, "", origin, started)
            )
        planners += filter(None, [planner])
    return planners


async def gang_at(source: Source, view: View, name: str) -> GangState | None:
    """The gang of that `namespace/name`, as the view shows it. None if there is none."""
    config = await config_at(source, view.sequence) or PlannerConfig()
    return gang_state(_from_facts(source, view, config).handle, name)


async def judgement_of(source: Source, view: View, explanation: Explanation, node: str) -> Judgement:
    """Judges the node as of the pod's own attempt, after the pods that came before it in the same step."""
    pod, judged = explanation.pod, list[Judgement]()

    def observe(planner: Planner) -> None:
        def on_attempt(candidate: Pod) -> None:
            if candidate.ref == pod.ref:
                verdict = inspect_node(planner.handle.placer, planner.ledger, candidate, node)
                judged[:] = [Judgement(verdict, planner.view.sequence, as_decided=True)]

        planner.handle.placer = _ObservedPlacer(planner, on_attempt)

    if decision := explanation.decision:
        since = min(await _attempt_began(source, explanation) or decision.step.seen, decision.step.seen)
        if await _derive(source, explanation.decided_by, since, view.sequence, decision.step, observe) and judged:
            return judged[0]
    if not explanation.is_pending:  # the fact of a bound pod has lost its constraints
        why = "its decision cannot be derived again by this version" if decision else "the log holds no decision on it"
        raise HistoryError(f"no node can be judged for {pod.ref}: {why}, or was trimmed too far")
    planner = _from_facts(source, view, await _config_for(source, view, pod))
    with planner.ledger.without_nominees_below(pod.priority):
        verdict = inspect_node(planner.handle.placer, planner.ledger, pod, node)
    return Judgement(verdict, view.sequence, as_decided=False)


class _ObservedPlacer(Placer):
    """A placer that calls `on_attempt` just before it tries a pod."""

    def __init__(self, planner: Planner, on_attempt: Callable[[Pod], None]) -> None:
        super().__init__(planner.ledger, planner.config)
        self._on_attempt = on_attempt

    def add_pod_within(self, statement: Statement, pod: Pod, failures: int, nodes: Mask | None) -> Placed | Unplaced:
        self._on_attempt(pod)
        return super().add_pod_within(statement, pod, failures, nodes)


async def _attempt_began(source: Source, explanation: Explanation) -> int | None:
    """The sequence on which the pod's successful attempt was made.

    Its decision may name a later one: a pod with claims is placed some steps afterwards, and decisions are sent again.
    """
    first = next((each for each in explanation.timeline if each.stage in (Stage.RESERVED, Stage.PLACED)), None)
    if first is None or explanation.is_pending:
        return None
    records = [record async for record in source.read(after=first.sequence - 1, until=first.sequence)]
    return next((record.event.step.seen for record in records if isinstance(record.event, Decision)), None)


async def _derive(
    source: Source,
    writer: str,
    since: int,
    until: int,
    last: Step | None = None,
    prepare: Callable[[Planner], None] | None = None,
) -> Planner | None:
    """Replays a planner's steps from `since` up to `last`. None if one comes out differently, or cannot be taken."""
    if (planner := await _planner_before(source, writer, since, last.epoch if last else None)) is None:
        return None
    if prepare:
        prepare(planner)
    unread: deque[Record] = deque()
    async with aclosing(source.read(after=planner.view.sequence, until=until)) as records:
        async for record in records:
            event = record.event
            if isinstance(event, Decision | StepTaken | SyncRequested) and _is_next(record, event.step, planner):
                while unread and unread[0].sequence <= event.step.seen:
                    planner.apply(unread.popleft())
                if planner.step()[:1] != [event]:
                    return None
                if event.step == last:
                    return planner
            unread.append(record)
    for record in unread:
        planner.apply(record)
    return None if last else planner


def _is_next(record: Record, step: Step, planner: Planner) -> bool:
    is_own = record.origin is not None and record.origin.writer == planner.name
    return is_own and step.epoch == planner.progress.epoch and step.number > planner.progress.step


async def _planner_before(source: Source, writer: str, sequence: int, epoch: int | None) -> Planner | None:
    """The planner of that epoch, or of the latest by then, restored to a point before `sequence`."""
    start = await _latest_start(source, writer, sequence, epoch)
    for manifest in reversed(await manifests(source, writer)):
        is_between = (start.sequence if start else 0) <= manifest.event.sequence < sequence
        if is_between and epoch in (None, manifest.origin.epoch):
            try:
                if planner := await restored_from(source, manifest):
                    return planner
            except HistoryError:  # another version wrote it
                return None
    return await started_by(source, start) if start else None


async def _latest_start(source: Source, writer: str, sequence: int, epoch: int | None = None) -> Record | None:
    starts = source.read(own_subject(PlannerStarted, writer), until=sequence)
    ours = {r.origin.epoch: r async for r in starts if r.origin and r.origin.log == source.id}
    return ours.get(max(ours, default=0) if epoch is None else epoch)


async def _planners(source: Source, kind: type[PlannerStarted | CheckpointWritten]) -> list[str]:
    """The names of the planners that have written an event of that kind."""
    writers = {record.origin.writer async for record in source.read(pattern(kind)) if record.origin}
    return sorted(filter(is_planner, writers))


async def _config_for(source: Source, view: View, unbound: Pod) -> PlannerConfig:
    return (await config_at(source, view.sequence) or PlannerConfig()).for_pod(unbound)


def _from_facts(source: Source, view: View, config: PlannerConfig) -> Planner:
    """A new planner on the view's facts. It does not know of the room that the real one was holding."""
    origin = Origin(source.id, planner_of(config.pool))
    return Planner.start(view, Record(view.sequence, 0, "", origin, PlannerStarted("", config)))
