"""Writes checkpoints, finds them, and builds a view on the latest intact one."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from typing import NamedTuple, Protocol

from msgspec import Raw

from moorage.bus.log import Log
from moorage.bus.writer import Writer
from moorage.events.base import WATCHER
from moorage.events.checkpoints import CheckpointWritten, ChunkWritten, checkpoint_events
from moorage.events.control import EpochStarted
from moorage.events.facts import FOR_SCHEDULING
from moorage.events.records import Origin, Record
from moorage.events.subjects import own_subject
from moorage.events.view import Checkpoint, View


class Readable(Protocol):
    """Anything that records can be read from: the log, or an export of it."""

    id: str

    def read(self, subject: str | None = None, *, after: int = 0) -> AsyncGenerator[Record]: ...


class Manifest(NamedTuple):
    """A checkpoint's `CheckpointWritten` event, with its writer and time."""

    origin: Origin
    time_ms: int
    event: CheckpointWritten


async def write_checkpoint(writer: Writer, items: Iterable[bytes], sequence: int, number: int = 0) -> None:
    """Appends a checkpoint one chunk at a time, so that the writer's other events can pass between the chunks."""
    for event in checkpoint_events(items, sequence, number):
        await writer.append(event)


async def manifests(log: Readable, writer: str) -> list[Manifest]:
    """The writer's checkpoint manifests, oldest first, without those that a leader wrote after it was replaced."""
    found, epoch = [], 0
    for _, time_ms, _, origin, event in await _landmarks(log, writer):
        if origin and origin.log == log.id and origin.epoch >= epoch:
            epoch = origin.epoch
            if isinstance(event, CheckpointWritten):
                found.append(Manifest(origin, time_ms, event))
    return found


async def load_checkpoint(log: Readable, manifest: Manifest) -> Checkpoint | None:
    """Gathers a manifest's chunks. None if any are missing or altered."""
    items: list[Raw] = []
    wanted = manifest.event
    if wanted.items:
        subject = own_subject(ChunkWritten, manifest.origin.writer)
        async with aclosing(log.read(subject, after=wanted.sequence)) as records:
            async for _, _, _, origin, chunk in records:
                ours = origin is not None and origin[:3] == manifest.origin[:3]
                if ours and isinstance(chunk, ChunkWritten) and chunk.sequence == wanted.sequence:
                    items += chunk.items
                    if len(items) >= wanted.items:
                        break
    return Checkpoint(manifest.origin, wanted, items) if wanted.vouches_for(items) else None


async def latest_view(log: Log, collections: Sequence[str] = FOR_SCHEDULING) -> View:
    """A view built on the watcher's latest intact checkpoint. Read on from its `sequence` to bring it up to date."""
    first = (await log.verify()).first_seq
    for manifest in reversed(await manifests(log, WATCHER)):
        if manifest.event.sequence + 1 >= first and (checkpoint := await load_checkpoint(log, manifest)):
            return View(log.id, checkpoint, collections)
    return View(log.id, None, collections)


async def current_view(log: Log) -> View:
    view = await latest_view(log)
    async for record in log.read(after=view.sequence):
        view.apply(record)
    return view


async def highest_epoch(log: Log, writer: str) -> int:
    """The writer's highest epoch in the log.

    Manifests count too, since an epoch's first message may have been trimmed.
    """
    return max((record.origin.epoch for record in await _landmarks(log, writer) if record.origin), default=0)


async def _landmarks(log: Readable, writer: str) -> list[Record]:
    kinds = (EpochStarted, CheckpointWritten)
    records = [record for kind in kinds async for record in log.read(own_subject(kind, writer))]
    return sorted(records, key=lambda record: record.sequence)
