"""What the pages answer, log and refuse, over plain HTTP."""

import csv
import io
import json
import os
import re
import subprocess
import sys

import httpx
import pytest

from spanloom.semconv import attributes as A
from spanloom.semconv.record import Link
from spanloom.semconv.types import SPAN_TYPES
from spanloom.workbench.access import audit, tokens
from spanloom.workbench.pages import listing
from spanloom.workbench.pages.waterfall import ROWS
from support.pages import text
from support.workbench import bearer, refund_task, send, span

MANY = ["/", "/sessions", "/tasks", "/findings", "/stats", "/explain", "/compare"]


def listed(client, query):
    return re.findall(r'href="/tasks/([0-9a-f]{32})', client.get(f"/tasks?{query}").text)


def address(spans):
    return f"/tasks/{spans[0].trace_id:032x}"


def logged(store):
    return [(entry["action"], entry["subject"]) for entry in reversed(audit.entries(store))]


def test_an_empty_store_says_what_to_run(client):
    for path in MANY:
        assert f"OTEL_EXPORTER_OTLP_ENDPOINT={str(client.base_url).rstrip('/')} " in text(client, path), path


def test_one_task_is_no_error_on_any_page(client, store):
    store.add(refund_task())
    for path in MANY:
        assert "No tasks yet" not in text(client, path), path
        text(client, f"{path}?workflow=absent")
    assert "nothing to compare" in text(client, "/compare")
    assert "No task matches" in text(client, "/tasks?workflow=absent")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/?since=01/02/2027", "'01/02/2027' is not a time"),
        ("/tasks?sort=size", "cannot sort by 'size'"),
        ("/tasks?page=0", "'0' is not a page number"),
        ("/tasks?only=good", "choose from failed"),
        ("/findings?kind=odd", "not a kind of finding"),
        ("/stats?by=colour", "cannot group by 'colour'"),
        ("/explain?metric=joy", "'joy' is not a metric"),
        ("/compare?baseline=v6", "name the candidate too"),
    ],
)
def test_a_mistyped_filter_is_named_beside_its_form(client, store, path, cause):
    store.add(refund_task())
    assert cause in (said := text(client, path, 400)) and "More filters" in said


def test_the_list_filters_sorts_and_pages(client, store):
    tasks = [refund_task(start=n, user_id=f"u{n % 2}") for n in range(60)]
    tasks[7][1].attributes[A.COST] = 9.0
    tasks[8][0].attributes[A.TASK_OUTCOME] = "failure"
    tasks.append(refund_task(start=60, status="failed"))
    store.add(record for task in tasks for record in task)
    ids = [f"{task[0].trace_id:032x}" for task in tasks]
    assert listed(client, "") + listed(client, "page=2") == ids[::-1]
    assert listed(client, "sort=cost")[0] == ids[7]
    assert listed(client, "user=u1") == ids[59::-2]
    assert listed(client, "only=failed") == [ids[60], ids[8]]
    assert "Tasks 61 Failed 2 " in text(client, "/")


def test_the_search_box_offers_every_kind_of_match(client, store):
    store.add(spans := refund_task(session_id="s/1", user_id="u1", say="水壶坏了"))
    for typed, expected in {
        f" {address(spans)[7:15]} ": address(spans)[:15],
        "s/1": "/sessions/one?id=s%2F1",
        "u1": "/sessions?user=u1",
        "水壶": "/tasks?text=%E6%B0%B4%E5%A3%B6",
    }.items():
        assert client.get("/find", params={"q": typed}).headers["location"] == expected
        assert "水壶坏了" in text(client, expected)
    store.add(refund_task(user_id="104200", session_id="hers") + refund_task(session_id="104200", user_id="bob"))
    store.add(refund_task(trace_id=0x104200 << 104) + refund_task(say="Order 104200 is late"))
    said = text(client, "/find?q=104200")
    assert re.search(
        "a user 1 conversation .* hers .* a session 1 conversation .* trace id 1 task .* words .* 3 tasks", said
    )


def test_an_error_page_has_the_navigation(client):
    for path in ("/tasks/abcdef", "/nowhere"):
        assert "Overview Conversations Tasks" in text(client, path, 404, headers={"accept": "text/html"})


