"""A tool's run joins a task only if it goes back to that task's reply. Equal arguments are not enough."""

import asyncio
import contextvars
import dataclasses
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import anyio
import pytest
from opentelemetry import trace

import spanloom
from spanloom.semconv import attributes as A
from support.clients import MODEL, function_tools, openai_client
from support.provider import ToolCall, chat, chat_stream

ARGUMENTS = {"city": "Oslo"}


def look_up(city):
    trace.get_tracer("app").start_span("SELECT").end()


@pytest.fixture(params=["plain", "decorated"])
def tools(request):
    return {"weather": look_up if request.param == "plain" else spanloom.tool("weather")(look_up)}


@pytest.fixture(params=[{}, {"user": "ann"}], ids=["anonymous", "ann"])
def ask(provider, spans, tools, request):
    provider.queue(chat(tool_calls=[ToolCall("weather", ARGUMENTS)]))
    options = {"messages": [{"role": "user", "content": "Weather?"}], "tools": function_tools(*tools), **request.param}
    create = openai_client(provider).chat.completions.create
    return lambda: tools and create(model=MODEL, **options).choices[0].message


def joined(spans):
    [model] = spans.of_type("llm_call")
    return [span.trace_id == model.trace_id for span in spans.named("SELECT")]


def page(tools):
    """Somebody else's request, which needs no model."""
    tools["weather"](**ARGUMENTS)


def on_a_thread(work, *args):
    (thread := threading.Thread(target=work, args=args)).start()
    thread.join()


def another_thread(ask, tools):
    reply = ask()
    on_a_thread(page, tools)
    return reply


def a_later_request(ask, tools):
    reply = ask()
    page(tools)
    return reply


def a_later_request_that_uses_a_pool(ask, tools):
    def pooled_page():
        with ThreadPoolExecutor() as pool:
            pool.submit(tools["weather"], **ARGUMENTS)

    reply = ask()
    pooled_page()
    return reply


def the_same_handler_again(ask, tools):
    def handle(name):
        if name == "chat":
            return ask()
        tools[name](**ARGUMENTS)

    reply = handle("chat")
    handle("weather")
    return reply


def a_workers_next_job(ask, tools):
    for job in ("chat", "page"):
        if job == "chat":
            reply = ask()
        else:
            tools["weather"](**ARGUMENTS)
    return reply


def a_server_that_still_has_its_last_response(ask, tools):
    for handler in (lambda: ask().tool_calls[0], lambda: page(tools)):
        response = handler()
    return response


def another_asyncio_task(ask, tools):
    async def chat_(asked, done):
        reply = ask()
        asked.set()
        await done.wait()
        return reply

    async def stranger(asked, done):
        await asked.wait()
        await asyncio.to_thread(tools["weather"], **ARGUMENTS)
        tools["weather"](**ARGUMENTS)
        done.set()

    async def main(*events):
        await asyncio.gather(chat_(*events), stranger(*events))

    asyncio.run(main(asyncio.Event(), asyncio.Event()))


def a_job_that_was_queued_before(ask, tools):
    go = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(go.wait)
        job = pool.submit(tools["weather"], **ARGUMENTS)
        reply = ask()
        go.set()
        job.result()
    return reply


@pytest.mark.parametrize(
    "service",
    [
        another_thread,
        a_later_request,
        a_later_request_that_uses_a_pool,
        the_same_handler_again,
        a_workers_next_job,
        a_server_that_still_has_its_last_response,
        another_asyncio_task,
        a_job_that_was_queued_before,
    ],
)
def test_a_strangers_run_stays_out(spans, ask, tools, service):
    contextvars.Context().run(service, ask, tools)
    assert set(joined(spans)) == {False}
    assert not [span for span in spans.of_type("tool_call") if {A.USER_ID, A.TOOL_CALL_ID} & span.attributes.keys()]


def dispatch(tools, name, arguments):
    tools[name](**arguments)


def directly(ask, tools):
    ask()
    tools["weather"](**ARGUMENTS)


def through_a_dispatcher(ask, tools):
    ask()
    dispatch(tools, "weather", ARGUMENTS)


@dataclasses.dataclass(slots=True)
class Step:
    key: str
    arguments: dict


def from_a_record_of_its_own(ask, tools):
    steps = [Step(call.id, json.loads(call.function.arguments)) for call in ask().tool_calls]
    on_a_thread(lambda step: page(tools), steps[0])


def at_the_top_of_the_next_round(ask, tools):
    calls = []
    while True:
        for call in calls:
            return page(tools) or call
        calls = ask().tool_calls


def in_a_pool(ask, tools):
    ask()
    with ThreadPoolExecutor() as pool:
        pool.submit(page, tools)


def in_a_pool_of_multiprocessing(ask, tools):
    ask()
    with ThreadPool(1) as pool:
        pool.map(page, [tools])


def in_the_pool_that_asked(ask, tools):
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(ask).result()
        pool.submit(page, tools).result()
    return reply


@pytest.mark.parametrize(
    "loop",
    [
        directly,
        through_a_dispatcher,
        from_a_record_of_its_own,
        at_the_top_of_the_next_round,
        in_a_pool,
        in_a_pool_of_multiprocessing,
        in_the_pool_that_asked,
    ],
)
def test_the_loops_own_run_joins(spans, ask, tools, loop):
    contextvars.Context().run(loop, ask, tools)
    assert joined(spans) == [True]


async def later(work):
    await asyncio.sleep(0)
    return work()


async def in_a_group(work):
    async with asyncio.TaskGroup() as group:
        group.create_task(later(work))


STARTS = {
    "gather": lambda work: asyncio.gather(later(work)),
    "wait": lambda work: asyncio.wait([asyncio.create_task(later(work))]),
    "wait_for in gather": lambda work: asyncio.gather(asyncio.wait_for(later(work), 60)),
    "a task group": in_a_group,
    "to_thread": asyncio.to_thread,
    "gathered threads": lambda work: asyncio.gather(asyncio.to_thread(work)),
}


@pytest.mark.parametrize("asks", [later, asyncio.to_thread], ids=["asks itself", "asks on a thread"])
@pytest.mark.parametrize("start", STARTS)
def test_work_that_the_loop_awaits_joins(spans, ask, tools, asks, start):
    async def loop():
        reply = await asks(ask)
        await STARTS[start](lambda: page(tools))
        return reply

    asyncio.run(loop())
    assert joined(spans) == [True]


def test_a_thread_of_anyio_joins(spans, ask, tools):
    async def loop():
        ask()
        await anyio.to_thread.run_sync(page, tools)

    asyncio.run(loop())
    assert joined(spans) == [True]


@pytest.mark.parametrize("is_stranger", [False, True])
def test_after_a_stream_that_is_left_open(provider, spans, is_stranger):
    def read(stream):
        calls = []
        for chunk in stream:
            calls += [call for call in chunk.choices[0].delta.tool_calls or () if call.id]
            if chunk.choices[0].finish_reason:
                return calls

    provider.queue(chat_stream(tool_calls=[ToolCall("weather", ARGUMENTS)]))
    tools = {"weather": spanloom.tool("weather")(look_up)}
    options = {"messages": [{"role": "user", "content": "Weather?"}], "tools": function_tools("weather")}
    with openai_client(provider).chat.completions.create(model=MODEL, stream=True, **options) as stream:
        calls = read(stream)
        if is_stranger:
            page(tools)
        for call in () if is_stranger else calls:
            tools[call.function.name](**ARGUMENTS)
    assert joined(spans) == [not is_stranger]
