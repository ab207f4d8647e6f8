"""Makes a case from a task's snapshots."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import orjson

from spanloom.core.errors import UserError
from spanloom.core.frozen import dumps, parsed
from spanloom.core.keys import version_hash
from spanloom.processors import redaction
from spanloom.semconv import attributes as A
from spanloom.workbench.datasets.cases import Case, Json
from spanloom.workbench.evaluation import reading
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.store.model import StoredSpan, Task, messages_of

_OBJECT = re.compile(r'(?:^|")<\w+(?: that JSON cannot hold)?>(?:"|$)')  # what is recorded of an unknown object
_MAX_DEPTH = 16  # of calls inside calls


def case_of(task: Task, expected: Expected, source: Json) -> Case:
    summary = task.summary
    if (question := reading.question(task)) is None:
        session = f"--session {summary.session}" if summary.session else "--workflow NAME"
        raise UserError(
            f"{summary.trace_id} has no snapshot of its input, so it cannot become a case. Capture one and repeat the "
            "request: set SPANLOOM_SNAPSHOT_ON_FAILURE=true or SPANLOOM_SNAPSHOT_RATE=1 in the application, or run "
            f"`spanloom snapshot {session}`"
        )
    if task.root and reading.is_cut(task.root, A.INPUT):
        raise UserError(f"the input of {summary.trace_id} was cut; raise SPANLOOM_MAX_CONTENT_BYTES and capture again")
    below: defaultdict[StoredSpan | None, list[StoredSpan]] = defaultdict(list)
    for span in task.of("llm_call", "tool_call", "rag_query"):
        below[reading.caller(span)].append(span)
    origin = {"trace_id": summary.trace_id, "workflow": summary.workflow, "prompt_version": summary.prompt_version}
    parts = {"input": _value(question, scalars=False), "history": _history(task), "recorded": _recording(below, None)}
    # Today's rules apply too: a file in git is harder to clean than the store.
    if not isinstance(clean := parsed(redaction.current().json(parts)), dict):
        raise UserError("the case could not be redacted; see `spanloom doctor`")
    key = f"{summary.trace_id[:12]}-{(summary.span_id or task.spans[0].id)[:4]}"
    return Case(key, expected=expected, source=_present(**origin, **source), **clean)


def prompt_digest(instructions: list[Json], messages: list[Json]) -> str:
    """Equal for requests with the same system and user text, once that is redacted."""
    told = [message.get("parts") or () for message in messages if message.get("role") in ("system", "user")]
    texts = [part.get("content") for parts in (instructions, *told) for part in parts if isinstance(part, dict)]
    return version_hash(redaction.current().json(texts).encode())


def withheld(recording: Json) -> Iterator[Json]:
    """The tool calls whose result a person has to supply before they can be replayed."""
    return (call for call in recording.get("tools", ()) if "withheld" in call and "result" not in call)


def _history(task: Task) -> list[Json]:
    sent = reading.first_prompt(task)
    said = [{"role": each.role, "content": each.text} for each in sent if each.role in ("user", "assistant")]
    return [message for message in said[:-1] if message["content"]]


def _recording(below: dict[StoredSpan | None, list[StoredSpan]], caller: StoredSpan | None, depth: int = 0) -> Json:
    found: dict[str, list[Json]] = {"tools": [], "retrievals": [], "replies": []}
    for span in below.get(caller, ()) if depth < _MAX_DEPTH else ():
        inside = _recording(below, span, depth + 1) or None
        if span.type == "tool_call" and span.status in ("success", "failed"):
            found["tools"].append(_tool(span) | _present(inside=inside))
        elif span.type == "rag_query":
            found["retrievals"].append(_retrieval(span) | _present(inside=inside))
        elif span.is_chat:
            found["replies"].append(_reply(span))
    return {kind: calls for kind, calls in found.items() if calls}


def _tool(span: StoredSpan) -> Json:
    call = _present(
        name=span.callee,
        side_effect=span.attributes.get(A.TOOL_SIDE_EFFECT) is True or None,
        inferred=span.attributes.get(A.INFERRED) is True or None,
    )
    arguments, result = span.text(A.TOOL_ARGUMENTS), span.attributes.get(A.TOOL_RESULT)
    if arguments is None or reading.is_cut(span, A.TOOL_ARGUMENTS):
        return call | {"withheld": "its arguments were not captured whole"}
    call["arguments"] = parsed(arguments)
    raised = any(event.name == A.EXCEPTION_EVENT for event in span.record.events)
    if span.status == "failed" and (raised or result is None):
        return call | {"error": _error(span)}
    if result is None:
        outcomes = [child for child in span.children if child.type == "tool_result"]
        returned_none = outcomes and A.RESULT_SIZE not in outcomes[0].attributes
        return call | ({"result": None} if returned_none else {"withheld": "its result was not captured"})
    if reading.is_summary(result):
        return call | {"withheld": "the result of a high-risk tool is kept only as a summary"}
    if reading.is_cut(span, A.TOOL_RESULT) or _OBJECT.search(str(result)):
        return call | {"withheld": "its result was too large, or was not plain data"}
    return call | {"result": _value(result)}


def _retrieval(span: StoredSpan) -> Json:
    call = _present(name=span.callee, query=span.text(A.QUERY))
    if span.status == "failed":
        return call | {"error": _error(span)}
    if "query" not in call or A.DOCUMENT_TEXTS not in span.attributes or reading.is_cut(span, A.DOCUMENT_TEXTS):
        return call | {"withheld": "its query and documents were not captured whole"}
    sources = {str(row.get("id")): row.get("source") for row in span.objects(A.DOCUMENTS)}
    documents = []
    for row in span.objects(A.DOCUMENT_TEXTS):
        texts = _present(id=row.get("id"), source=sources.get(str(row.get("id"))), text=row.get("content"))
        score = {"score": row["score"]} if isinstance(row.get("score"), int | float) else {}
        documents.append({key: str(value) for key, value in texts.items()} | score)
    return call | {"documents": documents}


def _reply(span: StoredSpan) -> Json:
    call = _present(model=span.text(A.RESPONSE_MODEL) or span.text(A.REQUEST_MODEL))
    if A.INPUT_MESSAGES in span.attributes and not span.attributes.get(A.TRUNCATED):
        call["prompt"] = prompt_digest(span.objects(A.SYSTEM_INSTRUCTIONS), span.objects(A.INPUT_MESSAGES))
    if span.status == "failed" and A.OUTPUT_MESSAGES not in span.attributes:
        status = span.number(A.HTTP_STATUS)
        return call | {"error": _error(span) | _present(status=status if status in range(400, 600) else None)}
    choices = messages_of(span, A.OUTPUT_MESSAGES)
    if len(choices) != 1 or reading.is_cut(span, A.OUTPUT_MESSAGES):
        return call | {"withheld": "it was not captured whole, or had several choices"}
    asked = [
        _present(id=part.get("id") and str(part["id"]), name=str(part.get("name")), arguments=part.get("arguments"))
        for part in choices[0].parts
        if part.get("type") == "tool_call"
    ]
    counts = {
        "input_tokens": A.INPUT_TOKENS,
        "output_tokens": A.OUTPUT_TOKENS,
        "cache_read_tokens": A.CACHE_READ_TOKENS,
    }
    return call | _present(
        text="".join(str(part.get("content")) for part in choices[0].parts if part.get("type") == "text") or None,
        tool_calls=asked or None,
        finish_reason=str(span.objects(A.OUTPUT_MESSAGES)[0].get("finish_reason") or "stop"),
        **{name: abs(int(count)) for name, key in counts.items() if (count := span.number(key)) is not None},
    )


def _error(span: StoredSpan) -> Json:
    raised = [event.attributes for event in span.record.events if event.name == A.EXCEPTION_EVENT] or [{}]
    kind = raised[-1].get(A.EXCEPTION_TYPE) or span.text(A.ERROR_TYPE) or "Exception"
    return {"type": str(kind), "message": str(raised[-1].get(A.EXCEPTION_MESSAGE) or span.record.status_message)}


def _value(text: Any, scalars: bool = True) -> Any:
    """A span holds data as compact JSON, and text as it is. So what is spelt otherwise was text."""
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        return text
    is_data = isinstance(value, dict | list) or (scalars and isinstance(value, int | float))
    return value if is_data and dumps(value).decode() == text else text


def _present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
