import asyncio

import pytest

from moorage.runtime.pace import BEAT_SECONDS, Pace


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def pauses(monkeypatch):
    taken = []

    async def sleep(seconds):
        taken.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    return taken


async def arrive(pace, clock, per_second, seconds):
    for _ in range(round(per_second * seconds)):
        clock.now += 1 / per_second
        await pace.keep()


async def test_a_calm_stream_and_a_small_burst_never_wait(pauses):
    pace = Pace(clock := Clock())
    await arrive(pace, clock, 150, 10)
    await pace.keep(40)
    assert pauses == []


async def test_a_rush_waits_for_the_next_beat_and_is_soon_forgotten(pauses):
    pace = Pace(clock := Clock())
    await arrive(pace, clock, 1000, 10)
    assert len(pauses) > 9900
    assert max(pauses) <= BEAT_SECONDS

    clock.now = 1010.005
    await pace.keep()
    assert clock.now + pauses[-1] == pytest.approx(1010.02)

    clock.now += 0.3
    assert not pace.in_rush
