"""What makes a task or a conversation a success or a failure, and that it means the same everywhere."""

from random import Random

import pytest

from spanloom.semconv import attributes as A
from spanloom.workbench.store import conversation_rows
from spanloom.workbench.store.queries import conversations
from spanloom.workbench.store.queries.conversations import Remark
from spanloom.workbench.store.search import Filter
from support.workbench import refund_task, send, span


def judged(records, *verdicts):
    """Each verdict is a source, and a score or a label."""
    return records + [
        span(
            "evaluation",
            "evaluation",
            records[0],
            evaluation_name=f"e{at}",
            evaluation_source=source,
            **{"evaluation_label" if isinstance(said, str) else "evaluation_score": said},
        )
        for at, (source, said) in enumerate(verdicts)
    ]


def listed(store, **wanted):
    found = conversations.find(store, Filter.parse(wanted))
    return sorted((each.session, each.tenant or "", each.tasks, each.result) for each in found)


def test_a_person_prevails_over_the_application_and_that_over_a_model(store):
    cases = [
        ([], None),
        ([("code", "fail")], None),
        ([("application", "refunded")], None),
        ([("application", 4)], None),
        ([("model", 0.9)], "success"),
        ([("model", 0.9), ("model", 0.2)], "failure"),
        ([("model", 0.2), ("application", "Thumbs up")], "success"),
        ([("application", 1), ("human", "fail")], "failure"),
    ]
    store.add(record for at, (said, _) in enumerate(cases) for record in judged(refund_task(start=at), *said))
    assert [task.result for task in store.find()[::-1]] == [result for _, result in cases]


@pytest.mark.parametrize(
    ("declared", "result"),
    [
        ({A.TASK_OUTCOME: "escalated"}, "success"),
        ({A.TASK_OUTCOME: "escalated", A.STATUS: "failed", A.ERROR_TYPE: "outcome"}, "failure"),
        ({A.TASK_OUTCOME: "abandoned", A.STATUS: "cancelled"}, None),
        ({A.STATUS: "failed", A.ERROR_TYPE: "Timeout"}, None),
    ],
)
def test_a_declared_outcome_is_a_result_and_a_crash_is_none(store, declared, result):
    records = refund_task()
    records[0].attributes |= declared
    store.add(records)
    assert store.find()[0].result == result


def test_failed_and_score_mean_the_same_everywhere(store, cli):
    crashed, low, fine = refund_task(status="failed"), refund_task(start=1), refund_task(start=2)
    store.add([*crashed, *judged(low, ("model", 0.1)), *judged(fine, ("model", 0.7)), *(read := refund_task(start=3))])
    cli("review", "label", f"{read[0].trace_id:032x}", "fail")
    failed = cli("traces", "--status", "FAILED", "--json").json
    total = cli("stats", "--json").json["total"]
    assert len(failed) == total["failed"] == store.count(Filter(only="failed")) == 3
    assert [task["result"] for task in cli("traces", "--status", "success", "--json").json] == ["success"]
    assert (total["completion_rate"], total["succeeded"], total["judged"]) == (0.75, 1, 3)
    assert [task["lowest_score"] for task in cli("traces", "--sort", "score", "--json").json] == [0, 0.1, 0.7, None]


def test_success_counts_each_judged_conversation_once(store, cli):
    store.add(record for at in range(9) for record in refund_task(start=at, session_id="long"))
    store.add([*refund_task(session_id="short", workflow_id="other"), *refund_task(session_id="unread")])
    assert cli("stats", "--json").json["total"]["success_rate"] is None
    assert "nothing has been judged" in cli("stats").out
    said = [
        (("long", "default", ""), Remark("done", "application", 1)),
        (("short", "", ""), Remark("done", "model", 0)),
    ]
    conversations.add_remarks(store, said)
    assert "50.0% of what was judged: 1 of 2 conversations" in cli("stats").out
    for by, expected in {"workflow": [(1, 1), (0, 1)], "tool": [(1, 2)]}.items():
        found = cli("stats", "--by", by, "--json").json
        assert [(group["succeeded"], group["judged"]) for group in found["groups"]] == expected
    assert found["total"]["scores"] == {"done": {"count": 2, "mean": 0.5}} and not found["total"]["failed"]
    assert [store.count(Filter(result=result)) for result in ("success", "failure", "judged", "(none)")] == [
        9,
        1,
        10,
        1,
    ]


