"""Work that is left to the gate's thread gives what it would have given on the spot."""

import copy
import gc
import os
import pickle
import signal
import threading

import pytest
from openai.types.chat import ChatCompletion
from opentelemetry import trace

import spanloom
from spanloom.core import guard
from spanloom.core.recorder import Sweep
from spanloom.instrumentation.tasks.loop import Loop
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from support.clients import HI, MODEL, function_tools, openai_client
from support.launch import launch
from support.provider import Reply, ToolCall, chat, chat_stream, embeddings
from support.receiver import Receiver


def tool_loop(provider, *tools, run=lambda name: None):
    provider.queue(*(chat(tool_calls=[ToolCall(name)]) for name in tools), chat("Done."))
    create, messages = openai_client(provider).chat.completions.create, list(HI)
    while (said := create(model=MODEL, messages=messages, tools=function_tools(*tools)).choices[0].message).tool_calls:
        run(said.tool_calls[0].function.name)
        messages += said, {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "ok"}


def test_a_schema_or_a_raw_body_that_changes_after_the_call(spans, configure, provider):
    configure(snapshot_rate=1)
    provider.queue(chat(), chat())
    client, schema = openai_client(provider), {"properties": {"colour": {"enum": ["red"]}}}
    wanted = {"type": "json_schema", "json_schema": {"name": "paint", "schema": schema}}
    client.chat.completions.create(model=MODEL, messages=HI, response_format=wanted)
    schema["properties"]["colour"]["enum"][0] = "later"
    body = {"model": MODEL, "messages": list(HI)}
    client.post("/chat/completions", body=body, cast_to=ChatCompletion)
    body["model"] = "later"
    body["messages"].append({"role": "assistant", "content": "later"})
    assert len(spans.all()) == 2
    assert "later" not in repr(spans.all())


def test_a_decision_belongs_to_the_tool_after_it(spans, provider):
    tool_loop(provider, "look", "refund", "mail", run=lambda name: name == "refund" and spanloom.approval("pay", True))
    decisions = [span.attributes.get(A.TOOL_APPROVAL) for span in spans.of_type("tool_call")]
    assert decisions == [None, "approved", None]


@pytest.mark.parametrize("name", ["began", "replied"])
def test_a_flush_in_the_middle_of_a_call_leaves_its_task_whole(spans, provider, monkeypatch, name):
    original = getattr(Loop, name)

    def between_flushes(*arguments):
        runtime.sweep(Sweep.FLUSH)
        original(*arguments)
        runtime.sweep(Sweep.FLUSH)

    monkeypatch.setattr(Loop, name, between_flushes)
    tool_loop(provider, "look")
    assert len({span.trace_id for span in spans.all()}) == 1
    assert len(spans.named("invoke_agent")) == len(spans.named("answer")) == 1


def test_the_garbage_collector_takes_no_lock(spans, provider):
    provider.queue(chat_stream())
    create = openai_client(provider).chat.completions.create
    cycle = [create(model=MODEL, messages=HI, stream=True, tools=function_tools("look"))]
    cycle += cycle, next(cycle[0])
    del cycle
    with runtime.tasks.lock:
        collector = threading.Thread(target=gc.collect)
        collector.start()
        collector.join(10)
        assert not collector.is_alive()
    assert [span.attributes[A.STATUS] for span in spans.of_type("llm_call")] == ["cancelled"]


def test_another_layer_s_span_that_ends_after_the_call_is_the_copy(spans, provider):
    provider.queue(reply := chat())
    copied = {A.OPERATION: "chat", A.RESPONSE_ID: reply["id"], A.INPUT_TOKENS: 12, A.OUTPUT_TOKENS: 5}
    other = trace.get_tracer("other").start_span("their chat", attributes=copied)
    openai_client(provider).chat.completions.create(model=MODEL, messages=HI)
    other.end()
    assert [span.name for span in spans.of_type("llm_call")] == [f"chat {MODEL}"]


def test_calls_without_a_prompt_leave_no_chain(spans, provider):
    provider.default = embeddings(2)
    client = openai_client(provider)
    for _ in range(3):
        client.embeddings.create(model="m", input=["a", "b"])
    assert len(spans.all()) == 3
    last = runtime.tasks.latest.get()
    assert last.after is None and last.before.after is None and last.before.before is None


def test_an_open_stream_s_response_can_be_pickled_and_copied(spans, provider):
    provider.queue(chat_stream())
    stream = openai_client(provider).chat.completions.create(model=MODEL, messages=HI, stream=True)
    for other in (pickle.loads(pickle.dumps(stream.response)), copy.copy(stream.response)):
        assert "close" not in vars(other)
    assert len(list(stream)) == 5
    assert [span.attributes[A.STATUS] for span in spans.all()] == ["success"]


