"""Every count on every page opens exactly what it counts, and a filter means what was typed."""

import html
import re
import time
from random import Random
from urllib.parse import parse_qsl, urlsplit

import pytest

from spanloom.semconv import attributes as A
from spanloom.workbench.analysis.intervals import Interval
from spanloom.workbench.analysis.metrics import Delta
from spanloom.workbench.analysis.stats import stats
from spanloom.workbench.pages.routes import ROUTES
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries import conversations
from spanloom.workbench.store.queries.conversations import Remark
from spanloom.workbench.store.search import Filter
from spanloom.workbench.store.times import format_time, parse_time
from support.pages import text, words
from support.workbench import NOW_NS, refund_task, span

LINK = re.compile(r'<a\b([^>]*)href="(/(?:tasks|sessions)[^"]*)"([^>]*)>(.*?)</a>', re.DOTALL)
# A link whose words hold a number of tasks is a count, whether or not it is marked as one.
COUNTING = re.compile(r"^([\d,]+)$|([\d,]+) (?:task|conversation)s?$")


def tool(root, name, version, fails=False):
    start = (root.start_ns - NOW_NS) / 1e9
    fields = {"tool_name": name, "tool_version": version, "operation": "execute_tool", "fingerprint": "same"}
    fields |= {"status": "failed", "error_type": "Timeout"} if fails else {}
    return span("tool_call", f"execute_tool {name}", root, start + 3, start + 4, **fields)


def mixed(rng, at):
    ids = {"session_id": f"s{at // 3}" if at % 7 else None, "tenant_id": rng.choice(["acme", "acme", "Acme", None])}
    ids |= {"prompt_version": rng.choice(["2", "v6", None]), "user_id": f"u{at % 3}"}
    given = {name: value for name, value in ids.items() if value}
    root, first, *_ = spans = refund_task(start=at * 37.3, status=rng.choice(["success"] * 3 + ["failed"]), **given)
    first.attributes |= rng.choice([{A.RESPONSE_MODEL: "big"}, {A.REQUEST_MODEL: "big"}, {}])
    for name in rng.choices(["track_parcel", "pay"], k=rng.randrange(4)):
        spans.append(tool(root, name, rng.choice("12" if name == "pay" else "123"), rng.random() < 0.3))
    if rng.random() < 0.3:
        spans.append(span("security_event", "secret", root, at * 37.3, at * 37.3, security_kind="secret"))
    if rng.random() < 0.3:
        spans.append(span("evaluation", "e", root, evaluation_score=rng.random(), evaluation_source="model"))
    return spans


def counts_on(markup):
    for before, address, after, inner in LINK.findall(markup):
        stated, said = re.search(r'data-count="(\d+)"', before + after), COUNTING.search(words(inner))
        if stated or "data-count" in before + after or (said and "data-row" not in after and "span=" not in address):
            yield html.unescape(address), int(stated[1] if stated else (said[1] or said[2]).replace(",", ""))


def listed_at(store, address):
    path, query = urlsplit(address).path, dict(parse_qsl(urlsplit(address).query))
    if path.endswith("/session"):
        return len(conversations.tasks_of(store, conversations.of_task(store, store.locate(path.split("/")[2]))))
    return (conversations.count if path == "/sessions" else type(store).count)(store, Filter.parse(query))


