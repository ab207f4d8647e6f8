"""The input and output of a chain or graph, in a form that a person can read and a dataset can use."""

from typing import Any

from spanloom.core.frozen import dumps

ROLES = {"human": "user", "ai": "assistant", "function": "tool", "developer": "system"}
_MAX_DEPTH = 4
_ANSWER_KEYS = ("final_answer", "answer", "generation", "response", "output", "result")


def role_of(message: dict[str, Any]) -> str:
    """From a message's fields. A chunk's type is its class name, such as `AIMessageChunk`."""
    kind = str(message.get("role") or message.get("type")).removesuffix("MessageChunk").lower()
    return ROLES.get(kind, kind)


def text_of(content: Any) -> str:
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    blocks = [block.get("text") if isinstance(block, dict) else block for block in content]
    return "".join([block for block in blocks if isinstance(block, str)])


def is_message(value: Any) -> bool:
    return hasattr(type(value), "pretty_repr") and "content" in getattr(value, "__dict__", ())


def plain_value(value: Any, depth: int = 0) -> Any:
    """The value with each message as its role and text. Inline media and provider metadata are left behind."""
    if isinstance(value, str) or depth > _MAX_DEPTH:
        return value
    if isinstance(value, dict):
        if "role" in value and isinstance(value.get("content"), list):
            return {**value, "content": text_of(value["content"])}
        return {key: plain_value(item, depth + 1) for key, item in value.items()}
    if type(value) in (list, tuple):
        return [plain_value(item, depth + 1) for item in value]
    if is_message(value):
        message = {"role": role_of(vars(value)), "content": text_of(value.content)}
        calls = vars(value).get("tool_calls")
        return {**message, "tool_calls": calls} if calls else message
    return value


def task_input(value: Any) -> Any:
    """A lone user message is its text, as in every other task."""
    value = plain_value(value)
    messages = value["messages"] if isinstance(value, dict) and value.keys() == {"messages"} else None
    match messages[0] if isinstance(messages, list) and len(messages) == 1 else messages:
        case str(text) | {"role": "user" | "human", "content": str(text)} | ["user" | "human", str(text)]:
            return text
    return value


def task_output(value: Any) -> Any:
    """A conversation is its last message: the model spans hold the rest."""
    if isinstance(value, dict) and isinstance(messages := value.get("messages"), list) and messages:
        value = messages[-1] if len(value) == 1 else {**value, "messages": messages[-1:]}
    return (is_message(value) and text_of(value.content)) or plain_value(value)


def answer_in(output: Any) -> str | None:
    """The answer in what a chain or graph returns, if it is in one of the usual places."""
    if isinstance(output, dict):
        if (structured := output.get("structured_response")) is not None:
            return dumps(structured).decode()
        # A saved state may still hold an earlier turn's answer under a key; a conversation is always up to date.
        messages = output.get("messages")
        if isinstance(messages, list) and messages:
            return answer_in(messages[-1]) if is_message(messages[-1]) else None
        output = next((output[key] for key in _ANSWER_KEYS if key in output), None)
    if is_message(output):
        fields = vars(output)
        is_answer = role_of(fields) in ("assistant", "tool") and not fields.get("tool_calls")
        return text_of(output.content) if is_answer else None
    return output if isinstance(output, str) else None
