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
_ASKS_FOR_GRADE = re.compile(r"\b(?:grade[rd]?|grounded|hallucinat\w+|(?:un)?safe|judge|yes\W+(?:or\W+)?no)\b", re.I)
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
    replies = {call: messages_of(call, A.OUTPUT_MESSAGES) for call in calls}
    own = [call for call in calls if not _looks_like_a_check(call, replies[call])]
    if not own:
        return calls
    # After the last of the others, a bare "Yes" may be the answer itself, unless it was asked for as a grade.
    answer = "".join(message.text for message in replies[own[-1]]).strip()[:60]
    for call in calls[calls.index(own[-1]) + 1 :]:
        sent = [
            *call.objects(A.SYSTEM_INSTRUCTIONS),
            *(p for m in messages_of(call, A.INPUT_MESSAGES) for p in m.parts),
        ]
        prompt = "\n".join(str(part.get("content", "")) for part in sent)
        if not (_is_in_checking_step(call) or _ASKS_FOR_GRADE.search(prompt) or (answer and answer in prompt)):
            own.append(call)
    return own


def _is_in_checking_step(call: StoredSpan) -> bool:
    """An inferred step is named after the tools that it calls, which says nothing of its model call."""
    step = call.parent
    return bool(step and step.parent and not step.attributes.get(A.INFERRED) and _CHECKING_STEP.search(step.name))


def _looks_like_a_check(call: StoredSpan, replies: list[Message]) -> bool:
    """By the name of its step, or by a reply that is only a verdict and goes on from no earlier one."""
    if _is_in_checking_step(call):
        return True
    reply = "".join(message.text for message in replies).strip()
    if isinstance(value := parsed(reply), dict):
        is_verdict = len(value) <= 4 and any(map(_VERDICT_KEY.search, value))
    else:
        is_verdict = bool(_VERDICT.fullmatch(reply))
    return is_verdict and not any(it.role in ("assistant", "tool") for it in messages_of(call, A.INPUT_MESSAGES))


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
