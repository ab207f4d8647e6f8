"""A scripted model provider: a real HTTP server on loopback, and builders for its replies.

    with Provider(chat(tool_calls=[ToolCall("search", {"query": "refunds"})]), chat("Done.")) as provider:
        client = openai.OpenAI(base_url=provider.url + "/v1", api_key="test")
        ...
        assert provider.requests[0].json["model"] == "gpt-4o-mini"

Anthropic's client takes `provider.url` as it is. A reply is a `Reply`, a dict (sent as JSON) or a function of the
`Request` that returns one. `chat`, `response` and `message` build dicts; `chat_stream`, `response_stream` and
`message_stream` take the same arguments and build event streams. `dataclasses.replace` adds a delay or a cut.
"""

import base64
import itertools
import json
import re
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CREATED = 1_767_225_600
OPENAI_MODEL = "gpt-4o-mini-2024-07-18"
ANTHROPIC_MODEL = "claude-sonnet-4-5-20250929"
_serial = itertools.count(1)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: Message  # looked up without regard to case
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass(frozen=True)
class Reply:
    body: dict | str | bytes | list = b""
    """A dict is sent as JSON. A list of str or bytes is sent piece by piece, in chunked encoding."""
    status: int = 200
    content_type: str = "application/json"
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0.0
    """Seconds before the headers."""
    chunk_delay: float = 0.0
    """Seconds before each piece."""
    cut_after: int | None = None
    """Drop the connection after this many pieces of a list, or this many bytes of any other body."""


class Provider:
    """Answers from the queue of `replies`, then with `default`, or else with a 400 that says the script ran out."""

    def __init__(self, *replies, default: Reply | dict | Callable | None = None):
        self.requests: list[Request] = []
        self.default = default or error(400, "The scripted provider has no reply left.", code="script_ended")
        self._replies = deque(replies)
        self._lock = threading.Lock()

    def queue(self, *replies):
        self._replies.extend(replies)

    def __enter__(self):
        self._server = _Server(self._answer)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.stop()

    def _answer(self, request):
        with self._lock:
            self.requests.append(request)
            reply = self._replies.popleft() if self._replies else self.default
        reply = reply(request) if callable(reply) else reply
        return reply if isinstance(reply, Reply) else Reply(reply)


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.stopped = threading.Event()
        self.connections = set()

    def stop(self):
        self.stopped.set()
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):  # clients are meant to hang up early
            super().handle()
        self.server.connections.discard(self.connection)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        reply = self.server.answer(Request(self.command, self.path, self.headers, body))
        self.server.stopped.wait(reply.delay)
        self.send_response(reply.status)
        for name, value in {"content-type": reply.content_type, **reply.headers}.items():
            self.send_header(name, value)
        self._send_pieces(reply) if isinstance(reply.body, list) else self._send_whole(reply)
        self.close_connection |= reply.cut_after is not None

    do_GET = do_DELETE = do_POST

    def _send_whole(self, reply):
        body = _encoded(reply.body)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: reply.cut_after])

    def _send_pieces(self, reply):
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for piece in filter(None, map(_encoded, reply.body[: reply.cut_after])):
            self.server.stopped.wait(reply.chunk_delay)
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        if reply.cut_after is None:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *args):
        pass


def _encoded(body):
    text = json.dumps(body) if isinstance(body, dict) else body
    return text.encode() if isinstance(text, str) else text


def sse(events, **options) -> Reply:
    """An event stream of dicts (named by their `type`, if they have one) and strings (sent as the data)."""

    def frame(event):
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        return f"{name}data: {_encoded(event).decode()}\n\n"

    return Reply([frame(event) for event in events], content_type="text/event-stream; charset=utf-8", **options)


def error(status, message="Something went wrong.", *, type="invalid_request_error", code=None, **options) -> Reply:
    """An error that both SDKs read. If the client retries, it does so at once."""
    body = {"type": "error", "error": {"type": type, "message": message, "param": None, "code": code}}
    return Reply(body, status, **{"headers": {"retry-after-ms": "1"}, **options})


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict = field(default_factory=dict)
    id: str = field(default_factory=lambda: _id("call_"))


@dataclass(frozen=True)
class Usage:
    """Counts as the provider states them: OpenAI's input includes the cache, and Anthropic's does not."""

    input: int = 12
    output: int = 5
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0


USAGE = Usage()


def _id(prefix):
    return f"{prefix}{next(_serial):06d}"


def _words(text):
    return re.findall(r"\s*\S+|\s+$", text or "")


def _text(text, tool_calls):
    return "Hello there." if text is None and not tool_calls else text


def chat(text=None, *, tool_calls: Sequence[ToolCall] = (), usage=USAGE, model=OPENAI_MODEL, finish_reason=None):
    """An OpenAI chat completion. `usage=None` leaves the counts out."""
    said = {"role": "assistant", "content": _text(text, tool_calls), "refusal": None, "annotations": []}
    if tool_calls:
        said["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for call in tool_calls
        ]
    finish_reason = finish_reason or ("tool_calls" if tool_calls else "stop")
    return {
        "id": _id("chatcmpl-"),
        "object": "chat.completion",
        "created": CREATED,
        "model": model,
        "service_tier": "default",
        "system_fingerprint": "fp_scripted",
        "choices": [{"index": 0, "message": said, "logprobs": None, "finish_reason": finish_reason}],
        "usage": usage and _openai_usage(usage, "prompt", "completion"),
    }


