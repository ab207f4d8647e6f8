"""Hand-written tool loops become one trace for each user turn."""

import asyncio
import contextvars
import gc
import json
import sys
import textwrap
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from opentelemetry import trace

import spanloom
from spanloom.core import guard
from spanloom.core.recorder import Sweep
from spanloom.runtime import runtime
from support.clients import CLAUDE, MODEL, anthropic_client, function_tools, openai_client
from support.provider import ToolCall, chat, chat_stream, error, message, response

TOOLS = function_tools("search", "refund")
ONE_TOOL = """\
invoke_agent
  step 1: search
    chat {model}
    execute_tool search
      tool_result search
  chat {model}
  answer"""


def search_call(call_id="call_1", query="kettle"):
    return ToolCall("search", {"query": query}, call_id)


class Conversation:
    def __init__(self, provider, question="Where is my order?", tools=TOOLS, **options):
        self.client = openai_client(provider)
        self.messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": question}]
        self.options = {"model": MODEL, **({"tools": tools} if tools else {}), **options}

    def ask(self):
        self.last = self.client.chat.completions.create(messages=self.messages, **self.options).choices[0].message
        self.messages.append(self.last)
        return self

    def run_tools(self, *results):
        for call, result in zip(self.last.tool_calls, results or ["ok"], strict=True):
            self.messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return self

    def say(self, text):
        self.messages.append({"role": "user", "content": text})
        return self


def traces(spans):
    found = {}
    for span in spans.all():
        found.setdefault(span.trace_id, []).append(span)
    return list(found.values())


@pytest.mark.parametrize("tools", [TOOLS, None], ids=["offered", "known only from the reply"])
def test_a_chat_loop(spans, provider, tools):
    provider.queue(chat(tool_calls=[search_call()]), chat("Here."))
    Conversation(provider, tools=tools, user="u-1", metadata={"session_id": "s-1"}).ask().run_tools('["a", "b"]').ask()

    assert spans.tree() == ONE_TOOL.format(model=MODEL)
    for span in spans.all():
        assert (span.attributes["user.id"], span.attributes["session.id"]) == ("u-1", "s-1")
        assert "gen_ai.prompt.version" in span.attributes
        assert span.attributes.get("spanloom.inferred", False) == (span.attributes["spanloom.span.type"] != "llm_call")
    first, second = spans.of_type("llm_call")
    (task,), (tool,), (result,) = spans.named("invoke_agent"), spans.of_type("tool_call"), spans.of_type("tool_result")
    assert task.start_ns <= first.start_ns < first.end_ns == tool.start_ns <= tool.end_ns <= second.start_ns
    assert (task.end_ns, task.attributes["spanloom.task.steps"]) == (second.end_ns, 2)
    assert tool.attributes["gen_ai.tool.call.id"] == "call_1"
    assert ("spanloom.tool.version" in tool.attributes) == bool(tools)
    assert (result.seconds, result.attributes["spanloom.result.size"], result.attributes["spanloom.result.items"]) == (
        0,
        10,
        2,
    )
    assert "gen_ai.operation.name" not in result.attributes
    assert [link.span_id for link in spans.named("answer")[0].links] == [result.span_id]
    assert "kettle" not in repr(spans.all())


@pytest.mark.parametrize("history", ["resent", "previous_response_id", "conversation"])
def test_a_responses_loop_and_its_next_turn(spans, provider, history):
    provider.queue(response(tool_calls=[search_call()]), response("Here."), response("Bye."))
    client, items, last = openai_client(provider), [], None

    def ask(new):
        nonlocal last
        items.append(new)
        options = {
            "resent": {"input": items},
            "previous_response_id": {"input": [new], "previous_response_id": last and last.id},
            "conversation": {"input": [new], "extra_body": {"conversation": "conv_1"}},
        }[history]
        last = client.responses.create(model=MODEL, tools=[{"type": "function", "name": "search"}], **options)
        items.extend(last.output)

    ask({"role": "user", "content": "Where?"})
    ask({"type": "function_call_output", "call_id": "call_1", "output": "ok"})
    ask({"role": "user", "content": "Thanks"})

    assert spans.tree() == ONE_TOOL.format(model=MODEL) + f"\ninvoke_agent\n  chat {MODEL}\n  answer"
    first, second = spans.named("invoke_agent")
    assert [link[:3] for link in second.links] == [
        (first.trace_id, first.span_id, {"spanloom.link.kind": "previous_task"})
    ]
    assert second.trace_id != first.trace_id


