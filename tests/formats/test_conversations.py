"""What holds for a conversation in every format."""

import json
from dataclasses import replace

import pytest

from spanloom.core.recorder import Sweep
from spanloom.processors.metrics.producer import Producer
from spanloom.processors.metrics.stage import SpanMetrics
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from spanloom.semconv.providers import ending
from support.apis import APIS, SCHEMA, SYSTEM, TOOLS
from support.provider import Reply, ToolCall, Usage

QUESTION = "What is it like in 北京?"
ANSWER = "It is sunny in 北京, and ten past nine."
every_api = pytest.mark.parametrize("api", APIS.values(), ids=APIS)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def content(span, name):
    return json.loads(span.attributes.get(name, "[]"))


@every_api
@both_ways
def test_a_call_has_its_facts_and_its_snapshot(spans, configure, api, stream):
    configure(snapshot_rate=1)
    api.call([QUESTION], ANSWER, usage=Usage(120, 30), stream=stream)

    (span,) = spans.all()
    got = span.attributes
    assert (span.name, got[A.PROVIDER], got[A.STATUS]) == (f"{api.operation} {api.model}", api.provider, "success")
    assert (got[A.INPUT_TOKENS], got[A.OUTPUT_TOKENS], got[A.TEMPERATURE], got[A.MAX_TOKENS]) == (120, 30, 0.5, 64)
    assert [ending(reason) for reason in got[A.FINISH_REASONS]] == ["stop"]
    assert (A.TIME_TO_FIRST_TOKEN in got, got.get(A.STREAM, False)) == (stream, stream)
    assert A.PROMPT_VERSION in got and A.COST_PARTIAL not in got
    assert (A.RESPONSE_ID in got) == (api.provider != "ollama")
    messages = content(span, A.INPUT_MESSAGES)
    system = content(span, A.SYSTEM_INSTRUCTIONS) or messages.pop(0)["parts"]
    assert system == [{"type": "text", "content": SYSTEM}]
    assert messages == [{"role": "user", "parts": [{"type": "text", "content": QUESTION}]}]
    said = {"role": "assistant", "parts": [{"type": "text", "content": ANSWER}], "finish_reason": "stop"}
    assert content(span, A.OUTPUT_MESSAGES) == [said]


def test_every_format_is_in_the_metrics(spans):
    producer = Producer(stage := SpanMetrics())
    for api in APIS.values():
        api.call([QUESTION], usage=Usage(120, 30), stream=True)
    for span in spans.all():
        stage(span)

    points = {it.name: it.data.data_points for scope in producer.produce() for it in scope.metrics}
    assert sum(point.sum for point in points["gen_ai.client.token.usage"]) == 150 * len(APIS)
    timed = {point.attributes[A.PROVIDER] for point in points["spanloom.llm.time_to_first_token"]}
    assert timed == {api.provider for api in APIS.values()}


def run_loop(api, stream=False, city="北京", reorder=list):
    calls = [ToolCall("weather", {"city": city}), ToolCall("clock", {"city": city})]
    api.call([QUESTION], tool_calls=calls, tools=TOOLS, stream=stream)
    yield
    results = reorder(zip(calls, (f"sunny in {city}", "9:10"), strict=True))
    api.call([QUESTION, calls, list(results)], ANSWER, tools=TOOLS, stream=stream)
    yield


@every_api
@both_ways
def test_a_hand_written_loop_is_one_task(spans, configure, api, stream):
    configure(snapshot_rate=1)
    list(run_loop(api, stream, reorder=lambda pairs: reversed(list(pairs))))

    call = f"{api.operation} {api.model}"
    assert sorted(spans.tree().splitlines()) == sorted(
        [
            "invoke_agent",
            "  step 1: weather, clock",
            f"    {call}",
            *(line for tool in TOOLS for line in (f"    execute_tool {tool}", f"      tool_result {tool}")),
            f"  {call}",
            "  answer",
        ]
    )
    (weather,) = spans.named("execute_tool weather")
    assert content(weather, A.TOOL_ARGUMENTS) == {"city": "北京"} and A.TOOL_VERSION in weather.attributes
    assert "sunny" in weather.attributes[A.TOOL_RESULT]
    first = min(spans.of_type("llm_call"), key=lambda span: span.start_ns)
    assert content(first, A.TOOL_DEFINITIONS) == [
        {"type": "function", "name": it, "parameters": SCHEMA} for it in TOOLS
    ]
    assert content(first, A.OUTPUT_MESSAGES)[0]["finish_reason"] == "tool_call"


