"""The flags for logging in to NATS. Every command with `--nats` gets them, merged into that URL."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from moorage.cli._flags import options as o

_PANEL = "Logging in to NATS"

Authority = Annotated[
    Path | None,
    o.option("nats-ca", "Insist on TLS, and trust only this authority.", metavar="FILE", rich_help_panel=_PANEL),
]
User = Annotated[str | None, o.option("nats-user", "Log in as this user.", metavar="NAME", rich_help_panel=_PANEL)]
PasswordFile = Annotated[
    Path | None, o.option("nats-password-file", "That user's password.", metavar="FILE", rich_help_panel=_PANEL)
]


@dataclass(frozen=True)
class LoginFlags:
    nats_ca: Authority = None
    nats_user: User = None
    nats_password_file: PasswordFile = None

    def added_to(self, url: str) -> str:
        """The URL with these flags as parameters. An unusable file raises, so that a service refuses to start."""
        from moorage.bus.access import Access

        named = Access.parse(url)
        ca, password_file = (str(path.absolute()) if path else "" for path in (self.nats_ca, self.nats_password_file))
        access = Access(
            named.servers, ca or named.ca, self.nats_user or named.user, password_file or named.password_file
        )
        access.options()
        return access.url
