"""Every framework is held to one list. A row is a file in frameworks/, which scenarios.py describes.

`SCENARIOS="a b"` runs only those, and `-s` shows their trees.
"""

import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest
from stacks.running import run_scenarios
from stacks.scripted import ANSWER

from spanloom.semconv import attributes as A
from support.provider import USAGE
from support.receiver import Receiver

ROWS = sorted((Path(__file__).parent / "frameworks").glob("*.py"))


class Run:
    """One run of a scenario: what really happened, and the spans that began during it."""

    def __init__(self, truth, spans):
        vars(self).update(truth)
        self.spans = sorted((s for s in spans if self.window[0] <= s.start_ns <= self.window[1]), key=started)
        self.is_alone = self.phase in ("default", "content")
        self.by_id = {span.span_id: span for span in self.spans}

    def having(self, name, value):
        return [span for span in self.spans if span.attributes.get(name) == value]

    def of_type(self, kind):
        return self.having(A.SPAN_TYPE, kind)

    def above(self, span):
        while span := self.by_id.get(span.parent_id):
            yield span

    def tree(self, parent=None, depth=1):
        for span in self.spans:
            if self.by_id.get(span.parent_id) is parent:
                kind, status = values(span, A.SPAN_TYPE, A.STATUS)
                marks = [name for name in (A.TASK, A.DUPLICATE, A.INFERRED) if span.attributes.get(name)]
                yield "  " * depth + " ".join(map(str, (span.name, "|", span.scope, kind, status, *marks)))
                yield from self.tree(span, depth + 1)


def started(span):
    return span.start_ns


def values(span, *names):
    return tuple(map(span.attributes.get, names))


def one_trace_and_task_a_run(run):
    tasks = run.having(A.TASK, True)
    assert [task.attributes[A.STATUS] for task in tasks] == run.tasks
    traces = {span.trace_id for span in run.spans if not span.attributes.get(A.DUPLICATE)}
    assert sorted(traces) == sorted(task.trace_id for task in tasks)
    if run.is_alone:  # a rival may never end a span
        assert not [span.name for span in run.spans if span.parent_id and span.parent_id not in run.by_id]
    assert not [task.name for task in tasks if task.attributes.get(A.INFERRED)]
    assert ANSWER in run.answer or set(run.tasks) != {"success"}


def agents_have_their_names(run):
    named = [span.attributes.get(A.AGENT_NAME) for span in run.having(A.OPERATION, "invoke_agent")]
    assert Counter(named) == Counter(run.agents)
    assert [list(values(span, A.STAGE_FROM, A.STAGE_TO)) for span in run.of_type("stage_transition")] == run.handoffs


def model_calls_count_once(run):
    calls = [span for span in run.of_type("llm_call") if span.attributes[A.STATUS] != "failed"]
    assert len(calls) == run.model_calls
    assert len([span for span in run.spans if A.INPUT_TOKENS in span.attributes]) == run.model_calls
    for call in calls:
        assert values(call, A.PROVIDER, A.INPUT_TOKENS, A.OUTPUT_TOKENS) == (run.provider, USAGE.input, USAGE.output)
        assert call.attributes.get(A.COST, 0) > 0
        assert any(span.attributes.get(A.TASK) for span in run.above(call))


def each_tool_run_is_one_span(run):
    expected = {"look_up": ["failed" if city == "zebranowhere" else "success" for city in run.visited], **run.tools}
    spans = run.of_type("tool_call")
    assert Counter(values(span, A.TOOL_NAME, A.STATUS) for span in spans) == Counter(
        (name, status) for name, statuses in expected.items() for status in statuses
    )
    assert not [span.name for span in spans if span.attributes.get(A.INFERRED)]
    inside = [span for span in run.spans if span.name == "check the stock"]
    around = [next((each.span_id for each in run.above(span) if each in spans), None) for span in inside]
    assert len(set(around) - {None}) == len(run.visited)


def retrievals_have_their_documents(run):
    found = [json.loads(span.attributes.get(A.DOCUMENTS, "[]")) for span in run.of_type("rag_query")]
    assert list(map(len, found)) == run.retrievals
    assert all(any(each.attributes.get(A.TASK) for each in run.above(span)) for span in run.of_type("rag_query"))
    if run.scored:
        assert {(type(each.get("score")), each.get("source")) for ranking in found for each in ranking} == {
            (float, "shelf.md")
        }


def turns_share_a_session(run):
    found = [task.attributes.get(A.SESSION_ID) for task in run.having(A.TASK, True)]
    assert not run.sessions or (all(found) and list(map(found.index, found)) == run.sessions)


def the_rest_is_there(run):
    assert not [span.name for span in run.spans if span.scope == "autogen SingleThreadedAgentRuntime"]
    assert not Counter(run.others) - Counter(span.name for span in run.spans)


def content_is_readable(run):
    if run.phase != "content":
        return
    said = ""
    for call in run.of_type("llm_call"):
        messages = json.loads(call.attributes[A.INPUT_MESSAGES]) + json.loads(
            call.attributes.get(A.OUTPUT_MESSAGES, "[]")
        )
        assert all(message["role"] and all(part["type"] for part in message["parts"]) for message in messages)
        said += str(messages)
    assert "zebraquestion" in said or not run.model_calls
    assert ANSWER in said or ANSWER not in run.answer or not run.model_calls
    for tool in run.having(A.TOOL_NAME, "look_up"):
        if values(tool, A.SPAN_TYPE, A.STATUS) == ("tool_call", "success"):
            assert "zebracity" in tool.attributes[A.TOOL_ARGUMENTS] and "zebraresult" in tool.attributes[A.TOOL_RESULT]
    for retrieval in run.of_type("rag_query"):
        assert "zebradocument" in retrieval.attributes[A.DOCUMENT_TEXTS]


CHECKS = (
    one_trace_and_task_a_run,
    agents_have_their_names,
    model_calls_count_once,
    each_tool_run_is_one_span,
    retrievals_have_their_documents,
    turns_share_a_session,
    the_rest_is_there,
    content_is_readable,
)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.stem)
def test_a_framework_meets_the_list(row, tmp_path):
    with Receiver() as backend:
        truths = run_scenarios(row, tmp_path, backend.env, *os.environ.get("SCENARIOS", "").split())
    runs, faults = [Run(truth, backend.spans) for truth in truths], []
    assert any(run.visited or run.retrievals for run in runs) or "SCENARIOS" in os.environ
    for run in runs:
        before = len(faults)
        for check in CHECKS:
            try:
                check(run)
            except (AssertionError, KeyError) as fault:
                faults.append(f"{run.name}, {run.phase}: {check.__name__}: {str(fault).splitlines()[0]}")
        if run.phase == "default" or len(faults) > before:
            print(f"{run.name}, {run.phase}", *run.tree(), sep="\n")
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)

    bodies = [request.body for request in backend.requests]
    begins, ends = ([fence in body for body in bodies].index(True) for fence in (b"content begins", b"content ends"))
    for request in backend.requests[:begins] + backend.requests[ends:]:
        if b"zebra" in request.body.lower():
            found = {(item.scope, *re.findall(r"(?i).{0,200}?zebra[a-z]+", repr(item))[:1]) for item in request.items}
            pytest.fail(f"content in {request.signal}: {[each for each in found if each[1:]]}", pytrace=False)
    assert b"ann@example.com" not in backend.raw
