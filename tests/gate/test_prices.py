from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from hypothesis import given
from hypothesis import strategies as st

from spanloom.core.errors import UserError
from spanloom.processors import prices

AT = datetime(2026, 6, 1, 12, tzinfo=UTC)
NS = int(AT.timestamp()) * 10**9
MODELS = [
    ("openai", "gpt-4o-mini", None),
    ("openai", "gpt-5", "flex"),
    ("anthropic", "claude-sonnet-4-5", None),
    ("google", "gemini-2.5-pro", None),
    ("deepseek", "deepseek-chat", None),
    ("perplexity", "sonar", None),
]
counts = st.integers(0, 150_000)


@given(st.sampled_from(MODELS), counts, counts, counts, counts, counts)
def test_the_cached_rates_equal_the_library(model, plain, read, written, hour, output):
    tokens = prices.Tokens(plain + read + written + hour, output, read, written + hour, hour, output // 2)
    provider, name, tier = model
    options = {"genai_request_timestamp": AT, "price_context": tier and {"service_tier": tier}}
    expected = calc_price(Usage(**tokens._asdict()), name, provider_id=provider, **options).total_price
    assert prices.cost(provider, name, tier, NS, tokens) == pytest.approx(float(expected), abs=1e-9)


@pytest.mark.parametrize(
    ("provider", "model"), [("openai", "my-own"), ("ollama", "deepseek-chat"), ("qwen", "qwen-plus")]
)
def test_an_unknown_price_is_absent(provider, model):
    assert prices.cost(provider, model, None, NS, (10, 10, 0, 0, 0, 0)) is None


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