def test_an_interrupt_in_mid_stream(spans, provider):
    provider.queue(chat_stream())
    stream = openai_client(provider).chat.completions.create(model=MODEL, messages=HI, stream=True)
    reader = stream.response.iter_bytes()
    next(reader)
    with pytest.raises(KeyboardInterrupt) as raised:
        reader.throw(KeyboardInterrupt())
    assert raised.value.__context__ is None
    assert [span.attributes[A.STATUS] for span in spans.all()] == ["cancelled"]


def test_what_is_cut_is_counted(spans, configure, provider):
    configure(snapshot_rate=1)
    guard.losses.clear()
    provider.queue(chat(tool_calls=[ToolCall("look") for _ in range(260)]))
    openai_client(provider).chat.completions.create(model=MODEL, messages=HI, tools=function_tools("look"))

    @spanloom.agent
    def talk():
        yield from ["x " * 2**19] * 8

    assert len(list(talk())) == 8
    assert guard.losses["inferred tool call", "too many unanswered"] == 4
    assert guard.losses["generator output", "too long"] == 1


def test_a_request_s_ids_win_over_the_environment_s_inside_a_block(spans, configure, provider):
    configure(ids={A.WORKFLOW_ID: "environment", A.TENANT_ID: "environment"})
    provider.queue(chat())
    asked = {"workflow_id": "request", "session_id": "request"}
    with spanloom.context(session_id="block"):
        openai_client(provider).chat.completions.create(model=MODEL, messages=HI, metadata=asked)
    found = [spans.all()[0].attributes[name] for name in (A.SESSION_ID, A.WORKFLOW_ID, A.TENANT_ID)]
    assert found == ["block", "request", "environment"]


LOOP = """
import os, sys, openai
client = openai.OpenAI(base_url=sys.argv[1], api_key="k")
messages = [{"role": "user", "content": "Hi"}]

def ask():
    tools = [{"type": "function", "function": {"name": "look"}}]
    said = client.chat.completions.create(model="m", messages=messages, tools=tools).choices[0].message
    messages.append(said)
    messages.extend({"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in said.tool_calls or ())
"""


def test_a_serverless_task_is_whole_when_the_handler_returns(tmp_path, provider):
    provider.queue(chat(tool_calls=[ToolCall("look")]), chat())
    with Receiver() as receiver:
        env = receiver.env | {"AWS_LAMBDA_FUNCTION_NAME": "f"}
        launch(tmp_path, LOOP + "ask(); ask(); os.kill(os.getpid(), 9)", provider.url, env=env, check=False)
    assert [span.name for span in receiver.spans].count("chat m") == 2


def test_a_forked_child_does_not_end_its_parent_s_task(tmp_path, provider):
    provider.queue(chat(tool_calls=[ToolCall("look")]), chat(), chat())
    with Receiver() as receiver:
        launch(tmp_path, LOOP + "ask()\nif os.fork(): os.wait()\nask()", provider.url, env=receiver.env)
    ids = [span.span_id for span in receiver.spans]
    assert len(ids) == len(set(ids))
    assert [span.name for span in receiver.spans].count("invoke_agent ask") == 2


def test_a_task_ends_on_a_provider_that_has_no_gate(tmp_path, provider):
    provider.queue(chat(tool_calls=[ToolCall("look")]), chat(), chat(tool_calls=[ToolCall("look")]))
    setup = """
import spanloom
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

class Vendor(trace.TracerProvider):
    inner = TracerProvider(shutdown_on_exit=False)
    inner.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(formatter=lambda span: span.name + "\\n")))
    get_tracer = inner.get_tracer

spanloom.instrument(tracer_provider=Vendor())
ask(); ask(); print("next"); messages.append(messages[0]); ask()
"""
    first, second = launch(tmp_path, LOOP + setup, provider.url).stdout.split("next")
    assert first.count("invoke_agent") == second.count("invoke_agent") == 1


@pytest.mark.parametrize(
    ("call", "names"),
    [
        ("plain()", {"chat m"}),
        ("ask()", {"chat m", "invoke_agent ask"}),
        (
            "spanloom.agent('shop')(spanloom.tool('look')(plain))()",
            {"chat m", "invoke_agent shop", "execute_tool look"},
        ),
    ],
)
def test_sigterm_in_the_middle_of_a_call(tmp_path, provider, call, names):
    def terminate(request):
        os.kill(int(request.headers["pid"]), signal.SIGTERM)
        return Reply(chat(), delay=60)

    provider.queue(terminate)
    script = f"""{LOOP}
import spanloom
client = client.with_options(default_headers={{"pid": str(os.getpid())}})
plain = lambda: client.chat.completions.create(model="m", messages=messages)
{call}
"""
    with Receiver() as receiver:
        done = launch(tmp_path, script, provider.url, env=receiver.env, check=False)
    assert (done.returncode, done.stderr) == (-signal.SIGTERM, "")
    assert sorted((span.name, span.attributes[A.STATUS]) for span in receiver.spans) == [
        (name, "cancelled") for name in sorted(names)
    ]
