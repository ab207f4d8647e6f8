"""What was asked and answered in a task, and whether its content is whole."""

import re
from typing import Any

from spanloom.core.frozen import parsed
from spanloom.semconv import attributes as A
from spanloom.workbench.store.model import Message, StoredSpan, Task, messages_of

_CUT = re.compile(r"…\[\d+ (?:more|bytes in all)\]")


def is_cut(span: StoredSpan, key: str) -> bool:
    return span.attributes.get(A.TRUNCATED) is True and bool(_CUT.search(str(span.attributes.get(key, ""))))


def is_summary(result: Any) -> bool:
    """Whether this stands for the result of a high-risk tool."""
    return isinstance(value := parsed(result), dict) and "spanloom.summary" in value


def caller(span: StoredSpan) -> StoredSpan | None:
    """The nearest tool call or retrieval that a span is inside."""
    while span.parent is not None:
        span = span.parent
        if span.type in ("tool_call", "rag_query") and span.counts:
            return span
    return None


def chats(task: Task) -> list[StoredSpan]:
    """The agent's own model calls: no embeddings, and none that a tool made."""
    return [call for call in task.of("llm_call") if call.is_chat and not caller(call)]


def first_prompt(task: Task) -> list[Message]:
    return [message for call in task.with_messages(chats(task))[:1] for message in messages_of(call, A.INPUT_MESSAGES)]


def question(task: Task) -> str | None:
    """The task's input as text, which may be JSON."""
    if task.root and (given := task.root.text(A.INPUT)):
        return given
    return next((each.text for each in reversed(first_prompt(task)) if each.role == "user" and each.text), None)


def answer(task: Task) -> str | None:
    if task.root and (given := task.root.text(A.OUTPUT)):
        return given
    last = task.with_messages(chats(task))[-1:]
    replies = [message for call in last for message in messages_of(call, A.OUTPUT_MESSAGES)]
    is_final = replies and not any(part.get("type") == "tool_call" for part in replies[0].parts)
    return replies[0].text if is_final else None