def test_every_count_on_every_page_opens_what_it_counts(client, store):
    rng = Random(1)
    store.add(record for at in range(60) for record in mixed(rng, at))
    said = [((f"s{at}", "", ""), Remark("done", "application", at % 2)) for at in range(0, 20, 3)]
    conversations.add_remarks(store, said)
    since, until = (format_time(NOW_NS + int(seconds * 1e9), exact=True) for seconds in (1007.5, 1900.25))
    filters = ["", "only=security", f"since={since}&until={until}", "tool=track_parcel&version=2", "version=3"]
    filters += ["finding=tool_failure&status=failed", "result=success&model=big"]
    others = ("/find", "/tasks", "/tasks.csv", "/tasks.json", "/sessions/one")
    pages = [f"{it.path}?" for it in ROUTES if it.needs == "read" and "{" not in it.path and it.path not in others]
    pages += [f"/stats?by={by}&" for by in ("tenant", "tool", "model", "prompt_version")]
    found = {}
    for page in [*(page + wanted for page in pages for wanted in filters), "/find?q=u1", "/find?q=2"]:
        reply = client.get(page, follow_redirects=True)
        assert reply.status_code == 200, page
        found |= dict.fromkeys(counts_on(reply.text), page)
    assert {urlsplit(page).path for page in found.values()} >= {"/", "/stats", "/findings", "/explain", "/sessions"}
    assert len(found) > 500
    assert [(page, *each) for each, page in found.items() if listed_at(store, each[0]) != each[1]] == []
    for address, count in rng.sample(
        sorted(each for each in found if each[1]), 25
    ):  # and a list shows what the store counts
        assert re.search(f"(?:Tasks|Conversations) {count} ", text(client, address)), address


def test_a_version_beside_a_tool_is_that_tools(store):
    for at, (parcel, other, prompt) in enumerate(["211", "121", "112"]):
        root, *_ = spans = refund_task(start=at, prompt_version=prompt)
        store.add([*spans, tool(root, "track_parcel", parcel), tool(root, "pay", other)])
    assert store.count(Filter(version="2")) == 3
    assert [task.start_ns for task in store.find(Filter(tool="track_parcel", version="2"))] == [NOW_NS]
    assert [task.prompt_version for task in store.find(Filter(tool="get_order", version="2"))] == ["2"]


def test_letter_case_counts_only_where_it_tells_values_apart(store, client):
    for tenant in ("acme", "Acme", "Globex"):
        store.add(refund_task(tenant_id=tenant, prompt_version="v7"))
    typed = {"workflow": "REFUNDS", "tool": "Get_Order", "model": "GPT-4o-mini", "version": "V7", "status": "Completed"}
    assert store.count(Filter.parse(typed)) == 3
    assert [store.find(Filter(tenant=name))[0].tenant for name in ("acme", "Acme", "gLOBEX")] == [
        "acme",
        "Acme",
        "Globex",
    ]
    page = client.get("/tasks?status=FAILED&only=security,failed").text
    assert '"failed" selected' in page and '"security,failed" selected' in page
    assert '<option value="Globex">' in page and '<option value="get_order">' in page


