"""Access control for the dashboard: who may use the API, and what a browser may do with its answers."""

import hmac
import ipaddress
import re
from dataclasses import dataclass, field

from aiohttp import web

from moorage.model.values import InvalidValueError, quote

LOOPBACK = "127.0.0.1"
PORT = 8470

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

_TOKEN = re.compile(r"[!-~]{16,1024}")
_HOST = re.compile(r"(?:\[([0-9a-fA-F:]+)\]|([^:]+))(?::[0-9]+)?")


@dataclass(frozen=True)
class Access:
    """The dashboard's address and token."""

    address: tuple[str, int] | None = None
    """The host and port to listen on. None is the usual port on loopback or, if that is taken, any free one."""
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.token is not None and not _TOKEN.fullmatch(self.token):
            raise InvalidValueError("the dashboard's token must be 16 to 1024 ASCII characters, without spaces")
        if self.address and not (self.token or is_loopback(self.address[0])):
            raise InvalidValueError(
                f"{quote(self.address[0])} is not loopback, so the dashboard needs a token; set MOORAGE_DASHBOARD_TOKEN"
            )

    def check_host(self, request: web.Request) -> None:
        """Refuses a `Host` that is not loopback, unless there is a token.

        This stops DNS rebinding, by which another site could read the answers as its own.
        """
        named = _HOST.fullmatch(request.headers.get("Host", ""))
        if not (self.token or (named and is_loopback(named[1] or named[2]))):
            raise web.HTTPForbidden(text="without a token, the auditor answers only to localhost or a loopback address")

    def check_question(self, request: web.Request) -> None:
        if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
            raise web.HTTPForbidden(text="another site may not use this API")
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if self.token and not (
            scheme.lower() == "bearer" and given.isascii() and hmac.compare_digest(given, self.token)
        ):
            raise web.HTTPUnauthorized(
                text="send the token as `Authorization: Bearer TOKEN`", headers={"WWW-Authenticate": "Bearer"}
            )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
