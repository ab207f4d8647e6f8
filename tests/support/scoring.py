"""Tasks for the evaluators' tests: real runs as the gate leaves them, and hand-made spans."""

import json
from dataclasses import replace

from spanloom.semconv import attributes as A
from spanloom.workbench.datasets import collection
from spanloom.workbench.store.model import tree
from spanloom.workbench.store.summarize import summarize
from support.workbench import span


def as_task(records):
    return summarize(tree(records))[0]


def said(role, *parts):
    """One message, as a span holds it."""
    parts = [{"type": "text", "content": part} if isinstance(part, str) else part for part in parts]
    return json.dumps([{"role": role, "parts": parts}])


def answered_task(question="Where is order 7?", answer="It ships today.", result='{"ships":"today"}', **fields):
    """A task with content: a tool call, then the answer. The root comes first."""
    root = span("agent_step", "invoke_agent orders", end=3, task=True, input=question, output=answer, **fields)
    tool = {"tool_name": "get_order", "tool_arguments": '{"id":7}', "tool_result": result, "fingerprint": "f1"}
    chat = {"input_messages": said("user", question), "output_messages": said("assistant", answer)}
    return [
        root,
        span("tool_call", "execute_tool get_order", root, 0, 1, **tool),
        span("llm_call", "chat gpt-4o-mini", root, 1, 2, extra={A.SNAPSHOT: "rate"}, operation="chat", **chat),
    ]


def recorded_case(spans, store, agent, given, **options):
    """Runs an agent for real, and makes a case of its trace."""
    spans.clear()
    agent(given)
    records = [replace(record) for record in spans.all()]
    store.add(records)
    return collection.add(store, "cases", store.locate(f"{records[0].trace_id:032x}"), **options)
