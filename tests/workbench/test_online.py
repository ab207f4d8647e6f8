"""Evaluation of stored tasks, feedback, and results on their way to the APM."""

import time
from dataclasses import replace

import pytest

from spanloom.semconv import attributes as A
from spanloom.workbench.access import tokens
from spanloom.workbench.evaluation import forwarding, online
from spanloom.workbench.foreground import foreground
from support.receiver import Receiver
from support.scoring import answered_task
from support.workbench import bearer, refund_task, send, span


def scores(store):
    return dict(store.select("SELECT name, score FROM scores"))


def trace_of(records):
    return f"{records[0].trace_id:032x}"


def test_a_task_is_evaluated_once_and_again_if_it_grows(store, cli, monkeypatch):
    monkeypatch.setattr(online, "QUIET_SECONDS", 0)
    root, tool, chat = answered_task()
    store.add([tool, chat])
    online.evaluate_new(store)
    assert scores(store) == {}  # its root has not come
    store.add([root])
    online.evaluate_new(store)
    assert scores(store) == {"needless_calls": 1, "safety": 1}
    (before,) = store.find()
    online.evaluate_new(store)
    assert "no format was asked for" in cli("evaluate").out
    assert store.find() == [before]

    store.add([span("security_event", "secret", root, security_kind="secret")])
    online.evaluate_new(store)
    assert scores(store)["safety"] == 0


def test_figures_count_the_tasks_that_pass_their_checks_too(store, cli):
    for repeats in (0, 0, 0, 1):
        root, *rest = answered_task()
        again = [replace(rest[0], span_id=1, start_ns=root.end_ns, end_ns=root.end_ns)]
        store.add([root, *rest, *again * repeats])
    cli("evaluate")
    assert cli("stats", "--json").json["total"]["scores"]["needless_calls"] == {"count": 4, "mean": 0.875}
    assert sorted(task.failed_checks for task in store.find()) == [0, 0, 0, 1]


def test_a_job_waits_only_while_a_request_is_served_and_never_for_good(monkeypatch):
    def step():
        foreground.give_way()
        naps.clear()
        began = time.thread_time()
        while time.thread_time() < began + 0.002:
            pass
        foreground.give_way()
        return len(naps)

    naps, sleep = [], time.sleep
    sleep(0.02)
    monkeypatch.setattr(time, "sleep", lambda seconds: naps.append(sleep(seconds)))
    assert step() == 0
    with foreground.serving():
        assert step() > 0


@pytest.mark.parametrize("kind", ["user", "session"])
def test_feedback_whose_trace_never_comes_can_be_erased(client, store, cli, kind):
    post = {"trace_id": "1" * 32, "comment": "zebra", f"{kind}_id": "mei@example.com"}
    assert client.post("/api/feedback", json=post).status_code == 202
    (stored,) = store.outside_tasks("1" * 32)
    assert "mei@example.com" not in repr(stored.record)
    assert cli("erase", f"--{kind}", "mei@example.com", "--json").json == {"tasks": 0, "spans": 1}
    assert not store.select("SELECT 1 FROM spans WHERE content IS NOT NULL")


def test_a_score_does_not_pass_for_a_snapshot(store, cli):
    records = refund_task()
    store.add([*records, span("security_event", "secret", records[0], security_kind="secret")])
    cli("evaluate")
    assert scores(store) == {"safety": 0} and not store.find()[0].has_content


@pytest.mark.parametrize("early", [False, True], ids=["after the trace", "before it"])
def test_feedback_and_outcomes(client, store, cli, early):
    records = refund_task()
    posts = [{"score": False, "comment": "Wrong! Call ada@example.com"}, {"outcome": "charged_back"}]
    assert early or send(client, records).is_success
    for post in posts:
        assert client.post("/api/feedback", json={"trace_id": trace_of(records), **post}).status_code == 202
    assert not early or send(client, records).is_success
    (row,) = cli("review", "list", "--json").json
    assert (row["reasons"], row["outcome"], row["seconds"]) == (["feedback"], "charged_back", 10)
    said = [each.explanation for each in online.standing(store.task(store.find()[0].id, content=True))]
    assert said == ["Wrong! Call [REDACTED:email]", None]
    client.post("/api/feedback", json={"trace_id": trace_of(records), "score": 1})
    assert scores(store)["feedback"] == 1 and cli("review", "list", "--json").json == []


@pytest.mark.parametrize(
    ("post", "message"),
    [
        ({"score": 5}, "from 0 to 1"),
        ({"score": "good"}, "from 0 to 1"),
        ({}, "needs a score"),
        ({"rating": 1}, "no 'rating'"),
        ({"score": 1, "trace_id": "abc"}, "32 hex digits"),
        ({"label": ["x"]}, "`label` must be text"),
    ],
)
def test_bad_feedback_is_explained(client, store, post, message):
    reply = client.post("/api/feedback", json={"trace_id": "1" * 32} | post)
    assert reply.status_code == 400 and message in reply.json()["message"]
    assert not store.select("SELECT 1 FROM spans")


def test_results_go_on_to_the_apm_without_their_text(client, store, cli, monkeypatch):
    secret = tokens.create(store, "ingest", "acme")[1]
    records = answered_task(extra={A.SESSION_ID: "s-1"})
    send(client, records, secret)
    forwarding._backends.cache_clear()
    with Receiver() as apm:
        for name, value in (apm.env | {"SPANLOOM_EVALUATION_EXPORTER": "otlp"}).items():
            monkeypatch.setenv(name, value)
        post = {"trace_id": trace_of(records), "score": 0, "label": "ask ada@example.com", "comment": "zebra"}
        client.post("/api/feedback", json=post, headers=bearer(secret))
        assert cli("evaluate").status == 0
        forwarding._backends.cache_clear()
        assert {each.name for each in apm.spans} == {
            f"evaluation {n}" for n in ("feedback", "needless_calls", "safety")
        }
        for each in apm.spans:
            assert (each.trace_id, each.parent_id) == (trace_of(records), f"{records[0].span_id:016x}")
            assert (each.attributes[A.TENANT_ID], each.attributes[A.SESSION_ID]) == ("acme", "s-1")
            assert each.resource["service.name"] == "shop"
        assert [log.event_name for log in apm.logs] == [A.EVALUATION_EVENT] * 3
        assert b"zebra" not in apm.raw and b"ada@example.com" not in apm.raw
