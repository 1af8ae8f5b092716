"""What the plugin does on each call of the runtime. It needs nothing from the bus at that moment."""

import asyncio
import logging
from contextlib import closing
from pathlib import Path
from typing import Protocol

from moorage.enforcer.nri import messages
from moorage.enforcer.nri.connection import Connection, NriError
from moorage.enforcer.nri.messages import Event, Sandbox
from moorage.model.protobuf import field, integer, numeric, repeated
from moorage.numa.pins import Cpuset
from moorage.runtime.tasks import side_by_side

logger = logging.getLogger("moorage.enforcer")

_POSITION = "40"
_RECONNECT_SECONDS = 0.5
_MORE = numeric(2, 1)


class Node(Protocol):
    def sandboxes_changed(self) -> None: ...

    def cpuset_of(self, uid: str) -> Cpuset | None: ...

    async def make_ready(self) -> None:
        """Puts in force what the pods need before another container runs, or gives up in good time."""


class Plugin:
    def __init__(self, socket: Path, node: Node) -> None:
        self.connected = False
        self.sandboxes: dict[str, Sandbox] = {}
        """Those that run, by id. They are kept while the runtime is away, since their containers go on."""
        self._socket = socket
        self._node = node
        self._containers: dict[str, str] = {}
        """The uid of each one's pod."""
        self._told: dict[str, Cpuset] = {}
        self._listing: list[bytes] = []
        self._outbox: dict[str, Cpuset] = {}
        self._has_updates = asyncio.Event()

    async def run(self) -> None:
        said = ""
        while True:
            try:
                reader, writer = await asyncio.open_unix_connection(self._socket)
                with closing(writer):
                    self._listing, self._outbox = [], {}
                    connection = Connection(reader, writer, self._handle)
                    await side_by_side(connection.serve(), self._speak(connection))
            except (OSError, NriError) as error:
                why = (error.strerror if isinstance(error, OSError) else None) or str(error)
                if self.connected or why != said:
                    logger.info("NRI is not connected at %s: %s; trying again", self._socket, said := why)
            if self.connected:
                self.connected = False
                self._node.sandboxes_changed()
            await asyncio.sleep(_RECONNECT_SECONDS)

    def push(self) -> None:
        """Tells the runtime of the cpusets that have changed, or it would put the old ones back at its next update."""
        if self.connected and (changed := self._changes()):
            self._outbox |= changed
            self._has_updates.set()

    async def _speak(self, connection: Connection) -> None:
        if refusal := await connection.call("RegisterPlugin", messages.registration("moorage", _POSITION)):
            raise NriError(f"the runtime refused the plugin: {refusal}")
        while True:
            await self._has_updates.wait()
            self._has_updates.clear()
            sending, self._outbox = {k: v for k, v in self._outbox.items() if k in self._containers}, {}
            if sending and (refusal := await connection.call("UpdateContainers", messages.updates(sending))):
                logger.warning(
                    "the runtime refused new cpusets, which are set in the cgroups all the same: %s", refusal
                )

    async def _handle(self, method: str, request: bytes) -> bytes:
        if method == "Configure":
            return messages.subscription()
        if method == "Synchronize":
            return self._synchronize(request)
        if method == "StateChange":  # how older runtimes tell of what needs no answer
            return await self._on_event(integer(request, 1), field(request, 2), field(request, 3))
        if method in Event.__members__:
            return await self._on_event(Event[method], field(request, 1), field(request, 2))
        return b""

    async def _on_event(self, event: int, pod: bytes, container: bytes) -> bytes:
        sandbox, name = messages.sandbox(pod), messages.container(container).id
        if event in (Event.RunPodSandbox, Event.CreateContainer) and sandbox != self.sandboxes.get(sandbox.id):
            self.sandboxes[sandbox.id] = sandbox
            self._node.sandboxes_changed()
        if event in (Event.StopPodSandbox, Event.RemovePodSandbox) and sandbox.id in self.sandboxes:
            del self.sandboxes[sandbox.id]
            self._node.sandboxes_changed()
        if event in (Event.StopContainer, Event.RemoveContainer):
            self._containers.pop(name, None)
            self._told.pop(name, None)
        if event == Event.CreateContainer:
            await self._node.make_ready()
            self._containers[name] = sandbox.ref.uid
        if event in (Event.CreateContainer, Event.UpdateContainer) and (
            cpuset := self._node.cpuset_of(sandbox.ref.uid)
        ):
            self._told[name] = cpuset
            return messages.adjustment(cpuset) if event == Event.CreateContainer else messages.updates({name: cpuset})
        return b""

    def _synchronize(self, request: bytes) -> bytes:
        """A long list comes in parts. The answer repairs whatever started while the plugin was away."""
        self._listing.append(request)
        if integer(request, 3):
            return _MORE
        parts, self._listing = self._listing, []
        sandboxes = {each.id: each for part in parts for each in map(messages.sandbox, repeated(part, 1))}
        containers = [each for part in parts for each in map(messages.container, repeated(part, 2))]
        live = [each for each in containers if not each.stopped and each.sandbox in sandboxes]
        self.sandboxes = {each.sandbox: sandboxes[each.sandbox] for each in live}
        self._containers, self._told = {each.id: sandboxes[each.sandbox].ref.uid for each in live}, {}
        self.connected = True
        logger.info("NRI is connected, with %d containers", len(live))
        self._node.sandboxes_changed()
        return messages.updates(self._changes())

    def _changes(self) -> dict[str, Cpuset]:
        cpusets = {uid: self._node.cpuset_of(uid) for uid in set(self._containers.values())}
        changed = {
            name: new for name, uid in self._containers.items() if (new := cpusets[uid]) and new != self._told.get(name)
        }
        self._told |= changed
        return changed
