"""Outcomes and feedback on whole conversations: posted, loaded from files, and listed."""

import json

import pytest

from spanloom.workbench.access import tokens
from spanloom.workbench.store.queries import conversations
from support.pages import text
from support.shared import DATA, needs_data
from support.workbench import bearer, refund_task, send


def results(cli, *words):
    return {row["session"]: row["result"] for row in cli("sessions", "--json", *words).json}


@pytest.fixture
def load(cli, tmp_path):
    def run(data, *words):
        (file := tmp_path / "said.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
        return cli("feedback", file, *words)

    return run


@pytest.mark.parametrize("early", [False, True], ids=["after the conversation", "before it"])
def test_a_session_id_alone_is_enough(client, store, cli, early):
    records = [*refund_task(session_id="mei@example.com"), *refund_task(start=20, session_id="mei@example.com")]
    assert early or send(client, records).is_success
    post = {"session_id": "mei@example.com", "outcome": "Failed", "comment": "Call ada@example.com"}
    assert client.post("/api/feedback", json=post).status_code == 202
    assert not early or send(client, records).is_success
    (row,) = cli("sessions", "--json").json
    assert (row["result"], row["judged_by"], row["risk"], row["tasks"]) == ("failure", "application", None, 2)
    assert "Call [REDACTED:email]" in text(client, "/sessions/one?id=mei@example.com")
    assert "@example.com" not in repr(store.select("SELECT * FROM outcomes"))
    assert cli("audit", "--json").json[0]["action"] == "view"
    client.post("/api/feedback", json={"session_id": "mei@example.com", "outcome": "resolved"})
    assert list(results(cli).values()) == ["success"]
    cli("erase", "--session", "mei@example.com")
    assert not store.select("SELECT 1 FROM outcomes UNION ALL SELECT 1 FROM conversations")


def test_a_comment_that_mentions_someone_goes_with_their_mentions(store, cli, load):
    load("session_id,score,comment\na,1,Like u-17 said\nb,1,Like u-170 said")
    cli("erase", "--user", "u-17", "--mentions")
    assert store.select("SELECT comment FROM outcomes ORDER BY session") == [(None,), ("Like u-170 said",)]


def test_feedback_stays_within_its_tenant(client, store, cli, load):
    for tenant in ("acme", "globex"):
        store.add(refund_task(session_id="s1"), tenant)
    secret = tokens.create(store, "ingest", "acme")[1]
    client.post("/api/feedback", json={"session_id": "s1", "score": 0, "tenant_id": "globex"}, headers=bearer(secret))
    assert [each.result for each in conversations.named(store, "s1")] == ["failure", None]
    assert "several tenants use that session id" in load("session_id,score\ns1,1").err
    assert load("session_id,score\ns1,1", "--tenant", "globex").status == 0
    assert [each.result for each in conversations.named(store, "s1")] == ["failure", "success"]
    said = text(client, "/sessions", headers=bearer(tokens.create(store, "read", "globex")[1]))
    assert "1 of 1 conversation" in said and "acme" not in said


@pytest.mark.parametrize(
    "data",
    [
        "session_id,score\n17,0.25\ns-2,1\n",
        "\ufeffRewards, week 3;;\r\n;;\r\nSession ID;Score;Agent\r\n17,0;0,25;x\r\n;;\r\n s-2 ;100 %;y\r\n",
        'sep=\t\r\nsessionId\toutcome\tscore\r\n="17"\tFALSE\tN/A\r\n\'s-2\tSuccess\t\r\n'.encode("utf-16"),
        'conversation_id,label,comment\r"17" ,fail,x\rs-2,Ｐass.,"two\nlines, and ""quotes"""',
        '{"session_id": 17, "score": "０．２５"}\n\n{"session_id": "s-2", "outcome": true, "comment": null}',
        '[\n {"session_id": "17", "reward": 0.0},\n {"session_id": "s-2", "reward": 1.0}\n]',
    ],
    ids=["plain", "semicolons", "unicode text", "quoted", "lines", "array"],
)
def test_a_file_is_read_however_it_was_saved(store, cli, load, data):
    store.add([*refund_task(session_id="17"), *refund_task(session_id="s-2")])
    assert load(data, "--json").json == {"loaded": 2, "success": 1, "failure": 1, "waiting": 0, "refused": []}
    assert results(cli) == {"17": "failure", "s-2": "success"}


def test_a_note_above_json_lines_costs_only_its_line(load):
    done = load('# exported today\n{"session_id": "a", "score": 1}\n')
    assert "line 1: it is not JSON" in done.err and "Loaded 1 row" in done.out


def test_each_bad_row_is_named_and_the_rest_is_loaded(store, cli, load):
    store.add([*refund_task(session_id="a"), *(traced := refund_task(session_id="b"))])
    rows = ["session_id,trace_id,score,outcome", "x,,5,", ",,1,", 'y,,1,"open', "1.23E+11,,1,", "z,,0,5,x", "w,abc,1,"]
    rows += ["caf\xe9,,1,", "a,,1,", f',{traced[0].trace_id:032X},0,"failed"', "later,,,refunded"]
    done = load("\n".join(rows).encode("cp1252"))
    causes = ["from 0 to 1", "needs a `trace_id`", "not closed", "rounded", "more cells", "32 hex digits", "not UTF-8"]
    for line, (cause, said) in enumerate(zip(causes, done.err.splitlines(), strict=False), 2):
        assert f"line {line}: " in said and cause in said
    assert done.status == 2 and "Loaded 3 rows" in done.out and "Refused 7 rows" in done.out
    assert "not in the store yet (line 11)" in done.err and "neither success nor failure" in done.err
    assert results(cli) == {"a": "success", "b": "failure"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [("id,stars\n1,2", "no line is a header"), (b"PK\3\4", "workbook"), ("session,score,reward\n", "two columns")],
)
def test_a_file_that_cannot_be_read_says_why(load, data, cause):
    assert (done := load(data)).status == 2 and cause in done.err


def test_a_users_conversations_are_listed_and_can_be_labelled(client, store, cli):
    for at, (session, user) in enumerate([("s1", "mei"), ("s1", "ada"), ("s2", "ada"), ("=s3", "bob")]):
        store.add(refund_task(start=20 * at, session_id=session, user_id=user, say=f"question {at}"))
    assert cli("review", "label", "--session", "s1", "fail").status == 0
    assert client.post(f"/tasks/{store.find()[1].ref}/session", data={"label": "pass"}).status_code == 303
    assert results(cli, "--user", "ADA") == {"s2": "success", "s1": "failure"}
    assert [list(results(cli, "--result", result)) for result in ("failure", "none")] == [["s1"], ["=s3"]]
    assert list(results(cli, "--sort", "tasks", "--limit", 1)) == ["s1"] and '"\'=s3"' in cli("sessions", "--csv").out
    assert "question" not in cli("sessions").out and "question 0" in cli("sessions", "--content").out
    said = text(client, "/sessions?user=mei")
    assert "question 0 s1 failure by a person" in said and "s2" not in said
    assert "Users mei , ada" in text(client, "/sessions/one?id=s1")


@needs_data
def test_the_retail_runs_show_73_of_100(store, cli, load, client):
    runs = [json.loads(line) for line in (DATA / "retail-runs.jsonl").read_text().splitlines()]
    turns = [(at, turn) for at, run in enumerate(runs) for turn, it in enumerate(run["traj"]) if it["role"] == "user"]
    store.add(record for at, turn in turns for record in refund_task(start=at + turn, session_id=f"run-{at}")[:1])
    load("session_id,score\n" + "\n".join(f"run-{at},{run['reward']}" for at, run in enumerate(runs)))
    assert "73.0% of what was judged: 73 of 100 conversations" in cli("stats").out
    assert "73 of 100 conversations" in text(client, "/")
