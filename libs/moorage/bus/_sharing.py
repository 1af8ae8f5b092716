"""One reader of the log for all the services of a process, so that each message is fetched and decoded once.

Every service starts with a consumer of its own. When it reaches the very message that another has last read, it closes
that consumer and is handed the other's batches. If the other stops, it reads on by itself from where it is.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from moorage.bus.pulling import Delivery

Batch = list[Delivery]
Read = Callable[[Delivery | None], AsyncGenerator[Batch]]
"""Follows the whole log: from where the service wants to start, or else after the given delivery."""

_Position = tuple[str, int, bytes]
"""A log's id, and a message's sequence and data. A sequence alone may name another message after a rewind."""
_Inbox = asyncio.Queue[Batch | None]


class SharedReader:
    """For services that do not wait while they hold a batch, since that would keep the others waiting too."""

    def __init__(self) -> None:
        self._readers: dict[_Inbox, _Position] = {}
        """The services that have a consumer, each under its inbox, with the last message that it has read."""
        self._served_by: dict[_Inbox, _Inbox] = {}
        """The others, each with the reader that it gets its batches from."""

    async def follow(self, log: str, read: Read) -> AsyncGenerator[Batch]:
        inbox, last = _Inbox(), None
        try:
            while True:
                async with aclosing(read(last)) as batches:
                    async for batch in batches:
                        last = batch[-1]
                        self._tell(inbox, batch)
                        has_joined = self._join(inbox, (log, last.record.sequence, last.message.data))
                        yield batch
                        if has_joined:
                            break
                while handed := await inbox.get():
                    last = handed[-1]
                    yield handed
        finally:
            self._readers.pop(inbox, None)
            self._served_by.pop(inbox, None)
            self._tell(inbox, None)
            self._served_by = {each: reader for each, reader in self._served_by.items() if reader is not inbox}

    def _tell(self, reader: _Inbox, batch: Batch | None) -> None:
        for inbox, serving in self._served_by.items():
            if serving is reader:
                inbox.put_nowait(batch)

    def _join(self, inbox: _Inbox, position: _Position) -> bool:
        """Has another reader at this position serve the service, and all that it serves. False if there is none."""
        self._readers.pop(inbox, None)
        if (other := next((each for each, at in self._readers.items() if at == position), None)) is None:
            self._readers[inbox] = position
            return False
        moved = [each for each, reader in self._served_by.items() if reader is inbox]
        self._served_by |= dict.fromkeys([inbox, *moved], other)
        return True
