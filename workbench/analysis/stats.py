"""Success, accuracy, retrieval quality, scores, cost, latency and failure modes, in all and by group."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import orjson

from spanloom.workbench.analysis.dimensions import OF_CALLS, dimension_named
from spanloom.workbench.analysis.intervals import Sample, percentile
from spanloom.workbench.analysis.kinds import FAILED
from spanloom.workbench.analysis.metrics import METRICS, SUCCEEDED, Delta, delta
from spanloom.workbench.analysis.periods import Period, latest_periods
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.search import Filter

_SUMMED = (
    *("input_tokens", "output_tokens", "cache_read_tokens", "cost", "unmetered_calls", "unpriced_calls", "steps"),
    *("tool_calls", "tool_failures", "retrievals", "empty_retrievals", "security_events"),
)
_PARTS = {"task": "seconds"} | {
    part: f"{part}_seconds" for part in ("model", "tool", "retrieval", "queue", "evaluation")
}
_PARTS["first_token"] = "first_token_seconds"
_TRACKED = [METRICS[name] for name in ("success", "tokens", "cost", "latency", "score", "checks", "trajectory")]
_SUMS = ", ".join(metric.sums for metric in _TRACKED)
_SAME_NAME = "c.task = own.task AND c.kind = own.kind AND c.name = own.name"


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
    (total,) = _Query(store, wanted, None).groups(periods)
    groups = _Query(store, wanted, by).groups(periods) if by else []
    return Stats(by, total, groups, *(periods or (None, None)))


class _Query:
    def __init__(self, store: Store, wanted: Filter, by: str | None) -> None:
        self.store, self.wanted, self.by = store, wanted, by
        self.key = "own.name" if by in OF_CALLS else f"tasks.{by}" if by else "NULL"

    def rows(self, columns: str, more: str = "", join: str = "", only: str = "1", period: Period | None = None) -> Any:
        """`columns` for each group, or for each group and value of `more`."""
        where, values = (period.of(self.wanted) if period else self.wanted).where()
        source = "tasks"
        if self.by in OF_CALLS:  # one row for each task and name, though a task may have called several versions
            source += f" CROSS JOIN calls own ON own.task = tasks.id AND own.kind = '{self.by}'"
            only += f" AND NOT EXISTS (SELECT 1 FROM calls c WHERE {_SAME_NAME} AND c.version < own.version)"
        keys = ", ".join(filter(None, (self.by and self.key, more)))
        sql = f"SELECT {self.key} AS key, {columns} FROM {source} {join} WHERE {where} AND {only}"
        return self.store.query(f"{sql} GROUP BY {keys}" if keys else sql, values).fetchall()

    def own_calls(self) -> dict[str | None, dict[str, Any]]:
        """By model or tool, the figures that come from its own calls and not from the whole of its tasks."""
        if self.by not in OF_CALLS:
            return {}
        where, values = self.wanted.where()
        sums = {name: name for name in ("input_tokens", "output_tokens", "cost")}
        if self.by == "tool":
            sums = {"tool_calls": "calls", "tool_failures": "failures", "repeats": "repeats"}
        columns = ", ".join(f"sum(own.{column}) AS {name}" for name, column in sums.items())
        rows = self.store.query(
            f"""SELECT own.name AS key, {columns}, group_concat(trim(own.durations, '[]')) AS of_call
            FROM tasks CROSS JOIN calls own ON own.task = tasks.id AND own.kind = ? WHERE {where} GROUP BY 1""",
            [self.by, *values],
        )
        return {row["key"]: dict(row) for row in rows}

    def groups(self, periods: tuple[Period, Period] | None) -> list[Group]:
        own = self.own_calls()
        groups = {row["key"]: _group(dict(row) | own.get(row["key"], {})) for row in self.rows(_columns())}
        scored = "CROSS JOIN scores s ON s.task = tasks.id", "s.score IS NOT NULL"
        scores: defaultdict[str | None, dict[str, Score]] = defaultdict(dict)
        for key, name, count, mean in self.rows("s.name, count(*), avg(s.score)", "s.name", *scored):
            scores[key][name] = Score(count, mean)
        modes = self.failure_modes()
        for key, group in groups.items():
            group.scores, group.failure_modes = scores[key], modes.get(key, {})
        if self.by in ("prompt_version", "agent_version"):
            self._against_predecessors(groups)
        elif periods:
            old, new = ({row[0]: _samples(row[1:]) for row in self.rows(_SUMS, period=each)} for each in periods)
            for key in old.keys() & new.keys() & groups.keys():
                groups[key].deltas = _deltas(old[key], new[key])
        return sorted(groups.values(), key=lambda group: (-group.tasks, group.name or ""))

    def failure_modes(self) -> dict[str | None, dict[str, int]]:
        """The commonest first. Failed tasks without one are `unknown`."""
        modes: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        only = f"(tasks.failure_mode IS NOT NULL OR {FAILED})"
        for key, mode, count in self.rows("tasks.failure_mode, count(*)", "tasks.failure_mode", only=only):
            modes[key][mode or "unknown"] = count
        return {key: dict(counts.most_common()) for key, counts in modes.items()}

    def _against_predecessors(self, groups: dict[str | None, Group]) -> None:
        """Each version against the one that it replaced, in the workflows where it did."""
        columns = f"tasks.workflow, min(tasks.start_ns), {_SUMS}"
        rows = sorted(self.rows(columns, "tasks.workflow", only="key NOT NULL"), key=lambda row: row[2])
        latest: dict[str | None, Any] = {}
        successions: defaultdict[tuple[str, str], list[Any]] = defaultdict(list)
        for row in rows:
            if previous := latest.get(row[1]):
                successions[previous[0], row[0]].append((previous[3:], row[3:]))
            latest[row[1]] = row
        for (old, new), pairs in sorted(successions.items(), key=lambda each: len(each[1])):
            sides = ([sum(column) for column in zip(*side, strict=True)] for side in zip(*pairs, strict=True))
            if new in groups:  # it may have arrived since the last query
                groups[new].baseline, groups[new].deltas = old, _deltas(*map(_samples, sides))


def _columns() -> str:
    columns = {name: f"sum(tasks.{name})" for name in _SUMMED}
    repeats = "SELECT sum(c.repeats) FROM calls c WHERE c.task = tasks.id AND c.kind = 'tool'"
    columns |= {
        "tasks": "count(*)",
        "ended": "sum(tasks.status != 'pending')",
        "succeeded": f"sum({SUCCEEDED})",
        "failed": f"sum({FAILED})",
        "metered": "count(tasks.tokens)",
        "priced": "count(tasks.cost)",
        "repeats": f"total(({repeats})) FILTER (WHERE tasks.repeated_calls)",
        "counted": "sum(tasks.retrievals) FILTER (WHERE tasks.documents IS NOT NULL)",
        "followed": "sum(tasks.documents) FILTER (WHERE tasks.documents_in_prompt IS NOT NULL)",
        "in_prompt": "sum(tasks.documents_in_prompt)",
        "citing": "avg(tasks.documents_cited > 0) FILTER (WHERE tasks.documents_in_prompt)",
        "trajectory": "avg(tasks.trajectory_score)",
    }
    for part, name in _PARTS.items():
        present = "" if part == "task" else f" FILTER (WHERE tasks.{name} > 0)"
        columns[f"of_{part}"] = f"group_concat(CAST(tasks.{name} * 1e6 + 0.5 AS INTEGER)){present}"
    return ", ".join(f"{sql} AS {name}" for name, sql in columns.items())


def _group(row: dict[str, Any]) -> Group:
    counts = [row[name] for name in ("input_tokens", "output_tokens") if row[name] is not None]
    tokens = sum(counts) if counts else None
    latency = {part: _latency(row[f"of_{part}"], 1e6) for part in _PARTS if row[f"of_{part}"]}
    if "of_call" in row:
        latency["call"] = _latency(row["of_call"], 1)
    return Group(
        name=row["key"],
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
        **{name: row[name] for name in _SUMMED if name not in ("steps", "empty_retrievals")},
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
