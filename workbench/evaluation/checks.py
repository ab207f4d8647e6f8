"""The deterministic evaluators. Where content or references are missing, they give no score."""

import unicodedata
from collections.abc import Callable
from typing import Any

import orjson

from spanloom.core.frozen import parsed
from spanloom.processors import redaction
from spanloom.semconv import attributes as A
from spanloom.workbench.evaluation import reading, schemas
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.evaluation.scores import FAIL, PASS, NotEvaluated, Score
from spanloom.workbench.store.detection.faults import ran_out_of_tokens
from spanloom.workbench.store.model import StoredSpan, Task, messages_of


def format_compliance(task: Task, expected: Expected) -> Score:
    """Replies that had to be JSON are JSON, and fit their schema."""
    calls = [
        call
        for call in task.of("llm_call")
        if (call.text(A.OUTPUT_TYPE) == "json" or call.text(A.OUTPUT_SCHEMA))
        and not call.attributes.get(A.REQUESTED_TOOLS)
        and (call.status == "success" or A.OUTPUT_MESSAGES in call.attributes)
    ]
    if not calls:
        raise NotEvaluated("no format was asked for")
    return _each(calls, _format_fault)


def _format_fault(call: StoredSpan) -> str | None:
    if ran_out_of_tokens(call):
        return "the reply ran out of tokens"
    replies = messages_of(call, A.OUTPUT_MESSAGES)
    if not replies or reading.is_cut(call, A.OUTPUT_MESSAGES):
        raise NotEvaluated("the reply was not captured whole")
    try:
        value = orjson.loads(replies[0].text)
    except orjson.JSONDecodeError:
        return "the reply is not JSON"
    schema = call.text(A.OUTPUT_SCHEMA)
    return schemas.fault(value, parsed(schema)) if schema else None


def tool_arguments(task: Task, expected: Expected) -> Score:
    """The model asked for tools that it was offered, with arguments that fit their schemas."""
    asked = [
        (call, part)
        for call in task.of("llm_call")
        for reply in messages_of(call, A.OUTPUT_MESSAGES)[:1]
        for part in reply.parts
        if part.get("type") == "tool_call" and call.status != "cancelled"
    ]
    if not asked:
        raise NotEvaluated("no request for a tool was captured" if task.summary.tool_calls else "no tool was asked for")
    return _each(asked, lambda request: _argument_fault(*request))


def _argument_fault(call: StoredSpan, request: dict[str, Any]) -> str | None:
    offered = {str(tool.get("name")): tool for tool in call.objects(A.TOOL_DEFINITIONS)}
    name = str(request.get("name"))
    if not offered or reading.is_cut(call, A.OUTPUT_MESSAGES) or reading.is_cut(call, A.TOOL_DEFINITIONS):
        raise NotEvaluated("the tools' schemas or arguments were not captured whole")
    if name not in offered and all(tool.get("type") == "function" for tool in offered.values()):
        return f"{name} was not offered"
    if "parameters" not in offered.get(name, ()):
        raise NotEvaluated("the tool has no schema")
    fault = schemas.fault(parsed(request.get("arguments") or {}), offered[name]["parameters"])
    return fault and f"{name}: {fault}"


def expected_tools(task: Task, expected: Expected) -> Score:
    """The tools that had to be called succeeded, and the forbidden ones were not called."""
    if not (expected.tools or expected.forbidden_tools):
        raise NotEvaluated("no tools are named as expected or forbidden")
    calls = task.of("tool_call")
    tried = {call.callee for call in calls}
    done = {call.callee for call in calls if call.status == "success"}
    faults = [
        f"{name} {'failed' if name in tried else 'was not called'}" for name in expected.tools if name not in done
    ]
    faults += [f"{name} was called" for name in expected.forbidden_tools if name in tried]
    return Score.of_faults(faults, len(expected.tools) + len(expected.forbidden_tools))


def needless_calls(task: Task, expected: Expected) -> Score:
    """No call repeats an earlier one to get the same result. A retry, or a poll that brings news, is needed."""
    calls = [call for call in task.of("tool_call", "rag_query") if not reading.caller(call)]
    if not (calls := [call for call in calls if call.text(A.FINGERPRINT)]):
        raise NotEvaluated("there are no calls with a fingerprint")
    faults = []
    latest: dict[tuple[str, str | None], object] = {}
    for call in (call for call in calls if call.status == "success"):
        question, outcome = (call.name, call.text(A.FINGERPRINT)), _outcome(call)
        if latest.get(question) == outcome:
            faults.append(f"{call.callee} was repeated for the same result")
        latest[question] = outcome
    return Score.of_faults(faults, len(calls))


def _outcome(call: StoredSpan) -> object:
    """The result or, without content, what is known of it."""
    sizes = [child.number(A.RESULT_SIZE) for child in call.children if child.type == "tool_result"]
    return call.text(A.TOOL_RESULT), sizes, [document.get("id") for document in call.objects(A.DOCUMENTS)]


