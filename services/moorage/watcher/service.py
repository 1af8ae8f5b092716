"""The watcher service: it mirrors the collections, answers the planner, writes checkpoints and trims the log."""

import asyncio
import logging
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from moorage.bus.errors import BusError
from moorage.bus.trimming import Retention
from moorage.events.base import WATCHER
from moorage.events.control import HeartbeatSent, SyncRequested, ViewConfirmed
from moorage.events.facts import ADDED_COLLECTIONS, ListStarted
from moorage.events.subjects import pattern
from moorage.kube._facts import sources
from moorage.kube.errors import KubeError
from moorage.model.network import CONFIG_NAME, CONFIG_NAMESPACE
from moorage.runtime.leadership import Term, lead
from moorage.runtime.settings import Settings
from moorage.runtime.tasks import side_by_side
from moorage.runtime.telemetry import tracing
from moorage.runtime.telemetry.metrics import QUEUE_DEPTH
from moorage.runtime.trouble import Trouble
from moorage.watcher._discovery import Discovery
from moorage.watcher._trimming import Trimmer
from moorage.watcher.mirror import Mirror
from moorage.watcher.publisher import Publisher
from moorage.watcher.telemetry import LOG_BYTES, PodTraces

logger = logging.getLogger("moorage.watcher")


@dataclass(frozen=True)
class WatcherSettings:
    retention: Retention = field(default_factory=Retention)
    checkpoint_seconds: float = 60.0
    """How often to see whether a checkpoint is due."""
    watch_seconds: int = 30
    dra: bool = True
    config_namespace: str = CONFIG_NAMESPACE
    config_name: str = CONFIG_NAME


async def run(settings: Settings, own: WatcherSettings) -> None:
    trouble, trimmer = Trouble(logger), Trimmer(own.retention)
    traces = PodTraces(tracer) if (tracer := tracing.tracer(WATCHER)) else None

    async def serve(term: Term) -> None:
        publisher = Publisher(term.writer, traces)
        await publisher.publish(map(ListStarted, ADDED_COLLECTIONS))

        async def mirror(source: sources.Source, it: Mirror) -> None:
            await (
                it.run() if own.dra or source not in sources.DRA else it.do_without("DRA is switched off (--no-dra)")
            )

        watched, discovery = sources.all_sources(own.config_namespace, own.config_name), Discovery(term.client)
        mirrors = [Mirror(source, term.client, publisher, trouble, own.watch_seconds, discovery) for source in watched]
        with QUEUE_DEPTH.read_by(lambda: {(WATCHER, "batches"): publisher.waiting}):
            await side_by_side(
                *map(mirror, watched, mirrors),
                _answer_planner(term),
                _keep_log(term, publisher, trimmer, own),
                _beat(term, mirrors, own),
            )

    await lead(WATCHER, settings, serve, make_room=trimmer.make_room)


async def _answer_planner(term: Term) -> None:
    subject = pattern(SyncRequested)
    # A planner may have asked before this term began.
    latest = {record.subject: record.sequence async for record in term.log.read(subject)}
    after = min([term.started_at, *(sequence - 1 for sequence in latest.values())])
    async with aclosing(term.log.follow(subject, after=after)) as batches:
        async for batch in batches:
            for record in batch:
                if (
                    isinstance(request := record.event, SyncRequested)
                    and record.origin
                    and record.origin.log == term.log.id
                ):
                    if request.fault and request.step.seen >= term.started_at:
                        raise BusError(f"listing everything again, because {request.fault}")
                    await term.lease.renew()  # a watcher that has been replaced must not vouch for its view
                    await term.writer.append(ViewConfirmed(request.step.epoch, record.origin.writer))


async def _beat(term: Term, mirrors: list[Mirror], own: WatcherSettings) -> None:
    """Sends a heartbeat for each duration of the Lease in which no watch has failed, and notes the log's size."""
    size = 0
    with LOG_BYTES.read_by(lambda: {("used",): size, ("limit",): own.retention.bytes}):
        while True:
            size = (await term.log.verify()).bytes
            with suppress(KubeError):  # the Lease decides how long the API server may stay away
                await term.client.request("GET", "/version")
                if time.monotonic() - max(each.failed_at for each in mirrors) > term.lease.seconds:
                    await term.writer.append(HeartbeatSent(time.time_ns() // 10**6, int(term.lease.seconds * 1000)))
            await asyncio.sleep(term.lease.seconds)


async def _keep_log(term: Term, publisher: Publisher, trimmer: Trimmer, own: WatcherSettings) -> None:
    """Writes checkpoints and trims the log.

    A checkpoint is due when it would be quicker to load than the messages since the last one, or when trimming needs
    one.
    """
    covered, written_at = term.started_at, time.monotonic()
    while True:
        await asyncio.sleep(own.checkpoint_seconds)
        grown = (await term.log.verify()).last_seq - covered
        due = grown > max(len(publisher.facts), 100) or time.monotonic() - written_at > own.retention.seconds / 4
        if due and (sequence := await publisher.checkpoint()):
            covered, written_at = sequence, time.monotonic()
        if covered != term.started_at:
            await trimmer.trim(term.writer)
