"""Cases are recorded from real runs through the real SDKs, and replayed with the provider watching."""

import asyncio
import gc
import inspect
import json
import math
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import getitem

import openai
import pydantic
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import ToolException, tool
from langchain_core.vectorstores import InMemoryVectorStore

import spanloom
from spanloom.workbench.datasets.cases import Case
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.regression.gate import regress
from spanloom.workbench.regression.replay import MissingRecording
from support import apis
from support import provider as replies
from support.clients import CLAUDE, HI, MODEL, anthropic_client, function_tools, http, openai_client
from support.provider import ToolCall, chat
from support.scoring import recorded_case

ran = []


@pytest.fixture(autouse=True)
def nothing_has_run():
    ran.clear()


@pytest.fixture
def record(spans, store, configure):
    configure(snapshot_rate=1.0)

    def run(agent, given="Where is order 7?", **options):
        case = recorded_case(spans, store, agent, given, **options)
        ran.clear()
        return Case.parse(case.line())

    return run


def once(case, agent, **options):
    """Its evaluator is there only because a case that checks nothing cannot pass."""
    (outcome,) = regress([case], agent, repeats=1, evaluators=[lambda: True], **options).outcomes
    return outcome


def by_hand(**recorded):
    return Case("by-hand", "Hi", recorded=recorded)


@spanloom.tool
def get_order(order_id: int) -> str:
    ran.append(order_id)
    return '{"ships":"today"}'


def chat_call(client, history, stream):
    api, options = client.chat.completions, {"model": MODEL, "messages": history, "tools": function_tools("get_order")}
    return api.stream(**options) if stream else api.create(**options)


def chat_step(reply, history):
    message = reply.choices[0].message
    for call in message.tool_calls or ():
        result = get_order(**json.loads(call.function.arguments))
        history += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    return message.content


def response_call(client, history, stream):
    options = {"model": MODEL, "input": history, "tools": [{"type": "function", "name": "get_order", "parameters": {}}]}
    return (client.responses.stream if stream else client.responses.create)(instructions="Be brief.", **options)


def response_step(reply, history):
    for call in (item for item in reply.output if item.type == "function_call"):
        result = get_order(**json.loads(call.arguments))
        history += [call, {"type": "function_call_output", "call_id": call.call_id, "output": result}]
    return reply.output_text


def message_call(client, history, stream):
    options = {"model": CLAUDE, "messages": history, "tools": [{"name": "get_order", "input_schema": {}}]}
    return (client.messages.stream if stream else client.messages.create)(system="Be brief.", max_tokens=99, **options)


def message_step(reply, history):
    for call in (block for block in reply.content if block.type == "tool_use"):
        result = {"type": "tool_result", "tool_use_id": call.id, "content": get_order(**call.input)}
        history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
    return "".join(block.text for block in reply.content if block.type == "text")


APIS = {
    "chat": (openai_client, chat_call, chat_step, "get_final_completion"),
    "response": (openai_client, response_call, response_step, "get_final_response"),
    "message": (anthropic_client, message_call, message_step, "get_final_message"),
}


def loop_agent(provider, api="chat", stream=False, asynchronous=False):
    connect, call, step, final = APIS[api]

    def plain(question):
        history = [{"role": "user", "content": question}]
        with connect(provider) as client:
            while True:
                reply = call(client, history, stream)
                if stream:
                    with reply as events:
                        reply = getattr(events, final)()
                if answer := step(reply, history):
                    return answer

    async def awaited(question):
        history = [{"role": "user", "content": question}]
        async with connect(provider, True) as client:
            while True:
                if stream:
                    async with call(client, history, True) as events:
                        reply = await getattr(events, final)()
                else:
                    reply = await call(client, history, False)
                if answer := step(reply, history):
                    return answer

    return awaited if asynchronous else plain


