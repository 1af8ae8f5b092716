"""Timers in the log's time: items that are kept by key and come due in order."""

from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

from sortedcontainers import SortedList


class Timed(Protocol):
    @property
    def key(self) -> str: ...

    @property
    def due_ms(self) -> int: ...

    @property
    def in_flight(self) -> bool:
        """Whether the item counts toward the limit on writes in flight."""


T = TypeVar("T", bound=Timed)


def backoff(first_ms: int, longest_ms: int, times: int) -> int:
    """A delay that starts at `first_ms` and has doubled so many `times`, up to `longest_ms`."""
    return min(first_ms << min(times, 16), longest_ms)


class Timers(Generic[T]):
    """At most one item for each key. It iterates in the order of the keys, and counts the items that are in flight."""

    def __init__(self) -> None:
        self.in_flight = 0
        self._items: dict[str, T] = {}
        self._timers: SortedList[tuple[int, str]] = SortedList()

    def __iter__(self) -> Iterator[T]:
        return (self._items[key] for key in sorted(self._items))

    def get(self, key: str) -> T | None:
        return self._items.get(key)

    @property
    def due_ms(self) -> int | None:
        return self._timers[0][0] if self._timers else None

    def next_due(self, now_ms: int) -> T | None:
        return self._items[self._timers[0][1]] if self._timers and self._timers[0][0] <= now_ms else None

    def first_from(self, time_ms: int) -> T | None:
        """The first item that is due at that time or later."""
        return next((self._items[key] for _, key in self._timers.irange((time_ms, ""))), None)

    def put(self, item: T) -> None:
        self.end(item.key)
        self._items[item.key] = item
        self._timers.add((item.due_ms, item.key))
        self.in_flight += item.in_flight

    def end(self, key: str) -> T | None:
        if item := self._items.pop(key, None):
            self._timers.remove((item.due_ms, key))
            self.in_flight -= item.in_flight
        return item
