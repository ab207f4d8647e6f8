"""A recorded reply as each provider's API would send it: whole, or as a stream's events."""

import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from spanloom.core.frozen import dumps
from spanloom.workbench.datasets.cases import Json


class Api(NamedTuple):
    body: Callable[[Json], Json]
    events: Callable[[Json], Iterator[Json]]
    end: bytes = b""

    def stream(self, body: Json) -> bytes:
        return b"".join(map(_frame, self.events(body))) + self.end


def _frame(event: Json) -> bytes:
    name = f"event: {event['type']}\n".encode() if "type" in event else b""
    return name + b"data: %s\n\n" % dumps(event)


def _new_id(prefix: str) -> str:
    return prefix + uuid.uuid4().hex


def _calls(reply: Json) -> list[tuple[str, str, Any]]:
    asked = reply.get("tool_calls", ())
    return [(call.get("id") or _new_id("call_"), call["name"], call.get("arguments", {})) for call in asked]


def _json(arguments: Any) -> str:
    """Arguments that were not JSON were recorded as text."""
    return arguments if isinstance(arguments, str) else dumps(arguments).decode()


def _finish(reply: Json, **names: str) -> str:
    reason = reply.get("finish_reason") or ("tool_call" if reply.get("tool_calls") else "stop")
    return names.get(reason, names["stop"])


def _openai_usage(reply: Json, read: str, written: str) -> Json | None:
    if "input_tokens" not in reply:
        return None
    return {
        f"{read}_tokens": reply["input_tokens"],
        f"{written}_tokens": reply.get("output_tokens", 0),
        "total_tokens": reply["input_tokens"] + reply.get("output_tokens", 0),
        f"{read}_tokens_details": {"cached_tokens": reply.get("cache_read_tokens", 0)},
        f"{written}_tokens_details": {"reasoning_tokens": 0},
    }


def _chat(reply: Json) -> Json:
    calls = [
        {"id": key, "type": "function", "function": {"name": name, "arguments": _json(arguments)}}
        for key, name, arguments in _calls(reply)
    ]
    message = {"role": "assistant", "content": reply.get("text")} | ({"tool_calls": calls} if calls else {})
    reason = _finish(reply, stop="stop", tool_call="tool_calls", length="length", content_filter="content_filter")
    return {
        "id": _new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": int(time.time()),
        "model": reply["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": _openai_usage(reply, "prompt", "completion"),
    }


def _chat_events(body: Json) -> Iterator[Json]:
    message, reason = body["choices"][0]["message"], body["choices"][0]["finish_reason"]
    deltas = [{"role": "assistant", "content": message["content"]}]
    deltas += [{"tool_calls": [{"index": index, **call}]} for index, call in enumerate(message.get("tool_calls", ()))]
    head = body | {"object": "chat.completion.chunk"}
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}], "usage": None}
    # Usage rides on the last choice: a caller that did not ask for it does not expect a chunk without one.
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}


def _response(reply: Json) -> Json:
    items: list[Json] = []
    if "text" in reply:
        content = [{"type": "output_text", "text": reply["text"], "annotations": [], "logprobs": []}]
        items.append({"id": _new_id("msg_"), "type": "message", "role": "assistant", "content": content})
    for key, name, arguments in _calls(reply):
        call = {"call_id": key, "name": name, "arguments": _json(arguments)}
        items.append({"id": _new_id("fc_"), "type": "function_call", **call})
    cut_by = _finish(reply, stop="", length="max_output_tokens", content_filter="content_filter")
    return {
        "id": _new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": reply["model"],
        "status": "incomplete" if cut_by else "completed",
        "incomplete_details": {"reason": cut_by} if cut_by else None,
        "output": [item | {"status": "completed"} for item in items],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _openai_usage(reply, "input", "output"),
    }


def _response_events(body: Json) -> Iterator[Json]:
    begun: Json = body | {"status": "in_progress", "output": [], "usage": None}
    events: list[tuple[str, Json]] = [("created", {"response": begun})]
    for index, item in enumerate(body["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        empty: Json = {"content": []} if item["type"] == "message" else {"arguments": ""}
        events.append(("output_item.added", {"output_index": index, "item": item | empty | {"status": "in_progress"}}))
        if item["type"] == "message":
            part, place = item["content"][0], place | {"content_index": 0}
            events += [
                ("content_part.added", place | {"part": part | {"text": ""}}),
                ("output_text.delta", place | {"delta": part["text"], "logprobs": []}),
                ("output_text.done", place | {"text": part["text"], "logprobs": []}),
                ("content_part.done", place | {"part": part}),
            ]
        else:
            events += [
                ("function_call_arguments.delta", place | {"delta": item["arguments"]}),
                ("function_call_arguments.done", place | {"name": item["name"], "arguments": item["arguments"]}),
            ]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append((body["status"], {"response": body}))
    for number, (name, fields) in enumerate(events):
        yield {"type": f"response.{name}", "sequence_number": number, **fields}


def _message(reply: Json) -> Json:
    blocks = [{"type": "text", "text": reply["text"]}] if "text" in reply else []
    blocks += [{"type": "tool_use", "id": key, "name": name, "input": given} for key, name, given in _calls(reply)]
    cached = reply.get("cache_read_tokens", 0)
    usage = {
        "input_tokens": max(reply.get("input_tokens", 0) - cached, 0),
        "output_tokens": reply.get("output_tokens", 0),
        "cache_read_input_tokens": cached,
    }
    return {
        "id": _new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": reply["model"],
        "content": blocks,
        "stop_reason": _finish(
            reply, stop="end_turn", tool_call="tool_use", length="max_tokens", content_filter="refusal"
        ),
        "stop_sequence": None,
        "usage": usage,
    }


def _message_events(body: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": body | {"content": [], "stop_reason": None}}
    for index, block in enumerate(body["content"]):
        empty: Json = {"text": ""} if block["type"] == "text" else {"input": {}}
        if block["type"] == "text":
            delta = {"type": "text_delta", "text": block["text"]}
        else:
            delta = {"type": "input_json_delta", "partial_json": _json(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": body["usage"]}
    yield {"type": "message_stop"}


APIS = {
    "/chat/completions": Api(_chat, _chat_events, b"data: [DONE]\n\n"),
    "/responses": Api(_response, _response_events),
    "/v1/messages": Api(_message, _message_events),
}
