"""Reads YAML and JSON as people save them, for manifests and the configuration alike.

Values are built from the parser's events, so that a file is refused as soon as it passes a limit. They come out as
kubectl would send them: every key is text, and so is a date.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from moorage.model.values import printable, quote, shorten

DEEPEST = 100
ALIASED_CHARACTERS = 4 * 2**20
"""How much text all the aliases of one file may stand for."""

_TOO_DEEP = f"is nested more than {DEEPEST} levels deep"
_LOCATED_DEPTH = 2
"""Deep enough for the items of a List."""
_TAG = "tag:yaml.org,2002:"
_WORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((True, "true yes on"), (False, "false no off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]{1,16}|0o[0-7]{1,22}|(?P<octal>0[0-7]{1,22})|0|[1-9][0-9_]{0,30})")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]{1,30}(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]{1,2})?")
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_SPACE = re.compile(r"\s*")
_USUAL_CAUSES = {
    r"^ *\t+[\w-]": "it is indented with a tab; use spaces",
    r"^\s*```": "it is a Markdown fence; remove it",
    r"^\s*//": "a comment starts with #, not //",
    r"^ *\xa0|:\xa0": "it has a no-break space, as text from a web page does; use a plain one",
}


class DocumentError(Exception):
    def __init__(self, line: int, fault: str) -> None:
        super().__init__(f"line {line} {fault}")
        self.line = line


class Document(NamedTuple):
    value: Any
    line: int
    lines: dict[int, int]
    """Where its outermost mappings start, by their `id`. JSON does not tell."""


def read_documents(content: bytes) -> list[Document]:
    """Without the empty ones."""
    text = _text_of(content)
    try:
        found = list(_json_documents(text))
    except DocumentError as as_json:
        try:
            found = list(_YamlReader(text).documents())
        except DocumentError as as_yaml:
            raise as_json if as_json.line > as_yaml.line else as_yaml from None
    for document in found:
        _check_depth(document)
    return [document for document in found if document.value is not None]


def without_nulls(value: Any) -> Any:
    """A copy in which a key with nothing after it is left out."""
    if isinstance(value, list):
        return [without_nulls(item) for item in value]
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return value


def _text_of(content: bytes) -> str:
    """Names are ASCII, so taking another code page for Windows' western one can garble only comments and the like."""
    encoding = json.detect_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8":
            line = content[: error.start].decode(encoding, "replace").count("\n") + 1
            raise DocumentError(line, f"is not {encoding.upper()[:6].rstrip('-')} text, as the rest is") from None
        text = content.decode("cp1252", "replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")  # what joining files leaves behind


def _json_documents(text: str) -> Iterator[Document]:
    """One after another, as `jq` prints them. Whatever is wrong within one, the YAML reader can say better."""
    decoder = json.JSONDecoder(object_pairs_hook=_json_object, parse_float=_number, parse_constant=str)
    start = end = 0
    line = 1
    while (following := _after_space(text, end)) < len(text):
        line += text.count("\n", start, following)
        start = following
        if text[start] not in "{[":
            raise DocumentError(line if end else 0, "is not valid JSON: expected an object")
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise DocumentError(error.lineno, f"is not valid JSON: {error.msg.removesuffix(' at')}") from None
        except (ValueError, RecursionError) as error:
            raise DocumentError(line, f"starts JSON that cannot be read: {shorten(str(error), 200)}") from None
        yield Document(value, line, {})


def _after_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    for key, value in pairs if len(found) < len(pairs) else ():
        if found[key] != value:
            raise ValueError(f"the key {quote(key)} has two values")
    return found


def _check_depth(document: Document) -> None:
    """For JSON, and for what aliases have stacked up."""
    level = [document.value]
    for _ in range(DEEPEST):
        inner = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
        if not level:
            return
    raise DocumentError(document.line, f"starts a document that {_TOO_DEEP}")


