"""A version's own effect: the one estimate behind `compare` and `explain`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from spanloom.workbench.analysis import incidents
from spanloom.workbench.analysis.cohort import Cohort, Family, Trait
from spanloom.workbench.analysis.contrast import Contrast, contrast, information
from spanloom.workbench.analysis.metrics import Delta, TaskMetric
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
    means,
    totals,
)
from spanloom.workbench.store.times import format_time

EVERYTHING = Trait("all", "")
_SCANNED = 6  # the largest tenants, and workflows, in which incidents of their own are looked for
_ENTANGLED = 0.5  # of the information: what leaves less is named as the reason for a lack of it
_WHOLE = 0.9  # of the candidate's tasks
_APART = 0.2  # what is left of that information when time is held equal, if the sides hardly ran together


@dataclass(frozen=True)
class Incident:
    """A stretch of time in which a metric left its level, whatever the version."""

    label: str  # the metric's
    scope: Trait
    since: int
    until: int
    excess: float
    tasks: Mask = field(repr=False)

    def __str__(self) -> str:
        where = "" if self.scope == EVERYTHING else f" for {self.scope}"
        period = f"from {format_time(self.since)} to {format_time(self.until)}"
        return f"a {'rise' if self.excess > 0 else 'fall'} in {self.label}{where} {period}"


class Held(NamedTuple):
    """What is held equal."""

    what: Trait | Incident | str
    codes: Codes


@dataclass(frozen=True)
class Effect:
    delta: Delta  # with rivals, it is what they and the version did together
    rivals: list[Trait | Incident | str]  # what the version cannot be told from
    incidents: list[Incident]
    compared: float  # the share of the candidate's tasks that had like tasks on the other side
    balance: Floats  # as in `Contrast`, for each task of the cohort


class Release:
    """The step from one version to another, in a cohort that has tasks of both."""

    def __init__(self, cohort: Cohort, dimension: str, old: str, new: str) -> None:
        self.cohort = cohort
        self.traits = [t for t in cohort.members if t.dimension == dimension and t.label in (old, new)]
        was, now = (
            np.any([np.zeros(len(cohort), bool), *(cohort.members[t] for t in self.traits if t.label == label)], 0)
            for label in (old, new)
        )
        self.both, self.baseline, self.candidate = was & now, was & ~now, now & ~was
        self.side = np.select([self.baseline, self.candidate], [BASELINE, CANDIDATE], CONTROL)
        self.others = list(self._other_versions()) if self.baseline.any() and self.candidate.any() else []

    def measurable(self, metric: TaskMetric, values: Floats) -> bool:
        rows = self._sample(metric, values)
        return bool(self.baseline[rows].any() and self.candidate[rows].any())

    def _sample(self, metric: TaskMetric, values: Floats) -> Mask:
        return self.cohort.sample(metric, self.side, ~np.isnan(values) & ~self.both)

    def effect(self, metric: TaskMetric, confidence: float, values: Floats) -> Effect:
        """It must be `measurable`."""
        cohort, rows = self.cohort, self._sample(metric, values)
        data = cohort.observed(values, self.side, rows, metric)
        held = [Held(f"the mix of {name}s", cohort.codes[name]) for name in ("workflow", "tenant")] + self.others
        held = [Held(what, codes[rows]) for what, codes in held]
        held += (found := list(self._incidents(data, rows, held, metric)))
        own = _estimate(data, held)
        compared = float(own.compared[data.side == CANDIDATE].mean()) if own else 0.0
        rivals: list[Trait | Incident | str] = []
        if own and judged(metric, data, own, confidence).verdict != "unclear":
            rivals += self._coinciding(data, rows, held, own, metric)
        elif entangled := _entangled(data, held, must=own is None):
            rest = [each for each in held if not any(each is other for other in entangled)]
            together = _estimate(data, rest) or _estimate(data, [])
            if together and (not own or _is_unaccounted(own, together, compared, confidence)):
                own, rivals = together, [each.what for each in entangled]
        assert own  # with nothing held equal, there is always an estimate
        passing = [each.what for each in found if isinstance(each.what, Incident)]
        return Effect(judged(metric, data, own, confidence), rivals, passing, compared, among(rows, own.balance))

    def _other_versions(self) -> Iterator[Held]:
        for family in self.cohort.families:
            own = [code for code, trait in enumerate(family.traits, 1) if trait in self.traits]
            codes = np.where(np.isin(family.codes, own), own[0], family.codes) if own else family.codes
            if len(np.unique(codes[codes > 0])) > 1:
                codes = self._in_force(codes)
                yield Held(self._newcomer(family, codes), codes)

    def _in_force(self, codes: Codes) -> Codes:
        """Gives a task that did not call a tool the version of the nearest call in its workflow.

        Whether it calls the tool may be the very effect that is looked for, and so is not held equal. The exception is
        a tool that few tasks call, as many on either side: the rest can then be compared whatever its version.
        """
        workflows, times, filled = self.cohort.codes["workflow"], self.cohort.time_ns, codes.copy()
        for workflow in np.intersect1d(workflows[codes > 0], workflows[codes == 0]):
            here = workflows == workflow
            if not _are_few_and_as_many(*(codes[here & side] > 0 for side in (self.baseline, self.candidate))):
                callers, others = here & (codes > 0), here & (codes == 0)
                halfway = times[callers][:-1] + np.diff(times[callers]) // 2
                filled[others] = codes[callers][np.searchsorted(halfway, times[others])]
        return filled

    def _newcomer(self, family: Family, codes: Codes) -> Trait:
        """The one whose share is highest beside the candidate, against beside the baseline."""
        was, now = (
            totals(side, codes, len(family.traits) + 1) / side.sum() for side in (self.baseline, self.candidate)
        )
        gains = zip(family.traits, now[1:] - was[1:] - 2 * (now[1:] + was[1:] == 0), strict=False)
        return max(
            (each for each in gains if each[0] not in self.traits),
            key=lambda each: each[1],
            default=(family.traits[0], 0),
        )[0]

    def _incidents(self, data: Observations, rows: Mask, held: list[Held], metric: TaskMetric) -> Iterator[Held]:
        scopes = {EVERYTHING: np.ones(len(data.values), bool)}
        for dimension in ("tenant", "workflow"):
            largest = [trait for trait in self.cohort.members if trait.dimension == dimension][:_SCANNED]
            scopes |= {trait: own for trait in largest if (own := self.cohort.members[trait][rows]).any() != own.all()}
        for stretch in incidents.stretches(data, _strata(data, held), list(scopes.values()), metric.higher_is_better):
            tasks, times = among(rows, stretch.inside), data.time_ns[stretch.inside]
            scope = list(scopes)[stretch.scope]
            incident = Incident(metric.label, scope, int(times[0]), int(times[-1]) + 1, stretch.excess, tasks)
            yield Held(incident, np.where(stretch.edges, 2 + data.side, stretch.inside))  # edges are compared with none

    def _coinciding(
        self, data: Observations, rows: Mask, held: list[Held], own: Contrast, metric: TaskMetric
    ) -> Iterator[str]:
        """Where one version followed the other: what changed with it, left no new version, and accounts for it all."""
        cohort = self.cohort
        if information(data, data.bins) > _APART * information(data, data.strata(())):
            return
        strata = _strata(data, held)
        if incidents.is_drift(data, strata):
            yield "a steady drift"
        tenants = {trait: tasks[rows] for trait, tasks in cohort.members.items() if trait.dimension == "tenant"}
        tenant = max(tenants, key=lambda trait: (own.weights * data.values)[tenants[trait]].sum() * own.change)
        if _is_confined(data, strata, own, tenants[tenant]):
            yield f"a change for {tenant} alone"
        outages = {trait: tasks[rows] for trait, tasks in cohort.outages.items() if not self._is_released(trait)}
        service = max(outages, key=lambda trait: abs(own.weights[outages[trait]].sum()), default=None)
        if service and _is_confined(data, strata, own, outages[service]):
            yield f"an outage of {service}"
        for tool in cohort.called if metric.name == "latency" else ():
            if tool.dimension == "tool" and not self._is_released(tool):
                calls, _, seconds, *_ = cohort.usage_by_task([tool])[rows].T
                usual = means(seconds, strata) / np.maximum(means(calls, strata), 1e-9)
                if own.weights @ (seconds - calls * usual) / own.change > 2 / 3:
                    yield f"a change in the speed of tool {tool.name}"

    def _is_released(self, called: Trait) -> bool:
        return any((trait.dimension, trait.name) == called[:2] for trait in self.traits)


def _is_confined(data: Observations, strata: Codes, own: Contrast, tasks: Mask) -> bool:
    """Whether the other tasks show that they did not move."""
    rest = contrast(data, crossed(strata, tasks * (1 + data.side)))
    if not (rest and not rest.is_clear(0.99) and (unmoved := rest.interval(0.95))):
        return False
    return not unmoved.low < own.change < unmoved.high and abs(unmoved.value) < abs(own.change) / 3


def judged(metric: TaskMetric, data: Observations, found: Contrast, confidence: float) -> Delta:
    interval = found.interval(confidence)
    # An adjusted rate could otherwise pass 100%.
    lowest, highest = data.values.min() - min(found.change, 0), data.values.max() - max(found.change, 0)
    before = float(np.clip(found.before, lowest, highest))
    counts = (int((found.compared & (data.side == side)).sum()) for side in (BASELINE, CANDIDATE))
    figures = before, before + found.change, next(counts), next(counts)
    return Delta(metric.name, metric.label, metric.unit, *figures, interval, metric.verdict(found.before, interval))


def _strata(data: Observations, held: list[Held]) -> Codes:
    return data.strata(each.codes for each in held)


def _estimate(data: Observations, held: list[Held]) -> Contrast | None:
    strata = _strata(data, held)
    if not information(data, strata):
        return None
    return contrast(data, strata, incidents.swings(data, strata))


def _entangled(data: Observations, held: list[Held], must: bool) -> list[Held]:
    """What leaves little to compare when it alone is held equal, in the workflows that ran both sides."""
    workflows, *others = held
    if not (whole := information(data, _strata(data, [workflows]))):
        return [workflows]
    left = [information(data, _strata(data, [workflows, each])) / whole for each in others]
    bar = max(_ENTANGLED, min(left) * must)
    return [each for each, share in zip(others, left, strict=True) if share <= bar]


def _is_unaccounted(own: Contrast, together: Contrast, compared: float, confidence: float) -> bool:
    """Whether something did change, and the tasks that could be compared do not clear the version of it."""
    interval = own.interval(confidence)
    possible = not interval or compared < _WHOLE or interval.low < together.change < interval.high
    return possible and together.is_clear(confidence)


def _are_few_and_as_many(was: Mask, now: Mask) -> bool:
    if not (len(was) and len(now)):
        return True
    share = (was.sum() + now.sum()) / (len(was) + len(now))
    error = np.sqrt(share * (1 - share) * (1 / len(was) + 1 / len(now)))
    return bool(share < 0.6 and abs(now.mean() - was.mean()) <= 2.5 * error)
