"""Success, accuracy, retrieval quality, scores, cost, latency and failure modes, in all and by group."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import orjson

from spanloom.workbench.analysis.dimensions import dimension_named
from spanloom.workbench.analysis.intervals import Sample, percentile
from spanloom.workbench.analysis.metrics import METRICS, Delta, delta
from spanloom.workbench.analysis.periods import Period, latest_periods
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries.groups import PARTS, SUMMED, Groups
from spanloom.workbench.store.search import Filter

_TRACKED = [METRICS[name] for name in ("success", "tokens", "cost", "latency", "score", "checks", "trajectory")]
_MEASURES = [metric.measure for metric in _TRACKED]


@dataclass(frozen=True)
class Latency:
    count: int
    mean: float
    p50: float
    p95: float
    p99: float


@dataclass(frozen=True)
class Score:
    count: int
    mean: float


@dataclass
class Group:
    """None means unknown. By model or tool, a group is the tasks that called it, so groups overlap."""

    name: str | None
    tasks: int
    failed: int
    pending: int
    success_rate: float | None  # of the tasks that have ended
    steps_per_task: float
    tool_calls: int
    tool_failures: int
    tool_accuracy: float | None  # calls that neither failed nor repeated an earlier one; by tool, its own calls
    retrievals: int
    retrieval_hit_rate: float | None  # retrievals that returned a document
    documents_used_rate: float | None  # documents that reached a prompt
    citation_rate: float | None  # tasks with documents in a prompt whose answer cites one
    trajectory_score: float | None
    security_events: int
    tokens: int | None  # by model, its own tokens and cost
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    tokens_per_task: float | None
    cost: float | None
    cost_per_task: float | None
    unmetered_calls: int
    unpriced_calls: int
    latency: dict[str, Latency]  # per task, over the tasks that have that part; `call` is one model or tool call
    scores: dict[str, Score] = field(default_factory=dict)
    failure_modes: dict[str, int] = field(default_factory=dict)
    baseline: str | None = None  # the version that `deltas` are against; None for the period before
    deltas: list[Delta] = field(default_factory=list)


@dataclass(frozen=True)
class Stats:
    by: str | None
    total: Group
    groups: list[Group]  # the largest first
    before: Period | None  # the periods of the regression deltas
    after: Period | None


def stats(store: Store, wanted: Filter, by: str | None = None) -> Stats | None:
    """None if no task matches."""
    by = dimension_named(by) if by else None
    if not store.find(wanted, limit=1):
        return None
    periods = latest_periods(store, wanted)
    (total,) = _groups(store, wanted, None, periods)
    groups = _groups(store, wanted, by, periods) if by else []
    return Stats(by, total, groups, *(periods or (None, None)))


def _groups(store: Store, wanted: Filter, by: str | None, periods: tuple[Period, Period] | None) -> list[Group]:
    query = Groups(store, wanted, by)
    groups = {key: _group(key, row) for key, row in query.figures().items()}
    scores: defaultdict[str | None, dict[str, Score]] = defaultdict(dict)
    for key, name, count, mean in query.scores():
        scores[key][name] = Score(count, mean)
    modes: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for key, mode, count in query.failure_modes():
        modes[key][mode or "unknown"] = count
    for key, group in groups.items():
        group.scores, group.failure_modes = scores[key], dict(modes[key].most_common())
    if by in ("prompt_version", "agent_version"):
        _against_predecessors(query, groups)
    elif periods:
        sums = (Groups(store, period.of(wanted), by).sums(_MEASURES) for period in periods)
        old, new = ({row[0]: _samples(row[1:]) for row in rows} for rows in sums)
        for key in old.keys() & new.keys() & groups.keys():
            groups[key].deltas = _deltas(old[key], new[key])
    return sorted(groups.values(), key=lambda group: (-group.tasks, group.name or ""))


def _against_predecessors(query: Groups, groups: dict[str | None, Group]) -> None:
    """Each version against the one that it replaced, in the workflows where it did."""
    latest: dict[str | None, Any] = {}
    successions: defaultdict[tuple[str, str], list[Any]] = defaultdict(list)
    for row in sorted(query.sums_by_workflow(_MEASURES), key=lambda row: row[2]):
        if previous := latest.get(row[1]):
            successions[previous[0], row[0]].append((previous[3:], row[3:]))
        latest[row[1]] = row
    for (old, new), pairs in sorted(successions.items(), key=lambda each: len(each[1])):
        sides = ([sum(column) for column in zip(*side, strict=True)] for side in zip(*pairs, strict=True))
        if new in groups:  # it may have arrived since the last query
            groups[new].baseline, groups[new].deltas = old, _deltas(*map(_samples, sides))


def _group(key: str | None, row: dict[str, Any]) -> Group:
    counts = [row[name] for name in ("input_tokens", "output_tokens") if row[name] is not None]
    tokens = sum(counts) if counts else None
    latency = {part: _latency(row[f"of_{part}"], 1e6) for part in PARTS if row[f"of_{part}"]}
    if "of_call" in row:
        latency["call"] = _latency(row["of_call"], 1)
    return Group(
        name=key,
        tasks=row["tasks"],
        failed=row["failed"],
        pending=row["tasks"] - row["ended"],
        success_rate=_ratio(row["succeeded"], row["ended"]),
        steps_per_task=row["steps"] / row["tasks"],
        tool_accuracy=_ratio(max(0, row["tool_calls"] - row["tool_failures"] - row["repeats"]), row["tool_calls"]),
        retrieval_hit_rate=_ratio((row["counted"] or 0) - row["empty_retrievals"], row["counted"]),
        documents_used_rate=_ratio(row["in_prompt"], row["followed"]),
        citation_rate=row["citing"],
        trajectory_score=row["trajectory"],
        tokens=tokens,
        tokens_per_task=_ratio(tokens, row["metered"]),
        cost_per_task=_ratio(row["cost"], row["priced"]),
        latency=latency,
        **{name: row[name] for name in SUMMED if name not in ("steps", "empty_retrievals")},
    )


def _samples(sums: Any) -> list[Sample]:
    return [Sample(*sums[at : at + 3]) for at in range(0, len(sums), 3)]


def _deltas(before: list[Sample], after: list[Sample]) -> list[Delta]:
    return list(filter(None, map(delta, _TRACKED, before, after)))


def _ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if whole and part is not None else None


def _latency(listed: str, per_second: float) -> Latency:
    values = sorted(orjson.loads(f"[{listed}]"))
    ranks = (percentile(values, share) / per_second for share in (0.5, 0.95, 0.99))
    return Latency(len(values), sum(values) / len(values) / per_second, *ranks)
