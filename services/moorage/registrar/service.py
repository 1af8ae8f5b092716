"""The shell around the registry: feed it the log, and publish and write what it says has changed."""

import asyncio
import logging
import time
from contextlib import aclosing

from moorage.bus.checkpoints import latest_view
from moorage.bus.desired import DesiredStates
from moorage.bus.errors import BusError
from moorage.events.base import REGISTRAR
from moorage.kube.client import Client
from moorage.kube.credentials import Credentials
from moorage.registrar.records import RecordWriter
from moorage.registrar.registry import COLLECTIONS, Registry
from moorage.runtime.leadership import Term, lead
from moorage.runtime.notices import Notices
from moorage.runtime.sending import Sender
from moorage.runtime.settings import Settings
from moorage.runtime.tasks import side_by_side, wait_for
from moorage.runtime.trouble import Trouble

logger = logging.getLogger("moorage.registrar")

_GUARD_SECONDS = 1
_PATIENCE_SECONDS = 10
_BETWEEN_STEPS_SECONDS = 0.02
"""So that a burst of pods on one node becomes few messages."""


async def run(settings: Settings, *, writes_slos: bool = True) -> None:
    async with Client(Credentials(settings.kubeconfig), timeout=settings.api_timeout_seconds) as client:
        sender, notices = Sender(client, Trouble(logger)), Notices(client, logger)

        async def serve(term: Term) -> None:
            states = await DesiredStates.open(term.log, term.writer.epoch)
            view = await latest_view(term.log, COLLECTIONS)
            registry = Registry(view, term.writer.epoch, await states.load(), writes_slos=writes_slos)
            records = RecordWriter(sender, registry.lacking)
            news = asyncio.Event()
            await side_by_side(
                _read(term, registry, news), _publish(registry, news, states, records, notices), records.run()
            )

        await side_by_side(lead(REGISTRAR, settings, serve), notices.run())


async def _read(term: Term, registry: Registry, news: asyncio.Event) -> None:
    async with aclosing(term.log.follow(after=registry.view.sequence)) as batches:
        async for batch in batches:
            for record in batch:
                registry.apply(record)
            if registry.deposed:
                raise BusError("another registrar has taken over")
            news.set()


async def _publish(
    registry: Registry, news: asyncio.Event, states: DesiredStates, records: RecordWriter, notices: Notices
) -> None:
    verified_at = whole_at = time.monotonic()
    trouble = Trouble(logger)
    while True:
        await wait_for(news, _GUARD_SECONDS)
        if not registry.obstacle:
            whole_at = time.monotonic()
        elif time.monotonic() - whole_at > _PATIENCE_SECONDS:
            trouble.report(BusError(f"telling the nodes nothing: {registry.obstacle}"))
        changes = registry.step()
        records.update(changes.writes)
        for notice in changes.notices:
            notices.add(notice)
        for node in await states.publish(changes.desired):
            logger.warning("the node %s has more pods than one message can list, so it keeps its last rules", node)
        for node in changes.gone:
            await states.forget(node)
        if time.monotonic() - verified_at >= _GUARD_SECONDS:
            await states.verify()
            verified_at = time.monotonic()
        await asyncio.sleep(_BETWEEN_STEPS_SECONDS)
