"""What every value in the model has in common, and how a bad one is reported."""

import msgspec


class Value(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The base of the model's immutable structs. Defaults are left out on the wire, so a default must never change."""


class InvalidValueError(ValueError):
    """Something that a user wrote cannot be understood. The message is meant for that user."""


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def printable(text: str) -> str:
    """The text with control characters escaped, so that a terminal shows them and does not obey them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def quote(value: object) -> str:
    """A user's value, quoted for a message: bounded in length, with control characters escaped."""
    return shorten(repr(value), 120)
