"""One prompt, model, tool or agent version against another."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from spanloom.core.errors import UserError
from spanloom.workbench.analysis.dimensions import VERSIONED, dimension_named
from spanloom.workbench.analysis.intervals import Sample, rate_difference
from spanloom.workbench.analysis.metrics import METRICS, Delta, Metric, delta
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.measures import OF_CALLS
from spanloom.workbench.store.queries import samples
from spanloom.workbench.store.search import Filter
from spanloom.workbench.store.times import counted

_COMPARED = [
    *(METRICS[name] for name in ("success", "tokens", "cost", "latency", "steps", "tool_failures", "trajectory")),
    Metric("repeats", "tasks with a repeated call", "rate"),
]
_CALL_FAILURES = Metric("call_failures", "tasks in which it failed", "rate")
_CALL_SECONDS = Metric("call_seconds", "time per call", "seconds")
_LISTED = 12


@dataclass(frozen=True)
class Version:
    by: str  # prompt_version, agent_version, model or tool
    name: str  # for a tool, `tool@version`
    tasks: int
    since: int
    until: int
    workflows: frozenset[str | None] = field(repr=False)

    @property
    def tool(self) -> str:
        return self.name.rpartition("@")[0] if self.by == "tool" else ""


@dataclass(frozen=True)
class Side:
    name: str
    tasks: int
    since: int
    until: int


@dataclass(frozen=True)
class Comparison:
    by: str
    baseline: Side
    candidate: Side
    deltas: list[Delta]
    verdict: str
    notes: list[str]


def versions(store: Store, wanted: Filter, by: str) -> list[Version]:
    """In order of first use."""
    by = dimension_named(by, VERSIONED)
    parts = defaultdict(list)
    for key, *part in samples.versions(store, wanted, by):
        parts[key].append(part)
    found = []
    for key, part in parts.items():
        workflows, counts, firsts, lasts = zip(*part, strict=True)
        found.append(Version(by, key, sum(counts), min(firsts), max(lasts), frozenset(workflows)))
    return sorted(found, key=lambda version: (version.since, version.name))


def compare(
    store: Store, wanted: Filter, baseline: str | None = None, candidate: str | None = None, by: str | None = None
) -> Comparison:
    """Without names: the newest version against the one before it. With one name: that against the one before it."""
    old, new = _choose(store, wanted, [name for name in (baseline, candidate) if name], by)
    metrics = [*_COMPARED, *((_CALL_FAILURES, _CALL_SECONDS) if old.by in OF_CALLS else ())]
    measures = [metric.measure for metric in metrics]
    sides = [
        {row[0]: row for row in samples.of_version(store, wanted, old.by, version.name, measures)}
        for version in (old, new)
    ]
    notes = []
    if both := sides[0].keys() & sides[1].keys():
        notes.append(f"Left out for using both: {counted(len(both), 'task')}.")
    shared = old.workflows & new.workflows
    if shared and old.workflows != new.workflows:
        notes.append(
            f"Only the workflows that ran both are compared: {', '.join(sorted(each or '-' for each in shared))}."
        )
    kept = [
        [row for task, row in side.items() if task not in both and (not shared or row[2] in shared)] for side in sides
    ]
    if not all(kept):
        raise UserError(f"there is nothing to compare: no task used {(new if kept[0] else old).name} without the other")
    columns_of = [list(zip(*rows, strict=True)) for rows in kept]
    found = [
        delta(metric, *(Sample.of(value for value in side[at] if value is not None) for side in columns_of))
        for at, metric in enumerate(metrics, 4)
    ]
    deltas = [*filter(None, found), *_scores(store, *(set(side[0]) for side in columns_of))]
    first, second = (
        Side(version.name, len(side[0]), min(side[1]), max(side[1]))
        for version, side in zip((old, new), columns_of, strict=True)
    )
    for at, dimension in ((2, "workflow"), (3, "tenant")):
        notes += _imbalance(dimension, columns_of[0][at], columns_of[1][at])
    if first.until < second.since or second.until < first.since:
        notes.append("They did not run at the same time, so whatever else changed in between is counted too.")
    return Comparison(old.by, first, second, deltas, _verdict(first, second, deltas), notes)


def _choose(store: Store, wanted: Filter, names: list[str], by: str | None) -> tuple[Version, Version]:
    seen: list[Version] = []
    for dimension in [by] if by else VERSIONED:
        known = [each for each in versions(store, wanted, dimension) if each.tool in ("", wanted.tool or each.tool)]
        seen += known
        if len(names) == 2:
            olds, news = (_called(store, known, name) for name in names)
            pairs = [(old, new) for old in olds for new in news if old != new and old.tool == new.tool]
            if len(pairs) > 1:
                choices = "; ".join(f"{old.name} {new.name}" for old, new in pairs[:_LISTED])
                raise UserError(f"{' and '.join(names)} could mean several pairs; choose from {choices}")
            if pairs:
                return pairs[0]
            continue
        for new in reversed(_called(store, known, names[0]) if names else known):
            for old in reversed(known[: known.index(new)]):
                if old.tool == new.tool and old.workflows & new.workflows:
                    return old, new
    listed = ", ".join(version.name for version in sorted(seen, key=lambda version: -version.tasks)[:_LISTED])
    asked = f"{' and '.join(names)} are not two versions of one thing" if names[1:] else "no version has an earlier one"
    if names and not names[1:]:
        asked = f"{names[0]} is not a version with an earlier one"
    raise UserError(f"there is nothing to compare: {asked}; the tasks have {listed or 'no versions'}")


def _called(store: Store, known: list[Version], name: str) -> list[Version]:
    """By its full name; or a tool's by its version alone, and a model's by the name that was asked for."""
    if exact := [
        version for version in known if name in (version.name, version.tool and version.name.rpartition("@")[2])
    ]:
        return exact
    if not known or known[0].by != "model":
        return []
    answered = samples.models_answering(store, name)
    return [version for version in known if version.name in answered]


def _scores(store: Store, old: set[int], new: set[int]) -> list[Delta]:
    values: defaultdict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for task, name, score in samples.scores(store, sorted(old | new)):
        values[name][task in new].append(score)
    found = []
    for name, sides in sorted(values.items()):
        passes = {*sides[0], *sides[1]} <= {0, 1}
        metric = Metric(name, f"{name} score", "rate" if passes else "score", higher_is_better=True)
        found.append(delta(metric, *map(Sample.of, sides)))
    return list(filter(None, found))


def _imbalance(dimension: str, old: tuple[Any, ...], new: tuple[Any, ...]) -> list[str]:
    counts = Counter(old), Counter(new)
    name = max(counts[0] | counts[1], key=lambda each: abs(counts[0][each] / len(old) - counts[1][each] / len(new)))
    was, now = (Sample.of_hits(count[name], count.total()) for count in counts)
    gap = rate_difference(was, now, 0.999)
    if not (gap and gap.excludes_zero and abs(gap.value) > 0.1):
        return []
    return [f"Their traffic differs: {dimension} {name} is {was.mean:.0%} against {now.mean:.0%}. Try --{dimension}."]


def _verdict(old: Side, new: Side, deltas: list[Delta]) -> str:
    labels = {word: [each.label for each in deltas if each.verdict == word] for word in ("worse", "better")}
    parts = [f"{word} in {', '.join(found)}" for word, found in labels.items() if found]
    if parts:
        return f"Against {old.name}, {new.name} is {'; and '.join(parts)}."
    if min(old.tasks, new.tasks) < 2:
        return f"One task is too few to tell {new.name} from {old.name}."
    return f"{new.name} does not clearly differ from {old.name} on {old.tasks:,} and {new.tasks:,} tasks."
