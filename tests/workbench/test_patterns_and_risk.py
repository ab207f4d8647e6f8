"""What failing conversations have in common, and the risk of those that nobody has judged."""

import random
import re
import subprocess
import sys
from html import unescape

import numpy as np
import pytest

from spanloom.semconv import attributes as A
from spanloom.workbench.access.erasure import erase
from spanloom.workbench.analysis import risk
from spanloom.workbench.analysis.patterns import find_patterns, standing_out
from spanloom.workbench.analysis.traits import of_one
from spanloom.workbench.review import queue
from spanloom.workbench.store.database import open_store
from spanloom.workbench.store.queries import conversations, reviews, risks
from spanloom.workbench.store.queries.conversations import Remark
from spanloom.workbench.store.search import Filter
from support.workbench import span

NOISE = ("search", "get_user", "get_order", "think")


def task(tools, start, session=None, outcome=None):
    ids = {A.SESSION_ID: session} if session else None
    root = span("agent_step", "invoke_agent shop", None, start, start + 9, extra=ids, task=True, task_outcome=outcome)
    calls = (span("tool_call", name, root, start + at, start + at + 1, tool_name=name) for at, name in enumerate(tools))
    return [root, *calls]


def fill(store, judged=80, unread=12, signal=True, owner="default", sessions=True):
    """Every third conversation calls <refund>. Those fail nine times in ten, and the others once in ten."""
    chance, spans, said = random.Random(1), [], []
    for at in range(judged + unread):
        failed = chance.random() < (0.1, 0.9)[at % 3 == 0] if signal else at % 5 < 2
        outcome = ("success", "failure")[failed] if at < judged else None
        tools = [*chance.sample(NOISE, 2), "<refund>" if at % 3 == 0 else chance.choice(NOISE)]
        if sessions:
            spans += task(tools[:2], at * 20, f"s{at}") + task(tools[2:], at * 20 + 10, f"s{at}")
            said += [((f"s{at}", owner, ""), Remark("outcome", "application", outcome=outcome))] * bool(outcome)
        else:
            spans += task(tools, at * 20, outcome=outcome)
    store.add(spans, owner)
    conversations.add_remarks(store, said)


@pytest.mark.parametrize("sessions", [True, False])
def test_a_pattern_is_told_once_and_each_count_opens_its_conversations(store, cli, client, sessions):
    fill(store, sessions=sessions)
    (found,) = cli("patterns", "--json").json
    those, others = found["those"], found["others"]
    assert found["trait"] == "call <refund>" and (those["conversations"], others["conversations"]) == (27, 53)
    assert found["sentence"] == (
        f"Those that call <refund> fail {those['failed'] / 27:.0%} of the time, the others {others['failed'] / 53:.0%}."
    )
    assert others["rate"]["high"] < those["rate"]["low"] < those["rate"]["value"]
    assert {each["result"] for each in found["examples"]} == {"failure"}
    assert found["sentence"] in cli("patterns").out

    page = client.get("/patterns").text
    assert "<refund>" not in page
    links = re.findall(r'href="(/patterns\?trait[^"]*)">(\d+)<', page)
    assert [int(count) for _, count in links] == [those["failed"], 27, others["failed"], 53]
    for link, count in links:
        rows = "".join(client.get(f"{unescape(link)}&page={page}").text for page in (1, 2))
        assert rows.count("data-row") == int(count)
        assert ("tag good" not in rows) == ("failed=1" in link)


def test_without_a_signal_or_results_there_is_no_pattern_and_no_risk(store, cli, client):
    assert "No task matches" in cli("patterns").err
    fill(store, judged=0, owner="other")
    assert "spanloom feedback" in cli("patterns").err
    fill(store, signal=False)
    assert cli("patterns", "--json").json == []
    assert "No pattern stands out" in client.get("/patterns").text
    risk.refresh(store)
    assert {each.risk for each in conversations.find(store, Filter(), limit=-1)} == {None}
    assert re.match(r"No risk is given: on 80 .* AUC is 0\.\d\d", *risk.notes(store))


def test_shuffled_results_rarely_give_a_pattern():
    chance = np.random.default_rng(2)
    has = chance.random((40, 60)) < chance.uniform(0.1, 0.6, (40, 1))
    assert sum(bool(standing_out(has, chance.random(60) < 0.3)) for _ in range(200)) < 10