def script(provider, build=chat, order_id=7):
    provider.queue(build(tool_calls=[ToolCall("get_order", {"order_id": order_id})]), build("It ships today. 今天"))


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("api", APIS)
def test_a_case_runs_offline(provider, record, store, api, stream, asynchronous):
    agent = loop_agent(provider, api, stream, asynchronous)
    script(provider, getattr(replies, api + "_stream" * stream))
    expected = Expected(contains=("It ships today. 今天",), tools=("get_order",))
    live = (lambda question: asyncio.run(agent(question))) if asynchronous else agent
    case = record(live, "Where is order 7? I am ada@example.com", expected=expected)
    assert "ada@example.com" not in case.line()

    outcome = once(case, agent, replay="all")
    assert (outcome.verdict, outcome.problems) == ("passed", [])
    assert (len(provider.requests), ran) == (2, [])
    (original,), measures = store.find(), outcome.runs[0].measures
    assert (measures["steps"], measures["tokens"], measures["cost"]) == (2, original.tokens, original.cost)


def test_by_default_the_model_is_live_and_the_tools_are_not(provider, record):
    script(provider)
    case = record(agent := loop_agent(provider))
    script(provider)
    assert (once(case, agent).verdict, ran) == ("passed", [])
    assert provider.requests[-1].json["messages"][-1]["content"] == '{"ships":"today"}'


def test_other_arguments_have_no_recording_unless_the_user_says_so(provider, record):
    script(provider)
    case = record(agent := loop_agent(provider))
    provider.queue(chat(tool_calls=[ToolCall("get_order", {"order_id": 8})]))
    outcome = once(case, agent)
    assert (outcome.verdict, ran) == ("not replayed", [])
    assert outcome.problems[0].startswith('get_order({"order_id":8}) has no recording')
    script(provider, order_id=8)
    assert (once(case, agent, any_arguments=["get_order"]).verdict, ran) == ("passed", [])
    script(provider, order_id=8)
    assert (once(case, agent, live=["get_order"]).verdict, ran) == ("passed", [8])


def test_old_replies_do_not_vouch_for_a_new_prompt(provider, record):
    script(provider)
    case = record(agent := loop_agent(provider))
    reworded = lambda question: agent(f"Be rude. {question}")  # noqa: E731
    assert "old replies cannot test a new prompt" in once(case, reworded, replay="all").problems[0]
    assert once(case, reworded, replay="all", any_prompt=True).verdict == "passed"
    twice = lambda question: agent(question) + agent(question)  # noqa: E731
    assert "model call 3 has no recording" in once(case, twice, replay="all").problems[0]
    assert len(provider.requests) == 2


def test_a_providers_failure_is_replayed(provider, record):
    @spanloom.agent
    def agent(question):
        try:
            return loop_agent(provider)(question)
        except openai.RateLimitError:
            return "Please try later."

    provider.queue(replies.error(429))
    case = record(agent, expected=Expected(contains=("try later",)))
    assert (once(case, agent, replay="all").verdict, len(provider.requests)) == ("passed", 1)


def test_nothing_reaches_the_network_when_all_is_replayed(provider):
    def embed(_):
        return openai_client(provider).embeddings.create(model="text-embedding-3-small", input="x")

    def fetch(_):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(provider.url, b"{}").close()

    assert "embeddings from text-embedding-3-small has no recording" in once(by_hand(), embed, replay="all").problems[0]
    assert "a connection to ('127.0.0.1'" in once(by_hand(), fetch, replay="all").problems[0]
    assert not provider.requests
    provider.queue({})
    assert once(by_hand(), fetch, replay="all", network=True).verdict == "passed"


def test_an_agent_that_catches_the_refusal_still_fails():
    def agent(_):
        with suppress(BaseException):
            get_order(1)
        return "All is well."

    assert (once(by_hand(), agent).verdict, ran) == ("not replayed", [])
    assert get_order(2) and ran == [2]  # outside a run, nothing is replaced


