"""`python -m loadtests.busy.timed FILE COMMAND...` runs `moorage COMMAND...`, and notes each planner step in FILE."""

import sys
import time
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec

from loadtests.busy.manifests import gang_of
from loadtests.busy.verdict import TimedStep
from moorage.events.base import Event
from moorage.events.decisions import ClaimAssigned, PodPlaced

_QUICK_SECONDS = 0.05


def timed_step(
    events: list[Event],
    cpu_seconds: float,
    seconds: float,
    queued: Sequence[Event] = (),
    nominated: Collection[str] = (),
) -> TimedStep:
    """`queued` are the step's writes to claims that wait for their turn to be sent.

    `nominated` are the names of the pods that it placed on room which others have yet to leave.
    """
    placed = {*nominated, *(event.pod.name for event in events if isinstance(event, PodPlaced))}
    placed |= {pod.name for event in (*events, *queued) if isinstance(event, ClaimAssigned) for pod in event.pods}
    decided = Counter(_describe(event) for event in events)
    return TimedStep(time.monotonic(), cpu_seconds, seconds, dict(decided), dict(Counter(map(gang_of, placed))))


def _describe(event: Event) -> str:
    about = getattr(event, "pod", None) or getattr(event, "claim", None)
    return type(event).__name__ + (f" {gang_of(about.name) or about.name}" if about else "")


def main() -> None:
    from moorage.cli.main import app
    from moorage.scheduling.planner import Planner

    untimed = Planner.step
    with Path(sys.argv[1]).open("ab", buffering=0) as notes:

        def step(planner: Planner) -> list[Event]:
            kept = {each.seats[0].uid: each.seats for each in planner.handle.nominator}
            began, cpu_before = time.monotonic(), time.thread_time()
            events = untimed(planner)
            cpu_seconds, seconds = time.thread_time() - cpu_before, time.monotonic() - began
            holds = planner.ledger.claims.holds if cpu_seconds > _QUICK_SECONDS else ()
            queued = [each.decision for each in holds if each.decision.step.number == planner.progress.step]
            new = (each for each in planner.handle.nominator if kept.get(each.seats[0].uid) != each.seats)
            nominated = [planner.queue[seat.uid][0].ref.name for each in new for seat in each.seats]
            notes.write(msgspec.json.encode(timed_step(events, cpu_seconds, seconds, queued, nominated)) + b"\n")
            return events

        Planner.step = step
        app(sys.argv[2:], prog_name="moorage")


if __name__ == "__main__":
    main()
