"""The results of the doctor's checks."""

from enum import StrEnum

import msgspec

_MOST_NAMED = 5


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    """Something will work less well, or could not be checked."""
    FAILURE = "failure"


class Finding(msgspec.Struct):
    verdict: Verdict
    check: str
    found: str
    fix: str = ""
    objects: list[str] = []
    """Every object concerned. `found` names only the first few."""


def ok(check: str, found: str) -> Finding:
    return Finding(Verdict.OK, check, found)


def warning(check: str, found: str, fix: str) -> Finding:
    return Finding(Verdict.WARNING, check, found, fix)


def failure(check: str, found: str, fix: str) -> Finding:
    return Finding(Verdict.FAILURE, check, found, fix)


def some(names: list[str]) -> str:
    """The first few names, and how many more there are."""
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