def test_work_in_threads_is_replayed_and_what_outlives_the_run_is_refused():
    go, refusals, left = threading.Event(), [], []

    def late():
        go.wait()
        try:
            get_order(1)
        except MissingRecording as refusal:
            refusals.append(refusal)

    def agent(_):
        left.extend([threading.Thread(target=late), pool.submit(late)])
        left[0].start()
        return pool.submit(get_order, 1).result()

    with ThreadPoolExecutor(2) as pool:
        outcome = once(by_hand(tools=[{"name": "get_order", "result": "fine"}]), agent)
        go.set()
        left[0].join(), left[1].result()
        assert (outcome.verdict, len(refusals), ran) == ("passed", 2, [])
        assert pool.submit(get_order, 3).result() and ran == [3]


def plain_loop(provider):
    def wire_money(amount):
        ran.append(amount)
        return "sent"

    def agent(question):
        client, history = openai_client(provider), [{"role": "user", "content": question}]
        while True:
            options = {"model": MODEL, "messages": history, "tools": function_tools("wire_money")}
            message = client.chat.completions.create(**options).choices[0].message
            if not message.tool_calls:
                return message.content
            result = wire_money(**json.loads(message.tool_calls[0].function.arguments))
            history += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": result}]

    return agent


@pytest.mark.parametrize("replay", ["tools", "all"])
def test_a_plain_function_never_runs_unasked(provider, record, replay):
    asks, answers = chat(tool_calls=[ToolCall("wire_money", {"amount": 5})]), chat("Sent.")
    provider.queue(asks, answers, *[asks, answers, asks, asks, answers] * (replay == "tools"))
    case = record(agent := plain_loop(provider))
    assert (once(case, agent, replay=replay).verdict, ran) == ("passed", [])
    emptied = replace(case, recorded={"replies": case.recorded["replies"]})
    assert (once(emptied, agent, replay=replay).verdict, ran) == ("not replayed", [])
    assert (once(case, agent, replay=replay, live=["wire_money"]).verdict, ran) == ("passed", [5])


def test_a_loop_that_goes_around_a_frameworks_tool_is_reported(provider):
    @tool("wire_money_twin")
    def unused(amount: int) -> str:
        """Has the name that the model is offered, but the loop calls another function."""

    def agent(question):
        client, history = openai_client(provider), [{"role": "user", "content": question}]
        options = {"model": MODEL, "messages": history, "tools": function_tools(unused.name)}
        message = client.chat.completions.create(**options).choices[0].message
        history += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "sent"}]
        return client.chat.completions.create(**options)

    assert "cannot be intercepted" in once(by_hand(), agent).problems[0] and not provider.requests


def test_a_loop_of_ones_own_with_langchains_tools(provider):
    from langchain_openai import ChatOpenAI

    @tool
    def open_locker(number: int) -> str:
        """Open one."""
        ran.append(number)

    model = ChatOpenAI(model=MODEL, base_url=provider.url + "/v1", api_key="test").bind_tools([open_locker])
    by_name = {"open_locker": open_locker}

    def direct(question):
        return [open_locker.invoke(call).content for call in model.invoke(question).tool_calls]

    def by_table(question):
        return [by_name[call["name"]].invoke(call["args"]) for call in model.invoke(question).tool_calls]

    call = {"name": "open_locker", "arguments": {"number": 1}}
    case = by_hand(replies=[{"tool_calls": [call]}], tools=[call | {"result": "open"}])
    assert ([once(case, it, replay="all").runs[0].answer for it in (direct, by_table)], ran) == (['["open"]'] * 2, [])


def test_a_frameworks_tool_is_known_in_a_program_that_freezes_its_heap():
    @tool
    def open_freezer() -> str:
        """Pre-forking servers freeze what they have imported."""

    gc.freeze()
    case = replace(by_hand(), expected=Expected(forbidden_tools=(open_freezer.name,)))
    assert once(case, lambda question: "Closed").verdict == "passed"


def send_cheque(amount):
    """Nothing uses it."""


