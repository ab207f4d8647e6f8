"""The workloads. Each is a generator that prepares a step and yields it; only the step itself is timed.

The SDKs are imported where they are used, since only the workers have them.
"""

import asyncio
import json
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from benchmarks.overhead.prose import Prose

Steps = Iterator[Callable[[], object]]
MODEL = "gpt-4o-mini"
LOOP_TURNS = 50


class Scene:
    """The text of one workload, and real clients whose transport plays queued replies."""

    def __init__(self) -> None:
        from openai import DefaultHttpxClient

        from support import provider, replies

        self.httpx = import_module(DefaultHttpxClient.__mro__[1].__module__.partition(".")[0])  # httpx, or its fork
        self.build, self.prose = provider, Prose()
        self.others = replies
        self.system = self.prose.text(240)
        self._replies: deque[Any] = deque()
        self._transport = self.httpx.MockTransport(lambda request: self.next_reply())

    def next_reply(self) -> Any:
        return self._replies.popleft()

    def will_reply(self, reply: Any) -> None:
        if isinstance(reply, dict):
            response = self.httpx.Response(200, json=reply)
        else:
            pieces = iter([piece.encode() for piece in reply.body])
            response = self.httpx.Response(200, content=pieces, headers={"content-type": reply.content_type})
        self._replies.append(response)

    def will_say(self, build: Callable[..., Any], text: str | None = None, **options: Any) -> None:
        count = len(self.prose.text(800))  # token counts vary too
        self.will_reply(build(text, usage=self.build.Usage(count, len(text or "") // 4 + count % 40), **options))

    def will_search(self) -> None:
        self.will_say(self.build.chat, tool_calls=[self.build.ToolCall("search", {"query": self.prose.marked(80)})])

    def connection(self, asynchronous: bool = False) -> dict[str, Any]:
        client = self.httpx.AsyncClient if asynchronous else self.httpx.Client
        return {"api_key": "bench", "max_retries": 0, "http_client": client(transport=self._transport)}

    def openai(self) -> Any:
        from openai import OpenAI

        return OpenAI(**self.connection())

    def messages(self, earlier: int = 0) -> list[dict[str, Any]]:
        history = [{"role": ("user", "assistant")[n % 2], "content": self.prose.text(3000)} for n in range(earlier)]
        return [
            {"role": "system", "content": self.system},
            *history,
            {"role": "user", "content": self.prose.marked(160)},
        ]


def chat(scene: Scene, earlier: int = 0, client: Any = None) -> Steps:
    client = client or scene.openai()
    while True:
        scene.will_say(scene.build.chat, scene.prose.marked(240))
        yield partial(client.chat.completions.create, model=MODEL, messages=scene.messages(earlier), temperature=0.2)


def chat_with_tools(scene: Scene, turns: int = 8) -> Steps:
    """Conversations that share a long system prompt and ten tools, and go on from a history of 50 kB."""
    system = {"role": "system", "content": scene.prose.text(10_000)}
    fields = {name: {"type": "string", "description": scene.prose.text(60)} for name in ("id", "query", "note")}
    parameters = {"type": "object", "properties": fields, "required": ["id"]}
    functions = [
        {"name": f"tool_{n}", "description": scene.prose.text(200), "parameters": parameters} for n in range(10)
    ]
    tools = [{"type": "function", "function": function} for function in functions]
    create = partial(scene.openai().chat.completions.create, model=MODEL, tools=tools)
    while True:
        messages = [system, *scene.messages(16)[1:]]
        for _ in range(turns):
            scene.will_say(scene.build.chat, answer := scene.prose.marked(240))
            yield partial(create, messages=messages)
            messages = [*messages, {"role": "assistant", "content": answer}, scene.messages()[-1]]


def async_chat(scene: Scene) -> Steps:
    from openai import AsyncOpenAI

    async def call(create: Callable[[], Any]) -> None:
        await create()

    with closing(asyncio.new_event_loop()) as loop:
        for create in chat(scene, client=AsyncOpenAI(**scene.connection(asynchronous=True))):
            yield partial(loop.run_until_complete, call(create))


def responses(scene: Scene) -> Steps:
    client = scene.openai()
    while True:
        scene.will_say(scene.build.response, scene.prose.marked(240))
        yield partial(client.responses.create, model=MODEL, instructions=scene.system, input=scene.messages()[1:])


def _read_stream(create: Callable[..., Any], **request: Any) -> None:
    for _ in create(stream=True, **request):
        pass


def openai_stream(scene: Scene) -> Steps:
    read = partial(_read_stream, scene.openai().chat.completions.create, model=MODEL)
    while True:
        scene.will_say(scene.build.chat_stream, scene.prose.words(300))
        yield partial(read, messages=scene.messages(), stream_options={"include_usage": True})


def anthropic_stream(scene: Scene) -> Steps:
    from anthropic import Anthropic

    read = partial(_read_stream, Anthropic(**scene.connection()).messages.create, model="claude-haiku-4-5")
    while True:
        scene.will_say(scene.build.message_stream, scene.prose.words(300), model="claude-haiku-4-5-20251001")
        yield partial(read, system=scene.system, messages=scene.messages()[1:], max_tokens=1024)


def _three_searches(scene: Scene, make_agent: Callable[[Callable[[str], str]], Callable[[str], object]]) -> Steps:
    """`make_agent` takes the tool, and gives what answers a question."""
    results: list[str] = []

    def search(query: str) -> str:
        """Search the knowledge base."""
        return results.pop()

    answer = make_agent(search)
    while True:
        for _ in range(3):
            scene.will_search()
            results.append(scene.prose.text(500))
        scene.will_say(scene.build.chat, scene.prose.marked(240))
        yield partial(answer, scene.prose.marked(160))


def langgraph_agent(scene: Scene) -> Steps:
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    def make(search: Any) -> Any:
        agent = create_agent(ChatOpenAI(model=MODEL, **scene.connection()), [search], system_prompt=scene.system)
        return lambda question: agent.invoke({"messages": [{"role": "user", "content": question}]})

    return _three_searches(scene, make)


def llama_index_agent(scene: Scene) -> Steps:
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.llms.openai import OpenAI

    async def answer(agent: Any, question: str) -> None:
        await agent.run(question)

    def make(search: Any) -> Any:
        llm = OpenAI(MODEL, api_key="bench", async_http_client=scene.connection(asynchronous=True)["http_client"])
        agent = FunctionAgent(tools=[search], llm=llm, system_prompt=scene.system, streaming=False)
        return lambda question: loop.run_until_complete(answer(agent, question))

    with closing(asyncio.new_event_loop()) as loop:
        yield from _three_searches(scene, make)


def crewai_agent(scene: Scene) -> Steps:
    from crewai import LLM, Agent, Crew, Task
    from crewai.tools import tool
    from openai import OpenAI

    def reply(request: Any) -> Any:
        is_count = request.url.path.endswith("/input_tokens")  # CrewAI asks before each call
        return scene.httpx.Response(200, json={"input_tokens": 400}) if is_count else scene.next_reply()

    def make(search: Any) -> Any:
        llm, tools = LLM(MODEL, api_key="bench"), [tool(search)]
        llm._client = OpenAI(
            api_key="bench", http_client=scene.httpx.Client(transport=scene.httpx.MockTransport(reply))
        )

        def answer(question: str) -> None:
            agent = Agent(role="Clerk", goal="Answer", backstory=scene.system, llm=llm, tools=tools)
            Crew(agents=[agent], tasks=[Task(description=question, expected_output="An answer", agent=agent)]).kickoff()

        return answer

    return _three_searches(scene, make)


def tool_loop(scene: Scene, turns: int = LOOP_TURNS, tools: dict[str, Callable[..., str]] | None = None) -> Steps:
    client = scene.openai()
    parameters = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
    offered = [{"type": "function", "function": {"name": "search", "description": "Search.", "parameters": parameters}}]

    def turn(messages: list[dict[str, Any]], result: str) -> None:
        reply = client.chat.completions.create(model=MODEL, messages=messages, tools=offered).choices[0].message
        for call in reply.tool_calls or ():
            if tools:
                result = tools[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "assistant", "tool_calls": [call.model_dump()]})
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    while True:
        messages = scene.messages()
        for _ in range(turns - 1):
            scene.will_search()
            yield partial(turn, messages, json.dumps({"text": scene.prose.text(500)}))
        scene.will_say(scene.build.chat, scene.prose.marked(240))
        yield partial(turn, messages, "")


def embeddings(scene: Scene) -> Steps:
    # Decoding 150,000 floats in the SDK varies between processes by more than a light contender adds.
    create = partial(scene.openai().embeddings.create, encoding_format="base64")
    reply = scene.build.embeddings(100, dimensions=1536, tokens=12_500, as_base64=True)
    while True:
        scene.will_reply(reply)
        yield partial(create, model=reply["model"], input=[scene.prose.text(500) for _ in range(100)])


def gemini(scene: Scene) -> Steps:
    from google import genai

    client = genai.Client(api_key="bench", http_options={"httpx_client": scene.connection()["http_client"]})
    config = {"system_instruction": scene.system, "temperature": 0.2}
    while True:
        scene.will_say(scene.others.gemini, scene.prose.marked(240))
        question = scene.prose.marked(160)
        yield partial(client.models.generate_content, model="gemini-2.5-flash", contents=question, config=config)


def converse(scene: Scene) -> Steps:
    import boto3
    from botocore.awsrequest import AWSResponse

    def send(request: Any) -> Any:
        response = AWSResponse(request.url, 200, {"content-type": "application/json"}, None)
        response._content = scene.next_reply().content
        return response

    client = boto3.client("bedrock-runtime", "us-east-1", aws_access_key_id="bench", aws_secret_access_key="bench")
    client._endpoint.http_session.send = send
    create = partial(client.converse, modelId=scene.others.BEDROCK_MODEL, inferenceConfig={"temperature": 0.2})
    while True:
        scene.will_say(scene.others.converse, scene.prose.marked(240))
        messages = [{"role": "user", "content": [{"text": scene.prose.marked(160)}]}]
        yield partial(create, system=[{"text": scene.system}], messages=messages)


def litellm_chat(scene: Scene) -> Steps:
    """On its Anthropic route, where no provider's SDK stands beneath it."""
    import httpx
    import litellm
    from litellm.llms.custom_httpx.http_handler import HTTPHandler

    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=scene.next_reply().content))
    place = {"api_key": "bench", "client": HTTPHandler(client=httpx.Client(transport=transport))}
    while True:
        scene.will_say(scene.build.message, scene.prose.marked(240), model="claude-haiku-4-5-20251001")
        yield partial(litellm.completion, "anthropic/claude-haiku-4-5", scene.messages(), max_tokens=1024, **place)


