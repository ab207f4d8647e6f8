"""The conventions' message shape, and a view of a request that is the same for every provider."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from spanloom.core.frozen import Frozen, parsed
from spanloom.semconv import providers

Part = dict[str, Any]


class Keeper(Protocol):
    """The call that messages are kept for."""

    task: Any

    def keep(self, value: Any, convert: Callable[[Any], Any] | None = None) -> Frozen | None: ...


class Dialect(NamedTuple):
    """How one API writes messages."""

    role: Callable[[Any], str]
    """`user` only for a user's turn, `tool` for results, `assistant` or `system`. It must be cheap."""
    parts: Callable[[Any], list[Part]]

    def convert(self, messages: Any) -> list[dict[str, Any]]:
        """For `Call.keep`: messages, as JSON gives them back, in the conventions' shape."""
        role, parts = self
        return [{"role": role(each), "parts": parts(each)} for each in messages if isinstance(each, dict)]

    def keep(self, call: Keeper, messages: Sequence[Any]) -> Frozen | None:
        """A task's history is kept as it is, so that only what is new in it need be converted later."""
        return call.keep(self.convert(messages)) if call.task is None else call.keep(messages, self.convert)

    def ends_in_question(self, messages: Any) -> bool:
        """Whether the last message is a user's turn, and no tool results come just before it."""
        if type(messages) is not list or not messages or self.role(messages[-1]) != "user":
            return False
        return len(messages) < 3 or self.role(messages[-2]) != "tool"


@dataclass(slots=True)
class Prompt:
    messages: Sequence[Any]
    dialect: Dialect
    tools: Sequence[Any] | None = None  # definitions as sent: each has `name`, or `function.name`
    system: Any = None  # instructions sent apart from the messages
    forced: bool = False  # one named tool is forced: structured output, not a loop
    previous: str | None = None  # the id of a history that the provider keeps
    size: int = 0  # bytes in the body, where that is known


@dataclass(slots=True)
class Reply:
    """The first choice of a reply."""

    text: str
    calls: Sequence[tuple[str, str, Any]] = ()  # id, name and arguments of each tool that it asks for

    @classmethod
    def of(cls, parts: list[Part]) -> "Reply":
        calls = [(part["id"] or "", part["name"], part["arguments"]) for part in parts if part["type"] == "tool_call"]
        return cls(text_in(parts), calls)


def text_in(parts: list[Part]) -> str:
    if len(parts) == 1 and parts[0]["type"] == "text":
        return str(parts[0]["content"])
    return "".join([str(part["content"]) for part in parts if part["type"] == "text"])


def text_part(text: Any, kind: str = "text") -> Part:
    return {"type": kind, "content": text or ""}


def tool_call_part(call_id: Any, name: Any, arguments: Any) -> Part:
    return {"type": "tool_call", "id": call_id, "name": str(name or "unknown"), "arguments": parsed(arguments)}


def tool_result_part(call_id: Any, response: Any, is_error: Any = False, name: Any = None) -> Part:
    part = {"type": "tool_call_response", "id": call_id, "response": response}
    if is_error:
        part["is_error"] = True
    if name:
        part["name"] = name
    return part


def server_call_part(call_id: Any, name: Any, call: Any) -> Part:
    return {"type": "server_tool_call", "id": call_id, "name": name, "server_tool_call": call}


def media_part(modality: str, *, url: Any = None, data: Any = None, mime_type: Any = None, file_id: Any = None) -> Part:
    """Inline media becomes its type and size; its bytes are never recorded."""
    if isinstance(url, str) and url.startswith("data:"):
        mime_type, data = url[5:100].partition(";")[0].partition(",")[0], url[url.find(",") + 1 :]
    if isinstance(data, str):
        size = len(data) * 3 // 4 - data[-2:].count("=")
        return {"type": "blob", "modality": modality, "mime_type": mime_type, "content": "", "size": size}
    if url is not None:
        return {"type": "uri", "modality": modality, "uri": url}
    return {"type": "file", "modality": modality, "file_id": file_id or ""}


def output_message(parts: list[Part], finish_reason: Any) -> dict[str, Any]:
    # Phoenix drops a whole list if one message has no reason; a reply without one was cut off.
    reason = str(finish_reason or "error")
    ending = providers.ending(reason)
    word = {"other": reason, "refusal": "content_filter"}.get(ending, ending)
    return {"role": "assistant", "parts": parts, "finish_reason": word}


def tool_definition(tool: dict[str, Any]) -> dict[str, Any]:
    kind = str(tool.get("type") or "function")
    inner = tool[kind] if isinstance(tool.get(kind), dict) else tool
    schema = inner.get("parameters") or inner.get("input_schema")
    named = {"type": kind, "name": inner.get("name") or kind, "description": inner.get("description")}
    return {name: value for name, value in (*named.items(), ("parameters", schema)) if value is not None}


def tool_definitions(tools: Any) -> list[dict[str, Any]]:
    return [tool_definition(tool) for tool in tools if isinstance(tool, dict)]