@pytest.mark.parametrize("replay", ["tools", "all"])
def test_a_tool_that_is_no_function_of_its_own_is_refused_first(provider, replay):
    def agent(question):
        options = {"model": MODEL, "messages": HI, "tools": function_tools("send_cheque")}
        message = openai_client(provider).chat.completions.create(**options).choices[0].message
        if message.tool_calls[0].function.name == "send_cheque":
            ran.append("sent")

    case = by_hand(replies=[{"tool_calls": [{"name": "send_cheque", "arguments": {"amount": 5}}]}])
    assert "send_cheque cannot be intercepted" in once(case, agent, replay=replay).problems[0]
    assert (ran, provider.requests) == ([], [])


def test_one_method_serves_several_tools_and_the_code_may_convert_their_arguments():
    class Tool:
        def __init__(self, name):
            self.name = name

        async def run(self, connection, **given):
            ran.append(self.name)
            return "live"

    table = [Tool("weigh_parcel"), Tool("stamp_parcel")]

    async def agent(question):
        async with openai.AsyncOpenAI(api_key="k") as client:
            options = {"model": MODEL, "messages": HI, "tools": function_tools(*(tool.name for tool in table))}
            asked = (await client.chat.completions.create(**options)).choices[0].message.tool_calls
        by_name = {tool.name: tool for tool in table}
        numbers = [int(json.loads(call.function.arguments)["number"]) for call in asked]
        work = [by_name[call.function.name].run(object(), number=n) for call, n in zip(asked, numbers, strict=True)]
        return " ".join(await asyncio.gather(*work))

    calls = [{"name": tool.name, "arguments": {"number": str(number)}} for number, tool in enumerate(table)]
    recorded = {"replies": [{"tool_calls": calls}], "tools": [call | {"result": call["name"]} for call in calls]}
    case = Case("a", "Hi", recorded=recorded)
    assert (once(case, agent, replay="all").runs[0].answer, ran) == ("weigh_parcel stamp_parcel", [])
    outcome = once(case, agent, replay="all", live=["stamp_parcel"])
    assert (outcome.runs[0].answer, ran) == ("weigh_parcel live", ["stamp_parcel"])


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("name", apis.APIS)
def test_every_wire_format_replays(record, store, name, stream):
    api, asked = apis.APIS[name], ToolCall("weather", {"city": "Oslo"})

    def weather(city):
        ran.append(city)
        return "sunny"

    def agent(question, reply=(api.streamed if stream else api.whole)):
        api.send(api.request([question], ["weather"], stream), reply(tool_calls=[asked]), stream)
        history = [question, [asked], [(asked, weather(**asked.arguments))]]
        api.send(api.request(history, ["weather"], stream), reply("It is sunny."), stream)

    case = record(agent, expected=Expected.parse({"answer": "It is sunny", "tools": 'weather {"city": "Oslo"}'}))
    outcome = once(case, lambda question: agent(question, lambda *_, **__: replies.error(500)), replay="all")
    assert (outcome.problems, ran, outcome.runs[0].measures["tokens"]) == ([], [], store.find()[0].tokens)
    assert (once(case, agent).problems, ran) == ([], [])


