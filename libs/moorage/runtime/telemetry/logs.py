"""Log lines as text or as JSON, with the ids of the span that the task is in."""

import json
import logging
import sys
from datetime import UTC, datetime

from moorage.runtime.telemetry.tracing import current_ids


def configure(level: int, *, as_json: bool = False) -> None:
    """Sets up logging, with `level` for Moorage's own loggers.

    Libraries log only warnings and errors, since their details can hold secrets.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Text("%(asctime)s %(levelname)-7s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING))
    logging.getLogger("moorage").setLevel(level)
    if as_json:
        logging.captureWarnings(True)
        sys.excepthook = lambda _, error, __: logging.getLogger("moorage").critical("ending", exc_info=error)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        ids = current_ids()
        return super().formatMessage(record) + (f" trace_id={ids['trace_id']}" if ids else "")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **current_ids(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)
