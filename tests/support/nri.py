"""The runtime's side of NRI, as far as tests need it."""

import asyncio
from contextlib import asynccontextmanager

from moorage.enforcer.nri import messages
from moorage.enforcer.nri.frames import FROM_RUNTIME, REQUEST, RESPONSE, TO_RUNTIME, Decoder, Frame
from moorage.enforcer.nri.messages import Resources
from moorage.model.cpusets import parse_cpus
from moorage.model.protobuf import delimited, field, integer, numeric, repeated


def sandbox(name, labels=None, pid=0):
    entries = (delimited(5, delimited(1, k.encode()) + delimited(2, v.encode())) for k, v in (labels or {}).items())
    return b"".join(delimited(number, name.encode()) for number in (1, 2, 3)) + b"".join(entries) + numeric(9, pid)


def limited(quota):
    return delimited(2, delimited(2, numeric(1, quota)))


def about(pod, container, quota=0, state=3):
    """A pod and its container, as events and Synchronize carry them."""
    described = delimited(1, container.encode()) + delimited(2, pod.encode()) + numeric(4, state)
    return delimited(1, sandbox(pod)) + delimited(2, described + delimited(11, delimited(3, limited(quota))))


def updated(answer, number=1):
    found = {}
    for update in repeated(answer, number):
        cpu = field(field(field(update, 2), 1), 2)
        sets, quota = (parse_cpus(field(cpu, each).decode()) for each in (6, 7)), integer(field(cpu, 2), 1)
        found[field(update, 1).decode()] = Resources(*sets, quota - 2**64 * (quota >= 2**63))
    return found


class Runtime:
    def __init__(self, reader, writer):
        self.reader, self.writer, self.decoder = reader, writer, Decoder()
        self.calls = []
        """The methods that the plugin has called."""

    async def ask(self, method, payload):
        request = delimited(2, method.encode()) + delimited(3, payload)
        self.writer.write(Frame(FROM_RUNTIME, 1, REQUEST, request).encode())
        answer = None
        while answer is None:
            data = await self.reader.read(999)
            assert data
            for frame in self.decoder.feed(data):
                if frame.kind == RESPONSE:
                    answer = frame.body
                else:
                    self.calls.append(messages.called(frame.body)[0])
                    self.writer.write(Frame(TO_RUNTIME, frame.stream, RESPONSE, messages.answer(b"")).encode())
        assert not messages.failure(answer)
        return field(answer, 2)


@asynccontextmanager
async def listening(socket):
    """A queue with a `Runtime` for each connection."""
    connections = asyncio.Queue()
    server = await asyncio.start_unix_server(lambda *ends: connections.put_nowait(Runtime(*ends)), socket)
    try:
        yield connections
    finally:
        server.close()
