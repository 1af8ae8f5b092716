"""Assembles the `moorage` command from the modules of `commands`. `--help` lists them in this order."""

import atexit
import gc
import os
from typing import Annotated

import typer

from moorage.cli._flags.switches import SwitchGroup
from moorage.cli.commands import _moving, history, lab, nodes, people, planning, services, setup
from moorage.runtime._gc import raise_gc_thresholds

app = typer.Typer(
    cls=SwitchGroup,
    help="A NUMA-aware Kubernetes scheduler whose every decision is in an event log.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.add_typer(people.commands)
app.add_typer(planning.commands)
app.add_typer(history.commands)
app.add_typer(_moving.commands)
app.add_typer(lab.commands)
app.add_typer(services.commands)
app.add_typer(nodes.commands)
app.add_typer(setup.commands)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"moorage {version('moorage')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_show_version)] = False,
) -> None:
    raise_gc_thresholds()
    atexit.register(gc.freeze)  # skips the collection at exit, which would scan every object
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or NumPy starts an idle thread for each core
