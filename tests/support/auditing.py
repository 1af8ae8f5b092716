"""An auditor on a real NATS server, whose log is what a `World` has recorded."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp

from moorage.auditor import service
from moorage.auditor.access import LOOPBACK, Access
from moorage.auditor.connections import Limits
from moorage.events.records import encode
from moorage.runtime.tasks import cancel_all


class Recorder:
    """Copies a world's records to the log, where they get the same sequences."""

    def __init__(self, world, log):
        self.world, self.log, self._copied = world, log, 0

    async def flush(self):
        for record in self.world.records[self._copied :]:
            data = encode(record.origin._replace(log=self.log.id), record.event)
            await self.log.jetstream.publish(record.subject, data)
        self._copied = len(self.world.records)
        return self._copied


class Auditor:
    def __init__(self, url, session):
        self.url, self.session, self.port = url, session, int(url.rstrip("/").rpartition(":")[2])

    async def answer(self, path, method="GET", headers=None, **query):
        async with self.session.request(method, self.url + path, params=query, headers=headers) as response:
            return response.status, await response.json()

    async def get(self, name, **query):
        status, answer = await self.answer(f"api/{name}", **query)
        assert status == 200, answer
        return answer.get(name, answer)


@asynccontextmanager
async def auditor(nats_url, token=None, **limits):
    access = Access((LOOPBACK, 0), token)
    with service.listen(access) as listener:
        task = asyncio.create_task(service.run(nats_url, listener, access, Limits(**limits)))
        try:
            async with aiohttp.ClientSession() as session:
                yield Auditor(service.url_of(listener), session)
            assert not task.done(), task.exception()
        finally:
            await cancel_all([task])
