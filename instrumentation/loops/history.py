"""Reads where a request stands in its conversation."""

from dataclasses import dataclass
from typing import Any

from spanloom.instrumentation.messages import Part, Prompt, Reply, text_in


@dataclass(slots=True)
class Turn:
    """A user's message and what has followed it."""

    start: int  # index of the user's message; -1 if the provider keeps it
    text: str
    digest: int  # of the conversation up to here
    reply: int | None  # key of the last reply in this turn
    results: list[Part]  # tool results since that reply


def text_key(text: str) -> int:
    return hash(text if len(text) <= 1024 else (len(text), text[:512], text[-512:]))


def reply_key(reply: Reply) -> int:
    return hash(reply.calls[-1][:2]) if reply.calls else text_key(reply.text.strip())


def last_turn(prompt: Prompt, end: int | None = None) -> Turn:
    """The last turn of `prompt.messages[:end]`. Only a handful of messages are looked into, however long it is."""
    messages = prompt.messages
    role, parts = prompt.dialect
    start = (len(messages) if end is None else end) - 1
    reply = None
    results: list[Part] = []
    while start >= 0 and (who := role(messages[start])) != "user":
        if reply is None:
            if who == "assistant":
                if (found := Reply.of(parts(messages[start]))).calls or found.text:
                    reply = reply_key(found)
            elif who == "tool":
                results += [part for part in reversed(parts(messages[start])) if part["type"] == "tool_call_response"]
        start -= 1
    results.reverse()
    if start < 0:
        return Turn(start, "", 0, reply, results)
    text = text_in(parts(messages[start]))
    marks: list[Any] = [start, text_key(text), prompt.previous]
    for index in range(start) if start <= 3 else (0, 1, start - 1):
        marks.append(text_key(text_in(parts(messages[index]))))
    return Turn(start, text, hash(tuple(marks)), reply, results)
