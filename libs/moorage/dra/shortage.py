"""Builds the refusals that say, with numbers, why a search found no devices."""

from collections import Counter
from collections.abc import Iterable

from moorage.dra.candidates import Candidates
from moorage.dra.pools import Unit
from moorage.dra.search import Search
from moorage.dra.tally import Tally
from moorage.model.claims import MOST_DEVICES
from moorage.model.devices import NODE_ALLOCATABLE_FIELDS
from moorage.model.placements import Refusal


def lack_of_devices(search: Search) -> Refusal:
    short = next((options for options in search.requests if all(map(_is_short, options))), None)
    suspects = short or [each for options in search.requests for each in options]
    for each in suspects:
        if pool := each.broken_pool():
            return Refusal("a device pool is broken", f"{each}: pool {pool} is not used, because {pool.problem}", True)
    field = next((unit.unsupported for each in suspects for unit in each.matching if unit.unsupported), "")
    if short:
        reason = "too few free devices" if any(each.matching for each in short) else "no matching device"
        return Refusal(
            _unsupported(field) if field else reason, "; ".join(_numbers(each, search.tally) for each in short)
        )
    free = {unit for each in suspects for unit in each.free}
    least = sum(min(each.count for each in options) for options in search.requests)
    claims = ", ".join(dict.fromkeys(each.part.claim for each in suspects))
    rules = [f"{'distinct' if c.distinct else 'matching'} {c.attribute}" for e in suspects for _, c in e.constraints]
    rules += ["shared counters"] * any(unit.draws for unit in free)
    rules += ["the capacity left"] * any(unit.device.shareable for unit in free)
    rules += [f"at most {MOST_DEVICES} to a claim"] * (least > MOST_DEVICES)
    rules += [f"that devices with {field} are left out"] * bool(field)
    given = f", given {' and '.join(dict.fromkeys(rules))}" if rules else ""
    detail = f"claim {claims}: {least} devices are needed, and the {len(free)} that are free do not suit{given}"
    return Refusal("no combination of devices fits", detail)


def unsupported_use(allocated: Iterable[Unit]) -> Refusal | None:
    """Refuses a pod whose allocated claims hold a device that takes node CPUs or memory.

    Those must be counted for each pod that uses the device, whoever has allocated it, and Moorage does not count them.
    """
    for unit in allocated:
        if unit.unsupported in NODE_ALLOCATABLE_FIELDS:
            return Refusal(_unsupported(unit.unsupported), f"the pod's claim holds {unit}")
    return None


def _unsupported(field: str) -> str:
    return f"Moorage does not support devices with {field}"


def _is_short(each: Candidates) -> bool:
    return len(each.free) < each.count and not any(map(each.repeats, each.free))


def _numbers(each: Candidates, tally: Tally) -> str:
    if not each.matching:
        wanted = f"the class {each.option.device_class}" + " and the selectors" * bool(each.option.selectors)
        wanted += "".join(f" with {amount} {name}" for name, amount in each.option.capacity.items())
        return f"{each}: none of its {len(each.part.shelf.units)} devices matches {wanted}"
    obstacles = Counter(filter(None, (obstacle_to(each, unit, tally) for unit in each.matching)))
    listed = ", ".join(f"{count} {obstacle}" for obstacle, count in obstacles.items())
    free = len(each.matching) - obstacles.total()
    needs = each.option.count or "all"
    return f"{each} needs {needs}; {free} of {len(each.matching)} matching are free{f': {listed}' * bool(listed)}"


def obstacle_to(each: Candidates, unit: Unit, tally: Tally) -> str:
    if unit.unsupported:
        return f"with the unsupported {unit.unsupported}"
    if taint := each.untolerated(unit):
        return f"tainted {taint}"
    if attribute := each.lacking(unit):
        return f"without {attribute}"
    if tally.is_taken(unit) and not each.option.admin:
        return "in use"
    if not tally.has_capacity(unit, each.matching[unit]):
        return "with too little capacity left"
    if tally.has_counters(unit):
        return ""
    if device := tally.unlisted.get(unit.pool):
        return f"on shared counters that {device} may hold, which is allocated but no longer published"
    return "on shared counters that are used up"
