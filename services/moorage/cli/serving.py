"""Runs a service in this process until it is told to stop."""

import gc
import logging
from collections.abc import Callable

from moorage.runtime.tasks import Work, run_until_signalled


def serve(work: Work, level: int = logging.INFO, run: Callable[[Work], None] | None = None) -> None:
    """On uvloop, unless `run` is given."""
    logging.basicConfig(format="%(asctime)s %(levelname)-7s %(name)s: %(message)s", level=logging.WARNING)
    logging.getLogger("moorage").setLevel(level)
    # Most objects live long and form no cycles, and the default thresholds would rescan them all the time.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    if run is None:
        import uvloop

        run = uvloop.run
    run_until_signalled(work, run)
