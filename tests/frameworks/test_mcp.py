import asyncio
import json
import os
import runpy
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import agents
import mcp
import openai
import pytest
from agents.mcp import MCPServerStreamableHttp

from spanloom.semconv import attributes as A
from support.launch import command, launch
from support.provider import Provider, ToolCall, chat, response
from support.receiver import Receiver

SERVER = Path(__file__).with_name("mcp_server.py")
SECRET = "zebra-marker"


@pytest.fixture
def local(spans):
    return runpy.run_path(str(SERVER))["server"]


@contextmanager
def over_http(env):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd = listener.fileno()
        server = subprocess.Popen(command(SERVER, fd), env={**os.environ, **env}, pass_fds=[fd])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    try:
        yield url
    finally:
        server.terminate()
        server.wait(30)


@contextmanager
def over_stdio(env):
    program, *args = command(SERVER)
    yield mcp.StdioServerParameters(command=program, args=args, env={**os.environ, **env})


def use(server):
    async def main():
        async with mcp.Client(server) as client:
            await client.list_tools()
            return [await client.call_tool(name, {"order": SECRET}) for name in ("look_up", "refund")]

    found, refused = asyncio.run(main())
    assert found.content[0].text == f"{SECRET} has shipped" and refused.is_error


def outcomes(spans):
    calls = [span.attributes for span in spans if span.attributes.get(A.OPERATION) == "execute_tool"]
    return [(each[A.TOOL_NAME], each[A.STATUS], each.get(A.TOOL_SIDE_EFFECT)) for each in calls]


BOTH = [("look_up", "success", False), ("refund", "failed", True)]


@pytest.mark.parametrize("transport", [over_stdio, over_http])
def test_client_and_server_share_a_trace_and_count_a_call_once(transport, spans):
    with Receiver() as receiver:
        with transport(receiver.env) as server:
            use(server)
        theirs = {span.name: span for span in receiver.spans}
    assert outcomes(spans.all()) == BOTH and outcomes(theirs.values()) == []
    (call,), (sent,) = spans.named("execute_tool look_up"), spans.named("MCP send tools/call look_up")
    served = theirs["tools/call look_up"]
    assert sent.parent_id == call.span_id and int(served.parent_id, 16) == sent.span_id
    assert int(served.trace_id, 16) == call.trace_id and served.attributes[A.DUPLICATE]
    assert theirs["SELECT orders"].parent_id == served.span_id
    assert SECRET not in repr(spans.all()) and SECRET.encode() not in receiver.raw


def test_a_server_counts_the_calls_of_a_client_that_does_not(spans, monkeypatch):
    monkeypatch.setattr("spanloom.runtime.runtime.recorder", None)
    with Receiver() as receiver, over_stdio({**receiver.env, "SPANLOOM_SNAPSHOT_RATE": "1"}) as server:
        use(server)
    assert outcomes(receiver.spans) == [("look_up", "success", None), ("refund", "failed", None)]
    call = next(span.attributes for span in receiver.spans if span.name == "execute_tool look_up")
    assert json.loads(call[A.TOOL_ARGUMENTS]) == {"order": SECRET} and "has shipped" in call[A.TOOL_RESULT]


def test_a_server_in_the_same_process(local, spans, configure):
    configure(snapshot_rate=1)
    use(local)
    assert outcomes(spans.all()) == BOTH
    call = spans.named("execute_tool look_up")[0].attributes
    assert json.loads(call[A.TOOL_ARGUMENTS]) == {"order": SECRET} and "has shipped" in call[A.TOOL_RESULT]


