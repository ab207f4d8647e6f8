"""Finds what accounts for the change in a metric's mean between two periods.

A release that can be told from everything else is a cause by its own effect. The rest of the change goes to whichever
segment, tool, model or entangled release accounts for most of it, with the causes so far held equal.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from spanloom.workbench.analysis.cohort import SEGMENTS, Cohort, Family, Trait, Usage
from spanloom.workbench.analysis.contrast import Contrast, contrast
from spanloom.workbench.analysis.effects import EVERYTHING, Effect, Incident, Release
from spanloom.workbench.analysis.intervals import Sample, rate_difference
from spanloom.workbench.analysis.metrics import ADDS_UP, FEW_TASKS, SIZES, TaskMetric
from spanloom.workbench.analysis.strata import BASELINE, CANDIDATE, Codes, Floats, Mask, among, totals

How = Literal["new", "changed", "mix", "volume", "everywhere", "incident"]
CONFIDENCE = 0.998  # high, since dozens of traits are tried
_OF_A_RELEASE = 0.9975  # about what `compare` asks of each row
_BEYOND_DOUBT = 0.99999  # asked of a cause when the metric as a whole did not clearly move
_ROUNDS, _MOST_RELEASES, _MOST_SEGMENTS = 3, 8, 20
# Where two traits cover the same tasks, the data cannot choose. Then a release is likelier than a change that left no
# trace, and a tool is suspect mainly if its own calls changed.
_PRIOR = {"prompt_version": 1.3, "model": 1.2, "agent_version": 1.1, "tool": 0.7, "all": 0.9}
_SEGMENT_PRIOR, _OWN_CALLS, _OWN_MODEL_CALLS, _NO_RELEASE = 0.85, 3.0, 1.5, 0.68


@dataclass(eq=False)
class Suspect:
    trait: Trait
    how: How
    tasks: Mask  # in the later period
    peers: Mask  # what they are measured against
    effect: float = 0.0  # on the mean of all tasks
    certain: bool = True
    replaced: Trait | None = None
    own: Effect | None = None  # of a release
    incident: Incident | None = None

    @property
    def raises(self) -> bool:
        """Whether its tasks have more of the metric than their peers."""
        return (self.incident.excess if self.incident else self.effect) > 0


@dataclass
class Periods:
    """A metric in two periods of a cohort."""

    cohort: Cohort
    metric: TaskMetric
    before: Mask  # the tasks that have a value
    after: Mask

    @property
    def values(self) -> Floats:
        return self.cohort.values[self.metric.measure]

    def between(self, peers: Mask, tasks: Mask, *held: Codes) -> Contrast | None:
        """Among tasks that agree in `held`."""
        side = np.where(tasks, CANDIDATE, BASELINE)
        rows = self.cohort.sample(self.metric, side, peers | tasks)
        if not (peers[rows].any() and tasks[rows].any()):
            return None
        data = self.cohort.observed(self.values, side, rows, self.metric)
        found = contrast(data, data.strata(codes[rows] for codes in held))
        return found and replace(found, balance=among(rows, found.balance))


def attribute(periods: Periods, moved: bool) -> list[Suspect]:
    """`moved` says that the mean as a whole clearly did."""
    releases = list(_releases(periods))
    clear = [each for each in releases if each.own and each.own.delta.verdict != "unclear"]
    found = [each for each in clear if each.own and not each.own.rivals]
    for suspect in found:
        suspect.certain = True
    passing = max((each.own.incidents for each in found if each.own), key=len, default=[])
    found += [_passing(periods, incident) for incident in passing]
    suspects = [each for each in clear if each not in found] + list(_unrecorded(periods))
    for _ in range(_ROUNDS):
        if not (culprit := _likeliest(periods, suspects, found, CONFIDENCE, moved)):
            break
        found.append(culprit)
    if not found and min(periods.before.sum(), periods.after.sum()) < FEW_TASKS:
        found = sorted(releases, key=lambda each: -_prior(periods, each) * abs(each.effect))[:1]
    if not found and moved and (culprit := _likeliest(periods, releases + suspects, [], 0.95, False)):
        found = [culprit]
    return found + [mix for dimension in ("workflow", "tenant") for mix in _mix(periods, dimension)]


def _releases(periods: Periods) -> Iterator[Suspect]:
    """Each with the effect that `compare` gives it, over the share of the tasks that it took over."""
    cohort = periods.cohort
    steps = [step for family in cohort.families for step in _steps(periods, family)]
    for gain, old, new in sorted(steps, reverse=True)[:_MOST_RELEASES]:
        release = Release(cohort, new.dimension, old.label, new.label)
        tasks, peers = release.candidate & periods.after, release.baseline & periods.before
        if tasks.any() and peers.any() and release.measurable(periods.metric, periods.values):
            own = release.effect(periods.metric, _OF_A_RELEASE, periods.values)
            yield Suspect(new, "new", tasks, peers, gain * (own.delta.after - own.delta.before), False, old, own)


def _steps(periods: Periods, family: Family) -> Iterator[tuple[float, Trait, Trait]]:
    """The share of the later tasks that a version took over, the one that lost most to it, and the version."""
    workflows, width = periods.cohort.codes["workflow"], len(family.traits) + 2
    was, now = (
        totals(period, workflows * width + family.codes, (workflows.max() + 1) * width).reshape(-1, width)[:, 1:-1]
        for period in (periods.before, periods.after)
    )
    shared = (was.sum(1) > 0) & (now.sum(1) > 0)
    if shared.any():
        was, now = was[shared], now[shared]
    else:  # the workflows were renamed too
        was, now = was.sum(0, keepdims=True), now.sum(0, keepdims=True)
    gains = now - was * now.sum(1, keepdims=True) / np.maximum(was.sum(1, keepdims=True), 1)
    for at, trait in enumerate(family.traits):
        gain = float(gains[:, at].sum())
        if gain > (3 * np.sqrt(now[:, at].sum()) if was[:, at].any() else 0):
            lost = gains[gains[:, at] > 0].sum(0)
            if lost.min() < 0:
                yield gain / int(periods.after.sum()), family.traits[lost.argmin()], trait


def _passing(periods: Periods, incident: Incident) -> Suspect:
    """An incident that was set apart from a release. One in the earlier period pulls the other way."""
    cohort, known = periods.cohort, periods.before | periods.after
    share = incident.tasks[periods.after].mean() - incident.tasks[periods.before].mean()
    tasks, peers = known & incident.tasks, known & ~incident.tasks & cohort.members.get(incident.scope, known)
    whole = Suspect(incident.scope, "incident", tasks, peers, float(share * incident.excess), incident=incident)
    callers = (
        replace(whole, trait=t, tasks=tasks & cohort.members[t], peers=peers & cohort.members[t]) for t in cohort.called
    )
    return next((each for each in callers if _own_calls_explain(periods, each)), whole)


def _unrecorded(periods: Periods) -> Iterator[Suspect]:
    """Where something may have changed with no new version."""
    cohort = periods.cohort
    yield Suspect(EVERYTHING, "everywhere", periods.after, periods.before)
    segments = [t for name in SEGMENTS for t in [t for t in cohort.members if t.dimension == name][:_MOST_SEGMENTS]]
    for trait in (*segments, *cohort.called):
        own = cohort.members[trait]
        suspect = Suspect(trait, "changed", own & periods.after, own & periods.before)
        if trait.dimension in SEGMENTS:
            if trait.name and not own[periods.after].all():
                yield suspect
        elif _own_calls_explain(periods, suspect):
            yield suspect


def _likeliest(
    periods: Periods, suspects: list[Suspect], found: list[Suspect], confidence: float, moved: bool
) -> Suspect | None:
    """The one that accounts for the most variance, by its prior, among the tasks that no cause has touched yet."""
    free = ~np.any([np.zeros(len(periods.cohort), bool), *(each.tasks for each in found)], 0)
    held = [periods.cohort.codes[name] for name in ("workflow", "tenant")]
    best, culprit = 0.0, None
    for suspect in suspects:
        tasks, peers = suspect.tasks & free, suspect.peers & free
        if not (
            shift := periods.between(peers, tasks, *held) or (periods.between(peers, tasks) if suspect.own else None)
        ):
            continue
        size = shift.change / (shift.before if periods.metric.unit in SIZES and shift.before else 1)
        score = _prior(periods, suspect) * size**2 * tasks.sum() if shift.is_clear(confidence) else 0.0
        if score > best:
            best, culprit = score, replace(suspect, tasks=tasks)
            culprit.certain = (moved and confidence >= CONFIDENCE) or shift.is_clear(_BEYOND_DOUBT)
            if not suspect.own:
                culprit.effect = float(shift.change * tasks.sum() / periods.after.sum())
    return culprit


def _prior(periods: Periods, suspect: Suspect) -> float:
    dimension = suspect.trait.dimension
    if suspect.trait in periods.cohort.called and _own_calls_explain(periods, suspect):
        # A model's calls are all that a task does, so they change with every prompt too.
        return (_OWN_MODEL_CALLS if dimension == "model" else _OWN_CALLS) * (1 if suspect.own else _NO_RELEASE)
    return _PRIOR.get(dimension, _SEGMENT_PRIOR)


def _own_calls_explain(periods: Periods, suspect: Suspect) -> bool:
    """Whether each call of this model or tool got worse, or better, by enough to account for half the shift."""
    cohort, metric, trait = periods.cohort, periods.metric, suspect.trait
    old, new = cohort.usage([suspect.replaced or trait], suspect.peers), cohort.usage([trait], suspect.tasks)
    if not (old.calls and new.calls):
        return False
    shift = (periods.values[suspect.tasks].mean() - periods.values[suspect.peers].mean()) * suspect.tasks.sum()
    if not shift:
        return False

    def added(measure: str) -> float:
        return float(getattr(new, measure) - getattr(old, measure) / old.calls * new.calls)

    if metric.name == "latency":
        return bool(added("seconds") / shift > 0.5)
    if metric.name in ADDS_UP:
        return _size_explains(periods, trait, old, new, added("size"), shift)
    was, now = (Sample.of_hits(int(used.failures), int(used.calls)) for used in (old, new))
    failing = rate_difference(was, now, CONFIDENCE)
    worse = -shift if metric.higher_is_better else shift
    return failing is not None and failing.excludes_zero and bool(added("failures") / worse > 0.5)


def _size_explains(periods: Periods, trait: Trait, old: Usage, new: Usage, added: float, shift: float) -> bool:
    is_cost = periods.metric.name == "cost"
    if trait.dimension == "model":
        return bool(is_cost and old.size and (new.cost - old.cost / old.size * new.size) / shift > 0.5)
    models = periods.cohort.usage(periods.cohort.kin(Trait("model", "")), periods.before)
    per_token = models.cost / models.size if is_cost and models.size else 1.0
    # A token is about four bytes, and a result is sent again with each later step.
    return bool(abs(added) > 0.2 * (new.size - added) and added / 4 * per_token / shift > 0.15)


def _mix(periods: Periods, dimension: str) -> list[Suspect]:
    """The segment whose growing share of the conversations moved the mean most."""
    cohort, before, after, found = periods.cohort, periods.before, periods.after, []
    for trait in [trait for trait in cohort.members if trait.dimension == dimension][:_MOST_SEGMENTS]:
        own = cohort.members[trait]
        was, now = (Sample.of_hits(cohort.conversations(own & p), cohort.conversations(p)) for p in (before, after))
        if (growth := rate_difference(was, now, CONFIDENCE)) and growth.low > 0:
            period = before if was.total > 1 else after  # a newcomer is measured beside the others of its time
            gap = periods.between(~own & period, own & period)
            if gap and gap.is_clear(CONFIDENCE):
                effect = float(own[after].mean() - own[before].mean()) * gap.change
                found.append(Suspect(trait, "mix", own & after, own & before, effect))
    return sorted(found, key=lambda suspect: -abs(suspect.effect))[:1]
