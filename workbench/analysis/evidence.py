"""What the tasks of a cause do differently from those before them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from spanloom.workbench.analysis.attribution import CONFIDENCE, Periods, Suspect
from spanloom.workbench.analysis.cohort import RELEASES, Trait, Usage
from spanloom.workbench.analysis.intervals import Sample, rate_difference
from spanloom.workbench.analysis.metrics import ADDS_UP, FEW_TASKS, TaskMetric, Unit, show
from spanloom.workbench.analysis.strata import Floats, Mask
from spanloom.workbench.store.detection.kinds import KINDS


@dataclass(frozen=True)
class SuspectEvidence:
    kind: str  # a kind of finding; or `calls`, `size`, `seconds`, `failures` or `price`
    subject: str
    message: str


def evidence_for(
    suspect: Suspect, periods: Periods, findings: Mapping[tuple[str, str], Mask]
) -> Iterator[SuspectEvidence]:
    """Findings first, then the calls that changed most. `findings` has the tasks of each kind and subject."""
    cohort, metric = periods.cohort, periods.metric
    # What another change did is no evidence, so the tasks weigh as they did in the estimate.
    peers, tasks = _weights(suspect, periods)
    counts = round(peers.sum()), round(tasks.sum())
    worse = suspect.raises != metric.higher_is_better
    ranked: list[tuple[float, SuspectEvidence]] = []
    security = metric.name == "security"  # nothing that the agent calls explains an attack on it
    for (kind, subject), having in sorted(findings.items()):
        was, now = (Sample.of_hits(round(side[having].sum()), round(side.sum())) for side in (peers, tasks))
        rise = rate_difference(was, now, CONFIDENCE if suspect.certain else 0.95)
        if not rise or (rise.value > 0) != worse or (security and kind != "security_event"):
            continue
        if rise.excludes_zero or (min(counts) < FEW_TASKS and abs(rise.value) >= 0.3):
            shares = f"in {now.mean:.0%} of these tasks, against {was.mean:.0%} before"
            ranked.append(
                (abs(rise.value), SuspectEvidence(kind, subject, f"{KINDS[kind].title} ({kind}): {subject}, {shares}"))
            )
    yield from (evidence for _, evidence in sorted(ranked, key=lambda each: -each[0])[:2])
    if security:
        return
    ranked = []
    for kin in dict.fromkeys(tuple(cohort.kin(trait)) for trait in cohort.called):
        ranked += _call_changes(kin[0], cohort.usage(kin, peers), cohort.usage(kin, tasks), *counts, metric)
    yield from (evidence for _, evidence in sorted(ranked, key=lambda each: -each[0])[:3])


def _weights(suspect: Suspect, periods: Periods) -> list[Floats]:
    """Of the peers and of the tasks. Each side's add up to its number."""
    sides, held = (suspect.peers, suspect.tasks), ("workflow", *(RELEASES if suspect.incident else ()))
    found = suspect.own or periods.between(*sides, *(periods.cohort.codes[name] for name in held))
    weights = [np.maximum(sign * found.balance, 0) for sign in (-1, 1)] if found else [1.0 * side for side in sides]
    return [each / each.sum() * np.count_nonzero(each) for each in weights]


def _call_changes(
    trait: Trait, old: Usage, new: Usage, peers: int, tasks: int, metric: TaskMetric
) -> Iterator[tuple[float, SuspectEvidence]]:
    subject = "the model" if trait.dimension == "model" else trait.name
    measures: list[tuple[str, str, Unit, float, float]] = [
        ("calls", "calls per task", "count", old.calls / peers, new.calls / tasks)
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
            yield abs(now - was) / max(was, now), SuspectEvidence(kind, subject, message)
