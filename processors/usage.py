"""Settles a model call's usage: counts that cannot be true are removed, and those that are left are priced."""

from collections.abc import Sequence
from typing import Any

from spanloom.core.frozen import parsed
from spanloom.processors import prices
from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, SpanRecord
from spanloom.semconv.types import FETCH

TOO_MANY = 2**31 - 1
"""A count from here up is how a server writes -1, or "unknown"."""
PARTS = {
    A.INPUT_TOKENS: (A.CACHE_READ_TOKENS, A.CACHE_WRITE_TOKENS, A.AUDIO_INPUT_TOKENS, A.IMAGE_INPUT_TOKENS),
    A.OUTPUT_TOKENS: (A.REASONING_TOKENS, A.AUDIO_OUTPUT_TOKENS, A.IMAGE_OUTPUT_TOKENS),
    A.CACHE_WRITE_TOKENS: (A.CACHE_WRITE_1H_TOKENS,),
}
_RARE = A.COUNTS[5:]
_MEASURES = {A.AUDIO_SECONDS: ("audio_hours", 3600), A.CHARACTERS: ("input_mchars", 1e6)}


def settle_usage(record: SpanRecord) -> None:
    attributes = record.attributes
    get = attributes.get
    if get(A.SPAN_TYPE) != "llm_call" or get(A.RESPONSE_CACHED):  # a cached reply's zeros are true
        return
    if (counts := _usual_counts(attributes)) is None:
        _mend(attributes)
        counts = [get(name, 0) for name in A.COUNTS]
    if not counts[0]:
        if not _add_measured_cost(record) and record.status_code != ERROR:
            attributes[A.USAGE_MISSING] = True
    elif A.OUTPUT_TOKENS not in attributes and get(A.OPERATION) != "embeddings":
        attributes[A.USAGE_MISSING] = True  # half a count would give half a cost
    else:
        if A.COST not in attributes:
            _add_cost(record, counts)
        elif record.native:
            attributes.pop(A.COST_PARTIAL, None)  # the provider's own figure covers everything
        if counts[1] and record.native and get(A.OPERATION) != FETCH:
            # Hidden reasoning comes before the first token, so with it the whole call is generation time.
            seconds = record.seconds - (0 if counts[4] else get(A.TIME_TO_FIRST_TOKEN, 0))
            if seconds > 0:
                attributes[A.TOKENS_PER_SECOND] = round(counts[1] / seconds, 1)
    if A.COST not in attributes:
        attributes.pop(A.COST_PARTIAL, None)


def _usual_counts(attributes: dict[str, Any]) -> Sequence[int] | None:
    """What most calls have: plain counts of text, each within its whole."""
    get = attributes.get
    given, produced, reasoning = get(A.INPUT_TOKENS), get(A.OUTPUT_TOKENS), get(A.REASONING_TOKENS, 0)
    read, written = get(A.CACHE_READ_TOKENS, 0), get(A.CACHE_WRITE_TOKENS, 0)
    if (
        type(given) is int
        and type(produced) is int
        and type(read) is type(written) is type(reasoning) is int
        and 0 < given < TOO_MANY
        and 0 <= reasoning <= produced < TOO_MANY
        and 0 <= read <= read + written <= given
        and attributes.keys().isdisjoint(_RARE)
    ):
        return given, produced, read, written, reasoning
    return None


def _mend(attributes: dict[str, Any]) -> None:
    get = attributes.get
    for name in A.COUNTS:
        if name in attributes and not (type(count := attributes[name]) is int and 0 <= count < TOO_MANY):
            del attributes[name]
    cached = get(A.CACHE_READ_TOKENS, 0) + get(A.CACHE_WRITE_TOKENS, 0)
    if cached > get(A.INPUT_TOKENS, cached):  # it was left out of the input, as Anthropic's API does
        attributes[A.INPUT_TOKENS] += cached
    if not get(A.INPUT_TOKENS):  # no call has no input: a zero says that the server did not count
        for name in (*A.COUNTS, A.COST):
            if not get(name):
                attributes.pop(name, None)
    for whole, parts in PARTS.items():
        for part in parts:
            if get(part, 0) > get(whole, TOO_MANY):
                del attributes[part]


def _tariff(record: SpanRecord) -> prices.Tariff | None:
    get = record.attributes.get
    requested, served = str(get(A.REQUEST_MODEL, "")), str(get(A.RESPONSE_MODEL, ""))
    return prices.tariff(str(get(A.PROVIDER, "")), requested, served, str(get(A.SERVICE_TIER, "")), record.start_ns)


def _add_measured_cost(record: SpanRecord) -> bool:
    """For a call that is billed by the length of its audio or text, and has no tokens."""
    for name, (unit, size) in _MEASURES.items():
        amount: Any = record.attributes.get(name)
        tariff = _tariff(record) if isinstance(amount, int | float) and 0 < amount < TOO_MANY else None
        if tariff is not None and (usd := tariff.measured(unit, amount / size)) is not None:
            record.attributes[A.COST] = usd
            return True
    return False


def _add_cost(record: SpanRecord, counts: Sequence[int]) -> None:
    attributes = record.attributes
    if (tariff := _tariff(record)) is None or (price := tariff.price(counts)) is None:
        return
    usd, partial = price
    if A.SIDE_CALLS in attributes and record.native:
        provider, tier = str(attributes.get(A.PROVIDER, "")), str(attributes.get(A.SERVICE_TIER, ""))
        for model, *side in parsed(attributes[A.SIDE_CALLS]):
            more = prices.cost(provider, str(model), tier, record.start_ns, [count or 0 for count in side])
            usd, partial = round(usd + (more or 0), 12), partial or more is None
    attributes[A.COST] = usd
    if partial:
        attributes[A.COST_PARTIAL] = True
