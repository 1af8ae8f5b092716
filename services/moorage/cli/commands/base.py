"""Turns a function into a command, with flags that come in groups and errors that are printed as one line."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Annotated, Any

import typer

from moorage.cli._flags.login import LoginFlags
from moorage.cli._flags.switches import SwitchCommand

Command = Callable[..., None]

SERVICES = "One service each"
NODES = "On each node"

_LOGIN = inspect.Parameter("login", inspect.Parameter.KEYWORD_ONLY, annotation=LoginFlags)
_Output = Annotated[
    str | None, typer.Option("--output", "-o", envvar="MOORAGE_OUTPUT", metavar="FORMAT", help="As with kubectl: json.")
]
_OUTPUT = inspect.Parameter("output", inspect.Parameter.KEYWORD_ONLY, annotation=_Output, default=None)


def command(commands: typer.Typer, panel: str | None = None) -> Callable[[Command], Command]:
    """A decorator that adds a function to `commands`.

    A parameter whose type is a dataclass stands for one flag per field. A parameter named `nats` adds the flags for
    logging in to NATS, and one named `json` adds `--output`.
    """

    def add(function: Command) -> Command:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def run(**values: Any) -> None:
            with _plain_errors():
                if output := values.get("output"):
                    if output not in (formats := [each for each in ("json", "csv") if each in values]):
                        raise typer.BadParameter(f"it must be {' or '.join(formats)}", param_hint="--output")
                    values[output] = True
                if values.get("nats"):
                    values["nats"] = _value("login", LoginFlags, values).added_to(values["nats"])
                function(**{name: _value(name, each.annotation, values) for name, each in signature.parameters.items()})

        flags = [flag for parameter in signature.parameters.values() for flag in _flags(parameter)]
        flags += _flags(_LOGIN) if any(flag.name == "nats" for flag in flags) else []
        flags += [_OUTPUT] * any(flag.name == "json" for flag in flags)
        run.__signature__ = signature.replace(parameters=flags)  # type: ignore[attr-defined]
        run.__annotations__ = {flag.name: flag.annotation for flag in flags}
        commands.command(rich_help_panel=panel, cls=SwitchCommand)(run)
        return function

    return add


def _flags(parameter: inspect.Parameter) -> list[inspect.Parameter]:
    group = parameter.annotation
    members = inspect.signature(group).parameters.values() if _is_group(group) else [parameter]
    return [member.replace(kind=inspect.Parameter.KEYWORD_ONLY) for member in members]


def _value(name: str, kind: Any, values: dict[str, Any]) -> Any:
    return kind(**{field.name: values[field.name] for field in fields(kind)}) if _is_group(kind) else values[name]


def _is_group(annotation: Any) -> bool:
    return isinstance(annotation, type) and is_dataclass(annotation)


@contextmanager
def _plain_errors() -> Iterator[None]:
    from moorage.bus.errors import BusError
    from moorage.history.errors import HistoryError
    from moorage.kube.errors import KubeError
    from moorage.lab.errors import LabError
    from moorage.model._errors import MoorageError
    from moorage.planner.configuration.errors import ConfigError

    try:
        yield
    except (BusError, MoorageError, ConfigError, HistoryError, KubeError, LabError) as error:
        typer.echo(f"moorage: {error}", err=True)
        raise typer.Exit(1) from None
