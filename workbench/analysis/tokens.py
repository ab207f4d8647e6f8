"""Where input tokens go, how many are sent again, and what caching would save."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from spanloom.workbench.store.core import Store
from spanloom.workbench.store.detection.inputs import SUMS
from spanloom.workbench.store.queries import inputs
from spanloom.workbench.store.search import Filter

PARTS = {
    "system": "system_prompt",
    "tools": "tool_definitions",
    "history": "history",
    "results": "tool_results",
    "documents": "documents",
    "unsplit": "unknown",
}
BREAKS = {
    "tools": ("The tool definitions changed", "Offer the same tools, in the same order, in every request."),
    "system": ("The system prompt changed", "Move the time, ids and whatever else varies to the last message."),
    "history": ("Earlier messages were dropped or changed", "Only append to the history, and trim it rarely, by much."),
    "pause": ("More than five minutes passed", "Ask the provider to keep the cache longer."),
}
_ESTIMATED = ("parts", "repeated_tokens", "saving_usd")


@dataclass(frozen=True)
class InputUse:
    model: str | None
    calls: int
    input_tokens: int
    parts: dict[str, int]
    """`unknown` is the input of calls that came with neither sizes nor content."""
    repeated_tokens: int
    cached_tokens: int
    """Of the repeated ones, as providers report them."""
    saving_usd: float | None
    """Had every repeated prefix been cached. None if nothing is known of it."""
    unpriced_calls: int
    """Those that could have saved, and are missing from that."""
    estimated: list[str]
    """The fields that are estimates."""


@dataclass(frozen=True)
class PrefixBreak:
    cause: str
    title: str
    calls: int
    tasks: int
    lost_tokens: int
    saving_usd: float | None
    """At most, beyond `InputUse.saving_usd`."""
    next_step: str


@dataclass(frozen=True)
class TokenReport:
    total: InputUse
    models: list[InputUse]
    breaks: list[PrefixBreak]
    """Their tokens and savings are estimates."""


def token_report(store: Store, wanted: Filter, limit: int = -1) -> TokenReport:
    """Of all the model calls of the matching tasks. `limit` is for the list of models, the largest first."""
    rows, tasks = inputs.summed(store, wanted)
    whole: Any = Counter()
    by_model: defaultdict[str, Any] = defaultdict(Counter)
    by_cause: defaultdict[str, Any] = defaultdict(Counter)
    for row in rows:
        for sums in (whole, by_model[row["model"]], by_cause[row["cause"]]):
            sums.update({name: row[name] for name in SUMS})
    models = sorted((_use(*each) for each in by_model.items()), key=lambda use: (-use.input_tokens, use.model))
    breaks = [
        PrefixBreak(cause, title, sums["calls"], tasks[cause], sums["lost"], round(sums["at_stake"], 6) or None, advice)
        for cause, (title, advice) in BREAKS.items()
        if (sums := by_cause.get(cause)) and wanted.prefix_break in (None, cause)
    ]
    breaks.sort(key=lambda each: -each.lost_tokens)
    return TokenReport(_use(None, whole), models[: None if limit < 0 else limit], breaks)


def _use(model: str | None, sums: Any) -> InputUse:
    is_unknown = not sums["saving"] and (sums["unpriced"] or sums["unsplit"] == sums["tokens"])
    return InputUse(
        model=model,
        calls=sums["calls"],
        input_tokens=sums["tokens"],
        parts={name: sums[column] for column, name in PARTS.items()},
        repeated_tokens=sums["repeated"],
        cached_tokens=sums["cached"],
        saving_usd=None if is_unknown else round(sums["saving"], 6),
        unpriced_calls=sums["unpriced"],
        estimated=[*_ESTIMATED, *["input_tokens"] * bool(sums["unmetered"])],
    )