def test_content_views_exports_and_shares_are_audited(client, store, cli):
    store.add([*(bare := refund_task()), *(spans := refund_task(say="my kettle", session_id="s1"))])
    task, trace = address(spans), address(spans)[7:]
    showing = [path for path in (*MANY, address(bare)) if "my kettle" in text(client, path)]
    assert showing == ["/sessions", "/tasks"]
    for path in (task, f"{task}/spans/{spans[1].span_id:016x}", f"{task}/session"):
        assert "my kettle" in text(client, path)
    exported = client.get(f"{task}/export").json()
    assert client.post(f"{task}/share").status_code == 303
    assert len(client.get("/tasks.json").json()) == 2
    client.get("/tasks.csv?session=s1")
    assert logged(store) == [
        *[("view", "the questions of 1 task")] * 2,
        *[("view", trace)] * 3,
        ("export", trace),
        ("share", trace),
        ("export", "2 tasks as JSON"),
        ("export", "1 task as CSV"),
    ]
    assert exported == cli("show", trace, "--json").json


def test_csv_holds_no_formula_and_is_refused_rather_than_cut(client, store, monkeypatch):
    store.add([*refund_task(workflow_id="=1+1"), *refund_task(start=1, workflow_id="退款")])
    rows = csv.DictReader(io.StringIO(client.get("/tasks.csv").content.decode("utf-8-sig")))
    assert [row["workflow"] for row in rows] == ["退款", "'=1+1"]
    monkeypatch.setattr(listing, "_MAX_EXPORT", 1)
    assert "spanloom traces --limit 0 --csv" in text(client, "/tasks.csv", 413)


def test_without_content_the_page_says_how_to_capture_it(client, store):
    store.add(spans := refund_task(session_id="a b; ls"))
    assert "spanloom snapshot --session='a b; ls' --for 1h" in text(client, address(spans))


def test_documents_evidence_and_scores(client, store):
    root, _, tool, _ = spans = refund_task()
    found = [
        {"id": "kb-1", "rank": 1, "score": 0.91, "in_prompt": True, "cited": True},
        {"id": "kb-1", "rank": 2, "score": 0.4, "in_prompt": False},
    ]
    texts = json.dumps([{"id": "kb-1", "content": "first chunk"}, {"id": "kb-1", "content": "second chunk"}])
    search = span("rag_query", "retrieval kb", root, documents=json.dumps(found), document_texts=texts)
    answer = span("agent_step", "answer", root, 9, 9, step_kind="answer", output="Refunded.")
    answer.links = (Link(root.trace_id, tool.span_id, {A.LINK_KIND: "evidence"}),)
    judged = {"evaluation_name": "faithful", "evaluation_score": 0.25, "evaluation_label": "fail"}
    store.add([*spans, search, answer, span("evaluation", "e", root, 900, 901, evaluation_source="model", **judged)])
    said = text(client, address(spans))
    assert "1 kb-1 first chunk 0.91 yes yes 2 kb-1 second chunk 0.4 no ?" in said
    assert "Answer and its evidence Refunded. execute_tool get_order Documents" in said
    assert "faithful 0.25 fail a model" in said
    assert "0 5.00 s 10.00 s" in said  # a later evaluation does not stretch the axis


def test_arguments_keep_their_digits_and_letters(client, store):
    spans = refund_task()
    spans[2].attributes[A.TOOL_ARGUMENTS] = json.dumps({"id": 10**24 + 1, "item": "水壶"})
    store.add(spans)
    assert f'"id": {10**24 + 1}, "item": "水壶"' in text(client, f"{address(spans)}?span={spans[2].span_id:016x}")


def test_a_cost_that_lacks_a_call_is_marked(client, store):
    spans = refund_task(session_id="s1")
    del spans[1].attributes[A.COST]
    store.add(spans)
    for path in ("/", "/tasks", "/stats", address(spans), f"{address(spans)}/session"):
        assert "$0.002000 +" in text(client, path), path


def test_links_and_sessions_stay_within_a_tenant(client, store):
    first, second = refund_task(session_id="s1"), refund_task(start=310, session_id="s1")
    theirs = refund_task(start=100, session_id="s1")
    second[0].links = tuple(
        Link(task[0].trace_id, task[0].span_id, {A.LINK_KIND: kind})
        for task, kind in ((first, "pause"), (theirs, "write"))
    )
    store.add(first + second, "acme")
    store.add(theirs, "globex")
    said = text(client, address(second))
    assert "Resumes the pause in invoke_agent refunds" in said
    assert f"Reads memory written by {address(theirs)[7:]} (not in this store)" in said
    said = text(client, f"{address(second)}/session")
    assert "Tasks 2 " in said and "5.0 min later" in said and "Tokens 660" in said
    secret = tokens.create(store, "read", "globex")[1]
    text(client, f"{address(first)}/spans/{first[0].span_id:016x}", 404, headers=bearer(secret))


