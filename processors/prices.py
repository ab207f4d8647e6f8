"""What a model call costs: by the user's own table, or else by genai-prices."""

import math
import tomllib
from bisect import bisect_left
from collections.abc import Callable
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from spanloom import settings
from spanloom.core.errors import UserError
from spanloom.core.guard import warn_once

_PRICED_AS = {
    "azure.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "aws.bedrock": "aws",
    "gcp.gemini": "google",
    "gcp.gen_ai": "google",
    "gcp.vertex_ai": "google",
    "mistral_ai": "mistral",
    "moonshot_ai": "moonshotai",
    "x_ai": "x-ai",
}
_SELF_HOSTED = ("ollama", "vllm")
_SLOT_NS = 30 * 60 * 10**9  # some prices change with the date or the time of day


class Tokens(NamedTuple):
    """Counts as in the conventions: input includes the cache's, output includes reasoning."""

    input_tokens: float = 0
    output_tokens: float = 0
    cache_read_tokens: float = 0
    cache_write_tokens: float = 0
    cache_write_1h_tokens: float = 0
    output_reasoning_tokens: float = 0


class _Tariff(NamedTuple):
    thresholds: list[int]  # input tokens above which the next tier applies
    tiers: list[tuple[float, Tokens]]  # a price for the request, and what one more of each count adds


def cost(provider: str, model: str, service_tier: str | None, at_ns: int, tokens: tuple[int, ...]) -> float | None:
    """US dollars for counts in the order of `Tokens`, or None if the price is unknown."""
    tariff = _tariff(provider, model, service_tier, at_ns // _SLOT_NS, settings.current().prices)
    if tariff is None or tokens[2] + tokens[3] > tokens[0]:
        return None
    total, rates = tariff.tiers[bisect_left(tariff.thresholds, tokens[0])]
    for count, rate in zip(tokens, rates, strict=True):
        total += count * rate
    return round(total, 12)


@lru_cache(maxsize=1024)
def _tariff(provider: str, model: str, service_tier: str | None, slot: int, table: Path | None) -> _Tariff | None:
    own = _own_prices(table) if table else {}
    if own is None:
        return None  # a list price in place of the user's own would be a wrong figure
    names = f"{provider}/{model}".lower(), model.lower()
    exact = next((own[name] for name in names if name in own), None)
    if rates := exact or next((own[key] for key in own if any(fnmatchcase(name, key) for name in names)), None):
        return _Tariff([], [(0.0, rates)])
    return None if provider in _SELF_HOSTED else _listed(_PRICED_AS.get(provider, provider), model, service_tier, slot)


def _listed(provider: str, model: str, service_tier: str | None, slot: int) -> _Tariff | None:
    """A look-up takes 60 µs or more. Within a tier a price is linear, so a few look-ups give every other one."""
    from genai_prices import Usage, calc_price

    def price(tokens: Tokens) -> Any:
        return calc_price(
            Usage(**{name: int(count) for name, count in tokens._asdict().items()}),
            model,
            provider_id=provider or None,
            genai_request_timestamp=datetime.fromtimestamp(slot * _SLOT_NS / 1e9, UTC),
            price_context={"service_tier": service_tier} if service_tier else None,
        )

    try:
        listed = vars(price(Tokens()).model_price).values()
        thresholds = sorted({tier.start for each in listed for tier in getattr(each, "tiers", ())})
        return _Tariff(thresholds, [_linear(price, start) for start in (0, *thresholds)])
    except (LookupError, ValueError):
        return None


def _linear(price: Callable[[Tokens], Any], above: int) -> tuple[float, Tokens]:
    point = Tokens(above + 10, 10, 0, 2, 0, 0)
    base = price(point).total_price
    rates = [price(point._replace(**{name: count + 1})).total_price - base for name, count in point._asdict().items()]
    fixed = base - sum(int(count) * rate for count, rate in zip(point, rates, strict=True))
    return float(fixed), Tokens(*map(float, rates))


@lru_cache(maxsize=1)
def _own_prices(path: Path) -> dict[str, Tokens] | None:
    try:
        return read_table(path)
    except UserError as error:
        warn_once(path, "%s; costs are left out until this is fixed", error)
        return None


def read_table(path: Path) -> dict[str, Tokens]:
    """Rates by model name or pattern, from a TOML file of US dollars for a million tokens."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"the price table {path} cannot be read: {error}") from None
    if not table:
        raise UserError(f"the price table {path} has no prices")
    return {model.strip().lower(): _rates(path, model, row) for model, row in table.items()}


def _rates(path: Path, model: str, row: Any) -> Tokens:
    def wrong(problem: str) -> UserError:
        return UserError(f"the price table {path}, at {model!r}: {problem}")

    if not isinstance(row, dict):
        raise wrong('prices belong under a heading such as ["my-model"]')
    for key, value in row.items():
        if isinstance(value, dict):
            raise wrong(f'a name with a dot needs quotes, as in ["{model}.{key}"]')
        if key not in ("input", "output", "cache_read", "cache_write"):
            raise wrong(f"{key!r} is not input, output, cache_read or cache_write")
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise wrong(f"{key} must be a number of dollars for a million tokens, not {value!r}")
    if "input" not in row or "output" not in row:
        raise wrong("input and output are both needed; write output = 0 for an embedding model")
    plain = row["input"]
    rates = plain, row["output"], row.get("cache_read", plain) - plain, row.get("cache_write", plain) - plain
    return Tokens(*(rate / 1e6 for rate in rates))
