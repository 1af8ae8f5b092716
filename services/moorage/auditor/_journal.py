"""The changes that a scene has taken in, kept so that it can step back without loading a checkpoint."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from moorage.events.facts import Deleted, Seen
from moorage.events.nodes import TrafficReported

_MOST_ENTRIES = 20_000


class Traffic(NamedTuple):
    """A node's report with its time, or the lack of any."""

    node: str
    report: TrafficReported | None = None
    time_ms: int = 0


State = Seen | Deleted | Traffic


class _Entry(NamedTuple):
    sequence: int
    before: State
    after: State


class Journal:
    def __init__(self, sequence: int) -> None:
        self.first = self.last = sequence
        """The sequences between which it can move."""
        self.most_entries = _MOST_ENTRIES
        self._done: deque[_Entry] = deque()
        self._undone: list[_Entry] = []

    def add(self, sequence: int, before: State, after: State) -> None:
        self._done.append(_Entry(sequence, before, after))
        while len(self._done) > self.most_entries:
            self.first = self._done.popleft().sequence

    def start_over(self, sequence: int) -> None:
        """Forgets all up to a message that cannot be undone."""
        self._done.clear()
        self.first = sequence

    def move_to(self, sequence: int) -> Iterator[State]:
        """What to apply, in order, for the state at a sequence between `first` and `last`."""
        while self._done and self._done[-1].sequence > sequence:
            self._undone.append(self._done.pop())
            yield self._undone[-1].before
        while self._undone and self._undone[-1].sequence <= sequence:
            self._done.append(self._undone.pop())
            yield self._done[-1].after
