"""What a check comes to."""

from enum import StrEnum

import msgspec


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


def ok(check: str, found: str) -> Finding:
    return Finding(Verdict.OK, check, found)


def warning(check: str, found: str, fix: str) -> Finding:
    return Finding(Verdict.WARNING, check, found, fix)


def failure(check: str, found: str, fix: str) -> Finding:
    return Finding(Verdict.FAILURE, check, found, fix)
