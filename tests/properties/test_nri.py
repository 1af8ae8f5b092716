"""NRI's framing and messages, and the plugin against a runtime that misbehaves. The real one is in `tests/cluster`."""

import asyncio
import struct
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.enforcer.nri import messages
from moorage.enforcer.nri.frames import FROM_RUNTIME, REQUEST, RESPONSE, Decoder, Frame
from moorage.enforcer.nri.plugin import Plugin
from moorage.model.cpusets import parse_cpus
from moorage.model.protobuf import delimited, field, integer, numeric, repeated
from moorage.numa.pins import Cpuset
from moorage.runtime.tasks import cancel_all

FRAMES = st.lists(
    st.builds(Frame, st.sampled_from([1, 2]), st.integers(0, 2**32 - 1), st.sampled_from([1, 2]), st.binary())
)
CUTS = st.lists(st.integers(0, 200))
TEXTS = st.dictionaries(st.text(), st.text(), max_size=3)


def pieces(data, cuts):
    return [data[start:end] for start, end in pairwise([0, *sorted(cuts), None])]


@given(FRAMES, CUTS, CUTS)
def test_frames_come_back_however_either_layer_cuts_them(frames, inner, outer):
    chunks = [struct.pack(">II", f.channel, len(part)) + part for f in frames for part in pieces(f.encode()[8:], inner)]
    decoder = Decoder()
    assert [frame for part in pieces(b"".join(chunks), outer) for frame in decoder.feed(part)] == frames


@given(st.binary())
def test_garbage_gives_a_value_error_or_no_more_than_went_in(data):
    with suppress(ValueError):
        assert sum(len(frame.body) for frame in Decoder().feed(struct.pack(">II", 1, len(data)) + data)) <= len(data)
    for read in (messages.sandbox, messages.container, messages.called, messages.failure):
        with suppress(ValueError):
            assert read(data) is not None


def sandbox(name, labels=None, pid=0):
    entries = (delimited(5, delimited(1, k.encode()) + delimited(2, v.encode())) for k, v in (labels or {}).items())
    return b"".join(delimited(number, name.encode()) for number in (1, 2, 3)) + b"".join(entries) + numeric(9, pid)


@given(st.text(), TEXTS, st.integers(0, 2**32 - 1))
def test_a_sandbox_comes_back(name, labels, pid):
    read = messages.sandbox(sandbox(name, labels, pid))
    assert (read.id, read.ref.uid, read.labels, read.pid) == (name, name, labels, pid)


def cpusets(updates):
    found = {}
    for update in repeated(updates, 1):
        cpu = field(field(field(update, 2), 1), 2)
        sets = (parse_cpus(field(cpu, number).decode()) for number in (6, 7))
        found[field(update, 1).decode()] = Cpuset(*sets, integer(field(cpu, 2), 1) == 2**64 - 1)
    return found


@given(st.dictionaries(st.text(), st.builds(Cpuset, st.integers(1, 2**300), st.integers(0, 255), st.booleans())))
def test_updates_come_back(wanted):
    assert cpusets(messages.updates(wanted)) == wanted


class Node:
    def sandboxes_changed(self):
        pass

    def cpuset_of(self, uid):
        return {"pinned": Cpuset(0b11), "left alone": None}[uid]

    async def make_ready(self):
        pass


class Runtime:
    def __init__(self, reader, writer):
        self.reader, self.writer, self.decoder = reader, writer, Decoder()

    async def ask(self, method, payload):
        self.writer.write(
            Frame(FROM_RUNTIME, 1, REQUEST, delimited(2, method.encode()) + delimited(3, payload)).encode()
        )
        while not (answers := [f for f in self.decoder.feed(await self.reader.read(999)) if f.kind == RESPONSE]):
            assert not self.reader.at_eof()
        assert not messages.failure(answers[0].body)
        return field(answers[0].body, 2)


@pytest.fixture
async def connections(tmp_path):
    connections = asyncio.Queue()
    server = await asyncio.start_unix_server(lambda *ends: connections.put_nowait(Runtime(*ends)), tmp_path / "s")
    plugin = asyncio.create_task(Plugin(tmp_path / "s", Node()).run())
    yield connections
    await cancel_all([plugin])
    server.close()


async def test_a_list_in_parts_is_answered_after_the_last(connections):
    runtime = await connections.get()
    assert await runtime.ask("Synchronize", delimited(1, sandbox("pinned")) + numeric(3, 1)) == numeric(2, 1)
    containers = (
        delimited(2, delimited(1, name) + delimited(2, b"pinned") + numeric(4, state))
        for name, state in ((b"running", 3), (b"stopped", 4))
    )
    assert cpusets(await runtime.ask("Synchronize", b"".join(containers))) == {"running": Cpuset(0b11)}


async def test_a_bad_call_blocks_no_container_and_a_bad_frame_only_costs_the_connection(connections):
    runtime = await connections.get()
    for request in (b"\xff\xff", delimited(1, sandbox("makes the node fail")), delimited(1, sandbox("left alone"))):
        assert await runtime.ask("CreateContainer", request) == b""
    runtime.writer.write(b"\xff" * 8)
    runtime = await connections.get()
    assert await runtime.ask("CreateContainer", delimited(1, sandbox("pinned"))) == messages.adjustment(Cpuset(0b11))
