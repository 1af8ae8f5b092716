"""Parses durations, such as `15s`, from flags and the configuration file."""

import math
import re

from moorage.model.values import InvalidValueError, quote

DURATION = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|m|h|d)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_seconds(text: str) -> float:
    match = re.fullmatch(DURATION, text)
    if match is None or not float(match[1]):
        raise InvalidValueError(f"{quote(text)} is not a duration above zero, such as 500ms, 15s, 10m, 12h or 14d")
    return float(match[1]) * _SECONDS[match[2]]


def parse_milliseconds(text: str) -> int:
    return math.ceil(parse_seconds(text) * 1000)
