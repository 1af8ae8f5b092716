"""`moorage top`: the dashboard's overview in a terminal. It reads the log itself, and needs no auditor."""

import asyncio
import logging

import msgspec
from rich.console import Group
from rich.live import Live

from moorage.auditor._heartbeat import stale_since
from moorage.auditor.lookout import Lookout
from moorage.auditor.scenes import Scene
from moorage.bus.connection import Bus
from moorage.bus.errors import BusError
from moorage.cli._hosting import nearby
from moorage.cli._hosting.serving import serve
from moorage.cli._render.terminal import console
from moorage.cli._render.top import Frame, draw_frame
from moorage.cli._render.wording import say_json
from moorage.history.errors import HistoryError
from moorage.history.moments import format_time
from moorage.model._errors import MoorageError
from moorage.runtime.tasks import first_to_end

_USUAL_ROWS = 20
_FIXED_LINES = 12


def run_top(nats_url: str | None, rows: int | None, *, as_json: bool) -> None:
    async def show(lookout: Lookout) -> None:
        try:
            async with lookout.at() as scene:
                frame = _frame(scene, rows or _USUAL_ROWS, rows or _USUAL_ROWS)
            frame = await _with_staleness(frame, lookout)
        except HistoryError as error:
            raise MoorageError(str(error)) from None
        if as_json:
            say_json(msgspec.json.format(msgspec.json.encode(frame._asdict())))
        elif console.is_terminal and not console.is_dumb_terminal:
            await _keep_showing(lookout, rows, frame)
        else:
            console.print(*draw_frame(frame), sep="\n")

    async def look() -> None:
        async with Bus(nats_url or nearby.find_nats(), "top") as bus:
            lookout = Lookout(bus)
            await first_to_end(lookout.run(), show(lookout))

    serve(look(), logging.WARNING)


async def _keep_showing(lookout: Lookout, rows: int | None, frame: Frame) -> None:
    with Live(console=console, screen=True, auto_refresh=False) as screen:
        while True:
            room = max(console.height - _FIXED_LINES, 2)
            try:
                async with lookout.at() as scene:
                    pods = min(scene.cluster.summary().pending_pods, room // 2)
                    frame = _frame(scene, rows or room - pods, rows or pods)
                frame = await _with_staleness(frame, lookout)
            except (BusError, HistoryError) as error:
                frame = frame._replace(doubt=str(error))
            screen.update(Group(*draw_frame(frame)), refresh=True)
            await asyncio.sleep(1)


async def _with_staleness(frame: Frame, lookout: Lookout) -> Frame:
    since = await stale_since((await lookout.source()).log)
    return frame._replace(doubt=f"the watcher has not reached the API server since {since}") if since else frame


def _frame(scene: Scene, nodes: int, pods: int) -> Frame:
    cluster, time = scene.cluster, format_time(scene.time_ms)
    pages = cluster.nodes(0, nodes, fullest_first=True, by_domain=True), cluster.waiting(0, pods)
    return Frame(scene.view.sequence, time, scene.doubt, cluster.summary(), *pages)
