"""A task's rows of `inputs`: where its models' input tokens went, and what a cache would have saved."""

from collections import Counter, defaultdict
from typing import Any

from spanloom.processors import prices
from spanloom.semconv import attributes as A
from spanloom.semconv.types import PREFIX_BREAKS
from spanloom.workbench.store.model import StoredSpan, Task

PARTS = ("system", "tools", "history", "results", "documents")
SUMS = (
    "calls",
    "tokens",
    "unmetered",
    *PARTS,
    "unsplit",
    "repeated",
    "cached",
    "lost",
    "unpriced",
    "saving",
    "at_stake",
)
LEAST_CACHED = 1024  # tokens; no provider caches a shorter prefix
_ENOUGH = 0.85  # of what could be cached: providers cache whole blocks, and the repeat is an estimate


def of(task: Task) -> list[dict[str, Any]]:
    rows: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for call in task.spans:
        if call.is_chat and call.counts and call.status != "failed" and not call.attributes.get(A.RESPONSE_CACHED):
            cause = cause if (cause := call.text(A.PREFIX_BREAK)) in PREFIX_BREAKS else ""
            figures = _figures(call, cause)
            # Where the prefix was too short to cache, nothing was lost by its breaking.
            rows[call.callee, cause if figures.get("lost") else ""].update(figures)
    return [{"model": model, "cause": cause} | {n: sums[n] for n in SUMS} for (model, cause), sums in rows.items()]


def _count(call: StoredSpan, key: str) -> int:
    return max(0, round(call.number(key) or 0))


def _figures(call: StoredSpan, cause: str) -> dict[str, Any]:
    parts, billed = call.attributes.get(A.REQUEST_PARTS), _count(call, A.INPUT_TOKENS)
    cached = min(billed, _count(call, A.CACHE_READ_TOKENS))
    figures: dict[str, Any] = {"calls": 1, "unmetered": int(not billed), "cached": cached}
    listed = parts if isinstance(parts, list | tuple) else ()
    if len(sizes := [size for size in listed if type(size) is int and 0 <= size < 2**31]) != len(PARTS):
        return figures | {"tokens": billed, "unsplit": billed, "repeated": cached}
    tokens = billed or sum(sizes)
    repeated = min(tokens, max(cached, _count(call, A.REQUEST_REPEATED)))  # what a cache served had been sent before
    intact = 0 if cause == "pause" else _count(call, A.REQUEST_REPEATED)
    unbroken = min(tokens, intact + _count(call, A.PREFIX_LOST))
    grows = unbroken > sizes[0] + sizes[1] + 1  # a history, of which the new end is written to the cache each time
    saving = _saving(call, tokens, cached, min(tokens, intact), grows)
    figures |= dict(zip(PARTS, sizes, strict=True)) | {"tokens": tokens, "repeated": repeated}
    if cause and _is_missed(cached, unbroken):
        at_stake = (_saving(call, tokens, cached, unbroken, grows) or 0) - (saving or 0)
        figures |= {"lost": max(0, unbroken - max(cached, intact)), "at_stake": max(0, at_stake)}
    return figures | {"saving": saving or 0, "unpriced": int(saving is None)}


def _is_missed(cached: int, cacheable: int) -> bool:
    return cacheable >= LEAST_CACHED and cached < cacheable * _ENOUGH


def _saving(call: StoredSpan, tokens: int, cached: int, cacheable: int, grows: bool) -> float | None:
    """US dollars, had the cache served all that it could. None if that is more than it did, at no known price."""
    if not _is_missed(cached, cacheable):
        return 0
    provider, asked, answered, tier = (
        call.text(key) or "" for key in (A.PROVIDER, A.REQUEST_MODEL, A.RESPONSE_MODEL, A.SERVICE_TIER)
    )
    if not (tariff := prices.tariff(provider, asked, answered, tier, call.start_ns)):
        return None
    was = tariff.price((tokens, 0, cached, min(tokens - cached, _count(call, A.CACHE_WRITE_TOKENS))))
    best = tariff.price((tokens, 0, cacheable, (tokens - cacheable) * grows))
    return max(0, was[0] - best[0]) if was and best else None
