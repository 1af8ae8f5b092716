"""The accounts of the nats-server that `moorage run` starts: one with the streams, and one for clients without a login.

NATS checks the subject that a client publishes to, but not the subject that it names for the reply. So anonymous
clients have an account without streams, which imports only what reading and reporting take.
"""

import logging
from pathlib import Path

from moorage.bus import desired, log
from moorage.bus.work import CONSUMER
from moorage.events.base import Family
from moorage.events.subjects import DESIRED_SUBJECTS, pattern

USER = "moorage"
STREAMS = (log.STREAM, desired.STREAM)
RELAYED = "anonymous."
"""The prefix that anonymous requests to create a consumer get in the streams' account.

NATS ignores them there, so that the relay can check them first.
"""
DELIVERIES = "_INBOX.*"
"""Where an anonymous push consumer may deliver. The inboxes of the login have more tokens, so none matches."""

_ACCOUNT = "MOORAGE"
_ANONYMOUS = "anonymous"
_GLOBAL_ACCOUNT = "$G"

logger = logging.getLogger("moorage.nats")


def configuration(password: str) -> dict[str, object]:
    """The configuration for nats-server, to be written as JSON."""
    reading = ["$JS.API.INFO", "$JS.API.STREAM.NAMES", "$JS.API.STREAM.LIST", "$JS.ACK.>", "$JS.FC.>"]
    reading.append(f"$JS.API.DIRECT.GET.{desired.STREAM}.>")
    for stream in STREAMS:
        reading += [f"$JS.API.{verb}.{stream}" for verb in ("STREAM.INFO", "STREAM.MSG.GET", "DIRECT.GET")]
        reading += [f"$JS.API.CONSUMER.{verb}.{stream}.*" for verb in ("INFO", "MSG.NEXT", "DELETE")]
    targets = {subject: subject for subject in (*reading, pattern(Family.REPORT, namespace="", name=""))}
    targets |= {each: RELAYED + each for each in ("$JS.API.CONSUMER.CREATE.>", "$JS.API.CONSUMER.DURABLE.CREATE.>")}
    binders = [f"$JS.API.CONSUMER.{verb}.{log.STREAM}.{CONSUMER}" for verb in ("MSG.NEXT", "DELETE")]
    binders += [f"$JS.ACK.{log.STREAM}.{CONSUMER}.>", f"$JS.ACK.*.*.{log.STREAM}.{CONSUMER}.>"]
    # Reports are left out: they would come back through their import, and be stored twice.
    heard = [pattern(family) for family in Family if family not in (Family.REPORT, Family.DESIRED)]
    heard += [DESIRED_SUBJECTS, DELIVERIES]

    # NATS never lets an answer re-enter the export that it came from. With a single export, no reply subject leads
    # back to the streams' account, not even through an import with a wildcard that covers the binders' consumer.
    exports = [{"service": ">", "response_type": "stream"}, *({"stream": each} for each in heard)]
    imports: list[object] = [{"stream": {"account": _ACCOUNT, "subject": each}} for each in heard]
    imports += [{"service": {"account": _ACCOUNT, "subject": to}, "to": _aside(each)} for each, to in targets.items()]
    publish = {"allow": list(map(_aside, targets)), "deny": list(map(_aside, binders))}
    return {
        "no_auth_user": _ANONYMOUS,
        "accounts": {
            _ACCOUNT: {"jetstream": "enabled", "users": [{"user": USER, "password": password}], "exports": exports},
            "ANONYMOUS": {
                "users": [{"user": _ANONYMOUS, "permissions": {"publish": publish}}],
                "mappings": {"$JS.API.>": _aside("$JS.API.>")},
                "imports": imports,
            },
        },
    }


def adopt_streams(directory: Path) -> None:
    """Moves the streams that a server without accounts stored, as that of 0.1.0, to the folder of their account.

    They cannot stay in the global account, since a configuration cannot export from that.
    """
    old, new = (directory / "jetstream" / account for account in (_GLOBAL_ACCOUNT, _ACCOUNT))
    if not any(old.glob("streams/*")):
        return
    if any(new.glob("streams/*")):
        logger.warning("a server without logins has stored another log in %s; it is kept, but not used", old)
        return
    for empty in (new / "streams", new):
        if empty.exists():
            empty.rmdir()
    old.rename(new)


def _aside(subject: str) -> str:
    """The subject that a JetStream request is mapped to in the anonymous account.

    In an account without JetStream, NATS itself answers all of $JS.API with an error.
    """
    return subject.replace("$JS.API.", "JS.")
