"""Retention and erasure, down to the bytes of the file."""

import random
import time
from itertools import product

import pytest

from spanloom.semconv import attributes as A
from spanloom.workbench.access import endpoints, retention
from spanloom.workbench.intake.ingest import ingest
from spanloom.workbench.intake.stages import Stages
from spanloom.workbench.store.queries import reviews
from spanloom.workbench.store.search import Filter
from support.stores import bodies, rows_of, stored_bytes
from support.workbench import refund_task, send, serving, span, wait_until

DAY = 86400


def review(store, task, reviewer, quote):
    reviews.add(store, task.id, reviews.Revision("fail", None, f'{{"behaviour":"{quote}"}}', reviewer, 1))


def test_erasure_by_raw_id_leaves_no_byte_while_the_server_runs(client, store, db, cli):
    spans = []
    for number in range(120):
        who, say = ("mei@example.com", "zebra " * number) if number % 3 == 0 else ("bo", "horse " * number)
        request = span("custom", f"GET /{say[:5]}")
        spans += [request, *refund_task(request, say=say, user_id=who, session_id=f"{say[:5]}-{number}")]
    random.Random(7).shuffle(spans)
    for start in range(0, len(spans), 50):
        send(client, spans[start : start + 50])
    task = store.find(Filter(user="mei@example.com"))[0]
    review(store, task, "zebra reviewer", "zebra quote")
    compressed = [body for piece, body in bodies(store).items() if b"zebra" in piece]
    assert len(compressed) > 40
    assert task.user != "mei@example.com" and task.user.encode() in stored_bytes(db)

    assert cli("erase", "--user", "mei@example.com", "--json").json == {"tasks": 40, "spans": 200}
    left = stored_bytes(db)
    assert [mark for mark in ("zebra", task.user, task.trace_id, "mei@") if mark.encode() in left] == []
    assert not any(body in left for body in compressed)
    assert b"horse" in left and [task.tokens for task in store.find(limit=-1)] == [330] * 80
    assert cli("audit", "--json").json[0]["subject"] == "a user: 40 tasks, 200 spans"
    assert send(client, refund_task()).status_code == 200
    again = cli("erase", "--user", "mei@example.com")
    assert again.status == 1 and "SPANLOOM_HASH_KEY" in again.err


def test_erasure_finds_an_id_wherever_a_span_carries_it(store, db, cli):
    job = span("custom", "batch", end=99)
    in_resource, approved = refund_task(), refund_task(user_id="bo")
    for record in in_resource:
        record.resource = {A.USER_ID: "zebra"}
    approved.append(span("approval", "approval", approved[0], approver="zebra"))
    no_task = span("custom", "GET /profile", extra={A.USER_ID: "zebra"})
    shared = [job, *refund_task(job, user_id="zebra"), *refund_task(job, 20, user_id="al")]
    ingest(store, [*in_resource, *approved, no_task, *shared, *refund_task(user_id=42)])
    assert cli("erase", "--user", "zebra", "--json").json == {"tasks": 2, "spans": 10}
    assert b"zebra" not in stored_bytes(db)
    assert cli("erase", "--user", "42", "--json").json["tasks"] == 1
    assert sorted(task.user for task in store.find()) == ["al", "bo"]


def test_a_session_in_two_tenants_must_be_told_apart(store, cli):
    for owner in ("acme", "globex"):
        store.add(refund_task(session_id="s1") + refund_task(session_id="s11"), owner)
    assert "acme, globex; name one with --tenant" in cli("erase", "--session", "s1").err
    assert cli("erase", "--session", "s1", "--tenant", "acme").out == "Erased 1 task and 4 spans.\n"
    assert sorted((task.owner, task.session) for task in store.find()) == [
        ("acme", "s11"),
        ("globex", "s1"),
        ("globex", "s11"),
    ]


@pytest.fixture
def aged(store):
    for say, days in (("ancient", 100), ("middling", 10), ("recent", 0)):
        root, *rest = refund_task(start=-days * DAY, say=f"{say}-words", session_id=f"{say}-session")
        verdict = span("evaluation", "judge", root, evaluation_explanation=f"{say}-words, quoted today")
        store.add([root, *rest, verdict, span("custom", f"{say}-request", start=-days * DAY, end=1 - days * DAY)])
        review(store, store.locate(f"{root.trace_id:032x}"), f"{say}-label", f"{say}-words")


