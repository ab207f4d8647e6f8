"""Makes a case from a task's snapshots."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import orjson

from spanloom.core.errors import UserError
from spanloom.core.frozen import dumps, parsed
from spanloom.core.keys import version_hash
from spanloom.processors import redaction
from spanloom.semconv import attributes as A
from spanloom.workbench.datasets.cases import Case, Json
from spanloom.workbench.datasets.history import calls_in, history_of
from spanloom.workbench.evaluation import reading
from spanloom.workbench.evaluation.actions import effect_in, effect_of
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.evaluation.seals import MARKER, may_hide
from spanloom.workbench.store.model import StoredSpan, Task, messages_of

_OBJECT = re.compile(r'(?:^|")<\w+(?: that JSON cannot hold)?>(?:"|$)')  # what is recorded of an unknown object
_MAX_DEPTH = 16  # of calls inside calls
_ONLY_WORDS = ("think", "final_answer", "final_result")  # they carry a model's own wording, and do nothing


def case_of(tasks: list[Task], source: Json, earlier: Sequence[Task] = (), later: Sequence[Task] = ()) -> Case:
    """One task, or all of a conversation's. The reads of its `earlier` and `later` tasks can be answered too."""
    inputs = [_input(task) for task in tasks]
    first, summary = tasks[0], tasks[0].summary
    results: defaultdict[str, list[str]] = defaultdict(list)
    for call in (call for task in earlier for call in task.of("tool_call")):
        results[call.text(A.TOOL_CALL_ID) or ""].append(call.text(A.TOOL_RESULT) or "")
    history = history_of(reading.first_prompt(first), results)
    told = [*inputs, *(message["content"] for message in history if message["role"] == "user")]
    recorded: Json = _present(answer="\n\n".join(filter(None, map(reading.answer, tasks))) or None)
    for task in tasks:
        for kind, calls in _recorded_in(task, [text for text in told if isinstance(text, str)]).items():
            recorded.setdefault(kind, []).extend(calls)
    before = [call for task in earlier for call in _recorded_in(task).get("tools", ())]
    before = [*calls_in(history), *before]
    if reads := _reads([*reversed(before), *(call for task in later for call in _recorded_in(task).get("tools", ()))]):
        recorded["reads"] = reads
    origin = {"trace_id": summary.trace_id, "workflow": summary.workflow, "prompt_version": summary.prompt_version}
    parts = {"input": inputs[0], "turns": inputs[1:], "history": history, "recorded": recorded}
    key = f"{summary.trace_id[:12]}-{(summary.span_id or first.spans[0].id)[:4]}"
    return Case(
        key, source=_present(**origin, api=_api(first), tools=_offered(tasks) or None, **source), **redacted(parts)
    )


def redacted(parts: Json) -> Json:
    """Today's rules apply too: a file in git is harder to clean than the store."""
    if not isinstance(clean := parsed(redaction.current().json(parts)), dict):
        raise UserError("the case could not be redacted; see `spanloom doctor`")
    return clean


def actions_of(tasks: list[Task], reads: Collection[str] = ()) -> Expected:
    """What good work did: each call that was no mere read, and no further one. If it only read, those tools.

    A tool counts as a write unless it is known to read, or is one of `reads`.
    """
    free = {*reads, *_ONLY_WORDS}
    calls = [call for task in tasks for call in task.of("tool_call") if not reading.caller(call)]
    done = [call for call in calls if call.status == "success" and call.callee not in _ONLY_WORDS]
    writes = [call for call in calls if call.callee not in free and effect_in(call) != "read"]
    # A write that was offered and not used must stay unused.
    unused = {*_offered(tasks)} - {call.callee for call in calls} - free
    most = {name: 0 for name in sorted(unused) if effect_of(name) != "read"}
    acts: list[Any] = []
    for call in (call for call in writes if call.status == "success"):
        arguments = None if reading.is_cut(call, A.TOOL_ARGUMENTS) else parsed(call.text(A.TOOL_ARGUMENTS))
        known = arguments if isinstance(arguments, dict) else None
        acts.append(_present(name=call.callee, arguments=known, recorded=call.text(A.FINGERPRINT)))
    most |= Counter(act["name"] for act in acts)
    tools = acts or [call.callee for call in done]
    # Limits alone would pass an agent that does nothing.
    return Expected.parse(redacted({"tools": tools}) | {"max_calls": most}) if tools else Expected()


def guessed_writes(case: Case) -> set[str]:
    """The tools that a good case holds to their recorded calls, though nothing says that they write."""
    declared = {call["name"] for call in case.recorded.get("tools", ()) if "side_effect" in call}
    return {name for name in case.expected.max_calls.keys() - declared if effect_of(name) == "unknown"}


def _offered(tasks: list[Task]) -> list[str]:
    definitions = (
        tool for task in tasks for call in reading.chats(task)[:1] for tool in call.objects(A.TOOL_DEFINITIONS)
    )
    return list(dict.fromkeys(str(tool.get("name")) for tool in definitions))


def _input(task: Task) -> Any:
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
    return _value(question, scalars=False)


