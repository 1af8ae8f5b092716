"""The commands that the chart's job runs before an install or an upgrade."""

import re
from typing import Annotated

import typer

from moorage.cli import options as o
from moorage.cli.commands.base import command

commands = typer.Typer()

_INSTALLING = "Installing"


def _hosts(names: list[str] | None) -> list[str] | None:
    for name in names or ():
        if not re.fullmatch(r"(\*\.)?[-A-Za-z0-9.:]{1,253}", name):
            raise typer.BadParameter(f"{name!r} is neither a DNS name nor an IP address")
    return names


Namespace = Annotated[str, o._option("namespace", "Where the Secrets are.", callback=o._object_name)]
TlsSecret = Annotated[str | None, o._option("tls-secret", "The NATS servers' key and certificates.", metavar="NAME")]
ServerNames = Annotated[
    list[str] | None,
    o._option(
        "server-name",
        "A name in a new certificate; may be repeated. Without one, the TLS Secret must exist.",
        metavar="HOST",
        callback=_hosts,
    ),
]
LoginSecrets = Annotated[
    list[str] | None, o._option("login-secret", "A password, with the authority; may be repeated.", metavar="NAME")
]
TokenSecret = Annotated[str | None, o._option("token-secret", "The dashboard's token.", metavar="NAME")]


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

    from moorage.cli.setup.secrets import Wanted, make_secrets

    wanted = Wanted(namespace, tls_secret, server_name or (), login_secret or (), token_secret)
    asyncio.run(make_secrets(kubeconfig, wanted))


@command(commands, _INSTALLING)
def crds(kubeconfig: o.Kubeconfig = None) -> None:
    """Create the CRDs for NodeResourceTopology and NodeSLO, unless the cluster has them."""
    import asyncio

    from moorage.cli.setup.apis import make_crds

    asyncio.run(make_crds(kubeconfig))
