"""From the bytes of a YAML or JSON file to a configuration that is known to be sound."""

import codecs
import json
from contextlib import suppress
from typing import Any

import msgspec
import yaml

from moorage.model.values import quote, shorten
from moorage.planner.configuration.checking import faults
from moorage.planner.configuration.document import Configuration
from moorage.planner.configuration.errors import ConfigError
from moorage.planner.configuration.schema import schema

_MOST_FAULTS_NAMED = 5


def parse(content: bytes) -> Configuration:
    try:
        utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        value = _decode(content.decode("utf-16" if utf16 else "utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError("it is not UTF-8 text") from None
    except RecursionError:
        raise ConfigError("it is nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        cause = shorten(", ".join(filter(None, (error.context, error.problem))), 200)
        raise ConfigError(f"line {error.problem_mark.line + 1} is not valid YAML: {cause}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # such as a date with no such day
        raise ConfigError(f"it is not valid YAML: {shorten(' '.join(str(error).split()), 200)}") from None
    value = {} if value is None else value
    if found := list(faults(value, schema())):
        more = len(found) - _MOST_FAULTS_NAMED
        raise ConfigError("; ".join(found[:_MOST_FAULTS_NAMED]) + (f"; and {more} more" if more > 0 else ""))
    return msgspec.convert(_without_nulls(value), Configuration)


def _decode(text: str) -> Any:
    """Both formats would let the last of two equal keys win without a word."""
    with suppress(json.JSONDecodeError):  # JSON may be indented with tabs, which YAML forbids
        return json.loads(text, object_pairs_hook=_json_object)
    _refuse_repeats(yaml.compose(text, yaml.SafeLoader), "", set())
    return yaml.safe_load(text)


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise ConfigError(f"the key {quote(key)} is given twice")
        found[key] = value
    return found


def _refuse_repeats(node: Any, path: str, visited: set[int]) -> None:
    if isinstance(node, yaml.MappingNode) and id(node) not in visited:
        visited.add(id(node))
        seen = set()
        for key, value in (pair for pair in node.value if isinstance(pair[0], yaml.ScalarNode)):
            if key.value in seen:
                line = key.start_mark.line + 1
                raise ConfigError(f"the key {quote(path + key.value)} is given a second time, in line {line}")
            seen.add(key.value)
            _refuse_repeats(value, f"{path}{key.value}.", visited)


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(item) for key, item in value.items() if item is not None}
