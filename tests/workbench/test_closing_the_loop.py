"""docs/regression.md, step by step: its own commands, a real server and a real browser."""

import json
import os
import re
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from xml.etree import ElementTree

import httpx
import pytest

from support.browser import browser, page  # noqa: F401
from support.launch import ROOT

GUIDE = (ROOT / "docs" / "regression.md").read_text("utf-8")
SERVE, SHIP, LIST, EXPORT, GOOD, BAD, *_ = map(textwrap.dedent, re.findall(r"```sh\n(.*?) *```", GUIDE, re.DOTALL))
ENV = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture
def client(tmp_path):
    """The guide's server, on a free port."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    command = [*SERVE.split(), "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, env=ENV, stderr=subprocess.PIPE, text=True) as server:
        try:
            with httpx.Client(base_url=re.search(r"http://[\d.:]+", server.stderr.readline())[0]) as client:
                yield client
        finally:
            server.terminate()


def test_a_bad_prompt_ends_as_a_gate(tmp_path, client, page):  # noqa: F811
    def run(commands, status=0):
        commands = commands.replace("http://127.0.0.1:4319", str(client.base_url).rstrip("/"))
        done = subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=ENV, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        assert "contained its own" not in done.stderr
        return done.stdout

    run(SHIP)
    deadline = time.monotonic() + 60
    while "needless calls" not in client.get("/review").text and time.monotonic() < deadline:
        time.sleep(0.2)
    assert re.search(r"v2 +.*needless_calls", run(LIST))

    page.goto("/review")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    page.get_by_label("Text that the answer must have").fill("[kb-refunds]")
    assert "[REDACTED:card]" in page.inner_text("main")
    for key in ("Escape", "1", "a", "Control+Enter"):
        page.keyboard.press(key)
    assert "Its case is in regressions" in page.get_by_role("status").inner_text()
    assert "Nothing waits for review" in page.inner_text("main")

    run(EXPORT)
    text = (tmp_path / "regressions.jsonl").read_text("utf-8")
    case = json.loads(text)
    assert case["expected"] == {"contains": ["[kb-refunds]"]}
    assert (case["source"]["prompt_version"], case["source"]["failure_mode"]) == ("v2", "retrieval")
    assert "4242 4242" not in text and "customer@example.com" not in text

    assert "Passed: no regression in 1 case." in run(GOOD)
    assert "the answer lacks '[kb-refunds]'" in run(BAD, status=1)
    assert "| `steps` | 5.0 | 8.0 |" in (tmp_path / "report.md").read_text("utf-8")
    failed = {test.get("name") for test in ElementTree.parse(tmp_path / "report.xml").findall(".//*[failure]")}
    assert failed >= {case["id"], "steps", "tokens", "cost"}

    (tmp_path / "test_gate.py").write_text(re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1])
    assert "1 passed" in run("SUPPORT_PROMPT=v1 pytest -q test_gate.py")
    assert len(json.loads(run("spanloom traces --json"))) == 1  # the gate's runs are not production traffic
