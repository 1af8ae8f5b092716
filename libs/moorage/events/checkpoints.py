"""Checkpoints: a writer's whole state as chunks, then a manifest without which the chunks do not count."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from msgspec import Raw

from moorage.events.base import Event, Family

CHUNK_BYTES = 128 * 1024


class CheckpointEvent(Event, frozen=True):
    family: ClassVar[Family] = Family.CHECKPOINT


class CheckpointStarted(CheckpointEvent, frozen=True):
    """Marks the point in the watcher's numbering at which it took the state for a checkpoint."""


class ChunkWritten(CheckpointEvent, frozen=True):
    """One chunk of a checkpoint's items."""

    sequence: int
    items: tuple[Raw, ...]


class CheckpointWritten(CheckpointEvent, frozen=True):
    """A checkpoint's manifest, which follows its last chunk and gives the count and hash of its items."""

    sequence: int
    """The checkpoint covers the log up to and including the message with this sequence."""
    items: int
    sha256: str
    number: int = 0
    """The writer's message number at `sequence`, from which a reader goes on counting."""

    def vouches_for(self, items: Sequence[Raw]) -> bool:
        digest = hashlib.sha256()
        for item in items:
            digest.update(item)
        return len(items) == self.items and digest.hexdigest() == self.sha256


def checkpoint_events(items: Iterable[bytes], sequence: int, number: int = 0) -> Iterator[CheckpointEvent]:
    digest = hashlib.sha256()
    chunk: list[Raw] = []
    count = size = 0
    for item in items:
        if chunk and size + len(item) > CHUNK_BYTES:
            yield ChunkWritten(sequence, tuple(chunk))
            chunk, size = [], 0
        digest.update(item)
        chunk.append(Raw(item))
        count += 1
        size += len(item)
    if chunk:
        yield ChunkWritten(sequence, tuple(chunk))
    yield CheckpointWritten(sequence, count, digest.hexdigest(), number)
