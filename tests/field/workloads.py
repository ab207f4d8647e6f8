"""Work that could leave something behind, for the memory tests and benchmark. Each makes a function of a prompt."""

import itertools
import json

import openai
from opentelemetry import trace

from support.clients import MODEL, function_tools, http
from support.provider import ToolCall, chat, chat_stream

SENTENCE = "The parcel left the depot on time and was signed for at the door. "


def prompt(number, size):
    return f"Case {number}. {SENTENCE * (size // len(SENTENCE))}"


def poster(reply, **options):
    """Posts chat requests, without the SDK's slow conversion of arguments. Each has a new user and response id."""
    serial = itertools.count()
    pieces = [json.dumps(reply)] if isinstance(reply, dict) else reply.body

    def answer(request):
        new_id = f"chatcmpl-{next(serial)}"
        return http.Response(200, content=(piece.replace("chatcmpl-", new_id).encode() for piece in pieces))

    client = openai.OpenAI(api_key="test", http_client=http.Client(transport=http.MockTransport(answer)))

    def post(text):
        body = {"model": MODEL, "messages": [{"role": "user", "content": text}], "user": f"u{next(serial)}", **options}
        streaming = {"stream": True, "stream_cls": openai.Stream[object]} if "stream" in options else {}
        return client.post("/chat/completions", body=body, cast_to=object, **streaming)

    return post


def call():
    return poster(chat())


def abandoned_stream():
    post = poster(chat_stream(), stream=True)
    return lambda text: next(post(text))


def abandoned_task():
    """The model asks for a tool, and the application never comes back."""
    return poster(chat(tool_calls=[ToolCall("look_up", {"order": 1})]), tools=function_tools("look_up"))


def abandoned_graph():
    from langgraph.graph import START, StateGraph

    post = poster(chat())
    nodes = [("ask", lambda text: post(text) and text), ("check", lambda text: text)]
    graph = StateGraph(str).add_sequence(nodes).add_edge(START, "ask").compile()
    return lambda text: next(graph.stream(text))


def web_request():
    """A call under the application's own span, which holds the prompt too."""
    post, tracer = poster(chat()), trace.get_tracer("web")

    def handle(text):
        with tracer.start_as_current_span("POST /ask", attributes={"request.body": text}):
            post(text)

    return handle


WORKLOADS = {each.__name__: each for each in (call, abandoned_stream, abandoned_task, abandoned_graph, web_request)}