def test_an_async_anthropic_loop_whose_calls_run_in_tasks_of_their_own(spans, provider):
    provider.queue(message("Looking.", tool_calls=[search_call()]), message("Here."))
    messages = [{"role": "user", "content": "Where?"}]

    async def main():
        client = anthropic_client(provider, True)
        options = {"model": CLAUDE, "max_tokens": 9, "tools": [{"name": "search", "input_schema": {}}]}
        reply = await asyncio.create_task(client.messages.create(messages=messages, **options))
        result = {"type": "tool_result", "tool_use_id": "call_1", "content": "no", "is_error": True}
        messages.extend([{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}])
        await asyncio.create_task(client.messages.create(messages=messages, **options))

    asyncio.run(main())
    assert spans.tree() == ONE_TOOL.format(model=CLAUDE)
    assert [span.name for span in spans.all() if span.status_code == 2] == ["execute_tool search", "tool_result search"]


@pytest.mark.parametrize(
    ("result", "status"),
    [
        ("Error: no such order", "failed"),
        ('{"error": "no such order"}', "failed"),
        ('{"error": null, "id": 1}', "success"),
        ("Errors found: none", "success"),
        ("No error", "success"),
    ],
)
def test_failure_is_read_from_the_result(spans, provider, result, status):
    provider.queue(chat(tool_calls=[search_call()]), chat(tool_calls=[search_call("call_2")]), chat())
    Conversation(provider).ask().run_tools(result).ask().run_tools().ask()
    first, second = (span.attributes for span in spans.of_type("tool_call"))
    assert first["spanloom.status"] == status
    assert second.get("spanloom.retries") == (1 if status == "failed" else None)
    assert first["spanloom.fingerprint"] == second["spanloom.fingerprint"]
    assert spans.named("invoke_agent")[0].attributes["spanloom.status"] == "success"


def test_parallel_tools_share_a_window(spans, configure, provider):
    configure(snapshot_rate=1)
    provider.queue(chat(tool_calls=[search_call("", "a"), search_call("", "b")]), chat())  # Gemini gives no ids
    Conversation(provider).ask().run_tools("A", "B").ask()
    tools = [span.attributes for span in spans.of_type("tool_call")]
    assert [(json.loads(each["gen_ai.tool.call.arguments"]), each["gen_ai.tool.call.result"]) for each in tools] == [
        ({"query": "a"}, "A"),
        ({"query": "b"}, "B"),
    ]
    assert all(each["spanloom.tool.shared_window"] for each in tools)
    assert tools[0]["spanloom.fingerprint"] != tools[1]["spanloom.fingerprint"]


@pytest.mark.parametrize("append_draft", [False, True])
def test_a_final_streamed_answer_belongs_to_the_task(spans, provider, append_draft):
    provider.queue(chat(tool_calls=[search_call()]), chat("Draft"), chat_stream("Final"))
    talk = Conversation(provider).ask().run_tools().ask()
    list(
        talk.client.chat.completions.create(
            model=MODEL, messages=talk.messages[: None if append_draft else -1], stream=True
        )
    )
    (only,) = traces(spans)
    assert [span.name for span in only].count(f"chat {MODEL}") == 3
    assert len(spans.named("answer")) == len(spans.of_type("tool_call")) == 1


def test_a_retry_by_the_application_belongs_to_the_task(spans, provider):
    provider.queue(chat(tool_calls=[search_call()]), error(500), chat())
    talk = Conversation(provider).ask().run_tools()
    with pytest.raises(openai.InternalServerError):
        talk.ask()
    talk.ask()
    assert len(traces(spans)) == len(spans.of_type("tool_call")) == 1
    assert spans.named("invoke_agent")[0].attributes["spanloom.status"] == "success"


@pytest.mark.parametrize(("back_off", "statuses"), [(10, ["success"]), (600, ["failed", "success"])])
@pytest.mark.parametrize("fails", ["first", "second"])
def test_a_retry_after_a_back_off_belongs_to_the_task(spans, provider, fails, back_off, statuses):
    provider.queue(*[chat(tool_calls=[search_call()])] * (fails == "second"), error(429), chat())
    talk = Conversation(provider).ask().run_tools() if fails == "second" else Conversation(provider)
    with pytest.raises(openai.RateLimitError):
        talk.ask()
    for loop in runtime.tasks.waiting:
        loop.touched -= back_off
    runtime.sweep(Sweep.DUE)
    talk.ask()
    assert [task.attributes["spanloom.status"] for task in spans.named("invoke_agent")] == statuses


@pytest.mark.parametrize(("second_user", "tasks"), [("ann", 1), ("bob", 2), (None, 2)])
def test_only_the_same_user_retries_on_another_thread(spans, provider, second_user, tasks):
    provider.queue(error(429), chat())
    with pytest.raises(openai.RateLimitError):
        Conversation(provider, user="ann").ask()
    contextvars.Context().run(Conversation(provider, **({"user": second_user} if second_user else {})).ask)
    assert len(traces(spans)) == tasks


