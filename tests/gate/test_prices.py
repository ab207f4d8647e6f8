from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers
from hypothesis import given
from hypothesis import strategies as st

from spanloom.core.errors import UserError
from spanloom.processors import prices
from spanloom.processors.prices import listed

AT = datetime(2026, 12, 1, 12, tzinfo=UTC)
NS = int(AT.timestamp()) * 10**9
USED = prices.Tokens(1000, 100)


def price(provider, requested, served, tier, at_ns, counts):
    tariff = prices.tariff(provider, requested, served, tier, at_ns)
    return tariff and tariff.price(counts)


def library(provider, model, tokens, at=AT, **context):
    usage = Usage(**{name: count for name, count in tokens._asdict().items() if count})
    found = calc_price(usage, model, provider_id=provider, genai_request_timestamp=at, price_context=context)
    return pytest.approx(float(found.total_price), abs=1e-9)


@pytest.mark.parametrize("at", [datetime(2025, 3, 1, 3, tzinfo=UTC), AT.replace(hour=20)], ids=str)
def test_every_listed_model_has_the_library_s_price(at):
    tokens, compared = prices.Tokens(300_000, 900, 70_000, 500, 40), 0
    for seller in providers:
        for model in seller.models:
            if model.is_match(model.id):
                rates = listed.find(seller.id, model.id).rates("", at)
                if rates and "input_mtok" not in rates:  # it is sold by the hour, page or character
                    assert prices.Tariff(rates).price(tokens) is None
                    continue
                assert prices.Tariff(rates).price(tokens)[0] == library(seller.id, model.id, tokens, at), model.id
                compared += 1
    assert compared > 2000


MODELS = [
    ("openai", "gpt-5", {"service_tier": "flex"}),
    ("openai", "gpt-5", {"service_tier": "priority"}),
    ("openai", "gpt-audio", {}),
    ("anthropic", "claude-sonnet-4-5", {}),
    ("anthropic", "claude-opus-4-8", {"speed": "fast"}),
    ("google", "gemini-2.5-pro", {}),
    ("google", "gemini-2.5-flash-image", {}),
    ("deepseek", "deepseek-chat", {}),
]
counts = st.integers(0, 150_000)


