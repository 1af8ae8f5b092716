"""The writes to Queues and ElasticQuotas. Each is a merge patch that leaves other controllers' fields alone."""

from moorage.events.decisions import QueueDecision, QueueHistoryChanged, QueueStatusChanged
from moorage.kube.client import MERGE_PATCH, path_of
from moorage.kube.wire._queues import HISTORY, history_annotation
from moorage.model._queues import QueueApi
from moorage.model.quantities import format_amount
from moorage.runtime.sending import Sender


async def write_queue(sender: Sender, decision: QueueDecision) -> None:
    api = decision.api
    path = path_of(f"/apis/{api}/{api.version}", api.resource, decision.namespace, decision.name)
    if isinstance(decision, QueueHistoryChanged):
        annotations = {HISTORY: history_annotation(decision.history)}
        await sender.send_unless_stale("PATCH", path, {"metadata": {"annotations": annotations}}, MERGE_PATCH)
    elif isinstance(decision, QueueStatusChanged):
        amounts = dict.fromkeys(decision.unused) | {name: format_amount(name, n) for name, n in decision.used.items()}
        status = {"allocated" if api is QueueApi.VOLCANO else "used": amounts}
        patch = {"metadata": {"resourceVersion": decision.version}, "status": status}
        # Koordinator's CRD has no status subresource, and so answers 404 there.
        for target in (f"{path}/status", path):
            if await sender.send_unless_stale("PATCH", target, patch, MERGE_PATCH):
                return