@dataclass(frozen=True)
class Workload:
    title: str
    steps: Callable[[Scene], Steps]
    turn: int = 1
    """Steps in one worker's turn: about ten milliseconds, where a step is shorter than that."""
    share: float = 1.0
    """Scales the number of rounds, so that slow workloads fit the run."""
    steps_per_operation: int = 1
    model_calls: int = 1
    marks: int = 2
    """Marked prompts and replies in one operation."""
    stack: str = "sdks"


WORKLOADS = {
    "chat": Workload("Small chat", chat, turn=16),
    "chat-60k": Workload("60 kB chat", partial(chat, earlier=20), turn=4),
    "chat-tools": Workload("60 kB chat, ten tools", chat_with_tools, turn=8),
    "responses": Workload("Responses", responses, turn=16),
    "async-chat": Workload("Async chat", async_chat, turn=16),
    "openai-stream": Workload("OpenAI stream, 300 chunks", openai_stream),
    "anthropic-stream": Workload("Anthropic stream, 300 chunks", anthropic_stream),
    "langgraph": Workload("LangGraph agent, 3 tool turns", langgraph_agent, model_calls=4, marks=5),
    "tool-loop": Workload(
        "Tool loop, 50 turns",
        tool_loop,
        turn=2,
        share=0.08,
        steps_per_operation=LOOP_TURNS,
        model_calls=LOOP_TURNS,
        marks=LOOP_TURNS + 1,
    ),
    "gemini": Workload("Gemini", gemini, turn=8),
    "converse": Workload("Bedrock Converse", converse, turn=16),
    "litellm": Workload("LiteLLM", litellm_chat, turn=4),
    # The conventions have no attribute for embedded text, so none is demanded.
    "embeddings": Workload("Embeddings, 100 x 1,536, base64", embeddings, turn=4, marks=0),
    "llama-index": Workload(
        "LlamaIndex agent, 3 tool turns", llama_index_agent, model_calls=4, marks=5, stack="llama-index"
    ),
    "crewai": Workload("CrewAI agent, 3 tool turns", crewai_agent, model_calls=4, marks=5, stack="crewai"),
}
