"""Exports for tests to read, and the commands that read them, run in this process."""

import json

from typer.testing import CliRunner

from moorage.cli.main import app
from moorage.events.records import encode
from moorage.history import lines
from moorage.history.sources import Message


def export(world, path, records=None):
    records = world.records if records is None else records
    header = json.dumps({"format": lines.FORMAT, "version": lines.VERSION, "log": world.log_id})
    messages = (lines.encode_line(Message(r, encode(r.origin, r.event)), with_checksum=True) for r in records)
    path.write_text(f'{header}\n{b"".join(messages).decode()}{{"messages": {len(records)}}}\n')
    return path


def moorage(*arguments, status=0):
    """Returns all that it printed."""
    result = CliRunner().invoke(app, list(map(str, arguments)), env={"COLUMNS": "300"}, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def found(*arguments):
    return [json.loads(line) for line in moorage("events", "--json", *arguments).splitlines()]


def replayed(*arguments, status=0):
    return json.loads(moorage("replay", "--json", *arguments, status=status))


def answer(*arguments):
    """What a command prints with --json."""
    return json.loads(moorage(*arguments, "--json"))
