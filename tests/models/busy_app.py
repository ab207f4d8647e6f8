"""A busy service on mock transports: threads and asyncio tasks, with flushes and collections at any point."""

import asyncio
import gc
import json
import sys
import threading
import time

mode, rounds = sys.argv[1], int(sys.argv[2])
if mode == "gevent":
    from gevent import monkey

    monkey.patch_all()

from concurrent.futures import ThreadPoolExecutor  # noqa: E402

import openai  # noqa: E402
from opentelemetry import trace  # noqa: E402
from opentelemetry.sdk.trace import SpanProcessor  # noqa: E402

import spanloom  # noqa: E402
from support.clients import MODEL, function_tools, http  # noqa: E402
from support.provider import ToolCall, chat, chat_stream  # noqa: E402

TOOLS = function_tools("look")
WORKERS, STEPS, PARALLEL = 4, 2, 3


def answer(request, pieces=iter):
    body = json.loads(request.content)
    steps = sum(message["role"] == "assistant" for message in body["messages"])
    calls = [ToolCall("look", {"n": n}) for n in range(PARALLEL)] if "tools" in body and steps < STEPS else ()
    if body.get("stream"):
        return http.Response(200, content=pieces([piece.encode() for piece in chat_stream(tool_calls=calls).body]))
    return http.Response(200, json=chat(tool_calls=calls))


async def slowly(pieces):
    for piece in pieces:
        await asyncio.sleep(0)
        yield piece


client = openai.OpenAI(api_key="k", http_client=http.Client(transport=http.MockTransport(answer)))
transport = http.MockTransport(lambda request: answer(request, slowly))
async_client = openai.AsyncOpenAI(api_key="k", http_client=http.AsyncClient(transport=transport))
tools = ThreadPoolExecutor(PARALLEL)


def ask(client, user, messages=None, **options):
    messages = messages or [{"role": "user", "content": user}]
    return client.chat.completions.create(model=MODEL, messages=messages, user=user, **options)


@spanloom.tool
def look(n):
    return "found"


def loop(user, run=lambda n: "found"):
    messages = [{"role": "user", "content": user}]
    while calls := (said := ask(client, user, messages, tools=TOOLS).choices[0].message).tool_calls:
        results = zip(calls, tools.map(run, range(PARALLEL)), strict=True)
        messages += [said, *({"role": "tool", "tool_call_id": call.id, "content": it} for call, it in results)]


def in_thread(worker):
    for number in range(rounds):
        name = f"{worker}-{number}"
        ask(client, f"plain-{name}")
        list(ask(client, f"stream-{name}", stream=True))
        cycle = [ask(client, f"dropped-{name}", stream=True, tools=TOOLS)]
        cycle += cycle, next(cycle[0])
        del cycle
        loop(f"inferred-{name}")
        loop(f"real-{name}", look)
        spanloom.agent(loop)(f"agent-{name}", look)
        if mode == "processor" and (worker, number) == (0, rounds // 2):
            trace.get_tracer_provider().add_span_processor(SpanProcessor())
        time.sleep(0)


async def in_task(worker):
    for number in range(rounds):
        name = f"task{worker}-{number}"
        await ask(async_client, f"plain-{name}")
        async for _ in await ask(async_client, f"stream-{name}", stream=True):
            pass


async def tasks():
    await asyncio.gather(*map(in_task, range(WORKERS)))


def flush():
    while not done.wait(0.002):
        trace.get_tracer_provider().force_flush()


loop("warm")  # the SDK builds its models at their first use, and not safely from several threads
list(ask(client, "warm", stream=True))
gc.freeze()
gc.set_threshold(50, 2, 2)
sys.setswitchinterval(1e-5)
done = threading.Event()
with ThreadPoolExecutor(WORKERS + 2) as pool:
    flusher = pool.submit(flush)
    try:
        for job in [pool.submit(asyncio.run, tasks()), *(pool.submit(in_thread, n) for n in range(WORKERS))]:
            job.result()
    finally:
        done.set()
    flusher.result()
