"""One run: a calm cluster, and then the same cluster with every trouble and a restart of the scheduler."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec

from loadtests.busy import manifests, verdict
from loadtests.busy.manifests import NODES, Creation
from loadtests.busy.sizes import Sizes
from loadtests.busy.small_pods import SmallPods
from loadtests.busy.stage import Stage
from loadtests.busy.troubles import ALWAYS_CHANGING, NO_BINDING, NO_UPDATES, TROUBLES, Trouble
from loadtests.race.objects import create
from loadtests.race.preparing import at_rest
from loadtests.rig.objects import Manifest
from loadtests.rig.running import FailedError
from loadtests.rig.services import Services
from moorage.bus.connection import Bus
from moorage.lab import devices, hardware, programs
from moorage.lab.control_plane import ControlPlane, control_plane
from moorage.lab.nats_server import nats_server
from moorage.lab.processes import Process
from moorage.runtime.tasks import cancel_all, first_to_end, side_by_side
from tests.support.policies import BINDINGS, POD_STATUS, POD_UPDATES, refusing, webhook

_CHECKPOINTS = ("--checkpoint-interval=1s", "--retention=2m")
"""With these, a checkpoint is written at least every 30 s."""
_RESTART_AFTER = 0.6
"""As a share of the busy time."""


async def run(folder: Path, sizes: Sizes) -> list[str]:
    """Returns what missed its threshold or its end."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        nats = await enter(nats_server(programs.nats_server(), folder / "nats"))
        plane = await enter(control_plane(programs.kubernetes(), folder / "kubernetes", ["resourceclaim-controller"]))
        log = await (await enter(Bus(nats.url, "busy"))).open_log()
        stage, small = Stage(await enter(plane.client()), log, sizes), await enter(plane.client())
        trial = _Trial(folder, stage, SmallPods(stage, small))
        await trial.furnish()
        command = ["env", f"XDG_STATE_HOME={folder}", sys.executable, "-m", "loadtests.busy.timed", trial.steps_file]
        command += ["run", f"--kubeconfig={plane.kubeconfig}", f"--nats={nats.url}", "--dashboard=off", *_CHECKPOINTS]
        scheduler = Process("moorage", command, folder / "moorage.log")
        stack.callback(scheduler.stop, grace_seconds=0)
        try:
            await first_to_end(trial.conduct(plane, scheduler), stage.watch(), _guard(scheduler), plane.watch_over())
        except FailedError as error:
            trial.misses.append(str(error))
        scheduler.stop(grace_seconds=0)
        defects = ["Moorage's log has a traceback"] * ("Traceback" in scheduler.log.read_text(errors="replace"))
        return trial.sum_up() + defects


async def _guard(scheduler: Process) -> None:
    while scheduler.running:  # noqa: ASYNC110
        await asyncio.sleep(1)
    raise FailedError(str(scheduler.failure("has ended by itself")))


