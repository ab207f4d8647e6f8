"""A stand-in for OpenAI, so that the example runs without a key.

It is a real HTTP server on loopback, but there is no model behind it: a few rules choose each reply,
the pauses are fixed, and a token is counted as four characters.
"""

import json
import re
import threading
import time
import uuid
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


def start() -> str:
    """Serve until the process ends, and return the base URL."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


def decide(messages: list[Json]) -> str | tuple[str, Json]:
    """The final answer, or the next tool to call with its arguments."""
    prompt, question = messages[0]["content"], messages[1]["content"]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    searches = 4 if "Search again" in prompt else 1
    if len(results) < searches:
        return "search_knowledge_base", {"query": " ".join(re.findall(r"\b[a-z]{4,}\b", question.lower())[:6])}
    if not (articles := json.loads(results[0])):
        return "I found nothing on that in our help articles."
    policy = articles[0]["text"] + (f" [{articles[0]['id']}]" if "Cite" in prompt else "")
    number = re.search(r"order (?:A-)?(\d+)", question, re.IGNORECASE)
    if not number or "refund" not in question.lower():
        return policy
    order_id = f"A-{number[1]}"
    match results[searches:]:
        case []:
            return "look_up_order", {"order_id": number[1]}  # a slip: the prefix is missing
        case [_]:
            return "look_up_order", {"order_id": order_id}
        case [_, order] if not order.startswith("Error"):
            return "issue_refund", {"order_id": order_id, "amount": json.loads(order)["total"]}
        case [_, _, refund]:
            return f"I have refunded ${json.loads(refund)['refunded']:.2f} for order {order_id}. {policy}"
    return f"I cannot find order {order_id}. {policy}"


def chunks(request: Json) -> Iterator[Json]:
    """The reply as the chunks of a streamed chat completion."""
    decision = decide(request["messages"])
    if isinstance(decision, str):
        deltas, finish_reason = [{"content": word} for word in re.findall(r"\s*\S+", decision)], "stop"
    else:
        function = {"name": decision[0], "arguments": json.dumps(decision[1])}
        call = {"index": 0, "id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": function}
        deltas, finish_reason = [{"tool_calls": [call]}], "tool_calls"
    head = {
        "id": f"chatcmpl-{uuid.uuid4().hex[:12]}",
        "object": "chat.completion.chunk",
        "created": int(time.time()),
        "model": request["model"],
    }
    for delta in [{"role": "assistant"}, *deltas, {}]:
        yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else finish_reason}]}
    read, written = (len(json.dumps(part)) // 4 for part in ([request["messages"], request["tools"]], decision))
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    yield {**head, "choices": [], "usage": usage}


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        time.sleep(0.03)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for chunk in chunks(request):
            time.sleep(0.003)
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *args: object) -> None:
        """Keep the terminal for the agent and its trace."""