def _api(task: Task) -> str | None:
    for call in reading.own_chats(task)[:1]:
        if call.text(A.API_TYPE) == "responses":
            return "responses"
        if call.text(A.PROVIDER) == "anthropic" and not call.text(A.API_TYPE):
            return "anthropic"
    return None


def _reads(calls: list[Json]) -> list[Json]:
    """Of those that ask the same, the first."""
    found: dict[bytes, Json] = {}
    writes = {call["name"] for call in calls if effect_of(call["name"], call.get("side_effect")) == "write"}
    for call in calls:
        is_whole = "result" in call and not (
            reading.is_summary(call["result"]) or reading._CUT.search(str(call["result"]))
        )
        if is_whole and call["name"] not in writes:
            found.setdefault(dumps([call["name"], call.get("arguments")], sort_keys=True), call)
    return list(found.values())


def _recorded_in(task: Task, told: list[str] | None = None) -> Json:
    """`told` is what the case has of the user's words. Without it, the model's replies are left out."""
    below: defaultdict[StoredSpan | None, list[StoredSpan]] = defaultdict(list)
    for span in task.of("llm_call", "tool_call", "rag_query"):
        if span.type != "llm_call" or told is not None:
            below[reading.caller(span)].append(span)
    sent = (message for call in reading.chats(task)[-1:] for message in messages_of(call, A.INPUT_MESSAGES))
    texts = {text for message in sent for part in message.parts if isinstance(text := part.get("response"), str)}
    return _recording(below, None, told or [], texts)


def prompt_digest(instructions: list[Json], messages: list[Json], told: Sequence[str] = ()) -> str:
    """Equal for requests with the same system and user text, once that is redacted.

    A name is redacted only once a conversation has shown it to be one. So a text that is one of those `told`, but for
    its markers, counts as that one.
    """
    sent = [message.get("parts") or () for message in messages if message.get("role") in ("system", "user")]
    texts = [part.get("content") for parts in (instructions, *sent) for part in parts if isinstance(part, dict)]
    for at, text in enumerate(texts):
        if text not in told:
            alike = [each for each in told if _covers(each, text) or _covers(text, each)]
            texts[at] = max(alike, key=lambda each: len(MARKER.sub("", each)), default=text)
    return version_hash(redaction.current().json(texts).encode())


def _covers(shown: Any, text: Any) -> bool:
    """A text that is only markers could stand for anything."""
    return may_hide(shown, text) and bool(MARKER.sub("", str(shown)).strip())


def withheld(recording: Json) -> Iterator[Json]:
    """The tool calls whose result a person has to supply before they can be replayed."""
    return (call for call in recording.get("tools", ()) if "withheld" in call and "result" not in call)


def _recording(
    below: dict[StoredSpan | None, list[StoredSpan]],
    caller: StoredSpan | None,
    told: list[str],
    result_texts: set[str],
    depth: int = 0,
) -> Json:
    found: dict[str, list[Json]] = {"tools": [], "retrievals": [], "replies": [], "embeddings": []}
    for span in below.get(caller, ()) if depth < _MAX_DEPTH else ():
        inside = _recording(below, span, told, result_texts, depth + 1) or None
        if span.type == "tool_call" and span.status in ("success", "failed"):
            found["tools"].append(_tool(span, result_texts) | _present(inside=inside))
        elif span.type == "rag_query":
            found["retrievals"].append(_retrieval(span) | _present(inside=inside))
        elif span.is_chat:
            found["replies"].append(_reply(span, told))
        elif span.text(A.OPERATION) == "embeddings":
            found["embeddings"].append(_embedding(span))
    return {kind: calls for kind, calls in found.items() if calls}


def _tool(span: StoredSpan, result_texts: set[str]) -> Json:
    call = _present(
        name=span.callee,
        side_effect=declared if isinstance(declared := span.attributes.get(A.TOOL_SIDE_EFFECT), bool) else None,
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
    value = _value(result)
    call |= _present(is_error=span.status == "failed" or None)
    return call | {"result": value} | _present(as_text=(value is not result and result in result_texts) or None)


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


def _reply(span: StoredSpan, told: list[str]) -> Json:
    call = _present(model=span.text(A.RESPONSE_MODEL) or span.text(A.REQUEST_MODEL))
    if A.INPUT_MESSAGES in span.attributes and not span.attributes.get(A.TRUNCATED):
        call["prompt"] = prompt_digest(span.objects(A.SYSTEM_INSTRUCTIONS), span.objects(A.INPUT_MESSAGES), told)
    if span.status == "failed" and A.OUTPUT_MESSAGES not in span.attributes:
        return call | {"error": _providers_error(span)}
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


def _embedding(span: StoredSpan) -> Json:
    call = _present(model=span.text(A.REQUEST_MODEL))
    if span.status == "failed":
        return call | {"error": _providers_error(span)}
    length, tokens = int(span.number(A.DIMENSIONS) or 0), span.number(A.INPUT_TOKENS)
    return call | _present(dimensions=length if 0 < length <= 2**16 else None, input_tokens=tokens and abs(int(tokens)))


def _providers_error(span: StoredSpan) -> Json:
    status = span.number(A.HTTP_STATUS)
    return _error(span) | _present(status=status if status in range(400, 600) else None)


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
