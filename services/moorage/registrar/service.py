"""The registrar service: it feeds the log to the registry, and publishes and writes what has changed."""

import asyncio
import logging
import time
from contextlib import aclosing
from itertools import chain

from moorage.bus.checkpoints import latest_view
from moorage.bus.desired import DesiredStates
from moorage.bus.errors import BusError
from moorage.events.base import REGISTRAR
from moorage.events.facts import ListEnded, SloConfigSeen
from moorage.kube.client import Client
from moorage.kube.credentials import Credentials
from moorage.model.desired import DesiredState
from moorage.registrar.records import RecordWriter
from moorage.registrar.registry import COLLECTIONS, Registry
from moorage.registrar.telemetry import PodTraces
from moorage.runtime.leadership import Term, lead
from moorage.runtime.notices import Notices
from moorage.runtime.sending import Sender
from moorage.runtime.settings import Settings
from moorage.runtime.tasks import side_by_side, wait_for
from moorage.runtime.telemetry import tracing
from moorage.runtime.telemetry.metrics import QUEUE_DEPTH, STAGE_SECONDS
from moorage.runtime.trouble import Trouble

logger = logging.getLogger("moorage.registrar")

_GUARD_SECONDS = 1
_PATIENCE_SECONDS = 10
_BETWEEN_STEPS_SECONDS = 0.02
"""The pause after each step, so that a burst of pods on one node becomes few messages."""


async def run(settings: Settings, *, writes_slos: bool = True) -> None:
    async with Client(Credentials(settings.kubeconfig), timeout=settings.api_timeout_seconds) as client:
        sender, notices = Sender(client, Trouble(logger)), Notices(client, logger)

        async def serve(term: Term) -> None:
            states = await DesiredStates.open(term.log, term.writer.epoch, settings.log_replicas)
            view = await latest_view(term.log, COLLECTIONS)
            registry = Registry(view, term.writer.epoch, await states.load(), writes_slos=writes_slos)
            records = RecordWriter(sender, registry.lacking)
            news = asyncio.Event()
            traces = PodTraces(tracer, term.started_at) if (tracer := tracing.tracer(REGISTRAR)) else None
            publishing = _publish(registry, news, states, records, notices, traces)
            with QUEUE_DEPTH.read_by(
                lambda: {(REGISTRAR, "records"): records.waiting, (REGISTRAR, "events"): notices.waiting}
            ):
                await side_by_side(_read(term, registry, news, traces), publishing, records.run(), term.guard(view))

        await side_by_side(lead(REGISTRAR, settings, serve), notices.run())


async def _read(term: Term, registry: Registry, news: asyncio.Event, traces: PodTraces | None) -> None:
    traced = traces.hear if traces else None
    async with aclosing(term.log.follow(after=registry.view.sequence, traced=traced)) as batches:
        async for batch in batches:
            for record in batch:
                registry.apply(record)
            if registry.deposed:
                raise BusError("another registrar has taken over")
            if registry.has_changed_nodes or any(isinstance(each.event, (ListEnded, SloConfigSeen)) for each in batch):
                news.set()


async def _publish(
    registry: Registry,
    news: asyncio.Event,
    states: DesiredStates,
    records: RecordWriter,
    notices: Notices,
    traces: PodTraces | None,
) -> None:
    verified_at = whole_at = time.monotonic()
    trouble, seconds = Trouble(logger), STAGE_SECONDS.labels(REGISTRAR, "publish")
    while True:
        await wait_for(news, _GUARD_SECONDS)
        if not registry.obstacle:
            whole_at = time.monotonic()
        elif time.monotonic() - whole_at > _PATIENCE_SECONDS:
            trouble.report(BusError(f"telling the nodes nothing: {registry.obstacle}"))
        began_ns = time.time_ns()
        changes = registry.step()
        records.update(changes.writes)
        for notice in changes.notices:
            notices.add(notice)
        if changes.desired:
            await _tell_nodes(states, changes.desired, traces.spans_of(changes.desired, began_ns) if traces else {})
            seconds.observe(max(time.time_ns() - began_ns, 0) / 1e9)
        for node in changes.gone:
            await states.forget(node)
        if time.monotonic() - verified_at >= _GUARD_SECONDS:
            await states.verify()
            verified_at = time.monotonic()
        await asyncio.sleep(_BETWEEN_STEPS_SECONDS)


async def _tell_nodes(
    states: DesiredStates, desired: list[DesiredState], spans: dict[str, list[tracing.Span | None]]
) -> None:
    with tracing.during(chain.from_iterable(spans.values())):
        too_large = await states.publish(desired, {node: tracing.traceparents(*each) for node, each in spans.items()})
    for node in too_large:
        logger.warning("the node %s has more pods than one message can list, so it keeps its last rules", node)
