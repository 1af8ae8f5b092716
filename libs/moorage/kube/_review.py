"""Finds the fields of Kubernetes' objects that are not among the reviewed ones, as a newer release may add."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from moorage.kube._reviewed_fields import ANY_KEY, REVIEWED, Fields
from moorage.kube.wire.meta import metadata_of
from moorage.kube.wire.nesting import decoder

_decode = decoder(dict[str, Any])


class Unreviewed(NamedTuple):
    field: str
    """The field's path, such as `spec.containers.ports.name`."""
    example: str
    """An object that has the field, as `name` or `namespace/name`."""


class FieldReview:
    """Reports each unreviewed field of one collection once.

    Every object of the cluster passes through here. So it is first given to a decoder that only refuses unknown
    fields and builds nothing, and is walked only if that fails.
    """

    def __init__(self, collection: str) -> None:
        self._fields = REVIEWED.get(collection)
        self._reported: set[str] = set()
        self._check = self._checker()

    def new_fields(self, objects: Iterable[Raw]) -> Iterator[Unreviewed]:
        for raw in objects if self._fields else ():
            try:
                self._check.decode(raw)
            except (msgspec.ValidationError, RecursionError):
                if new := sorted(set(_unreviewed(_decode(raw), self._fields, "")) - self._reported):
                    self._reported.update(new)
                    self._check = self._checker()
                    meta = metadata_of(raw)
                    yield from (Unreviewed(path, f"{meta.namespace}/{meta.name}".removeprefix("/")) for path in new)

    def _checker(self) -> msgspec.json.Decoder[Any]:
        return msgspec.json.Decoder(_strict_type(self._fields, "", self._reported))


def _unreviewed(value: object, fields: Fields | list[Fields] | None, prefix: str) -> Iterator[str]:
    if isinstance(fields, list) and isinstance(value, list):
        for item in value:
            yield from _unreviewed(item, fields[0], prefix)
    elif isinstance(fields, dict) and isinstance(value, dict):
        for key, item in value.items():
            name = ANY_KEY if ANY_KEY in fields else key
            yield from _unreviewed(item, fields[name], f"{prefix}{name}.") if name in fields else [prefix + name]


def _strict_type(fields: Fields | list[Fields] | None, prefix: str, reported: set[str]) -> Any:
    """A type that msgspec decodes only if the object has no fields but the reviewed and the reported ones."""
    if fields is None:
        return Raw
    if isinstance(fields, list):
        return list.__class_getitem__(_strict_type(fields[0], prefix, reported)) | None
    if ANY_KEY in fields:
        return dict.__class_getitem__((str, _strict_type(fields[ANY_KEY], f"{prefix}{ANY_KEY}.", reported))) | None
    more = [path.removeprefix(prefix) for path in reported if path.startswith(prefix)]
    known: Fields = {name: None for name in more if "." not in name} | fields
    members = [(name, _strict_type(each, f"{prefix}{name}.", reported), None) for name, each in known.items()]
    return msgspec.defstruct("Reviewed", members, forbid_unknown_fields=True, gc=False) | None
