"""Checks a decoded file against the schema, and words each fault with its path and the nearest valid name.

It knows only the keywords that `schema` uses.
"""

import difflib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from moorage.model.values import printable, quote, shorten
from moorage.planner.configuration.schema import Schema

_TYPES: dict[str, tuple[type, str]] = {
    "object": (dict, "a mapping"),
    "array": (list, "a list"),
    "string": (str, "text"),
    "integer": (int, "a whole number"),
    "boolean": (bool, "true or false"),
}


def faults(value: Any, schema: Schema, path: str = "") -> Iterator[str]:
    if not _fits(value, schema):
        guess = _guess(value, schema.get("enum", ()))
        yield f"{path or 'the file'} is {_shown(value)}, but must be {_expected(schema)}{guess}"
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from faults(item, schema["items"], f"{path}[{index}]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _entry_faults(key, item, schema, path)


def _entry_faults(key: Any, item: Any, schema: Schema, parent: str) -> Iterator[str]:
    known = schema.get("properties", {})
    path = f"{parent}{'.' if parent else ''}{shorten(printable(str(key)), 100)}"
    inner = known.get(key) or schema["additionalProperties"]
    if not inner:
        names = [name for name in known if not name.startswith("$")]
        yield f"{path} is not a known key{_guess(key, names) or ' (known: ' + ', '.join(names) + ')'}"
    elif not _fits(key, keys := {"type": "string", **schema.get("propertyNames", {})}):
        yield f"the key {path} must be {_expected(keys)}"
    elif item is not None:  # a key with nothing after it counts as left out
        yield from faults(item, inner, path)


def _fits(value: Any, schema: Schema) -> bool:
    if "enum" in schema:
        return value in schema["enum"]
    if type(value) is not _TYPES[schema["type"]][0] or value != schema.get("const", value):
        return False
    if isinstance(value, str):
        return "pattern" not in schema or re.fullmatch(schema["pattern"], value) is not None
    if isinstance(value, list):
        return bool(len(value) >= schema.get("minItems", 0))
    return "minimum" not in schema or bool(schema["minimum"] <= value <= schema["maximum"])


def _expected(schema: Schema) -> str:
    if "enum" in schema:
        return f"one of {', '.join(schema['enum'])}"
    if "title" in schema and schema["type"] != "object":
        return str(schema["title"])
    if "minimum" in schema:
        return f"a whole number from {schema['minimum']} to {schema['maximum']}"
    if "properties" in schema:
        return f"a mapping, with keys out of {', '.join(key for key in schema['properties'] if key[0] != '$')}"
    return _TYPES[schema["type"]][1] + (" of at least one" if schema.get("minItems") else "")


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
