"""Groups failed calls by what they say, and tells how each group is moving."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from spanloom.workbench.analysis.findings import TaskFinding
from spanloom.workbench.analysis.intervals import Sample, rate_difference
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries import errors as stored
from spanloom.workbench.store.queries import timeline
from spanloom.workbench.store.queries.errors import ErrorKind, Occurrence
from spanloom.workbench.store.search import Filter
from spanloom.workbench.store.times import counted

Trend = Literal["rising", "falling", "steady"]
STEPS = 12
_EXAMPLES = 3
_CONFIDENCE = 0.99  # a page shows dozens of trends


@dataclass(frozen=True)
class FailedCall:
    ref: str
    trace_id: str
    span_id: str


@dataclass(frozen=True)
class ErrorGroup:
    name: str
    pattern: str
    """What it says; without content, its type, code and fingerprint."""
    count: int
    tasks: int
    kind: str
    party: str | None
    error_type: str | None
    code: str | None
    fingerprint: str
    """The value of `Filter.error` that finds its tasks."""
    has_content: bool
    trend: Trend
    """Of the share of tasks that have it, from the first half of the period to the second."""
    counts: list[int]
    """In `STEPS` equal parts of the period."""
    first_seen_ns: int
    """At any time, whatever the filter."""
    last_seen_ns: int
    examples: list[FailedCall]


def error_groups(store: Store, wanted: Filter, limit: int = -1, content: bool = False) -> list[ErrorGroup]:
    """The commonest first. With `content`, patterns are in words, and the audit log says that they were read."""
    found = stored.occurrences(store, wanted).items()
    ranked = sorted(found, key=lambda group: (-sum(each.calls for each in group[1]), *group[0][:3]))
    ranked = ranked[: None if limit < 0 else limit]
    traffic = replace(wanted, error=None)
    if not ranked or not (period := timeline.extent(store, traffic)):
        return []
    middle = sum(period) // 2
    halves = [store.count(replace(traffic, since=a, until=b)) for a, b in ((period[0], middle), (middle, period[1]))]
    traces = stored.trace_ids(store, [each.task for _, seen in ranked for each in seen[:_EXAMPLES]])
    groups = [
        ErrorGroup(
            name=kind.name,
            pattern=(content and kind.pattern) or _label(kind),
            count=sum(each.calls for each in seen),
            tasks=len(seen),
            kind=kind.kind,
            party=kind.party,
            error_type=kind.error_type,
            code=kind.code,
            fingerprint=kind.fingerprint,
            has_content=content and bool(kind.pattern),
            trend=_trend(seen, middle, *halves),
            counts=_over_time(seen, *period),
            first_seen_ns=kind.first_ns,
            last_seen_ns=seen[0].start_ns,
            examples=[
                FailedCall(f"{trace}.{each.task}", trace, each.span)
                for each in seen[:_EXAMPLES]
                if (trace := traces.get(each.task))
            ],
        )
        for kind, seen in ranked
    ]
    shown = (seen for kind, seen in ranked if content and kind.pattern)
    _audit(store, (owner for seen in shown for owner in {each.owner for each in seen}))
    return groups


def quoting(store: Store, findings: Sequence[TaskFinding]) -> list[TaskFinding]:
    """The findings, each with what its calls' error says, if that was captured. It is audited."""
    rows = stored.patterns_of(store, list({finding.trace_id for finding in findings}))
    said = {(trace, span): rest for trace, span, *rest in rows}
    quotes = [next(filter(None, (said.get((it.trace_id, span)) for span in it.span_ids)), None) for it in findings]
    _audit(store, (owner for _, owner in filter(None, quotes)))
    return [
        replace(finding, message=f'{finding.message}: "{quote[0]}"') if quote else finding
        for finding, quote in zip(findings, quotes, strict=True)
    ]


def _audit(store: Store, owners: Iterable[str]) -> None:
    for owner, count in sorted(Counter(owners).items()):
        store.audit("view", counted(count, "error pattern"), owner)


def _label(kind: ErrorKind) -> str:
    named = dict.fromkeys((kind.error_type, kind.code, f"#{kind.fingerprint}"))
    return " ".join(name for name in named if name and name != "_OTHER")


def _trend(seen: list[Occurrence], middle: int, earlier: int, later: int) -> Trend:
    hits = sum(each.start_ns < middle for each in seen)
    before, after = Sample.of_hits(min(hits, earlier), earlier), Sample.of_hits(min(len(seen) - hits, later), later)
    change = rate_difference(before, after, _CONFIDENCE)
    return "steady" if not (change and change.excludes_zero) else "rising" if change.value > 0 else "falling"


def _over_time(seen: list[Occurrence], since: int, until: int) -> list[int]:
    counts = [0] * STEPS
    for each in seen:
        counts[min(max(0, (each.start_ns - since) * STEPS // (until - since)), STEPS - 1)] += each.calls
    return counts
