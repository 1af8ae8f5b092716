"""The node's desired state: pushed as it changes, and fetched at start, on reconnect and from time to time."""

import logging
from collections.abc import Callable
from contextlib import suppress

import nats.errors
from nats.aio.msg import Msg

from moorage.bus.connection import Bus
from moorage.bus.desired import fetch
from moorage.bus.errors import BusError, attempting
from moorage.bus.headers import Traceparents, traceparents_in
from moorage.events.nodes import DesiredStateSet
from moorage.events.records import Origin, Record, decode
from moorage.events.subjects import desired_subject
from moorage.model.desired import DesiredState
from moorage.runtime.tasks import wait_for
from moorage.runtime.trouble import Trouble

logger = logging.getLogger("moorage.enforcer")


class Inbox:
    """Keeps the node's latest desired state. A missing or unreadable message leaves the last good one in force."""

    def __init__(self, bus: Bus, node: str, changed: Callable[[], None]) -> None:
        self.latest: tuple[Origin, DesiredState] | None = None
        self.traces: Traceparents = ()
        """The trace parents that came with the latest state, if it was pushed."""
        self._bus = bus
        self._subject = desired_subject(node)
        self._node = node
        self._changed = changed
        self._doubted: Origin | None = None
        self._said = ""

    def obstacle(self) -> str:
        return self._bus.obstacle or ("" if self.latest else f"there is no desired state for the node {self._node}")

    async def run(self, trouble: Trouble, fetch_seconds: float) -> None:
        while True:
            try:
                await self._listen(fetch_seconds)
            except BusError as error:
                await trouble.pause(error)

    async def fetch(self) -> None:
        before, record = self.latest, await fetch(await self._bus.connected(), self._subject)
        if record is None and self.latest is before:
            self._say(
                f"there is no desired state for the node {self._node}; is that its name, and is a registrar running?"
            )
        elif record and (message := self._read(record)):
            # An older state may come from a lagging replica, or have been overtaken by a push. It is accepted only when
            # it has been fetched twice in a row.
            origin, doubted, self._doubted = message[0], self._doubted, message[0]
            if self._follows(origin) or (
                self.latest is before and (origin == doubted or self._is_of_another_log(origin))
            ):
                self._accept(message)

    async def _listen(self, fetch_seconds: float) -> None:
        with attempting("subscribe to the desired state"):
            subscription = await (await self._bus.connected()).subscribe(self._subject, cb=self._on_push)
        try:
            while True:
                await self.fetch()
                await wait_for(self._bus.reconnected, fetch_seconds)
        finally:
            with suppress(nats.errors.Error, OSError):
                await subscription.unsubscribe()

    async def _on_push(self, pushed: Msg) -> None:
        """Takes in a pushed state.

        A push may come from a registrar that has been replaced, so one that names another log only triggers a fetch
        from the stream.
        """
        if message := self._read(decode(0, 0, pushed.subject, pushed.data)):
            if self._follows(message[0]):
                self._accept(message, traceparents_in(pushed.headers))
            elif self._is_of_another_log(message[0]):
                self._bus.reconnected.set()

    def _read(self, record: Record) -> tuple[Origin, DesiredState] | None:
        if record.origin and isinstance(record.event, DesiredStateSet) and record.event.desired.node == self._node:
            return record.origin, record.event.desired
        self._say(f"the desired state cannot be read: {str(record.event)[:200]}")
        return None

    def _follows(self, origin: Origin) -> bool:
        return self.latest is None or (not self._is_of_another_log(origin) and origin > self.latest[0])

    def _is_of_another_log(self, origin: Origin) -> bool:
        return self.latest is not None and origin.log != self.latest[0].log

    def _accept(self, message: tuple[Origin, DesiredState], traces: Traceparents = ()) -> None:
        if message != self.latest:
            self.traces = traces
            self.latest, self._doubted, self._said = message, None, ""
            self._changed()

    def _say(self, line: str) -> None:
        if line != self._said:
            self._said = line
            logger.warning("%s The rules stay as they are", line if line.endswith("?") else f"{line}.")