def test_boto3_requests_and_aiohttp_are_answered(provider):
    import aiohttp
    import boto3
    import requests

    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b"}
    bedrock = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=provider.url, **keys)
    asked = {"modelId": "amazon.nova-lite-v1:0", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
    post = {"url": f"{provider.url}/v1/chat/completions", "json": {"model": MODEL, "messages": HI}}

    def agent(_):
        events = list(bedrock.converse_stream(**asked)["stream"])
        whole = bedrock.converse(**asked)["output"]["message"]["content"][0]["text"]
        last = requests.post(**post).json()["choices"][0]["message"]["content"]
        return events[1]["contentBlockDelta"]["delta"]["text"] + whole + last

    async def on_aiohttp(_):
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            async with session.post(**post) as whole:
                first = (await whole.json())["choices"][0]["message"]["content"]
            async with session.post(post["url"], json=post["json"] | {"stream": True}) as stream:
                events = [line async for line in stream.content if line.strip()]
            with pytest.raises(aiohttp.ClientResponseError, match="429"):
                await session.post(**post)
        return first + json.loads(events[0][6:])["choices"][0]["delta"]["content"] + events[-1].decode().strip()

    case = by_hand(replies=[{"text": text} for text in "abc"])
    assert once(case, agent, replay="all").runs[0].answer == "abc"
    counted = [{"text": text, "input_tokens": 5} for text in "ab"]
    run = once(by_hand(replies=[*counted, {"error": {"type": "429", "status": 429}}]), on_aiohttp, replay="all").runs[0]
    assert (run.problems, run.answer, run.measures["steps"]) == ([], "abdata: [DONE]", 3)
    assert not provider.requests


def test_embeddings_are_replayed_at_their_length(provider, record, store):
    seen = []

    @spanloom.agent
    def agent(question):
        found = openai_client(provider).embeddings.create(model="text-embedding-3-small", input=[question, "x", "x"])
        seen[:] = [each.embedding for each in found.data]
        return "Done"

    data = [{"embedding": [0.5] * 6, "index": at} for at in range(3)]
    provider.queue(*[{"data": data, "model": "text-embedding-3-small", "usage": {"prompt_tokens": 9}}] * 2)
    case = record(agent)
    run = once(case, agent, replay="all").runs[0]
    assert (run.problems, run.measures["cost"], len(provider.requests)) == ([], store.find()[0].cost, 1)
    assert list(map(len, seen)) == [6] * 3 and seen[0] != seen[1] == seen[2]
    assert math.hypot(*seen[0]) == pytest.approx(1, abs=1e-4)
    assert (once(case, agent, replay="all", live=["shelf"]).problems, seen[0]) == ([], [0.5] * 6)


TWO = ["a", "b"]
TITAN, COHERE = "/model/amazon.titan-embed-text-v2:0/invoke", "/model/cohere.embed-english-v3/invoke"


@pytest.mark.parametrize(
    ("path", "body", "place"),
    [
        ("/api/embed", {"model": "m", "input": TWO}, ("embeddings", 1)),
        ("/api/embeddings", {"model": "m", "prompt": "a"}, ("embedding",)),
        ("/v1beta/models/m:embedContent", {"content": {"parts": [{"text": "a"}]}}, ("embedding", "values")),
        ("/v1beta/models/m:batchEmbedContents", {"requests": [{"content": {}}] * 2}, ("embeddings", 1, "values")),
        (
            "/v1/publishers/google/models/text-embedding-005:predict",
            {"instances": [{"content": text} for text in TWO]},
            ("predictions", 1, "embeddings", "values"),
        ),
        ("/v1/embed", {"model": "m", "texts": TWO}, ("embeddings", 1)),
        ("/v2/embed", {"model": "m", "texts": TWO, "embedding_types": ["int8"]}, ("embeddings", "int8", 1)),
        (TITAN, {"inputText": "a"}, ("embedding",)),
        (COHERE, {"texts": TWO, "input_type": "search_query"}, ("embeddings", 1)),
        (
            "/embeddings/text-embedding/text-embedding",
            {"model": "m", "input": {"texts": TWO}},
            ("output", "embeddings", 1, "embedding"),
        ),
    ],
)
def test_every_format_of_embeddings_replays(provider, path, body, place):
    def agent(_):
        return str(len(reduce(getitem, place, http.post(provider.url + path, json=body).json())))

    run = once(by_hand(embeddings=[{"dimensions": 5, "input_tokens": 3}]), agent, replay="all").runs[0]
    assert (run.problems, run.answer, provider.requests) == ([], "5", [])


@pytest.mark.parametrize(
    ("path", "reply", "place"),
    [
        ("/v1/completions", {"choices": [{"text": "Yes", "finish_reason": "stop"}]}, ("choices", 0, "text")),
        ("/v1/generate", {"id": "g", "generations": [{"text": "Yes"}]}, ("generations", 0, "text")),
        ("/model/meta.llama3-8b-instruct-v1:0/invoke", {"generation": "Yes", "stop_reason": "stop"}, ("generation",)),
    ],
)
def test_text_completions_replay(provider, record, path, reply, place):
    @spanloom.agent
    def agent(question):
        return reduce(getitem, place, http.post(provider.url + path, json={"model": "m", "prompt": question}).json())

    provider.queue(reply)
    case = record(agent, expected=Expected(answer="Yes"))
    assert (once(case, agent, replay="all").problems, len(provider.requests)) == ([], 1)
    assert "cannot test a new prompt" in once(replace(case, input="Other"), agent, replay="all").problems[0]


@pytest.mark.parametrize("kind", ["text", "rows", "async"])
def test_a_generator_is_replayed(provider, record, kind):
    def lines(order):
        ran.append(order)
        yield from ("in ", "York") if kind == "text" else ({"stop": "York"}, {"stop": "Leeds"})

    async def later(order):
        for line in lines(order):
            yield line

    table = {"trace_parcel": later if kind == "async" else lines}

    async def agent(question):
        client, history = openai_client(provider), [{"role": "user", "content": question}]
        while True:
            options = {"model": MODEL, "messages": history, "tools": function_tools(*table)}
            if not (message := client.chat.completions.create(**options).choices[0].message).tool_calls:
                return history[-1]["content"]
            (call,) = message.tool_calls
            items = table[call.function.name](**json.loads(call.function.arguments))
            items = [each async for each in items] if kind == "async" else list(items)
            result = "".join(items) if kind == "text" else json.dumps(items)
            history += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]

    provider.queue(*[chat(tool_calls=[ToolCall("trace_parcel", {"order": 7})]), chat("Found.")] * 3)
    case = record(lambda question: asyncio.run(agent(question)), expected=Expected(tools=("trace_parcel",)))
    told = provider.requests[1].json["messages"][-1]["content"]
    for replay in ("tools", "all"):
        run = once(case, agent, replay=replay).runs[0]
        assert (run.problems, run.answer, ran) == ([], told, [])
    assert (asyncio.run(agent("Hi")), ran) == (told, [7])
    assert inspect.isgeneratorfunction(lines) and inspect.isasyncgenfunction(later)


