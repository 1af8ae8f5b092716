"""The commands for moving over from another scheduler."""

from pathlib import Path
from typing import Annotated

import typer

from moorage.cli._flags import options as o
from moorage.cli._flags.switches import SwitchGroup
from moorage.cli.commands.base import command

commands = typer.Typer()
_config = typer.Typer(
    cls=SwitchGroup, help="Make Moorage's configuration file from another scheduler's.", no_args_is_help=True
)
commands.add_typer(_config, name="config")

Export = Annotated[Path | None, typer.Argument(metavar="[FILE]", help="An export to read in place of the bus.")]
Rows = Annotated[int, o.option("rows", "How many of each kind of finding to list.", min=0, max=1000)]
Foreign = Annotated[Path, typer.Argument(metavar="FILE", help="The configuration or its ConfigMap; - is stdin.")]
DropHardRules = Annotated[bool, o.option("drop-hard-rules", "Go on although a filter or an extender is left out.")]


@command(commands)
def shadow(file: Export = None, rows: Rows = 10, nats: o.FoundNats = None, json: o.Json = False) -> None:
    """Compare what `moorage run --shadow` would have done with what the cluster's own schedulers did."""
    from moorage.cli.commands._handlers.shadow import run_shadow_report

    run_shadow_report(file, nats, rows, as_json=json)


def _import(file: Foreign, drop_hard_rules: DropHardRules = False, json: o.Json = False) -> None:
    """Print Moorage's counterpart of a KubeSchedulerConfiguration or of Volcano's, and list what has none."""
    from moorage.cli.commands._handlers.config_import import run_import

    run_import(file, drops_hard_rules=drop_hard_rules, as_json=json)


_import.__name__ = "import"  # the command's name, which no function can be given
command(_config)(_import)
