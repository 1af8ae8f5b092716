"""Finds the faults in a decoded configuration file, and words each with its key and the nearest valid spelling.

msgspec judges the values, by the structs in `document`. The JSON Schema supplies the valid keys and the wording.
"""

import difflib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from moorage._compat import keep_old_names
from moorage.model.values import printable, quote, shorten
from moorage.planner.configuration.document import Configuration
from moorage.planner.configuration.schema import Schema, schema

keep_old_names(__name__)

_TYPE_NAMES = {"object": "a mapping", "array": "a list", "string": "text", "boolean": "true or false"}
_TYPE_NAMES["integer"] = "a whole number"


def faults_in(document: Any) -> list[str]:
    """All faults of a decoded file. Each setting is converted alone, since msgspec stops at the first fault."""
    return list(dict.fromkeys(filter(None, map(_fault_in, _single_settings(document)))))


def _single_settings(value: Any) -> Iterator[Any]:
    """Splits `{a: {b: 1, c: 2}}` into `{a: {b: 1}}` and `{a: {c: 2}}`."""
    if isinstance(value, dict) and value:
        yield from ({key: part} for key, item in value.items() for part in _single_settings(item))
    else:
        yield value


def _fault_in(setting: Any) -> str:
    """The fault in a document that has one setting, or nothing."""
    try:
        msgspec.convert(setting, Configuration)
        error = ""
    except msgspec.ValidationError as refusal:
        error = str(refusal)
    path, value, rule = "", setting, schema()
    while value and isinstance(value, dict) and rule.get("type") == "object":
        [(key, value)] = value.items()
        path, parent = path_of(key, path), rule
        if not (rule := parent.get("properties", {}).get(key) or parent["additionalProperties"]):
            return unknown_key(path, key, parent)
        if "propertyNames" in parent and " - at `key` in " in error:
            return wrong_key(path, parent["propertyNames"])
    if value is None:  # a key with nothing after it counts as left out
        return ""
    for index, key in re.findall(r"\[([0-9]+)\](?:\.(\w+))?", error.rpartition(" - at `")[2]):
        path, value, rule = f"{path}[{index}]", value[int(index)], rule["items"]
        if key:
            path, value, rule = path_of(key, path), value[key], rule["properties"][key]
    if lacking := re.match(r"Object missing required field `(\w+)`", error):
        return f"{path} lacks the key {lacking[1]}"
    if error.startswith("Object contains unknown field"):
        key = next(key for key in value if key not in rule["properties"])
        return unknown_key(path_of(key, path), key, rule)
    # Only the schema knows which plugins cannot be switched off, or have no score.
    return wrong_value(path, value, rule) if error or value != rule.get("const", value) else ""


def path_of(key: object, parent: str) -> str:
    return f"{parent}{'.' if parent else ''}{shorten(printable(str(key)), 100)}"


def unknown_key(path: str, key: object, parent: Schema) -> str:
    names = [name for name in parent.get("properties", ()) if not name.startswith("$")]
    return f"{path} is not a known key{_guess(key, names) or ' (known: ' + ', '.join(names) + ')'}"


def wrong_key(path: str, rule: Schema) -> str:
    return f"the key {path} must be {_expected({'type': 'string', **rule})}"


def wrong_value(path: str, value: Any, rule: Schema) -> str:
    return (
        f"{path or 'the file'} is {_shown(value)}, but must be {_expected(rule)}{_guess(value, rule.get('enum', ()))}"
    )


def _expected(rule: Schema) -> str:
    if "enum" in rule:
        return f"one of {', '.join(rule['enum'])}"
    if "title" in rule and rule["type"] != "object":
        return str(rule["title"])
    if "minimum" in rule:
        return f"a whole number from {rule['minimum']} to {rule['maximum']}"
    if "properties" in rule:
        return f"a mapping, with keys out of {', '.join(key for key in rule['properties'] if key[0] != '$')}"
    return _TYPE_NAMES[rule["type"]] + (" of at least one" if rule.get("minItems") else "")


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list):
        return "a list" if value else "empty"
    return "empty" if value is None else str(value).lower() if isinstance(value, bool) else quote(value)


def _guess(written: Any, names: Iterable[str]) -> str:
    by_lower = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(written.lower()[:100], by_lower, 1) if isinstance(written, str) else []
    return f" (did you mean {by_lower[nearest[0]]}?)" if nearest else ""
