"""The deterministic evaluators. Where content or references are missing, they give no score."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import orjson

from spanloom.core.frozen import parsed
from spanloom.policy.model import tool_key
from spanloom.semconv import attributes as A
from spanloom.workbench.evaluation import actions, reading, schemas, seals
from spanloom.workbench.evaluation.actions import ToolUse, WitnessedTask
from spanloom.workbench.evaluation.expectations import Expected, ExpectedCall
from spanloom.workbench.evaluation.scores import FAIL, PASS, NotEvaluated, Score
from spanloom.workbench.store.detection.faults import ran_out_of_tokens
from spanloom.workbench.store.model import StoredSpan, Task, messages_of
from spanloom.workbench.store.times import counted

_HIDDEN = "what was expected is hidden by redaction, or was not captured"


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
    """The calls that had to be made succeeded, in order if that matters, and none was made that must not be."""
    if not expected.tool_names:
        raise NotEvaluated("no tools are named as expected or forbidden")
    uses, wanted = actions.uses_in(task), expected.actions
    places = actions.assigned(wanted, uses)
    spare = [use for at, use in enumerate(uses) if at not in places.values()]
    faults = [_missed(action, spare) for at, action in enumerate(wanted) if at not in places]
    if expected.in_order and not faults and not actions.are_in_order(wanted, uses):
        faults.append(f"the calls came in another order: {', '.join(uses[at].name for at in sorted(places.values()))}")
    for action in expected.forbidden:
        if found := {actions.fits(action, use) for use in uses} - {False}:
            faults.append(f"{_named(action)} was called" if True in found else None)
    for name, most in expected.max_calls.items():
        if (count := sum(use.succeeded and tool_key(use.name) == tool_key(name) for use in uses)) > most:
            faults.append(f"{name} was called {counted(count, 'time')}; the most is {most}")
    return _decided(faults, len(wanted) + len(expected.forbidden) + len(expected.max_calls))


def _missed(action: ExpectedCall, spare: list[ToolUse]) -> str | None:
    """None if it may have been called."""
    found = [(use, actions.fits(action, use)) for use in spare if actions.is_named(action, use)]
    if not found:
        return f"{_named(action)} was not called"
    if any(fits is None and use.succeeded for use, fits in found):
        return None
    if any(fits is not False for _, fits in found):
        return f"{action.name} failed"
    return f"{action.name} had wrong arguments: {min((actions.difference(action, use) for use, _ in found), key=len)}"


def _named(action: ExpectedCall) -> str:
    return actions.shown(action.name, action.arguments) if action.arguments else action.name


def _decided(faults: list[str | None], checked: int) -> Score:
    """None stands for what cannot be told, and that is never a pass."""
    if faults and not any(faults):
        raise NotEvaluated(_HIDDEN)
    return Score.of_faults([fault for fault in faults if fault], checked)


def needless_calls(task: Task, expected: Expected) -> Score:
    """No call repeats an earlier one to get the same result. A retry, or a poll that brings news, is needed."""
    calls = [call for call in task.of("tool_call", "rag_query") if not reading.caller(call)]
    if not (calls := [call for call in calls if call.text(A.FINGERPRINT)]):
        raise NotEvaluated("there are no calls with a fingerprint")
    # The gate does not stop a release for care. In the case of a loop, a read may still be asked once more.
    allowed = (len(calls) if task.may_reread else 1) if isinstance(task, WitnessedTask) else 0
    faults, repeats = [], Counter[object]()
    latest: dict[tuple[str, str | None], object] = {}
    for call in (call for call in calls if call.status == "success"):
        question, outcome = (call.name, call.text(A.FINGERPRINT)), _outcome(call)
        if latest.get(question) == outcome:
            repeats[question] += 1
            if repeats[question] > allowed or actions.effect_in(call) == "write":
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
    answer = _answer(task)
    faults: list[str | None] = []
    for texts, wanted, fault in ((expected.contains, True, "lacks"), (expected.excludes, False, "has")):
        for text in texts:
            if (found := seals.has_text(answer, text)) is not wanted:
                faults.append(None if found is None else f"the answer {fault} {seals.sealed_text(text)!r}")
    return _decided(faults, len(expected.contains) + len(expected.excludes))


def reference_answer(task: Task, expected: Expected) -> Score:
    """The answer has the reference in it, as whole words; or is data that has the reference's fields."""
    if (reference := expected.answer) is None:
        raise NotEvaluated("no reference answer is given")
    answer, found = _answer(task), set()
    for each in reference["any_of"] if isinstance(reference, dict) and [*reference] == ["any_of"] else [reference]:
        if isinstance(each, dict | list):
            found.add(actions.fits(ExpectedCall("", {"": each}), ToolUse("", {"": parsed(answer)})))
        else:
            found.add(seals.has_text(answer, str(each).rstrip(".。") or str(each), whole_words=True))
    fault = f"the answer is not {Expected(answer=reference).sealed().answer!r}"
    return _decided([] if True in found else [None if None in found else fault], 1)


def _answer(task: Task) -> str:
    if (answer := (isinstance(task, WitnessedTask) and task.answer) or reading.answer(task)) is None:
        raise NotEvaluated("no answer was captured")
    return answer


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
    reference_answer,
    step_limit,
)
