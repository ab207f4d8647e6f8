"""What a model call costs: by the user's own table, or else by the price list."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from spanloom import settings
from spanloom.processors.prices import names, own
from spanloom.processors.prices.own import read_table
from spanloom.processors.prices.tariff import Price, Rates, Tariff, Tokens

__all__ = ["Price", "Tariff", "Tokens", "cost", "read_table", "tariff"]

_SLOT_NS = 30 * 60 * 10**9  # some prices change with the date or the time of day
_LONGEST_NAMES = 1024  # together: they are kept as a cache's key
# By a word in a model's name, the rates that the list gives only where they differ from their whole's.
_IMPLIED = (
    ("gemini", "input_audio_mtok", "input_mtok"),
    ("tts", "output_audio_mtok", "output_mtok"),
    ("gpt-image", "output_image_mtok", "output_mtok"),
)


def tariff(provider: str, requested: str, served: str, tier: str, at_ns: int) -> Tariff | None:
    """None if the price is unknown. A name that is unknown is empty."""
    if len(provider) + len(requested) + len(served) + len(tier) > _LONGEST_NAMES:
        return None
    return _tariff(provider, requested, served, tier, at_ns // _SLOT_NS, settings.current().prices)


def cost(provider: str, model: str, tier: str | None, at_ns: int, counts: Sequence[int]) -> float | None:
    """US dollars for a call to one model, or None unless its whole price is known."""
    found = tariff(provider, model, model, tier or "", at_ns)
    usd, partial = (found and found.price(counts)) or (None, False)
    return None if partial else usd


@lru_cache(maxsize=1024)
def _tariff(provider: str, requested: str, served: str, tier: str, slot: int, path: Path | None) -> Tariff | None:
    table = own.load(path) if path else {}
    if table is None:
        return None  # a list price in place of the user's own would be a wrong figure
    provider, requested, served = provider.lower(), (requested or served).lower(), (served or requested).lower()
    asked, answered = names.routed(provider, requested), names.routed(provider, served)
    is_same = names.is_same_model(asked[1], answered[1])
    if rates := own.find(table, provider, served) or (is_same and own.find(table, provider, requested)):
        return Tariff(rates)
    if is_same:  # only the request names the route and the region, and only the reply may name the version
        choices = [asked] if answered[1] in asked[1] else [(asked[0], answered[1]), asked]
    elif ":application-inference-profile/" in requested:  # it hides the region, and no price is below the global one
        choices = [(answered[0], f"global.anthropic.{answered[1]}"), answered]
    else:
        choices = [answered]
    for seller, name in choices:
        if (listing := names.find(seller, name)) is not None:
            rates = listing.rates(tier.lower(), datetime.fromtimestamp(slot * _SLOT_NS / 1e9, UTC))
            return _listed(rates, name, partial=name not in (asked[1], answered[1]) or _searches(seller, name))
    # A name that no list has is the user's own for whatever answers to it.
    rates = None if names.find(*asked) else own.find(table, provider, requested)
    return Tariff(rates) if rates else None


def _listed(rates: Rates | None, name: str, partial: bool) -> Tariff | None:
    if rates is None:
        return None
    implied = {part: rates[whole] for word, part, whole in _IMPLIED if word in name and whole in rates}
    return Tariff({**implied, **rates}, partial)


def _searches(seller: str, name: str) -> bool:
    """Whether a model searches as a part of each call, for a fee that depends on how much it reads."""
    return seller == "perplexity" or "-search-" in name
