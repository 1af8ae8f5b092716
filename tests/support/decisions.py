"""Decisions for the tests of the binders' consumer."""

from moorage.events.decisions import FenceRequested, Step
from moorage.model.pods import PodRef


def fences(count):
    return [
        FenceRequested(Step(1, number, 0), PodRef(str(number), "default", f"pod-{number}"), "1")
        for number in range(count)
    ]


async def take(puller, count, limit=64):
    """Pulls and acknowledges until `count` decisions have come, and returns the deliveries of each pull."""
    batches = []
    while sum(map(len, batches)) < count:
        batches.append(await puller.pull(limit))
        for delivery in batches[-1]:
            await delivery.message.ack()
    return batches


def events_in(batches):
    return [delivery.record.event for batch in batches for delivery in batch]
