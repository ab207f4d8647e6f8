"""What was asked and answered in a task, and whether its content is whole."""

import re
from typing import Any

from spanloom.core.frozen import parsed
from spanloom.semconv import attributes as A
from spanloom.workbench.store.model import Message, StoredSpan, Task, messages_of

_CUT = re.compile(r"…\[\d+ (?:more|bytes in all)\]")
_CHECKING_STEP = re.compile(r"(?<![a-z])(?:guard(?:rails?)?|grad(?:er?|ing)|judge|moderat(?:e|ion))(?![a-z])", re.I)
_VERDICT = re.compile(
    r"\W*(?:(?:grade|score|verdict)\W+)?(?:yes|no|true|false|(?:un)?safe|pass(?:ed)?|fail(?:ed)?|(?:ir)?relevant"
    r"|(?:in)?correct|(?:un)?grounded|allow(?:ed)?|block(?:ed)?|\d{1,2}(?:[./]\d+)?)\W*",
    re.I,
)
_VERDICT_KEY = re.compile("score|grade|verdict|safe|flagged|relevant|grounded|allowed|tripwire", re.I)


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


def own_chats(task: Task) -> list[StoredSpan]:
    """Those in which it works on the question, without guards and graders, unless it made no others."""
    calls = chats(task)
    return [call for call in calls if not is_checking(call)] or calls


def is_checking(call: StoredSpan) -> bool:
    """Whether a model call is a guard or a grader: by the name of its step, or by a reply that is only a verdict."""
    if call.parent and call.parent.parent and _CHECKING_STEP.search(call.parent.name):
        return not any(
            part.get("type") == "tool_call" for it in messages_of(call, A.OUTPUT_MESSAGES) for part in it.parts
        )
    reply = "".join(message.text for message in messages_of(call, A.OUTPUT_MESSAGES)).strip()
    if isinstance(value := parsed(reply), dict):
        is_verdict = len(value) <= 4 and any(map(_VERDICT_KEY.search, value))
    else:
        is_verdict = bool(_VERDICT.fullmatch(reply))
    return is_verdict and not any(message.role == "tool" for message in messages_of(call, A.INPUT_MESSAGES)[-1:])


def first_prompt(task: Task) -> list[Message]:
    return [
        message for call in task.with_messages(own_chats(task))[:1] for message in messages_of(call, A.INPUT_MESSAGES)
    ]


def question(task: Task) -> str | None:
    """The task's input as text, which may be JSON."""
    if task.root and (given := task.root.text(A.INPUT)):
        return given
    return next((each.text for each in reversed(first_prompt(task)) if each.role == "user" and each.text), None)


def answer(task: Task) -> str | None:
    if task.root and (given := task.root.text(A.OUTPUT)):
        return given
    last = task.with_messages(own_chats(task))[-1:]
    replies = [message for call in last for message in messages_of(call, A.OUTPUT_MESSAGES)]
    is_final = replies and not any(part.get("type") == "tool_call" for part in replies[0].parts)
    return replies[0].text if is_final else None
