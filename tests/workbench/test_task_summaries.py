"""What a task's row says, however its spans arrive."""

import json
import random
from dataclasses import replace

import pytest

from spanloom.semconv import attributes as A
from spanloom.semconv.record import Event, Link, Scope
from spanloom.workbench.store import writer
from spanloom.workbench.store.database import open_store
from support.workbench import refund_task, span


def facts(store):
    """All that is derived from spans, without what depends on when they came."""
    found = []
    for summary in store.find(limit=-1):
        calls = store.select("SELECT * FROM calls WHERE task = :id ORDER BY kind, name, version", id=summary.id)
        spans = [each.id for each in store.task(summary.id).spans]
        found.append((replace(summary, id=0, change=0, changed_ns=0), [row[1:] for row in calls], spans))
    return sorted(found, key=lambda task: task[2])


def test_a_task_sums_its_calls(store):
    store.add(refund_task(session_id="s1", user_id="u1", tenant_id="acme", prompt_version="v7"))
    (task,) = store.find()
    assert (task.name, task.status, task.workflow) == ("invoke_agent refunds", "success", "refunds")
    assert (task.session, task.user, task.tenant, task.prompt_version) == ("s1", "u1", "acme", "v7")
    assert (task.steps, task.tool_calls, task.input_tokens, task.tokens) == (2, 1, 300, 330)
    assert (task.seconds, task.model_seconds, task.tool_seconds, task.cost) == (10, 6, 3, pytest.approx(0.003))
    calls = store.select("SELECT kind, name, calls, input_tokens, durations FROM calls ORDER BY kind")
    assert calls == [
        ("model", "gpt-4o-mini", 2, 300, "[2.0, 4.0]"),
        ("tool", "get_order", 1, None, "[3.0]"),
    ]


def test_unknown_usage_is_absent_and_partial_sums_say_so(store):
    store.add([span("llm_call", "chat local")])
    (task,) = store.find()
    assert (task.tokens, task.cost, task.unmetered_calls, task.unpriced_calls) == (None, None, 1, 1)
    root, *rest = refund_task(start=60)
    odd = {A.INPUT_TOKENS: "many", A.OUTPUT_TOKENS: 2**63 - 1, A.COST: float("nan")}
    store.add([root, *rest, span("llm_call", "chat local", root, 69, 70, extra=odd)])
    task = store.find()[0]
    assert (task.tokens, task.cost, task.unmetered_calls, task.unpriced_calls) == (330, pytest.approx(0.003), 1, 1)


def test_copies_and_agent_totals_never_count(store):
    root, first, *rest = refund_task()
    root.attributes |= {A.INPUT_TOKENS: 300, A.COST: 0.003}
    marked = span("llm_call", "chat", first, input_tokens=100, extra={A.DUPLICATE: True})
    store.add([root, first, *rest, marked])
    # Another instrumentation's span of the same call, in a request of its own.
    inner = span("llm_call", "ChatCompletion", first, 0.1, 1.9, operation="chat", input_tokens=100, output_tokens=10)
    store.add([replace(inner, scope=Scope("openinference.instrumentation.openai"))])
    (task,) = store.find()
    assert (task.steps, task.tokens) == (2, 330)
    assert len(store.task(task.id).of("llm_call")) == 2


def test_two_foreign_layers_in_separate_requests_count_once(store):
    outer = span("llm_call", "ChatOpenAI", end=2, operation="chat", input_tokens=100)
    inner = span("llm_call", "ChatCompletion", outer, operation="chat", input_tokens=100)
    for record, scope in ((outer, "framework"), (inner, "client")):
        store.add([replace(record, scope=Scope(scope))])
    assert [(task.steps, task.tokens) for task in store.find()] == [(1, 100)]


