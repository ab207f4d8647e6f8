"""How a conversation ends in each format, what it is billed, and what becomes of its media."""

import json
from dataclasses import replace

import pytest

from spanloom.instrumentation.models import ModelCall
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation
from support import provider, replies
from support.apis import APIS, BEDROCK, MISTRAL, OPENAI, PNG
from support.provider import Reply, Usage
from support.wire import send

HI = [{"role": "user", "content": "Hi"}]
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def only(spans):
    (span,) = spans.of_type("llm_call")
    return span.attributes


def events(spans):
    return [span.name.partition(" ")[2] for span in spans.of_type("security_event")]


# Input, output, cache read, cache write and reasoning, for a reply that states 1000, 100, 600, 50 and 40.
BILLED = {
    "gemini": (1000, 140, 600, None, 40),
    "interactions": (1000, 140, 600, None, 40),
    "converse": (1650, 100, 600, 50, None),
    "claude-on-bedrock": (1650, 100, 600, 50, None),
    "nova-on-bedrock": (1650, 100, 600, 50, None),
    "claude-on-vertex": (1650, 100, 600, 50, None),
    "cohere": (1000, 100, None, None, None),
    "cohere-v1": (1000, 100, None, None, None),
    "dashscope": (1000, 100, 600, None, None),
    "ollama": (1000, 100, None, None, None),
}


@both_ways
@pytest.mark.parametrize("name", BILLED)
def test_tokens_are_those_billed(spans, name, stream):
    APIS[name].call(["Hi"], usage=Usage(1000, 100, 600, 50, 40), stream=stream)

    assert tuple(map(only(spans).get, A.COUNTS[:5])) == BILLED[name]


@pytest.mark.parametrize(
    ("name", "usd"),
    [
        ("gemini", 0.3 + 2.5),
        ("vertex", 0.3 + 2.5),
        ("interactions", 0.3 + 2.5),
        ("converse", 0.06 + 0.24),
        ("claude-on-bedrock", 3.3 + 16.5),
        ("claude-on-vertex", 3 + 15),
        ("cohere", 0.15 + 0.6),
        ("dashscope", None),
        ("ollama", None),
    ],
)
def test_a_thousand_tokens_each_way_cost_the_list_price(spans, name, usd):
    APIS[name].call(["Hi"], usage=Usage(1000, 1000))

    assert only(spans).get(A.COST) == (usd and pytest.approx(usd / 1000))


@both_ways
@pytest.mark.parametrize(
    ("name", "ending", "status", "event"),
    [
        ("gemini", {"finish_reason": "SAFETY"}, "blocked", "content_filter"),
        ("gemini", {"finish_reason": "MAX_TOKENS"}, "success", None),
        ("gemini", {"finish_reason": "MALFORMED_FUNCTION_CALL"}, "failed", None),
        ("converse", {"stop_reason": "guardrail_intervened"}, "blocked", "content_filter"),
        ("converse", {"stop_reason": "malformed_tool_use"}, "failed", None),
        ("claude-on-bedrock", {"stop_reason": "refusal"}, "blocked", "refusal"),
        ("cohere", {"finish_reason": "ERROR"}, "failed", None),
        ("cohere-v1", {"finish_reason": "ERROR_TOXIC"}, "blocked", "content_filter"),
        ("dashscope", {"finish_reason": "length"}, "success", None),
        ("ollama", {"done_reason": "length"}, "success", None),
    ],
)
def test_a_finish_reason_gives_the_status(spans, name, ending, status, event, stream):
    APIS[name].call(["Hi"], **ending, stream=stream)

    got = only(spans)
    assert (got[A.STATUS], got[A.FINISH_REASONS], got[A.INPUT_TOKENS]) == (status, tuple(ending.values()), 12)
    assert events(spans) == [event] * bool(event)


@both_ways
@pytest.mark.parametrize(
    ("reason", "code"), [("PROHIBITED_CONTENT", "prohibited_content"), ("OTHER", "prompt_blocked")]
)
def test_a_prompt_that_gemini_blocks(spans, reason, code, stream):
    api, body = APIS["gemini"], {"promptFeedback": {"blockReason": reason}, "usageMetadata": {"promptTokenCount": 9}}
    api.send(api.request(["Hi"]), provider.sse([body]) if stream else body, stream)

    got = only(spans)
    assert (got[A.STATUS], got[A.ERROR_CODE], got[A.INPUT_TOKENS], got[A.OUTPUT_TOKENS]) == ("blocked", code, 9, 0)
    assert events(spans) == ["content_filter"]


