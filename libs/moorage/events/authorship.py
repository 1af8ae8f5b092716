"""Checks that a message's writer and kind agree with its subject.

NATS's permissions see only the subject, so a message that disagrees with it must not count.
"""

from functools import lru_cache

from moorage.events.base import ALLOCATOR, BINDER, ENFORCER, PLANNER, REGISTRAR, SHADOW, WATCHER, Event, Family
from moorage.events.nodes import DesiredStateSet
from moorage.events.subjects import PREFIX, desired_subject, escape, is_in, stem, subject_of

_ROLES = {
    Family.FACT: (WATCHER,),
    Family.DECISION: (PLANNER,),
    Family.OUTCOME: (BINDER, ALLOCATOR),
    Family.REPORT: (ENFORCER, SHADOW),
    Family.DESIRED: (REGISTRAR,),
}
_CONFINED_BY_KIND = (Family.FACT, Family.DECISION, Family.OUTCOME)
"""The families whose subjects are checked only up to the kind.

No permission looks further into them, and they are nearly all of the log.
"""


def may_write(writer: str, subject: str) -> bool:
    """Whether this writer may publish under the subject.

    Without the check, anyone who may publish anything could void a leader's messages, by claiming a higher epoch in the
    leader's name.
    """
    if subject.startswith(_families_of(writer)):
        return True
    if any(is_in(family, subject) for family in _ROLES):
        return False
    if is_in(Family.CONTROL, subject) or is_in(Family.CHECKPOINT, subject):
        return subject.endswith(f".{escape(writer)}")
    return subject.startswith(f"{PREFIX}.")  # a family that a later version added


def belongs_under(subject: str, event: Event, writer: str) -> bool:
    if event.family in _CONFINED_BY_KIND:
        return subject.rsplit(".", 3)[0] == stem(type(event))
    if isinstance(event, DesiredStateSet):
        return subject == desired_subject(event.desired.node)
    return subject == subject_of(event, writer)


@lru_cache(maxsize=256)
def _families_of(writer: str) -> tuple[str, ...]:
    role = writer.partition("-")[0]
    return tuple(f"{PREFIX}.{family}." for family, roles in _ROLES.items() if role in roles)
