"""Failed calls in groups: their patterns, who was at fault, and the tasks behind each count."""

import re
from html import unescape

import pytest

from spanloom.processors.error_patterns import message_in, party_of, pattern_of
from spanloom.semconv import attributes as A
from spanloom.workbench.analysis.errors import error_groups
from spanloom.workbench.intake.ingest import ingest
from spanloom.workbench.store.database import open_store
from spanloom.workbench.store.queries import deletion
from spanloom.workbench.store.search import Filter
from support.workbench import refund_task, span


@pytest.mark.parametrize(
    ("pattern", "messages"),
    [
        ("Error: new item <*> not found", ["Error: new item 3111466194 not found", "Error: new item #W12 not found"]),
        ("reservation <*> not found", ["reservation ZFA04Y not found", "reservation NQNUSR not found"]),
        ("total is <*>, but paid <*>", ["total is $1,375.50, but paid 299", "total is 3, but paid -4.5"]),
        ("no seat on <*> from <*> to <*>.", ["no seat on 2024-05-13 from JFK to San Diego."]),
        ("no user <*>", ["no user mei@example.com", "no user [REDACTED:email]", "no user 'mei'", "no user Mei Chen"]),
        ("can't read <*>", ["can't read /tmp/a/b.txt", "can't read https://example.com/a?b=c", "can't read  ./x"]),
        ("unknown items [<*>]", ["unknown items ['a', 'b']", "unknown items [1, 2, 3]", "unknown items [7]"]),
        ("missing argument: 'zip'", ["missing argument: 'zip'"]),
        ("HTTP 503 after <*>", ["HTTP 503 after 30s"]),
        ("订单<*>不存在", ["订单A1001不存在", "订单20240513不存在"]),
        ("user <*> not found", ["user bob_smith not found", "user mei.chen not found", "user mei_chen_12 not found"]),
        ("user address not found", ["user address not found"]),
        ("用户<*>的订单<*>未找到", ["用户张三的订单A1未找到", "用户王小明的订单B22未找到"]),
        ("用户余额不足", ["用户余额不足"]),
        ("", ["'amount'", "404123"]),
        ("KeyError: <*>", ["Traceback (most recent call last):\n  File \"a.py\", line 1\nKeyError: 'W1'\n"]),
        ("Error code: 429 - Slow down", ["Error code: 429 - {'error': {'message': 'Slow down', 'type': 'tokens'}}"]),
        ("no order <*>", ['{"error": {"message": "no order 7"}}', '[{"type": "text", "text": "no order 8"}]']),
    ],
)
def test_a_pattern_has_no_numbers_or_ids(pattern, messages):
    assert {pattern_of(message_in(message)) for message in messages} == {pattern}


@pytest.mark.parametrize(
    ("party", "message", "attributes"),
    [
        ("call", "Error: user not found", {}),
        ("call", "Error: non-delivered order cannot be exchanged", {}),
        ("call", "Error: flight HAT030 not available on date 2024-05-13", {}),
        ("call", "Error: item 500 not found", {}),
        ("call", "Error: invalid tracking number", {}),
        ("call", "timeout must be positive", {}),
        ("call", "订单不存在", {}),
        ("call", "", {A.ERROR_TYPE: "ValidationError"}),
        ("call", "", {A.HTTP_STATUS: 400, A.ERROR_CODE: "context_length_exceeded"}),
        ("service", "Error: service not available", {}),
        ("service", "Error: 503 order not found in replica", {}),
        ("service", "[Errno 111] Connection refused", {}),
        ("service", "Rate limit exceeded: you must wait", {}),
        ("service", "invalid API key", {}),
        ("service", "API key not valid. Please pass a valid API key.", {A.HTTP_STATUS: 400}),
        ("service", "Your credit balance is too low to access the Anthropic API.", {A.HTTP_STATUS: 400}),
        ("service", "", {A.ERROR_TYPE: "APITimeoutError"}),
        ("service", "", {A.HTTP_STATUS: 429}),
        (None, "something went wrong", {A.ERROR_TYPE: "RuntimeError"}),
        (None, "", {A.ERROR_TYPE: "tool_error"}),
    ],
)
def test_who_was_at_fault(party, message, attributes):
    assert party_of(attributes, message) == party


def failing(*messages, tool="find_user", start=0.0, extra=None, **ids):
    task = refund_task(start=start, **ids)
    fields = {"tool_name": tool, "status": "failed", "error_type": "tool_error", "extra": extra}
    calls = [span("tool_call", tool, task[0], start + 6, start + 7, tool_result=each, **fields) for each in messages]
    return task + calls


