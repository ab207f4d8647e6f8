"""Success, accuracy, retrieval quality, scores, cost, latency and failure modes, in all and by group."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from spanloom.core.errors import UserError
from spanloom.workbench.analysis.dimensions import dimension_named
from spanloom.workbench.analysis.intervals import Sample, percentile
from spanloom.workbench.analysis.metrics import FALSE_ALARMS, METRICS, Delta, delta
from spanloom.workbench.analysis.periods import Period, latest_periods
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries.groups import PARTS, SUMMED, Clusters, Groups
from spanloom.workbench.store.results import Success
from spanloom.workbench.store.search import Filter

_NAMES = ("success", "completion", "tokens", "cost", "latency", "score", "checks", "trajectory")
_TRACKED = [METRICS[name] for name in _NAMES]
VERSIONS = ("prompt_version", "agent_version")
"""These groups have no deltas: `compare` says what a version changed."""
SORTS: dict[str, Callable[["Group"], float | None]] = {
    "tasks": lambda group: group.tasks,
    "failed": lambda group: group.failed,
    "success": lambda group: None if group.success_rate is None else -group.success_rate,
    "completion": lambda group: None if group.completion_rate is None else -group.completion_rate,
    "tokens": lambda group: group.tokens,
    "tokens_per_task": lambda group: group.tokens_per_task,
    "cost": lambda group: group.cost,
    "cost_per_task": lambda group: group.cost_per_task,
    "latency": lambda group: it.p95 if (it := group.latency.get("call") or group.latency.get("task")) else None,
    "name": lambda group: 0,
}
"""The highest comes first."""


@dataclass(frozen=True)
class Latency:
    count: int
    mean: float
    p50: float
    p95: float
    p99: float


@dataclass(frozen=True)
class MeanScore:
    count: int
    mean: float


@dataclass
class Group:
    """None means unknown. By model or tool, a group is the tasks that called it, so groups overlap."""

    name: str | None
    tasks: int
    failed: int
    pending: int
    unknown: int  # how they ended
    completion_rate: float | None  # of the tasks whose end is known, those that ran to their end
    succeeded: int
    judged: int  # conversations, and tasks that are in none
    success_rate: float | None
    success: Success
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
    tokens: int | None  # by model, its own steps, tokens and cost
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    tokens_per_task: float | None
    cost: float | None
    cost_per_task: float | None
    unmetered_calls: int
    unpriced_calls: int
    latency: dict[str, Latency]  # per task, over the tasks that have that part; `call` is one model or tool call
    scores: dict[str, MeanScore] = field(default_factory=dict)
    failure_modes: dict[str, int] = field(default_factory=dict)
    deltas: list[Delta] = field(default_factory=list)


@dataclass(frozen=True)
class Stats:
    by: str | None
    total: Group
    groups: list[Group]
    before: Period | None  # the periods of the regression deltas
    after: Period | None


def stats(store: Store, wanted: Filter, by: str | None = None, sort: str = "tasks") -> Stats | None:
    """None if no task matches."""
    by = dimension_named(by) if by else None
    if not (rank := SORTS.get(sort.lower().replace("-", "_"))):
        raise UserError(f"cannot sort by {sort!r}; choose from {', '.join(SORTS)}")
    if not store.find(wanted, limit=1):
        return None
    periods = latest_periods(store, wanted)
    (total,), groups = _groups(store, wanted, None), _groups(store, wanted, by) if by else []
    if periods:
        grouped = None if by in VERSIONS else by
        before, after = (Groups(store, period.of(wanted), grouped).clusters(_NAMES) for period in periods)
        _set_deltas([total], before[0], after[0])
        _set_deltas(groups, before[1], after[1])
    groups.sort(key=lambda group: ((value := rank(group)) is None, -(value or 0), group.name or ""))
    return Stats(by, total, groups, *(periods or (None, None)))


def _groups(store: Store, wanted: Filter, by: str | None) -> list[Group]:
    query = Groups(store, wanted, by)
    success = query.success()
    groups = {key: _group(key, row, success.get(key, Success())) for key, row in query.figures().items()}
    scores: defaultdict[str | None, dict[str, MeanScore]] = defaultdict(dict)
    for key, name, count, total in query.scores():
        known = scores[key].get(name, MeanScore(0, 0))
        scores[key][name] = MeanScore(known.count + count, (known.count * known.mean + total) / (known.count + count))
    modes: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for key, mode, count in query.failure_modes():
        modes[key][mode or "unknown"] = count
    for key, group in groups.items():
        group.scores, group.failure_modes = scores[key], dict(modes[key].most_common())
    return list(groups.values())


def _group(key: str | None, row: dict[str, Any], success: Success) -> Group:
    counts = [row[name] for name in ("input_tokens", "output_tokens") if row[name] is not None]
    tokens = sum(counts) if counts else None
    latency = {part: _latency(row[f"of_{part}"], 1e6) for part in PARTS if row[f"of_{part}"]}
    if "of_call" in row:
        latency["call"] = _latency(row["of_call"], 1)
    return Group(
        name=key,
        tasks=row["tasks"],
        failed=row["failed"],
        pending=row["tasks"] - row["ended"] - row["unknown"],
        unknown=row["unknown"],
        completion_rate=_ratio(row["completed"], row["ended"]),
        succeeded=success.succeeded,
        judged=success.judged,
        success_rate=success.rate,
        success=success,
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


def _set_deltas(groups: list[Group], before: Clusters, after: Clusters) -> None:
    """Some of many deltas always look clear by chance, so their intervals hold all together."""
    pairs = [
        (group, metric, old, new)
        for group in groups
        for metric, old, new in zip(_TRACKED, before.get(group.name, ()), after.get(group.name, ()), strict=False)
        if old[0] and new[0]
    ]
    for group, metric, old, new in pairs:
        change = delta(metric, _independent(*old), _independent(*new), 1 - FALSE_ALARMS / len(pairs))
        group.deltas.append(replace(change, before_count=int(old[0]), after_count=int(new[0])))


def _independent(n: float, y: float, squares: float, yy: float, yn: float, nn: float) -> Sample:
    """As many independent values as these are worth, since the turns of a conversation are alike."""
    mean = y / n
    within, between = squares - y * mean, yy - 2 * mean * yn + mean**2 * nn
    clusters = n * n / nn
    design_effect = (
        between / within * clusters / (clusters - 1) if within > 1e-12 * squares and clusters > 1 else nn / n
    )
    count = max(1, round(n / max(1, design_effect)))
    return Sample(count, y * count / n, squares * count / n)


def _ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if whole and part is not None else None


def _latency(listed: str, per_second: float) -> Latency:
    values = sorted(orjson.loads(f"[{listed}]"))
    ranks = (percentile(values, share) / per_second for share in (0.5, 0.95, 0.99))
    return Latency(len(values), sum(values) / len(values) / per_second, *ranks)
