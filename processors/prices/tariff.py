"""A model's rates, in the form that prices a call in one pass over its counts."""

from bisect import bisect_left
from collections.abc import Sequence
from operator import mul
from typing import Any, NamedTuple

Rates = dict[str, Any]
"""US dollars by unit, such as `input_mtok`. One that rises with the input is a list of thresholds and rates."""


class Tokens(NamedTuple):
    """Counts as in the conventions: input and output include their parts."""

    input_tokens: float = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_reasoning_tokens: int = 0
    cache_write_1h_tokens: int = 0
    input_audio_tokens: int = 0
    output_audio_tokens: int = 0
    input_image_tokens: int = 0
    output_image_tokens: int = 0
    web_searches: int = 0
    storage_searches: int = 0


Price = tuple[float, bool]
"""US dollars, and whether they are partial: the call was billed for more, at a rate that is not known."""


_UNITS = [name.replace("_tokens", "_mtok").replace("searches", "searches_kcount") for name in Tokens._fields]
# The whole that each count is a part of. Without a rate of its own, a part is billed as its whole is.
_WHOLE = {unit: f"{'output' if 'output' in unit else 'input'}_mtok" for unit in _UNITS[2:10]}
_WHOLE["cache_write_1h_mtok"] = "cache_write_mtok"
_RARE = 5  # the counts from here on are zero in most calls
_DEARER = {*_UNITS[_RARE:]} - {"input_image_mtok"}  # than their whole, wherever they are sold
_INPUT_MEDIA = _UNITS.index("input_audio_mtok"), _UNITS.index("input_image_mtok")


class Tariff:
    def __init__(self, rates: Rates, partial: bool = False) -> None:
        stepped = [rates[unit] for unit in _UNITS if type(rates.get(unit)) is list]
        self._thresholds = sorted({start for steps in stepped for start, _ in steps[1:]})
        self._steps = [_added_by_each(rates, above) for above in (0, *self._thresholds)]
        self._request = rates.get("requests_kcount", 0) / 1e3
        self._unrated = [index for index, unit in enumerate(_UNITS) if unit in _DEARER and unit not in rates]
        self._partial = partial
        self._rates = rates

    def measured(self, unit: str, amount: float) -> float | None:
        """For a model that is sold by another unit than tokens, such as `audio_hours`."""
        rate = self._rates.get(unit)
        return round(rate * amount, 12) if isinstance(rate, float) else None

    def price(self, counts: Sequence[int]) -> Price | None:
        """For counts in the order of `Tokens`. None if the model is not sold by them."""
        if self._rates and "input_mtok" not in self._rates:
            return None
        added, partial = self._steps[bisect_left(self._thresholds, counts[0])], self._partial
        usd = self._request + sum(map(mul, counts, added))
        if any(counts[_RARE:]):
            partial |= any(counts[index] for index in self._unrated)
            for index in _INPUT_MEDIA:  # replies do not say how much of it the cache held: take it to be the most
                if added[index] > 0 and (both := min(counts[index], counts[2])):
                    usd, partial = usd - both * added[index], True
        return round(usd, 12), partial


def _added_by_each(rates: Rates, above: int) -> list[float]:
    """What one more of each count adds, in a call with more than `above` input tokens."""

    def rate(unit: str | None) -> float:
        if unit is None:
            return 0
        if (given := rates.get(unit)) is None:
            return rate(_WHOLE.get(unit))
        amount: float = [each for start, each in given if start <= above][-1] if type(given) is list else given
        return amount / (1e6 if unit.endswith("_mtok") else 1e3)

    return [rate(unit) - rate(_WHOLE.get(unit)) for unit in _UNITS]
