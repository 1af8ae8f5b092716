"""Matches names against users' regular expressions with RE2, which is Go's syntax and takes linear time."""

from collections.abc import Collection

import re2

from moorage.model.values import quote, shorten

LARGEST_PROGRAM = 1_000
"""The most instructions that a pattern may compile to. They bound the work for each character of a name."""
_AT_ONCE = 256
_MEMORY = 64 * 2**20


class PatternMatches:
    """The names that each pattern matches. An update looks only at the patterns and names that are new."""

    def __init__(self) -> None:
        self.names: dict[str, set[str]] = {}
        self.problems: dict[str, str] = {}
        """By pattern, why it cannot be used."""
        self._all: set[str] = set()

    def update(self, patterns: Collection[str], names: set[str]) -> None:
        self.problems = {each: why for each, why in self.problems.items() if each in patterns}
        self.names = {each: found & names for each, found in self.names.items() if each in patterns}
        self._match(list(self.names), names - self._all)
        new = sorted(set(patterns) - self.names.keys() - self.problems.keys())
        self.problems |= {each: why for each in new if (why := _problem(each))}
        self._match([each for each in new if each not in self.problems], names)
        self._all = names

    def _match(self, patterns: list[str], names: set[str]) -> None:
        for pattern in patterns:
            self.names.setdefault(pattern, set())
        for start in range(0, len(patterns) if names else 0, _AT_ONCE):
            some, together = patterns[start : start + _AT_ONCE], re2.Set.SearchSet(_options())
            for pattern in some:
                together.Add(pattern)
            together.Compile()
            for name in names:
                for index in together.Match(name) or ():
                    self.names[some[index]].add(name)


def _problem(pattern: str) -> str:
    too_large = f"its pattern {quote(pattern)} is too complex; use labelMatch, or several shorter patterns"
    try:
        return too_large * (len(pattern) > LARGEST_PROGRAM or _program_size(pattern) > LARGEST_PROGRAM)
    except re2.error as error:
        why = shorten(error.args[0].decode(errors="replace"), 120)
        return f"its pattern {quote(pattern)} is not a regular expression: {why}"


def _program_size(pattern: str) -> int:
    return int(re2.compile(pattern, _options(memory=2**20)).programsize)


def _options(memory: int = _MEMORY) -> object:
    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, memory
    return options
