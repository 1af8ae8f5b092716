"""The binder service: it takes decisions from the consumer that all binders share.

Decisions may come in any order, and to more than one binder.
"""

import asyncio
import logging
import time
from contextlib import nullcontext, suppress
from functools import partial

from moorage.binder._large_jobs import LargeJobs
from moorage.binder._outcomes import OutcomeWriter
from moorage.binder._reports import WRITERS, Reports, is_report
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
from moorage.events.decisions import Decision, PodPlaced
from moorage.events.outcomes import BindFailed, Outcome
from moorage.events.records import Undecodable
from moorage.events.subjects import pattern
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

_CONNECTIONS = 64
_OF_ONE_JOB = 16
"""How many Bindings of one large job are written at once. A busy API server makes other pods wait behind them."""
_BATCH = 64
_MOST_AT_ONCE = 256
"""Bindings that wait for their turn do not count."""
_REPORT_CONNECTIONS = WRITERS + 16
"""Enough for the writers of reports and of Events."""
_DRAIN_SECONDS = 3


async def run(settings: Settings) -> None:
    trouble = Trouble(logger)
    credentials = Credentials(settings.kubeconfig)
    async with (
        Client(credentials, connections=_CONNECTIONS, timeout=settings.api_timeout_seconds) as client,
        Client(credentials, connections=_REPORT_CONNECTIONS, timeout=settings.api_timeout_seconds) as report_client,
        settings.bus(BINDER, trouble.report) as bus,
    ):
        await _Binder(client, report_client, bus, trouble, settings.log_replicas).run()


class _Binder:
    def __init__(self, client: Client, report_client: Client, bus: Bus, trouble: Trouble, replicas: int) -> None:
        self._bus, self._replicas = bus, replicas
        self._trouble = trouble
        self._working: dict[asyncio.Task[None], tuple[Delivery, float]] = {}
        self._has_room = asyncio.Event()
        self._reports = Reports(is_binding=lambda: bool(self._working))
        self._large_jobs = LargeJobs(_OF_ONE_JOB, on_wait=self._has_room.set)
        self._pace = Pace()
        self._notices = Notices(report_client, logger, busy=self._is_busy)
        self._writes = Writes(client, self._notices)
        self._report_writes = Writes(report_client, self._notices)
        self._meters = Meters()
        self._tracer = tracing.tracer(BINDER)
        self._obstacle = "starting"
        self._joined_at = 0
        """The end of the log when this binder last began to take decisions."""

    async def run(self) -> None:
        try:
            with ready_unless(BINDER, lambda: self._bus.obstacle or self._obstacle), QUEUE_DEPTH.read_by(self._depths):
                await side_by_side(self._consume(), self._keep_claims(), self._reports.run(), self._notices.run())
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(_DRAIN_SECONDS):
                    if self._working:
                        await asyncio.wait(self._working)
                    await self._notices.flush()
            await cancel_all(list(self._working))

    def _is_busy(self) -> bool:
        return self._pace.in_rush or len(self._working) > _CONNECTIONS // 4

    def _depths(self) -> Readings:
        return {(BINDER, "writes"): len(self._working) + len(self._reports), (BINDER, "events"): self._notices.waiting}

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
        writer = OutcomeWriter(Writer(log, BINDER), self._pace)
        self._joined_at = (await log.verify()).last_seq
        while True:
            while len(self._working) - self._large_jobs.waiting > _MOST_AT_ONCE - _BATCH:
                self._has_room.clear()
                await self._has_room.wait()
            for delivery in await log.with_whole_events(await puller.pull(_BATCH)):
                origin = delivery.record.origin
                if origin and origin.log != log.id:
                    await log.verify()  # if the log is unchanged, the decision was meant for an earlier log
                task = asyncio.create_task(self._handle(delivery, writer))
                self._working[task] = delivery, time.monotonic()
                task.add_done_callback(self._finished)

    async def _handle(self, delivery: Delivery, writer: OutcomeWriter) -> None:
        origin, event = delivery.record.origin, delivery.record.event
        if isinstance(event, Undecodable):
            self._trouble.count()
            logger.warning(
                "skipping message %d, which cannot be decoded: %.200s", delivery.record.sequence, event.error
            )
        current = origin is not None and origin.log == writer.log.id
        if current and isinstance(event, Decision):
            if is_report(event):
                self._reports.add(event, partial(self._report, delivery, event, writer))
            elif not (isinstance(event, PodPlaced) and await self._is_spent(delivery, event, writer.log)):
                self._reports.drop_outdated_by(event)
                job = event.large_job if isinstance(event, PodPlaced) else ""
                async with self._large_jobs.turn(job) if job else nullcontext():
                    await self._trace(delivery, event, writer)
        with attempting("acknowledge a decision"):
            await delivery.message.ack()

    async def _is_spent(self, delivery: Delivery, decision: PodPlaced, log: Log) -> bool:
        """Whether a binder may have reported this Binding as refused, or may yet. It must then not be sent again.

        The planner sends a Binding that is still wanted in a new message. A NATS server that has crashed may have
        forgotten its deliveries, so for a message from before this connection the log is asked.
        """
        if delivery.is_repeat:
            return True
        if delivery.record.sequence > self._joined_at:
            return False
        last = await log.last(pattern(BindFailed, namespace=decision.pod.namespace, name=decision.pod.name))
        return last is not None and last.sequence > delivery.record.sequence

    async def _report(self, delivery: Delivery, decision: Decision, writer: OutcomeWriter) -> None:
        try:
            await self._trace(delivery, decision, writer)
        except Exception as error:  # the other reports must still be written
            self._note_failure(delivery, error)

    async def _trace(self, delivery: Delivery, decision: Decision, writer: OutcomeWriter) -> None:
        if self._tracer and (span := span_of(self._tracer, delivery, decision)):
            with tracing.during([span]):
                span.end(failure_in(await self._carry_out(delivery, decision, writer, (span.traceparent,))))
        else:
            await self._carry_out(delivery, decision, writer)

    async def _carry_out(
        self, delivery: Delivery, decision: Decision, writer: OutcomeWriter, parents: Traceparents = ()
    ) -> Outcome | None:
        self._meters.wait.observe(max(time.time() - delivery.record.time_ms / 1000, 0))
        began = time.monotonic()
        outcome = await (self._report_writes if is_report(decision) else self._writes).carry_out(decision)
        self._meters.write.observe(time.monotonic() - began)
        if outcome:
            self._meters.count(outcome)
            logger.debug("%s", outcome)
            await writer.append(outcome, parents)
        else:
            self._pace.count()
        return outcome

    def _finished(self, task: asyncio.Task[None]) -> None:
        """Forgets a finished task and logs its failure. NATS delivers a decision again if it was not acknowledged."""
        delivery, _ = self._working.pop(task)
        self._has_room.set()
        if error := None if task.cancelled() else task.exception():
            self._note_failure(delivery, error)

    def _note_failure(self, delivery: Delivery, error: BaseException) -> None:
        if isinstance(error, BusError):
            self._trouble.report(error)
        else:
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
