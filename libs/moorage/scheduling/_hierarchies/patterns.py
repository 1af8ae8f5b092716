"""Matches names against users' regular expressions with RE2, which is Go's syntax and takes linear time."""

from collections.abc import Collection

import re2

from moorage.model.values import quote, shorten

LARGEST_PROGRAM = 1_000
"""The most instructions that a pattern may compile to. They bound the work for each character of a name."""
MOST_REPETITION = 4_000
"""How many more instructions than characters all patterns may have together. The surplus comes from repetitions such as
`.{1,40}`, which keep many instructions active at once, where plain text keeps one."""
_USUAL_SURPLUS = 32
"""What any one pattern may have free of charge, which is enough for a few dots."""
_AT_ONCE = 256
_MEMORY = 64 * 2**20


class PatternMatches:
    """The names that each pattern matches. An update looks only at the patterns and names that are new."""

    def __init__(self) -> None:
        self.names: dict[str, set[str]] = {}
        self.problems: dict[str, str] = {}
        """By pattern, why it cannot be used."""
        self._compiled: dict[str, int | str] = {}
        """By pattern, its surplus of instructions, or what is wrong with it."""
        self._all: set[str] = set()

    def update(self, patterns: Collection[str], names: set[str]) -> None:
        known = self._compiled
        self._compiled = {each: known[each] if each in known else _surplus(each) for each in patterns}
        self.problems = {each: why for each, why in self._compiled.items() if isinstance(why, str)}
        total = 0
        for surplus, pattern in sorted((n, each) for each, n in self._compiled.items() if isinstance(n, int)):
            if (total := total + surplus) > MOST_REPETITION:  # the simple ones are never at fault
                self.problems[pattern] = _too_complex(pattern)
        usable = self._compiled.keys() - self.problems.keys()
        self.names = {each: found & names for each, found in self.names.items() if each in usable}
        self._match(list(self.names), names - self._all)
        self._match(sorted(usable - self.names.keys()), names)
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


def _surplus(pattern: str) -> int | str:
    """How many more instructions than characters the pattern has, or else why it cannot be used."""
    if len(pattern) > LARGEST_PROGRAM:
        return _too_complex(pattern)
    try:
        size = int(re2.compile(pattern, _options(memory=2**20)).programsize)
    except re2.error as error:
        why = shorten(error.args[0].decode(errors="replace"), 120)
        return f"its pattern {quote(pattern)} is not a regular expression: {why}"
    return _too_complex(pattern) if size > LARGEST_PROGRAM else max(size - len(pattern) - _USUAL_SURPLUS, 0)


def _too_complex(pattern: str) -> str:
    return f"its pattern {quote(pattern)} is too complex; use labelMatch, or fewer counted repetitions"


def _options(memory: int = _MEMORY) -> object:
    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, memory
    return options
