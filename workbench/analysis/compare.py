"""One prompt, model, tool or agent version against another."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from spanloom.core.errors import UserError
from spanloom.workbench.analysis.cohort import Cohort
from spanloom.workbench.analysis.dimensions import whatever_the_outcome
from spanloom.workbench.analysis.effects import Effect, Release
from spanloom.workbench.analysis.metrics import FALSE_ALARMS, METRICS, Delta, TaskMetric, score_metric
from spanloom.workbench.analysis.periods import sampled
from spanloom.workbench.analysis.strata import Floats, on_one_thread
from spanloom.workbench.analysis.versions import Version, choose
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.measures import OF_CALLS, SCORE
from spanloom.workbench.store.queries import samples
from spanloom.workbench.store.search import Filter
from spanloom.workbench.store.times import counted

_COMPARED = [
    *map(METRICS.__getitem__, ("success", "completion", "tokens", "cost", "latency", "steps", "tool_failures")),
    METRICS["trajectory"],
    TaskMetric("repeats", "tasks with a repeated call", "rate"),
]
_CALL_FAILURES = TaskMetric("call_failures", "tasks in which it failed", "rate")
_FEW_JUDGED = 0.2  # of the tasks
_CALL_SECONDS = TaskMetric("call_seconds", "time per call", "seconds")


@dataclass(frozen=True)
class Side:
    name: str
    tasks: int
    since: int
    until: int


@dataclass(frozen=True)
class ComparedMetric(Delta):
    entangled_with: list[str]
    """If there is any, the figures are of all these changes together, and there is no verdict."""

    @property
    def reading(self) -> str:
        return "no verdict" if self.entangled_with else self.verdict.replace("unclear", "no clear change")


@dataclass(frozen=True)
class Comparison:
    by: str
    baseline: Side
    candidate: Side
    deltas: list[ComparedMetric]
    verdict: str
    notes: list[str]
    versions: list[str]  # all of this kind, in order of first use


@on_one_thread()
def compare(
    store: Store, wanted: Filter, baseline: str | None = None, candidate: str | None = None, by: str | None = None
) -> Comparison:
    """Without names: the newest version against the one before it. With one name: that against the one before it."""
    wanted, notes = whatever_the_outcome(wanted, keep_completed=True)
    old, new, known = choose(store, wanted, [name for name in (baseline, candidate) if name], by)
    wanted = replace(wanted, since=min(old.since, new.since), until=max(old.until, new.until) + 1)
    release = Release(_cohort(store, wanted, old, new), old.by, old.name, new.name)
    if not (release.baseline.any() and release.candidate.any()):
        lacking = new if release.baseline.any() else old
        raise UserError(f"there is nothing to compare: no task used {lacking.name} without the other")
    sides = {f"of {old.name}": release.baseline, f"of {new.name}": release.candidate}
    measured, partial = {}, {}
    for metric, values in _measures(release, old.by):
        source = release
        if metric.measure == "success" and (judged := _judged_apart(store, wanted, values)):
            source, values = Release(judged, old.by, old.name, new.name), judged.values[metric.measure]
        if reason := release.cohort.shortfall(metric, sides):
            partial[metric.label] = reason
        elif source.measurable(metric, values):
            measured[metric] = source, values
    confidence = 1 - FALSE_ALARMS / len(measured)
    effects = [source.effect(metric, confidence, values) for metric, (source, values) in measured.items()]
    return Comparison(
        old.by,
        baseline=Side(old.name, old.tasks, old.since, old.until),
        candidate=Side(new.name, new.tasks, new.since, new.until),
        deltas=[_row(effect) for effect in effects],
        verdict=" ".join(_verdict(old, new, effects, partial)),
        notes=[*notes, *_notes(release, old, new, effects)],
        versions=[version.name for version in known],
    )


def _cohort(store: Store, wanted: Filter, *pair: Version) -> Cohort:
    """A sample of each version's tasks, so that a small canary is read whole, and of the others in that time."""
    tasks = samples.having(store, wanted, sampled(store.count(wanted)))
    for version in pair:
        tasks += samples.of_version(store, wanted, sampled(version.tasks), version.by, version.name)
    return Cohort(store, tasks, _COMPARED)


