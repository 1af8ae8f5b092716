"""Finds the Kubernetes objects in files, folders and standard input, and remembers where each was written."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from moorage.kube.documents import Document, DocumentError, read_documents, without_nulls
from moorage.model._errors import MoorageError
from moorage.model.values import InvalidValueError, printable, quote, shorten

STANDARD_INPUT = "-"
LARGEST_BYTES = 128 * 2**20
MOST_VALUES = 4_000_000
"""Of a JSON file. A value takes up to 300 bytes of memory, however short its text, so bytes alone are no bound."""

_SUFFIXES = (".yaml", ".yml", ".json")

Json = dict[str, Any]


class Manifest(NamedTuple):
    """One Kubernetes object, and where it was written."""

    body: Json
    place: str
    """The file and line."""

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def group(self) -> str:
        return str(self.body["apiVersion"]).rpartition("/")[0]

    @property
    def meta(self) -> Json:
        meta: Json = self.body["metadata"]
        return meta

    @property
    def name(self) -> str:
        return str(self.meta.get("name", ""))

    @property
    def namespace(self) -> str:
        return str(self.meta.get("namespace", ""))

    def __str__(self) -> str:
        return shorten(f"{self.kind} {self.name}".rstrip(), 300)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turns a validation error within the block into a `MoorageError` that names this object, its file and line."""
        try:
            yield
        except (InvalidValueError, msgspec.ValidationError, UnicodeError) as error:
            raise MoorageError(printable(f"{self.place}: {self}: {shorten(str(error), 400)}")) from None


def read_manifests(paths: Sequence[str], *, recursive: bool) -> list[Manifest]:
    found: list[Manifest] = []
    for file in (file for path in paths for file in _files(path, recursive)):
        with suppress(MemoryError):
            found += list(_read(file))
            continue
        found.clear()
        raise _refusal(file, "there is not enough memory to read it. JSON takes less than YAML")
    return found


def manifests_in(content: bytes, name: str) -> Iterator[Manifest]:
    try:
        documents = read_documents(content)
    except DocumentError as error:
        raise _refusal(name, str(error)) from None
    for document in documents:
        yield from _objects(document.value, {}, document, name, f"{name}: line {document.line}")


def _files(path: str, recursive: bool) -> list[str]:
    folder = Path(path)
    if path == STANDARD_INPUT or not folder.is_dir():
        return [path]
    found = [
        str(file)
        for file in sorted(folder.rglob("*") if recursive else folder.glob("*"))
        if file.suffix.lower() in _SUFFIXES and file.is_file() and not _is_incidental(file.relative_to(folder))
    ]
    if not found:
        raise _refusal(path, "the folder has no .yaml, .yml or .json file" + "; -R looks further" * (not recursive))
    return found


def _is_incidental(file: Path) -> bool:
    """Whether a file in a folder is no manifest: a kustomization, or anything hidden, such as an editor's lock file."""
    return any(part.startswith(".") for part in file.parts) or file.stem == "kustomization"


def _read(path: str) -> Iterator[Manifest]:
    name = "standard input" if path == STANDARD_INPUT else path
    try:
        with sys.stdin.buffer if path == STANDARD_INPUT else Path(path).open("rb") as file:
            content = file.read(LARGEST_BYTES + 1)
    except OSError as error:
        raise _refusal(name, f"it cannot be read: {error.strerror}") from None
    if len(content) > LARGEST_BYTES:
        raise _refusal(name, f"it is larger than {LARGEST_BYTES >> 20} MiB")
    if sum(map(content.count, (b",", b"{", b"["))) > MOST_VALUES:
        raise _refusal(name, f"it has more than {MOST_VALUES:,} values; leave out managedFields, or split it")
    return manifests_in(content, name)


def _objects(value: Any, implied: Json, document: Document, name: str, place: str) -> Iterator[Manifest]:
    """The objects in a value, with lists unpacked. `implied` is the kind and version that a PodList gives its items."""
    if id(value) in document.lines:
        place = f"{name}: line {document.lines[id(value)]}"
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from () if item is None else _objects(item, implied, document, name, f"{place}, item {number}")
        return
    if not isinstance(value, dict):
        raise _refusal(place, "this is not a Kubernetes object")
    body = implied | value
    for field in ("kind", "apiVersion"):
        if not (body.get(field) and isinstance(body[field], str)):
            raise _refusal(place, f"this is not a Kubernetes object: it has no {field}")
    if not re.fullmatch("[A-Z][A-Za-z0-9]*", kind := body["kind"]) or ("items" in body and kind.endswith("LIST")):
        raise _refusal(place, f"{quote(kind)} is not a kind, which is written like Pod, StatefulSet or List")
    if kind.endswith("List") and "items" in body:
        of_items = {"apiVersion": body["apiVersion"], "kind": kind.removesuffix("List")}
        yield from _objects(body["items"] or [], of_items, document, name, place)
    elif isinstance((body := {"metadata": {}} | without_nulls(body))["metadata"], dict):
        yield Manifest(body, place)
    else:
        raise _refusal(place, "its metadata is not a mapping")


def _refusal(place: str, why: str) -> MoorageError:
    return MoorageError(printable(f"{place}: {why}"))
