"""Messages, and other content, as text for a page."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from spanloom.semconv import attributes as A
from spanloom.workbench.evaluation import reading
from spanloom.workbench.pages.json_text import as_text, verbatim
from spanloom.workbench.store.model import Message, StoredSpan, Task, messages_of

_ROLES = ("system", "user", "assistant", "tool")


class Passage(NamedTuple):
    kind: Literal["text", "aside", "data", "error"]
    label: str
    text: str


@dataclass(frozen=True)
class ShownTurn:
    role: str
    pieces: list[Passage]
    span: StoredSpan
    is_check: bool

    @property
    def style(self) -> str:
        return self.role if self.role in _ROLES else "system"


def turns(task: Task) -> list[ShownTurn]:
    return _turns(task.conversation(verbatim), set(reading.chats(task)) - set(reading.own_chats(task)))


def turns_in(span: StoredSpan, key: str) -> list[ShownTurn]:
    """Empty unless this attribute holds messages."""
    if key == A.SYSTEM_INSTRUCTIONS and (parts := span.objects(key)):
        return _turns([Message("system", parts, span)])
    return _turns(messages_of(span, key, verbatim)) if key in (A.INPUT_MESSAGES, A.OUTPUT_MESSAGES) else []


def _turns(messages: list[Message], checks: Collection[StoredSpan] = ()) -> list[ShownTurn]:
    tools: dict[str, str] = {}  # by call id: a result does not always name its tool
    return [
        ShownTurn(each.role, [_piece(part, tools) for part in each.parts], each.span, each.span in checks)
        for each in messages
    ]


def _piece(part: dict[str, Any], tools: dict[str, str]) -> Passage:
    match part:
        case {"type": "text", "content": str(text)}:
            return Passage("text", "", text)
        case {"type": "reasoning", "content": str(text)}:
            return Passage("aside", "reasoning", text)
        case {"type": "tool_call", "name": str(name)}:
            tools[str(part.get("id"))] = name
            return Passage("data", f"calls {name}", as_text(part.get("arguments", ""), indent=False))
        case {"type": "tool_call_response", "response": response}:
            name = part.get("name") or tools.get(str(part.get("id")), "the tool")
            text = as_text(response, indent=False)
            return (
                Passage("error", f"{name} failed", text)
                if part.get("is_error")
                else Passage("data", f"{name} returns", text)
            )
    rest = {key: value for key, value in part.items() if key != "type"}
    return Passage("data", str(part.get("type", "")), as_text(rest, indent=False))
