"""Subjects: `moorage.v1.<family>.<kind>.<node>.<namespace>.<name>`, always with all seven tokens.

`_` stands for a part that does not apply. An event that concerns only its writer has the writer as its name.
"""

import re
from functools import cache, lru_cache

from moorage.events.base import About, Event, Family

PREFIX = "moorage.v1"
LOG_SUBJECTS = f"{PREFIX}.*.*.*.*.*"
"""The log's subjects. It is one pattern, because NATS 2.9 accepts no filter that spans two of a stream's patterns."""

DESIRED_SUBJECTS = f"{PREFIX}.{Family.DESIRED}.*"
"""The subjects of the stream of desired states, which have the node as their fourth and last token."""

_UNSAFE = re.compile(r"[^A-Za-z0-9-]")


def subject_of(event: Event, writer: str) -> str:
    node, namespace, name = event.about() or About(name=writer)
    return f"{stem(type(event))}.{escape(node)}.{escape(namespace)}.{escape(name)}"


def pattern(
    of: type[Event] | Family | None = None,
    *,
    node: str | None = None,
    namespace: str | None = None,
    name: str | None = None,
) -> str:
    """A filter for one kind or family, one node, one pod, or any mix of them."""
    start = f"{PREFIX}.{of or '*'}.*" if of is None or isinstance(of, Family) else stem(of)
    return ".".join([start, *("*" if part is None else escape(part) for part in (node, namespace, name))])


def own_subject(kind: type[Event], writer: str) -> str:
    return pattern(kind, node="", namespace="", name=writer)


def desired_subject(node: str) -> str:
    return DESIRED_SUBJECTS.replace("*", escape(node))


def is_in(family: Family, subject: str) -> bool:
    return subject.startswith(f"{PREFIX}.{family}.")


def matches(wanted: str, subject: str) -> bool:
    """Whether the subject passes the filter `wanted`, as it would in NATS. Only for patterns from this module."""
    return _expression(wanted).fullmatch(subject) is not None


def escape(name: str) -> str:
    """Percent-encodes all but letters, digits and `-`: `a.b` becomes `a%2Eb`."""
    return _UNSAFE.sub(lambda match: "".join(f"%{byte:02X}" for byte in _bytes(match[0])), name) or "_"


def _bytes(text: str) -> bytes:
    """Encodes a name. One from the command line need not be valid UTF-8."""
    return text.encode(errors="surrogatepass")


@lru_cache(maxsize=256)
def _expression(wanted: str) -> re.Pattern[str]:
    return re.compile(re.escape(wanted).replace(r"\*", "[^.]+"))


@cache
def stem(kind: type[Event]) -> str:
    """The first four tokens of a kind's subjects: `moorage.v1.<family>.<kind>`."""
    return f"{PREFIX}.{kind.family}.{re.sub(r'(?<=[a-z])(?=[A-Z])', '-', kind.__name__).lower()}"
