"""Scripted replies in the formats of Gemini, Bedrock, Ollama, Cohere and DashScope.

Each takes the arguments of `support.provider.chat`, and each `..._stream` sends the same reply a word at a time.
`Usage` is as the provider states it: Gemini's output leaves out reasoning, and Bedrock's input the cache.
"""

import json
import struct
from base64 import b64encode
from zlib import crc32

from support.provider import USAGE, Reply, _id, _text, _words, sse

GEMINI_MODEL = "gemini-2.5-flash"
BEDROCK_MODEL = "us.amazon.nova-lite-v1:0"
OLLAMA_MODEL = "qwen3:8b"
COHERE_MODEL = "command-r-08-2024"
QWEN_MODEL = "qwen-plus"


def json_lines(events, content_type="application/x-ndjson") -> Reply:
    return Reply([f"{json.dumps(event)}\n" for event in events], content_type=content_type)


def aws_frame(name, payload, kind="event") -> bytes:
    """One message of an AWS event stream. `kind` may be "exception"."""
    named = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        struct.pack(f">B{len(k)}sBH", len(k), k.encode(), 7, len(v)) + v.encode() for k, v in named.items()
    )
    body = json.dumps(payload, separators=(",", ":")).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    frame = lengths + struct.pack(">I", crc32(lengths)) + headers + body
    return frame + struct.pack(">I", crc32(frame))


def aws_stream(frames) -> Reply:
    headers = {"x-amzn-requestid": _id("request-")}
    return Reply(list(frames), content_type="application/vnd.amazon.eventstream", headers=headers)


def invoke_stream(events, usage=USAGE) -> Reply:
    """A model's own events as Bedrock wraps them. It adds its counts to the last one."""
    *events, last = events
    metrics = {"inputTokenCount": usage.input, "outputTokenCount": usage.output, "invocationLatency": 9}
    events.append({**last, "amazon-bedrock-invocationMetrics": metrics})
    return aws_stream(aws_frame("chunk", {"bytes": b64encode(json.dumps(each).encode()).decode()}) for each in events)


def invoke(body, usage=USAGE) -> Reply:
    """A model's own body, with Bedrock's counts in the headers."""
    counts = {"input": usage.input, "output": usage.output, "cache-read-input": usage.cache_read}
    counts["cache-write-input"] = usage.cache_write
    headers = {f"x-amzn-bedrock-{name}-token-count": str(value) for name, value in counts.items() if value}
    return Reply(body, headers={**headers, "x-amzn-requestid": _id("request-")})


def gemini(text=None, *, tool_calls=(), usage=USAGE, model=GEMINI_MODEL, finish_reason="STOP"):
    """Its tool calls have no ids."""
    parts = [{"text": text}] if (text := _text(text, tool_calls)) else []
    parts += [{"functionCall": {"name": call.name, "args": call.arguments}} for call in tool_calls]
    counts = {
        "promptTokenCount": usage.input,
        "candidatesTokenCount": usage.output,
        "cachedContentTokenCount": usage.cache_read,
        "thoughtsTokenCount": usage.reasoning,
        "totalTokenCount": usage.input + usage.output + usage.reasoning,
    }
    return {
        "candidates": [{"content": {"parts": parts, "role": "model"}, "finishReason": finish_reason, "index": 0}],
        "usageMetadata": {name: value for name, value in counts.items() if value},
        "modelVersion": model,
        "responseId": _id("gemini-"),
    }


def gemini_events(*args, **options):
    whole = gemini(*args, **options)
    (candidate,) = whole["candidates"]
    given = whole["usageMetadata"]["promptTokenCount"]
    so_far = {**whole, "usageMetadata": {"promptTokenCount": given, "totalTokenCount": given}}
    pieces = [
        {"content": {"parts": [piece], "role": "model"}, "index": 0}
        for part in candidate["content"]["parts"]
        for piece in ([{"text": word} for word in _words(part["text"])] if "text" in part else [part])
    ]
    last = {**whole, "candidates": [{**candidate, **pieces.pop()}]}
    return [*({**so_far, "candidates": [piece]} for piece in pieces), last]


def gemini_stream(*args, **options) -> Reply:
    events = [f"data: {json.dumps(event)}\r\n\r\n" for event in gemini_events(*args, **options)]
    return Reply(events, content_type="text/event-stream")


def interaction(text=None, *, tool_calls=(), usage=USAGE, model=GEMINI_MODEL):
    """A reply of Gemini's Interactions API."""
    text = _text(text, tool_calls)
    steps = [{"type": "model_output", "content": [{"type": "text", "text": text}]}] if text else []
    steps += [{"type": "function_call", "id": it.id, "name": it.name, "arguments": it.arguments} for it in tool_calls]
    return {
        "id": _id("v1_interaction"),
        "object": "interaction",
        "model": model,
        "status": "requires_action" if tool_calls else "completed",
        "steps": steps,
        "usage": {
            "total_input_tokens": usage.input,
            "total_output_tokens": usage.output,
            "total_cached_tokens": usage.cache_read,
            "total_thought_tokens": usage.reasoning,
            "total_tokens": usage.input + usage.output + usage.reasoning,
        },
    }