def test_nothing_is_deleted_without_a_period(aged, store, cli):
    result = cli("retention", "--apply", "--json")
    assert result.json == [{"tenant": "*", "content": "forever", "metadata": "forever"}]
    assert result.err == "Deleted nothing.\n" and [task.has_content for task in store.find()] == [True] * 3


def test_content_goes_first_and_metadata_later(aged, store, db, cli):
    cli("retention", "--content", "7d", "--metadata", "90d")
    assert store.count() == 3
    cli("retention", "--apply")
    assert [(task.session, task.has_content, task.tokens) for task in store.find()] == [
        ("recent-session", True, 330),
        ("middling-session", False, 330),
    ]
    left = stored_bytes(db)
    assert b"ancient" not in left and b"middling-words" not in left
    assert all(mark in left for mark in (b"recent-words", b"middling-label", b"middling-request"))
    assert cli("audit", "--json").json[0]["subject"].startswith("deleted 1 task, 1 other span")


def test_a_server_applies_each_tenants_own_period(aged, store, db, cli):
    store.add(refund_task(start=-100 * DAY), "acme")
    cli("retention", "--metadata", "1d")
    cli("retention", "--metadata", "forever", "--tenant", "acme")
    with serving(db, endpoints.JOBS):
        wait_until(lambda: store.count() == 2)
    assert [(task.owner, task.session) for task in store.find()] == [("default", "recent-session"), ("acme", None)]


def test_a_server_leaves_no_expired_word_in_a_store_too_large_to_rewrite_each_time(aged, store, db, cli, monkeypatch):
    cli("retention", "--metadata", "90d", "--apply")
    expiring = refund_task(start=-10 * DAY, say="zebra")
    for record in expiring:
        record.resource = {"host.name": "giraffe"}
    store.add(expiring)
    cli("retention", "--metadata", "7d")
    monkeypatch.setattr(store.connection, "scrub_is_quick", lambda: False)
    store.in_background = True
    assert retention.apply(store)["task"] == 2
    left = stored_bytes(db)
    assert [mark for mark in (b"zebra", b"giraffe", b"iddling", b"recent") if mark in left] == [b"recent"]
    assert store.count(Filter(text="recent")) == 1 and store.select("SELECT 1 FROM state WHERE scrub_due > 0")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--content", "30"), "is not a period"),
        (("--metadata", "6m"), "minutes or months"),
        (("--content", "1d", "--tenant", "acme"), "no token or import has the tenant"),
        (("--content", "0d"), "longer than zero"),
        (("--content", "30d", "--metadata", "7d"), "content cannot be kept longer"),
    ],
)
def test_bad_periods_are_refused(store, cli, words, cause):
    assert cause in cli("retention", *words).err


def test_a_review_stays_with_its_task_when_that_joins_another(store):
    root, first, tool, last = refund_task()
    store.add([root])
    store.add(refund_task(tool, 2))
    review(store, store.find()[0], "mei", "seen")
    assert store.count() == 2
    store.add([first, tool, last])
    (task,) = store.find()
    assert store.select("SELECT task, reviewer FROM reviews") == [(task.id, "mei")]


@pytest.mark.parametrize(
    "key", ["user.id", "enduser.id", "user.email", "traceloop.association.properties.user_id", "langfuse.user.id"]
)
def test_erasure_knows_every_key_that_names_a_user(store, db, cli, key):
    named = refund_task(user_id="someone-else")
    named[2].attributes[key] = "zebra-7"
    store.add(named + refund_task(user_id="zebra-77"))
    assert cli("erase", "--user", "zebra-7", "--json").json == {"tasks": 1, "spans": 4}
    assert [task.user for task in store.find()] == ["zebra-77"]


def test_erasure_finds_an_id_that_intake_had_to_hide_under_any_of_those_keys(store, db, cli):
    keys = ("enduser.id", "user.email", "user.name", "user.full_name", "langfuse.user.id", "app.user_id", "gen_ai.user")
    for key, who in [*product(keys, ["mei@example.com"]), ("user.full_name", "Mei Zhang"), ("user.email", "a@b.org")]:
        spans = refund_task()
        spans[2].attributes[key] = who
        ingest(store, Stages().run("the sender's own gate", spans))
    assert b"mei@" not in stored_bytes(db)
    assert cli("erase", "--user", "mei@example.com", "--json").json["tasks"] == len(keys)
    assert cli("erase", "--user", "Mei Zhang", "--json").json["tasks"] == store.count() == 1


