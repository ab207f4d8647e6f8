"""Retention and erasure, down to the bytes of the file."""

import random
import subprocess
import sys
import time

import pytest

from spanloom.semconv import attributes as A
from spanloom.workbench.access import endpoints
from spanloom.workbench.intake.ingest import ingest
from spanloom.workbench.store import database
from spanloom.workbench.store.search import Filter
from support.workbench import refund_task, send, serving, span

DAY = 86400
NOTES = """CREATE TABLE all_notes (
    task INTEGER PRIMARY KEY REFERENCES all_tasks ON DELETE CASCADE, owner TEXT NOT NULL, label TEXT, quote CONTENT_TEXT
)"""


@pytest.fixture(autouse=True)
def another_parts_table(monkeypatch):
    monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, lambda db: db.execute(NOTES)])


def raw(db):
    """Read by another process, since closing the file in this one would drop SQLite's locks."""
    dump = "import sys; [sys.stdout.buffer.write(open(name, 'rb').read()) for name in sys.argv[1:]]"
    return subprocess.check_output([sys.executable, "-S", "-c", dump, *db.parent.glob("spanloom.db*")])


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
    store.put("notes", task=task.id, label="zebra label", quote="zebra quote")
    assert task.user != "mei@example.com" and task.user.encode() in raw(db)

    assert cli("erase", "--user", "mei@example.com", "--json").json == {"tasks": 40, "spans": 200}
    left = raw(db)
    assert [mark for mark in ("zebra", task.user, task.trace_id, "mei@") if mark.encode() in left] == []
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
    assert b"zebra" not in raw(db)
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
        store.put("notes", task=store.locate(f"{root.trace_id:032x}").id, label=f"{say}-label", quote=f"{say}-words")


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
    left = raw(db)
    assert b"ancient" not in left and b"middling-words" not in left
    assert all(mark in left for mark in (b"recent-words", b"middling-label", b"middling-request"))
    assert cli("audit", "--json").json[0]["subject"].startswith("deleted 1 task, 1 other span")


def test_a_server_applies_each_tenants_own_period(aged, store, db, cli):
    store.add(refund_task(start=-100 * DAY), "acme")
    cli("retention", "--metadata", "1d")
    cli("retention", "--metadata", "forever", "--tenant", "acme")
    with serving(db, endpoints.JOBS):
        deadline = time.monotonic() + 60
        while store.count() > 2 and time.monotonic() < deadline:
            time.sleep(0.01)
    assert [(task.owner, task.session) for task in store.find()] == [("default", "recent-session"), ("acme", None)]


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


def test_a_note_stays_with_its_task_when_that_joins_another(store):
    root, first, tool, last = refund_task()
    store.add([root])
    store.add(refund_task(tool, 2))
    store.put("notes", task=store.find()[0].id, label="seen")
    assert store.count() == 2
    store.add([first, tool, last])
    (task,) = store.find()
    assert tuple(store.query("SELECT task, label FROM notes").fetchone()) == (task.id, "seen")
