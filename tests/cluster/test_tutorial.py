"""Runs the commands of docs/tutorial.md against a real demo, and compares what they print with what the page shows."""

import re
import shlex
import subprocess
import sys
import time

import pytest

from moorage.lab.processes import Process
from tests.support.cluster import said

VARYING = (
    r"\d{4}-\d\d-\d\d \d\d:\d\d:[\d.]+",  # a time
    r"\d{4}-\d\d-\d\dT[\d:.]+Z +\d+",  # a time and a sequence
    r"(?<=message )\d+",
    r"[1-9]\d*(?= (messages|decisions|steps)\b)",
)


def steps_of(page):
    """Each command in the page's console blocks, with the output that is shown below it."""
    blocks = re.findall(r"^```console\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    return [step.partition("\n")[::2] for block in blocks for step in re.split(r"(?m)^\$ ", block)[1:]]


def is_shown(printed, shown):
    """`...` stands for any text. Spacing, the length of a table's rule, and what varies between runs do not count."""

    def plain(text):
        return " ".join(re.sub("|".join([*VARYING, "─+"]), "#", text).split())

    return bool(re.fullmatch(".*".join(re.escape(part.strip()) for part in plain(shown).split("...")), plain(printed)))


def run(script, **options):
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-ec", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
    return done.returncode, done.stdout


def follow(steps, demo_output):
    """As a user in the second terminal would."""
    exports = []
    for command, shown in steps:
        if command == "export KUBECONFIG=...":
            command = re.search("export KUBECONFIG=.*", demo_output)[0]
        # `explain` and `events` may be ahead of the log, which a person typing never is.
        deadline = time.monotonic() + (30 if command.startswith(("moorage explain", "moorage events")) else 0)
        while True:
            status, printed = run("\n".join([*exports, command]), timeout=90)
            if status == 0 and is_shown(printed, shown):
                break
            assert time.monotonic() < deadline, f"$ {command}\nexited with {status}:\n{printed}\nThe page has:\n{shown}"
        if command.startswith("export "):
            exports.append(command)


@pytest.fixture
def checkout(pytestconfig, tmp_path, monkeypatch):
    """A working directory with what the tutorial uses of a checkout, so that it writes nothing to the real one."""
    for name in ("Makefile", "examples"):
        (tmp_path / name).symlink_to(pytestconfig.rootpath / name)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    monkeypatch.delenv("MAKELEVEL", raising=False)
    return tmp_path


async def test_every_command_prints_what_the_page_shows(pytestconfig, checkout):
    (make, shown), *steps = steps_of((pytestconfig.rootpath / "docs/tutorial.md").read_text())
    assert len(steps) > 20
    _, recipe = run(f"{make} --dry-run --old-file .venv/.installed")  # so that make installs nothing
    demo = Process("demo", shlex.split(recipe), checkout / "demo.log")
    try:
        await said(demo, "moorage top")
        assert is_shown(demo.log.read_text(), shown), demo.log.read_text()
        follow(steps, demo.log.read_text())
    finally:
        demo.stop(grace_seconds=15)
    assert "Traceback" not in demo.log.read_text()


@pytest.mark.parametrize(
    ("printed", "matches"),
    [
        ("a is bound\n  CPUs  6-7\nmore\nWrote 12 messages", True),
        ("a is bound\n  CPUs  4-5\nmore\nWrote 12 messages", False),
        ("a is bound\n  CPUs  6-7\nmore\nWrote 0 messages", False),
        ("warning\na is bound\n  CPUs  6-7\nWrote 12 messages", False),
    ],
)
def test_only_what_is_left_out_or_varies_may_differ(printed, matches):
    assert is_shown(printed, "a is bound\nCPUs 6-7\n...\nWrote 271 messages\n") is matches
