"""A real model answers through llama.cpp's server. The spans must agree with the server's own counters."""

import json
import re
from urllib.request import urlopen

import anthropic
import openai
import pytest

from spanloom.semconv import attributes as A
from support.launch import launch
from support.receiver import Receiver

QUESTION = "What is the capital of France?"
CHAT = {"model": "smollm2", "messages": [{"role": "user", "content": QUESTION}], "max_tokens": 24}
CACHED = "gen_ai.usage.cache_read.input_tokens"


def counters(server):
    """Prompt tokens that the server has evaluated, which leaves out cached ones, and tokens that it has generated."""
    with urlopen(server + "/metrics") as reply:
        found = dict(re.findall(r"^llamacpp:(\w+) (\S+)", reply.read().decode(), re.M))
    return int(found["prompt_tokens_total"]), int(found["tokens_predicted_total"])


def client(server):
    return openai.OpenAI(base_url=server + "/v1", api_key="none")


def chat(server):
    reply = client(server).chat.completions.create(**CHAT, temperature=0)
    return reply.choices[0].message.content, reply.usage.prompt_tokens


def chat_stream(server):
    usage = {"include_usage": True}
    chunks = list(client(server).chat.completions.create(**CHAT, temperature=0, stream=True, stream_options=usage))
    return "".join(each.delta.content or "" for chunk in chunks for each in chunk.choices), chunks[
        -1
    ].usage.prompt_tokens


def completion(server):
    prompt = "The capital of France is"
    reply = client(server).completions.create(model="smollm2", prompt=prompt, max_tokens=8, temperature=0)
    return reply.choices[0].text, reply.usage.prompt_tokens


def responses(server):
    reply = client(server).responses.create(model="smollm2", input=QUESTION, max_output_tokens=24, temperature=0)
    return reply.output_text, reply.usage.input_tokens


def responses_stream(server):
    request = {"model": "smollm2", "input": QUESTION, "max_output_tokens": 24, "temperature": 0}
    *_, last = client(server).responses.create(**request, stream=True)
    return last.response.output_text, last.response.usage.input_tokens


def messages(server, streamed=False):
    api = anthropic.Anthropic(base_url=server, api_key="none").messages
    if streamed:
        with api.stream(**CHAT, extra_body={"temperature": 0}) as stream:
            reply = stream.get_final_message()
    else:
        reply = api.create(**CHAT, extra_body={"temperature": 0})
    return reply.content[0].text, reply.usage.input_tokens + (reply.usage.cache_read_input_tokens or 0)


def messages_stream(server):
    return messages(server, streamed=True)


@pytest.mark.parametrize("ask", [chat, chat_stream, completion, responses, responses_stream, messages, messages_stream])
def test_tokens_and_text_are_the_server_s(server, spans, configure, ask):
    configure(snapshot_rate=1)
    before = counters(server)
    text, prompt_tokens = ask(server)
    evaluated, generated = (now - then for now, then in zip(counters(server), before, strict=True))
    (span,) = spans.all()
    got = span.attributes
    assert "Paris" in text
    assert json.loads(got[A.OUTPUT_MESSAGES])[0]["parts"] == [{"type": "text", "content": text}]
    assert got[A.INPUT_TOKENS] == prompt_tokens == evaluated + got.get(CACHED, 0)
    assert got[A.OUTPUT_TOKENS] == generated > 0
    assert got["spanloom.status"] == "success" and A.COST not in got


def test_a_stream_without_usage_is_marked_unless_usage_is_asked_for(server, spans, configure):
    for wanted in (False, True):
        configure(stream_usage=wanted)
        before = counters(server)
        list(client(server).chat.completions.create(**CHAT, temperature=0, stream=True))
    unasked, asked = (span.attributes for span in spans.all())
    assert unasked["spanloom.usage.missing"] and A.OUTPUT_TOKENS not in unasked
    assert asked[A.OUTPUT_TOKENS] == counters(server)[1] - before[1]


def test_a_prompt_that_does_not_fit(server, spans):
    with pytest.raises(openai.BadRequestError):
        client(server).chat.completions.create(model="smollm2", messages=[{"role": "user", "content": "zebra " * 900}])
    (span,) = spans.all()
    assert span.attributes["spanloom.error.code"] == "exceed_context_size_error"
    assert "zebra" not in repr(span)


def test_under_the_launcher_spans_and_metrics_count_alike(server, tmp_path):
    source = f"""
        import openai
        client = openai.OpenAI(base_url="{server}/v1", api_key="none")
        client.chat.completions.create(**{CHAT})
        list(client.chat.completions.create(**{CHAT}, stream=True, stream_options={{"include_usage": True}}))
    """
    before = counters(server)
    with Receiver() as receiver:
        assert launch(tmp_path, source, env=receiver.env).stderr == ""
    usage = [metric for metric in receiver.metrics if metric.name == "gen_ai.client.token.usage"][-1]
    measured = sum(point.proto.sum for point in usage.points if point.attributes["gen_ai.token.type"] == "output")
    generated = counters(server)[1] - before[1]
    assert sum(span.attributes[A.OUTPUT_TOKENS] for span in receiver.spans) == measured == generated
    assert b"France" not in receiver.raw
