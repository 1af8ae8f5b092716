"""Prints what a run measured, and says what is outside its threshold."""

import math
from typing import NamedTuple

import msgspec

P99_SECONDS = 1.0
TIMES_CALM = 5
STEP_SECONDS = 0.1
LARGE_GANG = 64
SMALL = "small"
"""The small pods are named as if they were the members of this gang."""

_SLICE_SECONDS = 10


class TimedStep(msgspec.Struct, array_like=True):
    ended_at: float
    cpu_seconds: float
    seconds: float
    decided: dict[str, int]
    """How many events of each kind, and about which gang."""
    placed: dict[str, int]
    """For how many members of each gang it asked for a Binding or a claim, or made a new nomination."""

    @property
    def places_a_large_gang(self) -> bool:
        return any(members >= LARGE_GANG and gang != SMALL for gang, members in self.placed.items())


class Wait(NamedTuple):
    created_at: float
    seconds: float
    """To the pod's Binding. Infinite if there was none."""


def percentile(waits: list[Wait], share: float) -> float:
    return sorted(wait.seconds for wait in waits)[math.ceil(len(waits) * share) - 1] if waits else math.inf


def judge_waits(calm: list[Wait], busy: list[Wait], began: float) -> list[str]:
    print(f"\n{'small pods':<12}{'count':>7}{'median':>10}{'p99':>10}{'worst':>10}")
    for name, waits in (("calm", calm), ("busy", busy)):
        print(f"{name:<12}{len(waits):>7}", *(f"{percentile(waits, share):>7.3f} s" for share in (0.5, 0.99, 1)))
    slices: dict[int, list[Wait]] = {}
    for wait in sorted(busy):
        slices.setdefault(int(wait.created_at - began) // _SLICE_SECONDS * _SLICE_SECONDS, []).append(wait)
    print("worst wait, by second of creation:", ", ".join(f"{s}: {percentile(w, 1):.1f}" for s, w in slices.items()))
    found, threshold = percentile(busy, 0.99), max(P99_SECONDS, TIMES_CALM * percentile(calm, 0.99))
    print(f"threshold for the busy p99: {threshold:.3f} s ({P99_SECONDS:g} s, or {TIMES_CALM} times calm)")
    misses = [f"the small pods' p99 is {found:.3f} s, over {threshold:.3f} s"] if found > threshold else []
    if never := sum(math.isinf(wait.seconds) for wait in calm + busy):
        misses.append(f"{never} small pods were not bound")
    return misses if calm and busy else ["no small pod was timed"]


def judge_steps(steps: list[TimedStep], began: float) -> list[str]:
    """By the step's own CPU time, since it shares the cores with the API server."""
    slow = [step for step in steps if step.cpu_seconds > STEP_SECONDS]
    print(f"\n{len(steps)} planner steps took {sum(step.cpu_seconds for step in steps):.1f} s of CPU time.")
    print(f"{len(slow)} took over {STEP_SECONDS * 1000:.0f} ms" + (":" if slow else "."))
    for step in slow:
        decided = ", ".join(f"{number} {what}" for what, number in step.decided.items()) or "nothing"
        times = f"{step.cpu_seconds * 1000:5.0f} ms ({step.seconds * 1000:.0f} by the clock)"
        print(f"{'ok' if step.places_a_large_gang else 'MISS':<5}at {step.ended_at - began:4.0f} s {times}: {decided}")
    if not steps:
        return ["no planner step was timed"]
    wrong = sum(not step.places_a_large_gang for step in slow)
    return [f"{wrong} steps took over {STEP_SECONDS * 1000:.0f} ms and placed no large gang"] if wrong else []
