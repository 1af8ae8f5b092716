"""Orders a job's pods by rank, and cuts them into slices of consecutive ranks."""

import re
from collections.abc import Hashable, Iterable, Mapping

from moorage.model.pods import Pod

_DIGITS = re.compile(r"([0-9]+)")


def in_rank_order(pods: Iterable[Pod]) -> list[Pod]:
    """Where ranks repeat, each task or Job counts its own, and so its pods stay together."""
    listed = list(pods)
    if _have_distinct_ranks(listed) and len(set(map(_job, listed))) == 1:
        return sorted(listed, key=lambda pod: pod.rank or 0)
    by_name, firsts = sorted(listed, key=_natural_name), dict[Hashable, int]()
    for at, pod in enumerate(by_name):
        firsts.setdefault(_role(pod), at)
    return sorted(by_name, key=lambda pod: (firsts[_role(pod)], pod.rank or 0))


def slices_of(pods: list[Pod], size: int, domains: Mapping[str, int], least: int = 0) -> list[list[Pod]]:
    """Cuts pods, which are in rank order, into slices. `domains` has, by uid, where each that is placed lies.

    Ranks draw the borders, so that these do not move while members are missing. Each Job counts its own. Ranks may
    count from one, which shows in where the survivors are, or else in a last rank as high as the minimum `least`.
    """
    if len({(_job(pod), pod.rank) for pod in pods if pod.rank is not None}) < len(pods):
        return _by_position(pods, size, domains)
    ranks = [pod.rank or 0 for pod in pods]
    if not ranks or not min(ranks):
        return _by_rank(pods, size, 0)
    from_zero, from_one = _by_rank(pods, size, 0), _by_rank(pods, size, 1)

    def splits(slices: list[list[Pod]]) -> int:
        return sum(len({domains[pod.ref.uid] for pod in each if pod.ref.uid in domains}) > 1 for each in slices)

    ends_at_multiple = max(ranks) % size == 0 and max(ranks) >= least
    return min([from_one, from_zero] if ends_at_multiple else [from_zero, from_one], key=splits)


def _by_rank(pods: list[Pod], size: int, first: int) -> list[list[Pod]]:
    slices: dict[tuple[str, int], list[Pod]] = {}
    for pod in pods:
        slices.setdefault((_job(pod), ((pod.rank or 0) - first) // size), []).append(pod)
    return list(slices.values())


def _by_position(pods: list[Pod], size: int, domains: Mapping[str, int]) -> list[list[Pod]]:
    """Without distinct ranks a replacement may sort anywhere, so the slices follow from where the survivors are.

    Each pending pod joins the nearest in the order that has a gap. Pods that have finished fill gaps too.
    """
    by_domain: dict[int, list[int]] = {}
    for at, pod in enumerate(pods):
        if pod.ref.uid in domains:
            by_domain.setdefault(domains[pod.ref.uid], []).append(at)
    slices = [each for placed in by_domain.values() for each in _cut(placed, size)]
    with_gaps, rest = [each for each in slices if len(each) < size], list[int]()
    for at in (at for at, pod in enumerate(pods) if pod.ref.uid not in domains):
        nearest = min(with_gaps, key=lambda each: min(abs(other - at) for other in each), default=rest)
        nearest.append(at)
        with_gaps = [each for each in with_gaps if len(each) < size]
    return [[pods[at] for at in each] for each in sorted(map(sorted, [*slices, *_cut(rest, size)]))]


def _cut(positions: list[int], size: int) -> list[list[int]]:
    return [positions[start : start + size] for start in range(0, len(positions), size)]


def _have_distinct_ranks(pods: list[Pod]) -> bool:
    return len({pod.rank for pod in pods} - {None}) == len(pods) > 0


def _job(pod: Pod) -> str:
    return pod.controller if pod.controller_kind == "Job" else ""


def _role(pod: Pod) -> Hashable:
    return None if pod.rank is None else (pod.gang_name, pod.gang and pod.gang.task, pod.controller)


def _natural_name(pod: Pod) -> tuple[list[str | int], str]:
    return [int(part) if at % 2 else part for at, part in enumerate(_DIGITS.split(pod.ref.name))], pod.ref.uid
