"""The writes that only tell users or record what is so already. No Binding ever waits for one.

A report is acknowledged when it is queued, so that none takes a place in the binders' consumer, and it is written over
connections of its own. One that dies with its binder is sent again, since the planner does not see its result.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable

from moorage.events.decisions import (
    Decision,
    GroupRefused,
    GroupStatusChanged,
    MemberConfirmed,
    PodPlaced,
    PodRefused,
    QueueDecision,
)
from moorage.runtime.tasks import side_by_side

WRITERS = 16
_QUEUE_WRITERS = 4
_WRITERS_BESIDE_BINDINGS = 4
"""While Bindings are under way, no more reports are written at once, lest they take the API server's time."""
_PAUSE_SECONDS = 0.1

Write = Callable[[], Awaitable[None]]


def is_report(decision: Decision) -> bool:
    is_condition = isinstance(decision, PodRefused) and not decision.already_told
    return is_condition or isinstance(decision, GroupStatusChanged | GroupRefused | MemberConfirmed | QueueDecision)


class Reports:
    """A queue that keeps only the latest report about each object, and the tasks that write them."""

    def __init__(self, is_binding: Callable[[], bool] = bool) -> None:
        self._is_binding = is_binding
        self._conditions: OrderedDict[Hashable, Write] = OrderedDict()
        self._confirmations: OrderedDict[Hashable, Write] = OrderedDict()
        """These come by the gang and nobody reads them, so all writers but one take them last."""
        self._queues: OrderedDict[Hashable, Write] = OrderedDict()
        """Some writers take these first, so that a backlog of conditions does not keep queues' status out of date."""
        self._has_work = asyncio.Event()
        self._writing = 0

    def __len__(self) -> int:
        return len(self._conditions) + len(self._confirmations) + len(self._queues) + self._writing

    def add(self, decision: Decision, write: Write) -> None:
        if isinstance(decision, MemberConfirmed):
            self._confirmations[decision.pod.uid] = write
        elif isinstance(decision, QueueDecision):
            self._queues[type(decision), decision.api, decision.about()] = write
        else:
            self._conditions[decision.pod.uid if isinstance(decision, PodRefused) else decision.about()] = write
        self._has_work.set()

    def drop_outdated_by(self, decision: Decision) -> None:
        """A pod that is being bound needs no Pending reason, and writing one could void the Binding."""
        if isinstance(decision, PodPlaced):
            self._conditions.pop(decision.pod.uid, None)

    async def run(self) -> None:
        conditions, confirmations, queues = self._conditions, self._confirmations, self._queues
        await side_by_side(
            *(self._write_for_ever(conditions, queues, confirmations) for _ in range(WRITERS - _QUEUE_WRITERS - 1)),
            *(self._write_for_ever(queues, conditions, confirmations) for _ in range(_QUEUE_WRITERS)),
            self._write_for_ever(confirmations, conditions, queues),
        )

    async def _write_for_ever(self, *in_order: OrderedDict[Hashable, Write]) -> None:
        while True:
            while queue := next(filter(None, in_order), None):
                if self._writing >= _WRITERS_BESIDE_BINDINGS and queue is not self._queues and self._is_binding():
                    await asyncio.sleep(_PAUSE_SECONDS)
                    continue
                _, write = queue.popitem(last=False)
                self._writing += 1
                try:
                    await write()
                finally:
                    self._writing -= 1
            self._has_work.clear()
            await self._has_work.wait()
