"""Turns another scheduler's configuration into Moorage's, and lists what has no counterpart."""

from typing import Any

import msgspec

from moorage.kube.documents import DocumentError, read_documents, without_nulls
from moorage.planner.configuration._importing import kube_scheduler, volcano
from moorage.planner.configuration._importing.result import Imported
from moorage.planner.configuration.errors import ConfigError
from moorage.planner.configuration.parsing import parse


def import_configuration(content: bytes) -> Imported:
    """Reads a KubeSchedulerConfiguration or Volcano's configuration, by itself or in a ConfigMap."""
    found = [each for document in _documents(content) for each in _configurations_in(document)]
    if len(found) != 1:
        kinds = "KubeSchedulerConfiguration or configuration of Volcano's scheduler"
        raise ConfigError(f"it holds {'more than one' if found else 'no'} {kinds}")
    [document] = found
    imported = kube_scheduler.carry_over(document) if "kind" in document else volcano.carry_over(document)
    try:
        parse(msgspec.json.encode(imported.config))
    except ConfigError as error:
        raise ConfigError(f"it cannot be carried over, since in Moorage's configuration {error}") from None
    return imported


def _documents(content: bytes) -> list[Any]:
    try:
        return [without_nulls(each.value) for each in read_documents(content)]
    except DocumentError as error:
        raise ConfigError(str(error)) from None


def _configurations_in(document: Any) -> list[dict[str, Any]]:
    match document:
        case {"kind": "ConfigMap", "data": dict(data)}:
            texts = (text for text in map(str, data.values()) if kube_scheduler.KIND in text or "tiers" in text)
            return [each for text in texts for inner in _documents(text.encode()) for each in _configurations_in(inner)]
        case {"kind": kind}:
            return [document] * (kind == kube_scheduler.KIND)
        case {"tiers": _} | {"actions": _}:
            return [document]
    return []
