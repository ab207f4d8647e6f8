"""Puts the causes of a change in words, with evidence, examples and a next step."""

import shlex
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from spanloom.workbench.analysis.attribution import How, Periods, Suspect
from spanloom.workbench.analysis.effects import EVERYTHING
from spanloom.workbench.analysis.evidence import SuspectEvidence, evidence_for
from spanloom.workbench.analysis.metrics import show_change
from spanloom.workbench.analysis.strata import Mask
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.detection.kinds import KINDS
from spanloom.workbench.store.queries import findings, samples
from spanloom.workbench.store.search import Filter

_EXAMPLES = 3
_TRAFFIC = "The traffic changed, not the agent. Check that it is expected."
_NEXT_STEPS = {
    "new": "Compare the two versions before you keep it or roll it back.",
    "mix": _TRAFFIC,
    "volume": _TRAFFIC,
}
_UNRECORDED = "Read the examples, and look for a change that the traces do not record."


@dataclass(frozen=True)
class Cause:
    dimension: str  # prompt_version, agent_version, model, tool, retrieval, tenant, workflow, service or all
    name: str
    version: str
    how: How
    workflow: str | None  # if all its tasks are of one, among several
    message: str
    effect: float  # on the mean per task; for volume, on the total as if spread over the earlier tasks
    change: str  # that effect, as in "+27%"
    share_of_tasks: float
    certain: bool  # False if there are too few tasks to rule out chance
    evidence: list[SuspectEvidence]
    examples: list[str]  # refs of tasks
    next_step: str
    arrived: int | None = None  # when a new version was first used
    comparison: dict[str, str] | None = None  # the query of the page that compares it with the one that it replaced
    command: str | None = None  # for the same comparison


def described(store: Store, window: Filter, suspects: list[Suspect], periods: Periods) -> list[Cause]:
    """`window` matches the tasks of both periods."""
    tasks: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for task, kind, subject in findings.kinds_of(store, periods.cohort.ids.tolist()) if suspects else ():
        tasks[kind, subject].append(task)
    having = {key: periods.cohort.having(ids) for key, ids in tasks.items()}
    return [_with_comparison(store, window, suspect, _cause(suspect, periods, having)) for suspect in suspects]


def _cause(suspect: Suspect, periods: Periods, having: Mapping[tuple[str, str], Mask]) -> Cause:
    cohort, metric, tasks = periods.cohort, periods.metric, suspect.tasks
    evidence = list(evidence_for(suspect, periods, having)) if suspect.how not in ("mix", "volume") else []
    worse = suspect.raises != metric.higher_is_better  # a finding that got rarer needs no next step
    finding = next((each for each in evidence if each.kind in KINDS and worse), None)
    typical = np.flatnonzero(tasks & having[finding.kind, finding.subject] if finding else tasks)
    worst = typical[np.argsort((-1 if suspect.raises else 1) * periods.values[typical], kind="stable")[:_EXAMPLES]]
    workflows = [t.name for t, own in cohort.members.items() if t.dimension == "workflow" and own[tasks].any()]
    is_confined = suspect.how == "new" and len(workflows) == 1 and cohort.codes["workflow"].any()
    usual, share = float(periods.values[periods.before].mean()), float(tasks[periods.after].mean())
    return Cause(
        *suspect.trait,
        how=suspect.how,
        workflow=(workflows[0] or None) if is_confined else None,
        message=_message(suspect, periods, share),
        effect=suspect.effect,
        change=show_change(usual, usual + suspect.effect, metric.unit),
        share_of_tasks=share,
        certain=suspect.certain,
        evidence=evidence,
        examples=[f"{cohort.trace_ids[task]}.{cohort.ids[task]}" for task in worst],
        next_step=KINDS[finding.kind].next_step if finding else _NEXT_STEPS.get(suspect.how, _UNRECORDED),
    )


def _with_comparison(store: Store, window: Filter, suspect: Suspect, cause: Cause) -> Cause:
    trait, old = suspect.trait, suspect.replaced
    if not (old and trait.is_named):
        return cause
    arrived = samples.first_use(store, replace(window, since=None), trait.dimension, trait.label)
    if not old.is_named:
        return replace(cause, arrived=arrived)
    options, names = {"by": trait.dimension} | window.query, {"baseline": old.label, "candidate": trait.label}
    words = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    words += ["--"] * any(name.startswith("-") for name in names.values())
    command = shlex.join(["spanloom", "compare", *words, *names.values()])
    return replace(cause, arrived=arrived, comparison=options | names, command=command)


def _message(suspect: Suspect, periods: Periods, share: float) -> str:
    trait = suspect.trait
    if suspect.how == "volume":
        return f"{'more' if suspect.effect > 0 else 'fewer'} tasks{f', mostly of {trait}' * (trait != EVERYTHING)}"
    if suspect.how == "everywhere":
        return "a change across all tasks, which no version, model, tool or tenant accounts for"
    if suspect.how == "mix":
        return f"{trait} went from {suspect.peers[periods.before].mean():.0%} to {share:.0%} of the tasks"
    if suspect.incident:
        place = "" if trait == suspect.incident.scope else f", in the calls of {trait}"
        return f"{'the end of ' * (suspect.raises != (suspect.effect > 0))}{suspect.incident}{place}"
    if not (old := suspect.replaced):
        return f"{trait} ({share:.0%} of the tasks)"
    rivals = " and ".join(map(str, suspect.own.rivals if suspect.own else ()))
    doubt = f"; it cannot be told for certain from {rivals}" if rivals else ""
    replaced = (old.version or old.name) if old.is_named else "none"
    return f"{trait}, in place of {replaced} ({share:.0%} of the tasks){doubt}"