class _YamlReader:
    def __init__(self, text: str) -> None:
        if found := _FORBIDDEN.search(text):
            line = text.count("\n", 0, found.start()) + 1
            raise DocumentError(line, f"is not valid YAML: it holds the control character {quote(found[0])}")
        self._text = text
        self._events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._aliased = 0
        self._lines: dict[int, int] = {}
        self._last: Any = None

    def documents(self) -> Iterator[Document]:
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    self._anchors, self._lines, first = {}, {}, self._next()
                    yield Document(self._value(first, ()), _line_of(first), self._lines)
        except yaml.MarkedYAMLError as error:
            raise self._reworded(error) from None

    def _reworded(self, error: Any) -> DocumentError:
        lines = self._text.rstrip("\n").split("\n")
        at = min(error.problem_mark.line, len(lines) - 1)
        cause = error.problem
        if "nesting depth" in cause:  # libyaml reads ahead, and may meet its own limit first
            return DocumentError(at + 1, _TOO_DEEP)
        if error.context and error.context_mark and error.context_mark.line < at:
            cause += f", {error.context} from line {error.context_mark.line + 1}"
        for number in dict.fromkeys((at, max(at - 1, 0), 0)):  # the parser may notice only a line later
            if usual := next((why for sign, why in _USUAL_CAUSES.items() if re.search(sign, lines[number])), ""):
                return DocumentError(number + 1, f"is not valid YAML: {usual}")
        return DocumentError(at + 1, f"is not valid YAML: {shorten(printable(cause), 200)}")

    def _next(self) -> Any:
        self._last = next(self._events)
        return self._last

    def _value(self, event: Any, path: tuple[str, ...]) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        aliased_before = self._aliased
        if event.tag not in (None, "!") and not event.tag.startswith(_TAG):
            raise DocumentError(_line_of(event), f"has the tag {quote(event.tag)}, which Kubernetes does not know")
        if isinstance(event, yaml.ScalarEvent):
            is_text = event.tag in ("!", f"{_TAG}str") or (event.style and not event.tag)
            value = event.value if is_text else _scalar(event.value)
        elif len(path) >= DEEPEST:
            raise DocumentError(_line_of(event), _TOO_DEEP)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := self._next(), yaml.SequenceEndEvent):
                value.append(self._value(item, (*path, str(len(value)))))
        else:
            value = self._mapping(path)
            if len(path) <= _LOCATED_DEPTH:
                self._lines[id(value)] = _line_of(event)
        if event.anchor:
            written = self._last.end_mark.index - event.start_mark.index
            self._anchors[event.anchor] = value, written + self._aliased - aliased_before
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise DocumentError(_line_of(event), f"has the alias {quote(event.anchor)}, but no such anchor ends above")
        value, characters = self._anchors[event.anchor]
        self._aliased += characters
        if self._aliased > ALIASED_CHARACTERS:
            raise DocumentError(_line_of(event), f"takes what aliases stand for past {ALIASED_CHARACTERS >> 20} MiB")
        return value

    def _mapping(self, path: tuple[str, ...]) -> dict[str, Any]:
        """YAML would let the last of two values win without a word, as when a `---` is missing."""
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            key = self._key(event, path)
            value = self._value(self._next(), (*path, key))
            if key == "<<":
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise DocumentError(_line_of(event), "merges something that is not a mapping")
                    merged = other | merged
            elif own.setdefault(key, value) != value:
                hint = "; is a --- missing above it?" if not path and "kind" in own else ""
                raise DocumentError(_line_of(event), f"gives {quote('.'.join((*path, key)))} a second value{hint}")
        return merged | own if merged else own

    def _key(self, event: Any, path: tuple[str, ...]) -> str:
        if not isinstance(event, yaml.ScalarEvent | yaml.AliasEvent):
            raise DocumentError(_line_of(event), "has a key that is not text; is it a template that is not filled in?")
        if event.anchor:
            return str(self._value(event, path))
        return str(event.value)


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if number := _INTEGER.fullmatch(text):
        return int(text.replace("_", ""), 8 if number["octal"] else 0)
    return _number(text) if _FLOAT.fullmatch(text) else text


def _number(text: str) -> float:
    """kubectl sends 2.0 as 2."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**63 else value


def _line_of(event: Any) -> int:
    return int(event.start_mark.line) + 1
