"""`moorage lab`: the demo's cluster without Moorage, for services that run elsewhere."""

import asyncio
import logging
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from moorage.cli._flags.groups import TelemetryFlags
from moorage.cli._hosting.serving import claimed, serve_with
from moorage.kube.client import Client
from moorage.lab import programs, showroom
from moorage.lab.control_plane import ControlPlane, control_plane
from moorage.lab.kubelets import Kubelets
from moorage.model._errors import MoorageError
from moorage.runtime.tasks import side_by_side
from moorage.runtime.telemetry.health import ready_unless

logger = logging.getLogger("moorage.lab")

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class LabSettings:
    address: tuple[str, int] | None
    kubeconfigs: Mapping[Path, str]
    """The kubeconfigs to write, each with the API server's URL that it should name."""
    real_node: str | None
    examples: bool


def run_lab(settings: LabSettings, data_dir: Path | None, folder: Path | None, telemetry: TelemetryFlags) -> None:
    """Runs the lab's cluster until a signal. `folder` holds the programs of etcd and Kubernetes."""
    if settings.real_node in showroom.NODES:
        raise MoorageError(f"{settings.real_node} is one of the simulated nodes; give --real-node another name")
    folder = folder or programs.kubernetes()
    if missing := [name for name in programs.KUBERNETES_PROGRAMS if not (folder / name).is_file()]:
        raise MoorageError(f"{folder} lacks {', '.join(missing)}; without --programs they are fetched")
    with ExitStack() as stack:
        data_dir = data_dir or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="moorage-lab-")))
        stack.enter_context(claimed(data_dir, "the cluster", "moorage lab"))
        serve_with(telemetry, _run(settings, data_dir.absolute(), folder))


async def _run(settings: LabSettings, data_dir: Path, folder: Path) -> None:
    async with control_plane(folder, data_dir, address=settings.address) as plane, plane.client() as client:
        await showroom.furnish(client)
        if settings.real_node:
            await showroom.add_real_node(client, settings.real_node)
        for path, url in settings.kubeconfigs.items():
            try:
                plane.share(path, url)
            except OSError as error:
                raise MoorageError(f"cannot write a kubeconfig to {path}: {error.strerror}") from None
        logger.info("the cluster is up; its kubeconfig is %s, and kubectl is in %s", plane.kubeconfig, folder)
        with ready_unless("lab", lambda: ""):
            examples = [_apply_examples(plane, client)] if settings.examples else []
            await side_by_side(plane.watch_over(), Kubelets(client).run(), *examples)


async def _apply_examples(plane: ControlPlane, client: Client) -> None:
    """Applies the examples once per cluster, each when the pods of the last have their answer."""
    if (done := plane.directory / "examples-applied").exists():
        return
    top = showroom.examples()
    for example in [*sorted(top.glob("network/*.yaml")), *showroom.numbered_examples()]:
        made = (await plane.kubectl("apply", "-f", str(example), "-o", "name")).split()
        logger.info("applied examples/%s", example.relative_to(top))
        while any(f"pod/{name}" in made for name in await showroom.unanswered(client)):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
    done.touch()
    logger.info("every example is bound, or has been told why not")
