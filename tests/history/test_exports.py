"""The recorded logs that every version must read, and exports that were damaged or saved again."""

import codecs
import json
import re

import pytest

from moorage.bus import asyncapi
from moorage.events.base import Event
from moorage.events.facts import NodeDeleted
from moorage.events.records import Origin, decode, encode, encode_event
from moorage.history import lines
from moorage.history.exports import Export
from moorage.history.moments import END, Moment, parse_moment
from moorage.history.sources import Message
from moorage.model.values import InvalidValueError
from tests.support.exports import found, moorage, replayed
from tests.support.recording import BOUND, RECORDINGS

ALL = sorted(RECORDINGS.glob("*.jsonl"))
FIRST = RECORDINGS / "0.1.0.jsonl"
LINES = FIRST.read_bytes().splitlines(keepends=True)


def holds(new, old):
    """Every field that was recorded is still there, with its value."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("path", ALL, ids=lambda path: path.stem)
async def test_a_recording_is_decoded_whole(path):
    async for record, data in Export(path).messages():
        assert isinstance(record.event, Event), record
        assert holds(json.loads(encode_event(record.event)), json.loads(data)["event"]), record


@pytest.mark.parametrize("path", ALL, ids=lambda path: path.stem)
def test_a_recording_can_be_searched_and_shows_its_past(path):
    def bound(*flags):
        cluster = replayed(path, *flags)["cluster"]
        assert cluster["complete"]
        return {f["pod"]["ref"]["name"] for f in cluster["facts"] if f["kind"] == "PodSeen" and "node" in f["pod"]}

    assert len(moorage("events", path).splitlines()) == len(path.read_bytes().splitlines()) - 2
    eviction = found(path, "--pod=batch", "--kind=EvictionRequested")[0]
    assert bound() == BOUND
    assert bound("--at", eviction["sequence"]) == BOUND - {"urgent", "latecomer"} | {"batch"}
    assert re.search(r"default/worker-1 .* CPUs [-0-9]+ +gpu-. +gang job", moorage("replay", path))
    assert "default/secretive: " in "".join(moorage("replay", path, "--node", node) for node in ("plain", "gpus"))


@pytest.mark.parametrize(
    "save",
    [
        lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"),
        lambda data: data.rstrip(),
        lambda data: b"\n" + data.replace(b"\n", b" \n\n"),
    ],
    ids=["BOM and CRLF", "no last newline", "blank lines"],
)
def test_an_export_that_was_saved_again_reads_the_same(tmp_path, save):
    (path := tmp_path / "saved").write_bytes(save(FIRST.read_bytes()))
    assert (found(path), replayed(path)) == (found(FIRST), replayed(FIRST))


@pytest.mark.parametrize(
    ("parts", "line", "words"),
    [
        ([], 1, "it is empty"),
        ([b"\x1f\x8b\x08\x00\xff\n"], 1, "does not begin as an export does"),
        ([FIRST.read_text().encode("utf-16")], 1, "UTF-16"),
        (LINES[1:], 1, "does not begin as an export does"),
        ([LINES[0].replace(b'"version":1', b'"version":2'), *LINES[1:]], 1, "needs a later Moorage"),
        (LINES[:1], 1, "cut short"),
        (LINES[:40], 40, "cut short"),
        ([*LINES[:40], LINES[40][:50]], 41, "cut short"),
        ([*LINES[:40], LINES[40][:50], *LINES[41:]], 41, "damaged"),
        ([*LINES[:40], b"\xff\x00\x1b[2J\n", *LINES[41:]], 41, "damaged"),
        ([*LINES[:40], LINES[40].replace(b'"epoch":', b'"epoch":1'), *LINES[41:]], 41, "does not match its checksum"),
        ([*LINES[:40], re.sub(rb'"time":"....', b'"time":"0001', LINES[40]), *LINES[41:]], 41, "in the year 1"),
        ([*LINES[:40], *LINES[39:]], 41, "out of order"),
        ([*LINES[:40], *LINES[41:]], len(LINES) - 1, f"{len(LINES) - 2} messages, but holds {len(LINES) - 3}"),
        (LINES * 2, len(LINES) + 1, "there is more after"),
        ([*LINES[:3], b'{"message":' + b"[" * 100_000 + b"\n"], 4, "nested deeper than 64"),
        ([*LINES[:3], b" " * lines.LONGEST_LINE_BYTES, b"{}"], 4, "longer than 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_export_is_refused_with_file_and_line_before_anything_is_printed(tmp_path, parts, line, words):
    (path := tmp_path / "bad").write_bytes(b"".join(parts))
    for command in ("events", "replay"):
        assert re.fullmatch(rf"moorage: {path}:{line}: [ -~]*{words}[ -~]*\n", moorage(command, path, status=1))


def test_what_is_no_export_at_all(tmp_path):
    with (huge := tmp_path / "huge").open("wb") as file:
        file.truncate(lines.LARGEST_FILE_BYTES + 1)
    for path, words in [(huge, "larger than 64 GiB"), (tmp_path, "not a regular file"), (tmp_path / "x", "No such")]:
        assert words in moorage("events", path, status=1)


def test_what_a_header_says_stays_text(tmp_path):
    header = json.loads(LINES[0]) | {"selection": "\x9b2J"}
    (path := tmp_path / "hostile").write_bytes(b"".join([json.dumps(header).encode() + b"\n", *LINES[1:]]))
    assert r"only the events of \x9b2J;" in moorage("replay", path, status=1)


def test_an_export_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "old").write_text("precious")
    monkeypatch.setattr(lines, "encode_line", full)
    assert "cannot write" in moorage("events", FIRST, "--export", path, status=1)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("old", "precious")]


GOOD = encode(Origin("log", "watcher"), NodeDeleted('\\"' + "[{" * 100))


@pytest.mark.parametrize(
    "data",
    [
        GOOD,
        b"",
        b"\xff\n",
        GOOD + b" ",
        GOOD.replace(b",", b",\n"),
        GOOD.replace(b"NodeDeleted", b"FromTheFuture"),
        GOOD.replace(b'"kind"', b'"x":"\xff","kind"'),
        GOOD.replace(b'"kind"', b'"x":' + b"[" * 62 + b"]" * 62 + b',"kind"'),
    ],
    ids=range(8),
)
def test_whatever_is_on_the_bus_fits_in_a_line(data):
    message = Message(decode(1, 5, "subject", data), data)
    text = lines.encode_line(message, with_checksum=True)
    line = lines.decode_line(text)
    assert (line.to_message(), line.is_intact, text.decode().count("\n")) == (message, True, 1)
    assert not lines.is_nested_deeper(text, lines.DEEPEST_NESTING)


def test_moments():
    noon = Moment(time_ms=43_200_000)
    written = ["1970-01-01T12:00", "1970-01-01 12:00:00 UTC", "1970-01-01T14:00+02:00", str(noon), "1h"]
    assert {parse_moment(text, now_ms=46_800_000) for text in written} == {noon}
    assert (parse_moment("17"), parse_moment("now")) == (Moment(17), END)
    for text in ("", "tuesday", "-5", "2026-13-01", "0001-01-01T00:00+05:00"):
        with pytest.raises(InvalidValueError, match="is not a moment"):
            parse_moment(text)


def test_the_asyncapi_document_is_current(pytestconfig):
    assert (pytestconfig.rootpath / "docs/asyncapi.json").read_text() == asyncapi.render(), "run `make schema`"


def test_the_asyncapi_document_describes_the_recorded_messages():
    document = json.loads(asyncapi.render())
    schemas = document["components"]["schemas"]
    for line in found(FIRST):
        message, event = line["message"], line["message"]["event"]
        address = document["channels"][event["kind"]]["address"]
        assert re.fullmatch(re.sub(r"\{\w+\}", "[^.]+", address), line["subject"])
        assert set(message) == set(schemas["Envelope"]["required"])
        assert set(schemas[event["kind"]]["required"]) <= set(event) <= set(schemas[event["kind"]]["properties"])
