"""From a provider's reply to the counts and the cost on its span."""

import anthropic
import openai
import pytest
from genai_prices import Usage, calc_price

from spanloom.semconv import attributes as A
from support.clients import HI, anthropic_client, http, openai_client
from support.provider import chat, message, response

USED = {"input_tokens": 1000, "output_tokens": 100}
OPUS = "claude-opus-4-8"


def listed(model, context=None, **more):
    return pytest.approx(float(calc_price(Usage(**USED, **more), model, price_context=context).total_price))


def cost_of(spans):
    (span,) = spans.of_type("llm_call")
    return span.attributes.get(A.COST), span.attributes.get(A.COST_PARTIAL, False)


def ask(provider, reply, model="gpt-4o", **options):
    provider.queue(reply)
    openai_client(provider).chat.completions.create(model=model, messages=HI, **options)


def test_audio_has_its_own_rate(spans, provider):
    details = {"prompt_tokens_details": {"audio_tokens": 900}, "completion_tokens_details": {"audio_tokens": 80}}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, **details}
    ask(provider, {**chat(model="gpt-audio"), "usage": usage}, "gpt-audio")
    assert cost_of(spans) == (listed("gpt-audio", input_audio_tokens=900, output_audio_tokens=80), False)


def test_a_call_without_a_cost_is_not_partial(spans, provider):
    ask(provider, chat(model="qwen2.5-7b.gguf"), web_search_options={})
    assert cost_of(spans) == (None, False)


def test_a_provider_s_own_figure_is_whole(spans):
    reply = {**chat(), "usage": {"prompt_tokens": 9, "completion_tokens": 9, "cost": {"total_cost": 0.006}}}
    transport = http.Client(transport=http.MockTransport(lambda _: http.Response(200, json=reply)))
    client = openai.OpenAI(api_key="k", base_url="https://api.perplexity.ai", http_client=transport)
    client.chat.completions.create(model="sonar", messages=HI, web_search_options={})
    assert cost_of(spans) == (0.006, False)


SEARCH, OPEN_PAGE = ({"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page"))


@pytest.mark.parametrize(
    ("items", "counts", "partial"),
    [
        ([SEARCH, OPEN_PAGE, SEARCH], {"web_searches": 2}, False),
        ([{"type": "file_search_call"}], {"storage_searches": 1}, False),
        ([{"type": "mcp_call"}], {}, False),
        ([{"type": "code_interpreter_call"}], {}, True),
        ([{"type": "image_generation_call"}], {}, True),
    ],
)
def test_openai_s_hosted_tools(spans, provider, items, counts, partial):
    reply = response(model="gpt-5")
    provider.queue({**reply, "usage": USED, "output": [*items, *reply["output"]]})
    openai_client(provider).responses.create(model="gpt-5", input="Hi")
    assert cost_of(spans) == (listed("gpt-5", **counts), partial)


@pytest.mark.parametrize(
    ("usage", "more", "expected"),
    [
        ({"service_tier": "standard", "inference_geo": "global"}, {}, (listed(OPUS), False)),
        ({"service_tier": "standard", "speed": "fast"}, {}, (listed(OPUS, {"speed": "fast"}), False)),
        ({"service_tier": "priority"}, {}, (None, False)),
        ({"server_tool_use": {"web_search_requests": 3}}, {}, (listed(OPUS, web_searches=3), False)),
        ({"inference_geo": "us"}, {}, (listed(OPUS), True)),
        ({}, {"container": {"id": "container_1"}}, (listed(OPUS), True)),
        ({"iterations": [{"type": "advisor_message", "model": "unlisted", **USED}]}, {}, (listed(OPUS), True)),
    ],
)
def test_what_anthropic_bills_beside_tokens(spans, provider, usage, more, expected):
    provider.queue({**message(model=OPUS), "usage": {**USED, **usage}, **more})
    anthropic_client(provider).messages.create(model=OPUS, max_tokens=9, messages=HI)
    assert cost_of(spans) == expected


def test_bedrock_s_global_price(spans, provider):
    pytest.importorskip("botocore")
    provider.queue({**message(), "usage": USED})
    client = anthropic.AnthropicBedrock(base_url=provider.url, aws_region="x", api_key="k")
    client.messages.create(model="global.anthropic.claude-sonnet-4-5-20250929-v1:0", max_tokens=9, messages=HI)
    assert cost_of(spans) == (listed("claude-sonnet-4-5"), False)


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        ((0, 0), (None, None)),
        ((-1, -1), (None, None)),
        ((1, 1), (None, None)),
        ((2**32 - 1, 2**32 - 1), (None, None)),
        ((0, 12), (None, 12)),
        ((20, 0), (20, None)),
    ],
)
def test_counts_that_cannot_be_true_are_absent(spans, provider, sent, kept):
    usage = {"prompt_tokens": sent[0], "completion_tokens": sent[1], "prompt_tokens_details": {"cached_tokens": 0}}
    ask(provider, {**chat("An answer of a dozen tokens, which no server wrote in one."), "usage": usage})
    got = spans.all()[0].attributes
    assert (got.get(A.INPUT_TOKENS), got.get(A.OUTPUT_TOKENS), got[A.USAGE_MISSING], got.get(A.COST)) == (
        *kept,
        True,
        None,
    )


def test_a_cache_that_is_larger_than_the_input_was_left_out_of_it(spans, provider):
    ask(provider, {**chat(), "usage": {"prompt_tokens": 12, "completion_tokens": 5, "cache_read_input_tokens": 400}})
    assert spans.all()[0].attributes[A.INPUT_TOKENS] == 412
