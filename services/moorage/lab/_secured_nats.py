"""The nats-server of `moorage run`, where anyone may read and report, and all else needs the login."""

import json
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from moorage.bus.access import Access
from moorage.lab import _accounts as accounts
from moorage.lab._consumer_relay import relaying
from moorage.lab.errors import LabError
from moorage.lab.nats_server import NatsServer, nats_server


@asynccontextmanager
async def secured_nats_server(program: Path, directory: Path) -> AsyncIterator[tuple[NatsServer, Access]]:
    """Yields the server, whose `url` has no login, and the login. Each start has a new password."""
    password = secrets.token_hex(32)
    password_file, config = directory.absolute() / "nats-password", directory / "nats-server.conf"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        accounts.adopt_streams(directory)
        _write_private(password_file, password)
        _write_private(config, json.dumps(accounts.configuration(password), indent=2))
    except OSError as error:
        raise LabError(f"cannot set up nats-server in {directory}: {error}") from None
    async with nats_server(program, directory, config) as server:
        login = Access(server.url, user=accounts.USER, password_file=str(password_file))
        async with relaying(login.url):
            yield server, login


def _write_private(path: Path, text: str) -> None:
    """Writes a file that only its owner can read.

    It is always a new file: an old one may have a wider mode, be a link, or be open in another user's process.
    """
    path.unlink(missing_ok=True)
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(f"{text}\n")