def interaction_stream(*args, **options) -> Reply:
    whole = interaction(*args, **options)
    begun = {"id": whole["id"], "model": whole["model"], "status": "in_progress"}
    events = [("interaction.created", {"interaction": begun})]
    for index, step in enumerate(whole.pop("steps")):
        if step["type"] == "model_output":
            deltas = [{"text": word, "type": "text"} for word in _words(step.pop("content")[0]["text"])]
        else:
            deltas = [{"arguments": word, "type": "arguments_delta"} for word in _words(json.dumps(step["arguments"]))]
            step["arguments"] = {}
        events.append(("step.start", {"index": index, "step": step}))
        events += [("step.delta", {"index": index, "delta": delta}) for delta in deltas]
        events.append(("step.stop", {"index": index}))
    events.append(("interaction.completed", {"interaction": whole}))
    return sse([*({**rest, "event_type": name} for name, rest in events), "[DONE]"])


def converse(text=None, *, tool_calls=(), usage=USAGE, stop_reason=None):
    """A reply of Bedrock's Converse API, which is also what Nova answers to `invoke_model`."""
    content = [{"text": text}] if (text := _text(text, tool_calls)) else []
    content += [{"toolUse": {"toolUseId": it.id, "name": it.name, "input": it.arguments}} for it in tool_calls]
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": stop_reason or ("tool_use" if tool_calls else "end_turn"),
        "usage": {
            "inputTokens": usage.input,
            "outputTokens": usage.output,
            "cacheReadInputTokens": usage.cache_read,
            "cacheWriteInputTokens": usage.cache_write,
            "totalTokens": usage.input + usage.output + usage.cache_read + usage.cache_write,
        },
        "metrics": {"latencyMs": 9},
    }


def converse_events(*args, **options):
    """Pairs of an event's name and its payload."""
    whole = converse(*args, **options)
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(whole["output"]["message"]["content"]):
        if "text" in block:
            deltas = [{"text": word} for word in _words(block["text"])]
        else:
            deltas = [{"toolUse": {"input": word}} for word in _words(json.dumps(block["toolUse"].pop("input")))]
            yield "contentBlockStart", {"contentBlockIndex": index, "start": block}
        yield from (("contentBlockDelta", {"contentBlockIndex": index, "delta": delta}) for delta in deltas)
        yield "contentBlockStop", {"contentBlockIndex": index}
    yield "messageStop", {"stopReason": whole["stopReason"]}
    yield "metadata", {"usage": whole["usage"], "metrics": whole["metrics"]}


def converse_stream(*args, **options) -> Reply:
    events = enumerate(converse_events(*args, **options))
    return aws_stream(aws_frame(name, {**payload, "p": "abcdefgh"[: n % 8 + 1]}) for n, (name, payload) in events)


def ollama(text=None, *, tool_calls=(), usage=USAGE, model=OLLAMA_MODEL, done_reason="stop"):
    """A reply of `/api/chat`. Its tool calls have no ids."""
    message = {"role": "assistant", "content": _text(text, tool_calls) or ""}
    if tool_calls:
        message["tool_calls"] = [{"function": {"name": it.name, "arguments": it.arguments}} for it in tool_calls]
    return {
        "model": model,
        "created_at": "2026-01-01T00:00:00Z",
        "message": message,
        "done_reason": done_reason,
        "done": True,
        "prompt_eval_count": usage.input,
        "eval_count": usage.output,
    }


def ollama_stream(*args, **options) -> Reply:
    whole = ollama(*args, **options)
    empty = {"role": "assistant", "content": ""}
    pieces = [{"content": word} for word in _words(whole["message"]["content"])]
    pieces += [{"tool_calls": [call]} for call in whole["message"].get("tool_calls", ())]
    events = [
        {"model": whole["model"], "created_at": f"2026-01-01T00:00:00.{n}Z", "message": empty | piece, "done": False}
        for n, piece in enumerate(pieces)
    ]
    return json_lines([*events, {**whole, "message": empty}])


def _cohere_usage(usage):
    """What the model read and wrote is more than what is billed."""
    return {
        "billed_units": {"input_tokens": usage.input, "output_tokens": usage.output},
        "tokens": {"input_tokens": usage.input + 500, "output_tokens": usage.output + 2},
        "cached_tokens": 448,
    }


def functions(tool_calls):
    return [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json.dumps(call.arguments)}}
        for call in tool_calls
    ]


