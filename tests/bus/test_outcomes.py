"""A binder's outcomes go to the log together under load, and none is reported as written that is not."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from moorage.binder._outcomes import OutcomeWriter
from moorage.bus.errors import BusError
from moorage.bus.writer import Writer
from moorage.events.outcomes import PodBound
from moorage.model.pods import PodRef
from moorage.runtime.pace import Pace

OUTCOMES = [PodBound(PodRef(str(number), "default", f"pod-{number}"), "1", "n") for number in range(20)]


@pytest.fixture
def writer(log):
    writer = Writer(log, "binder")
    writer.append = AsyncMock(wraps=writer.append)
    return writer


def append_all(writer, *, in_rush):
    (pace := Pace(lambda: 0.0)).count(1000 * in_rush)
    outcomes = OutcomeWriter(writer, pace)
    return [asyncio.create_task(outcomes.append(each, ())) for each in OUTCOMES]


@pytest.mark.parametrize(("in_rush", "appends"), [(False, 20), (True, 1)])
async def test_only_a_rush_makes_outcomes_wait_for_each_other(writer, log, in_rush, appends):
    await asyncio.gather(*append_all(writer, in_rush=in_rush))
    assert {record.event async for record in log.read()} == set(OUTCOMES)
    assert writer.append.call_count == appends


async def test_all_of_a_batch_hear_of_its_failure(writer):
    writer.append.side_effect = BusError("no room")
    errors = await asyncio.gather(*append_all(writer, in_rush=True), return_exceptions=True)
    assert [str(each) for each in errors] == ["no room"] * 20


async def test_all_of_a_batch_fail_if_its_sender_is_cancelled(writer):
    first, *others = append_all(writer, in_rush=True)
    await asyncio.sleep(0)
    first.cancel()
    assert {type(each) for each in await asyncio.gather(*others, return_exceptions=True)} == {BusError}