def _openai_usage(usage, read, written):
    return {
        f"{read}_tokens": usage.input,
        f"{written}_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        f"{read}_tokens_details": {"cached_tokens": usage.cache_read},
        f"{written}_tokens_details": {"reasoning_tokens": usage.reasoning},
    }


def chat_stream(*args, **options) -> Reply:
    """`chat`, a word to a chunk. The usage chunk is sent unless `usage=None`."""
    whole = chat(*args, **options)
    choice = whole["choices"][0]

    def chunk(choices, usage=None):
        return {**whole, "object": "chat.completion.chunk", "choices": choices, "usage": usage}

    def delta(change, finish_reason=None):
        return chunk([{"index": 0, "delta": change, "logprobs": None, "finish_reason": finish_reason}])

    events = [delta({"role": "assistant", "content": "", "refusal": None})]
    events += [delta({"content": word}) for word in _words(choice["message"]["content"])]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        parts = [{**call, "function": {**call["function"], "arguments": ""}}]
        parts += [{"function": {"arguments": word}} for word in _words(call["function"]["arguments"])]
        events += [delta({"tool_calls": [{"index": index, **part}]}) for part in parts]
    events.append(delta({}, choice["finish_reason"]))
    if whole["usage"]:
        events.append(chunk([], whole["usage"]))
    return sse([*events, "[DONE]"])


def response(text=None, *, tool_calls: Sequence[ToolCall] = (), usage=USAGE, model=OPENAI_MODEL, incomplete=None):
    """A reply of OpenAI's Responses API. `incomplete` is a reason, such as "max_output_tokens"."""
    output = []
    if text := _text(text, tool_calls):
        content = [{"type": "output_text", "text": text, "annotations": [], "logprobs": []}]
        output.append({"id": _id("msg_"), "type": "message", "role": "assistant", "content": content})
    for call in tool_calls:
        function = {"call_id": call.id, "name": call.name, "arguments": json.dumps(call.arguments)}
        output.append({"id": _id("fc_"), "type": "function_call", **function})
    return {
        "id": _id("resp_"),
        "object": "response",
        "created_at": CREATED,
        "model": model,
        "status": "incomplete" if incomplete else "completed",
        "error": None,
        "incomplete_details": incomplete and {"reason": incomplete},
        "output": [{**item, "status": "completed"} for item in output],
        "parallel_tool_calls": True,
        "service_tier": "default",
        "temperature": 1.0,
        "top_p": 1.0,
        "text": {"format": {"type": "text"}},
        "tool_choice": "auto",
        "tools": [],
        "metadata": {},
        "usage": usage and _openai_usage(usage, "input", "output"),
    }


def response_stream(*args, **options) -> Reply:
    """`response`, a word to an event."""
    whole = response(*args, **options)
    begun = {**whole, "status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    events = [("created", {"response": begun}), ("in_progress", {"response": begun})]
    for index, item in enumerate(whole["output"]):
        empty = {"content": []} if item["type"] == "message" else {"arguments": ""}
        events.append(
            ("output_item.added", {"output_index": index, "item": {**item, **empty, "status": "in_progress"}})
        )
        events += [(name, {"item_id": item["id"], "output_index": index, **rest}) for name, rest in _item_events(item)]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append((whole["status"], {"response": whole}))
    return sse({"type": f"response.{name}", "sequence_number": n, **rest} for n, (name, rest) in enumerate(events))


def _item_events(item):
    if item["type"] == "function_call":
        yield from (("function_call_arguments.delta", {"delta": word}) for word in _words(item["arguments"]))
        yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}
        return
    part = item["content"][0]
    yield "content_part.added", {"content_index": 0, "part": {**part, "text": ""}}
    for word in _words(part["text"]):
        yield "output_text.delta", {"content_index": 0, "delta": word, "logprobs": []}
    yield "output_text.done", {"content_index": 0, "text": part["text"], "logprobs": []}
    yield "content_part.done", {"content_index": 0, "part": part}


def embeddings(count=1, *, dimensions=8, tokens=6, model="text-embedding-3-small", as_base64=False):
    """An OpenAI embeddings reply. The real service sends base64 unless the caller asks for floats."""

    def vector(index):
        numbers = [((index + n) % 16 - 8) / 16 for n in range(dimensions)]
        return base64.b64encode(struct.pack(f"<{dimensions}f", *numbers)).decode() if as_base64 else numbers

    return {
        "object": "list",
        "model": model,
        "data": [{"object": "embedding", "index": index, "embedding": vector(index)} for index in range(count)],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }


def message(text=None, *, tool_calls: Sequence[ToolCall] = (), usage=USAGE, model=ANTHROPIC_MODEL, stop_reason=None):
    """An Anthropic message."""
    text = _text(text, tool_calls)
    content = [{"type": "text", "text": text}] if text else []
    content += [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in tool_calls]
    return {
        "id": _id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": stop_reason or ("tool_use" if tool_calls else "end_turn"),
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.input,
            "output_tokens": usage.output,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": usage.cache_write,
            "service_tier": "standard",
        },
    }


def message_stream(*args, **options) -> Reply:
    """`message`, a word to an event."""
    whole = message(*args, **options)
    begun = {**whole, "content": [], "stop_reason": None, "usage": {**whole["usage"], "output_tokens": 1}}
    events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": word} for word in _words(block["text"])]
        else:
            words = _words(json.dumps(block["input"]))
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": word} for word in words]
        events.append({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    return sse([*events, {"type": "message_delta", "delta": ending, "usage": whole["usage"]}, {"type": "message_stop"}])