def test_a_conversation_has_its_tasks_result_until_it_is_judged_itself(store):
    store.add(judged(refund_task(session_id="s"), ("application", 0)) + refund_task(start=1, session_id="s"))
    assert listed(store) == [("s", "", 2, "failure")]
    for source, result in (("model", "failure"), ("application", "success")):
        conversations.add_remarks(store, [(("s", "default", ""), Remark("done", source, 1))])
        assert listed(store) == [("s", "", 2, result)]


def test_the_judges_pass_on_an_early_turn_is_no_result(store):
    store.add(judged(refund_task(session_id="s"), ("model", 1)))
    assert listed(store) == [("s", "", 1, "success")]
    store.add(refund_task(start=20, session_id="s", status="failed"))
    assert listed(store) == [("s", "", 2, None)]


def test_a_long_conversations_row_is_added_to_and_stays_right(store, monkeypatch):
    monkeypatch.setattr(conversation_rows, "LONG", 2)
    rng, tasks = Random(3), []
    for at in range(40):
        if tasks and rng.random() < 0.5:  # a verdict, which may replace an earlier one
            store.add(judged(rng.choice(tasks), (rng.choice(["model", "application"]), rng.random()))[4:])
        else:
            tasks.append(refund_task(start=at, session_id="s", **{"tenant_id": "acme"} if at > 9 else {}))
            store.add(tasks[-1])
        added = conversations.find(store, Filter())
        with store.transaction():
            conversation_rows.refresh(store.connection, "default", ["s"])
        assert added == conversations.find(store, Filter())


def test_a_late_tenant_leaves_a_conversation_whole_and_two_tenants_stay_apart(store):
    odd = 's "1"\\\n'
    store.add(refund_task(session_id=odd))
    conversations.add_remarks(store, [((odd, "default", ""), Remark("done", "application", 1))])
    store.add(refund_task(start=1, session_id=odd, tenant_id="acme"))
    assert listed(store) == listed(store, tenant="acme") == [(odd, "acme", 2, "success")]
    store.add(refund_task(start=2, session_id=odd, tenant_id="globex"))
    store.add(refund_task(start=3, session_id=odd), "initech")
    assert [row[1:] for row in listed(store)] == [
        ("", 1, "success"),
        ("acme", 1, None),
        ("globex", 1, None),
        ("initech", 1, None),
    ]


def test_a_conversation_follows_erasure_and_retention(store, cli):
    store.add(judged(refund_task(session_id="s", user_id="mei"), ("human", "fail")))
    store.add([*refund_task(start=1, session_id="s", user_id="ada"), *refund_task(start=-9e5, session_id="old")])
    store.add(refund_task(session_id="t", user_id="ada"))
    conversations.add_remarks(store, [(("t", "default", ""), Remark("stars", "application", 0, user="mei"))])
    cli("erase", "--user", "mei")
    cli("retention", "--metadata", "7d", "--apply")
    assert listed(store) == [("s", "", 1, None), ("t", "", 1, None)]
    assert {each.user for each in conversations.find(store, Filter())} == {"ada"}


def test_a_task_whose_end_was_lost_is_neither_completed_nor_failed(store, cli, client):
    lost = refund_task(start=20)
    del lost[0].attributes[A.STATUS]
    lost[0].attributes |= {A.INFERRED: True, A.SESSION_ID: "inferred-1", A.SESSION_INFERRED: True}
    lost[1].attributes[A.SESSION_ID] = "given"
    send(client, [*lost, *refund_task(), *refund_task(status="failed")])
    (row,) = cli("traces", "--status", "unknown", "--json").json
    assert row["session"] == "given" and "How it ended is not known" in client.get(f"/tasks/{row['ref']}").text
    assert "3 (1 with an unknown end), 50.0% completed, 1 failed" in cli("stats").out
    assert "50.0%" in client.get("/").text
