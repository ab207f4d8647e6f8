import html
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from random import Random

import pytest

from spanloom.semconv import attributes as A
from spanloom.workbench.alerts import webhook
from spanloom.workbench.alerts.news import Lookout
from spanloom.workbench.alerts.webhook import Webhook
from spanloom.workbench.store.database import open_store
from support.provider import Provider, Reply
from support.workbench import server_process, serving, span, wait_until

OK = Reply("ok", content_type="text/html")  # as Slack answers
SECRET = "Ada Lovelace's kettle"


@pytest.fixture
def slack():
    with Provider(default=OK) as server:
        yield server


@pytest.fixture
def hook(slack, monkeypatch):
    monkeypatch.setattr(webhook, "FIRST_WAIT", 0)
    return Webhook(f"{slack.url}/services/T0/B0/hush", "https://spanloom.example/")


def task(hours_ago=0.0, version="v1", tokens=1000, tool="pay", error=None):
    start, extra = -hours_ago * 3600, {A.PROMPT_VERSION: version, A.USER_ID: "user-7"}
    root = span("agent_step", "invoke_agent", None, start, start + 2, extra=extra, task=True, input=SECRET)
    failure = {"status": "failed", "error_type": "TimeoutError", "error_message": error} if error else {}
    return [
        root,
        span("llm_call", "chat", root, start, start + 1, extra=extra, request_model="gpt", input_tokens=int(tokens)),
        span("tool_call", "execute_tool", root, start + 1, start + 2, extra=extra, tool_name=tool, **failure),
    ]


def dearer_since_nine_hours(store, hours):
    rng = Random(1)
    store.add(s for ago in hours for s in task(ago, f"v{1 + (ago < 9)}", rng.gauss(3000 if ago < 9 else 1000, 50)))


def told(store, hook, slack):
    """The texts that a server posts from its start until it is idle."""
    seen = len(slack.requests)
    Lookout()(store)
    for _ in range(12):
        hook.deliver(store)
    return [request.json["text"] for request in slack.requests[seen:]]


def link_in(text):
    return html.unescape(re.search("<https://spanloom.example(/.*)>", text)[1])


def test_an_anomaly_is_told_once_with_its_cause_however_it_grows(store, hook, slack, client):
    dearer_since_nine_hours(store, [at / 4 for at in range(12, 160)])
    (text,) = told(store, hook, slack)
    assert text.startswith("Anomaly in tokens per task: ")
    assert "Likely cause: prompt version v2, in place of v1" in text
    assert "prompt version v2, in place of v1" in client.get(link_in(text)).text
    dearer_since_nine_hours(store, [at / 4 for at in range(-3, 12)])
    assert told(store, hook, slack) == []


def test_no_version_is_named_for_an_error_that_both_have(store, hook, slack):
    store.add(task(4) + task(3, "v2") + task(2, "v2", error=SECRET) + task(1, error=SECRET))
    (text,) = told(store, hook, slack)
    assert "2 failed calls" in text and "v2" not in text


def test_an_error_group_is_told_once_without_content(store, hook, slack, client):
    store.add(task(30, tool="old", error="long ago") + task(3) + task(2, "v2") + task(1, "v2", error=SECRET), "acme")
    store.add(task(0, tool="old", error="long ago"), "acme")
    (text,) = told(store, hook, slack)
    assert text.startswith("acme: New error in tool pay: TimeoutError\n1 failed call since")
    assert "the service was at fault" in text
    assert "The prompt version went from v1 to v2" in text
    assert not re.search("Lovelace|kettle|user-7", str(slack.requests[0].json))
    assert "kettle" in client.get(link_in(text)).text

    store.add(task(0, error=SECRET), "acme")
    assert told(store, hook, slack) == []
    store.add(task(0, error=SECRET), "globex")
    assert [text.partition(":")[0] for text in told(store, hook, slack)] == ["globex"]


