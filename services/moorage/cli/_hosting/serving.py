"""Runs a service in this process until it is told to stop."""

import asyncio
import fcntl
import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from moorage.cli._flags.groups import TelemetryFlags
from moorage.cli._flags.options import LogFormat, address
from moorage.model._errors import MoorageError
from moorage.runtime.tasks import Work, cancel_all, run_until_signalled

Runner = Callable[[Work], None]


@contextmanager
def claimed(data_dir: Path, content: str, command: str) -> Iterator[None]:
    """Creates and locks a data folder, so that a second copy of the command cannot use it."""
    with ExitStack() as stack:
        try:
            data_dir.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((data_dir / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            cause = f"another `{command}` is using it" if isinstance(error, BlockingIOError) else error.strerror
            raise MoorageError(f"cannot store {content} in {data_dir}: {cause}; name another with --data-dir") from None
        yield


def serve_with(telemetry: TelemetryFlags, work: Work, run: Runner | None = None) -> None:
    """Runs `work` until a signal, with the logging, metrics and probes that the flags ask for."""
    from moorage.runtime.telemetry.endpoint import Endpoint

    level = logging.getLevelNamesMapping()[telemetry.log_level.upper()]
    with ExitStack() as stack:
        if telemetry.metrics:
            try:
                endpoint = stack.enter_context(Endpoint(*address(telemetry.metrics)))
            except (OSError, TypeError) as error:  # a host name that cannot be encoded is a TypeError
                work.close()
                cause = getattr(error, "strerror", error)
                raise MoorageError(f"cannot serve metrics at {telemetry.metrics}: {cause}") from None
            work = _beside(endpoint.run(), work)
        serve(work, level, run, json_logs=telemetry.log_format is LogFormat.JSON)


async def _beside(helper: Work, work: Work) -> None:
    """Runs `helper` until `work` has ended and cleaned up, so that probes are answered to the end."""
    helping = asyncio.create_task(helper)
    try:
        await work
    finally:
        await cancel_all([helping])


def serve(work: Work, level: int = logging.INFO, run: Runner | None = None, *, json_logs: bool = False) -> None:
    """Sets up logging and tracing, and runs `work` until a signal: on uvloop, unless `run` is given."""
    from moorage.runtime.telemetry import logs, tracing

    logs.configure(level, as_json=json_logs)
    gc.freeze()  # what the imports created lives for ever, so the collector can skip it
    if run is None:
        import uvloop

        run = uvloop.run
    with tracing.exporting():
        run_until_signalled(work, run)
