import json
import math

import pytest

from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, Scope, SpanRecord
from spanloom.workbench.analysis.findings import findings, findings_of, patterns
from spanloom.workbench.intake.ingest import ingest
from spanloom.workbench.store.database import open_store
from spanloom.workbench.store.search import Filter
from support.workbench import NOW_NS, RESOURCE, span


class Run:
    """Builds a task whose spans follow one another, a second each."""

    def __init__(self, start=0, **fields):
        self.clock = start
        self.spans = [span("agent_step", "invoke_agent", None, start, start + 500, task=True, **fields)]

    def add(self, type, name, parent=None, **fields):
        self.clock += 1
        self.spans.append(span(type, name, parent or self.spans[0], self.clock, self.clock + 0.9, **fields))
        return self

    def chat(self, **fields):
        return self.add("llm_call", "chat", operation="chat", request_model="gpt", **fields)

    def tool(self, name, arguments, thinks=True, size=10, **fields):
        if thinks:
            self.chat()
        self.add("tool_call", f"execute_tool {name}", tool_name=name, fingerprint=arguments, **fields)
        return self.add("tool_result", f"tool_result {name}", self.spans[-1], result_size=size)

    def tools(self, name, *arguments, **fields):
        for each in arguments:
            self.tool(name, each, **fields)
        return self

    def search(self, query, documents, **fields):
        rows = json.dumps([{"id": key} for key in documents])
        found = {"documents": rows, "result_items": len(documents), "fingerprint": query}
        return self.chat().add("rag_query", "retrieval kb", data_source="kb", **found | fields)

    def store(self, store, owner=None):
        store.add(self.spans, owner)
        task = store.locate(f"{self.spans[0].trace_id:032x}")
        return task, findings_of(store, task)


BROKEN = {"status": "failed", "error_type": "TimeoutError"}
HEALTHY = {
    "three orders": lambda: Run().tools("look_up_order", "1", "2", "3").chat(),
    "three orders, searched": lambda: Run().tools("search_orders", "1", "2", "3").chat(),
    "two questions": lambda: Run().search("a", "abc").search("b", "cde").chat(),
    "three hops": lambda: Run().search("a", "ab").search("b", "cd").search("c", "ef"),
    "four different searches": lambda: Run().tools("web_search", "a", "b", "c", "d").chat(),
    "read after write": lambda: (
        Run().tool("get", "1").tool("set", "2", side_effect=True, tool_approval="approved").tool("get", "1")
    ),
    "polling until it changes": lambda: Run().tool("job", "1", size=8).tool("job", "1", size=900),
    "unknown arguments": lambda: Run().tools("get", *[None] * 8),
    "unknown evidence": lambda: Run().add("rag_query", "retrieval kb").chat(),
    "unknown side effect": lambda: Run().tool("issue_refund", "1").chat(),
    "approved by a span": lambda: (
        Run().add("approval", "approval", approval_decision="approved").tool("refund", "1", side_effect=True)
    ),
    "a large but steady prompt": lambda: Run().chat(input_tokens=50_000).chat(input_tokens=70_000),
    "a one-token classifier": lambda: Run().chat(finish_reasons=("length",), max_tokens=1),
}


def ping_pong():
    run = Run()
    for _ in range(3):
        run.add("stage_transition", "handoff", stage_from="a", stage_to="b")
        run.add("stage_transition", "handoff", stage_from="b", stage_to="a")
    return run


def cycle():
    run = Run()
    for _ in range(3):
        run.tool("a", "1").tool("b", "2")
    return run