def test_times_as_people_type_them():
    day = 86400 * 10**9
    second, yesterday = parse_time("2027-01-02T00:00Z"), (time.time_ns() // day - 1) * day
    assert {parse_time(typed) for typed in ("2027/01/02", "2027.1.2", "2027-01-02 8:00+08:00", "2027-1-2 utc")} == {
        second
    }
    assert round((parse_time("7D") - parse_time("1 week ago")) / day) == 0
    assert Filter.parse({"since": "2027/01/02", "until": "2027-01-02"}).period == (second, second + day)
    assert Filter.parse({"since": "2027-01-01", "until": "2027-01-02"}).period == (second - day, second)
    assert Filter.parse({"since": "Yesterday", "until": "yesterday"}).period == (yesterday, yesterday + day)
    for ambiguous in ("01/02/2027", "3M"):
        with pytest.raises(Exception, match="is not a time"):
            parse_time(ambiguous)


def test_the_dearest_of_many_tenants_is_found(store, client, cli):
    tasks = [refund_task(tenant_id=f"tenant-{at:03}") for at in range(110)]
    tasks[-1][1].attributes[A.COST] = 9.0
    store.add(record for task in tasks for record in task)
    assert "tenant-109" not in text(client, "/stats?by=tenant") and "tenant-109" in text(
        client, "/stats?by=tenant&page=2"
    )
    assert re.search(r"tenant-\d+", text(client, "/stats?by=tenant&sort=cost"))[0] == "tenant-109"
    assert cli("stats", "--by", "tenant", "--sort", "cost", "--limit", 1, "--json").json["groups"][0]["cost"] == 9.002


def test_a_model_has_its_own_figures(store, cli):
    root, cached, *_ = spans = refund_task()
    cached.attributes |= {A.REQUEST_MODEL: "big", A.INPUT_TOKENS: 90_000, A.CACHE_READ_TOKENS: 80_000}
    store.add([*spans, span("llm_call", "chat", root, request_model="local")])
    names = (
        "input_tokens",
        "cache_read_tokens",
        "steps_per_task",
        "unmetered_calls",
        "unpriced_calls",
        "cost_per_task",
    )
    assert {it["name"]: [*map(it.get, names)] for it in cli("stats", "--by", "model", "--json").json["groups"]} == {
        "big": [90_000, 80_000, 1, 0, 0, 0.001],
        "gpt-4o-mini": [200, None, 1, 0, 0, 0.002],
        "local": [None, None, 1, 1, 1, None],
    }


def test_a_few_long_conversations_make_no_regression(store, cli):
    for at, tokens in enumerate([900, 2100, 1500, 500, 1700, 1100]):
        tasks = [refund_task(start=at * 400 + turn * 10, session_id=f"s{at}") for turn in range(40)]
        for turn, task in enumerate(tasks):
            task[1].attributes[A.INPUT_TOKENS] = tokens + turn
        store.add(record for task in tasks for record in task[:2])
    (tokens,) = [each for each in cli("stats", "--json").json["total"]["deltas"] if each["metric"] == "tokens"]
    assert abs(tokens["after"] / tokens["before"] - 1) > 0.1 and tokens["verdict"] == "unclear"


def test_deltas_allow_for_the_number_of_groups(store, cli):
    rng, tasks = Random(1), []
    for at in range(720):
        tasks.append(task := refund_task(start=at, session_id=f"s{at}", tenant_id=f"t{at % 30}")[:2])
        task[0].end_ns += rng.randrange(10**10)
        task[1].attributes[A.INPUT_TOKENS] = rng.randrange(900, 1100) * (2 if at % 30 == 7 and at >= 360 else 1)
    store.add(record for task in tasks for record in task)
    found = cli("stats", "--by", "tenant", "--json").json
    deltas = [(group["name"], each) for group in found["groups"] for each in group["deltas"]]
    assert [(name, each["metric"]) for name, each in deltas if each["verdict"] != "unclear"] == [("t7", "tokens")]
    alone = cli("stats", "--json").json["total"]["deltas"]
    assert [each["interval"] for each in found["total"]["deltas"]] == [pytest.approx(it["interval"]) for it in alone]
    assert len(stats(Store(store.connection, "default", "test"), Filter(), "tenant").groups) == 30


def test_every_page_says_when_no_task_matches(store, client):
    store.add(refund_task(session_id="s1"))
    for path in ("/", "/sessions", "/tasks", "/findings", "/errors", "/stats", "/explain", "/compare"):
        assert "No task matches" in text(client, f"{path}?workflow=absent"), path


def test_an_interval_is_told_within_what_is_possible():
    def margin(unit, before, low, high):
        return Delta("", "", unit, before, before, 9, 9, Interval(0, low, high), "unclear").margin

    assert margin("rate", 0.6, -0.7, 1.1) == "-60.0 pt to +40.0 pt"
    assert [margin("seconds", 2, -3, 3), margin("count", 1, -1e-9, 1e-9)] == ["-100% to +150%", "+0% to +0%"]


def test_names_that_begin_alike_are_told_apart(store, client, cli):
    names = [f"{'customer-support-europe-west-' * 3}{end}" for end in ("prod", "test")]
    store.add(record for name in names for record in refund_task(workflow_id=name))
    for said in (text(client, "/tasks"), text(client, "/stats"), cli("stats", "--by", "workflow").out):
        assert all(name in said for name in names)
