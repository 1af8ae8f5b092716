"""The commands that the chart's jobs run before an install, an upgrade or an uninstall."""

import re
from typing import Annotated

import typer

from moorage.cli._flags import options as o
from moorage.cli.commands.base import command

commands = typer.Typer()

_INSTALLING = "Installing"


def _hosts(names: list[str] | None) -> list[str] | None:
    for name in names or ():
        if not re.fullmatch(r"(\*\.)?[-A-Za-z0-9.:]{1,253}", name):
            raise typer.BadParameter(f"{name!r} is neither a DNS name nor an IP address")
    return names


Namespace = Annotated[str, o.option("namespace", "Where Moorage is installed.", callback=o.object_name)]
TlsSecret = Annotated[str | None, o.option("tls-secret", "The NATS servers' key and certificates.", metavar="NAME")]
ServerNames = Annotated[
    list[str] | None,
    o.option(
        "server-name",
        "A name in a new certificate; may be repeated. Without one, the TLS Secret must exist.",
        metavar="HOST",
        callback=_hosts,
    ),
]
LoginSecrets = Annotated[
    list[str] | None, o.option("login-secret", "A password, with the authority; may be repeated.", metavar="NAME")
]
TokenSecret = Annotated[str | None, o.option("token-secret", "The dashboard's token.", metavar="NAME")]
Release = Annotated[str, o.option("release", "The name of the chart's release.", callback=o.object_name)]
Timeout = Annotated[str, o.duration_option("timeout", "How long to wait for the nodes.")]
HelmHook = Annotated[bool, o.option("helm-hook", "Do nothing unless Helm has installed the enforcers.")]


@command(commands, _INSTALLING)
def credentials(
    namespace: Namespace,
    tls_secret: TlsSecret = None,
    server_name: ServerNames = None,
    login_secret: LoginSecrets = None,
    token_secret: TokenSecret = None,
    kubeconfig: o.Kubeconfig = None,
) -> None:
    """Create the Secrets for NATS and the dashboard. Those that exist keep their keys and passwords."""
    import asyncio

    from moorage.cli.commands._handlers.setup.secrets import Wanted, make_secrets

    wanted = Wanted(namespace, tls_secret, server_name or (), login_secret or (), token_secret)
    asyncio.run(make_secrets(kubeconfig, wanted))


@command(commands, _INSTALLING)
def crds(kubeconfig: o.Kubeconfig = None) -> None:
    """Create the CRDs for NodeResourceTopology and NodeSLO, unless the cluster has them."""
    import asyncio

    from moorage.cli.commands._handlers.setup.apis import make_crds

    asyncio.run(make_crds(kubeconfig))


@command(commands, _INSTALLING)
def clean_up_nodes(
    namespace: Namespace,
    release: Release = "moorage",
    timeout: Timeout = "4m",
    helm_hook: HelmHook = False,
    kubeconfig: o.Kubeconfig = None,
) -> None:
    """Before an uninstall: stop the chart's enforcers, and run `moorage clean-up` on each of their nodes."""
    import asyncio

    from moorage.cli.commands._handlers.setup import removal

    asyncio.run(removal.clean_up_nodes(kubeconfig, namespace, release, o.seconds(timeout), helm_hook))
