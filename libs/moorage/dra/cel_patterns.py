"""CEL's regular expression functions, run by the library's RE2 and charged to a budget before they run.

RE2 takes linear time, but linear in the compiled pattern, which for `\\pL{1000}` is huge. A pattern can be computed, so
this cost is known only at run time.
"""

import math
import re
from collections.abc import Callable

from moorage.dra.cel_functions import Function
from moorage.model.values import InvalidValueError

BUDGET = 20_000_000

_CALL = 10_000
_COMPILING = 100
"""Compiling an RE2 instruction takes as long as running it over this many characters."""
_UNICODE_CLASS = 1500
_MOST_REPEATS = 1000
_REPEAT = re.compile(r"\{(?:[0-9]*,)?([0-9]{1,4}),?\}")

Evaluate = Callable[[str, dict[str, str]], object]


class Patterns:
    """The regular expression functions for one evaluation of a selector, which share one budget."""

    def __init__(self, evaluate: Evaluate) -> None:
        self._evaluate = evaluate
        self._cost = 0

    def functions(self) -> list[Function]:
        return [
            Function("@matches STRING STRING", self._matches),
            Function("STRING.find STRING", lambda text, pattern: "".join(self._find_all(text, pattern, 1))),
            Function("STRING.findAll STRING", self._find_all),
            Function("STRING.findAll STRING INT", self._find_all),
        ]

    def _matches(self, text: str, pattern: str) -> object:
        self._charge(pattern, len(text))
        return self._evaluate("text.matches(pattern)", {"text": text, "pattern": pattern})

    def _find_all(self, text: str, pattern: str, limit: int = -1) -> list[str]:
        """Kubernetes' `findAll`.

        The library's own `extractAll` gives groups and drops empty matches, so this marks the matches by a replacement
        and splits at the marks.
        """
        self._charge(pattern, len(text) * (1 + len(text) // 64))  # each match may read to the end
        used = set(text)
        mark = next(mark for mark in map(chr, range(0xE000, 0x110000)) if mark not in used)
        data = {"text": text, "pattern": pattern, "marked": f"{mark}\\0{mark}"}
        found = str(self._evaluate("regex.replace(text, pattern, marked)", data)).split(mark)[1::2]
        return found if limit < 0 else found[:limit]

    def _charge(self, pattern: str, characters: int) -> None:
        self._cost += _CALL + _instructions(pattern) * (_COMPILING + characters)
        if self._cost > BUDGET:
            raise InvalidValueError("its regular expressions take too long")


def _instructions(pattern: str) -> int:
    """An upper bound on the pattern's RE2 instructions.

    A counted repeat copies at most all of the pattern, and only groups let repeats nest.
    """
    counts = [max(int(count), 1) for count in _REPEAT.findall(pattern)]
    copies = math.prod(counts) if "(" in pattern else max(counts, default=1)
    return (len(pattern) + pattern.lower().count("\\p") * _UNICODE_CLASS) * min(copies, _MOST_REPEATS)
