"""Replays a list of records as `moorage replay` does the bus or a file."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from moorage.events.subjects import matches
from moorage.history.replay import Replay
from moorage.history.sources import Message, Source, Span
from moorage.scheduling.planner import Planner


class Recorded(Source):
    def __init__(self, log, records):
        self.id, self.records = log, records

    async def span(self):
        first, last = self.records[0], self.records[-1]
        return Span(first.sequence, last.sequence, first.time_ms, last.time_ms)

    async def messages(self, subject=None, *, after=0):
        for record in self.records:
            if record.sequence > after and (subject is None or matches(subject, record.subject)):
                yield Message(record, b"")

    async def last_by(self, time_ms):
        return max((record.sequence for record in self.records if record.time_ms <= time_ms), default=0)


def replay(log, records, take_step=Planner.step):
    """On a loop of its own, so that any test can call it."""

    async def steps():
        return [step async for step in Replay(Recorded(log, records), records[-1].sequence, take_step).steps()]

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, steps()).result()
