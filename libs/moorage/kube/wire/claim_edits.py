"""Small changes to a ResourceClaim, as a patch or in protobuf.

The API server compares a driver's parameters byte for byte and lets none of them change, but a patch encodes them anew.
So a claim whose parameters came with spaces or unsorted keys refuses every patch, and takes only protobuf.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from moorage.kube.wire.allocations import Json, consumers
from moorage.kube.wire.claims import PROTECTION
from moorage.model.pods import PodRef
from moorage.model.protobuf import delimited, field, fields, joined

_MAGIC = b"k8s\0"
_OBJECT = 2  # protobuf field numbers, starting with the envelope's
_METADATA, _STATUS = 1, 3
_VERSION, _LABELS, _FINALIZERS = 6, 11, 14
_RESERVED_FOR = 2
_RESOURCE, _NAME, _UID = 3, 4, 5
_KEY, _VALUE = 1, 2


class Marking(NamedTuple):
    """An edit that sets a claim's labels, and adds or removes its finalizer."""

    labels: Mapping[str, str | None]
    """The labels to set. A value of None removes the label."""
    protected: bool

    def patch(self, version: str) -> Json:
        finalizers = "finalizers" if self.protected else "$deleteFromPrimitiveList/finalizers"
        return {"metadata": {"resourceVersion": version, "labels": self.labels, finalizers: [PROTECTION]}}

    def apply(self, claim: bytes) -> bytes:
        labels = [_strings({_KEY: key, _VALUE: value}) for key, value in self.labels.items() if value is not None]
        metadata = _edit(field(claim, _METADATA), _LABELS, labels, lambda e: field(e, _KEY).decode() in self.labels)
        metadata = _edit(metadata, _FINALIZERS, [PROTECTION.encode()] * self.protected, PROTECTION.encode().__eq__)
        return _edit(claim, _METADATA, [metadata])


class Reserving(NamedTuple):
    """An edit that adds pods to a claim's `reservedFor`, or removes them."""

    joining: tuple[PodRef, ...] = ()
    leaving: tuple[str, ...] = ()

    def patch(self, version: str) -> Json:
        changes = [*consumers(self.joining), *({"$patch": "delete", "uid": uid} for uid in self.leaving)]
        return {"metadata": {"resourceVersion": version}, "status": {"reservedFor": changes}}

    def apply(self, claim: bytes) -> bytes:
        joining = [_strings({_RESOURCE: "pods", _NAME: pod.name, _UID: pod.uid}) for pod in self.joining]
        uids = {*self.leaving, *(pod.uid for pod in self.joining)}
        status = _edit(field(claim, _STATUS), _RESERVED_FOR, joining, lambda user: field(user, _UID).decode() in uids)
        return _edit(claim, _STATUS, [status])


Edit = Marking | Reserving


def edited(answer: bytes, edit: Edit, version: str) -> bytes:
    """Applies the edit to a claim in protobuf, giving the body of an update that succeeds only at `version`.

    Raises `ValueError` if `answer` cannot be parsed.
    """
    if not answer.startswith(_MAGIC):
        raise ValueError("it is not protobuf")
    envelope = answer.removeprefix(_MAGIC)
    claim = edit.apply(field(envelope, _OBJECT))
    claim = _edit(claim, _METADATA, [_edit(field(claim, _METADATA), _VERSION, [version.encode()])])
    return _MAGIC + _edit(envelope, _OBJECT, [claim])


def _edit(message: bytes, number: int, added: Iterable[bytes], drops: Callable[[bytes], bool] | None = None) -> bytes:
    """Replaces the values of one protobuf field by `added`. With `drops`, only the values that it picks are removed."""
    kept = (each for each in fields(message) if each[0] != number or (drops and not drops(each[2])))
    return joined(kept) + b"".join(delimited(number, content) for content in added)


def _strings(values: Mapping[int, str]) -> bytes:
    return b"".join(delimited(number, text.encode()) for number, text in values.items())