def test_time_is_counted_once_when_calls_nest_or_overlap(store):
    root = span("agent_step", "agent", end=10, task=True)
    tool = span("tool_call", "search", root, 0, 8)
    inside = [span("rag_query", "kb", tool, 1, 4), span("llm_call", "embed", tool, 1, 2, operation="embeddings")]
    store.add([root, tool, span("tool_call", "other", root, 0, 5), *inside])
    (task,) = store.find()
    assert (task.model_seconds, task.retrieval_seconds, task.tool_seconds, task.steps) == (1, 2, 5, 0)


def test_a_repeat_is_the_same_question_after_an_answer(store):
    root = span("agent_step", "agent", end=10, task=True)
    statuses = ("failed", "success", "success", "success")
    tools = [span("tool_call", "search", root, n, n + 1, fingerprint="aa", status=s) for n, s in enumerate(statuses)]
    searches = [span("rag_query", "kb", tool, n + 1, n + 2, fingerprint="bb") for n, tool in enumerate(tools[1:])]
    store.add([root, *tools, *searches])
    (task,) = store.find()
    assert (task.repeated_calls, task.tool_failures, task.status, task.failure_mode) == (2, 1, "success", None)


def test_a_failed_task_takes_its_mode_from_the_last_failure(store):
    root, *rest = refund_task(status="failed")
    failure = span("tool_call", "refund", root, 9, 9.5, status="failed", error_type="Denied", failure_mode="permission")
    store.add([root, *rest, failure])
    (task,) = store.find()
    assert (task.status, task.failure_mode, task.error_type) == ("failed", "permission", "Denied")


def test_a_task_is_pending_until_its_root_comes_and_keeps_its_id(store):
    root, *rest = refund_task(status="failed")
    store.add(rest)
    (before,) = store.find()
    store.add([root])
    (after,) = store.find()
    assert (before.status, after.status, after.id) == ("pending", "failed", before.id)


@pytest.mark.parametrize("status", ["success", "failed"])
@pytest.mark.parametrize("root_type", ["agent_step", "custom"])
def test_the_root_says_how_a_task_ended_though_a_span_between_is_lost(store, status, root_type):
    root = span(root_type, "gateway", end=10, status=status)
    lost = span("custom", "handler", root, 1, 9)
    workers = [span("agent_step", "worker", lost, at, at + 1) for at in (2, 4)]
    store.add(workers)
    assert store.find()[0].status == "pending"
    store.add([root])
    assert [(task.name, task.status) for task in store.find()] == [("gateway", status)]


def test_one_trace_can_hold_several_tasks(store):
    job = span("custom", "nightly job", end=100)
    store.add([job, *refund_task(job, user_id="a"), *refund_task(job, 20, status="failed", user_id="b")])
    assert [(t.user, t.status, t.tokens, t.seconds) for t in store.find()] == [
        ("b", "failed", 330, 10),
        ("a", "success", 330, 10),
    ]
    assert [store.locate(task.ref).user for task in store.matching(f"{job.trace_id:032x}")] == ["a", "b"]


def test_an_agent_in_another_service_joins_the_task_that_called_it(store):
    root, first, tool, last = refund_task()
    remote = refund_task(tool, 2)
    remote[0].remote_parent = True
    store.add(remote)
    store.add([root, first, tool, last])
    (task,) = store.find()
    assert (task.span_id, task.tokens) == (f"{root.span_id:016x}", 660)


def test_spans_without_an_agent_are_kept_but_are_no_task(store):
    request = span("custom", "GET /", end=30, extra={A.SESSION_ID: "s9"})
    store.add([request])
    assert store.count() == 0
    store.add([span("llm_call", "chat", request, 1, 3)])
    (task,) = store.find()
    assert (task.name, task.seconds, task.session, task.spans) == ("chat", 2, "s9", 2)


