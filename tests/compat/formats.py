"""Lists what Moorage writes to the log, to checkpoints and to its schema, as lines that must never go."""

import enum
import json
import typing

import msgspec

from tests.compat.names import fields_of, released_names, resolve

_TOPICS = "claim", "volume_claim", "volume", "storage_class", "node", "gang"


def format_lines():
    subjects, verdicts = resolve("moorage.events.subjects"), resolve("moorage.scheduling.verdicts")
    for kind in resolve("moorage.events.records", "KINDS"):
        yield f"event {kind.__struct_config__.tag} {subjects.stem(kind)}"
    deleted = resolve("moorage.events.facts", "NodeDeleted")("a.b")
    yield f"subject of a node's event {subjects.subject_of(deleted, 'watcher')}"
    ticked = resolve("moorage.events.control", "ClockTicked")()
    yield f"subject of a writer's event {subjects.subject_of(ticked, 'planner')}"
    yield f"subject of a node's desired state {subjects.desired_subject('a.b')}"
    yield f"subject filter of the log {subjects.LOG_SUBJECTS}"
    for kind in typing.get_args(resolve("moorage.scheduling.state", "Item")):
        yield f"checkpoint item {kind.__struct_config__.tag_field}={kind.__struct_config__.tag}"
    yield from (f"topic {name} {getattr(verdicts, name)}" for name in ("DEVICES", "STORAGE", "CLASSES"))
    yield from (f"topic {name}_topic {getattr(verdicts, f'{name}_topic')('KEY')}" for name in _TOPICS)
    yield from (f"plugin {kind.name} weight {kind.weight}" for kind in resolve("moorage.scheduling.plugins", "PLUGINS"))
    yield from _schema_lines(resolve("moorage.planner.configuration.schema", "schema")())
    for name in released_names():
        if name.kind == "class":
            yield from _class_lines(str(name).removeprefix("moorage."), resolve(name.module, name.name))


def _schema_lines(schema, path=""):
    yield from (f"setting {path} may be {each}" for each in schema.get("enum", ()))
    if "items" in schema:
        yield from _schema_lines(schema["items"], f"{path}[]")
    for key, part in schema.get("properties", {}).items():
        below = f"{path}.{key}".removeprefix(".")
        yield f"setting {below}"
        if "default" in part and "properties" not in part:
            yield f"setting {below} = {json.dumps(part['default'])}"
        yield from _schema_lines(part, below)


def _class_lines(name, kind):
    if issubclass(kind, enum.Enum):
        yield from (f"enum {name}.{member} = {each.value!r}" for member, each in kind.__members__.items())
    elif issubclass(kind, msgspec.Struct):
        config, defaults = kind.__struct_config__, fields_of(kind)
        tag = f" tagged {config.tag_field}={config.tag}" if config.tag else ""
        yield f"struct {name}{' as an array' * config.array_like}{tag}"
        for field, encoded in zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True):
            yield f"field {name}.{field} as {encoded}"
            if defaults[field] != "required":
                yield f"default {name}.{field} {defaults[field]}"
