"""The binder service: it takes decisions from the consumer that all binders share.

Decisions may come in any order, and to more than one binder.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from moorage.binder.telemetry import Meters, failure_in, span_of
from moorage.binder.writes import Writes
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError, attempting
from moorage.bus.headers import Traceparents
from moorage.bus.log import Log
from moorage.bus.pulling import Delivery, Puller
from moorage.bus.work import ACK_WAIT_SECONDS, decisions, ensure_consumer
from moorage.bus.writer import Writer
from moorage.events.base import BINDER
from moorage.events.decisions import Decision, PodRefused
from moorage.events.outcomes import Outcome
from moorage.events.records import Undecodable
from moorage.kube.client import Client
from moorage.kube.credentials import Credentials
from moorage.runtime.notices import Notices
from moorage.runtime.pace import Pace
from moorage.runtime.settings import Settings
from moorage.runtime.tasks import cancel_all, side_by_side
from moorage.runtime.telemetry import tracing
from moorage.runtime.telemetry.health import ready_unless
from moorage.runtime.telemetry.metrics import CONSUMER_LAG, QUEUE_DEPTH, Readings
from moorage.runtime.trouble import Trouble

logger = logging.getLogger("moorage.binder")

_CONNECTIONS = 32
_BATCH = 64
_MOST_AT_ONCE = 256
_CONDITIONS_AT_ONCE = 16
_DRAIN_SECONDS = 3


async def run(settings: Settings) -> None:
    trouble = Trouble(logger)
    credentials = Credentials(settings.kubeconfig)
    async with (
        Client(credentials, connections=_CONNECTIONS, timeout=settings.api_timeout_seconds) as client,
        settings.bus(BINDER, trouble.report) as bus,
    ):
        await _Binder(client, bus, trouble, settings.log_replicas).run()


class _Binder:
    def __init__(self, client: Client, bus: Bus, trouble: Trouble, replicas: int) -> None:
        self._bus, self._replicas = bus, replicas
        self._trouble = trouble
        self._working: dict[asyncio.Task[None], tuple[Delivery, float]] = {}
        self._has_room = asyncio.Event()
        self._conditions = asyncio.Semaphore(_CONDITIONS_AT_ONCE)
        self._standing_aside: set[asyncio.Task[None]] = set()
        self._pace = Pace()
        self._notices = Notices(client, logger, busy=self._is_busy)
        self._writes = Writes(client, self._notices)
        self._meters = Meters()
        self._tracer = tracing.tracer(BINDER)
        self._obstacle = "starting"

    async def run(self) -> None:
        try:
            with ready_unless(BINDER, lambda: self._bus.obstacle or self._obstacle), QUEUE_DEPTH.read_by(self._depths):
                await side_by_side(self._consume(), self._keep_claims(), self._notices.run())
        finally:
            await cancel_all(list(self._standing_aside))  # NATS redelivers these, but unwritten Events would be lost
            with suppress(TimeoutError):
                async with asyncio.timeout(_DRAIN_SECONDS):
                    if self._working:
                        await asyncio.wait(self._working)
                    await self._notices.flush()
            await cancel_all(list(self._working))

    def _is_busy(self) -> bool:
        return self._pace.in_rush or len(self._working) > _CONNECTIONS // 2

    def _depths(self) -> Readings:
        return {(BINDER, "writes"): len(self._working), (BINDER, "events"): self._notices.waiting}

    async def _consume(self) -> None:
        while True:
            try:
                await self._consume_from(await self._bus.open_log(replicas=self._replicas))
            except BusError as error:
                self._obstacle = str(error)
                await self._trouble.pause(error)

    async def _consume_from(self, log: Log) -> None:
        await ensure_consumer(log)
        async with decisions(log) as puller:
            logger.info("taking decisions")
            self._obstacle = ""
            with CONSUMER_LAG.read_by(lambda: {(BINDER,): puller.behind}):
                await self._take(puller, log)

    async def _take(self, puller: Puller, log: Log) -> None:
        writer = Writer(log, BINDER)
        while True:
            while len(self._working) - len(self._standing_aside) > _MOST_AT_ONCE - _BATCH:
                self._has_room.clear()
                await self._has_room.wait()
            for delivery in await log.with_whole_events(await puller.pull(_BATCH)):
                origin = delivery.record.origin
                if origin and origin.log != log.id:
                    await log.verify()  # if the log is unchanged, the decision was meant for an earlier log
                task = asyncio.create_task(self._handle(delivery, writer))
                self._working[task] = delivery, time.monotonic()
                task.add_done_callback(self._finished)

    async def _handle(self, delivery: Delivery, writer: Writer) -> None:
        origin, event = delivery.record.origin, delivery.record.event
        if isinstance(event, Undecodable):
            self._trouble.count()
            logger.warning(
                "skipping message %d, which cannot be decoded: %.200s", delivery.record.sequence, event.error
            )
        current = origin is not None and origin.log == writer.log.id
        if current and isinstance(event, Decision):
            if self._tracer and (span := span_of(self._tracer, delivery, event)):
                with tracing.during([span]):
                    span.end(failure_in(await self._carry_out(delivery, event, writer, (span.traceparent,))))
            else:
                await self._carry_out(delivery, event, writer)
        with attempting("acknowledge a decision"):
            await delivery.message.ack()

    async def _carry_out(
        self, delivery: Delivery, decision: Decision, writer: Writer, parents: Traceparents = ()
    ) -> Outcome | None:
        if isinstance(decision, PodRefused) and not decision.already_told:
            async with self._turn_of_a_condition():
                outcome = await self._write(delivery, decision)
        else:
            outcome = await self._write(delivery, decision)
        await self._pace.keep()
        if outcome:
            self._meters.count(outcome)
            logger.debug("%s", outcome)
            await writer.append(outcome, traces=[parents])
        return outcome

    async def _write(self, delivery: Delivery, decision: Decision) -> Outcome | None:
        self._meters.wait.observe(max(time.time() - delivery.record.time_ms / 1000, 0))
        began = time.monotonic()
        outcome = await self._writes.carry_out(decision)
        self._meters.write.observe(time.monotonic() - began)
        return outcome

    @asynccontextmanager
    async def _turn_of_a_condition(self) -> AsyncIterator[None]:
        """Limits how many Pending conditions are written at once.

        Tasks that wait here do not count against `_MOST_AT_ONCE`, so a Binding overtakes as many of them as the
        consumer will hand out.
        """
        task = asyncio.current_task()
        assert task is not None
        self._standing_aside.add(task)
        self._has_room.set()
        try:
            async with self._conditions:
                yield
        finally:
            self._standing_aside.remove(task)

    def _finished(self, task: asyncio.Task[None]) -> None:
        """Forgets a finished task and logs its failure. NATS delivers a decision again if it was not acknowledged."""
        delivery, _ = self._working.pop(task)
        self._has_room.set()
        error = None if task.cancelled() else task.exception()
        if isinstance(error, BusError):
            self._trouble.report(error)
        elif error:
            self._trouble.count()
            logger.error("failed on message %d", delivery.record.sequence, exc_info=error)

    async def _keep_claims(self) -> None:
        """Tells NATS which slow decisions are still being worked on, so that it does not deliver them again."""
        while True:
            await asyncio.sleep(ACK_WAIT_SECONDS / 4)
            for delivery, since in list(self._working.values()):
                if time.monotonic() - since > ACK_WAIT_SECONDS / 4:
                    with suppress(BusError), attempting("keep a decision"):
                        await delivery.message.in_progress()