FAULTY = {
    "equal calls": (lambda: Run().tools("get_order", "1", "2", "1"), ["repeated_call"]),
    "a refund made twice": (
        lambda: Run().tools("refund", "1", "1", side_effect=True, tool_approval="approved"),
        ["repeated_call"],
    ),
    "reworded, same documents": (lambda: Run().search("a", "abc").search("b", "abd"), ["repeated_call"]),
    "cycle": (cycle, ["loop", "repeated_call", "repeated_call"]),
    "ping-pong": (ping_pong, ["loop"]),
    "failing tool": (lambda: Run().tool("get", "1", **BROKEN), ["tool_failure"]),
    "bad arguments": (lambda: Run().tool("get", "1", failure_mode="argument", **BROKEN), ["bad_arguments"]),
    "storm": (lambda: Run().tools("get", "1", "1", "1", **BROKEN), ["retry_storm", "tool_failure"]),
    "storm inside the SDK": (lambda: Run().chat(retries=4), ["retry_storm"]),
    "truncated": (lambda: Run().chat(finish_reasons=("MAX_TOKENS",)), ["truncated_output"]),
    "empty, then found": (lambda: Run().search("a", "").search("b", "x").chat(), ["empty_retrieval"]),
    "empty, and answered": (lambda: Run().search("a", "").chat(), ["empty_retrieval", "answer_without_evidence"]),
    "unused": (lambda: Run().search("a", "x", documents_in_prompt=0).tool("get", "1").chat(), ["unused_retrieval"]),
    "growth": (lambda: Run().chat(input_tokens=900).chat(input_tokens=30_000), ["context_growth"]),
    "no approval": (lambda: Run().tool("refund", "1", side_effect=True), ["unapproved_side_effect"]),
    "approval came later": (
        lambda: Run().tool("refund", "1", side_effect=True).add("approval", "approval", approval_decision="approved"),
        ["unapproved_side_effect"],
    ),
    "injection": (lambda: Run().add("security_event", "event", security_kind="prompt_injection"), ["security_event"]),
}


@pytest.mark.parametrize("case", HEALTHY)
def test_ordinary_work_is_no_finding(store, case):
    task, found = HEALTHY[case]().store(store)
    assert (found, task.trajectory_score, task.root_cause) == ([], 1, None)


@pytest.mark.parametrize("case", FAULTY)
def test_each_fault_is_found_with_its_spans_and_lowers_the_score(store, case):
    build, kinds = FAULTY[case]
    task, found = (run := build()).store(store)
    assert [finding.kind for finding in found] == kinds
    ids = {f"{record.span_id:016x}" for record in run.spans[1:]}
    assert all(finding.span_ids and ids.issuperset(finding.span_ids) for finding in found)
    assert task.trajectory_score == pytest.approx(math.prod(1 - finding.penalty for finding in found), abs=0.002)
    assert task.trajectory_score < 1
    assert (task.findings, task.root_cause) == (len(kinds), None)


@pytest.mark.parametrize(
    ("run", "cause", "mode"),
    [
        (Run(**BROKEN).tools("get", "1", "1").tool("pay", "2", **BROKEN), "tool_failure", "tool"),
        (Run(**BROKEN).tools("pay", "1", "1", "1", failure_mode="tool", **BROKEN), "retry_storm", "tool"),
        (
            Run(status="failed", error_type="JSONDecodeError").chat(finish_reasons=("length",)),
            "truncated_output",
            "format",
        ),
        (Run(status="failed", error_type="GraphRecursionError").chat(), "loop", None),
        (Run(status="failed", error_type="KeyError").tools("get", "1", "1"), "task_failure", None),
        (Run(status="failed", error_type="KeyError").tool("get", "1", **BROKEN).tool("get", "2"), "task_failure", None),
        (Run(status="failed", error_type="outcome").tools("web_search", "a", "b", "a"), "repeated_call", None),
        (Run(task_outcome="failure").search("a", "").chat(), "empty_retrieval", "retrieval"),
    ],
)
def test_a_failed_task_gets_its_root_cause(store, run, cause, mode):
    task, found = run.store(store)
    assert (task.root_cause, task.failure_mode) == (cause, mode)
    assert [finding.kind for finding in found if finding.root_cause] == [cause]


def test_findings_follow_spans_that_come_late(store):
    run = Run().tool("get", "1", **BROKEN).tool("get", "2")
    store.add(run.spans[:4])
    assert store.find()[0].trajectory_score == 0.7
    task, (finding,) = run.store(store)
    assert (task.trajectory_score, finding.message) == (0.9, "get failed once (TimeoutError); a later call worked")


