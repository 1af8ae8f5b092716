"""The planner service: it feeds the log to the pure planner, appends its decisions, and appends clock ticks."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial
from importlib.metadata import version
from itertools import chain

from msgspec.structs import replace

from moorage.bus.checkpoints import latest_view, write_checkpoint
from moorage.bus.errors import BusError
from moorage.bus.work import ensure_consumer
from moorage.events.base import PLANNER, WATCHER, Event, planner_of
from moorage.events.checkpoints import CheckpointWritten
from moorage.events.control import ClockTicked, PlannerStarted, PlannerStopped
from moorage.events.facts import PodSeen
from moorage.events.records import Record, Undecodable
from moorage.events.subjects import pattern
from moorage.events.view import View
from moorage.kube.client import Client
from moorage.kube.credentials import Credentials
from moorage.model.values import quote
from moorage.planner.configuration.errors import ConfigError
from moorage.planner.configuration.source import ConfigSource
from moorage.planner.succession import dropped_names, handover, has_pools, suspects, voids_handover
from moorage.planner.telemetry import Meters, PodTraces, note_wait, observing
from moorage.runtime.leadership import Term, lead
from moorage.runtime.settings import Settings
from moorage.runtime.tasks import first_to_end, side_by_side
from moorage.runtime.telemetry import tracing
from moorage.runtime.telemetry.metrics import FAILURES
from moorage.scheduling import checkpoint
from moorage.scheduling._cluster.eviction_limiter import PAUSE_LABEL, PAUSE_NAMESPACE
from moorage.scheduling.planner import Planner
from moorage.scheduling.state import Phase

logger = logging.getLogger("moorage.planner")

_SHORTEST_TICK_SECONDS = 0.1
_PATIENCE_SECONDS = 5
_YIELD_SECONDS = 60
_GOODBYE_SECONDS = 2
_NAME_CHECK_SECONDS = 1
_MOST_HOLDS_HANDED_OVER = 10_000


async def admit(settings: Settings, source: ConfigSource) -> None:
    """Checks the configured scheduler names against the cluster.

    `run` does this too. Call it first to refuse a name before other services have started.
    """
    async with _client(settings) as client:
        await source.admit(client)


async def run(settings: Settings, source: ConfigSource, pool: str | None = None) -> None:
    """Runs the planner of one pool, or without `pool`, stands for election in every pool."""
    if pool and pool not in (known := source.config.pools.all):
        raise ConfigError(f"there is no pool {quote(pool)}; the configuration has {', '.join(known)}")
    async with _client(settings) as client:
        await source.admit(client)
        await side_by_side(_lead_pools(settings, source, pool), source.follow(client), source.watch_names(client))


async def _lead_pools(settings: Settings, source: ConfigSource, only: str | None) -> None:
    while True:
        pools = source.config.pools
        own = [pool for pool in pools.all if only in (None, pool)]
        if not own:
            logger.warning("idle, since the configuration no longer has the pool %s", only)
        leading = (lead(planner_of(pool), settings, partial(_serve, source, pool)) for pool in own)
        await first_to_end(source.until_other_pools(pools), *leading)


def _client(settings: Settings) -> Client:
    return Client(Credentials(settings.kubeconfig), timeout=settings.api_timeout_seconds)


async def _serve(source: ConfigSource, pool: str, term: Term) -> None:
    """Serves one term, with one configuration.

    A new configuration ends the term with a clean stop, and enters the log with the next term.
    """
    config = source.config
    await ensure_consumer(term.log)
    view = await latest_view(term.log)
    latest = await term.log.last(pattern(PlannerStarted))
    own = replace(config, pool=pool)
    fence, dropped = await suspects(term, own, latest), await dropped_names(term.log, own, latest)
    started = PlannerStarted(version("moorage"), own, view.sequence, fence, dropped)
    checked = latest.sequence if latest else 0
    if handed := await handover(term, own, dropped):
        started, checked = replace(started, fence=handed.fence, departed=handed.departed), handed.checked
    written = await term.writer.append(started)
    shell = _Shell(term, view, started, written.sequence, checked, source.running_original)
    source.pods = pods = lambda: (fact.pod for fact in view.facts if isinstance(fact, PodSeen))
    try:
        await first_to_end(shell.run(), source.until_other_than(config))
    finally:
        if source.pods is pods:
            source.pods = tuple


class _Shell:
    def __init__(
        self,
        term: Term,
        view: View,
        started: PlannerStarted,
        started_at: int,
        checked: int,
        name_conflict: Callable[[], str],
    ) -> None:
        """`checked` is the sequence up to which `started` accounts for other planners, nodes and queues."""
        self._term = term
        self._view = view
        self._started, self._started_at, self._checked = started, started_at, checked
        self._find_name_conflict = name_conflict
        self._name_conflict = ""
        self._planner: Planner | None = None
        self._meters = Meters()
        self._traces = PodTraces(tracer) if (tracer := tracing.tracer(PLANNER)) else None
        self._news = asyncio.Event()
        self._checkpoint_due = asyncio.Event()
        self._clock = (0, time.monotonic())
        """The planner's log time, and the local monotonic time at which it last changed."""

    async def run(self) -> None:
        try:
            with observing(self._term.writer.name, lambda: self._planner, self._obstacle):
                await side_by_side(self._read(), self._decide(), self._write_checkpoints(), self._report())
        except asyncio.CancelledError:
            await self._hand_over()
            raise

    async def _read(self) -> None:
        traced = self._traces.hear if self._traces else None
        async with aclosing(self._term.log.follow(after=self._view.sequence, traced=traced)) as batches:
            async for batch in batches:
                for record in batch:
                    self._apply(record)
                if self._view.numbering.epoch_of(self._term.writer.name) > self._term.writer.epoch:
                    raise BusError("another planner has taken over")
                if self._planner is None and self._view.sequence >= self._started_at:
                    raise BusError("reading the log again, because this planner's start was not among what was read")
                self._news.set()

    def _apply(self, record: Record) -> None:
        origin, event = record.origin, record.event
        writer, epoch = (origin.writer, origin.epoch) if origin else ("", 0)
        is_own = (writer, epoch) == (self._term.writer.name, self._term.writer.epoch)
        if self._planner is None and not is_own:
            self._check_fence(record)
        if self._planner:
            agrees = isinstance(event, PlannerStarted) and event.config.pools == self._started.config.pools
            if agrees and self._planner.progress.rival and not is_own:
                raise BusError("the planners agree on the pools again")
            note_wait(self._planner, record)
            self._planner.apply(record)
            if isinstance(event, CheckpointWritten) and writer == WATCHER:
                self._checkpoint_due.set()
        elif self._view.apply(record) and isinstance(event, PlannerStarted) and is_own:
            self._planner = Planner.start(self._view, record)
            self._checkpoint_due.set()
        if isinstance(event, Undecodable):
            FAILURES.labels(PLANNER, "other").inc()
            if (count := self._view.undecodable).bit_count() == 1:  # the 1st, 2nd, 4th...
                logger.warning("cannot decode message %d (%d so far): %.200s", record.sequence, count, event.error)

    def _check_fence(self, record: Record) -> None:
        """Ends the term if a record from just before its start shows that the planner would fence too little."""
        config = self._started.config
        if self._started.fence is None or record.sequence <= self._checked:
            return
        if config.pools.names and voids_handover(record, config):
            raise BusError("a node, a queue or the pools have changed at the moment of the takeover")
        if not config.pools.names and has_pools(record):
            raise BusError("the planner of a pool has started at the same moment")

    async def _decide(self) -> None:
        has_names = False
        while True:
            self._news.clear()
            if not has_names and self._is_up_to_date():
                self._name_conflict = self._find_name_conflict()
                if not (has_names := not self._name_conflict):
                    await asyncio.sleep(_NAME_CHECK_SECONDS)
                    continue
            began_ns = time.time_ns()
            if self._planner and (events := self._planner.step()):
                await self._append(events, began_ns)
                continue
            try:
                async with asyncio.timeout(self._until_tick()):
                    await self._news.wait()
            except TimeoutError:
                await self._term.writer.append(ClockTicked())

    def _is_up_to_date(self) -> bool:
        """Whether the watcher has confirmed the view. Until then, it may be that of an old log."""
        return bool(self._planner and self._view.complete and self._planner.progress.phase is not Phase.CONFIRMING)

    async def _append(self, events: list[Event], began_ns: int) -> None:
        self._meters.step.observe(max(time.time_ns() - began_ns, 0) / 1e9)
        spans = [self._traces.spans_of(event, began_ns) for event in events] if self._traces else []
        with self._meters.append.time(), tracing.during(chain.from_iterable(spans)):
            await self._term.writer.append(*events, traces=[tracing.traceparents(*each) for each in spans])
        self._meters.count(events)

    def _until_tick(self) -> float | None:
        if self._planner is None or (wait_ms := self._planner.wait_ms) is None:
            return None
        if self._clock[0] != self._planner.progress.stamp_ms:
            self._clock = self._planner.progress.stamp_ms, time.monotonic()
        return max(wait_ms / 1000 - (time.monotonic() - self._clock[1]), _SHORTEST_TICK_SECONDS)

    async def _write_checkpoints(self) -> None:
        """Writes a checkpoint after each of the watcher's.

        Trimming takes it as proof that this planner has read that far.
        """
        while True:
            await self._checkpoint_due.wait()
            self._checkpoint_due.clear()
            assert self._planner is not None
            await write_checkpoint(self._term.writer, checkpoint.snapshot(self._planner), self._view.sequence)

    async def _report(self) -> None:
        """Logs why nothing is being decided, once that has lasted a while, and logs when deciding starts again."""
        said, since, listed = None, time.monotonic(), self._view.facts.listed
        while True:
            obstacle = self._obstacle()
            if listed != (listed := self._view.facts.listed):
                since = time.monotonic()  # a large cluster takes a while to list, and nothing is wrong
            if not obstacle:
                since = time.monotonic()
                if said != "":
                    logger.info("deciding")
                said = ""
            elif obstacle != said and time.monotonic() - since > _PATIENCE_SECONDS:
                logger.warning("not deciding: %s", said := obstacle)
            if self._planner and self._planner.progress.rival and time.monotonic() - since > _YIELD_SECONDS:
                raise BusError("the planner with other pools may have gone by now")
            await asyncio.sleep(0.5)

    def _obstacle(self) -> str:
        planner, view = self._planner, self._view
        if planner is None:
            return "still reading the log"
        if problem := view.too_new or view.fault or self._name_conflict:
            return problem
        if rival := planner.progress.rival:
            return f"{rival} has started with other pools; give all planners the same file"
        if planner.is_paused:
            return f"paused by the label {PAUSE_LABEL} on the namespace {PAUSE_NAMESPACE}"
        if planner.progress.phase is Phase.CONFIRMING:
            return "no watcher has answered"
        if view.facts.unlisted:
            return f"the watcher has yet to list {', '.join(sorted(view.facts.unlisted))}"
        if planner.progress.phase is not Phase.DECIDING:
            stuck = next((hold.decision.pod for hold in planner.holds if hold.reissues), None)
            advice = f"; {stuck} is overdue: is a binder running, and may it patch that pod's status?" if stuck else ""
            return f"fencing the pods that another planner may have placed{advice}"
        return ""

    async def _hand_over(self) -> None:
        planner = self._planner
        if planner and planner.progress.phase is Phase.DECIDING:
            holds = tuple(
                sorted({*(hold.key for hold in planner.holds), *(s.key for s in planner.fencer.suspects.timers)})
            )
            if len(holds) <= _MOST_HOLDS_HANDED_OVER:
                with suppress(BusError, TimeoutError):
                    async with asyncio.timeout(_GOODBYE_SECONDS):
                        await self._term.writer.append(_with_pools(PlannerStopped(holds), planner))


def _with_pools(stop: PlannerStopped, planner: Planner) -> PlannerStopped:
    """Vouches for the pool's nodes and queues, unless one has just joined, or the planner may not know of that."""
    pools, fencer = planner.config.pools, planner.fencer
    if not (pools.names and planner.view.complete) or planner.progress.rival or fencer.joined:
        return stop
    return replace(stop, pools=pools, seen=planner.view.sequence, departed=tuple(sorted(fencer.departed)))