@given(st.sampled_from(MODELS), counts, counts, counts, counts, counts, st.booleans())
def test_any_counts_cost_what_the_library_says(model, plain, read, written, hour, output, media):
    if media:
        tokens = prices.Tokens(plain + read, output + hour + written, input_audio_tokens=read)
        tokens = tokens._replace(output_audio_tokens=hour, output_image_tokens=written)
    else:
        tokens = prices.Tokens(plain + read + written + hour, output, read, written + hour, output // 2, hour)
    tokens = tokens._replace(web_searches=output % 3, storage_searches=output % 2)
    provider, name, context = model
    usd, _ = price(provider, name, name, "".join(context.values()), NS, tokens)
    assert usd == library(provider, name, tokens, **context)


SONNET = "claude-sonnet-4-5-20250929"
GLOBAL, REGIONAL = (f"{region}.anthropic.{SONNET}-v1:0" for region in ("global", "us"))


@pytest.mark.parametrize(
    ("provider", "requested", "served", "priced_as"),
    [
        ("openai", "gpt-4o-mini", "claude-opus-4-1", ("anthropic", "claude-opus-4-1")),
        ("openai", "gpt-4o-mini", "gpt-4o", ("openai", "gpt-4o")),
        ("openai", "gpt-4o", "gpt-4o-2024-05-13", ("openai", "gpt-4o-2024-05-13")),
        ("openai", "gpt-4o", "gpt-4o-2031-01-01", ("openai", "gpt-4o")),
        ("openai", "gpt-4o", "qwen2.5-7b-instruct-q4.gguf", None),
        ("openai", "gpt-4o", "gpt-4o-turbo-max", None),
        ("openai", "deepseek-r1:7b", "", None),
        ("openai", "openai/gpt-oss-120b", "", None),
        ("openai", "mistralai/Mistral-Small-Instruct-2409", "", None),
        ("openai", "my-own", "", None),
        ("openai", "claude-3-haiku-distilled-qwen", "", None),
        ("anthropic", "claude-3-haiku-distilled-qwen", "", None),
        ("gcp.vertex_ai", "tiny-claude-3-haiku", "", None),
        ("gcp.vertex_ai", "claude-opus-4-6@default", "", ("google", "claude-opus-4-6")),
        ("openai", "ft:gpt-4o-mini-2024-07-18:shop:refunds:abc", "", ("openai", "ft:gpt-4o-mini-2024-07-18:a")),
        ("anthropic", "claude-sonnet-4-5", "deepseek-chat", ("deepseek", "deepseek-chat")),
        ("azure.ai.openai", "my-deployment", "gpt-4o-mini", ("azure", "gpt-4o-mini")),
        ("aws.bedrock", GLOBAL, SONNET, ("aws", GLOBAL)),
        ("aws.bedrock", REGIONAL, SONNET, ("aws", REGIONAL)),
        ("aws.bedrock", f"arn:aws:bedrock:us-east-1:1:inference-profile/{GLOBAL}", SONNET, ("aws", GLOBAL)),
        ("aws.bedrock", "global.anthropic.claude-opus-4-6-v1", "claude-opus-4-6", ("anthropic", "claude-opus-4-6")),
        ("strands-agents", REGIONAL, "", ("aws", REGIONAL)),
        ("litellm", f"bedrock/converse/{GLOBAL}", SONNET, ("aws", GLOBAL)),
        ("litellm", "groq/llama-3.3-70b-versatile", "", ("groq", "llama-3.3-70b-versatile")),
        ("litellm", "openrouter/anthropic/claude-sonnet-4.5", "", ("openrouter", "anthropic/claude-sonnet-4.5")),
        ("litellm", "ollama_chat/deepseek-r1", "deepseek-r1", None),
        ("crewai", "some_gateway/openai/gpt-4o", "", ("openai", "gpt-4o")),
        ("langchain", "text-embedding-3-small", "", ("openai", "text-embedding-3-small")),
        ("pydantic-ai", "anthropic:claude-sonnet-4-5", "", ("anthropic", SONNET)),
        ("gcp.vertex.agent", "openai/gpt-4o", "", ("openai", "gpt-4o")),
        ("gcp.gemini", "models/gemini-2.5-flash", "", ("google", "gemini-2.5-flash")),
        ("gcp.vertex_ai", "publishers/google/models/gemini-2.5-flash", "", ("google", "gemini-2.5-flash")),
        ("openai.chat", "gpt-4o", "", ("openai", "gpt-4o")),
        ("groq", "openai/gpt-oss-120b", "", ("groq", "openai/gpt-oss-120b")),
        ("ollama", "deepseek-chat", "", None),
        ("snowflake", "claude-sonnet-4-5", "", None),
        ("qwen", "qwen-plus", "", None),
    ],
)
def test_the_model_that_answered_is_priced(provider, requested, served, priced_as):
    expected = priced_as and (library(*priced_as, USED), False)
    assert price(provider, requested, served, "", NS, USED) == expected


@pytest.mark.parametrize(("provider", "tier"), [("openai", "scale"), ("azure.ai.openai", "priority")])
def test_a_tier_without_a_price_has_no_cost(provider, tier):
    assert prices.cost(provider, "gpt-5", "default", NS, USED) and not prices.cost(provider, "gpt-5", tier, NS, USED)


@pytest.mark.parametrize(
    ("provider", "requested", "served", "more"),
    [
        ("openai", "gpt-4o-audio-preview", "", {"input_audio_tokens": 900}),
        ("openai", "gpt-4o", "", {"output_image_tokens": 90}),
        ("openai", "gpt-audio", "", {"input_audio_tokens": 900, "cache_read_tokens": 500}),
        ("openai", "gpt-4o-search-preview", "", {}),
        ("aws.bedrock", GLOBAL, "", {"web_searches": 1}),
        ("aws.bedrock", "arn:aws:bedrock:us-east-1:1:application-inference-profile/a1", SONNET, {}),
        ("perplexity", "sonar", "", {}),
    ],
)
def test_a_cost_that_leaves_something_out_is_partial(provider, requested, served, more):
    usd, partial = price(provider, requested, served, "", NS, USED._replace(**more))
    assert usd > 0 and partial


@pytest.mark.parametrize(
    ("requested", "served", "usd"),
    [
        ("gpt-4o", "gpt-4o-2024-08-06", 0.001),
        ("house", "/models/weights.gguf", 0.002),
        ("gpt-4o", "/models/weights.gguf", None),
    ],
)
def test_the_user_s_price_is_for_the_model_that_it_names(configure, tmp_path, requested, served, usd):
    (table := tmp_path / "prices.toml").write_text("[gpt-4o]\ninput = 1\noutput = 0\n[house]\ninput = 2\noutput = 0")
    configure(prices=table)
    assert price("openai", requested, served, "", NS, USED) == (usd and (usd, False))


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_the_user_s_table_wins(configure, tmp_path, start, line_end):
    lines = ['["Qwen*"]', "input = 2", "output = 8", "cache_read = 0.5", '["openai/gpt-4o"]', "input = 1", "output = 0"]
    (table := tmp_path / "prices.toml").write_bytes((start + line_end.join(lines)).encode())
    configure(prices=table)
    million = 1_000_000
    assert prices.cost("qwen", "qwen-plus", None, NS, (2 * million, million, million, 0, 0, 0)) == 10.5
    assert prices.cost("openai", "gpt-4o", None, NS, (million, 5, 0, 0, 0, 0)) == 1
    assert prices.cost("openai", "gpt-4o-mini", None, NS, (million, 0, 0, 0, 0, 0)) == 0.15


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[qwen2.5]\ninput = 1\noutput = 1", r'needs quotes, as in \["qwen2.5"\]'),
        ('[m]\ninput = "1,5"\noutput = 1', "input must be a number"),
        ("[m]\ninput = 1,5", "line 2"),
        ("[m]\ninput = 1\nouptut = 1", "'ouptut' is not"),
        ("[m]\ninput = 1", "both needed"),
        ("", "has no prices"),
    ],
)
def test_a_broken_table_names_the_cause_and_gives_no_cost(configure, tmp_path, caplog, text, cause):
    (table := tmp_path / "prices.toml").write_text(text)
    with pytest.raises(UserError, match=cause):
        prices.read_table(table)
    configure(prices=table)
    assert prices.cost("openai", "gpt-4o", None, NS, (10, 10, 0, 0, 0, 0)) is None
    assert len(caplog.records) == 1