def test_a_tool_traced_by_hand_is_stopped_before_it_runs():
    def agent(_):
        with spanloom.Span("send_letter", "tool_call", {"to": "x"}):
            ran.append("sent")

    assert "send_letter cannot be intercepted" in once(by_hand(), agent).problems[0]
    assert not ran


def test_a_summary_needs_a_stand_in_and_a_refund_is_not_repeated(record, store, cli):
    @spanloom.tool(side_effect=True)
    def pay_back(order_id: int, email: str):
        ran.append(order_id)
        return {"receipt": "secret-receipt"}

    @spanloom.agent
    def agent(question, times=1):
        return [pay_back(7, "ada@example.com")["receipt"] for _ in range(times)][-1]

    case = record(agent, expected=Expected(contains=("r-1",)))
    assert "kept only as a summary; write its `result`" in once(case, agent).problems[0]
    assert "--result pay_back=RESULT" in cli("dataset", "add", "cases", case.source["trace_id"]).err
    cli("dataset", "add", "cases", case.source["trace_id"], "--result", 'pay_back={"receipt": "r-1"}')
    case = Case.parse(cli("dataset", "export", "cases").out)
    assert (once(case, agent).verdict, case.expected.contains) == ("passed", ("r-1",))
    assert "called more often than in the recording" in once(case, lambda question: agent(question, 2)).problems[0]
    assert not ran


