"""What the plugin does on each call of the runtime. It needs nothing from the bus at that moment.

Once registered it only answers. NRI has a call for unsolicited updates, but containerd takes its two locks in the
opposite order there, and can stop making containers for good (containerd/containerd#13733). So changes reach the
cgroups directly, and the runtime's stored specs with the next answer that can carry them.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Protocol

from moorage.enforcer.nri import messages
from moorage.enforcer.nri.connection import Connection, NriError
from moorage.enforcer.nri.messages import Container, Event, Resources, Sandbox
from moorage.model.protobuf import field, integer, numeric, repeated
from moorage.runtime.tasks import first_to_end, side_by_side

logger = logging.getLogger("moorage.enforcer")

_POSITION = "99"
"""The last among the plugins, which sees a new container as all others have left it."""
_RECONNECT_SECONDS = 0.5
_APPLYING_SECONDS = 5
"""How long the runtime is assumed to need to apply an answer. It does not say when it has."""
_SYNCHRONIZE_SECONDS = 10
_LINGER_SECONDS = 1
"""How long to stay connected after the last answer.

The runtime may drop an answer that arrives together with the end of the connection.
"""
_MORE = numeric(2, 1)


class Node(Protocol):
    """What the plugin needs from the enforcer."""

    def sandboxes_changed(self) -> None: ...

    def resources_of(self, uid: str, container: str) -> Resources | None: ...

    def note_quota(self, uid: str, container: str, quota: int) -> None:
        """Records the quota that kubelet has given the container, which an answer may be about to lift."""

    def note_answer(self) -> None:
        """Records that the runtime is about to be given cpusets, which must be undone later."""

    async def make_ready(self) -> None:
        """Applies the pinning and shaping that must be in force before another container runs.

        It gives up before the runtime's deadline.
        """


class Plugin:
    def __init__(
        self, socket: Path, node: Node, on_creation: Callable[[str, Container], None] = lambda *_: None
    ) -> None:
        """`on_creation` gets each new container, and the uid of its pod, before the `node` is asked about it."""
        self._on_creation = on_creation
        self.connected = False
        self.sandboxes: dict[str, Sandbox] = {}
        """The running sandboxes, by id. They are kept while the runtime is away, since their containers go on."""
        self._socket = socket
        self._node = node
        self._containers: dict[str, str] = {}
        """The uid of each container's pod, by container id."""
        self._told: dict[str, Resources] = {}
        self._listing: list[bytes] = []
        self._synchronized = asyncio.Event()
        self._applied_by = 0.0

    async def run(self) -> None:
        said = ""
        while True:
            try:
                await self._serve()
            except NriError as error:
                if self.connected or str(error) != said:
                    logger.info("NRI is not connected at %s: %s; trying again", self._socket, said := str(error))
            if self.connected:
                self.connected = False
                self._node.sandboxes_changed()
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def synchronize_once(self) -> None:
        """Registers, answers the runtime's list of containers, and leaves. Raises `NriError`."""

        async def answered() -> None:
            try:
                await asyncio.wait_for(self._synchronized.wait(), _SYNCHRONIZE_SECONDS)
            except TimeoutError:
                raise NriError("the runtime did not list its containers") from None
            await asyncio.sleep(_LINGER_SECONDS)

        await first_to_end(self._serve(), answered())

    @property
    def may_be_applying(self) -> bool:
        """Whether the runtime may still be applying an answer, and so overwrite a cgroup that has changed since."""
        return time.monotonic() < self._applied_by

    def untold(self) -> set[str] | None:
        """The uids of the pods whose specs in the runtime are out of date.

        None while it is not connected.
        """
        return {self._containers[name] for name in self._changes()} if self.connected else None

    async def _serve(self) -> None:
        try:
            reader, writer = await asyncio.open_unix_connection(self._socket)
            with closing(writer):
                self._listing = []
                connection = Connection(reader, writer, self._handle)
                await side_by_side(connection.serve(), self._register(connection))
        except OSError as error:
            raise NriError(error.strerror or str(error)) from None

    async def _register(self, connection: Connection) -> None:
        if refusal := await connection.call("RegisterPlugin", messages.registration("moorage", _POSITION)):
            raise NriError(f"the runtime refused the plugin: {refusal}")

    async def _handle(self, method: str, request: bytes) -> bytes:
        if method == "Configure":
            return messages.subscription()
        if method == "Synchronize":
            return self._synchronize(request)
        if method == "StateChange":  # how older runtimes send the events that need no answer
            await self._on_event(integer(request, 1), field(request, 2), field(request, 3))
            return b""
        if method in Event.__members__:
            return await self._on_event(Event[method], field(request, 1), field(request, 2), field(request, 3))
        return b""

    async def _on_event(self, event: int, pod: bytes, subject: bytes, update: bytes = b"") -> bytes:
        sandbox, container = messages.sandbox(pod), messages.container(subject)
        uid, name = sandbox.ref.uid, container.id
        if event in (Event.RunPodSandbox, Event.CreateContainer) and sandbox != self.sandboxes.get(sandbox.id):
            self.sandboxes[sandbox.id] = sandbox
            self._node.sandboxes_changed()
        if event in (Event.StopPodSandbox, Event.RemovePodSandbox) and sandbox.id in self.sandboxes:
            del self.sandboxes[sandbox.id]
            self._node.sandboxes_changed()
        if event in (Event.StopContainer, Event.RemoveContainer):
            self._containers.pop(name, None)
            self._told.pop(name, None)
        match event:
            case Event.CreateContainer:
                return await self._create(uid, container)
            case Event.StartContainer if self._node.resources_of(uid, name) != self._told.get(name):
                await self._node.make_ready()  # its cpuset has changed since its creation, and only now has it a cgroup
            case Event.UpdateContainer:
                self._node.note_quota(uid, name, messages.quota(update))
                self._containers[name] = uid
                self._told.pop(name, None)  # always answer, or kubelet's own values would stand
                return messages.updates(self._tell())
            case Event.PostUpdateContainer:
                self._node.sandboxes_changed()  # a resize gives the pod's own cgroup a quota again
            case Event.StopContainer:
                return messages.updates(self._tell())
        return b""

    async def _create(self, uid: str, container: Container) -> bytes:
        """Answers CreateContainer with the new container's cpuset, and updates for the others.

        The runtime applies the updates before it makes the container, even if their cgroups could not be written in
        time.
        """
        self._on_creation(uid, container)
        await self._node.make_ready()
        self._node.note_quota(uid, container.id, container.quota)
        own = self._node.resources_of(uid, container.id)
        self._containers[container.id] = uid
        return messages.creation(own, {name: each for name, each in self._tell().items() if name != container.id})

    def _synchronize(self, request: bytes) -> bytes:
        """Takes in the runtime's list of pods and containers, which may come in parts.

        The answer corrects whatever started while the plugin was away.
        """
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
        for each in live:
            self._node.note_quota(self._containers[each.id], each.id, each.quota)
        self._synchronized.set()
        return messages.updates(self._tell())

    def _changes(self) -> dict[str, Resources]:
        wanted = ((name, self._node.resources_of(uid, name)) for name, uid in self._containers.items())
        return {name: new for name, new in wanted if new and new != self._told.get(name)}

    def _tell(self) -> dict[str, Resources]:
        """The updates that the runtime has not been sent yet.

        They count as sent, so the caller must put them in its answer.
        """
        if changes := self._changes():
            self._node.note_answer()
            self._told |= changes
            self._applied_by = time.monotonic() + _APPLYING_SECONDS
        return changes
