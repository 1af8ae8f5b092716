"""Reads YAML and JSON files, for manifests and the configuration alike.

Values come out as kubectl would send them: every key is text, and so is a date. A byte that is not valid in the file's
encoding becomes U+FFFD. Names are ASCII, so that affects only comments and free text.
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
"""How deep the lines of mappings are recorded: far enough for the items of a List."""
_TAG = "tag:yaml.org,2002:"
_WORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((True, "true yes on"), (False, "false no off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]{1,16}|0o[0-7]{1,22}|(?P<octal>0[0-7]{1,22})|0|[1-9][0-9_]{0,30})")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]{1,30}(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]{1,2})?")
_SPACE = re.compile(r"\s*")
_USUAL_CAUSES = {
    r"^ *\t+[\w-]": "it is indented with a tab; use spaces",
    r"^\s*```": "it is a Markdown fence; remove it",
    r"^\s*//": "a comment starts with #, not //",
    r"^ *\xa0|:\xa0": "it has a no-break space, as text from a web page does; use a plain one",
}


class DocumentError(Exception):
    """A file cannot be read as YAML or JSON. The message starts with the line number."""

    def __init__(self, line: int, fault: str) -> None:
        super().__init__(f"line {line} {fault}")
        self.line = line


class Document(NamedTuple):
    """One YAML document or top-level JSON value, with the line on which it starts."""

    value: Any
    line: int
    lines: dict[int, int]
    """The line on which each outer mapping starts, by the `id` of its dict. Empty for JSON."""


def read_documents(content: bytes) -> list[Document]:
    """Parses the bytes of a file into its documents, leaving out empty ones. Raises `DocumentError`."""
    text = content.decode(json.detect_encoding(content), "replace")
    # Joining files leaves byte order marks and DOS's end-of-file character behind.
    text = re.sub("\r\n?", "\n", text).replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")
    try:
        found = list(_json_documents(text))
    except DocumentError as as_json:
        try:
            found = _yaml_documents(text)
        except DocumentError as as_yaml:
            raise as_json if as_json.line > as_yaml.line else as_yaml from None
    for document in found:
        _check_depth(document)
    return [document for document in found if document.value is not None]


def without_nulls(value: Any) -> Any:
    """A deep copy of a value, without the mapping keys whose value is null."""
    if isinstance(value, list):
        return [without_nulls(item) for item in value]
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return value


def _json_documents(text: str) -> Iterator[Document]:
    """Parses JSON values that follow one another, as `jq` prints them. YAML has no such form."""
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
    """Refuses nesting that the YAML loader does not see: in JSON, or built up through aliases."""
    level = [document.value]
    for _ in range(DEEPEST):
        inner = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
        if not level:
            return
    raise DocumentError(document.line, f"starts a document that {_TOO_DEEP}")


def _yaml_documents(text: str) -> list[Document]:
    try:
        return list(yaml.load_all(text, _Loader))
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise DocumentError(line, f"is not valid YAML: it holds the character {quote(chr(error.character))}") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text.rstrip("\n").split("\n")) from None


def _syntax_error(error: Any, lines: list[str]) -> DocumentError:
    """Rewords libyaml's error, naming the usual cause if the line shows one."""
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


class _Loader(yaml.composer.Composer, yaml.CBaseLoader):  # type: ignore[misc]
    """Loads a `Document` as kubectl would, and refuses duplicate keys, deep nesting and aliases that expand too far.

    libyaml parses. The composer is PyYAML's Python one, since that in C cannot be stopped at a limit.
    """

    DEFAULT_SCALAR_TAG = "?"
    """The tag of a scalar that was written without one, so that `5` differs from `!!str 5`."""

    def __init__(self, text: str) -> None:
        yaml.CBaseLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)
        self._depth = self._aliased = 0
        self._lines: dict[int, int] = {}
        self._anchor_sizes: dict[Any, int] = {}
        """How many characters each anchored node stands for, with its own aliases expanded."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, aliased_before = self.peek_event(), self._aliased
        if isinstance(event, yaml.AliasEvent):
            self._count_alias(event)
            return super().compose_node(parent, index)
        if event.tag == "!":
            event.tag = f"{_TAG}str"
        if event.tag and not event.tag.startswith(_TAG):
            raise _fault(event, f"has the tag {quote(event.tag)}, which Kubernetes does not know")
        if self._depth > DEEPEST:
            raise _fault(event, _TOO_DEEP)
        self.anchors.pop(event.anchor, None)  # YAML lets a name be used again; PyYAML would refuse
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(node, yaml.ScalarNode):
            node.built, node.value = self.construct_object(node), None  # its children take several times the memory
            self.constructed_objects.clear()
        if event.anchor:
            self._anchor_sizes[node] = node.end_mark.index - node.start_mark.index + self._aliased - aliased_before
        return node

    def _count_alias(self, event: Any) -> None:
        if (size := self._anchor_sizes.get(self.anchors.get(event.anchor))) is None:
            raise _fault(event, f"has the alias {quote(event.anchor)}, but no such anchor ends above")
        self._aliased += size
        if self._aliased > ALIASED_CHARACTERS:
            raise _fault(event, f"takes what aliases stand for past {ALIASED_CHARACTERS >> 20} MiB")

    def construct_document(self, node: Any) -> Document:
        lines, self._lines = self._lines, {}
        return Document(self.construct_object(node), node.start_mark.line + 1, lines)

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return self.construct_scalar(node)
        return node.built if node.value is None else super().construct_object(node)

    def construct_scalar(self, node: Any) -> Any:
        is_text = node.tag == f"{_TAG}str" or (node.style and node.tag == self.DEFAULT_SCALAR_TAG)
        return node.value if is_text else _scalar(node.value)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _fault(key, "has a key that is not text; is it a template that is not filled in?")
            value = self.construct_object(item)
            if key.value == "<<":
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise _fault(key, "merges something that is not a mapping")
                    merged = other | merged
            elif own.setdefault(key.value, value) != value:  # PyYAML would silently keep the last
                hint = "; is a --- missing above it?" if key.start_mark.column == 0 and "kind" in own else ""
                raise _fault(key, f"gives {quote(key.value)} a second value{hint}")
        mapping = merged | own if merged else own
        if self._depth <= _LOCATED_DEPTH:
            self._lines[id(mapping)] = node.start_mark.line + 1
        return mapping


def _fault(node_or_event: Any, fault: str) -> DocumentError:
    return DocumentError(node_or_event.start_mark.line + 1, fault)


def _scalar(text: str) -> Any:
    """The value of an unquoted YAML scalar by kubectl's rules, which know no dates and no base-60 numbers."""
    if text in _WORDS:
        return _WORDS[text]
    if number := _INTEGER.fullmatch(text):
        return int(text.replace("_", ""), 8 if number["octal"] else 0)
    return _number(text) if _FLOAT.fullmatch(text) else text


def _number(text: str) -> float:
    """Parses a float. A whole one becomes an int, since kubectl sends 2.0 as 2."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**63 else value