@both_ways
@pytest.mark.parametrize(("action", "status"), [(None, "blocked"), ("BLOCKED", "blocked"), ("ANONYMIZED", "success")])
def test_a_guardrail_that_only_masks_a_value_has_blocked_nothing(spans, action, status, stream):
    first = {"generation": "Call", "amazon-bedrock-guardrailAction": "INTERVENED"}
    body = {**first, "generation": " {PHONE}", "stop_reason": "stop"}
    body |= {"amazon-bedrock-trace": {"guardrail": {"outputs": [{"action": action}]}}} if action else {}
    url = f"{BEDROCK}/model/meta.llama3-8b-instruct-v1:0/invoke{'-with-response-stream' * stream}"
    send(url, {"prompt": "Hi"}, replies.invoke_stream([first, body]) if stream else replies.invoke(body))

    assert only(spans)[A.STATUS] == status


SAID = "The secret plan was refused."
UNAVAILABLE = {"error": {"code": 503, "message": SAID, "status": "UNAVAILABLE"}}
THROTTLED = {"x-amzn-errortype": "ThrottlingException:http://internal.amazon.com/"}


@pytest.mark.parametrize("captured", [0, 1])
@pytest.mark.parametrize(
    ("name", "reply", "code"),
    [
        ("gemini", Reply(UNAVAILABLE, 503), "UNAVAILABLE"),
        ("vertex", Reply(json.dumps([UNAVAILABLE]), 503), "UNAVAILABLE"),
        ("converse", Reply({"message": SAID}, 429, headers=THROTTLED), "ThrottlingException"),
        ("claude-on-bedrock", Reply({"message": SAID}, 429, headers=THROTTLED), "ThrottlingException"),
        ("ollama", Reply({"error": SAID}, 404), None),
        ("cohere", Reply({"id": "1", "message": SAID}, 422), None),
        ("dashscope", Reply({"code": "DataInspectionFailed", "message": SAID}, 400), "DataInspectionFailed"),
    ],
)
def test_an_error_has_its_code_and_its_text_is_content(spans, configure, name, reply, code, captured):
    configure(snapshot_rate=captured)
    APIS[name].send(APIS[name].request(["Hi"]), reply)

    got = only(spans)
    assert (got[A.STATUS], got[A.HTTP_STATUS], got.get(A.ERROR_CODE)) == ("failed", reply.status, code)
    assert (SAID in repr(spans.all())) == bool(captured)
    assert events(spans) == ["content_filter"] * (name == "dashscope")


def _event(data):
    return f"data: {json.dumps(data)}\n\n"


_EXCEPTION = replies.aws_frame("throttlingException", {"message": SAID}, "exception")
BREAKS = {
    "gemini": (_event(UNAVAILABLE), "UNAVAILABLE"),
    "interactions": (_event({"event_type": "error", "error": {"code": "timeout", "message": SAID}}), "timeout"),
    "converse": (_EXCEPTION, "throttlingException"),
    "claude-on-bedrock": (_EXCEPTION, "throttlingException"),
    "nova-on-bedrock": (_EXCEPTION, "throttlingException"),
    "chat-on-bedrock": (_EXCEPTION, "throttlingException"),
    "ollama": (json.dumps({"error": SAID}) + "\n", "provider_error"),
    "cohere": (_event({"type": "message-end", "delta": {"finish_reason": "ERROR", "error": SAID}}), "provider_error"),
    "dashscope": (_event({"code": "Throttling", "message": SAID}), "Throttling"),
    "dashscope-cumulative": (_event({"code": "Throttling", "message": SAID}), "Throttling"),
    "openai": (_event({"choices": [], "x_groq": {"error": SAID}}), "provider_error"),
}


@pytest.mark.parametrize("name", BREAKS)
def test_an_error_within_a_stream(spans, configure, name):
    configure(snapshot_rate=1)
    api, (event, error_type) = APIS[name], BREAKS[name]
    reply = api.streamed("One two three four five six seven")
    api.send(api.request(["Hi"], stream=True), replace(reply, body=[*reply.body[:5], event]), stream=True)

    got = only(spans)
    assert (got[A.STATUS], got[A.ERROR_TYPE]) == ("failed", error_type)
    assert SAID in repr(spans.all()) and "One two" in got[A.OUTPUT_MESSAGES]


