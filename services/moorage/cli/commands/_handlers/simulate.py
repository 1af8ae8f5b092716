"""`moorage simulate`: reads a trace, plays it under each way of sharing, and prints the figures."""

import asyncio
import codecs
from contextlib import suppress
from pathlib import Path

import msgspec
from rich.console import Console
from rich.progress import Progress

from moorage._simulation.manifests import read_manifests
from moorage._simulation.traces.figures import Outcome, outcome_of
from moorage._simulation.traces.from_log import assign_queues, trace_in_log
from moorage._simulation.traces.playback import Playback
from moorage._simulation.traces.racks import Racks, lay_out
from moorage._simulation.traces.scenario import Setting, lay_over, trace_in_table
from moorage._simulation.traces.sharing import Sharing, shared
from moorage._simulation.traces.trace import Trace
from moorage.cli._flags.simulate import SimulateFlags
from moorage.cli._render.chart import draw_chart
from moorage.cli._render.simulation import jobs_table, report
from moorage.cli._render.terminal import console
from moorage.cli._render.wording import say_json
from moorage.cli.commands._handlers.log_source import opened
from moorage.model._errors import MoorageError
from moorage.model.config import PlannerConfig
from moorage.model.durations import parse_milliseconds
from moorage.model.policies import Strategy
from moorage.planner.configuration.source import ConfigSource


def run_simulate(flags: SimulateFlags) -> None:
    _check_outputs(flags)
    trace = _read_trace(flags)
    lay_out(trace, Racks(flags.rack_size, flags.rack_label, flags.topology, flags.movable))
    usual = Sharing(trace.config.reclaim) if trace.deserved else Sharing.POOL
    sharings = [Sharing(name) for name in dict.fromkeys(flags.sharing or ())] or [usual]
    if not trace.deserved and sharings != [Sharing.POOL]:
        raise MoorageError("there are no queues to share the cluster between; give --tenants or --filename")
    outcomes = [_play(shared(trace, each), each, flags) for each in sharings]
    if flags.json:
        summaries = [msgspec.structs.asdict(each) for each in outcomes]
        say_json(msgspec.json.encode([{k: v for k, v in each.items() if k != "jobs"} for each in summaries]))
    else:
        console.print(*report(outcomes, console.width), sep="\n")
    if flags.chart:
        _write(flags.chart, draw_chart(outcomes).encode())
    if flags.jobs_csv:
        _write(flags.jobs_csv, jobs_table(outcomes).encode("utf-8-sig"))  # or Excel misreads names that are not ASCII


def _read_trace(flags: SimulateFlags) -> Trace:
    manifests = read_manifests(flags.filename or (), recursive=False)
    config = ConfigSource(flags.config).config if flags.config else None
    if flags.trace and not _is_export(flags.trace):
        setting = Setting(manifests, flags.tenants, flags.nodes, flags.gpus_per_node, flags.grace_seconds)
        packing = PlannerConfig(node_strategy=Strategy.MOST_ALLOCATED)
        return trace_in_table(flags.trace, setting, config or packing, flags.resource)
    if flags.tenants or flags.nodes:
        raise MoorageError("--tenants and --nodes need a CSV of jobs; to try other queues on a log, give --filename")

    async def read_log() -> Trace:
        async with opened(flags.trace, flags.nats) as source:
            return await trace_in_log(source, config, flags.resource)

    lay_over(trace := asyncio.run(read_log()), manifests)
    assign_queues(trace)
    return trace


def _is_export(path: Path) -> bool:
    with suppress(OSError):  # the reader of tables says what is wrong
        if path.is_file():
            with path.open("rb") as file:
                return file.read(64).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
    return False


def _play(trace: Trace, sharing: Sharing, flags: SimulateFlags) -> Outcome:
    playback = Playback(trace, parse_milliseconds(flags.job_checkpoint), every_retry=flags.every_retry)
    last_ms, errors = trace.end_ms or trace.jobs[-1].tasks[0].submit_ms, Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal, refresh_per_second=2) as progress:
        bar = progress.add_task(sharing, total=last_ms - trace.start_ms)
        results = playback.run(lambda now_ms: progress.update(bar, completed=now_ms - trace.start_ms))
    return outcome_of(sharing, trace, results)


def _check_outputs(flags: SimulateFlags) -> None:
    """Refuses a file that cannot be written, before minutes of work and not after."""
    taken = {
        Path(each).resolve() for each in (flags.trace, flags.tenants, flags.config, *(flags.filename or ())) if each
    }
    for path in filter(None, (flags.chart, flags.jobs_csv)):
        if path.resolve() in taken:
            raise MoorageError(f"{path} is named twice, and would be overwritten")
        if path.is_dir() or not path.parent.is_dir():
            raise MoorageError(f"{path} cannot be written: it is a folder, or its folder does not exist")
        taken.add(path.resolve())
    if flags.chart and flags.chart.suffix.lower() != ".svg":
        raise MoorageError(f"the chart is drawn as SVG, so name it {flags.chart.with_suffix('.svg')}")


def _write(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise MoorageError(f"{path} cannot be written: {error.strerror}") from None
