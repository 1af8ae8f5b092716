"""The result of an import, as it is built up."""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from moorage.planner.configuration.document import HEAVIEST
from moorage.planner.configuration.errors import ConfigError

T = TypeVar("T")
Weight = Annotated[int, Meta(ge=0, le=HEAVIEST)]


class LeftOut(msgspec.Struct):
    """A setting that has no counterpart."""

    field: str
    why: str
    is_hard_rule: bool = False
    """Whether Moorage would place pods where the setting forbids it."""


class Imported(msgspec.Struct):
    config: dict[str, Any] = {}
    left_out: list[LeftOut] = []

    def set(self, *keys: str, to: object) -> None:
        section = self.config
        for key in keys[:-1]:
            section = section.setdefault(key, {})
        section[keys[-1]] = to

    def leave_out(self, field: str, why: str, *, is_hard_rule: bool = False) -> None:
        self.left_out.append(LeftOut(field, why, is_hard_rule))

    def score_resources(self, settings: dict[str, dict[str, Any]]) -> None:
        """Only the resources that the other scheduler names count. GPUs that it does not name stay packed."""
        unnamed = {name: {"weight": 0} for name in ("cpu", "memory", "pods") if name not in settings}
        self.set("strategies", "resources", to=settings | unnamed)


def read(value: Any, kind: type[T] | Any, field: str = "") -> T:
    """Converts a part of the file. An error names the field."""
    try:
        converted: T = msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        fault, _, path = str(error).partition(" - at `$")
        raise ConfigError(f"{(field + path.rstrip('`')).lstrip('.') or 'the file'}: {fault}") from None
    return converted