def test_errors_that_differ_only_in_their_words_make_one_notice_an_hour(store, hook, slack, monkeypatch):
    now = webhook.time.time_ns()
    monkeypatch.setattr(webhook.time, "time_ns", lambda: now)
    store.add(each for word in ("declined", "frozen", "refused") for each in task(error=word))
    assert [text.partition(" in ")[0] for text in told(store, hook, slack)] == ["3 new errors"]
    store.add(task(error="closed"))
    assert told(store, hook, slack) == []
    now += webhook.HOUR
    assert [text.partition(" in ")[0] for text in told(store, hook, slack)] == ["New error"]


def test_a_name_stays_text(store, hook, slack):
    store.add(task(tool="<!channel> *a* & <https://x.example|b>\nc" + "<" * 900, error="no"))
    told(store, hook, slack)
    payload = slack.requests[0].json
    *said, link = (block["text"] for block in payload["blocks"])
    assert said[0]["text"].startswith("New error in tool &lt;!channel&gt; *a* &amp; &lt;https://x.example|b&gt;\\nc")
    assert {(each["type"], "<" in each["text"], len(each["text"]) <= 3000) for each in said} == {
        ("plain_text", False, True)
    }
    assert re.fullmatch(r"<https://spanloom\.example/errors\?error=\w+\|Open in Spanloom>", link["text"])
    assert (payload["text"].count("<"), payload["mrkdwn"], payload["link_names"]) == (1, False, False)


def test_a_notice_is_sent_until_it_is_taken(store, hook, slack, caplog):
    moved = Reply(status=302, headers={"location": f"{slack.url}/elsewhere"})
    slack.queue(Reply(status=500), moved, Reply("<html>Sign in</html>"), Reply("no_service", 404))
    store.add(task(error="no"))
    assert len(texts := told(store, hook, slack)) == 5
    assert (len(set(texts)), {request.path for request in slack.requests}) == (1, {"/services/T0/B0/hush"})
    assert "HTTP 404" in caplog.text and "hush" not in caplog.text


def test_a_rate_limit_holds_every_notice_and_a_dead_address_is_given_up(store, hook, slack, monkeypatch, caplog):
    slack.queue(Reply(status=429, headers={"retry-after": "600"}))
    store.add(task(error="no") + task(tool="find", error="no"))
    assert len(told(store, hook, slack)) == 1
    later = webhook.time.time_ns() + 601 * 10**9
    monkeypatch.setattr(webhook.time, "time_ns", lambda: later)
    assert len(set(told(store, hook, slack))) == 2

    monkeypatch.setattr(webhook, "ATTEMPTS", 3)
    slack.queue(*[Reply(status=410)] * 9)
    store.add(task(tool="ship", error="no"))
    assert (len(told(store, hook, slack)), "gave up" in caplog.text) == (3, True)


@pytest.mark.parametrize("engine", ["db", "postgres"])
def test_servers_on_one_store_tell_each_thing_once(request, engine, hook, slack):
    db = request.getfixturevalue(engine)
    db = db.new_database() if engine == "postgres" else db
    slack.queue(*[replace(OK, delay=0.05)] * 9)
    with open_store(db, create=True) as store, ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        store.add(each for tool in "abcd" for each in task(tool=tool, error="no"))
        jobs = ([replace(job, every=0.01) for job in hook.jobs] for _ in range(3))
        list(pool.map(lambda own: stack.enter_context(serving(db, own)), jobs))
        wait_until(lambda: store.select("SELECT count(*), count(message) FROM notices") == [(8, 0)])
    assert sorted(request.json["text"].split()[4] for request in slack.requests) == ["a:", "b:", "c:", "d:"]


def test_serve_takes_the_address_from_the_environment(store, db, slack, cli):
    store.add(task(error="no"))
    with server_process(db, os.environ | {"SPANLOOM_WEBHOOK_URL": f"{slack.url}/hook"}) as client:
        wait_until(lambda: slack.requests)
        assert client.get(re.search("<(http.*)>", slack.requests[0].json["text"])[1]).status_code == 200
    refusal = cli("serve", "--webhook", "hooks.example/hush").err
    assert "--webhook is not a URL" in refusal and "hush" not in refusal
