"""100 real agent runs, replayed at once. They share a system prompt, and repeat tool call ids."""

import asyncio
import json
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from support.clients import MODEL, function_tools, http
from support.provider import chat
from support.shared import DATA, needs_data

pytestmark = needs_data
KEYS = ("role", "content", "tool_calls", "tool_call_id", "name")


@pytest.fixture(scope="module")
def runs():
    lines = (DATA / "retail-runs.jsonl").read_text().splitlines()
    return [
        [{key: each[key] for key in KEYS if each.get(key) is not None} for each in json.loads(line)["traj"]]
        for line in lines
    ]


def requests_of(number, run):
    for at, message in enumerate(run):
        if message["role"] == "assistant":
            headers = {"x-reply": f"{number}/{at}"}
            yield {
                "model": MODEL,
                "messages": [],
                "extra_headers": headers,
                "extra_body": {"messages": run[:at], "tools": function_tools("x")},
            }


def transport(runs):
    def answer(request):
        number, at = map(int, request.headers["x-reply"].split("/"))
        choice = {"index": 0, "message": runs[number][at], "finish_reason": "stop"}
        return http.Response(200, json={**chat(), "id": f"{number}/{at}", "choices": [choice]})

    return http.MockTransport(answer)


def on_threads(runs):
    client = openai.OpenAI(api_key="k", http_client=http.Client(transport=transport(runs)))
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(
                lambda run: [client.chat.completions.create(**each) for each in requests_of(*run)], enumerate(runs)
            )
        )


def as_tasks(runs):
    client = openai.AsyncOpenAI(api_key="k", http_client=http.AsyncClient(transport=transport(runs)))

    async def replay(number, run):
        for request in requests_of(number, run):
            await client.chat.completions.create(**request)
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(*(replay(*run) for run in enumerate(runs)))

    asyncio.run(main())


@pytest.mark.parametrize("replay", [on_threads, as_tasks])
def test_each_user_turn_is_one_right_trace(spans, runs, replay):
    from spanloom.core.recorder import Sweep
    from spanloom.runtime import runtime

    expected = defaultdict(lambda: ([], Counter()))
    for number, run in enumerate(runs):
        last_reply = max(at for at, message in enumerate(run) if message["role"] == "assistant")
        for at, message in enumerate(run[: last_reply + 1]):
            if message["role"] == "user":
                turn = number, at
            elif message["role"] == "assistant":
                expected[turn][0].append(f"{number}/{at}")
            elif message["role"] == "tool":
                expected[turn][1][message["name"], message["content"].startswith("Error")] += 1

    replay(runs)
    runtime.sweep(Sweep.EXIT)

    found, run_of, tasks = defaultdict(lambda: ([], Counter())), {}, []
    for span in spans.all():
        if reply := span.attributes.get("gen_ai.response.id"):
            found[span.trace_id][0].append(reply)
            run_of[span.trace_id] = reply.partition("/")[0]
        elif tool := span.attributes.get("gen_ai.tool.name"):
            found[span.trace_id][1][tool, span.status_code == 2] += 1
        elif not span.parent_id:
            tasks.append(span)
    assert sorted(found.values()) == sorted(expected.values())
    assert len(tasks) == len(expected)
    links = [(task.trace_id, link.trace_id) for task in tasks for link in task.links]
    assert len(links) == len(expected) - len(runs)
    assert all(run_of[task] == run_of[previous] for task, previous in links)
