"""What the tasks of a cause do differently from those before them."""

from collections.abc import Iterator
from dataclasses import dataclass

from spanloom.workbench.analysis.attribution import CONFIDENCE, Suspect
from spanloom.workbench.analysis.cohort import Cohort, Trait, Usage
from spanloom.workbench.analysis.intervals import Sample, rate_difference
from spanloom.workbench.analysis.metrics import ADDS_UP, FEW_TASKS, Metric, Unit, show
from spanloom.workbench.store.detection.kinds import KINDS


@dataclass(frozen=True)
class Evidence:
    kind: str  # a kind of finding; or `calls`, `size`, `seconds`, `failures` or `price`
    subject: str
    message: str


def evidence_for(suspect: Suspect, earlier: Cohort, later: Cohort, metric: Metric) -> Iterator[Evidence]:
    """What these tasks do differently: findings first, then the calls that changed most."""
    tasks = suspect.tasks
    peers = suspect.peers & earlier.running(later.workflows_of(tasks)) or suspect.peers
    few = min(len(tasks), len(peers)) < FEW_TASKS
    worse = (suspect.effect > 0) != metric.higher_is_better
    ranked: list[tuple[float, Evidence]] = []
    security = metric.name == "security"  # nothing that the agent calls explains an attack on it
    confidence = CONFIDENCE if suspect.certain else 0.95
    for key in sorted(
        key for key in {*earlier.findings, *later.findings} if key[0] == "security_event" or not security
    ):
        was, now = len(peers & earlier.findings[key]), len(tasks & later.findings[key])
        rise = rate_difference(Sample.of_hits(was, len(peers)), Sample.of_hits(now, len(tasks)), confidence)
        if rise and (rise.value > 0) == worse and (rise.excludes_zero or (few and abs(rise.value) >= 0.3)):
            shares = f"in {now / len(tasks):.0%} of these tasks, against {was / len(peers):.0%} before"
            ranked.append((abs(rise.value), Evidence(*key, f"{KINDS[key[0]].title} ({key[0]}): {key[1]}, {shares}")))
    yield from (evidence for _, evidence in sorted(ranked, key=lambda each: -each[0])[:2])
    if security:
        return
    ranked = []
    for trait in {trait.family: trait for trait in later.usage}.values():
        ranked += _call_changes(
            trait, earlier.used(trait, peers, True), later.used(trait, tasks, True), peers, tasks, metric
        )
    yield from (evidence for _, evidence in sorted(ranked, key=lambda each: -each[0])[:3])


def _call_changes(
    trait: Trait, old: Usage, new: Usage, peers: set[int], tasks: set[int], metric: Metric
) -> Iterator[tuple[float, Evidence]]:
    subject = trait.family[1] or "the model"
    measures: list[tuple[str, str, Unit, float, float]] = [
        ("calls", "calls per task", "count", old.calls / len(peers), new.calls / len(tasks))
    ]
    if old.calls and new.calls:
        if metric.name == "latency":
            measures.append(("seconds", "time per call", "seconds", old.seconds / old.calls, new.seconds / new.calls))
        elif metric.name in ADDS_UP:
            label = "tokens per call" if trait.dimension == "model" else "bytes per result"
            was, now = (used.size / max(1, used.calls - used.failures) for used in (old, new))
            measures.append(("size", label, "count", was, now))
        else:
            measures.append(("failures", "calls that fail", "rate", old.failures / old.calls, new.failures / new.calls))
        if metric.name == "cost" and old.size and new.size:
            measures.append(
                ("price", "cost per million tokens", "usd", 1e6 * old.cost / old.size, 1e6 * new.cost / new.size)
            )
    for kind, label, unit, was, now in measures:
        floor = {"calls": 0.25, "failures": 0.03}.get(kind, 0.0)
        if abs(now - was) > max(0.2 * min(was, now), floor):
            message = f"{subject}: {label} went from {show(was, unit)} to {show(now, unit)}"
            yield abs(now - was) / max(was, now), Evidence(kind, subject, message)
