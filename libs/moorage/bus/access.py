"""Where NATS is and how to log in to it. One string holds it all, as a database's URL does:

tls://a:4222,tls://b:4222?ca=FILE&user=NAME&password-file=FILE
"""

import logging
import re
import ssl
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

from moorage.bus.errors import BusError
from moorage.events.subjects import escape

_PARAMETERS = ("ca", "user", "password-file")

# nats-py starts TLS in a way that has asyncio warn whenever such a connection ends. Nothing is wrong.
logging.getLogger("asyncio").addFilter(lambda record: "from eof_received() has no effect" not in str(record.msg))


class Access(NamedTuple):
    """The parsed NATS URL: servers, certificate authority and login."""

    servers: str
    ca: str = ""
    user: str = ""
    password_file: str = ""

    @classmethod
    def parse(cls, url: str) -> "Access":
        servers, _, query = url.partition("?")
        given = dict(parse_qsl(query, keep_blank_values=True))
        if given.keys() - _PARAMETERS:
            raise BusError(f"the URL of NATS can have only these parameters: {', '.join(_PARAMETERS)}")
        return cls(servers, *(given.get(name, "") for name in _PARAMETERS))

    @property
    def url(self) -> str:
        query = urlencode({name: value for name, value in zip(_PARAMETERS, self[1:], strict=True) if value})
        return f"{self.servers}?{query}" if query else self.servers

    @property
    def shown(self) -> str:
        """The servers without passwords, for messages."""
        return re.sub(r"(^|,|//)[^/,]*@", r"\1", self.servers)

    def options(self) -> dict[str, Any]:
        """The connection options for nats-py. The files are read now, so a new connection sees rotated credentials."""
        if bool(self.user) != bool(self.password_file):
            raise BusError("--nats-user and --nats-password-file go together")
        options: dict[str, Any] = {"servers": self.servers.split(",")}
        if self.ca:
            options["tls"] = self._trust()
        if self.user:
            # Each user has its own inbox prefix, so that permissions can keep one role from reading the replies to
            # another.
            options |= {"user": self.user, "password": self._password(), "inbox_prefix": f"_INBOX.{escape(self.user)}"}
        return options

    def _trust(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self.ca)
        except OSError as error:
            cause = "it holds no certificate in PEM" if isinstance(error, ssl.SSLError) else error.strerror
            raise BusError(f"cannot use {self.ca} as the authority for NATS: {cause}") from None

    def _password(self) -> str:
        try:
            password = Path(self.password_file).read_text().rstrip("\r\n")
        except (OSError, UnicodeDecodeError) as error:
            cause = getattr(error, "strerror", "it is not text")
            raise BusError(f"cannot read the password for NATS from {self.password_file}: {cause}") from None
        if not password:
            raise BusError(f"cannot read the password for NATS from {self.password_file}: it is empty")
        return password
