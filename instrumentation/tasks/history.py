"""Reads where a request stands in its conversation."""

from dataclasses import dataclass
from typing import Any

from spanloom.core.frozen import dumps
from spanloom.instrumentation.messages import Part, Prompt, Reply, text_in
from spanloom.instrumentation.tasks.task import ToolRequest


@dataclass(slots=True)
class Turn:
    """A user's message and what has followed it."""

    start: int  # index of the user's message; -1 if the provider keeps it
    text: str
    digest: int  # of the conversation up to here
    reply: int | None  # key of the last reply in this turn
    results: list[Part]  # tool results since that reply
    said: Reply | None  # that reply


def text_key(text: str) -> int:
    return hash(text if len(text) <= 1024 else (len(text), text[:512], text[-512:]))


def call_mark(name_or_id: Any, arguments: Any) -> int:
    return hash((name_or_id if type(name_or_id) is str else "", dumps(arguments or {}, sort_keys=True)))


def reply_keys(reply: Reply) -> list[int]:
    """One for each tool call, since an application may put back only some of them. A name alone is no key."""
    keys = [hash((key, name)) if key else call_mark(name, arguments) for key, name, arguments in reply.calls[-16:]]
    return keys or [text_key(reply.text.strip())]


def results_for(wanted: int, turn: Turn, prompt: Prompt) -> list[Part]:
    """The last `wanted` results. Some applications put parallel calls back with one assistant message for each."""
    if len(turn.results) >= wanted:
        return turn.results
    role, parts = prompt.dialect
    results: list[Part] = []
    for message in reversed(prompt.messages[max(turn.start, len(prompt.messages) - 2 * wanted - 2, 0) :]):
        if len(results) < wanted and role(message) == "tool":
            results[:0] = [part for part in parts(message) if part["type"] == "tool_call_response"]
    return results


def with_ids_as_asked(results: list[Part], turn: Turn, requests: list[ToolRequest]) -> list[Part]:
    """Where the application has given the tool calls other ids, their names and arguments say which is which."""
    if not requests or turn.said is None or any(request.id == results[-1].get("id") for request in requests):
        return results
    asked: dict[int, list[str]] = {}
    for request in requests:
        asked.setdefault(call_mark(request.name, request.arguments), []).append(request.id)
    ids = {key: own.pop(0) for key, *call in turn.said.calls if key and (own := asked.get(call_mark(*call)))}
    return [{**result, "id": ids.get(result.get("id", ""), result.get("id"))} for result in results]


def last_turn(prompt: Prompt, end: int | None = None) -> Turn:
    """The last turn of `prompt.messages[:end]`. Only a handful of messages are looked into, however long it is."""
    messages = prompt.messages
    role, parts = prompt.dialect
    start = (len(messages) if end is None else end) - 1
    reply = said = None
    results: list[Part] = []
    while start >= 0 and reply is None and (who := role(messages[start])) != "user":
        if who == "assistant":
            if (found := Reply.of(parts(messages[start]))).calls or found.text:
                reply, said = reply_keys(found)[-1], found
        elif who == "tool":
            results += [part for part in reversed(parts(messages[start])) if part["type"] == "tool_call_response"]
        start -= 1
    for message in reversed(messages[: start + 1] if reply is not None else ()):
        # Most steps say plainly that they are not the user's, which saves 3% of what a 50-step loop adds.
        if not (type(message) is dict and message.get("role") in ("assistant", "tool")) and role(message) == "user":
            break
        start -= 1
    results.reverse()
    if start < 0:
        return Turn(start, "", 0, reply, results, said)
    text = text_in(parts(messages[start]))
    marks: list[Any] = [start, text_key(text), prompt.previous]
    for index in range(start) if start <= 3 else (0, 1, start - 1):
        marks.append(text_key(text_in(parts(messages[index]))))
    return Turn(start, text, hash(tuple(marks)), reply, results, said)
