"""The URL that says where NATS is and how to log in, and the flags that add to it."""

import pytest
from typer.testing import CliRunner

from moorage.bus.access import Access
from moorage.cli.main import app


def test_any_path_survives_the_url_and_no_password_is_shown():
    access = Access("tls://me:hunter2@a:1,tls://b:2", "/a b/c,d?e&f=%.crt", "node.1", "/@/#")
    assert (Access.parse(access.url), access.shown) == (access, "tls://a:1,tls://b:2")


def test_a_login_has_its_own_inbox_and_its_password_loses_only_the_line_end(tmp_path):
    (file := tmp_path / "password").write_text(" hunter2 \n")
    options = Access("nats://a:1", "", "node.1", str(file)).options()
    assert (options["password"], options["inbox_prefix"]) == (" hunter2 ", "_INBOX.node%2E1")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--nats-user=me", "--nats-user and --nats-password-file go together"),
        ("--nats-user=me --nats-password-file=missing", "missing: No such file or directory"),
        ("--nats-user=me --nats-password-file=empty", "empty: it is empty"),
        ("--nats-ca=missing", "as the authority for NATS: No such file or directory"),
        ("--nats-ca=empty", "it holds no certificate in PEM"),
        ("--nats=nats://127.0.0.1:1?password=hunter2", "only these parameters: ca, user, password-file"),
    ],
)
def test_a_login_that_cannot_work_is_refused_at_start(flags, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").touch()
    result = CliRunner().invoke(app, ["events", "--nats=nats://127.0.0.1:1", *flags.split()])
    assert (result.exit_code, said in result.output, "hunter2" in result.output) == (1, True, False)
