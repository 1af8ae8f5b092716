"""Delivers an event to the handlers that subscribed to its type."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

E = TypeVar("E")

Kinds = tuple[type, ...]


class Subscriptions(Generic[E]):
    """Handlers run at once, in the order in which they subscribed, so a replay runs them in the same order."""

    def __init__(self) -> None:
        self._subscribed: list[tuple[Kinds, Kinds, Callable[[Any], object]]] = []
        self._by_type: dict[type, list[Callable[[Any], object]]] = {}

    def subscribe(self, handler: Callable[[Any], object], kinds: Kinds, *, but: Kinds = ()) -> None:
        """The handler gets each event that is an instance of one of `kinds`, and of none of `but`."""
        self._subscribed.append((kinds, but, handler))
        self._by_type.clear()

    def publish(self, event: E) -> None:
        if (handlers := self._by_type.get(type(event))) is None:
            handlers = self._by_type[type(event)] = [
                handler
                for kinds, but, handler in self._subscribed
                if isinstance(event, kinds) and not isinstance(event, but)
            ]
        for handler in handlers:
            handler(event)
