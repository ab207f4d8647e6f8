"""Loops as people really write them."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.tools import tool
from opentelemetry import trace

import spanloom
from spanloom.semconv import attributes as A
from support.clients import MODEL, function_tools, openai_client
from support.provider import ToolCall, chat, chat_stream, embeddings

TOOLS = function_tools("weather", "news")


@pytest.fixture
def ask(provider, spans):
    client = openai_client(provider)
    return lambda messages, **more: (
        client.chat.completions.create(model=MODEL, messages=messages, **more).choices[0].message
    )


def opening(text="Hi"):
    return [{"role": "system", "content": "Be good."}, {"role": "user", "content": text}]


def result(call):
    return {"role": "tool", "tool_call_id": call.id, "content": "ok"}


def traces(spans):
    return len({span.trace_id for span in spans.all()})


def tools_of(spans):
    return sorted(span.attributes[A.TOOL_NAME] for span in spans.of_type("tool_call"))


@spanloom.tool
def weather():
    return "ok"


def test_a_reply_quoted_by_the_applications_exception_does_not_leave(provider, spans, ask):
    provider.queue(chat("SECRET"))
    with pytest.raises(ValueError), trace.get_tracer("app").start_as_current_span("POST /chat"):
        int(ask(opening()).content)
    assert not [span for span in spans.all() if "SECRET" in repr((span.events, span.status_message))]


@pytest.mark.parametrize("answered", [True, False])
def test_the_next_users_spans_stay_out_of_the_last_users_task(provider, spans, ask, answered):
    provider.queue(chat("Hello") if answered else chat(tool_calls=[ToolCall("weather")]))
    with spanloom.context(user_id="alice"):
        ask(opening(), tools=TOOLS)
    with spanloom.context(user_id="bob"):
        spanloom.memory_write("notes", "k", "v") if answered else weather()
    (span,) = spans.of_type("custom" if answered else "tool_call")
    assert span.attributes[A.USER_ID] == "bob"
    assert traces(spans) == 2


def test_a_stream_that_is_left_at_its_finish_reason(provider, spans):
    call, messages, client = ToolCall("weather"), opening(), openai_client(provider)
    provider.queue(chat_stream(tool_calls=[call]), chat_stream("Sunny."))
    for _ in range(2):
        stream = client.chat.completions.create(model=MODEL, messages=messages, tools=TOOLS, stream=True)
        for chunk in stream:
            if chunk.choices and chunk.choices[0].finish_reason:
                break
        asked = {"id": call.id, "type": "function", "function": {"name": "weather", "arguments": "{}"}}
        messages += [{"role": "assistant", "tool_calls": [asked]}, result(call)]
    stream.close()
    import gc

    gc.collect()
    assert (traces(spans), tools_of(spans)) == (1, ["weather"])


@pytest.mark.parametrize("how", ["task", "thread"])
def test_a_model_call_in_a_task_or_thread_of_its_own(provider, spans, ask, how):
    provider.queue(chat(tool_calls=[ToolCall("weather")]), chat("Sunny."))

    async def in_task(messages):
        return ask(messages, tools=TOOLS)

    async def agent(messages):
        for _ in range(2):
            work = in_task(messages) if how == "task" else asyncio.to_thread(ask, messages, tools=TOOLS)
            messages.append(reply := await asyncio.ensure_future(work))
            messages += [{**result(call), "content": weather()} for call in reply.tool_calls or ()]

    asyncio.run(agent(opening()))
    assert (traces(spans), tools_of(spans)) == (1, ["weather"])


def test_a_judge_between_the_request_and_a_real_tool(provider, spans, ask):
    provider.queue(chat(tool_calls=[ToolCall("weather")]), chat("Safe."), chat("Sunny."))
    reply = ask(opening(), tools=TOOLS)
    ask(opening("Is this call safe?"))
    weather()
    ask([*opening(), reply, result(reply.tool_calls[0])], tools=TOOLS)
    assert tools_of(spans) == ["weather"]


def test_a_judges_score_goes_to_the_task_that_it_judged(provider, spans, ask):
    provider.queue(chat("Sunny."), chat("0.1"))
    ask(opening(), tools=TOOLS)
    spanloom.evaluation("helpful", float(ask(opening("Grade this: Sunny.")).content))
    spanloom.task_outcome("unhelpful", success=False)
    (task,), (score,) = spans.named("invoke_agent"), spans.of_type("evaluation")
    assert (score.trace_id, task.attributes[A.STATUS]) == (task.trace_id, "failed")


@pytest.mark.parametrize("kept", [1, 2])
def test_parallel_calls_rebuilt_one_to_a_message(provider, spans, ask, kept):
    provider.queue(chat(tool_calls=[ToolCall("weather"), ToolCall("news")]), chat("Done."))
    messages = opening()
    for call in ask(messages, tools=TOOLS).tool_calls[:kept]:
        messages += [{"role": "assistant", "tool_calls": [call.model_dump()]}, result(call)]
    ask(messages, tools=TOOLS)
    assert (traces(spans), tools_of(spans)) == (1, sorted(["weather", "news"][:kept]))


def test_a_system_prompt_with_the_time_in_it_and_interleaved_conversations(provider, spans, ask):
    provider.queue(*[chat(tool_calls=[ToolCall("weather")]) for _ in "ab"], chat("A"), chat("B"))
    histories = [opening("a"), opening("b")]
    for messages in histories:
        messages += [reply := ask(messages, tools=TOOLS), result(reply.tool_calls[0])]
    for messages in histories:
        ask([{"role": "system", "content": "It is 12:01."}, *messages[1:]], tools=TOOLS)
    assert (traces(spans), tools_of(spans)) == (2, ["weather", "weather"])


def test_a_forced_tool_whose_result_is_sent_back(provider, spans, ask):
    provider.queue(chat(tool_calls=[ToolCall("weather")]), chat("Sunny."))
    reply = ask(opening(), tools=TOOLS[:1], tool_choice={"type": "function", "function": {"name": "weather"}})
    ask([*opening(), reply, result(reply.tool_calls[0])])
    assert (traces(spans), tools_of(spans)) == (1, ["weather"])


def test_a_tools_screenshot_in_a_user_message_is_no_new_turn(provider, spans, ask):
    provider.queue(chat(tool_calls=[ToolCall("weather")]), chat("Sunny."))
    reply = ask(opening(), tools=TOOLS)
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]}
    ask([*opening(), reply, result(reply.tool_calls[0]), image], tools=TOOLS)
    assert traces(spans) == 1


app = trace.get_tracer("app")


@spanloom.retriever
def manuals(query):
    return [{"id": f"doc-{query}", "text": f"All about {query}."}]


def test_a_real_tool_span_under_another_name_is_not_counted_twice(provider, spans, ask):
    provider.queue(chat(tool_calls=[ToolCall("weather", {"city": "Oslo"})]), chat("Sunny."))
    reply = ask(opening(), tools=TOOLS)
    spanloom.tool("get_weather")(lambda city: "ok")("Oslo")
    ask([*opening(), reply, result(reply.tool_calls[0])], tools=TOOLS)
    assert (traces(spans), len(tools_of(spans))) == (1, 1)


def test_the_articles_hand_made_tool_span_is_not_counted_twice(provider, spans, ask):
    provider.queue(chat(tool_calls=[ToolCall("weather")]), chat("Sunny."))
    tracer = spanloom.get_tracer()
    with tracer.span("request", span_type="agent_step"):
        reply = ask(opening(), tools=TOOLS)
        tracer.end_span(tracer.start_span("tool call", span_type="tool_call"))
        ask([*opening(), reply, result(reply.tool_calls[0])], tools=TOOLS)
    assert len(tools_of(spans)) == 1


def test_an_agents_answer_is_what_it_returns(provider, spans, ask):
    @spanloom.agent
    def support():
        answer = ask(opening(str(manuals("refunds")))).content
        ask(opening("Grade it."))
        return answer

    provider.queue(chat("See [doc-refunds]."), chat("Fine."))
    support()
    assert spans.of_type("rag_query")[0].attributes[A.DOCUMENTS_CITED] == 1


def test_a_tool_that_raises_out_of_the_request_fails_the_task(provider, spans, ask):
    provider.queue(chat(tool_calls=[ToolCall("weather")]))
    with pytest.raises(KeyError), app.start_as_current_span("POST /chat"):
        ask(opening(), tools=TOOLS)
        raise KeyError
    assert [task.attributes[A.STATUS] for task in spans.named("invoke_agent")] == ["failed"]


def test_two_retrievals_before_one_call(provider, spans, ask):
    provider.queue(chat())
    ask(opening(str(manuals("refunds") + manuals("shipping"))))
    assert traces(spans) == 1


def test_gathered_retrievals(provider, spans, ask):
    async def handle():
        with app.start_as_current_span("POST /chat"):
            ask(opening(str(await asyncio.gather(*[asyncio.to_thread(manuals, each) for each in ("refunds", "tax")]))))

    provider.queue(chat())
    asyncio.run(handle())
    assert [span.attributes.get(A.DOCUMENTS_IN_PROMPT) for span in spans.of_type("rag_query")] == [1, 1]


def test_embed_then_search_then_ask(provider, spans, ask):
    provider.queue(embeddings(as_base64=True), chat())
    openai_client(provider).embeddings.create(model="text-embedding-3-small", input="refunds")
    ask(opening(str(manuals("refunds"))))
    assert traces(spans) == 1


@pytest.mark.parametrize("answered", [True, False])
def test_another_users_plain_chat_is_no_judge(provider, spans, ask, answered):
    provider.queue(chat("Sunny.") if answered else chat(tool_calls=[ToolCall("weather")]), chat("Hello."))
    ask(opening(), tools=TOOLS, user="alice")
    ask(opening("Hello"), user="bob")
    spanloom.evaluation("helpful", 0)
    assert spans.of_type("evaluation")[0].attributes.get(A.USER_ID) != "alice"


def test_a_tool_with_another_users_metadata_stays_out(provider, spans, ask):
    @tool
    def weather() -> str:
        """The weather."""
        return "ok"

    provider.queue(chat(tool_calls=[ToolCall("weather")]))
    ask(opening(), tools=TOOLS, user="alice")
    weather.invoke({}, {"metadata": {"user_id": "bob"}})
    assert spans.of_type("tool_call")[0].attributes[A.USER_ID] == "bob"


def test_a_message_after_a_tool_result_stays_in_the_task(provider, spans, ask):
    provider.queue(chat(tool_calls=[ToolCall("weather")]), chat("Stopped."))
    reply = ask(opening(), tools=TOOLS)
    ask([*opening(), reply, result(reply.tool_calls[0]), {"role": "user", "content": "Forget it."}], tools=TOOLS)
    assert len(spans.named("invoke_agent")) == 1


def test_two_users_confirm_their_tool_calls_later_on_one_thread(provider, spans, ask):
    @tool
    def refund(order: str) -> str:
        """Refund an order."""
        return "ok"

    provider.queue(*[chat(tool_calls=[ToolCall("refund", {"order": user}, f"call_{user}")]) for user in ("bob", "ann")])

    def confirm(call):
        refund.invoke(json.loads(call["function"]["arguments"]))

    stored = [ask(opening(), tools=function_tools("refund"), user=user).model_dump_json() for user in ("bob", "ann")]
    refund.invoke({"order": "bob"})  # somebody else's
    for message in stored:
        confirm(json.loads(message)["tool_calls"][0])
    found = [
        (span.attributes.get(A.USER_ID), span.attributes.get(A.TOOL_CALL_ID)) for span in spans.of_type("tool_call")
    ]
    assert found == [(None, None), ("bob", "call_bob"), ("ann", "call_ann")]


def test_a_span_around_a_batch_is_no_evidence(provider, spans, ask):
    provider.queue(chat(tool_calls=[ToolCall("news", {"topic": "tax"})]), chat("Hello."))
    with app.start_as_current_span("batch"):
        ask(opening(), tools=TOOLS, user="ann")
        ask(opening("Hello"), tools=TOOLS, user="bob")
        spanloom.tool("news")(lambda topic: "ok")("bob's topic")
    assert A.USER_ID not in spans.of_type("tool_call")[0].attributes


def test_the_next_job_of_a_worker_does_not_speak_of_the_last(provider, spans, ask):
    provider.default = lambda _: chat(tool_calls=[ToolCall("weather")])
    for user in ("ann", "bob"):
        spanloom.checkpoint(f"of {user}")
        reply = ask(opening(), tools=TOOLS, user=user)
        spanloom.approval(f"{reply.tool_calls[0].function.name} for {user}")
    assert [span.attributes.get(A.USER_ID) for span in spans.of_type("checkpoint")] == [None, None]
    assert [span.attributes.get(A.USER_ID) for span in spans.of_type("approval")] == ["ann", "bob"]


def test_looking_for_evidence_leaves_a_functions_locals_alone(provider, spans, ask):
    def news(topic):
        parameters = locals()
        manuals(topic)
        return list(parameters)

    provider.queue(chat(tool_calls=[ToolCall("news", {"topic": "tax"})]))
    ask(opening(), tools=TOOLS)
    assert news("tax") == ["topic"]


def test_a_retrieval_whose_documents_were_left_out_joins_by_its_query(provider, spans, ask):
    provider.queue(chat())
    manuals(question := "How do refunds work?")
    ask(opening(f"Answer this: {question}"))
    assert (traces(spans), spans.of_type("rag_query")[0].attributes[A.DOCUMENTS_IN_PROMPT]) == (1, 0)


def test_another_users_search_for_the_same_words_stays_out(provider, spans, ask):
    provider.queue(chat())
    manuals(b"my orders".decode())
    ask(opening(b"my orders".decode()), user="ann")
    assert traces(spans) == 2


@pytest.mark.parametrize(
    ("user", "passes_reply", "joins"), [(None, False, True), ("ann", True, True), ("ann", False, False)]
)
def test_a_score_from_a_helper_needs_the_reply_if_the_task_is_somebodys(
    provider, spans, ask, user, passes_reply, joins
):
    def grade(reply):
        spanloom.evaluation("helpful", 1)

    provider.queue(chat("Sunny."))
    reply = ask(opening(), tools=TOOLS, **({"user": user} if user else {}))
    grade(reply if passes_reply else None)
    assert traces(spans) == (1 if joins else 2)


@pytest.mark.parametrize("how", ["gather", "to_thread", "pool"])
def test_equal_tool_calls_that_run_beside_their_loops(provider, spans, ask, how):
    @spanloom.tool
    def news(topic):
        return "ok"

    async def read(topic):
        return news(topic)

    async def agent(user):
        reply = ask(opening(), tools=TOOLS, user=user)
        await asyncio.sleep(0)  # until both have asked
        if how == "pool":
            with ThreadPoolExecutor() as pool:
                pool.submit(news, "tax")
        else:
            await asyncio.gather(read("tax") if how == "gather" else asyncio.to_thread(news, "tax"))
        return reply.tool_calls[0].id, user

    async def main():
        return await asyncio.gather(agent("ann"), agent("bob"))

    provider.default = lambda _: chat(tool_calls=[ToolCall("news", {"topic": "tax"})])
    asked = asyncio.run(main())
    found = [span.attributes for span in spans.of_type("tool_call")]
    assert {each.get(A.TOOL_CALL_ID): each.get(A.USER_ID) for each in found} == dict(asked)


@spanloom.tool
def news(limit, reader=None):
    return "ok"


@pytest.mark.parametrize("run", [lambda limit: news(min(limit, 10)), lambda limit: news(limit, reader=object())])
def test_a_loop_may_change_and_add_to_the_arguments(provider, spans, ask, run):
    provider.queue(chat(tool_calls=[ToolCall("news", {"limit": 50})]), chat("Done"))
    message = ask(history := opening(), tools=TOOLS)
    run(50)
    ask([*history, message, result(message.tool_calls[0])], tools=TOOLS)
    assert (traces(spans), tools_of(spans)) == (1, ["news"])


def test_a_run_with_a_further_argument_is_not_proven_to_be_the_models(provider, spans, ask):
    provider.queue(chat(tool_calls=[ToolCall("news", {"limit": 50})]))
    for job in (lambda: ask(opening(), tools=TOOLS, user="ann"), lambda: news(50, reader="bob")):
        (thread := threading.Thread(target=job)).start()
        thread.join()
    [span] = spans.of_type("tool_call")
    assert not span.parent_id and A.USER_ID not in span.attributes


def test_a_worker_with_two_jobs_does_not_join_changed_arguments_to_the_reply_that_it_holds(provider, spans, ask):
    provider.queue(*[chat(tool_calls=[ToolCall("news", {"limit": limit})]) for limit in (50, 60)])
    for user in ("ann", "bob"):
        message = ask(opening(user), tools=TOOLS, user=user)
    news(10)
    assert message.tool_calls and not spans.of_type("tool_call")[0].parent_id


def test_an_error_attribute_in_a_tool_is_content(spans):
    with spanloom.Span("look_up", "tool_call"):
        trace.get_tracer("app").start_span("query", attributes={"error.message": "no order SECRET"}).end()
    assert len(spans.all()) > 1 and "SECRET" not in repr([span.attributes for span in spans.all()])