DATA_URL = f"data:image/png;base64,{PNG}"
_BLOCK = {"image": {"format": "png", "source": {"bytes": PNG}}}
_SOURCE = {"type": "base64", "media_type": "image/png", "data": PNG}
PICTURES = {
    "gemini": {"contents": [{"parts": [{"inline_data": {"mime_type": "image/png", "data": PNG}}]}]},
    "interactions": {"input": [{"type": "image", "mime_type": "image/png", "data": PNG}]},
    "converse": {"messages": [{"role": "user", "content": [_BLOCK]}]},
    "nova-on-bedrock": {"messages": [{"role": "user", "content": [{"toolResult": {"content": [_BLOCK]}}]}]},
    "claude-on-bedrock": {"messages": [{"role": "user", "content": [{"type": "image", "source": _SOURCE}]}]},
    "ollama": {"messages": [{"role": "user", "images": [PNG]}]},
    "cohere": {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": DATA_URL}}]}]},
    "dashscope": {"input": {"messages": [{"role": "user", "content": [{"image": DATA_URL}]}]}},
    "openai": {"messages": [{"role": "user", "content": [{"type": "document_url", "document_url": DATA_URL}]}]},
}


@pytest.mark.parametrize("name", PICTURES)
def test_media_is_its_type_and_size(spans, configure, name):
    configure(snapshot_rate=1)
    api = APIS[name]
    api.send({**api.request(["Hi"]), **PICTURES[name]}, api.whole())

    said = only(spans)[A.INPUT_MESSAGES]
    assert '"size":6' in said and ("image/png" in said) == (name != "ollama")
    assert PNG not in repr(spans.all())


@pytest.mark.parametrize(
    ("name", "key"), [("gemini", "labels"), ("interactions", "labels"), ("converse", "requestMetadata")]
)
def test_ids_come_from_a_request_s_metadata(spans, name, key):
    api = APIS[name]
    api.send({**api.request(["Hi"]), key: {"session_id": "s-1"}}, api.whole())

    assert only(spans)[A.SESSION_ID] == "s-1"


@pytest.mark.parametrize("name", APIS)
def test_a_secret_in_a_prompt_is_a_security_event(spans, configure, name):
    configure(snapshot_rate=1)
    APIS[name].call(["My key is sk-proj-" + "a1B2c3D4" * 6])

    assert events(spans) == ["secret"] and "a1B2c3D4" not in repr(spans.all())


def test_mistral_s_own_names(spans):
    reply = provider.chat(model="mistral-small-latest")
    reply["usage"] = {"prompt_tokens": 64, "completion_tokens": 6, "num_cached_tokens": 32, "service_tier": "priority"}
    send(f"{MISTRAL}/agents/completions", {"agent_id": "ag_1", "messages": HI, "random_seed": 7}, reply)

    got = only(spans)
    assert (got[A.CACHE_READ_TOKENS], got[A.SERVICE_TIER], got[A.SEED]) == (32, "priority", 7)


def test_streamed_arguments_of_a_gemini_call(spans, configure):
    configure(snapshot_rate=1)
    pieces = [("$.city", "stringValue", "Os"), ("$.city", "stringValue", "lo"), ("$.days[0].n", "numberValue", 2)]
    calls = [{"name": "weather", "willContinue": True}]
    calls += [{"partialArgs": [{"jsonPath": path, kind: value}]} for path, kind, value in pieces]
    chunks = [{"candidates": [{"content": {"parts": [{"functionCall": call}]}}]} for call in calls]
    APIS["gemini"].send(APIS["gemini"].request(["Hi"]), provider.sse([*chunks, replies.gemini("")]), stream=True)

    (call,) = json.loads(only(spans)[A.OUTPUT_MESSAGES])[0]["parts"]
    assert call["arguments"] == {"city": "Oslo", "days": [{"n": 2}]}


@pytest.mark.parametrize(("base", "named"), [("http://gateway.test/v1", "mistral_ai"), (OPENAI, "openai")])
def test_at_a_gateway_a_framework_knows_the_provider_better(spans, base, named):
    model = ModelCall(Operation(type="llm_call", name="chat", operation="chat", provider="mistral_ai"), None)
    with model.call.current():
        send(f"{base}/chat/completions", {"model": "small", "messages": HI}, provider.chat())
    model.finish()

    assert (only(spans)[A.PROVIDER], only(spans)[A.INPUT_TOKENS]) == (named, 12)
