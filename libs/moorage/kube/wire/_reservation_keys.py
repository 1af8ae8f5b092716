"""The annotations by which a pod asks for one of Koordinator's Reservations, and records the one that it uses."""

import msgspec
from msgspec import field

from moorage.kube.wire.meta import Metadata, Wire, annotation
from moorage.kube.wire.podspec import NodeSelectorTerm
from moorage.model.placements import ReservationRef
from moorage.model.pods import ReservationAffinity, Toleration
from moorage.model.selectors import equalities
from moorage.model.values import InvalidValueError

AFFINITY = "scheduling.koordinator.sh/reservation-affinity"
ALLOCATED = "scheduling.koordinator.sh/reservation-allocated"


class _Terms(Wire):
    reservation_selector_terms: list[NodeSelectorTerm] = []


class _Affinity(Wire):
    name: str = ""
    reservation_selector: dict[str, str] | None = None
    required: _Terms | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")
    tolerations: tuple[Toleration, ...] | None = None


def parse_affinity(meta: Metadata) -> ReservationAffinity | None:
    try:
        wire: _Affinity | None = annotation(meta, AFFINITY, _Affinity) if AFFINITY in meta.annotations else None
    except InvalidValueError as error:
        return ReservationAffinity(problem=str(error))
    if wire is None:
        return None
    terms = tuple(each.term for each in wire.required.reservation_selector_terms) if wire.required else ()
    return ReservationAffinity(wire.name, equalities(wire.reservation_selector or {}), terms, wire.tolerations or ())


def parse_allocated(meta: Metadata) -> ReservationRef | None:
    """The Reservation that a bound pod uses. One that cannot be read frees no reserved room, so it harms nobody."""
    try:
        return annotation(meta, ALLOCATED, ReservationRef) if ALLOCATED in meta.annotations else None
    except InvalidValueError:
        return None


def allocated_annotation(reservation: ReservationRef | None) -> dict[str, str]:
    return {ALLOCATED: msgspec.json.encode(reservation).decode()} if reservation else {}