def _judged_apart(store: Store, wanted: Filter, results: Floats) -> Cohort | None:
    """The tasks that have a result, if those are few and the sample of all tasks has missed most of them."""
    share, tasks = float((~np.isnan(results)).mean()), store.count(wanted)
    if not (0 < share < _FEW_JUDGED and tasks > 2 * len(results)):
        return None
    return Cohort(store, samples.having(store, wanted, sampled(round(share * tasks)), "success"), [METRICS["success"]])


def _measures(release: Release, by: str) -> Iterator[tuple[TaskMetric, Floats]]:
    cohort = release.cohort
    yield from ((metric, cohort.values[metric.measure]) for metric in _COMPARED)
    if by in OF_CALLS:
        calls, failures, seconds, *_ = cohort.usage_by_task(release.traits).T
        calls[calls == 0] = np.nan
        yield _CALL_FAILURES, np.ceil(failures / calls)
        yield _CALL_SECONDS, seconds / calls
    for name, values in cohort.values.items():
        if name.startswith(SCORE):
            passes = np.isin(values[~np.isnan(values)], (0, 1)).all()
            yield replace(score_metric(name.removeprefix(SCORE)), unit="rate" if passes else "score"), values


def _row(effect: Effect) -> ComparedMetric:
    delta = replace(effect.delta, verdict="unclear") if effect.rivals else effect.delta
    return ComparedMetric(**vars(delta), entangled_with=[str(rival) for rival in effect.rivals])


def _in_words(effects: list[Effect]) -> str:
    labels = {word: [e.delta.label for e in effects if e.delta.verdict == word] for word in ("worse", "better")}
    return "; and ".join(f"{word} in {', '.join(found)}" for word, found in labels.items() if found)


def _verdict(baseline: Version, candidate: Version, effects: list[Effect], partial: dict[str, str]) -> Iterator[str]:
    old, new = baseline.name, candidate.name
    by_rivals: defaultdict[str, list[Effect]] = defaultdict(list)
    for effect in effects:
        by_rivals[" and ".join(map(str, effect.rivals))].append(effect)
    own = by_rivals.pop("", [])
    if judged := _in_words(own):
        yield f"Against {old}, {new} is {judged}."
    elif own and not any(effect.delta.interval for effect in own):
        unit = "task" if 1 in (baseline.tasks, candidate.tasks) else "conversation"
        yield f"One {unit} is too few to tell {new} from {old}."
    elif own:
        yield f"{new} does not clearly differ from {old}{' in what can be judged' * bool(by_rivals or partial)}."
    for rivals, open_ in by_rivals.items():
        on = "" if len(open_) == len(effects) else f" on {', '.join(effect.delta.label for effect in open_)}"
        together = (
            f"Together they are {judged}" if (judged := _in_words(open_)) else "Together they change nothing clearly"
        )
        yield f"No verdict{on}: the step from {old} to {new} cannot be told from {rivals}. {together}."
    for label, reason in partial.items():
        yield f"No verdict on {label}: {reason}."


def _notes(release: Release, old: Version, new: Version, effects: list[Effect]) -> Iterator[str]:
    others = "".join(f"; {each.what}" for each in release.others)
    if own := [effect for effect in effects if not effect.rivals]:
        yield f"Held equal: the mix of workflows and tenants{others}."
        if (compared := max(effect.compared for effect in own)) < 0.9:
            yield f"Only {compared:.0%} of the tasks of {new.name} have like tasks of {old.name} to be compared with."
    for effect in own:
        yield from (f"Set apart as an incident: {incident}." for incident in effect.incidents[:1])
    if release.both.any():
        yield "Tasks that used both versions are left out."
    if old.until < new.since or new.until < old.since:
        yield "They ran at different times, so an unrecorded change that came with the later one counts as its own."
    sizes = (
        counted(release.cohort.conversations(side), "conversation") for side in (release.baseline, release.candidate)
    )
    yield f"The sample is {' against '.join(sizes)}. The intervals hold all together at least 95 times in 100."
