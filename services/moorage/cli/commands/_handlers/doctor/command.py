"""Runs the checks, and prints what they found."""

import asyncio

import msgspec
from rich.table import Table

from moorage.cli._flags.options import Checked
from moorage.cli._render.terminal import console, plain
from moorage.cli.commands._handlers.doctor import cluster, node
from moorage.cli.commands._handlers.doctor.findings import Finding, Verdict
from moorage.enforcer.discovery.neighbours import processes
from moorage.enforcer.settings import NodeSettings

_STYLES = {Verdict.OK: "green", Verdict.WARNING: "yellow", Verdict.FAILURE: "bold red"}


def run_doctor(
    part: Checked | None, kubeconfig: str | None, nats_url: str | None, settings: NodeSettings, *, as_json: bool
) -> int:
    """Runs the checks, prints the findings, and returns the exit status."""
    findings: list[Finding] = []
    if part is Checked.NODE or (part is None and "kubelet" in processes(settings.host)):
        findings += node.check(settings)
    if part is not Checked.NODE:
        findings += asyncio.run(cluster.check(kubeconfig, nats_url))
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(findings)).decode())
    else:
        table = Table.grid(padding=(0, 2))
        for no_wrap in (True, True, False):
            table.add_column(no_wrap=no_wrap, overflow="fold")
        for each in findings:
            table.add_row(plain(each.verdict, _STYLES[each.verdict]), each.check, plain(each.found))
            if each.fix:
                table.add_row("", "", plain(f"Fix: {each.fix}", "dim"))
        console.print(table)
    return any(each.verdict is Verdict.FAILURE for each in findings)
