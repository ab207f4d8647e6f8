"""A sample of tasks in memory, column by column, with the versions that each ran on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spanloom.workbench.analysis.intervals import Sample, rate_difference
from spanloom.workbench.analysis.metrics import TaskMetric
from spanloom.workbench.analysis.strata import (
    BASELINE,
    CANDIDATE,
    CONTROL,
    Codes,
    Floats,
    Mask,
    Observations,
    among,
    crossed,
    is_first,
    totals,
)
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.measures import OF_TASKS, SCORE
from spanloom.workbench.store.queries import samples

SEGMENTS = ("workflow", "tenant", "service")
RELEASES = ("prompt_version", "agent_version")
_GAPS = {"tokens": "unmetered", "cost": "unpriced"}
_MOST_PARTIAL = 0.25
_MOST_TRAITS = 40  # of one dimension or one family; the rarer ones count as one
_TOGETHER = 0.1  # models that share fewer of their tasks than this replace each other


class Trait(NamedTuple):
    """Something that a set of tasks has in common."""

    dimension: str  # one of SEGMENTS or RELEASES, or `model`, `tool` or `retrieval`
    name: str
    version: str = ""

    @property
    def is_named(self) -> bool:
        return bool(self.version if self.dimension == "tool" else self.name)

    @property
    def label(self) -> str:
        """As `compare` takes it."""
        return f"{self.name}@{self.version}" if self.dimension == "tool" else self.version or self.name

    def __str__(self) -> str:
        version = f" version {self.version}" if self.version and self.version != self.name else ""
        return f"{self.dimension.replace('_', ' ')} {self.name or '(none)'}{version}"


class Usage(NamedTuple):
    """What tasks asked of one model, tool or source."""

    calls: float = 0
    failures: float = 0
    seconds: float = 0.0
    size: float = 0.0  # a model's tokens, or the bytes of a tool's results
    cost: float = 0.0


@dataclass(frozen=True)
class Family:
    """Traits that replace each other, such as the versions of one tool."""

    traits: list[Trait]
    codes: Codes  # 0 for none of them, then one for each trait, and one more for several


class Cohort:
    """Tasks are known by their position, and the oldest is first."""

    def __init__(self, store: Store, tasks: Iterable[int], metrics: Sequence[TaskMetric]) -> None:
        names = [metric.measure for metric in metrics if not metric.is_evaluation]
        found = samples.columns(store, sorted(set(tasks)), [*names, *_GAPS.values()])
        self.ids: Codes = np.array(found["id"], np.int64)
        self.trace_ids: Sequence[str] = found["trace_id"]
        self.time_ns: Codes = np.array(found["start_ns"], np.int64)
        self.conversation = _numbered(found["conversation"])[1]
        self.values: dict[str, Floats] = {name: np.array(found[name], float) for name in names}
        """By measure. NaN is unknown, and so is a sum that lacks a call."""
        self.partial: dict[str, Mask] = {name: np.array(found[gap], bool) for name, gap in _GAPS.items()}
        for name in self.partial.keys() & self.values.keys():
            self.values[name][self.partial[name]] = np.nan
        self._load_scores(store)
        self.codes: dict[str, Codes] = {}
        self.members: dict[Trait, Mask] = {}
        self.families: list[Family] = []
        for dimension in OF_TASKS:
            labels, self.codes[dimension] = _numbered(found[dimension])
            common = np.argsort(-np.bincount(self.codes[dimension]), kind="stable")[:_MOST_TRAITS]
            traits = {Trait(dimension, labels[code] or ""): self.codes[dimension] == code for code in common}
            self.members |= traits
            if dimension in RELEASES:
                self.families.append(self._family(list(traits)))
        self._usage: dict[Trait, tuple[Codes, Floats]] = {}
        self._load_calls(store)
        hit: defaultdict[Trait, list[int]] = defaultdict(list)
        for kind, name, task in samples.outages(store, sorted(self.ids.tolist())):
            hit[Trait(kind, name)].append(task)
        commonest = sorted(hit, key=lambda trait: (-len(hit[trait]), trait))[:_MOST_TRAITS]
        self.outages = {trait: self.having(hit[trait]) for trait in commonest}
        """The tasks in which a service was at fault."""

    def __len__(self) -> int:
        return len(self.ids)

    def having(self, ids: Iterable[int]) -> Mask:
        return np.isin(self.ids, list(ids))

    def conversations(self, tasks: Mask) -> int:
        return int(np.count_nonzero(np.bincount(self.conversation[tasks])))

    def sample(self, metric: TaskMetric, side: Codes, rows: Mask) -> Mask:
        """What was said of a whole conversation counts once, and not at all if that was on both sides."""
        if metric.measure not in self._of_conversations:
            return rows
        was, now = (totals(rows & (side == each), self.conversation) > 0 for each in (BASELINE, CANDIDATE))
        eligible = rows & ~(was & now)[self.conversation] & ((side != CONTROL) | ~(was | now)[self.conversation])
        return among(eligible, is_first(self.conversation[eligible]))

    def observed(self, values: Floats, side: Codes, rows: Mask, metric: TaskMetric) -> Observations:
        conversation, workflow = crossed(self.conversation[rows]), crossed(self.codes["workflow"][rows])
        return Observations(values[rows], side[rows], conversation, workflow, self.time_ns[rows], metric.unit).tamed()

    def shortfall(self, metric: TaskMetric, sides: Mapping[str, Mask]) -> str | None:
        """Why two sides' sums cannot be compared: the tasks that have all of theirs may be unlike the rest."""
        if (partial := self.partial.get(metric.measure)) is None:
            return None
        was, now = (Sample.of_hits(int(partial[side].sum()), int(side.sum())) for side in sides.values())
        gap = rate_difference(was, now)
        if max(was.mean, now.mean) <= _MOST_PARTIAL and not (gap and gap.excludes_zero and abs(gap.value) > 0.01):
            return None
        shares = (f"{each.mean:.0%} of the tasks {name}" for name, each in zip(sides, (was, now), strict=True))
        lacking = "usage" if metric.name == "tokens" else "usage or a full price"
        return f"a model call lacks {lacking} in {' and '.join(shares)}"

    @property
    def called(self) -> list[Trait]:
        return list(self._usage)

    def usage_by_task(self, traits: Iterable[Trait]) -> Floats:
        """A row for each task, and a column for each field of `Usage`."""
        table = np.zeros((len(self), len(Usage._fields)))
        for trait in traits:
            np.add.at(table, *self._usage[trait])
        return table

    def usage(self, traits: Iterable[Trait], tasks: Mask | Floats) -> Usage:
        """Of some tasks, or of all by their weights."""
        parts = [tasks[at] @ figures for at, figures in map(self._usage.__getitem__, traits)]
        return Usage(*np.sum(parts, 0).tolist()) if parts else Usage()

    def kin(self, trait: Trait) -> list[Trait]:
        """Every version of this tool or source, or every model."""
        alike = (other for other in self._usage if other.dimension == trait.dimension)
        return [other for other in alike if trait.dimension == "model" or other.name == trait.name]

    def _positions(self, ids: Any) -> Codes:
        order = np.argsort(self.ids)
        return np.asarray(order[np.searchsorted(self.ids, ids, sorter=order)])

    def _load_scores(self, store: Store) -> None:
        rows: defaultdict[str, dict[int, float]] = defaultdict(dict)
        ids = sorted(self.ids.tolist())
        shared = samples.scores_of_conversations(store, ids)
        self._of_conversations = {"success", *(SCORE + name for _, name, _ in shared)}
        for task, name, score in (*shared, *samples.scores(store, ids)):
            rows[SCORE + name][task] = score
        for name, scores in sorted(rows.items()):
            self.values[name] = np.full(len(self), np.nan)
            self.values[name][self._positions(list(scores))] = list(scores.values())

    def _load_calls(self, store: Store) -> None:
        rows: defaultdict[tuple[str, str, str], list[Any]] = defaultdict(list)
        for row in samples.usage(store, sorted(self.ids.tolist())):
            rows[row[:3]].append(row[3:])
        tools: defaultdict[str, list[Trait]] = defaultdict(list)
        for key in sorted(rows, key=lambda key: (-len(rows[key]), key))[: 10 * _MOST_TRAITS]:
            trait, table = Trait(*key), np.array(rows[key], float)
            at = self._positions(table[:, 0])
            self._usage[trait] = at, table[:, 1:]
            self.members[trait] = np.bincount(at, minlength=len(self)) > 0
            if trait.dimension == "tool":
                tools[trait.name].append(trait)
        self.families += [self._family(traits) for traits in (*self._alternatives(), *tools.values())]

    def _alternatives(self) -> list[list[Trait]]:
        """Models that one task calls together, as a router and a writer or a model and its fallback, are not such."""
        families: list[list[Trait]] = []
        for model in self.kin(Trait("model", "")):
            used, tasks = self.usage([model], self.members[model]), self.members[model]
            if not model.version and used.failures == used.calls:
                continue  # nothing answered, so its version is unknown
            for family in families:
                if np.mean([self.members[other][tasks] for other in family], 1).sum() < _TOGETHER:
                    family.append(model)
                    break
            else:
                families.append([model])
        return families

    def _family(self, traits: list[Trait]) -> Family:
        traits = traits[:_MOST_TRAITS]
        table = np.array([self.members[trait] for trait in traits])
        count = table.sum(0)
        return Family(traits, np.where(count > 1, len(traits) + 1, (table.argmax(0) + 1) * count))


def _numbered(labels: Sequence[Any]) -> tuple[list[Any], Codes]:
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    return list(numbers), np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels))
