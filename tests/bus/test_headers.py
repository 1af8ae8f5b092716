from contextlib import aclosing

from moorage.bus.writer import Writer
from moorage.events.control import ClockTicked, EpochStarted
from moorage.events.records import Origin, encode

PARENTS = tuple(f"00-{number:032x}-{number:016x}-01" for number in (1, 2, 3))


async def heard(log):
    found = {}

    def note(record, parents):
        found[record.sequence] = parents

    async with aclosing(log.follow(traced=note)) as batches:
        while (await anext(batches))[-1].sequence < (await log.verify()).last_seq:
            pass
    return found


async def test_trace_context_travels_beside_its_own_event(log):
    traces = [()] * 600
    traces[1], traces[550] = PARENTS[:1], PARENTS
    await Writer(log, "test").append(*[ClockTicked()] * 600, traces=traces)
    assert await heard(log) == {2: PARENTS[:1], 551: PARENTS}
    assert (await log.jetstream.get_msg("MOORAGE", 551)).headers["traceparent"] == PARENTS[0]


async def test_an_event_with_no_room_for_headers_goes_without(log):
    room = log.client.max_payload - len(encode(Origin(log.id, "test"), EpochStarted("")))
    await Writer(log, "test").append(EpochStarted("x" * (room - 10)), traces=[PARENTS])
    assert (await heard(log), (await log.verify()).messages) == ({}, 1)


async def test_a_malformed_traceparent_is_ignored(log):
    data = encode(Origin(log.id, "test"), ClockTicked())
    for bad in ("nonsense", PARENTS[0][:-4], f"00-{0:032x}-{1:016x}-01"):
        await log.jetstream.publish("moorage.v1.control.x._._._", data, headers={"traceparent": bad})
    assert await heard(log) == {}


async def test_a_follower_knows_how_far_behind_it_is(log):
    await Writer(log, "test").append(*[ClockTicked()] * 600)
    lags = {}
    async with aclosing(log.follow()) as batches:
        while 600 not in lags:
            last = (await anext(batches))[-1].sequence
            lags[last] = log.behind
    assert (len(lags) > 1, lags) == (True, {last: 600 - last for last in lags})
