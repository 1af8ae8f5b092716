"""Gives back all that was pinned, for a node whose enforcer has been stopped."""

from pathlib import Path

from moorage.enforcer.nri.connection import NriError
from moorage.enforcer.nri.plugin import Plugin
from moorage.enforcer.pinning.pinner import Pinner


class _Leaving:
    """The node, as a plugin sees it that has only come to give back."""

    def __init__(self, pinner: Pinner) -> None:
        self.resources_of = pinner.resources_of
        self.note_quota = pinner.note_quota
        self.note_answer = pinner.note_answer

    def sandboxes_changed(self) -> None:
        """No pod gets a set, whatever runs."""

    async def make_ready(self) -> None:
        """The cgroups are as they should be already."""


async def release(pinner: Pinner, nri_socket: Path) -> list[str]:
    """Returns why some of it is left. That stays on record, for another try."""
    pinner.memory.pods = ()
    pinner.plan(())
    problems = list((await pinner.reconcile(by_nri=False)).problems)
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
