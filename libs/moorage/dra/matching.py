"""Bipartite matching, which tells without a search that overlapping requests cannot all have their devices."""

from collections.abc import Hashable, Sequence


def can_all_be_served(wants: Sequence[tuple[int, Sequence[Hashable]]]) -> bool:
    """Whether every want can have items of its own. A want is a count, and the items that would do."""
    serving: dict[Hashable, int] = {}

    def serve(want: int, asked: set[int]) -> bool:
        """Gives the want one more item: a spare one, or else one whose holder can be given another."""
        asked.add(want)
        items = wants[want][1]
        found = next((item for item in items if item not in serving), None)
        if found is None:
            found = next((item for item in items if serving[item] not in asked and serve(serving[item], asked)), None)
        if found is not None:
            serving[found] = want
        return found is not None

    return all(serve(want, set()) for want, (count, _) in enumerate(wants) for _ in range(count))
