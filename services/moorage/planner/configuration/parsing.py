"""Parses and validates the bytes of a configuration file in YAML or JSON."""

import msgspec

from moorage.kube.documents import DocumentError, read_documents, without_nulls
from moorage.planner.configuration.checking import faults_in
from moorage.planner.configuration.document import Configuration
from moorage.planner.configuration.errors import ConfigError

_MOST_FAULTS_NAMED = 5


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
