"""Waiting, and the folder that a run works in."""

import asyncio
import inspect
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import uvloop

_PATIENCE_SECONDS = 90


class FailedError(Exception):
    """Moorage did not do what the run expects of it."""


async def until(
    probe: Callable[[], Any], failure: str | Callable[[], str], every: float = 0.05, patience: float = _PATIENCE_SECONDS
) -> Any:
    """The first truthy result of `probe`, which may be async. Time counts for less while the machine is crowded."""
    clock = asyncio.get_running_loop().time
    while True:
        began, result = clock(), probe()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        if patience < 0:
            raise FailedError(failure() if callable(failure) else failure)
        await asyncio.sleep(every)
        patience -= (clock() - began) / max(os.getloadavg()[0] / (os.cpu_count() or 1), 1)


def run_in_folder(name: str, run: Callable[[Path], Coroutine[Any, Any, list[str]]]) -> int:
    """`run` returns what went wrong. The folder, with every program's log, is kept if anything did."""
    folder = Path(tempfile.mkdtemp(prefix=f"moorage-{name}-"))
    try:
        problems = uvloop.run(run(folder))
    except FailedError as error:
        problems = [str(error)]
    if problems:
        print(*(f"FAILED: {each}" for each in problems), f"The logs are in {folder}", sep="\n", file=sys.stderr)
    else:
        shutil.rmtree(folder)
    return bool(problems)


def warnings_in(log: Path) -> list[str]:
    """The lines of a service's log that are warnings or worse."""
    return re.findall(
        r"^(?:\S+ ){1,2}(?:WARNING|ERROR|CRITICAL) .*|^Traceback.*", log.read_text(errors="replace"), re.M
    )


def peak_mebibytes(pid: int) -> float:
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) / 1024
