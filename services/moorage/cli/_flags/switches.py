"""Commands whose help shows no value after a flag that takes none. Typer would show `<bool>`."""

from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption


def _without_values_of_switches(parameters: list[Any]) -> list[Any]:
    for each in parameters:
        if isinstance(each, TyperOption) and each.is_flag:
            each.metavar = ""
    return parameters


class SwitchCommand(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_values_of_switches(super().get_params(ctx))


class SwitchGroup(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_values_of_switches(super().get_params(ctx))
