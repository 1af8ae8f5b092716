"""Builds the configuration file's JSON Schema from its structs and the plugins. Run as a module, it prints it."""

import json
from functools import cache
from typing import Any

import msgspec

from moorage.planner.configuration.document import HEAVIEST, Configuration
from moorage.scheduling import plugins
from moorage.scheduling._framework.plugin import Plugin

Schema = dict[str, Any]


def schema() -> Schema:
    """The JSON Schema, with every registered plugin. References are inlined, so each part can be read alone."""
    return _schema(plugins.PLUGINS)  # type: ignore[arg-type]  # a class is hashable, whatever mypy says


@cache
def _schema(kinds: tuple[type[Plugin], ...]) -> Schema:
    _, components = msgspec.json.schema_components([Configuration], ref_template="{name}")
    whole: Schema = _inlined(json.loads(msgspec.json.encode(components["Configuration"])), components)
    whole["properties"]["plugins"] |= _closed({kind.name: _plugin(kind) for kind in kinds})
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **whole}


def schema_text() -> str:
    return json.dumps(schema(), indent=2) + "\n"


def _inlined(part: Any, components: dict[str, Schema]) -> Any:
    if not isinstance(part, dict):
        return part
    merged = components.get(part.get("$ref", ""), {}) | part
    return {key: _inlined(value, components) for key, value in merged.items() if key not in ("$ref", "required")}


def _plugin(kind: type[Plugin]) -> Schema:
    """The schema of one plugin's settings. Each `title` completes an error's "but must be ..."."""
    enabled: Schema = {"type": "boolean", "default": True}
    weight: Schema = {"type": "integer", "minimum": 0, "maximum": HEAVIEST, "default": kind.weight}
    if kind.has_hard_rule():
        instead = "; weight: 0 switches off its score" if kind.weight else ""
        enabled |= {"const": True, "title": f"true, since {kind.name} evaluates a hard rule{instead}"}
    if not kind.weight:
        weight |= {"const": 0, "title": f"0, since {kind.name} has no score"}
    return _closed({"enabled": enabled, "weight": weight})


def _closed(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


if __name__ == "__main__":
    print(schema_text(), end="")
