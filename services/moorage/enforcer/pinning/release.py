"""Undoes all pinning, on a node whose enforcer has been stopped."""

from pathlib import Path

from moorage.enforcer.nri.connection import NriError
from moorage.enforcer.nri.plugin import Plugin
from moorage.enforcer.pinning.pinner import Pinner


class _Leaving:
    """The plugin's `Node` for a connection that is made only to undo pinning."""

    def __init__(self, pinner: Pinner) -> None:
        self.resources_of = pinner.resources_of
        self.note_quota = pinner.note_quota
        self.note_answer = pinner.note_answer

    def sandboxes_changed(self) -> None:
        """Does nothing: no pod is to be pinned, whatever runs."""

    async def make_ready(self) -> None:
        """Does nothing: the cgroups have been restored already."""


async def release(pinner: Pinner, nri_socket: Path) -> list[str]:
    """Undoes all pinning, and returns why any of it is left. What is left stays in the state file, for another try."""
    pinner.memory.pods = ()
    pinner.plan(())
    problems = list((await pinner.reconcile(by_nri=False)).problems)
    pinner.memory.ceded = []
    pinner.save()
    pinner.forget_what_is_given_back(None)
    if not pinner.obstacle and any(touch.by_nri for touch in pinner.memory.touched.values()):
        plugin = Plugin(nri_socket, _Leaving(pinner))
        try:
            await plugin.synchronize_once()
            pinner.forget_what_is_given_back(plugin.untold())
        except NriError as error:
            problems.append(
                f"the runtime at {nri_socket} was not told ({error}), so a resize would confine a pod again;"
                " run this again when it is up"
            )
    return (problems or [pinner.obstacle]) if pinner.memory.touched else []