def test_evaluations_score_a_task_without_stretching_it(store):
    root, *rest = refund_task()
    store.add([root, *rest])

    def verdict(at, score, **fields):
        scored = {"evaluation_name": "helpful", "evaluation_source": "model", "evaluation_score": score}
        return span("evaluation", "evaluate", root, at, at + 2, **scored, **fields)

    newer, older = verdict(900, 0.2, task_outcome="refunded"), verdict(600, 0.9)
    store.add([newer, span("llm_call", "chat judge", newer, 900, 902, input_tokens=5000, cost=1.0)])
    store.add([older])
    (task,) = store.find()
    assert (task.seconds, task.tokens, task.steps, task.spans) == (10, 330, 2, 4)
    assert (task.lowest_score, task.evaluation_seconds, task.outcome) == (0.2, 4, "refunded")


def test_a_persons_standing_verdict_sets_the_failure_mode(store):
    root, *rest = refund_task()
    store.add([root, *rest])
    modes = []
    for at, (source, mode) in enumerate((("human", "tool"), ("code", "format"), ("human", None), ("code", None)), 20):
        store.add([span("evaluation", "verdict", root, at, at, evaluation_source=source, failure_mode=mode)])
        modes.append(store.find()[0].failure_mode)
    assert modes == ["tool", "tool", "format", None]


def test_checks_count_by_their_labels_and_never_as_a_low_score(store):
    root, *rest = refund_task()
    checks = [
        span("evaluation", label, root, evaluation_source="code", evaluation_label=label, evaluation_score=score)
        for label, score in (("pass", 0.2), ("fail", 0.5))
    ]
    store.add([root, *rest, *checks])
    (task,) = store.find()
    assert (task.lowest_score, task.failed_checks) == (None, 1)


@pytest.mark.parametrize("status", ["success", "failed"])
def test_without_an_agent_span_the_span_around_the_calls_names_and_can_fail_the_task(store, status):
    handler = span("custom", "handle ticket", span("custom", "POST /chat", end=12), end=11, status=status)
    calls = [span(kind, kind, handler, at, at + 1) for at, kind in enumerate(("llm_call", "tool_call", "llm_call"))]
    store.add([*calls, replace(handler, remote_parent=True)])
    assert [(task.name, task.status, task.seconds) for task in store.find()] == [("handle ticket", status, 3)]


def long_task(calls, parent=None, **fields):
    root = span("agent_step", "invoke_agent", parent, end=calls, task=True, **fields)
    return [*(span("llm_call", "chat", root, at, at + 1, input_tokens=1) for at in range(calls)), root]


def test_a_long_task_is_not_summarised_again_for_each_span(store, db, monkeypatch):
    sizes, summarize = [], writer.summarize
    monkeypatch.setattr(writer, "summarize", lambda spans: sizes.append(len(spans)) or summarize(spans))
    *calls, root = long_task(300)
    receipts = [store.add([call, calls[0]]) for call in calls]
    assert sum(receipt.stored for receipt in receipts) == sum(receipt.repeated for receipt in receipts) == 300
    assert max(sizes) < 100
    with open_store(db, "default") as reader:
        assert [(task.spans, task.tokens) for task in reader.find()] == [(300, 300)]
    store.add([root])
    assert sizes[-2:] == [300, 301] and store.find()[0].name == "invoke_agent"


def test_spans_that_wait_for_a_reader_are_limited_and_erased_like_others(store, cli, monkeypatch):
    monkeypatch.setattr(writer, "MAX_TRACE_SPANS", 200)
    job = span("custom", "batch job")
    bo, mei = (long_task(80, job, extra={A.USER_ID: user}) for user in ("bo", "mei"))
    receipts = [store.add([record]) for record in (*bo, *mei, *long_task(80, job)[::-1])]
    assert sum(receipt.stored for receipt in receipts) == 200
    assert cli("erase", "--user", "mei", "--json").json == {"tasks": 1, "spans": 81}
    assert sorted(task.spans for task in store.find()) == [38, 81]


