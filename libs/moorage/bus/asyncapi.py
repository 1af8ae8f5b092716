"""Describes both streams as an AsyncAPI document, from the structs. `make schema` writes it to docs/asyncapi.json."""

import ast
import inspect
import json
import sys
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any, get_origin

import msgspec

from moorage.bus import desired, log
from moorage.events.base import Event, Family
from moorage.events.records import KINDS
from moorage.events.subjects import DESIRED_SUBJECTS, pattern

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/{name}"
_ABOUT = (
    f"The JetStream stream {log.STREAM} orders all that Moorage's planner reads and decides, and {desired.STREAM} keeps"
    " what each node should enforce. Fields at their default are left out. Fields and kinds are only ever added, so"
    " skip what you do not know. CPU is in millicores, and other resources are in bytes or units."
)
_ESCAPED = "All but letters, digits and `-` is percent-encoded, and `_` stands for none."
_PARAMETERS = {
    "node": f"The node that the event concerns. {_ESCAPED}",
    "namespace": f"The object's namespace. {_ESCAPED}",
    "name": f"The object's name, or the writer's if the event concerns nothing else. {_ESCAPED}",
}
_ENVELOPE = {
    "log": ("string", "The message is void unless this is the id in the stream's description."),
    "writer": ("string", "The service that wrote it."),
    "epoch": ("integer", "The message is void if its writer has used a higher one. Zero if the writer has no leader."),
    "number": ("integer", "Counts from 1 within an epoch. Drop a repeat; a gap means that something was lost."),
    "affects_ledger": ("boolean", "A reader that skips it no longer knows who holds what."),
}


def document() -> Json:
    references, schemas = msgspec.json.schema_components(KINDS, ref_template=_SCHEMAS)
    _describe_fields(schemas)
    envelope = {name: {"type": kind, "description": text} for name, (kind, text) in _ENVELOPE.items()}
    schemas["Envelope"] = {"type": "object", "properties": envelope, "required": [*envelope, "event"]}
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Moorage's events", "version": "v1", "description": _ABOUT},
        "defaultContentType": "application/json",
        "servers": {"bus": {"host": "{host}", "protocol": "nats", "variables": {"host": {"default": "nats:4222"}}}},
        "channels": {kind.__name__: _channel(kind) for kind in KINDS},
        "operations": {
            f"publish{kind.__name__}": {"action": "send", "channel": {"$ref": f"#/channels/{kind.__name__}"}}
            for kind in KINDS
        },
        "components": {
            "parameters": {name: {"description": text} for name, text in _PARAMETERS.items()},
            "messages": {kind.__name__: _message(kind, ref) for kind, ref in zip(KINDS, references, strict=True)},
            "schemas": dict(sorted(schemas.items())),
        },
    }


def _channel(kind: type[Event]) -> Json:
    wildcards = DESIRED_SUBJECTS if kind.family is Family.DESIRED else pattern(kind)
    names = list(_PARAMETERS)[: wildcards.count("*")]
    return {
        "address": wildcards.replace("*", "{{{}}}").format(*names),
        "parameters": {name: {"$ref": f"#/components/parameters/{name}"} for name in names},
        "messages": {kind.__name__: {"$ref": f"#/components/messages/{kind.__name__}"}},
    }


def _message(kind: type[Event], event: Json) -> Json:
    payload = [{"$ref": _SCHEMAS.format(name="Envelope")}, {"type": "object", "properties": {"event": event}}]
    return {"name": kind.__name__, "tags": [{"name": kind.family.value}], "payload": {"allOf": payload}}


def _describe_fields(schemas: Json) -> None:
    """Adds the fields' docstrings to the schemas. They are only in the source, where msgspec does not look."""
    seen: set[type] = set()
    for kind in KINDS:
        for struct in _structs(msgspec.inspect.type_info(kind), seen):
            properties = schemas.get(struct.__name__, {}).get("properties", {})
            for base in reversed(struct.__mro__):
                for name, text in _field_docs(base.__module__).get(base.__name__, {}).items():
                    properties.get(name, {})["description"] = text


def _structs(info: object, seen: set[type]) -> Iterator[type]:
    if isinstance(info, msgspec.inspect.StructType):
        if info.cls in seen:
            return
        seen.add(info.cls)
        yield get_origin(info.cls) or info.cls
    if isinstance(info, msgspec.inspect.Type | msgspec.inspect.Field):
        info = msgspec.structs.astuple(info)
    for part in info if isinstance(info, tuple) else ():
        yield from _structs(part, seen)


@cache
def _field_docs(module: str) -> dict[str, dict[str, str]]:
    docs: dict[str, dict[str, str]] = {}
    statements = ast.parse(inspect.getsource(sys.modules[module])).body if module.startswith("moorage.") else []
    for definition in (each for each in statements if isinstance(each, ast.ClassDef)):
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    docs.setdefault(definition.name, {})[name] = inspect.cleandoc(text)
    return docs


def render() -> str:
    """The document as text, with one line for each channel, message and schema, so that diffs stay small."""
    return _lines(document(), 0) + "\n"


def _lines(value: object, depth: int, flat_at: int = 2) -> str:
    if not isinstance(value, dict) or depth == flat_at:
        return json.dumps(value)
    indent = "  " * depth
    members = (f'{indent}  "{k}": {_lines(v, depth + 1, flat_at + (k == "components"))}' for k, v in value.items())
    return "{\n" + ",\n".join(members) + f"\n{indent}}}"


if __name__ == "__main__":
    print(render(), end="")
