"""Parses and validates the bytes of a configuration file in YAML or JSON."""

from collections.abc import Callable
from typing import BinaryIO

import msgspec

from moorage.kube.documents import DocumentError, read_documents, without_nulls
from moorage.planner.configuration.checking import faults_in
from moorage.planner.configuration.document import Configuration
from moorage.planner.configuration.errors import ConfigError

_MOST_FAULTS_NAMED = 5
_LARGEST_BYTES = 2**20
"""The size limit of a file, which is that of a ConfigMap."""


def read_limited(open_file: Callable[[], BinaryIO]) -> bytes:
    try:
        with open_file() as file:
            content = file.read(_LARGEST_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"it cannot be read: {error.strerror}") from None
    if len(content) > _LARGEST_BYTES:
        raise ConfigError("it is larger than 1 MiB")
    return content


def parse(content: bytes) -> Configuration:
    try:
        documents = read_documents(content)
    except DocumentError as error:
        raise ConfigError(str(error)) from None
    if len(documents) > 1:
        raise ConfigError(f"line {documents[1].line} starts a second document, but there must be only one")
    value = documents[0].value if documents else {}
    _refuse(faults_in(value))
    configuration = msgspec.convert(without_nulls(value), Configuration)
    _refuse(configuration.faults())
    return configuration


def _refuse(faults: list[str]) -> None:
    if faults:
        more = len(faults) - _MOST_FAULTS_NAMED
        raise ConfigError("; ".join(faults[:_MOST_FAULTS_NAMED]) + (f"; and {more} more" if more > 0 else ""))