def test_a_hand_written_loop_keeps_its_mcp_calls(local, spans):
    async def main(model):
        async with mcp.Client(local) as client:
            offered = [
                {"type": "function", "function": {"name": each.name}} for each in (await client.list_tools()).tools
            ]
            messages = [{"role": "user", "content": "Where is A7?"}]
            while True:
                reply = await model.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=offered)
                messages.append(said := reply.choices[0].message)
                if not said.tool_calls:
                    return
                for call in said.tool_calls:
                    result = await client.call_tool(call.function.name, json.loads(call.function.arguments))
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": result.content[0].text})

    with Provider(chat(tool_calls=[ToolCall("look_up", {"order": "A7"}, "call_1")]), chat("Shipped.")) as provider:
        asyncio.run(main(openai.AsyncOpenAI(base_url=provider.url + "/v1", api_key="test")))
    (tool,) = spans.of_type("tool_call")
    assert tool.attributes[A.TOOL_CALL_ID] == "call_1" and A.INFERRED not in tool.attributes
    assert {span.trace_id for span in spans.of_type("llm_call")} == {tool.trace_id}


def test_framework_client_and_server_are_one_call(spans):
    async def main(url, model):
        async with MCPServerStreamableHttp({"url": url}, client_session_timeout_seconds=60) as server:
            await agents.Runner.run(agents.Agent("shop", model=model, mcp_servers=[server]), "Refund it")

    agents.set_trace_processors([])  # the default one would send its traces to OpenAI
    script = [response(tool_calls=[ToolCall(name, {"order": SECRET})]) for name in ("look_up", "refund")]
    with Provider(*script, response("No.")) as provider, Receiver() as receiver, over_http(receiver.env) as url:
        client = openai.AsyncOpenAI(base_url=provider.url + "/v1", api_key="test")
        asyncio.run(main(url, agents.OpenAIResponsesModel("gpt-4o-mini", client)))
    assert outcomes(spans.all()) == BOTH and outcomes(receiver.spans) == []
    assert "tools/call refund" in {span.name for span in receiver.spans}
    assert SECRET not in repr(spans.all())


VERSION_1 = """
    import asyncio, os, sys
    from mcp import ClientSession, StdioServerParameters, stdio_client
    from mcp.server.fastmcp import Context, FastMCP
    from mcp.types import ToolAnnotations
    from opentelemetry import trace

    server = FastMCP("shop", log_level="CRITICAL")

    @server.tool(annotations=ToolAnnotations(readOnlyHint=True))
    def look_up(order: str, context: Context) -> str:
        with trace.get_tracer("shop").start_as_current_span("SELECT orders"):
            return context.request_context.meta.shop

    @server.tool(annotations=ToolAnnotations(destructiveHint=True))
    def refund(order: str) -> str:
        raise ValueError(order)

    async def main():
        env = {**os.environ, "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": ""}
        args = [sys.executable, __file__, "serve"]
        process = StdioServerParameters(command="opentelemetry-instrument", args=args, env=env)
        async with stdio_client(process) as streams, ClientSession(*streams) as session:
            await session.initialize()
            for name in ("look_up", "refund"):
                result = await session.call_tool(name, {"order": "zebra-marker"}, meta={"shop": "north"})
                print(result.isError or result.content[0].text)

    server.run() if sys.argv[1:] else asyncio.run(main())
"""


@pytest.mark.end_to_end
@pytest.mark.parametrize("client_counts", [True, False])
def test_version_1(packages, tmp_path, client_counts):
    env = {
        "PYTHONPATH": packages("mcp==1.30.0", "httpx-sse==0.4.3") if hasattr(mcp, "Client") else "",
        "PATH": os.path.dirname(command(SERVER)[0]),
        "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "" if client_counts else "mcp",
    }
    with Receiver() as receiver:
        assert launch(tmp_path, VERSION_1, env={**receiver.env, **env}).stdout.split() == ["north", "True"]
    assert outcomes(receiver.spans) == (BOTH if client_counts else [(*each[:2], None) for each in BOTH])
    named = {span.name: span for span in receiver.spans}
    assert named["SELECT orders"].parent_id == named["execute_tool look_up"].span_id
    assert SECRET.encode() not in receiver.raw


@pytest.mark.parametrize("name", ["agents", "mcp"])
def test_an_application_may_have_its_own_module_of_a_traced_name(tmp_path, name):
    (tmp_path / f"{name}.py").write_text("greeting = 'hello'")
    done = launch(tmp_path, f"import {name}; print({name}.greeting)")
    assert (done.stdout, done.stderr) == ("hello\n", "")
