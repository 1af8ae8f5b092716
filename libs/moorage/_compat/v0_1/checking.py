"""`faults`, which checked a value against any part of the configuration's JSON Schema."""

import re
from collections.abc import Iterator
from typing import Any

from moorage.planner.configuration.checking import path_of, unknown_key, wrong_key, wrong_value
from moorage.planner.configuration.schema import Schema

_TYPES = {"object": dict, "array": list, "string": str, "integer": int, "boolean": bool}


def faults(value: Any, schema: Schema, path: str = "") -> Iterator[str]:
    if not _fits(value, schema):
        yield wrong_value(path, value, schema)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from faults(item, schema["items"], f"{path}[{index}]")
    elif isinstance(value, dict):
        for key, item in value.items():
            if not (inner := schema.get("properties", {}).get(key) or schema["additionalProperties"]):
                yield unknown_key(path_of(key, path), key, schema)
            elif not _fits(key, keys := {"type": "string", **schema.get("propertyNames", {})}):
                yield wrong_key(path_of(key, path), keys)
            elif item is not None:
                yield from faults(item, inner, path_of(key, path))


def _fits(value: Any, schema: Schema) -> bool:
    if "enum" in schema:
        return value in schema["enum"]
    if type(value) is not _TYPES[schema["type"]] or value != schema.get("const", value):
        return False
    if isinstance(value, str):
        return "pattern" not in schema or re.fullmatch(schema["pattern"], value) is not None
    if isinstance(value, list):
        return bool(len(value) >= schema.get("minItems", 0))
    return "minimum" not in schema or bool(schema["minimum"] <= value <= schema["maximum"])