def test_groups_with_their_counts_parties_and_examples(store, cli):
    twice = failing("Error: user 1 not found", "Error: user 22 not found", start=100)
    ingest(store, twice + failing("Error: user u3 not found") + failing("Error: timed out after 3s") + refund_task())
    first, second = cli("errors", "--json").json
    assert [
        (each["name"], each["pattern"], each["count"], each["tasks"], each["party"]) for each in (first, second)
    ] == [
        ("find_user", "Error: user <*> not found", 3, 2, "call"),
        ("find_user", "Error: timed out after <*>", 1, 1, "service"),
    ]
    assert first["last_seen_ns"] - first["first_seen_ns"] == 100 * 10**9
    assert first["examples"][0]["trace_id"] == f"{twice[0].trace_id:032x}"
    assert len(cli("traces", "--error", first["fingerprint"], "--json").json) == 2
    assert [each["count"] for each in cli("errors", "--error", first["fingerprint"], "--json").json] == [3]
    assert re.search(r"3 +2 +find_user +call +Error: user <\*> not found", cli("errors").out)
    assert len(cli("errors", "--limit", 1, "--json").json) == 1
    assert "No task matches" in cli("errors", "--workflow", "other").err


def test_a_refused_call_is_no_fault_of_the_backend(store, cli):
    ingest(store, failing("Error: user not found"))
    assert [each["kind"] for each in cli("diagnose", "--json").json] == ["bad_arguments"]
    out = cli("diagnose").out
    assert "user not found" in out and "backend" not in out


def test_a_group_holds_traces_without_content_and_of_other_hash_keys(store):
    said = "Error: user not found"
    for text, hashed in ((said, "a"), (None, "a"), (said, "b"), (None, "b"), (None, "c")):
        store.add(failing(text, extra={A.ERROR_FINGERPRINT: hashed * 16, A.ERROR_PARTY: "call"}))
    known, unknown = error_groups(store, Filter(), content=True)
    assert (known.pattern, known.count, store.count(Filter(error=known.fingerprint))) == (said, 4, 4)
    assert (unknown.pattern, unknown.count) == (f"tool_error #{unknown.fingerprint}", 1)


def test_a_late_span_keeps_the_text_and_retention_takes_it(store, cli):
    root, *rest = failing("Error: zebra not found")
    ingest(store, rest)
    ingest(store, [root])
    (before,) = cli("errors", "--json").json
    assert before["pattern"] == "Error: zebra not found"
    assert "zebra" not in cli("errors", "--no-content").out
    assert [row[3:] for row in store.audited("view", None, 0, -1)] == [("view", "1 error pattern")]
    deletion.expire_content(store, "default", 2**62)
    ingest(store, [span("custom", "late", root)])
    (after,) = cli("errors", "--json").json
    assert (after["fingerprint"], after["party"], after["has_content"]) == (before["fingerprint"], "call", False)


def test_a_trend_is_of_the_share_of_tasks(store):
    """Traffic trebles. One error keeps its share, and the other begins."""
    for at in range(120):
        start = at if at < 30 else 1000 + at
        store.add(failing(*["Error: old"] * (at % 3 == 0), *["Error: new"] * (at >= 60), start=start))
    trends = {group.pattern: group.trend for group in error_groups(store, Filter(), content=True)}
    assert trends == {"Error: old": "steady", "Error: new": "rising"}


def test_a_tenant_sees_only_its_own(store, db):
    store.add(failing("Error: zebra", extra={A.ERROR_FINGERPRINT: "a" * 16}), "acme")
    store.add(failing(None, extra={A.ERROR_FINGERPRINT: "a" * 16}), "globex")
    with open_store(db, "globex") as own:
        assert [(group.count, group.has_content) for group in error_groups(own, Filter(), content=True)] == [(1, False)]


def test_the_page_shows_text_as_text_and_links_to_its_tasks(store, client):
    store.add(failing("Error: <script>x</script> not found", "Error: other") + failing("Error: other") + refund_task())
    page = client.get("/errors").text
    assert "&lt;script&gt;" in page and "<script>x" not in page
    links = re.findall(r'href="(/tasks\?error=\w+)"[^>]*>(\d+)<', page)
    assert [count for _, count in links] == ["2", "1"]
    for link, count in links:
        assert len(client.get(unescape(link).replace("/tasks", "/tasks.json")).json()) == int(count)
