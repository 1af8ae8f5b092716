"""The parts that all Kubernetes objects share."""

from collections.abc import Hashable
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any, TypeVar, cast

import msgspec

from moorage.kube.wire.nesting import DEEPEST, decoder, pruned
from moorage.model.values import InvalidValueError, quote, shorten

T = TypeVar("T")

Quantities = dict[str, str | int | float]
_Zoned = Annotated[datetime, msgspec.Meta(tz=True)]


class Wire(msgspec.Struct, rename="camel", gc=False):
    """The base of the structs that mirror Kubernetes' JSON.

    Each names only the fields that Moorage reads, and the decoder skips the rest without building it.
    """


class Owner(Wire):
    kind: str = ""
    uid: str = ""
    controller: bool = False
    name: str = ""
    api_version: str = ""


class Metadata(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Owner, ...] = ()

    @property
    def controller(self) -> str:
        """The uid of the object's controller. Empty if it has none."""
        return next((owner.uid for owner in self.owner_references if owner.controller), "")

    @property
    def controller_name(self) -> str:
        return next((owner.name for owner in self.owner_references if owner.controller), "")

    @property
    def controller_kind(self) -> str:
        return next((owner.kind for owner in self.owner_references if owner.controller), "")


class Object(Wire):
    metadata: Metadata


_decode_object = decoder(Object)


def metadata_of(data: bytes | msgspec.Raw) -> Metadata:
    return _decode_object(data).metadata


def epoch_ms(timestamp: str | None) -> int:
    """A time of the API in milliseconds since the epoch. Zero if it is absent or is no time."""
    try:
        return int(msgspec.convert(timestamp, _Zoned).timestamp() * 1000) if timestamp else 0
    except msgspec.ValidationError:
        return 0


def annotation(metadata: Metadata, key: str, kind: type[T] | Any) -> T | None:
    """Decodes a JSON annotation. None if it is absent, empty or null."""
    if not (text := metadata.annotations.get(key, "")).strip():
        return None
    if text.count("[") + text.count("{") > DEEPEST and pruned(text.encode()) != text.encode():
        raise InvalidValueError(f"annotation {key} is {quote(text)}: it is nested more than {DEEPEST} levels deep")
    try:
        value: T | None = _annotation_decoder(cast("Hashable", kind)).decode(text)
    except msgspec.DecodeError as error:
        raise InvalidValueError(f"annotation {key} is {quote(text)}: {shorten(str(error), 200)}") from None
    return value


@lru_cache(maxsize=64)
def _annotation_decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind | None)
