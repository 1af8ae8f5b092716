"""Notes the pods that have ended but whose claims Kubernetes has yet to release, since their devices are soon free."""

from collections.abc import Iterable

from moorage.events.base import Event
from moorage.events.facts import ClaimDeleted, ClaimSeen, PodDeleted, PodSeen
from moorage.events.view import View
from moorage.scheduling._cluster.claims import ClaimCache
from moorage.scheduling.state import Progress


class Departures:
    """Keeps `Progress.departed`. It must get each fact before the ledger does."""

    reads = (PodSeen, PodDeleted, ClaimSeen, ClaimDeleted)

    def __init__(self, view: View, progress: Progress, claims: ClaimCache) -> None:
        self._view, self._progress, self._claims = view, progress, claims

    def on_fact(self, fact: Event) -> None:
        match fact:
            case PodSeen() | PodDeleted() if (uid := fact.identity()[1]) in self._claims.reserved:
                self.review([uid])
            case ClaimSeen() | ClaimDeleted():
                key = fact.identity()[1]
                users = fact.claim.reserved_for if isinstance(fact, ClaimSeen) else ()
                before = set(stored.reserved_for) if (stored := self._claims.stored.get(key)) else set()
                for uid in before.difference(users):
                    if len(self._claims.reserved[uid]) == 1:
                        self._progress.departed.pop(uid, None)
                self.review(uid for uid in users if uid not in before)

    def review(self, users: Iterable[str]) -> None:
        """Looks at whether these users of claims have ended."""
        for uid in users:
            if (pod := self._view.facts.pod(uid)) and not pod.finished:
                self._progress.departed.pop(uid, None)
            else:
                self._progress.departed.setdefault(uid, self._progress.now_ms)
