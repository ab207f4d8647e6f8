"""A conversation's earlier messages. A case holds them as OpenAI's chat API takes them."""

from collections.abc import Iterator, Mapping
from typing import Any

from spanloom.core.frozen import dumps, parsed
from spanloom.workbench.datasets.cases import Json
from spanloom.workbench.store.alignment import is_cut_from
from spanloom.workbench.store.model import Message


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value).decode()


def tool_exchange(calls: list[tuple[str, str, Any, Any]], text: str = "") -> list[Json]:
    """The messages for calls that were asked for together: each has its id, name, arguments and result."""
    asked = [
        {"id": key, "type": "function", "function": {"name": name, "arguments": as_text(arguments or {})}}
        for key, name, arguments, _ in calls
    ]
    results = [{"role": "tool", "tool_call_id": key, "content": as_text(result)} for key, _, _, result in calls]
    return [{"role": "assistant", "content": text, "tool_calls": asked}, *results]


def history_of(sent: list[Message], whole_results: Mapping[str, list[str]]) -> list[Json]:
    """What came before a prompt's last question. A long prompt's results are cut; `whole_results` has them by id."""
    last = max((at for at, message in enumerate(sent) if message.role == "user" and message.text), default=0)
    history: list[Json] = []
    text, asked, answered = "", list[Json](), list[tuple[str, str, Any, Any]]()
    for message in (*sent[:last], None):
        results = [part for part in message.parts if part.get("type") == "tool_call_response"] if message else []
        for part in results:
            if call := next((it for it in asked if not part.get("id") or it.get("id") in (None, part["id"])), None):
                asked.remove(call)
                key, result = (
                    str(call.get("id") or f"call_{len(history)}_{len(answered)}"),
                    as_text(part.get("response")),
                )
                result = next((whole for whole in whole_results.get(key, ()) if is_cut_from(result, whole)), result)
                answered.append((key, str(call.get("name")), call.get("arguments"), result))
        if message and results and not message.text:
            continue
        if answered:  # a call without its result is left out, as no API takes one
            history += tool_exchange(answered, text)
            text, asked, answered = "", [], []
        calls = [part for part in message.parts if part.get("type") == "tool_call"] if message else []
        if message and calls:
            text, asked = text + message.text, asked + calls
        elif message and message.role in ("user", "assistant") and message.text:
            history.append({"role": message.role, "content": message.text})
    return history


def calls_in(history: list[Json]) -> Iterator[Json]:
    """Each tool call with its result, as a recording holds them."""
    asked: dict[Any, Json] = {}
    for message in history:
        asked |= {call["id"]: call["function"] for call in message.get("tool_calls", ())}
        if call := asked.get(message.get("tool_call_id")):
            yield {"name": call["name"], "arguments": parsed(call["arguments"]), "result": message["content"]}


def in_shape_of(api: Any, history: list[Json]) -> list[Json]:
    """For an agent that was recorded on Anthropic's API or OpenAI's Responses, which write tool calls otherwise."""
    if api not in ("anthropic", "responses"):
        return history
    shaped: list[Json] = []
    for before, message in zip([{}, *history], history, strict=False):
        calls, text = [(it["id"], it["function"]) for it in message.get("tool_calls") or ()], message.get("content")
        if message.get("role") == "tool" and api == "responses":
            shaped.append({"type": "function_call_output", "call_id": message["tool_call_id"], "output": text})
        elif message.get("role") == "tool":
            if before.get("role") != "tool":
                shaped.append({"role": "user", "content": []})
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}
            shaped[-1]["content"].append(result)
        elif calls and api == "responses":
            shaped += [{"role": "assistant", "content": text}] * bool(text)
            shaped += [{"type": "function_call", "call_id": key, **call} for key, call in calls]
        elif calls:
            uses = [
                {"type": "tool_use", "id": key, "name": it["name"], "input": parsed(it["arguments"])}
                for key, it in calls
            ]
            shaped.append({"role": "assistant", "content": [{"type": "text", "text": text}] * bool(text) + uses})
        else:
            shaped.append(message)
    return shaped
