"""A recorded reply as each provider's API would send it: whole, or as a stream's events."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from spanloom.core.frozen import dumps
from spanloom.instrumentation.formats.anthropic_messages import AnthropicMessages
from spanloom.instrumentation.formats.base import WireFormat
from spanloom.instrumentation.formats.bedrock_converse import Converse
from spanloom.instrumentation.formats.bedrock_invoke import Invoked, TextOnBedrock
from spanloom.instrumentation.formats.cohere import CohereChat
from spanloom.instrumentation.formats.cohere_v1 import CohereGenerate, CohereV1Chat
from spanloom.instrumentation.formats.dashscope import DashScope
from spanloom.instrumentation.formats.gemini import Gemini
from spanloom.instrumentation.formats.gemini_interactions import GeminiInteractions
from spanloom.instrumentation.formats.ollama import OllamaChat, OllamaGenerate
from spanloom.instrumentation.formats.openai_chat import OpenAIChat
from spanloom.instrumentation.formats.openai_completions import OpenAICompletions
from spanloom.instrumentation.formats.openai_responses import OpenAIResponses
from spanloom.workbench.datasets.cases import Json
from spanloom.workbench.regression.replay import framing


class ReplyFormat(NamedTuple):
    body: Callable[[Json], Json]
    events: Callable[[Json], Iterable[Json]]
    framing: framing.Framing


def api_of(wire: WireFormat) -> ReplyFormat | None:
    api = next((_APIS[kind] for kind in type(wire).__mro__ if kind in _APIS), None)
    return api._replace(framing=framing.aws_chunks) if api and isinstance(wire, Invoked) else api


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


def _functions(reply: Json) -> list[Json]:
    return [
        {"id": key, "type": "function", "function": {"name": name, "arguments": _json(arguments)}}
        for key, name, arguments in _calls(reply)
    ]


def _counts(reply: Json, read: str, written: str, total: str = "", cached: str = "") -> Json:
    if "input_tokens" not in reply:
        return {}
    counts = {read: reply["input_tokens"], written: reply.get("output_tokens", 0)}
    counts |= {total: sum(counts.values()), cached: reply.get("cache_read_tokens", 0)}
    return {name: count for name, count in counts.items() if name}


def _chat(reply: Json) -> Json:
    calls = _functions(reply)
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


def _gemini(reply: Json) -> Json:
    parts = [{"text": reply["text"]}] if "text" in reply else []
    parts += [{"functionCall": {"name": name, "args": given}} for _, name, given in _calls(reply)]
    reason = _finish(reply, stop="STOP", length="MAX_TOKENS", content_filter="SAFETY")
    usage = _counts(reply, "promptTokenCount", "candidatesTokenCount", "totalTokenCount", "cachedContentTokenCount")
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason, "index": 0}
    return {
        "candidates": [candidate],
        "usageMetadata": usage,
        "modelVersion": reply["model"],
        "responseId": _new_id(""),
    }


def _interaction(reply: Json) -> Json:
    steps = [{"type": "model_output", "content": [{"type": "text", "text": reply["text"]}]}] if "text" in reply else []
    steps += [{"type": "function_call", "id": key, "name": name, "arguments": it} for key, name, it in _calls(reply)]
    return {
        "id": _new_id("v1_"),
        "object": "interaction",
        "model": reply["model"],
        "status": _finish(reply, stop="completed", tool_call="requires_action", length="incomplete"),
        "steps": steps,
        "usage": _counts(reply, "total_input_tokens", "total_output_tokens", "total_tokens", "total_cached_tokens"),
    }


def _interaction_events(body: Json) -> Iterator[Json]:
    ending = {name: value for name, value in body.items() if name != "steps"}
    yield {"event_type": "interaction.created", "interaction": ending | {"status": "in_progress", "usage": None}}
    for index, step in enumerate(body["steps"]):
        if step["type"] == "model_output":
            start, delta = {"type": "model_output"}, step["content"][0]
        else:
            start, delta = step | {"arguments": {}}, {"type": "arguments_delta", "arguments": _json(step["arguments"])}
        yield {"event_type": "step.start", "index": index, "step": start}
        yield {"event_type": "step.delta", "index": index, "delta": delta}
        yield {"event_type": "step.stop", "index": index}
    yield {"event_type": "interaction.completed", "interaction": ending}


def _converse(reply: Json) -> Json:
    content = [{"text": reply["text"]}] if "text" in reply else []
    content += [{"toolUse": {"toolUseId": key, "name": name, "input": given}} for key, name, given in _calls(reply)]
    if usage := _counts(reply, "inputTokens", "outputTokens", "totalTokens", "cacheReadInputTokens"):
        usage["inputTokens"] = max(usage["inputTokens"] - usage["cacheReadInputTokens"], 0)
    ending = _finish(
        reply, stop="end_turn", tool_call="tool_use", length="max_tokens", content_filter="content_filtered"
    )
    message = {"role": "assistant", "content": content}
    return {"output": {"message": message}, "stopReason": ending, "usage": usage, "metrics": {"latencyMs": 0}}


def _converse_events(body: Json) -> Iterator[Json]:
    yield {"messageStart": {"role": "assistant"}}
    for index, block in enumerate(body["output"]["message"]["content"]):
        place = {"contentBlockIndex": index}
        if use := block.get("toolUse"):
            yield {
                "contentBlockStart": {**place, "start": {"toolUse": {key: use[key] for key in ("toolUseId", "name")}}}
            }
        yield {"contentBlockDelta": {**place, "delta": {"toolUse": {"input": _json(use["input"])}} if use else block}}
        yield {"contentBlockStop": place}
    yield {"messageStop": {"stopReason": body["stopReason"]}}
    yield {"metadata": {"usage": body["usage"], "metrics": body["metrics"]}}


def _ollama_generate(reply: Json) -> Json:
    ending = {"done": True, "done_reason": _finish(reply, stop="stop", length="length")}
    head = {"model": reply["model"], "created_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
    return head | {"response": reply.get("text", "")} | ending | _counts(reply, "prompt_eval_count", "eval_count")


def _ollama(reply: Json) -> Json:
    body, calls = _ollama_generate(reply), [{"function": {"name": n, "arguments": it}} for _, n, it in _calls(reply)]
    message = {"role": "assistant", "content": body.pop("response")} | ({"tool_calls": calls} if calls else {})
    return body | {"message": message}


def _cohere_usage(reply: Json) -> Json:
    return dict.fromkeys(("billed_units", "tokens"), _counts(reply, "input_tokens", "output_tokens"))


def _cohere(reply: Json) -> Json:
    message: Json = {"role": "assistant"}
    message |= {"content": [{"type": "text", "text": reply["text"]}]} if "text" in reply else {}
    message |= {"tool_calls": calls} if (calls := _functions(reply)) else {}
    reason = _finish(reply, stop="COMPLETE", tool_call="TOOL_CALL", length="MAX_TOKENS")
    return {"id": _new_id(""), "message": message, "finish_reason": reason, "usage": _cohere_usage(reply)}


def _cohere_events(body: Json) -> Iterator[Json]:
    def event(kind: str, index: int = 0, **change: Any) -> Json:
        return {"type": kind, "index": index, "delta": {"message": change}}

    yield event("message-start", role="assistant") | {"id": body["id"]}
    for block in body["message"].get("content", ()):
        yield event("content-start", content=block | {"text": ""})
        yield event("content-delta", content={"text": block["text"]})
        yield {"type": "content-end", "index": 0}
    for index, call in enumerate(body["message"].get("tool_calls", ())):
        yield event("tool-call-start", index, tool_calls=call | {"function": call["function"] | {"arguments": ""}})
        yield event("tool-call-delta", index, tool_calls={"function": {"arguments": call["function"]["arguments"]}})
        yield {"type": "tool-call-end", "index": index}
    yield {"type": "message-end", "delta": {"finish_reason": body["finish_reason"], "usage": body["usage"]}}


def _cohere_v1(reply: Json) -> Json:
    calls = [{"name": name, "parameters": given} for _, name, given in _calls(reply)]
    ids = {"response_id": _new_id(""), "generation_id": _new_id("")}
    ending = {"finish_reason": _finish(reply, stop="COMPLETE", length="MAX_TOKENS"), "meta": _cohere_usage(reply)}
    return {**ids, "text": reply.get("text", ""), **({"tool_calls": calls} if calls else {}), **ending}


def _cohere_v1_events(body: Json) -> Iterator[Json]:
    yield {"is_finished": False, "event_type": "stream-start", "generation_id": body["generation_id"]}
    yield {"is_finished": False, "event_type": "text-generation", "text": body["text"]}
    if "tool_calls" in body:
        yield {"is_finished": False, "event_type": "tool-calls-generation", "tool_calls": body["tool_calls"]}
    yield {"is_finished": True, "event_type": "stream-end", "response": body, "finish_reason": body["finish_reason"]}


def _dashscope(reply: Json) -> Json:
    (choice,) = _chat(reply)["choices"]
    choice["message"]["content"] = text = reply.get("text", "")
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        call["index"] = index
    # Which of the two shapes is read depends on the request's `result_format`.
    output = {"choices": [choice], "text": text, "finish_reason": choice["finish_reason"]}
    usage = _counts(reply, "input_tokens", "output_tokens", "total_tokens")
    return {"output": output, "usage": usage, "request_id": _new_id("")}


def _completion(reply: Json) -> Json:
    body = _chat(reply)
    choice = {"index": 0, "text": reply.get("text", ""), "finish_reason": body["choices"][0]["finish_reason"]}
    return body | {"object": "text_completion", "choices": [choice]}


def _generation(reply: Json) -> Json:
    body = _cohere_v1(reply)
    made = {"id": body["generation_id"], "text": body["text"], "finish_reason": body["finish_reason"]}
    return {"id": body["response_id"], "generations": [made], "meta": body["meta"]}


def _generation_events(body: Json) -> Iterator[Json]:
    (made,) = body["generations"]
    yield {"is_finished": False, "event_type": "text-generation", "text": made["text"]}
    yield {"is_finished": True, "event_type": "stream-end", "response": body, "finish_reason": made["finish_reason"]}


def _bedrock_text(reply: Json) -> Json:
    """Each maker has a name of its own for the same text, and the body has them all."""
    text, reason = reply.get("text", ""), _finish(reply, stop="stop", length="length")
    flat = dict.fromkeys(("generation", "completion", "outputText", "text"), text)
    flat |= dict.fromkeys(("stop_reason", "completionReason", "finish_reason"), reason)
    listed = dict.fromkeys(("results", "outputs", "generations", "choices"), [flat])  # noqa: RUF024
    return flat | listed | _counts(reply, "prompt_token_count", "generation_token_count")


def _at_once(body: Json) -> list[Json]:
    return [body]


_APIS: dict[type, ReplyFormat] = {
    OpenAIChat: ReplyFormat(_chat, _chat_events, framing.sse_until_done),
    OpenAIResponses: ReplyFormat(_response, _response_events, framing.sse),
    AnthropicMessages: ReplyFormat(_message, _message_events, framing.sse),
    Gemini: ReplyFormat(_gemini, _at_once, framing.sse_or_array),
    GeminiInteractions: ReplyFormat(_interaction, _interaction_events, framing.sse_until_done),
    Converse: ReplyFormat(_converse, _converse_events, framing.aws_events),
    OllamaChat: ReplyFormat(_ollama, _at_once, framing.json_lines),
    OllamaGenerate: ReplyFormat(_ollama_generate, _at_once, framing.json_lines),
    CohereChat: ReplyFormat(_cohere, _cohere_events, framing.sse_until_done),
    CohereV1Chat: ReplyFormat(_cohere_v1, _cohere_v1_events, framing.json_lines),
    OpenAICompletions: ReplyFormat(_completion, _at_once, framing.sse_until_done),
    CohereGenerate: ReplyFormat(_generation, _generation_events, framing.json_lines),
    TextOnBedrock: ReplyFormat(_bedrock_text, _at_once, framing.aws_chunks),
    DashScope: ReplyFormat(_dashscope, _at_once, framing.sse_with_status),
}
