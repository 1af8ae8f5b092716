"""The writes to a PodGroup's status, each in the form of the group's own API."""

from msgspec.structs import asdict

from moorage.events.decisions import GroupRefused, GroupStatusChanged
from moorage.kube.client import APPLY_PATCH, MERGE_PATCH, path_of, timestamp
from moorage.kube.wire._native_groups import scheduled_status
from moorage.kube.wire.gangs import GROUP_VERSIONS
from moorage.model.gangs import GroupApi
from moorage.model.notices import Notice
from moorage.runtime.sending import Sender


def notice_for(decision: GroupRefused) -> Notice:
    api_version = f"{decision.api}/{decision.api_version or GROUP_VERSIONS[decision.api]}"
    return Notice("PodGroup", decision.group, "Unschedulable", decision.condition.message, "", api_version)


async def write_group(sender: Sender, decision: GroupStatusChanged | GroupRefused) -> None:
    version, (_, namespace, name) = decision.api_version or GROUP_VERSIONS[decision.api], decision.about()
    path = path_of(f"/apis/{decision.api}/{version}", "podgroups", namespace, name)
    if decision.api is GroupApi.KUBERNETES:
        refusal = decision.condition if isinstance(decision, GroupRefused) else None
        body = scheduled_status(version, name, decision.version, timestamp(), refusal)
        await sender.send_unless_stale("PATCH", f"{path}/status?fieldManager=moorage&force=true", body, APPLY_PATCH)
    elif status := _status(decision):
        patch = {"metadata": {"resourceVersion": decision.version}, "status": status}
        for target in (f"{path}/status", path):  # older CRDs have no status subresource
            if await sender.send_unless_stale("PATCH", target, patch, MERGE_PATCH):
                return


def _status(decision: GroupStatusChanged | GroupRefused) -> dict[str, object]:
    """Of the custom PodGroups only Volcano's has conditions. A change of phase outdates why it waited."""
    has_conditions = decision.api is GroupApi.VOLCANO
    if isinstance(decision, GroupStatusChanged):
        return asdict(decision.status) | ({"conditions": None} if has_conditions else {})
    condition = {
        "type": "Unschedulable",
        "status": "True",
        "lastTransitionTime": timestamp(),
        **asdict(decision.condition),
    }
    return {"conditions": [condition]} if has_conditions else {}