class _Trial:
    def __init__(self, folder: Path, stage: Stage, small_pods: SmallPods) -> None:
        self.misses: list[str] = []
        self.steps_file = folder / "steps.jsonl"
        self.steps_file.touch()
        self._folder, self._stage, self._sizes, self._small_pods = folder, stage, stage.sizes, small_pods
        self._troubles = [kind(stage) for kind in TROUBLES]
        self._calm: list[verdict.Wait] = []
        self._busy: list[verdict.Wait] = []
        self._slowed: Counter[str] = Counter()
        self._began = time.monotonic()
        """When the troubles began."""

    async def furnish(self) -> None:
        client, set_aside = self._stage.client, [each for trouble in self._troubles for each in trouble.furniture()]
        needed = sum(path == NODES for path, _ in set_aside)
        if needed >= self._sizes.nodes:
            raise FailedError(f"the troubles need {needed} nodes at these sizes, so --nodes must be above that")
        print(f"Creating {self._sizes.nodes} nodes, {needed} of them for the troubles", flush=True)
        await hardware.install_topology_api(client)
        await devices.install_classes(client)
        await create(client, [manifests.high_priority(), *set_aside, *_open_nodes(self._sizes.nodes - needed)])

    async def conduct(self, plane: ControlPlane, scheduler: Process) -> None:
        await self._until_scheduling("its start")
        await at_rest(scheduler, *plane.processes.values())
        print(f"Calm for {self._sizes.calm:g} s", flush=True)
        await self._small_pods.send(self._calm, asyncio.sleep(self._sizes.calm))
        client, epoch = self._stage.client, await self._epoch()
        async with (
            refusing(client, NO_UPDATES, POD_UPDATES, POD_STATUS),
            refusing(client, NO_BINDING, BINDINGS, POD_STATUS),
            webhook(client, self._folder, "", self._take_time, BINDINGS, POD_STATUS),
        ):
            print(f"Busy for at least {self._sizes.busy:g} s", flush=True)
            self._began = time.monotonic()
            troubles = asyncio.create_task(side_by_side(*map(self._watch_over, self._troubles)))
            try:
                await side_by_side(self._end_in_time(), self._send_around_a_restart(scheduler, troubles))
            finally:
                await cancel_all([troubles])
        if (terms := await self._epoch() - epoch) != 1:
            self.misses.append(f"the planner began {terms} terms for one restart")

    def sum_up(self) -> list[str]:
        print(f"The webhook delayed {self._slowed['binding']} Bindings and {self._slowed['status']} status writes")
        steps = msgspec.json.Decoder(verdict.TimedStep).decode_lines(self.steps_file.read_bytes())
        misses = verdict.judge_waits(self._calm, self._busy, self._began) + verdict.judge_steps(steps, self._began)
        return self.misses + misses

    async def _take_time(self, request: Manifest) -> None:
        if request["subResource"] == "status" and request["name"].startswith(ALWAYS_CHANGING):
            return
        self._slowed[kind := request["subResource"]] += 1
        await asyncio.sleep(self._sizes.binding_delay if kind == "binding" else self._sizes.status_delay)

    async def _watch_over(self, trouble: Trouble) -> None:
        try:
            await trouble.run()
        except FailedError as error:
            self._say("MISS", f"{trouble.ends}: {error}")
            self.misses.append(f"not so: {trouble.ends}")
        else:
            self._say("ok", trouble.ends + (f" ({trouble.rounds} times)" if trouble.rounds > 1 else ""))

    async def _end_in_time(self) -> None:
        """Not before the restart, which every trouble should live through."""
        await asyncio.sleep(self._sizes.busy)
        await self._stage.restarted.wait()
        self._stage.over.set()

    async def _send_around_a_restart(self, scheduler: Process, troubles: "asyncio.Task[None]") -> None:
        """No small pod is timed from the kill to the next Binding, which the Lease and the fences delay."""

        async def take_turn() -> None:
            await asyncio.sleep(_RESTART_AFTER * self._sizes.busy)
            await self._stage.no_restart.acquire()

        await self._small_pods.send(self._busy, take_turn())
        scheduler.stop(grace_seconds=0)
        scheduler.start()
        self._say("", "the scheduler is killed and started")
        self._say("ok", f"it binds again after {await self._until_scheduling('its restart'):.1f} s")
        self._stage.no_restart.release()
        self._stage.restarted.set()
        await self._small_pods.send(self._busy, asyncio.shield(troubles))

    async def _until_scheduling(self, when: str) -> float:
        if (seconds := (await self._small_pods.one()).seconds) == float("inf"):
            raise FailedError(f"Moorage has bound no small pod within {self._sizes.patience:g} s of {when}")
        return seconds

    async def _epoch(self) -> int:
        return int((await Services(self._stage.client, self._folder, {}).lease("planner")).get("leaseTransitions", 0))

    def _say(self, mark: str, what: str) -> None:
        print(f"{mark:<5}at {time.monotonic() - self._began:4.0f} s: {what}", flush=True)


def _open_nodes(number: int) -> Iterator[Creation]:
    for name in manifests.members("open", number):
        yield from manifests.node(name)