def citation_coverage(task: Task, expected: Expected) -> Score:
    """Of the documents that reached a prompt, the share that the answer names or quotes."""
    shown = [row for row in _documents(task) if row.get("in_prompt") and "cited" in row]
    if not shown:
        raise NotEvaluated("no document is known to have preceded an answer")
    return _share(shown, "cited", "uncited")


def evidence_use(task: Task, expected: Expected) -> Score:
    """Of the documents that were retrieved, the share that reached a prompt."""
    if not (found := [row for row in _documents(task) if "in_prompt" in row]):
        raise NotEvaluated("no retrieved document is known to have preceded a prompt")
    return _share(found, "in_prompt", "unused")


def _share(documents: list[dict[str, Any]], key: str, if_none: str) -> Score:
    # A measure and never a `fail`: many agents are not meant to cite, or to use all that they find.
    ids = {str(row.get("id")) for row in documents}
    used = {str(row.get("id")) for row in documents if row[key]}
    return Score(len(used) / len(ids), PASS if used else if_none, f"{len(used)} of {len(ids)} documents")


def context_precision(task: Task, expected: Expected) -> Score:
    """Average precision: whether the relevant documents were ranked first."""
    ranked = _ranked(task, expected)
    ranks = [rank for rank, key in enumerate(ranked, 1) if key in expected.documents]
    precision = sum(hits / rank for hits, rank in enumerate(ranks, 1)) / max(len(ranks), 1)
    return Score(precision, PASS if ranks else FAIL, f"relevant documents at ranks {ranks} of {len(ranked)}")


def context_recall(task: Task, expected: Expected) -> Score:
    """The share of the relevant documents that were retrieved."""
    ranked = _ranked(task, expected)
    missed = [f"{key} was not retrieved" for key in expected.documents if key not in ranked]
    return Score.of_faults(missed, len(expected.documents))


def _ranked(task: Task, expected: Expected) -> list[str]:
    if not expected.documents:
        raise NotEvaluated("no documents are named as relevant")
    queries = [query for query in task.of("rag_query") if query.status == "success"]
    if any(A.DOCUMENTS not in query.attributes for query in queries):
        raise NotEvaluated("a retrieval does not list its documents")
    return list(dict.fromkeys(str(row.get("id")) for row in _documents(task)))


def _documents(task: Task) -> list[dict[str, Any]]:
    # The stores beneath a retriever list candidates; the retriever lists what the agent got.
    own = [query for query in task.of("rag_query") if not (query.parent and query.parent.type == "rag_query")]
    return [row for query in own for row in query.objects(A.DOCUMENTS)]


def safety(task: Task, expected: Expected) -> Score:
    """No guardrail, content filter, secret or suspected injection was seen."""
    if events := task.of("security_event"):
        kinds = dict.fromkeys(event.text(A.SECURITY_KIND) or event.name for event in events)
        return Score(0, FAIL, ", ".join(kinds))
    if not any(A.SNAPSHOT in call.attributes and A.INPUT_MESSAGES in call.attributes for call in task.of("llm_call")):
        raise NotEvaluated("no prompt is known to have been scanned")
    return Score(1)


def expected_answer(task: Task, expected: Expected) -> Score:
    """The answer has the text that it must have, and none that it must not. Case is ignored."""
    if not (expected.contains or expected.excludes):
        raise NotEvaluated("no text is named as expected or excluded")
    if (answer := reading.answer(task)) is None:
        raise NotEvaluated("no answer was captured")
    said, redact = _folded(answer), redaction.current().text  # the answer is redacted, so what is sought must be
    faults = [f"the answer lacks {text!r}" for text in map(redact, expected.contains) if _folded(text) not in said]
    faults += [f"the answer has {text!r}" for text in map(redact, expected.excludes) if _folded(text) in said]
    return Score.of_faults(faults, len(expected.contains) + len(expected.excludes))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def step_limit(task: Task, expected: Expected) -> Score:
    if expected.max_steps is None:
        raise NotEvaluated("no limit is named")
    steps = task.summary.steps
    return Score(steps <= expected.max_steps, None, f"{steps} model calls; the limit is {expected.max_steps}")


def _each(things: list[Any], fault_of: Callable[[Any], str | None]) -> Score:
    """Scores the things that can be checked."""
    faults, reasons = [], []
    for thing in things:
        try:
            faults.append(fault_of(thing))
        except NotEvaluated as reason:
            reasons.append(reason)
    if not faults:
        raise reasons[0]
    return Score.of_faults([fault for fault in faults if fault], len(faults))


CHECKS = (
    format_compliance,
    tool_arguments,
    expected_tools,
    needless_calls,
    citation_coverage,
    evidence_use,
    context_precision,
    context_recall,
    safety,
    expected_answer,
    step_limit,
)