def test_a_task_whose_last_call_failed_has_failed(spans, provider):
    provider.queue(chat(tool_calls=[search_call()]), error(500))
    with pytest.raises(openai.InternalServerError):
        Conversation(provider).ask().run_tools().ask()
    assert spans.named("invoke_agent")[0].status_code == 2
    assert not spans.named("answer")


def test_plain_chat_is_one_span_a_turn_linked_to_the_last(spans, provider):
    provider.queue(chat("Hello"), chat("Bye"))
    Conversation(provider, tools=None).ask().say("Thanks").ask()
    first, second = spans.all()
    assert [link.span_id for link in second.links] == [first.span_id]


def test_an_active_span_stays_the_parent(spans, provider):
    provider.queue(chat(tool_calls=[search_call()]), chat())
    with trace.get_tracer("web").start_as_current_span("POST /ask"):
        Conversation(provider, user="u-1").ask().run_tools().ask()
    assert spans.tree() == "POST /ask\n" + textwrap.indent(ONE_TOOL.format(model=MODEL), "  ")
    assert spans.named("POST /ask")[0].attributes["user.id"] == "u-1"


def test_a_loop_across_two_web_requests_is_two_linked_tasks(spans, provider):
    provider.queue(chat(tool_calls=[search_call()]), chat())
    talk = Conversation(provider)
    with trace.get_tracer("web").start_as_current_span("first"):
        talk.ask()
    with trace.get_tracer("web").start_as_current_span("second"):
        talk.run_tools().ask()
    first, second = spans.named("invoke_agent")
    assert (first.parent_id, second.parent_id) == (spans.named("first")[0].span_id, spans.named("second")[0].span_id)
    assert [link.span_id for link in second.links] == [first.span_id]
    assert len(spans.of_type("tool_call")) == 1


@pytest.mark.parametrize("difference", ["question", "user", "nothing"])
def test_interleaved_conversations_with_the_same_ids_are_not_joined(spans, provider, difference):
    provider.queue(*[chat(tool_calls=[search_call()])] * 2, chat("A"), chat("B"))
    a = Conversation(provider, **({"user": "a"} if difference == "user" else {})).ask()
    b = Conversation(provider, **({} if difference == "nothing" else {difference: "b"})).ask()
    a.run_tools("x").ask()
    b.run_tools("yy").ask()
    assert spans.tree() == "\n".join([ONE_TOOL.format(model=MODEL)] * 2)
    if difference != "nothing":
        sizes = [
            span.attributes["spanloom.result.size"] for each in traces(spans) for span in each if "result" in span.name
        ]
        assert sizes == [1, 2]


def test_the_same_request_again_is_another_task(spans, provider):
    provider.default = chat()
    for _ in range(3):
        Conversation(provider).ask()
    assert len(traces(spans)) == 3


def test_a_trimmed_history_with_a_changing_system_prompt(spans, provider):
    provider.queue(chat(tool_calls=[search_call()]), chat())
    talk = Conversation(provider).ask().run_tools()
    talk.messages[0] = {"role": "system", "content": "Help. It is 12:01."}
    talk.ask()
    assert spans.tree() == ONE_TOOL.format(model=MODEL)


def test_a_forced_tool_may_be_structured_output_and_is_not_abandoned(spans, provider):
    provider.queue(chat(tool_calls=[search_call()]))
    Conversation(provider, tools=TOOLS[:1], tool_choice={"type": "function", "function": {"name": "search"}}).ask()
    assert [span.attributes["spanloom.status"] for span in spans.all()] == ["success"] * 3


@pytest.mark.parametrize("in_pool", [False, True])
def test_a_real_span_replaces_the_inferred_one(spans, provider, in_pool):
    provider.queue(chat(tool_calls=[search_call()]), chat())
    search = spanloom.tool("search")(lambda query: "ok")
    talk = Conversation(provider).ask()
    with ThreadPoolExecutor() as pool:
        talk.run_tools(pool.submit(search, "kettle").result() if in_pool else search("kettle")).ask()
    assert spans.tree() == ONE_TOOL.format(model=MODEL)
    (tool,) = spans.of_type("tool_call")
    assert "spanloom.inferred" not in tool.attributes
    assert tool.attributes["gen_ai.tool.call.id"] == "call_1"


