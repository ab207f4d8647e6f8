"""The queue and its labels, from the command line and over HTTP."""

from concurrent.futures import ThreadPoolExecutor

from spanloom.workbench.access import tokens
from support.scoring import answered_task
from support.workbench import bearer, refund_task, span


def waiting(cli):
    return {row["trace_id"]: row["reasons"] for row in cli("review", "list", "--json").json}


def stored(store, records, *more, owner=None):
    store.add([*records, *(span(kind, kind, records[0], **fields) for kind, fields in more)], owner)
    return f"{records[0].trace_id:032x}"


def scored(name, score, source, label=None):
    fields = {"name": name, "score": score, "source": source, "label": label}
    return "evaluation", {f"evaluation_{key}": value for key, value in fields.items()}


def test_tasks_enter_with_nothing_running(store, cli):
    stored(store, refund_task())
    stored(store, refund_task(), scored("citation_coverage", 0, "code", "uncited"))
    failed = stored(store, refund_task(status="failed"))
    flagged = stored(store, refund_task(), ("security_event", {"security_kind": "secret"}))
    disliked = stored(store, refund_task(), scored("stars", 0.2, "application"))
    found = waiting(cli)
    assert {trace: reasons[0] for trace, reasons in found.items()} == {
        failed: "failed",
        flagged: "security",
        disliked: "stars",
    }
    assert failed in cli("review", "list", "--status", "failed").out


def test_a_label_takes_a_task_out_and_is_replaced_only_knowingly(store, cli):
    trace = stored(store, answered_task(), scored("stars", 0, "application"))
    words = ("--mode", "tool", "--expect", "Write to ada@example.com", "--tools", "mail", "--dataset", "orders")
    assert cli("review", "label", trace[:10], "fail", *words).status == 0
    assert waiting(cli) == {} and store.find()[0].failure_mode == "tool"
    (case,) = cli("dataset", "export", "orders", "--json").json
    assert case["expected"] == {"behaviour": "Write to [REDACTED:email]", "tools": ["mail"]}
    assert [row["score"] for row in cli("evaluate", "--json").json if row["name"] == "expected_tools"] == [0]

    assert "(fail, tool), in revision 1; to replace that, add --replace 1" in cli("review", "label", trace, "pass").err
    assert "no failure mode" in cli("review", "label", trace, "pass", "--mode", "tool", "--replace", 1).err
    assert cli("review", "label", trace, "pass", "--replace", 1).status == 0
    (row,) = cli("review", "list", "--reviewed", "--json").json
    assert (row["review"]["label"], row["review"]["revision"], row["failure_mode"]) == ("pass", 2, None)


def test_a_review_is_saved_with_its_case_or_not_at_all(store, cli):
    trace = stored(store, refund_task(status="failed"))
    assert "SPANLOOM_SNAPSHOT_ON_FAILURE" in cli("review", "label", trace, "fail", "--dataset", "orders").err
    assert trace in waiting(cli)


def test_of_reviewers_who_save_together_one_wins(store, client):
    trace = stored(store, answered_task(status="failed"), owner="acme")
    secrets = [tokens.create(store, "review", "acme", f"reviewer-{number}")[1] for number in range(6)]

    def save(number):
        form = {"label": "fail", "behaviour": f"view {number}", "revision": "0"}
        return client.post(f"/review/{trace}", data=form, headers=bearer(secrets[number])).status_code

    with ThreadPoolExecutor(6) as pool:
        statuses = list(pool.map(save, range(6)))
    assert sorted(statuses) == [303] + [409] * 5
    (row,) = store.select("SELECT reviewer, expected FROM reviews")
    winner = statuses.index(303)
    assert row == (f"reviewer-{winner}", f'{{"behaviour":"view {winner}"}}')

    reader = bearer(tokens.create(store, "read", "acme")[1])
    assert "needs a token with the review role" in client.get(f"/review/{trace}", headers=reader).text