def test_two_causes_are_both_told_and_an_absence_is_one(store):
    chance, spans = random.Random(3), []
    for at in range(200):
        tools = (
            ["verify"] * (at % 5 != 0) + [chance.choice(NOISE)] + ["cancel"] * (at % 4 == 0) + [chance.choice(NOISE)]
        )
        failed = chance.random() < (0.85 if at % 5 == 0 or at % 4 == 0 else 0.05)
        spans += task(tools, at * 20, outcome=("success", "failure")[failed])
    store.add(spans)
    assert {each.trait for each in find_patterns(store, Filter()).patterns} == {"call cancel", "do not call verify"}


@pytest.mark.parametrize("sessions", [True, False])
def test_risk_ranks_the_unread_and_orders_the_queue(store, cli, client, sessions):
    fill(store, sessions=sessions)
    listed = cli("review", "list", "--json").json
    risky = [each for each in listed if each["risk"] is not None]
    assert len(risky) == 4 and listed[:4] == sorted(risky, key=lambda each: -each["risk"])
    assert all(each["reasons"] == ["high risk"] and "<refund>" in each["risk_reasons"][0] for each in risky)
    assert reviews.next_waiting(store, store.locate(listed[0]["ref"])).ref == listed[1]["ref"]
    assert re.search(r"learned from 80 .* AUC is 0\.[89]", client.get("/review").text)

    store.add(task(["search", "think", "<refund>"], 5000, "new" if sessions else None))
    assert len([each for each in cli("review", "list", "--json").json if each["risk"]]) == 5
    saved = client.post(f"/review/{listed[0]['ref']}", data={"label": "pass"})
    assert "/review/" in saved.headers["location"]
    assert risks.of_task(store, store.locate(listed[0]["ref"]).id) == (None, [])


def test_sessions_show_risk_its_reasons_and_the_figure(store, cli, client):
    fill(store)
    listed = cli("sessions", "--sort", "risk", "--json").json
    assert [each["risk"] is None for each in listed] == [each["result"] is not None for each in listed]
    assert {each["session"] for each in listed[:4]} == {"s81", "s84", "s87", "s90"}
    assert listed[3]["risk"] > 0.5 > listed[4]["risk"] > 0
    for shown in (cli("sessions", "--sort", "risk").out, unescape(client.get("/sessions?sort=risk").text)):
        assert "calls <refund>" in shown and "cross-validated AUC is 0." in shown


def test_the_server_starts_without_loading_the_libraries_of_risk_and_mcp():
    code = "import sys, spanloom.cli.serve; sys.exit(bool({'sklearn', 'scipy', 'mcp'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_each_tenant_learns_alone_and_erasure_unlearns(store, db):
    fill(store, owner="acme")
    fill(store, judged=3, owner="globex")
    store.in_background = True  # as a server's job is
    risk.refresh(store)
    with open_store(db, "globex") as other:
        assert queue.entries(other) == [] and "it needs 8 failures" in risk.notes(other)[0]
        assert find_patterns(other, Filter()).judged == 3
    with open_store(db, "acme") as own:
        assert len(queue.entries(own)) == 4
        erase(own, "session", "s0")
        assert risk.notes(own) == []
        risk.refresh(own)
        assert "from 79 judged" in risk.notes(own)[0]


def test_the_queue_is_listed_without_the_library(store, cli, monkeypatch):
    fill(store, sessions=False)
    monkeypatch.delitem(sys.modules, "spanloom.workbench.analysis.risk_learning", raising=False)
    monkeypatch.setitem(sys.modules, "sklearn.linear_model", None)
    done = cli("review", "list", "--json")
    assert done.status == 0 and done.json and "install the workbench extra" in done.err


def test_a_trait_is_told_rather_than_the_absence_of_its_opposite(store):
    for at in range(40):
        store.add(task(["a", "issue_refund"][: 1 + at % 2], at * 20, outcome=("success", "failure")[at % 2]))
    assert [each.trait for each in find_patterns(store, Filter()).patterns] == ["call issue_refund"]


def test_a_reason_counts_one_in_the_singular():
    reasons = ("make only 1 model calls", "take 1 turns", "take 11 turns")
    assert [*map(of_one, reasons)] == ["makes only 1 model call", "takes 1 turn", "takes 11 turns"]
