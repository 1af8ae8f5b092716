"""Keeps one collection's facts in step with the API server."""

import asyncio
import logging
import math
import time
from collections.abc import Iterable
from contextlib import aclosing

from msgspec import Raw

from moorage.events.control import UnreviewedFieldFound
from moorage.events.facts import ApiMissing, ListEnded, ListStarted
from moorage.kube._facts.sources import Source
from moorage.kube._review import FieldReview
from moorage.kube.client import Client, path_of
from moorage.kube.errors import KubeError, StatusError
from moorage.kube.watching import Collection, HistoryLostError, served_version
from moorage.runtime.pace import Pace
from moorage.runtime.trouble import Trouble
from moorage.watcher._discovery import Discovery
from moorage.watcher.publisher import Publisher
from moorage.watcher.telemetry import UNREVIEWED_FIELDS

logger = logging.getLogger("moorage.watcher")

_BETWEEN_WATCHES_SECONDS = 0.05
"""The least time from the start of one watch to the start of the next, in case the server ends each at once."""


class Mirror:
    """Lists and watches one collection, and publishes its facts."""

    def __init__(
        self,
        source: Source,
        client: Client,
        publisher: Publisher,
        trouble: Trouble,
        watch_seconds: int,
        discovery: Discovery | None = None,
    ) -> None:
        self._discovery = discovery or Discovery(client)
        self._source = source
        self._client = client
        self._publisher = publisher
        self._trouble = trouble
        self._watch_seconds = watch_seconds
        self._pace = Pace()
        self.failed_at = -math.inf
        """When a list or watch last failed, by the monotonic clock."""
        self._review = FieldReview(source.collection)

    async def run(self) -> None:
        while True:
            try:
                path, name = await self._locate(), self._source.name
                collection = Collection(self._client, path, name=name, watch_seconds=self._watch_seconds)
                await self._list(collection)
                await self._watch(collection)
            except KubeError as error:
                self.failed_at = time.monotonic()
                await self._trouble.pause(error)

    async def do_without(self, why: str) -> None:
        name = self._source.collection
        await self._publisher.publish([ListStarted(name), ApiMissing(name, why), ListEnded(name)])

    async def _locate(self) -> str:
        """Finds the collection's path, waiting until its API is installed. Meanwhile it is published as missing."""
        source = self._source
        if not source.group:
            return path_of("/api/v1", source.resource, source.namespace)
        said = False
        while True:
            if version := await served_version(self._client, source.group, source.versions, source.resource):
                self._source = source.served_as(version)
                return f"/apis/{source.group}/{version}/{source.resource}"
            if not said:
                logger.info("the API %s is not installed; going on without %s", source.group, source.resource)
                await self.do_without(f"the cluster does not serve {source.group}/{source.versions[0]}")
                said = True
            await self._discovery.until_listed(source.group, source.versions)

    async def _list(self, collection: Collection) -> None:
        name, count = self._source.collection, None
        async with aclosing(collection.pages()) as pages:
            async for page in pages:
                start = [ListStarted(name)] if count is None else []
                await self._publisher.publish([*start, *map(self._source.fact_of, page)])
                await self._report_unreviewed(page)
                count = (count or 0) + len(page)
        await self._publisher.publish([ListEnded(name)])
        logger.info("listed %d %s", count, name)

    async def _watch(self, collection: Collection) -> None:
        """Watches the collection, and returns when it must be located and listed again."""
        while True:
            try:
                began = time.monotonic()
                async with aclosing(collection.changes()) as batches:
                    async for changes in batches:
                        facts = [(change.deleted, self._source.fact_of(change.object)) for change in changes]
                        await self._publisher.publish(
                            (fact.deletion() if deleted else fact for deleted, fact in facts),
                            only_news=True,
                        )
                        await self._report_unreviewed(change.object for change in changes)
                        await self._pace.keep(len(changes))
                await asyncio.sleep(began + _BETWEEN_WATCHES_SECONDS - time.monotonic())
            except HistoryLostError as error:
                logger.info("listing %s again: %s", self._source.collection, error)
                return
            except KubeError as error:
                if isinstance(error, StatusError) and error.code == 404:
                    return
                self.failed_at = time.monotonic()
                await self._trouble.pause(error)

    async def _report_unreviewed(self, objects: Iterable[Raw]) -> None:
        collection = self._source.collection
        for field, example in self._review.new_fields(objects):
            logger.warning(
                "%s have the field %s, which this version of Moorage does not know and does not obey; %s is one",
                *(collection, field, example),
            )
            UNREVIEWED_FIELDS.labels(collection, field).set(1)
            await self._publisher.announce(UnreviewedFieldFound(collection, field, example))
