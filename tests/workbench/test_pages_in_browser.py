"""The pages in a real Chromium."""

import json

import pytest

from spanloom.semconv import attributes as A
from spanloom.semconv.record import Event, Link
from spanloom.semconv.types import SPAN_TYPES
from spanloom.workbench.access import tokens
from spanloom.workbench.example import generate
from spanloom.workbench.store.search import Filter
from support.browser import browser, page  # noqa: F401
from support.launch import ROOT, launch
from support.workbench import refund_task, span

pytestmark = pytest.mark.end_to_end

# ruff: noqa: F811
MANY = ["/", "/sessions", "/tasks", "/findings", "/stats", "/explain", "/compare"]
MARKUP = "\"'><img class=x src=x></title><b class=x>退款{{7*7}}"
# The lowest WCAG contrast of any visible text against what is behind it.
CONTRAST = """() => {
  const parts = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (value) => (value /= 255) <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4;
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const behind = (node) => {
    const colour = parts(getComputedStyle(node).backgroundColor);
    return colour[3] === 0 ? behind(node.parentElement) : colour;
  };
  const texts = [...document.querySelectorAll("body *")].filter((node) =>
    node.checkVisibility() && [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim()));
  return Math.min(...texts.map((node) => {
    const ratio = light(parts(getComputedStyle(node).color)) / light(behind(node));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture
def week(store):
    """Generated traffic, and its newest failed task."""
    generate(store, end_ns=1_798_898_400 * 10**9)
    return store.find(Filter(status="failed"), limit=1)[0]


def test_two_clicks_lead_from_the_overview_to_a_failing_trace(page, week):
    page.goto("/")
    anomaly = page.locator(".anomalies tr", has_text="Failed tasks")
    anomaly.get_by_role("link", name="Tasks").click()
    page.locator("tbody a").first.click()
    assert page.url.endswith(week.ref)
    assert "Next step:" in page.locator(".findings .cause").inner_text()
    assert "failed" in page.locator(".row[aria-current]").inner_text()

    page.goto("/")
    column = page.locator("figure").first.locator("svg a:has(.column)").last
    count = column.locator("title").text_content().split(" · ")[1].removeprefix("all ")
    column.locator(".column").click(position={"x": 1, "y": 1})
    assert page.locator("h1").inner_text() == f"Tasks {count}"


def test_a_real_run_of_the_example_agent(page, db, tmp_path):
    env = {"OTEL_TRACES_EXPORTER": "local", "SPANLOOM_DB": db, "SPANLOOM_SNAPSHOT_RATE": 1, "OPENAI_API_KEY": ""}
    launch(tmp_path, ROOT / "examples" / "support_agent.py", env=env)
    page.goto("/tasks")
    page.locator("[data-row]").click()
    assert "look_up_order" in page.locator(".row.failed").inner_text()
    assert "inferred" in page.locator(".row", has_text="step 1").inner_text()
    assert "[REDACTED:email]" in page.get_by_role("region", name="Conversation").inner_text()
    assert page.locator(".retrieval tr", has_text="kb-refunds").inner_text().split()[-2:] == ["yes", "yes"]
    page.get_by_role("region", name="Answer and its evidence").get_by_role("link", name="issue_refund").click()
    page.locator("#details", has_text='"amount": 39.9').wait_for()


def test_the_keyboard_reaches_a_spans_details(page, store):
    store.add(spans := refund_task(session_id="s1"))
    page.goto("/")
    page.keyboard.press("Tab")
    assert page.locator(":focus").inner_text() == "Skip to content"
    page.keyboard.type("/s1\n")
    page.wait_for_url("**/sessions/one?id=s1")
    page.keyboard.type("j\n")
    page.wait_for_url("**/tasks/*")
    page.keyboard.type("jjjk\n")
    page.locator("#details h3", has_text="execute_tool get_order").wait_for()
    assert f"span={spans[2].span_id:016x}" in page.url
    page.keyboard.press("d")
    assert page.locator(":focus").get_attribute("id") == "details"
    page.reload()  # the address alone, with no help from the script, shows the same
    assert page.locator("#details h3").inner_text() == "execute_tool get_order"


def test_bars_lie_where_their_spans_do(page, store):
    store.add(spans := refund_task())
    page.goto(f"/tasks/{spans[0].trace_id:032x}")
    whole, *parts = (bar.bounding_box() for bar in page.locator(".row rect").all())
    placed = [[round(10 * size / whole["width"], 1) for size in (bar["x"] - whole["x"], bar["width"])] for bar in parts]
    assert placed == [[0, 2], [2, 3], [5, 4]]


def marked_task(start, version):
    part = dict.fromkeys(("content", "name", "arguments", "response"), MARKUP)
    said = [part | {"type": kind} for kind in ("text", "reasoning", "tool_call", "tool_call_response", MARKUP)]
    messages = json.dumps([{"role": role, "parts": said} for role in (MARKUP, "user", "assistant")])
    documents = json.dumps([dict.fromkeys(("id", "rank", "source", "content"), MARKUP)])
    attributes = dict.fromkeys([MARKUP, *(A.REGISTRY.keys() - {A.DUPLICATE, A.TASK})], MARKUP)
    attributes |= {A.INPUT_MESSAGES: messages, A.DOCUMENTS: documents, A.DOCUMENT_TEXTS: documents}
    attributes |= {A.PROMPT_VERSION: MARKUP + version, A.EVALUATION_SCORE: 0.1, A.STEP_KIND: "answer"}
    attributes |= {A.INPUT_TOKENS: 1000 + 100 * start}
    root = span("agent_step", MARKUP, start=start, end=start + 1, task=True, status="failed")
    spans = [root, *(span(kind, MARKUP, root, start, start + 1, status="failed") for kind in SPAN_TYPES)]
    for record in spans:
        record.attributes = attributes | record.attributes
        record.status_message, record.resource = MARKUP, {"service.name": MARKUP, MARKUP: MARKUP}
        record.events, record.links = (Event(MARKUP, 1, {MARKUP: MARKUP}),), (Link(1, 1, {A.LINK_KIND: MARKUP}),)
    return spans


def test_markup_in_every_field_stays_text(page, store, client):
    store.add(record for n in range(24) for record in marked_task(n, "ab"[n // 12]))
    task = f"/tasks/{store.find()[0].ref}"
    typed = [str(client.base_url.copy_with(path="/tasks", params={name: MARKUP})) for name in ("user", "since")]
    for path in (*MANY, "/stats?by=tool", *typed, f"{task}/session", task):
        page.goto(path)
        assert page.locator(".x").count() == 0, path
        assert "<img class=x" in page.locator("main").text_content(), path
    assert page.title() == f"{MARKUP} · Spanloom"
    for row in page.locator("a.row").all():
        row.click()
        page.locator("#details", has_text=row.get_attribute("data-span")).wait_for()
        assert page.locator(".x").count() == 0


def test_pages_fit_a_narrow_window_and_are_legible_in_light_and_dark(page, week, store):
    store.add(long := refund_task(say="我的水壶到货时已经损坏" * 40, session_id="s" * 300, workflow_id="退款" * 100))
    tasks = [f"/tasks/{week.ref}", f"/tasks/{long[0].trace_id:032x}"]
    page.set_viewport_size({"width": 375, "height": 700})
    for path in (*MANY, *tasks, f"{tasks[1]}/session"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate(CONTRAST) >= 4.5, (path, scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2


def test_signing_in_sharing_and_signing_out(page, store):
    store.add(refund_task(), "acme")
    task = f"/tasks/{store.find()[0].ref}"
    secret = tokens.create(store, "read", "acme")[1]
    page.goto(task)
    page.get_by_label("Token").fill(secret)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("button", name="Share").click()
    assert page.get_by_label("Link to this task").input_value().endswith(task)
    page.get_by_role("button", name="Sign out").click()
    assert page.goto(task).status == 401