def test_a_read_of_memory_is_flagged_once_its_writer_is(store, db):
    def memory(start, operation, version, owner="acme"):
        run = Run(start).add("custom", operation, operation=operation, memory_store="notes", memory_versions=(version,))
        return run, run.store(store, owner)[0]

    run, writer = memory(0, "upsert_memory", "aa")
    _, reader = memory(10, "search_memory", "aa")
    memory(10, "search_memory", "bb")
    memory(10, "search_memory", "aa", owner="globex")
    assert findings(store, Filter()) == []

    store.add([span("evaluation", "evaluation", run.spans[0], evaluation_name="safe", evaluation_score=0)], "acme")
    (finding,) = findings(store, Filter(), "tainted_memory")
    assert (finding.trace_id, finding.subject) == (reader.trace_id, "notes")
    assert writer.trace_id in finding.message
    assert findings_of(store, reader) == [finding] == [pattern.example for pattern in patterns(store, Filter())]
    with open_store(db, "globex") as other:
        assert findings(other, Filter()) == []


def test_another_instrumentations_trace_is_diagnosed(store):
    def foreign(number, kind, name, **attributes):
        times = (NOW_NS + number * 10**9, NOW_NS + (number + 1 if number else 20) * 10**9)
        attributes = {"openinference.span.kind": kind} | {k.replace("_", "."): v for k, v in attributes.items()}
        scope = Scope("openinference.instrumentation.crewai")
        return SpanRecord(7, number + 1, int(number > 0), name, *times, attributes, RESOURCE, scope)

    records = [
        foreign(0, "AGENT", "crew"),
        foreign(1, "RETRIEVER", "kb", input_value="refunds", retrieval_documents_0_document_id="a"),
        foreign(2, "TOOL", "get_order", tool_name="get_order", input_value='{"id": 1}'),
        foreign(3, "TOOL", "get_order", tool_name="get_order", input_value='{"id": 1}'),
        foreign(4, "TOOL", "pay", tool_name="pay", input_value='{"id": 1}'),
        foreign(5, "LLM", "chat"),
    ]
    records[4].status_code = ERROR
    ingest(store, records)
    found = [(finding.kind, finding.subject) for finding in findings(store, Filter())]
    assert found == [("tool_failure", "pay"), ("repeated_call", "get_order")]


def test_attributes_of_the_wrong_type_are_unknown(store):
    odd = dict.fromkeys((A.FINISH_REASONS, A.RETRIES, A.DOCUMENTS, A.MEMORY_VERSIONS, A.RESULT_ITEMS), 1.5)
    odd |= dict.fromkeys((A.INPUT_TOKENS, A.OPERATION, A.TOOL_SIDE_EFFECT, A.FINGERPRINT, A.STEP_KIND), ("x",))
    run = Run()
    for kind in ("llm_call", "rag_query", "tool_call", "custom", "agent_step") * 2:
        run.add(kind, kind, extra=odd)
    task, found = run.store(store)
    assert (found, task.trajectory_score) == ([], 1)


def test_diagnose_lists_findings_and_keeps_names_as_text(store, cli):
    task, _ = Run().tools("get\x1b[2J", "1", "1").store(store)
    Run().chat().store(store)
    assert [(row["kind"], row["trace_id"]) for row in cli("diagnose", "--json").json] == [
        ("repeated_call", task.trace_id)
    ]
    assert cli("diagnose", "--json", "--kind", "loop").json == []
    assert "in 1 of 2 tasks" in cli("diagnose").out
    one = cli("diagnose", task.trace_id[:12]).out
    assert "trajectory score 0.85" in one
    assert "\x1b" not in one + cli("diagnose").out
    assert "not a kind of finding" in cli("diagnose", "--kind", "lop").err
    assert "no task has" in cli("diagnose", "abcdef0123").err
