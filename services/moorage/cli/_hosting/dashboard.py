"""Hosts the dashboard: by itself as `moorage auditor`, or within `moorage run` and the demo."""

import socket

from moorage.auditor import service
from moorage.auditor.access import Access
from moorage.cli._flags import options
from moorage.cli._flags.groups import DashboardFlags, TelemetryFlags
from moorage.cli._hosting import nearby
from moorage.cli._hosting.serving import serve_with
from moorage.model._errors import MoorageError
from moorage.model.values import InvalidValueError


def access(given: DashboardFlags) -> Access | None:
    """The dashboard's address and token, from its flags. None if the dashboard is off."""
    if given.dashboard == "off":
        return None
    token = given.dashboard_token.strip() if given.dashboard_token else None  # a Secret often ends in a newline
    try:
        return Access(options.address(given.dashboard) if given.dashboard else None, token)
    except InvalidValueError as error:
        raise MoorageError(str(error)) from None


def listen(where: Access) -> socket.socket:
    try:
        return service.listen(where)
    except service.ListenError as error:
        raise MoorageError(f"{error}; name another address with --dashboard") from None


def run_auditor(nats_url: str | None, given: DashboardFlags, telemetry: TelemetryFlags) -> None:
    if (where := access(given)) is None:
        raise MoorageError("with --dashboard off, the auditor has nothing to do")
    nats_url = nats_url or nearby.find_nats()
    with listen(where) as listener:
        serve_with(telemetry, service.run(nats_url, listener, where))
