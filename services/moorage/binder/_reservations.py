"""The write to a Reservation's status."""

from moorage.events.decisions import ReservationStatusChanged
from moorage.kube.client import JSON_PATCH, path_of, timestamp
from moorage.kube.wire._reservations import status_patch
from moorage.model._reservations import GROUP, VERSION
from moorage.runtime.sending import Sender


async def write_reservation(sender: Sender, decision: ReservationStatusChanged) -> None:
    path = path_of(f"/apis/{GROUP}/{VERSION}", "reservations", "", decision.name, "status")
    patch = status_patch(decision.version, decision.status, timestamp())
    await sender.send_unless_stale("PATCH", path, patch, JSON_PATCH)