def test_erasure_counts_the_tasks_that_mention_an_id_and_can_erase_them(store, db, cli):
    in_attribute = refund_task(user_id="cy")
    in_attribute[2].attributes["url.path"] = "/customers/MEI_LI_42/orders"
    mentions = [*refund_task(user_id="al", say="I am mei_li_42."), *refund_task(say="我是mei_li_42号"), *in_attribute]
    others = [*refund_task(user_id="bo", say="I am mei_li_421"), *refund_task(user_id="di", say="mei li 42")]
    store.add(mentions + others)
    refused = cli("erase", "--user", "mei_li_42")
    assert "3 other tasks; --mentions" in refused.err and "HASH_KEY" not in refused.err and store.count() == 5

    store.add(refund_task(user_id="mei_li_42"))
    store.add(refund_task(say="I am mei_li_42."), "globex")  # someone else
    assert cli("erase", "--user", "mei_li_42", "--json").json == {"tasks": 1, "spans": 4, "mentions": 3}
    assert "default, globex; name one" in cli("erase", "--user", "mei_li_42", "--mentions").err
    erased = cli("erase", "--user", "mei_li_42", "--mentions", "--tenant", "default", "--json")
    assert erased.json == {"tasks": 3, "spans": 12}
    assert {(task.owner, task.user) for task in store.find()} == {
        ("default", "bo"),
        ("default", "di"),
        ("globex", None),
    }


def test_a_message_that_tasks_share_goes_with_the_last_of_them(store, db, cli):
    shared = "The giraffe is in the long and shared system prompt"
    store.add(refund_task(start=-10 * DAY, say=shared, user_id="old"))
    store.add(refund_task(say=shared, user_id="al") + refund_task(say=shared, user_id="bo"))
    cli("retention", "--content", "7d", "--apply")
    cli("erase", "--user", "al")
    (left,) = store.find(Filter(text="giraffe"))
    assert store.task(left.id, content=True).conversation()[0].text == shared
    cli("erase", "--user", "bo")
    assert b"giraffe" not in stored_bytes(db)
    cli("retention", "--metadata", "8d", "--apply")
    assert {table for table, rows in rows_of(store).items() if rows} == {"state", "audit", "retention"}


@pytest.mark.parametrize("odd", range(4))
@pytest.mark.parametrize("days_off", [100, 3650, -3650])
def test_one_wrongly_dated_span_does_not_change_a_tasks_age(store, db, cli, odd, days_off):
    spans = refund_task(start=-100 * DAY, say="zebra")
    spans[odd].start_ns += days_off * DAY * 10**9
    spans[odd].end_ns += days_off * DAY * 10**9
    store.add(spans)
    cli("retention", "--content", "7d", "--metadata", "101d", "--apply")
    assert b"zebra" not in stored_bytes(db) and store.count() == 1
    cli("retention", "--metadata", "30d", "--apply")
    assert store.count() == 0


def test_a_task_that_waited_for_weeks_ages_from_its_end(store, cli):
    root, *steps = refund_task(start=-20 * DAY)
    root.end_ns += 20 * DAY * 10**9
    store.add([root, *steps])
    cli("retention", "--metadata", "7d", "--apply")
    assert store.count() == 1


def test_a_task_from_the_future_ages_from_its_arrival(store, cli, monkeypatch):
    store.add(refund_task(start=3650 * DAY))
    cli("retention", "--metadata", "7d", "--apply")
    assert store.count() == 1
    later = time.time_ns() + 8 * DAY * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    cli("retention", "--apply")
    assert store.count() == 0


def test_what_was_said_of_a_conversation_goes_with_it(store, db, cli):
    def outcome(session, days, user=None):
        row = {"session": session, "tenant": "", "name": "solved", "source": "application", "user": user}
        store.put("outcomes", **row, comment=f"{session}-comment", dated_ns=time.time_ns() - days * DAY * 10**9)

    store.add(refund_task(session_id="erased", user_id="mei"))
    for row in (("erased", 0), ("never-came", 0, "mei"), ("ancient", 100), ("middling", 10), ("recent", 0)):
        outcome(*row)
    cli("erase", "--user", "mei")
    cli("retention", "--content", "7d", "--metadata", "90d", "--apply")
    left = store.select("SELECT session, comment FROM outcomes ORDER BY 1")
    assert left == [("middling", None), ("recent", "recent-comment")]