def test_a_trace_of_several_tasks_is_listed_unless_a_span_says_which(client, store):
    request = span("custom", "POST /chat", end=30)
    one, two = refund_task(request), refund_task(request, start=15)
    store.add([request, *one, *two])
    assert client.get(address(one)).headers["location"] == f"/tasks?trace={address(one)[7:]}"
    chosen = client.get(f"{address(one)}?span={two[2].span_id:016x}").text
    assert f"s-{two[2].span_id:016x}" in chosen and f"s-{one[2].span_id:016x}" not in chosen


def test_a_task_of_thousands_of_spans_opens_at_its_failure(client, store):
    root = span("agent_step", "invoke_agent crawl", end=5000, task=True, status="failed")
    calls = [
        span("tool_call", f"execute_tool t{n}", root, n, n + 1, tool_name=f"t{n}", operation="execute_tool")
        for n in range(4000)
    ]
    calls[3500].attributes |= {A.STATUS: "failed", A.ERROR_TYPE: "Timeout"}
    store.add([root, *calls])

    def rows(query=""):
        return [int(found, 16) for found in re.findall(r'id="s-(\w+)"', client.get(address([root]) + query).text)]

    assert len(rows()) == ROWS and calls[3500].span_id in rows()
    assert rows("?show=problems") == [root.span_id, calls[3500].span_id]
    assert rows("?page=1")[0] == root.span_id and rows("?page=99")[-1] == calls[-1].span_id
    assert calls[1234].span_id in rows(f"?span={calls[1234].span_id:016x}")
    assert "3.3 min 5.0 min 6.7 min" in text(client, address([root]) + "?page=2")  # the axis follows the page
    assert rows(f"?under={calls[9].span_id:016x}") == [calls[9].span_id]


ODD = [
    *("", -1, 1e300, True, ["a", 1], "[{", "[" * 300 + "]" * 300),
    '[{"id":[1],"rank":{},"score":1e308,"content":{"a":1},"role":7,"parts":[{"type":[]},{"type":"text"},3]}]',
]


@pytest.mark.parametrize("value", ODD, ids=range(len(ODD)))
def test_attributes_of_the_wrong_type_break_no_page(client, store, value):
    root = span("agent_step", "", task=True, start=5, end=5)
    spans = [root, *(span(kind, kind, root, 7, 7) for kind in SPAN_TYPES)]
    for record in spans:
        record.attributes = dict.fromkeys(A.REGISTRY.keys() - {A.DUPLICATE, A.TASK}, value) | record.attributes
        record.links = (Link(1, 1, {A.LINK_KIND: value}),)
    root.attributes[A.SESSION_ID] = "s1"
    store.add(spans)
    panels = [f"/spans/{record.span_id:016x}" for record in spans]
    for path in (*MANY, *(address(spans) + rest for rest in ("", "/session", "/export", *panels))):
        text(client, path)


def test_the_example_is_labelled_and_apart_from_the_users_data(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-m", "spanloom.cli", "serve", "--example", "--port", "0"]
    env = os.environ | {"TMPDIR": str(temporary), "SPANLOOM_DB": str(tmp_path / "mine.db")}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=tmp_path, env=env) as server:
        try:
            url = re.search(r"http://[\d.:]+", server.stderr.readline())[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                task = f"/tasks/{listed(client, '')[0]}"
                for path in (*MANY, task, f"{task}/session", "/review"):
                    assert "Generated example." in text(client, path), path
                assert "prompt version v7" in (said := text(client, "/explain")) and "search_knowledge_base" in said
                assert "v7 is worse in" in text(client, "/compare")
                for by in ("tool", "model", "tenant"):
                    assert "Regression delta" in text(client, f"/stats?by={by}")
                assert send(client, refund_task()).status_code == 409
        finally:
            server.terminate()
    assert list(tmp_path.rglob("*")) == [temporary]


def test_the_example_takes_no_store_of_the_users(cli):
    assert "leave out --db" in cli("serve", "--example").err
