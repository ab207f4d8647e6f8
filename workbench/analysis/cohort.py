"""The tasks of one period, in memory, as the search for causes needs them."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spanloom.workbench.analysis.metrics import Metric
from spanloom.workbench.analysis.periods import Period
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries import findings, samples
from spanloom.workbench.store.search import Filter

SEGMENTS = ("workflow", "tenant", "service")
RELEASES = ("prompt_version", "agent_version")


class Trait(NamedTuple):
    """Something that a set of tasks has in common."""

    dimension: str  # one of SEGMENTS or RELEASES, or `model`, `tool` or `retrieval`
    name: str
    version: str = ""

    @property
    def family(self) -> tuple[str, str]:
        """Equal for the traits that replace each other."""
        return self.dimension, self.name if self.dimension in ("tool", "retrieval") else ""


class Usage(NamedTuple):
    """What tasks asked of one model, tool or source."""

    calls: int = 0
    failures: int = 0
    seconds: float = 0.0
    size: float = 0.0  # a model's tokens, or the bytes of a tool's results
    cost: float = 0.0


@dataclass
class Cohort:
    """Tasks are known by their position in `rows`."""

    rows: list[Any]
    values: list[float]
    members: defaultdict[Trait, list[int]] = field(default_factory=lambda: defaultdict(list))
    usage: defaultdict[Trait, dict[int, Any]] = field(default_factory=lambda: defaultdict(dict))
    findings: defaultdict[tuple[str, str], set[int]] = field(default_factory=lambda: defaultdict(set))
    by_workflow: defaultdict[str | None, set[int]] = field(default_factory=lambda: defaultdict(set))
    by_family: defaultdict[tuple[str, str], set[int]] = field(default_factory=lambda: defaultdict(set))

    def workflows_of(self, tasks: set[int]) -> set[str | None]:
        return {name for name, own in self.by_workflow.items() if not own.isdisjoint(tasks)}

    def running(self, workflows: set[str | None]) -> set[int]:
        return set().union(*(self.by_workflow[name] for name in workflows))

    def used(self, trait: Trait, tasks: set[int] | None = None, any_version: bool = False) -> Usage:
        rows = [
            row
            for other, by_task in self.usage.items()
            if (other.family == trait.family if any_version else other == trait)
            for task, row in by_task.items()
            if tasks is None or task in tasks
        ]
        return Usage(*map(sum, zip(*rows, strict=True)))


def load(store: Store, wanted: Filter, period: Period, metric: Metric) -> Cohort:
    rows = samples.measured(store, period.of(wanted), period.share, metric.measure)
    cohort = Cohort(rows, [row["value"] for row in rows])
    position = {row["id"]: at for at, row in enumerate(rows)}
    for dimension in (*SEGMENTS, *RELEASES):
        groups = defaultdict(list)
        for at, row in enumerate(rows):
            groups[row[dimension]].append(at)
        cohort.members |= {Trait(dimension, name): tasks for name, tasks in groups.items() if name is not None}
    usage: defaultdict[tuple[str, str, str], dict[int, Any]] = defaultdict(dict)
    for call in samples.usage(store, sorted(position)):
        by_task, task, used = usage[call[1:4]], position[call[0]], call[4:]
        by_task[task] = tuple(map(sum, zip(by_task[task], used, strict=True))) if task in by_task else used
    cohort.usage |= {Trait(*key): by_task for key, by_task in usage.items()}
    cohort.members |= {trait: list(by_task) for trait, by_task in cohort.usage.items()}
    for trait, tasks in cohort.members.items():
        cohort.by_family[trait.family].update(tasks)
    for at, row in enumerate(rows):
        cohort.by_workflow[row["workflow"]].add(at)
    for found in findings.of_tasks(store, sorted(position)):
        cohort.findings[found.kind, found.subject].add(position[found.task])
    return cohort