def test_another_instrumentation_s_tool_span_replaces_the_inferred_one(spans, provider):
    provider.queue(chat(tool_calls=[search_call()]), chat())
    tracer = trace.get_tracer("app")
    with tracer.start_as_current_span("POST /ask"):
        talk = Conversation(provider).ask()
        tracer.start_span(
            "own", attributes={"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}
        ).end()
        talk.run_tools().ask()
    assert [span.name for span in spans.of_type("tool_call")] == ["own"]


def test_work_inside_a_plain_function_nests_under_its_inferred_span(spans, provider):
    provider.queue(chat(tool_calls=[search_call()]), chat("rewritten"), chat())
    kb = spanloom.retriever("kb")(lambda query: ["Kettles have a year's warranty."])

    def search(query):
        return kb(Conversation(provider, "Rewrite this", tools=None).ask().last.content)[0]

    talk = Conversation(provider).ask()
    talk.run_tools(search("kettle")).ask()
    inside = f"    execute_tool search\n      chat {MODEL}\n      retrieval kb\n"
    assert spans.tree() == ONE_TOOL.format(model=MODEL).replace("    execute_tool search\n", inside)


def test_unrelated_work_does_not_join_an_abandoned_task(spans, provider):
    provider.queue(chat(tool_calls=[search_call()]))
    Conversation(provider).ask()
    spanloom.retriever("kb")(lambda query: [])("something else")
    runtime.sweep(Sweep.EXIT)
    assert spans.named("retrieval kb")[0].parent_id == 0


def test_a_loop_inside_a_declared_agent(spans, provider):
    provider.queue(chat(tool_calls=[search_call()]), chat())
    spanloom.agent("support")(lambda: Conversation(provider).ask().run_tools().ask())()
    assert spans.tree() == (
        f"invoke_agent support\n  chat {MODEL}\n  execute_tool search\n    tool_result search\n  chat {MODEL}\n  answer"
    )


def test_an_abandoned_task_ends_by_itself(spans, configure, provider):
    configure(task_timeout=0.01)
    provider.queue(chat(tool_calls=[search_call()]))
    Conversation(provider).ask()
    time.sleep(0.02)
    runtime.sweep(Sweep.DUE)
    (task,) = spans.named("invoke_agent")
    assert (task.attributes["spanloom.status"], task.attributes["spanloom.task.outcome"]) == ("cancelled", "abandoned")
    assert task.end_ns == spans.of_type("llm_call")[0].end_ns
    assert not runtime.tasks.waiting


def test_open_tasks_are_bounded_in_bytes(spans, provider, monkeypatch):
    monkeypatch.setattr(sys.modules["spanloom.runtime.open_tasks"], "_MAX_OPEN_BYTES", 30_000)
    provider.default = chat(tool_calls=[search_call(query="x" * 10_000)])
    before = guard.losses["inferred task", "too many open"]
    for number in range(6):
        Conversation(provider, f"Question {number}").ask()
    assert len(runtime.tasks.waiting) == 2
    assert len(spans.named("invoke_agent")) == guard.losses["inferred task", "too many open"] - before == 4


@pytest.mark.parametrize("large", ["tools", "question", "arguments", "documents"])
def test_what_open_tasks_keep_alive_stays_within_their_budget(spans, configure, provider, monkeypatch, large):
    configure(snapshot_rate=1)
    monkeypatch.setattr(sys.modules["spanloom.runtime.open_tasks"], "_MAX_OPEN_BYTES", budget := 500_000)
    client, search = openai_client(provider), spanloom.retriever("kb")(lambda query, text: [text])

    def ask(number):
        tools, question, arguments, documents = (
            f"{number} " + "Lorem ipsum. " * (8000 if part == large else 2)
            for part in ("tools", "question", "arguments", "documents")
        )
        provider.queue(chat(tool_calls=[search_call(query=arguments)]))
        client.chat.completions.create(
            model=MODEL,
            messages=[{"role": "user", "content": question + search("kettle", documents)[0][:500]}],
            tools=[{"type": "function", "function": {"name": "search", "description": tools}}],
        )

    def traced_bytes():
        spans.all()
        spans.clear()
        provider.requests.clear()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    ask(0)
    tracemalloc.start()
    try:
        for number in range(1, 20):
            ask(number)
        while_open = traced_bytes()
        assert runtime.tasks.waiting
        runtime.sweep(Sweep.EXIT)
        assert while_open - traced_bytes() < 1.2 * budget
    finally:
        tracemalloc.stop()


def test_tool_result_spans_can_be_switched_off(spans, configure, provider):
    configure(tool_result_spans=False)
    provider.queue(chat(tool_calls=[search_call()]), chat())
    Conversation(provider).ask().run_tools().ask()
    assert spans.tree() == ONE_TOOL.format(model=MODEL).replace("      tool_result search\n", "")


def test_a_growing_history_is_rendered_whole(spans, configure, provider):
    configure(snapshot_rate=1)
    provider.queue(chat(tool_calls=[search_call()]), chat(tool_calls=[search_call("call_2")]), chat())
    Conversation(provider, "I am a@example.com").ask().run_tools("b@example.com").ask().run_tools().ask()
    histories = [json.loads(span.attributes["gen_ai.input.messages"]) for span in spans.of_type("llm_call")]
    assert [message["role"] for message in histories[2]] == ["system", "user", "assistant", "tool", "assistant", "tool"]
    assert histories[:2] == [histories[2][:2], histories[2][:4]]
    assert "@example" not in repr(spans.all())