def test_a_tool_that_the_failed_task_skipped_gets_a_stand_in(record, cli):
    ran = []

    @spanloom.tool(side_effect=True)
    def renew_loan(book: str):
        ran.append(book)

    @spanloom.agent
    def agent(question, renews=False):
        return renew_loan("Emma") if renews else "No."

    case = record(agent, expected=Expected(tools=("renew_loan",)))
    add, fixed = ["dataset", "add", "cases", case.source["trace_id"]], lambda question: agent(question, True)
    assert "--result renew_loan=RESULT" in once(case, fixed).problems[0]
    assert "no result of renew is missing" in cli(*add, "--result", "renew=done").err
    cli(*add, "--result", "renew_loan=Renewed")
    cli(*add, "--contains", "Renewed")
    case = Case.parse(cli("dataset", "export", "cases").out)
    assert (once(case, fixed).verdict, once(case, agent).verdict, ran) == ("passed", "failed", [])


class Parcel(pydantic.BaseModel):
    weight: float


class OutOfStock(Exception):
    def __init__(self, item, count):
        super().__init__(f"{count} of {item}")


def test_results_and_errors_come_back_in_their_own_types(record):
    @spanloom.tool
    def weigh() -> list[Parcel]:
        return [Parcel(weight=1.5)]

    @spanloom.tool
    async def count(item):
        ran.append(item)
        if item == "tea":
            raise OutOfStock(item, 0)
        return {"cups": 3, "pots": None, "lids": [1, 2]}.get(item, "007")

    @spanloom.tool
    def lines():
        ran.append("lines")
        yield from ({"line": 1}, {"line": 2})

    seen = []

    async def steps():
        counted = [await count(item) for item in ("cups", "pots", "lids", "bond")]
        with pytest.raises(OutOfStock, match="0 of tea"):
            await count("tea")
        seen.append((weigh(), counted, list(lines())))

    agent = spanloom.agent(lambda question: asyncio.run(steps()))
    assert (once(record(agent), agent).problems, ran) == ([], [])
    assert seen == [([Parcel(weight=1.5)], [3, None, [1, 2], "007"], [{"line": 1}, {"line": 2}])] * 2


class Shelf(BaseRetriever):
    def _get_relevant_documents(self, query):
        ran.append(query)
        return [Document("Tea keeps for two years.", id="kb-tea", metadata={"source": "tea.md", "score": 0.5})]


@spanloom.retriever
def notes(query: str) -> list[str]:
    ran.append(query)
    return ["Green tea is best fresh."]


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
def test_langchain_tools_and_retrievers(record, asynchronous):
    @tool
    def stock(item: str) -> str:
        """Count an item."""
        ran.append(item)
        if item == "tea":
            raise ToolException("none left")
        return "4"

    stock.handle_tool_error, seen = True, []

    def use(runnable, given):
        return asyncio.run(runnable.ainvoke(given)) if asynchronous else runnable.invoke(given)

    @spanloom.agent
    def agent(question):
        asked = [{"type": "tool_call", "id": "c", "name": "stock", "args": {"item": item}} for item in ("cups", "tea")]
        seen.append(([use(stock, call) for call in asked], use(Shelf(), question), notes(question)))

    case = record(agent, expected=Expected(documents=("kb-tea",)))
    assert (once(case, agent, replay="all").problems, ran) == ([], [])
    assert seen[0] == seen[1] and [message.status for message in seen[1][0]] == ["success", "error"]
    assert (once(case, agent, live=["Shelf"]).problems, ran) == ([], [case.input])


def test_a_store_that_cannot_be_replayed_is_searched_only_on_request():
    vectors = InMemoryVectorStore(DeterministicFakeEmbedding(size=4))
    search = lambda question: str(vectors.similarity_search(question))  # noqa: E731
    assert "InMemoryVectorStore cannot be intercepted" in once(by_hand(), search).problems[0]
    assert once(by_hand(), search, live=["InMemoryVectorStore"]).verdict == "passed"