def random_trace(rng):
    kinds = ("agent_step", "agent_step", "llm_call", "tool_call", "custom", "evaluation", "rag_query")
    spans = [span(rng.choice(kinds), "top", end=50)]
    for number in range(rng.randrange(1, 14)):
        kind, start = rng.choice(kinds), rng.randrange(40)
        marks = {"task": rng.random() < 0.4 or None} if kind == "agent_step" else {"input_tokens": number}
        status = rng.choice(("success", "failed"))
        spans.append(span(kind, f"s{number}", rng.choice(spans), start, start + 3, status=status, **marks))
    if rng.random() < 0.2:
        spans[0].parent_id = rng.choice(spans).span_id  # a cycle
    return [each for each in spans if rng.random() < 0.9]  # some never arrive


@pytest.mark.parametrize("long_trace", [2, 64])
def test_order_repeats_and_batches_make_no_difference(new_db, monkeypatch, long_trace):
    monkeypatch.setattr(writer, "_LONG_TRACE", long_trace)
    rng = random.Random(6)
    spans = [each for _ in range(150) for each in random_trace(rng)]
    with open_store(new_db("a"), create=True) as at_once, open_store(new_db("b"), create=True) as piecemeal:
        at_once.add(spans)
        shuffled = rng.sample(spans * 2, len(spans) * 2)
        receipts = [piecemeal.add(shuffled[start : start + 40]) for start in range(0, len(shuffled), 40)]
        assert sum(r.stored for r in receipts) == sum(r.repeated for r in receipts) == len(spans)
        assert facts(piecemeal) == facts(at_once)
        counted = sum(task.steps for task in at_once.find(limit=-1))
        assert counted > 100


def test_a_span_comes_back_whole_and_content_only_when_asked_for(store):
    record = span(
        "tool_call", "执行 tool", status="failed", tool_arguments='{"q":"退款"}', extra={"nested": {"a": [1]}}
    )
    record.status_message = "no such order"
    record.events = (Event("exception", 5, {A.EXCEPTION_TYPE: "KeyError", A.EXCEPTION_MESSAGE: "no such order"}),)
    record.links = (Link(2**127 + 1, 2**63 + 1, {A.LINK_KIND: "pause"}),)
    store.add([record])
    (task,) = store.find()
    assert store.task(task.id, content=True).spans[0].record == record
    bare = repr(store.task(task.id).spans[0].record)
    assert "KeyError" in bare and "退款" not in bare and "no such order" not in bare


def test_the_conversation_says_each_thing_once(store):
    def said(*turns):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in turns])

    turns = [("user", "yes"), ("assistant", "Sure?"), ("user", "yes"), ("assistant", "Done.")]
    root = span("agent_step", "agent", end=10, task=True)
    first = span("llm_call", "chat", root, 0, 1, input_messages=said(turns[0]), output_messages=said(turns[1]))
    second = span("llm_call", "chat", root, 1, 2, input_messages=said(*turns[:3]), output_messages=said(turns[3]))
    store.add([root, first, second, span("llm_call", "chat", root, 2, 3, input_messages='[{"role":"user","pa')])
    assert [(m.role, m.text) for m in store.task(store.find()[0].id, content=True).conversation()] == turns


def test_the_cursor_finds_tasks_that_changed_and_went_quiet(store):
    first, second = refund_task(), refund_task()
    store.add(first[:3])
    store.add(second)
    assert store.changed(quiet=600) == []
    cursor = (found := store.changed())[-1].change
    assert len(found) == 2 and store.changed(cursor) == []
    store.add(second + first)
    assert [(task.id, task.spans) for task in store.changed(cursor)] == [(found[0].id, 4)]


def test_a_deep_trace_is_stored_and_a_huge_one_is_cut_off(store, monkeypatch):
    monkeypatch.setattr(writer, "MAX_TRACE_SPANS", 3000)
    chain = [span("agent_step", "top", task=True)]
    for _ in range(3004):
        chain.append(span("agent_step", "step", chain[-1], step_kind="step"))
    receipt = store.add(chain)
    assert (receipt.stored, receipt.reasons) == (3000, "5 past the limit of 3,000 spans in a trace")
    assert store.task(store.find()[0].id).spans[-1].depth == 2999
