"""The commands that work on one node. They run on asyncio's own loop, since uvloop takes no netlink socket."""

import asyncio
from contextlib import ExitStack, closing

from moorage.cli.errors import CommandError
from moorage.cli.serving import serve
from moorage.enforcer.network import Network, NetworkSettings
from moorage.enforcer.service import Enforcer, fetch_desired
from moorage.model.desired import DesiredState
from moorage.model.values import printable

_POLL_SECONDS = 0.5


def run_enforcer(
    node: str, nats_url: str, settings: NetworkSettings, check_seconds: float, metrics_at: tuple[str, int] | None
) -> None:
    network = Network(settings)
    enforcer = Enforcer(node, nats_url, network, check_seconds)
    with ExitStack() as stack:
        if metrics_at:
            from moorage.enforcer.metrics import describe
            from moorage.runtime.metrics import served_metrics

            try:
                meter = stack.enter_context(served_metrics("enforcer", *metrics_at))
            except OSError as error:
                raise CommandError(f"cannot serve metrics on port {metrics_at[1]}: {error.strerror}") from None
            describe(meter, network.tc.traffic, lambda: enforcer.reported.report.state if enforcer.reported else None)
        serve(enforcer.run(), run=asyncio.run)


def print_plan(node: str, nats_url: str, settings: NetworkSettings) -> None:
    async def plan() -> list[str]:
        if (desired := await fetch_desired(node, nats_url)) is None:
            raise CommandError("there is nothing to plan from")
        with closing((network := Network(settings)).tc):
            return await network.describe(desired)

    print(*map(printable, asyncio.run(plan())), sep="\n")


def clean_up(settings: NetworkSettings) -> None:
    async def remove() -> bool:
        with closing((network := Network(settings)).tc):
            found = not ((await network.tc.survey()).is_clean and network.terway.is_idle)
            while not (problems := (await network.apply(DesiredState(""))).problems):
                if network.terway.is_idle:
                    return found
                await asyncio.sleep(_POLL_SECONDS)
            raise CommandError(f"cannot clean up: {'; '.join(problems)}")

    print("Removed all that Moorage had installed." if asyncio.run(remove()) else "Moorage has installed nothing here.")