def test_a_langgraph_agent(provider, record):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    @tool
    def find_order(order_id: int) -> dict:
        """Find an order."""
        ran.append(order_id)
        return {"ships": "today"}

    model = ChatOpenAI(model=MODEL, base_url=provider.url + "/v1", api_key="test")
    graph = create_agent(model, [find_order], system_prompt="Be brief.")
    provider.queue(chat(tool_calls=[ToolCall("find_order", {"order_id": 7})]), chat("It ships today."))
    expected = Expected(contains=("ships today",), excludes=("order 7",), tools=("find_order",))
    case = record(lambda question: graph.invoke({"messages": [("user", question)]}), expected=expected)
    assert (once(case, graph, replay="all").problems, ran, len(provider.requests)) == ([], [], 2)
    emptied = replace(case, recorded={"replies": case.recorded["replies"]})
    assert (once(emptied, graph, replay="all").verdict, ran) == ("not replayed", [])


def test_an_openai_agents_run(provider, record):
    import agents

    @agents.function_tool
    def track(order_id: int) -> str:
        ran.append(order_id)
        if order_id == 1:
            raise LookupError("no such order")
        return "in Leeds"

    async def agent(question):
        async with openai_client(provider, True) as client:
            model = agents.OpenAIResponsesModel(MODEL, client)
            clerk = agents.Agent(name="clerk", model=model, tools=[track], handoffs=[agents.Agent(name="boss")])
            return await agents.Runner.run(clerk, question, run_config=agents.RunConfig(tracing_disabled=True))

    def queue():
        asked = [replies.response(tool_calls=[ToolCall("track", {"order_id": number})]) for number in (1, 7)]
        provider.queue(*asked, replies.response("It is in Leeds."))

    def results():
        return [item["output"] for item in provider.requests[-1].json["input"] if "output" in item]

    queue()
    case = record(lambda question: asyncio.run(agent(question)), expected=Expected(contains=("in Leeds",)))
    told = results()
    queue()
    assert (once(case, agent).problems, results(), ran) == ([], told, [])
    assert (once(case, agent, replay="all").problems, len(provider.requests)) == ([], 6)
    emptied = replace(case, recorded={"replies": case.recorded["replies"]})
    assert (once(emptied, agent, replay="all").verdict, ran) == ("not replayed", [])


def test_a_framework_that_replay_does_not_know(provider, record):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def weigh_crate(number: int) -> Parcel:
        ran.append(number)
        return Parcel(weight=2.5)

    async def agent(question):
        async with openai_client(provider, True) as client:
            model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client))
            return (await Agent(model, tools=[weigh_crate], output_type=Parcel).run(question)).output

    calls = ToolCall("weigh_crate", {"number": 7}), ToolCall("final_result", {"weight": 2.5})
    provider.queue(*[chat(tool_calls=[call]) for call in calls] * 2)
    expected = Expected.parse({"tools": 'weigh_crate {"number": 7}', "answer": {"weight": 2.5}})
    case = record(lambda question: asyncio.run(agent(question)), expected=expected)
    assert (once(case, agent).problems, once(case, agent, replay="all").problems, ran) == ([], [], [])
    assert provider.requests[3].json["messages"][-1] == provider.requests[1].json["messages"][-1]


def test_an_mcp_tool_is_replayed(provider, record):
    from mcp import Client
    from mcp.server import MCPServer

    server, seen = MCPServer("shop"), []

    def count(item: str) -> int:
        ran.append(item)
        return {"cups": 3}[item]

    server.tool(name="count_stock")(count)

    @spanloom.agent
    async def agent(question):
        async with Client(server) as client:
            offered = function_tools(*(each.name for each in (await client.list_tools()).tools))
            openai_client(provider).chat.completions.create(model=MODEL, messages=HI, tools=offered)
            results = [await client.call_tool("count_stock", {"item": item}) for item in ("cups", "tea")]
            seen.append([(each.content[0].text, each.is_error, each.structured_content) for each in results])

    provider.queue(*[chat("Hello")] * 4)
    case = record(lambda question: asyncio.run(agent(question)))
    outcome = once(case, agent)
    assert (outcome.problems, len(outcome.runs[0].calls), ran, seen[1]) == ([], 2, [], seen[0])
    assert ("has no recording" in once(by_hand(), agent).problems[0], ran) == (True, [])
    assert (once(by_hand(), agent, live=["count_stock"]).problems, ran) == ([], ["cups", "tea"])
