"""A bad prompt becomes a case through a real server and a real browser. The tutorial takes it on to a gate."""

import json
import re
import time

import httpx
import pytest

from support.browser import browser, page  # noqa: F401
from support.manual import Reader

pytestmark = pytest.mark.end_to_end

SHIP = """
export OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4319 SPANLOOM_SNAPSHOT_RATE=1
SUPPORT_PROMPT=v2 opentelemetry-instrument python examples/support_agent.py
"""


@pytest.fixture
def reader(tmp_path):
    with Reader(tmp_path, {}, {}) as reader:
        yield reader


@pytest.fixture
def client(reader):
    with httpx.Client(base_url=reader.serve()) as client:
        yield client


def test_a_bad_prompt_ends_as_a_case(reader, client, page):  # noqa: F811
    reader.run(SHIP)
    deadline = time.monotonic() + 60
    while "needless calls" not in client.get("/review").text and time.monotonic() < deadline:
        time.sleep(0.2)
    assert re.search(r"v2 +.*needless_calls", reader.run("spanloom review list"))

    page.goto("/review")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    page.get_by_label("Text that the answer must have").fill("[kb-refunds]")
    assert "[REDACTED:card]" in page.inner_text("main")
    for key in ("Escape", "1", "a", "Control+Enter"):
        page.keyboard.press(key)
    assert "Its case is in regressions" in page.get_by_role("status").inner_text()
    assert "Nothing waits for review" in page.inner_text("main")

    text = reader.run("spanloom dataset export regressions")
    case = json.loads(text)
    assert case["expected"] == {"contains": ["[kb-refunds]"]}
    assert (case["source"]["prompt_version"], case["source"]["failure_mode"]) == ("v2", "retrieval")
    assert "4242 4242" not in text and "customer@example.com" not in text
