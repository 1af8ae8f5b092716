"""What the binder's writes do to the queues of a `World`."""

import copy

from moorage.events.decisions import QueueHistoryChanged
from moorage.kube.wire._queues import HISTORY, history_annotation
from moorage.model._queues import QueueApi
from moorage.model.quantities import format_amount


def write_queue(world, decision):
    manifest = copy.deepcopy(world.objects.get((decision.api.kind, decision.name)))
    if manifest and isinstance(decision, QueueHistoryChanged):
        manifest["metadata"].setdefault("annotations", {})[HISTORY] = history_annotation(decision.history)
        world.put(manifest)
    elif manifest and manifest["metadata"]["resourceVersion"] == decision.version:
        field, status = "allocated" if decision.api is QueueApi.VOLCANO else "used", manifest.setdefault("status", {})
        kept = {name: amount for name, amount in status.get(field, {}).items() if name not in decision.unused}
        status[field] = kept | {name: format_amount(name, amount) for name, amount in decision.used.items()}
        world.put(manifest)
