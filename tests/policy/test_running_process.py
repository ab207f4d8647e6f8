"""`spanloom snapshot` and edits of the policy file, against a service that runs under the launcher."""

import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from spanloom.cli import main
from spanloom.policy import edit, pseudonym
from support.launch import command
from support.manual import examples

pytestmark = pytest.mark.end_to_end

SERVICE = """
import sys, spanloom
from spanloom.testing import capture_spans

with capture_spans() as spans:
    for line in sys.stdin:
        with spanloom.context(**dict([line.split()])):
            spanloom.agent("say")(lambda text: None)("hello")
        print("spanloom.input" in spans.all()[-1].attributes, flush=True)
"""


@contextmanager
def service(tmp_path, **env):
    """Gives a function that serves one request, and says whether its content was captured."""
    (tmp_path / "app.py").write_text(SERVICE)
    env = {**os.environ, "SPANLOOM_POLICY": str(tmp_path / "policy.toml"), "OTEL_TRACES_EXPORTER": "none", **env}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        open(tmp_path / "stderr", "w") as log,
        subprocess.Popen(command(tmp_path / "app.py"), env=env, stderr=log, **pipes) as process,
    ):

        def is_captured(request):
            print(request, file=process.stdin, flush=True)
            return {"True\n": True, "False\n": False}[process.stdout.readline()]

        yield is_captured


def soon(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_on_off_expiry_and_a_broken_edit(tmp_path):
    path, ann = tmp_path / "policy.toml", "user_id ann@example.com"
    path.write_text('[workflows.refunds]\nrisk = "high"\n')
    with service(tmp_path) as is_captured:
        assert is_captured("workflow_id refunds") and not is_captured("workflow_id other") and not is_captured(ann)
        assert main(["snapshot", "--policy", str(path), "--user", pseudonym("ann@example.com")]) == 0
        soon(lambda: is_captured(ann))
        assert not is_captured("user_id bob") and not is_captured("session_id ann@example.com")

        assert main(["snapshot", "--policy", str(path), "--user", "ann@example.com", "--off"]) == 0
        assert main(["snapshot", "--policy", str(path), "--tenant", "acme", "--for", "5s"]) == 0
        soon(lambda: is_captured("tenant_id acme"))
        assert not is_captured(ann)

        path.write_text("\n[workflows.refunds\n")
        soon(lambda: is_captured("workflow_id refunds") and "line 2" in (tmp_path / "stderr").read_text())
        assert is_captured("workflow_id refunds")
        soon(lambda: not is_captured("tenant_id acme"))


def test_a_policy_broken_at_start_means_no_content_until_it_is_mended(tmp_path):
    (tmp_path / "policy.toml").write_text("[redaction]\nallow = 3\n")
    with service(tmp_path, SPANLOOM_SNAPSHOT_RATE="1") as is_captured:
        assert not is_captured("user_id bob")
        (tmp_path / "policy.toml").write_text("[redaction]\n")
        soon(lambda: is_captured("user_id bob"))
    assert (tmp_path / "stderr").read_text().count("line 2: redaction.allow") == 1


def test_the_commands_in_the_docs(tmp_path, configure, capsys):
    configure(policy=tmp_path / "policy.toml")
    for line in re.findall("^spanloom (snapshot .*)", examples("docs/privacy.md", "sh")[0].text, re.M):
        assert main(shlex.split(line, comments=True)) == 0
    on, off, listed = capsys.readouterr().out.splitlines()
    assert on.startswith("capturing user u-17 until") and off.endswith("for nothing") and listed == "[]"


def test_the_command_needs_no_fcntl(tmp_path):
    code = "import sys; sys.modules['fcntl'] = None; from spanloom.cli import main; sys.exit(main(sys.argv[1:]))"
    subprocess.run([sys.executable, "-c", code, "snapshot", "--policy", tmp_path / "p.toml", "--user", "a"], check=True)
    assert [path.name for path in tmp_path.iterdir()] == ["p.toml"]


def test_a_lock_left_by_a_killed_command_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(edit, "LOCK_SECONDS", 0)
    (tmp_path / ".p.toml.lock").mkdir()
    assert main(["snapshot", "--policy", str(tmp_path / "p.toml"), "--user", "a"]) != 0
    assert ".p.toml.lock" in capsys.readouterr().err
