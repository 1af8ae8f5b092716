"""Signatures by queue. Pods that fit the same nodes still wait apart if they are in different queues."""

from collections.abc import Iterable

BEHIND = "behind"
"""The signature of all pods that wait for an earlier job of a first-in, first-out queue."""
NOMINEE = "nominee"
"""With its uid, the signature of a queue's pod that has room kept for it."""


def in_leaf(signature: str, leaf: str) -> str:
    return f"{signature}@{leaf}" if leaf else signature


def leaf_in(signature: str) -> str:
    """The key of the signature's queue. Empty for none."""
    return signature.partition("@")[2]


class SignatureSet(set[str]):
    """Signatures, also by their queues. Only `add`, `discard` and `update` may change it."""

    def __init__(self, changed: set[str]) -> None:
        """`changed` collects the keys of the queues that gain or lose one."""
        self.by_leaf: dict[str, set[str]] = {}
        self._changed = changed

    def add(self, signature: str) -> None:
        super().add(signature)
        self.by_leaf.setdefault(leaf := leaf_in(signature), set()).add(signature)
        self._changed.add(leaf)

    def discard(self, signature: object) -> None:
        if isinstance(signature, str) and signature in self:
            super().discard(signature)
            self.by_leaf[leaf := leaf_in(signature)].remove(signature)
            if not self.by_leaf[leaf]:
                del self.by_leaf[leaf]
            self._changed.add(leaf)

    def update(self, *signatures: Iterable[str]) -> None:
        for signature in (signature for each in signatures for signature in each):
            self.add(signature)
