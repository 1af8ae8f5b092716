import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.events.base import Event
from moorage.events.control import EpochStarted
from moorage.events.decisions import FenceRequested, Step
from moorage.events.facts import NodeDeleted, PodDeleted
from moorage.events.nodes import DesiredStateSet, PinningReported
from moorage.events.numbering import Numbering, Verdict
from moorage.events.records import KINDS, Origin, Undecodable, Unknown, decode, encode
from moorage.events.subjects import desired_subject, escape, subject_of
from moorage.events.view import View
from moorage.model.desired import DesiredState, Enforcement, PinningReport
from moorage.model.pods import PodRef

ORIGIN = Origin("log", "watcher", 3, 7)


def test_the_wire_format():
    event = PodDeleted(PodRef("u", "shop", "db.0"), "node.example.com")
    assert subject_of(event, "watcher") == "moorage.v1.fact.pod-deleted.node%2Eexample%2Ecom.shop.db%2E0"
    assert json.loads(encode(ORIGIN, event)) == {
        "log": "log",
        "writer": "watcher",
        "epoch": 3,
        "number": 7,
        "affects_ledger": True,
        "event": {
            "kind": "PodDeleted",
            "pod": {"uid": "u", "namespace": "shop", "name": "db.0"},
            "node": "node.example.com",
        },
    }


def test_every_kind_of_event_can_be_decoded():
    def leaves(kind):
        return {leaf for child in kind.__subclasses__() for leaf in leaves(child)} or {kind}

    assert leaves(Event) == set(KINDS)


@given(st.text(), st.text())
def test_any_name_makes_one_token_of_its_own(a, b):
    assert re.fullmatch(r"[A-Za-z0-9%_-]+", escape(a))
    assert (escape(a) == escape(b)) == (a == b)


def test_fields_that_a_later_version_adds_are_skipped():
    message = json.loads(encode(ORIGIN, NodeDeleted("n"))) | {"trace": "x"}
    message["event"]["why"] = {"deep": [1]}
    assert decode(1, 0, subject_of(NodeDeleted("n"), "watcher"), json.dumps(message).encode()).event == NodeDeleted("n")


@given(st.binary() | st.sampled_from([b"{}", b"[" * 10_000, encode(ORIGIN, NodeDeleted("n")).replace(b'"n"', b"1")]))
def test_garbage_is_a_value_not_an_exception(data):
    assert isinstance(decode(1, 0, subject_of(NodeDeleted("n"), "watcher"), data).event, Undecodable)


@pytest.mark.parametrize(
    ("origin", "verdict"),
    [
        (ORIGIN._replace(number=8), Verdict.NEXT),
        (ORIGIN, Verdict.REPEAT),
        (ORIGIN._replace(number=9), Verdict.AFTER_GAP),
        (ORIGIN._replace(epoch=2, number=8), Verdict.VOID),
        (ORIGIN._replace(log="other", number=8), Verdict.VOID),
        (ORIGIN._replace(epoch=4, number=1), Verdict.NEXT),
        (ORIGIN._replace(epoch=4, number=2), Verdict.AFTER_GAP),
        (Origin("log", "binder"), Verdict.NEXT),
    ],
)
def test_numbering(origin, verdict):
    numbering = Numbering("log")
    numbering.judge(ORIGIN)
    assert numbering.judge(origin) is verdict


REPORT = PinningReported("a", PinningReport(Enforcement.OFF))
REPORTS = subject_of(REPORT, "enforcer")
FENCE = FenceRequested(Step(1, 1, 1), PodRef("u", "shop", "db"), "7")
STARTED = EpochStarted("me")


@pytest.mark.parametrize(
    ("subject", "writer", "event", "cause"),
    [
        (REPORTS, "enforcer", FENCE, "this FenceRequested does not belong"),
        (REPORTS, "enforcer", NodeDeleted("a"), "this NodeDeleted does not belong"),
        (
            REPORTS,
            "enforcer",
            PinningReported("b", PinningReport(Enforcement.OFF)),
            "this PinningReported does not belong",
        ),
        (REPORTS, "planner", REPORT, "the writer 'planner' has no say"),
        (REPORTS, "watcher", STARTED, "the writer 'watcher' has no say"),
        (subject_of(STARTED, "allocator"), "planner", STARTED, "the writer 'planner' has no say"),
        (subject_of(STARTED, "planner-gpu"), "planner", STARTED, "the writer 'planner' has no say"),
        (subject_of(FENCE, "planner"), "watcher", FENCE, "the writer 'watcher' has no say"),
        (subject_of(FENCE, "planner"), "planner", NodeDeleted("a"), "this NodeDeleted does not belong"),
        (desired_subject("a"), "registrar", DesiredStateSet(DesiredState("b")), "this DesiredStateSet does not belong"),
    ],
)
def test_a_message_that_is_not_what_its_subject_says_has_no_event_and_no_epoch(subject, writer, event, cause):
    record = decode(1, 0, subject, encode(Origin("log", writer, 99, 1), event))
    assert (record.origin, cause in record.event.error) == (None, True)


def test_a_report_of_a_later_version_is_skipped_and_cannot_stop_the_planner():
    message = json.loads(encode(Origin("log", "enforcer"), REPORT)) | {"event": {"kind": "WeatherReported"}}
    assert decode(1, 0, REPORTS, json.dumps(message).encode()).event == Unknown("WeatherReported", False)
    (view := View("log")).apply(decode(1, 0, REPORTS, json.dumps(message | {"affects_ledger": True}).encode()))
    assert (view.undecodable, view.too_new, view.fault) == (1, "", "")
