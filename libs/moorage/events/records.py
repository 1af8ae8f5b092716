"""Events on the wire: a JSON envelope that says which log, writer, epoch and number an event belongs to."""

import operator
from functools import lru_cache, reduce
from typing import NamedTuple

import msgspec

from moorage.events import _shadow, _usage, checkpoints, control, decisions, facts, nodes, objects, outcomes
from moorage.events.authorship import belongs_under, may_write
from moorage.events.base import Event, Family
from moorage.events.subjects import is_in, stem
from moorage.model.values import quote

KINDS: tuple[type[Event], ...] = (
    facts.PodSeen,
    facts.PodDeleted,
    facts.NodeSeen,
    facts.NodeDeleted,
    facts.TopologySeen,
    facts.TopologyDeleted,
    facts.ClassSeen,
    facts.ClassDeleted,
    facts.SliceSeen,
    facts.SliceDeleted,
    facts.TaintRuleSeen,
    facts.TaintRuleDeleted,
    facts.ClaimSeen,
    facts.ClaimDeleted,
    facts.GroupSeen,
    facts.GroupDeleted,
    facts.SloConfigSeen,
    facts.SloConfigDeleted,
    facts.NodeSloSeen,
    facts.NodeSloDeleted,
    objects.NamespaceSeen,
    objects.QueueSeen,
    objects.HierarchySeen,
    objects.OwnerSeen,
    objects.ReservationSeen,
    objects.PriorityClassSeen,
    objects.BudgetSeen,
    objects.VolumeClaimSeen,
    objects.VolumeSeen,
    objects.StorageClassSeen,
    objects.CapacitySeen,
    objects.CsiNodeSeen,
    objects.CsiDriverSeen,
    objects.AttachmentSeen,
    objects.ObjectDeleted,
    facts.ApiMissing,
    facts.ApiFound,
    facts.ListStarted,
    facts.ListEnded,
    decisions.PodPlaced,
    decisions.PodResized,
    decisions.PodRefused,
    decisions.FenceRequested,
    decisions.ExtendedClaimNamed,
    decisions.ClaimAssigned,
    decisions.ReleaseRequested,
    decisions.VolumeAssigned,
    decisions.VolumeReleased,
    decisions.EvictionRequested,
    decisions.MemberConfirmed,
    decisions.GroupStatusChanged,
    decisions.GroupRefused,
    decisions.QueueStatusChanged,
    decisions.QueueHistoryChanged,
    decisions.ReservationStatusChanged,
    decisions.ProblemFound,
    outcomes.PodBound,
    outcomes.BindVoided,
    outcomes.BindFailed,
    outcomes.PodFenced,
    outcomes.StatusWriteFailed,
    outcomes.ClaimWriteFailed,
    nodes.DesiredStateSet,
    nodes.HardwareReported,
    nodes.NetworkReported,
    nodes.TrafficReported,
    nodes.PinningReported,
    nodes.GpuUsageReported,
    _shadow.PodShadowed,
    _shadow.GangShadowed,
    _shadow.RuleShadowed,
    control.EpochStarted,
    control.PlannerStarted,
    control.PlannerStopped,
    control.ClockTicked,
    control.StepTaken,
    control.SyncRequested,
    control.ViewConfirmed,
    checkpoints.CheckpointStarted,
    checkpoints.ChunkWritten,
    checkpoints.CheckpointWritten,
    control.UnreviewedFieldFound,
    control.PartWritten,
    _usage.UsageSummarized,
    control.HeartbeatSent,
)


class Origin(NamedTuple):
    """Which log a message was meant for, who wrote it, and its place in that writer's numbering."""

    log: str
    writer: str
    epoch: int = 0
    """The writer's epoch. Zero for a writer that has many copies and no leader, whose messages are not numbered."""
    number: int = 0


class Unknown(NamedTuple):
    """Stands in for an event of a kind that a later version added."""

    kind: str
    affects_ledger: bool


class Undecodable(NamedTuple):
    """Stands in for an event that cannot be decoded."""

    error: str


class Record(NamedTuple):
    """One message as read from the log, with its decoded event."""

    sequence: int
    time_ms: int
    """When the message was stored, by the clock of the NATS server."""
    subject: str
    origin: Origin | None
    """The message's origin. None if even the envelope cannot be decoded, or the message disagrees with its subject."""
    event: Event | Unknown | Undecodable


class _Envelope(msgspec.Struct, gc=False):
    log: str
    writer: str
    epoch: int
    number: int
    affects_ledger: bool
    event: msgspec.Raw


class _Kind(msgspec.Struct):
    kind: str


_NAMES = {kind.__name__ for kind in KINDS}
_envelopes = msgspec.json.Decoder(_Envelope)
_events: msgspec.json.Decoder[Event] = msgspec.json.Decoder(reduce(operator.or_, KINDS))
_BAD_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

encode_event = msgspec.json.Encoder().encode


def encode(origin: Origin, event: Event) -> bytes:
    return encode_event(_Envelope(*origin, event.family is Family.FACT, msgspec.Raw(encode_event(event))))


def encode_instead(origin: Origin, event: Event, substitute: bytes) -> bytes:
    """The event's envelope around other JSON."""
    return encode_event(_Envelope(*origin, event.family is Family.FACT, msgspec.Raw(substitute)))


def decode(sequence: int, time_ms: int, subject: str, data: bytes) -> Record:
    try:
        envelope = _envelopes.decode(data)
    except _BAD_JSON as error:
        return Record(sequence, time_ms, subject, None, Undecodable(str(error)))
    event = decode_event(envelope.event, envelope.affects_ledger)
    if mismatch := _mismatch(subject, envelope.writer, event):
        return Record(sequence, time_ms, subject, None, Undecodable(mismatch))
    origin = Origin(envelope.log, envelope.writer, envelope.epoch, envelope.number)
    return Record(sequence, time_ms, subject, origin, event)


def _mismatch(subject: str, writer: str, event: Event | Unknown | Undecodable) -> str:
    kind: type = type(event)
    if subject.rsplit(".", 3)[0] == _own_stem(writer, kind):
        return ""
    if not may_write(writer, subject):
        return f"the writer {quote(writer)} has no say under its subject"
    if isinstance(event, Event) and not belongs_under(subject, event, writer):
        return f"this {type(event).__name__} does not belong under its subject"
    if isinstance(event, Unknown) and event.affects_ledger and is_in(Family.REPORT, subject):
        return "a report cannot affect the ledger"
    return ""


@lru_cache(maxsize=1024)
def _own_stem(writer: str, kind: type) -> str | None:
    """The stem of a kind of fact, decision or outcome, if the writer may send those. Nearly every message has one."""
    is_common = issubclass(kind, facts.Fact | decisions.Decision | outcomes.Outcome)
    return stem(kind) if is_common and may_write(writer, f"{stem(kind)}.") else None


def decode_event(data: msgspec.Raw, affects_ledger: bool) -> Event | Unknown | Undecodable:
    try:
        return _events.decode(data)
    except _BAD_JSON as error:
        try:
            kind = msgspec.json.decode(data, type=_Kind).kind
        except _BAD_JSON:
            return Undecodable(str(error))
        return Undecodable(f"{kind}: {error}") if kind in _NAMES else Unknown(kind, affects_ledger)
