"""What a task was asked and what it answered, as a person would tell it: not the prompts of its inner steps."""

from typing import Any, NamedTuple

from spanloom.core.frozen import parsed
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.evaluation import reading
from spanloom.workbench.store.model import Message, Task, messages_of

_KEYS = {
    "user": ("question", "query", "input", "user_input", "prompt", "message", "messages", "text", "content"),
    "assistant": ("answer", "output", "response", "generation", "reply", "result", "messages", "text", "content"),
}
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant"}
_WORDS = 16  # characters; a shorter argument may be in a message by chance
_SPEAKERS = ("user", "assistant", "system", "tool", *_ROLES)


class Line(NamedTuple):
    role: str  # `user` or `assistant`
    text: str


def exchange(task: Task) -> list[Line]:
    """The question, whatever else the user said while the task ran, and the answer."""
    lines = [Line("user", text) for text in questions(task)]
    own = set(reading.own_chats(task))
    before = None  # the agent's last reply, or what the user has just said to it
    for message in task.conversation() if len(own) > 1 else ():
        if message.span not in own:
            continue
        if message.role == "assistant":
            before = message if message in messages_of(message.span, A.OUTPUT_MESSAGES) else None
        elif before and message.role == "user" and (text := _shown(message)) and _goes_on(message):
            lines += [Line("assistant", before.text)] * (before.role == "assistant") + [Line("user", text)]
            before = message
    return [line for line in (*lines, Line("assistant", answer(task) or "")) if line.text]


def questions(task: Task) -> list[str]:
    """A user may send several messages at once."""
    root, sent = task.root, reading.first_prompt(task)
    replied = max((at for at, message in enumerate(sent) if message.role == "assistant"), default=-1)
    latest = [text for message in sent[replied + 1 :] if message.role == "user" and (text := _shown(message))]
    if root and (given := root.text(A.INPUT)):
        text = _said(value := parsed(given), "user") or _passed_on(value, latest) or given
        is_as_sent = root.attributes.get(A.INFERRED) or (sent and sent[-1].text == text != _shown(sent[-1]))
        return latest if latest and is_as_sent else [text]
    if root and root.type != "llm_call" and (declared := _said(root.objects(A.INPUT_MESSAGES), "user")):
        return [declared]
    # A chain puts its documents and the question into one message. What it searched for is the question.
    first = reading.own_chats(task)[:1]
    for search in task.of("rag_query")[:1]:
        query = search.text(A.QUERY)
        if query and all(search.start_ns <= call.start_ns for call in first) and (not latest or query in latest[-1]):
            return [query]
    return latest or [message.text for message in sent if message.role == "user" and message.text][-1:]


def has_question(root: SpanRecord) -> bool:
    """Whether it can be told from the task's own span, without its calls."""
    given = parsed(root.attributes.get(A.INPUT))
    return bool(_said(given, "user") if isinstance(given, dict) else given)


def answer(task: Task) -> str | None:
    spoken = [span.text(A.OUTPUT) for span in task.of("agent_step") if span.text(A.STEP_KIND) == "answer"]
    last, root = spoken[-1] if spoken else None, task.root
    if root and (given := root.text(A.OUTPUT)):
        value = parsed(given)
        return (
            _said(value, "assistant") or (last if isinstance(value, dict) and last in value.values() else None) or given
        )
    declared = root and root.type != "llm_call" and _said(root.objects(A.OUTPUT_MESSAGES), "assistant")
    return declared or reading.answer(task) or last


def _passed_on(arguments: Any, sent: list[str]) -> str | None:
    """Under whatever name: the argument that the model got as the user's message, or within it."""
    texts = [each for each in arguments.values() if isinstance(each, str)] if isinstance(arguments, dict) else []
    found = (text for text in texts for message in sent if text == message or (len(text) > _WORDS and text in message))
    return max(found, key=len, default=None)


def _goes_on(message: Message) -> bool:
    """Whether its call continues a dialogue, as opposed to being the next step of a chain."""
    return any(each.role == "assistant" for each in messages_of(message.span, A.INPUT_MESSAGES))


def _shown(message: Message) -> str:
    media = [part for part in message.parts if part.get("type") not in ("text", "reasoning", "tool_call_response")]
    return "\n".join(filter(None, (message.text, *(f"[{it.get('modality') or it.get('type')}]" for it in media))))


def _said(value: Any, role: str, depth: int = 0) -> str | None:
    """The text in a function's arguments, a graph's state or a list of messages."""
    if isinstance(value, str) or depth > 6:
        return value if isinstance(value, str) else None
    if isinstance(value, dict):
        inner = [value[key] for key in (*_KEYS[role], "parts") if key in value]
        inner = inner or [*value.values()] * (len(value) == 1 and role == "user")
        return next(filter(None, (_said(each, role, depth + 1) for each in inner)), None)
    if not isinstance(value, list):
        return None
    if messages := list(filter(None, map(_as_message, value))):
        own = (_said(content, role, depth + 1) for speaker, content in reversed(messages) if speaker == role)
        return next(filter(None, own), None)
    texts = (_said(part, role, depth + 1) for part in value if isinstance(part, dict) and part.get("type") == "text")
    return "\n".join(filter(None, texts)) or None


def _as_message(value: Any) -> tuple[str, Any] | None:
    match value:
        case [str(role), content] | {"role": str(role), "parts": content} | {"role": str(role), "content": content}:
            pass
        case {"type": str(role), "content": content} | {"type": str(role), "data": {"content": content}}:
            pass
        case _:
            return None
    return (_ROLES.get(role, role), content) if role in _SPEAKERS else None
