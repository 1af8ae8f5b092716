"""Runs the planner over the log again, to verify its decisions or to compare them with another configuration's."""

from contextlib import aclosing
from importlib.metadata import version

import msgspec

from moorage._compat import keep_old_members
from moorage.events.base import Event
from moorage.events.decisions import Decision, Step
from moorage.events.records import Undecodable
from moorage.history.alternatives import Change, Comparison
from moorage.history.exports import Export
from moorage.history.moments import format_time
from moorage.history.replay import Replay
from moorage.history.sources import Source
from moorage.model.config import PlannerConfig
from moorage.model.values import shorten
from moorage.scheduling.replay import Difference, ReplayedStep


class Field(msgspec.Struct):
    """A field or setting that differs, with its recorded value and the one that replay derived or was given."""

    path: str
    recorded: object
    derived: object


class FirstDifference(msgspec.Struct):
    """The first event in the log that differs from what the planner derives now."""

    sequence: int
    time: str
    planner: str
    step: Step
    recorded: Event | None
    derived: Event | None
    fields: list[Field]


@keep_old_members
class Verification(msgspec.Struct):
    """The result of `verify`."""

    version: str
    recorded_by: list[str] = []
    verified: bool = False
    epochs: int = 0
    steps: int = 0
    decisions: int = 0
    passed_over: int = 0
    difference: FirstDifference | None = None
    problems: list[str] = []


@keep_old_members
class Alternative(msgspec.Struct):
    """The decisions that another configuration would have changed."""

    settings: list[Field] = []
    """The settings that differ, with the recorded value and the other configuration's."""
    compared: int = 0
    changes: list[Change] = []


async def verify(source: Source, until: int, comparison: Comparison | None = None) -> Verification:
    """Derives every decision up to a sequence again, and compares it with the recorded one."""
    replay = Replay(source, until, comparison.step) if comparison else Replay(source, until)
    result = Verification(version("moorage"))
    async with aclosing(replay.steps()) as steps:
        async for step in steps:
            if difference := step.difference:
                result.difference = _first_difference(step, difference)
                result.problems = ["the log has lost messages of the planner there"] * step.recording.after_gap
                continue
            result.steps += 1
            result.decisions += sum(isinstance(event, Decision) for event in step.recorded)
    if unreadable := replay.unreadable:
        why = unreadable.event.error if isinstance(unreadable.event, Undecodable) else "its kind is unknown"
        result.problems.append(f"the decision in message {unreadable.sequence} cannot be read: {shorten(why, 200)}")
    if isinstance(source, Export) and source.changed:
        result.problems.append(source.changed)
    if not (result.steps or result.difference):
        result.problems.append("the log holds no step of a planner that can be derived again")
    result.epochs, result.passed_over = len(replay.versions), replay.passed_over
    result.recorded_by = list(dict.fromkeys(replay.versions.values()))
    result.verified = not (result.difference or result.problems)
    return result


async def compare(source: Source, after: int, until: int, config: PlannerConfig) -> tuple[Verification, Alternative]:
    """Finds the decisions that `config` would have changed. It replays the log, so it ends at the first difference."""
    result = Alternative()
    comparison = Comparison(config, result.changes.append, after)
    verification = await verify(source, until, comparison)
    result.compared = comparison.compared
    result.changes.sort(key=lambda change: change.seen)
    names = [name for name in config.__struct_fields__ if name != "pool"]  # no file sets that
    for recorded in comparison.recorded_configs:
        fields = (Field(name, getattr(recorded, name), getattr(config, name)) for name in names)
        result.settings += [each for each in fields if each.recorded != each.derived and each not in result.settings]
    return verification, result


def _first_difference(step: ReplayedStep, difference: Difference) -> FirstDifference:
    time_ms = next(record.time_ms for record in step.recording.records if record.sequence == difference.sequence)
    fields = [Field(*each) for each in difference.fields()]
    sequence, recorded, derived = difference
    return FirstDifference(sequence, format_time(time_ms), step.recording.writer, step.step, recorded, derived, fields)