def cohere(text=None, *, tool_calls=(), usage=USAGE, finish_reason=None):
    """A reply of `/v2/chat`."""
    message = {"role": "assistant"}
    if text := _text(text, tool_calls):
        message["content"] = [{"type": "text", "text": text}]
    if tool_calls:
        message |= {"tool_plan": "I will look it up.", "tool_calls": functions(tool_calls)}
    reason = finish_reason or ("TOOL_CALL" if tool_calls else "COMPLETE")
    return {"id": _id("cohere-"), "message": message, "finish_reason": reason, "usage": _cohere_usage(usage)}


def cohere_stream(*args, **options) -> Reply:
    whole = cohere(*args, **options)
    message = whole["message"]

    def event(kind, index=0, **change):
        return {"type": kind, "index": index, "delta": {"message": change}}

    events = [{**event("message-start", role="assistant", content=[], tool_plan="", tool_calls=[]), "id": whole["id"]}]
    events += [event("tool-plan-delta", tool_plan=word) for word in _words(message.get("tool_plan"))]
    for block in message.get("content", ()):
        events.append(event("content-start", content={**block, "text": ""}))
        events += [event("content-delta", content={"text": word}) for word in _words(block["text"])]
        events.append({"type": "content-end", "index": 0})
    for index, call in enumerate(message.get("tool_calls", ())):
        words = _words(call["function"]["arguments"])
        call["function"]["arguments"] = ""
        events.append(event("tool-call-start", index, tool_calls=call))
        events += [event("tool-call-delta", index, tool_calls={"function": {"arguments": word}}) for word in words]
        events.append({"type": "tool-call-end", "index": index})
    ending = {"finish_reason": whole["finish_reason"], "usage": whole["usage"]}
    return sse([*events, {"type": "message-end", "delta": ending}, "[DONE]"])


def cohere_v1(text=None, *, tool_calls=(), usage=USAGE, finish_reason="COMPLETE"):
    """A reply of `/v1/chat`. Its tool calls have no ids."""
    calls = [{"name": call.name, "parameters": call.arguments} for call in tool_calls]
    return {
        "response_id": _id("cohere-"),
        "generation_id": _id("generation-"),
        "text": _text(text, tool_calls) or "",
        **({"tool_calls": calls} if calls else {}),
        "finish_reason": finish_reason,
        "meta": _cohere_usage(usage),
    }


def cohere_v1_stream(*args, **options) -> Reply:
    whole = cohere_v1(*args, **options)
    events = [{"event_type": "stream-start", "generation_id": whole["generation_id"]}]
    events += [{"event_type": "text-generation", "text": word} for word in _words(whole["text"])]
    if "tool_calls" in whole:
        events.append({"event_type": "tool-calls-generation", "tool_calls": whole["tool_calls"]})
    last = {"is_finished": True, "event_type": "stream-end", "response": whole, "finish_reason": whole["finish_reason"]}
    return json_lines([*({"is_finished": False, **event} for event in events), last], "application/stream+json")


def dashscope(text=None, *, tool_calls=(), usage=USAGE, finish_reason=None):
    """A reply of DashScope's own API, with `result_format="message"`."""
    message = {"role": "assistant", "content": _text(text, tool_calls) or ""}
    if tool_calls:
        message["tool_calls"] = [{**call, "index": index} for index, call in enumerate(functions(tool_calls))]
    choice = {"finish_reason": finish_reason or ("tool_calls" if tool_calls else "stop"), "message": message}
    return {
        "output": {"choices": [choice]},
        "usage": {
            "input_tokens": usage.input,
            "output_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read},
        },
        "request_id": _id("request-"),
    }


def dashscope_stream(*args, incremental=True, **options) -> Reply:
    """Unless it is `incremental`, each event repeats all the text so far."""
    whole = dashscope(*args, **options)
    (choice,) = whole["output"]["choices"]
    words = _words(choice["message"]["content"])
    pieces = [{"content": word if incremental else "".join(words[: n + 1])} for n, word in enumerate(words)]
    for call in choice["message"].get("tool_calls", ()) if incremental else ():
        first, *rest = _words(call["function"]["arguments"])
        pieces.append({"tool_calls": [{**call, "function": {**call["function"], "arguments": first}}]})
        pieces += [{"tool_calls": [{**call, "id": "", "function": {"arguments": word}}]} for word in rest]
    empty = {"role": "assistant", "content": ""}
    choices = [{"finish_reason": "null", "message": empty | piece} for piece in pieces]
    choices.append({**choice, "message": empty} if incremental else choice)
    return dashscope_events({**whole, "output": {"choices": [each]}} for each in choices)


def dashscope_events(events) -> Reply:
    def frame(number, event):
        name, status = ("error", 400) if event.get("code") else ("result", 200)
        return f"id:{number}\nevent:{name}\n:HTTP_STATUS/{status}\ndata:{json.dumps(event)}\n\n"

    return Reply([frame(*each) for each in enumerate(events, 1)], content_type="text/event-stream;charset=UTF-8")
