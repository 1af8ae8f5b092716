"""`moorage replay`: reads the log up to one moment, and prints what the flags ask about it."""

import asyncio
from pathlib import Path
from typing import NamedTuple

import msgspec

from moorage.cli._render.replay import comparison_lines, node_lines, show_cluster, verification_lines
from moorage.cli._render.wording import say, say_json
from moorage.cli.commands._handlers.log_source import moment_of, opened
from moorage.events.facts import Seen
from moorage.history._verification import Alternative, Verification, compare, verify
from moorage.history.moments import Moment, format_time
from moorage.history.sources import Source
from moorage.history.state import locate, state_at
from moorage.model._errors import MoorageError
from moorage.planner.configuration.source import ConfigSource
from moorage.registrar._in_force import InForce, in_force


class Questions(NamedTuple):
    """The flags of `moorage replay`."""

    at: str
    verify: bool
    config: Path | None
    since: str | None
    node: str | None
    writes_slos: bool


class Cluster(msgspec.Struct):
    complete: bool
    problem: str
    facts: list[Seen]


class Answers(msgspec.Struct, omit_defaults=True):
    """The result of `moorage replay`, as `--json` prints it."""

    log: str
    sequence: int
    time: str
    cluster: Cluster | None = None
    node: InForce | None = None
    comparison: Alternative | None = None
    verification: Verification | None = None


def run_replay(file: Path | None, nats_url: str | None, questions: Questions, *, as_json: bool) -> int:
    """Runs the command, and returns its exit status."""
    answers = asyncio.run(_answer(file, nats_url, questions))
    if as_json:
        say_json(msgspec.json.format(msgspec.json.encode(answers)))
    else:
        _show(answers)
    return 1 if answers.verification and not answers.verification.verified else 0


async def _answer(file: Path | None, nats_url: str | None, questions: Questions) -> Answers:
    at, since = moment_of("--at", questions.at), questions.since and moment_of("--since", questions.since)
    config = ConfigSource(questions.config).config if questions.config else None
    async with opened(file, nats_url, allow_changes=questions.verify) as source:
        if not (await source.span()).last and not source.selection:
            raise MoorageError("the log is empty")
        sequence = await locate(source, at)
        answers = Answers(source.id, sequence, await _time_of(source, sequence))
        if questions.node is not None:
            answers.node = await in_force(source, questions.node, sequence, writes_slos=questions.writes_slos)
        if config:
            after = await source.sequence_before(since) if since else 0
            answers.verification, answers.comparison = await compare(source, after, sequence, config)
        elif questions.verify:
            answers.verification = await verify(source, sequence)
        if not (answers.node or answers.verification):
            view = await state_at(source, Moment(sequence))
            unlisted = view.facts.unlisted and f"the watcher had yet to list {', '.join(sorted(view.facts.unlisted))}"
            answers.cluster = Cluster(view.complete, view.too_new or view.fault or unlisted or "", list(view.facts))
        return answers


async def _time_of(source: Source, sequence: int) -> str:
    found = [record async for record in source.read(after=sequence - 1, until=sequence)]
    return format_time(found[0].time_ms) if found else "a time that the log does not tell"


def _show(answers: Answers) -> None:
    if answers.cluster or answers.node:
        say(f"After message {answers.sequence}, at {answers.time}")
    if answers.cluster:
        show_cluster(answers.cluster.facts, answers.cluster.problem)
    if answers.node:
        say(*node_lines(answers.node))
    if answers.comparison:
        say(*comparison_lines(answers.comparison))
    if answers.verification:
        say(*verification_lines(answers.verification))