@every_api
def test_two_loops_that_differ_only_in_a_tool_s_arguments_stay_apart(spans, configure, api):
    configure(snapshot_rate=1)
    list(zip(run_loop(api, city="Oslo"), run_loop(api, city="Lima"), strict=True))

    tools = spans.named("execute_tool weather")
    assert len({span.trace_id for span in tools}) == len(spans.named("invoke_agent")) == 2
    assert all(content(span, A.TOOL_ARGUMENTS)["city"] in span.attributes[A.TOOL_RESULT] for span in tools)


@pytest.mark.parametrize("name", ["gemini", "ollama", "cohere-v1"])
def test_without_an_id_a_tool_s_name_is_no_evidence(spans, name):
    api, elsewhere = APIS[name], ToolCall("weather", {"city": "Lima"})
    api.call([QUESTION], tool_calls=[ToolCall("weather", {"city": "Oslo"})], tools=TOOLS)
    api.call([QUESTION, [elsewhere], [(elsewhere, "dry")]], ANSWER, tools=TOOLS)
    runtime.sweep(Sweep.EXIT)

    assert len({span.trace_id for span in spans.of_type("llm_call")}) == 2


@pytest.mark.parametrize("has_id", ["reply", "history"])
def test_a_client_may_invent_or_drop_a_tool_call_s_id(spans, has_id):
    api, call = APIS["gemini"], ToolCall("weather", {"city": "Oslo"})
    reply, second = api.whole(tool_calls=[call]), api.request([QUESTION, [call], [(call, "dry")]], TOOLS)
    for turn in second["contents"][1:] if has_id == "history" else [reply["candidates"][0]["content"]]:
        next(iter(turn["parts"][0].values()))["id"] = "an_id_of_some_length"
    api.send(api.request([QUESTION], TOOLS), reply)
    api.send(second, api.whole(ANSWER))

    assert len({span.trace_id for span in spans.all()}) == 1
    assert [span.attributes[A.STATUS] for span in spans.of_type("tool_call")] == ["success"]


@every_api
def test_no_content_leaves_by_default(spans, api):
    list(run_loop(api))
    list(run_loop(api, stream=True))

    assert len(spans.of_type("llm_call")) == 4
    assert "北京" not in repr([(span.name, span.attributes, span.events) for span in spans.all()])


@every_api
def test_a_stream_that_breaks_off_has_failed_and_keeps_what_came(spans, configure, api):
    configure(snapshot_rate=1)
    reply = api.streamed(ANSWER)
    api.send(api.request([QUESTION], stream=True), replace(reply, body=reply.body[:6]), stream=True)

    (span,) = spans.all()
    assert (span.attributes[A.STATUS], span.attributes[A.ERROR_TYPE]) == ("failed", "incomplete_stream")
    assert A.COST not in span.attributes
    assert content(span, A.OUTPUT_MESSAGES)[0]["parts"][0]["content"].startswith("It is")


@every_api
@pytest.mark.parametrize("size", [1, 10**6])
def test_a_long_stream_reads_the_same_however_it_is_cut(spans, configure, api, size):
    configure(snapshot_rate=1)
    text = " ".join(f'"{n}"\\ 词' for n in range(8 if size == 1 else 60))
    reply = api.streamed(text, tool_calls=[ToolCall("weather", {"city": text})])
    data = b"".join(piece if isinstance(piece, bytes) else piece.encode() for piece in reply.body)
    pieces = [data[at : at + size] for at in range(0, len(data), size)]
    api.send(api.request([QUESTION], TOOLS, True), replace(reply, body=pieces), stream=True)
    runtime.sweep(Sweep.EXIT)

    *_, said, call = content(spans.of_type("llm_call")[0], A.OUTPUT_MESSAGES)[0]["parts"]
    assert (said["content"], call["name"], call["arguments"]) == (text, "weather", {"city": text})


@every_api
def test_a_gateway_s_own_json_is_no_reply(spans, api):
    api.send(api.request([QUESTION]), Reply({"detail": "maintenance"}))

    assert [span.attributes[A.ERROR_TYPE] for span in spans.all()] == ["invalid_response"]
