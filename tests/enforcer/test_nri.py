"""NRI's framing and messages, and the plugin against a runtime that misbehaves. The real one is in `tests/cluster`."""

import asyncio
import struct
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.enforcer.nri import messages
from moorage.enforcer.nri.frames import Decoder, Frame
from moorage.enforcer.nri.messages import Resources
from moorage.enforcer.nri.plugin import Plugin
from moorage.model.protobuf import delimited, numeric
from moorage.runtime.tasks import cancel_all
from tests.support.nri import listening, sandbox, updated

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


@given(st.text(), TEXTS, st.integers(0, 2**32 - 1))
def test_a_sandbox_comes_back(name, labels, pid):
    read = messages.sandbox(sandbox(name, labels, pid))
    assert (read.id, read.ref.uid, read.labels, read.pid) == (name, name, labels, pid)


RESOURCES = st.builds(Resources, st.integers(1, 2**300), st.integers(0, 255), st.integers(-1, 2**40))


@given(st.dictionaries(st.text(), RESOURCES))
def test_updates_come_back(wanted):
    assert updated(messages.updates(wanted)) == updated(messages.creation(Resources(1), wanted), 2) == wanted


class Node:
    def sandboxes_changed(self):
        pass

    def resources_of(self, uid, container):
        return {"pinned": Resources(0b11), "left alone": None}[uid]

    def note_quota(self, uid, container, quota):
        pass

    def note_answer(self):
        pass

    async def make_ready(self):
        pass


@pytest.fixture
async def connections(tmp_path):
    async with listening(tmp_path / "s") as connections:
        plugin = asyncio.create_task(Plugin(tmp_path / "s", Node()).run())
        yield connections
        await cancel_all([plugin])


async def test_a_list_in_parts_is_answered_after_the_last(connections):
    runtime = await connections.get()
    assert await runtime.ask("Synchronize", delimited(1, sandbox("pinned")) + numeric(3, 1)) == numeric(2, 1)
    containers = (
        delimited(2, delimited(1, name) + delimited(2, b"pinned") + numeric(4, state))
        for name, state in ((b"running", 3), (b"stopped", 4))
    )
    assert updated(await runtime.ask("Synchronize", b"".join(containers))) == {"running": Resources(0b11)}


async def test_a_bad_call_blocks_no_container_and_a_bad_frame_only_costs_the_connection(connections):
    runtime = await connections.get()
    for request in (b"\xff\xff", delimited(1, sandbox("makes the node fail")), delimited(1, sandbox("left alone"))):
        assert await runtime.ask("CreateContainer", request) == b""
    runtime.writer.write(b"\xff" * 8)
    runtime = await connections.get()
    assert await runtime.ask("CreateContainer", delimited(1, sandbox("pinned"))) == messages.creation(
        Resources(0b11), {}
    )
