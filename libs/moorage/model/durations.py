"""Parses durations, such as `15s`, from flags, the configuration file and annotations."""

import math
import re

from moorage.model.values import InvalidValueError, quote

DURATION = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|m|h|d)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_GO_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h)")


def parse_seconds(text: str) -> float:
    match = re.fullmatch(DURATION, text)
    if match is None or not float(match[1]):
        raise InvalidValueError(f"{quote(text)} is not a duration above zero, such as 500ms, 15s, 10m, 12h or 14d")
    return float(match[1]) * _SECONDS[match[2]]


def parse_milliseconds(text: str) -> int:
    return math.ceil(parse_seconds(text) * 1000)


def parse_go_milliseconds(text: str) -> int | None:
    """Parses a duration as Go writes it, such as `1h30m` or `0`. None if the text is not one."""
    if text != "0" and _GO_PART.sub("", text):
        return None
    return sum(round(float(number) * _SECONDS[unit] * 1000) for number, unit in _GO_PART.findall(text))
