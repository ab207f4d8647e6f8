"""Finds the traits that account for a change in a metric's mean.

Each task is measured against what its workflow and tenant used to take. The trait whose tasks best account for the
excess is the first cause. Its effect is taken out, and the search runs again on what is left.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from spanloom.workbench.analysis.cohort import RELEASES, SEGMENTS, Cohort, Trait, Usage
from spanloom.workbench.analysis.intervals import Sample, mean_difference, rate_difference
from spanloom.workbench.analysis.metrics import ADDS_UP, FEW_TASKS, Metric

How = Literal["new", "changed", "mix", "volume", "everywhere"]
EVERYTHING = Trait("all", "")
CONFIDENCE = 0.998  # high, since dozens of traits are tried
_BEYOND_DOUBT = 0.99999  # asked of a cause when the metric as a whole did not clearly move
_ROUNDS = 3
_MAX_TRAITS, _MAX_WORKFLOWS = 200, 30
_FEW = 5
_SHRINKAGE = 10  # tasks; a small group's history counts for little
# Where two traits cover the same tasks, the data cannot choose. Then a release is likelier than a segment that changed
# by itself, and a tool is suspect mainly if its own calls changed.
_PRIOR = {"prompt_version": 1.0, "model": 0.9, "agent_version": 0.8, "tool": 0.45, "retrieval": 0.45, "all": 0.4}
_SEGMENT_PRIOR, _OWN_CALLS, _OWN_MODEL_CALLS = 0.7, 3.0, 1.1
_CONTROLLED, _IN_PART, _NO_RELEASE = 1.5, 0.85, 0.68  # factors on those


@dataclass
class Suspect:
    trait: Trait
    how: How
    tasks: set[int]  # in the later period
    peers: set[int]  # in the earlier one: what they are measured against
    workflow: str | None = None  # if the effect is confined to one
    effect: float = 0.0  # on the mean of all tasks
    certain: bool = True
    prior: float = 1.0
    controls: set[int] = field(default_factory=set)  # later tasks that lack the trait but could have had it
    parts: list["Suspect"] = field(default_factory=list)  # a release in each workflow that runs it


class _Excess:
    """How far each task of both periods is from what its workflow and tenant took in the earlier one."""

    def __init__(self, before: Cohort, after: Cohort, old: Iterable[float], new: Iterable[float]) -> None:
        self.old, self.new, self.rows = list(old), list(new), after.rows
        for dimension in (None, "workflow", "tenant"):
            sums: defaultdict[Any, float] = defaultdict(float)
            keys = [row[dimension] if dimension else None for row in before.rows]
            for key, value in zip(keys, self.old, strict=True):
                sums[key] += value
            usual = {key: sums[key] / (n + _SHRINKAGE * bool(dimension)) for key, n in Counter(keys).items()}
            self.old = [value - usual[key] for key, value in zip(keys, self.old, strict=True)]
            later = (usual.get(row[dimension] if dimension else None, 0.0) for row in after.rows)
            self.new = [value - expected for expected, value in zip(later, self.new, strict=True)]

    def samples(self, suspect: Suspect) -> tuple[Sample, Sample]:
        return _sample(self.old, suspect.peers), _sample(self.new, suspect.tasks)

    def shift(self, suspect: Suspect) -> float:
        old, new = self.samples(suspect)
        return new.mean - old.mean

    def take_out(self, suspect: Suspect) -> float:
        """Its effect on the mean. It differs by workflow, and what is left of it must not pass for a second cause."""
        effect = self.shift(suspect) * len(suspect.tasks) / len(self.new)
        usual, by_workflow = _sample(self.old, suspect.peers).mean, defaultdict(list)
        for task in suspect.tasks:
            by_workflow[self.rows[task]["workflow"]].append(task)
        for tasks in by_workflow.values():
            shift = _sample(self.new, tasks).mean - usual
            for task in tasks:
                self.new[task] -= shift
        return effect


def _sample(values: list[float], tasks: Iterable[int]) -> Sample:
    return Sample.of(map(values.__getitem__, tasks))


def _differ(old: Sample, new: Sample, confidence: float = CONFIDENCE) -> bool:
    interval = mean_difference(old, new, confidence)
    return interval is not None and interval.excludes_zero


def attribute(before: Cohort, after: Cohort, metric: Metric) -> list[Suspect]:
    exact = _Excess(before, after, before.values, after.values)
    # Square roots tame the heavy tails for the tests; effects are reported in the metric's own unit.
    roots = ([math.copysign(abs(value) ** 0.5, value) for value in cohort.values] for cohort in (before, after))
    tamed = _Excess(before, after, *roots)
    suspects = list(_suspects(before, after, metric, exact))
    moved = _differ(Sample.of(before.values), Sample.of(after.values), 0.95)
    found: list[Suspect] = []
    for _ in range(_ROUNDS):
        scored = [(*_best_reading(suspect, tamed), at) for at, suspect in enumerate(suspects)]
        score, culprit, at = max(scored, key=lambda each: each[0])
        if not score:
            break
        del suspects[at]
        found.append(culprit)
        culprit.certain = moved or _differ(*tamed.samples(culprit), _BEYOND_DOUBT)
        tamed.take_out(culprit)
        culprit.effect = exact.take_out(culprit)
        if not suspects:
            break
    if not found and min(len(before.rows), len(after.rows)) < FEW_TASKS:
        releases = [suspect for suspect in suspects if suspect.how == "new"]
        found = _guess(releases, exact, lambda each: each.prior * exact.shift(each) ** 2 * len(each.tasks))
    if not found and moved:
        found = _guess(suspects, exact, lambda each: _score(each, tamed, 0.95))
    return found + [mix for dimension in ("workflow", "tenant") for mix in _mix(before, after, dimension)]


def _best_reading(suspect: Suspect, excess: _Excess) -> tuple[float, Suspect]:
    """A release may act on some workflows and not on others. If on just one, the cause is narrowed to it."""
    whole = _score(suspect, excess)
    moved = [(score, part) for part in suspect.parts if (score := _score(part, excess))]
    if (apart := sum(score for score, _ in moved)) <= whole:
        return whole, suspect
    return apart, moved[0][1] if len(moved) == 1 else suspect


def _score(suspect: Suspect, excess: _Excess, confidence: float = CONFIDENCE) -> float:
    """The variance that it explains, by its prior; 0 if that could be chance, or tasks without it moved too."""
    old, new = excess.samples(suspect)
    if not _differ(old, new, confidence):
        return 0.0
    shift, weight = new.mean - old.mean, suspect.prior
    if len(suspect.controls) >= _FEW:
        controls = _sample(excess.new, suspect.controls)
        if _differ(controls, new, 0.99) and (new.mean - controls.mean) / shift > 0.4:
            weight *= _CONTROLLED if suspect.trait.dimension != "workflow" else 1  # workflows differ anyway
        elif (controls.mean - old.mean) / shift > 0.5 and _differ(old, controls, 0.9):
            return 0.0
    return weight * shift**2 * new.count


def _guess(suspects: list[Suspect], excess: _Excess, score: Callable[[Suspect], float]) -> list[Suspect]:
    """Where nothing is certain, for want of tasks, the likeliest is still worth naming."""
    likeliest = max(suspects, key=score, default=None)
    if not (likeliest and score(likeliest)):
        return []
    likeliest.effect, likeliest.certain = excess.take_out(likeliest), False
    return [likeliest]


def _suspects(before: Cohort, after: Cohort, metric: Metric, excess: _Excess) -> Iterator[Suspect]:
    earlier, later = set(range(len(before.rows))), set(range(len(after.rows)))
    yield Suspect(EVERYTHING, "everywhere", later, earlier, prior=_PRIOR["all"])
    traits = sorted(after.members, key=lambda trait: -len(after.members[trait]))[:_MAX_TRAITS]
    for trait in traits:
        if trait.dimension in SEGMENTS and (tasks := set(after.members[trait])) != later:
            same = set(before.members.get(trait, ()))
            peers = same if len(same) >= _FEW else earlier
            yield Suspect(trait, "changed", tasks, peers, prior=_SEGMENT_PRIOR, controls=later - tasks)
    versions = [_version(trait, before, after) for trait in traits if trait.dimension not in SEGMENTS]
    released: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
    for suspect in versions:
        released[suspect.trait.family] |= suspect.tasks if suspect.how == "new" else set()
    for suspect in versions:
        dimension, new = suspect.trait.dimension, suspect.how == "new"
        suspect.controls -= released[suspect.trait.family]
        if dimension not in RELEASES and _own_calls_explain(suspect, before, after, metric, excess):
            # A model's calls are all that a task does, so they change with every prompt too.
            suspect.prior = (_OWN_MODEL_CALLS if dimension == "model" else _OWN_CALLS) * (1 if new else _NO_RELEASE)
        elif not new:
            continue
        if new and dimension in ("model", *RELEASES):
            suspect.parts = _by_workflow(suspect, before, after)
        yield suspect


def _version(trait: Trait, before: Cohort, after: Cohort) -> Suspect:
    """It is new if it gained on its alternatives in the workflows that use it."""
    tasks = set(after.members[trait])
    workflows = after.workflows_of(tasks)
    old_kin, new_kin = (cohort.by_family[trait.family] & cohort.running(workflows) for cohort in (before, after))
    same = old_kin.intersection(before.members.get(trait, ()))
    suspect = Suspect(trait, "changed", tasks, same, prior=_PRIOR[trait.dimension], controls=new_kin - tasks)
    if len(tasks) / len(new_kin) > 1.5 * len(same) / max(1, len(old_kin)):
        suspect.how = "new"
        suspect.peers = (old_kin - same) or before.running(workflows) or set(range(len(before.rows)))
    return suspect


def _by_workflow(whole: Suspect, before: Cohort, after: Cohort) -> list[Suspect]:
    names = sorted(filter(None, after.workflows_of(whole.tasks)))
    parts = []
    for name in names if 1 < len(names) <= _MAX_WORKFLOWS else ():
        was, now = before.running({name}), after.running({name})
        part = Suspect(whole.trait, "new", whole.tasks & now, whole.peers & was or whole.peers, name)
        part.prior, part.controls = whole.prior * _IN_PART, whole.controls & now
        parts.append(part)
    return parts


def _own_calls_explain(suspect: Suspect, before: Cohort, after: Cohort, metric: Metric, excess: _Excess) -> bool:
    """Whether each call of this model or tool got worse, or better, by enough to account for half the shift."""
    old, new = before.used(suspect.trait, suspect.peers, any_version=True), after.used(suspect.trait)
    shift = excess.shift(suspect) * len(suspect.tasks)
    if not (old.calls and shift):
        return False

    def added(measure: str) -> float:
        return float(getattr(new, measure) - getattr(old, measure) / old.calls * new.calls)

    if metric.name == "latency":
        return added("seconds") / shift > 0.5
    if metric.name in ADDS_UP:
        return _size_explains(suspect.trait, old, new, added("size"), shift, metric, before)
    failing = rate_difference(
        Sample.of_hits(old.failures, old.calls), Sample.of_hits(new.failures, new.calls), CONFIDENCE
    )
    worse = -shift if metric.higher_is_better else shift
    return failing is not None and failing.excludes_zero and added("failures") / worse > 0.5


def _size_explains(
    trait: Trait, old: Usage, new: Usage, added: float, shift: float, metric: Metric, before: Cohort
) -> bool:
    if trait.dimension == "model":
        return metric.name == "cost" and bool(old.size) and (new.cost - old.cost / old.size * new.size) / shift > 0.5
    models = before.used(Trait("model", ""), any_version=True)
    per_token = models.cost / models.size if metric.name == "cost" and models.size else 1.0
    # A token is about four bytes, and a result is sent again with each later step.
    return abs(added) > 0.2 * (new.size - added) and added / 4 * per_token / shift > 0.15


def _mix(before: Cohort, after: Cohort, dimension: str) -> list[Suspect]:
    """The segment whose growing share of the tasks moved the mean most."""
    whole, found = Sample.of(before.values), []
    for trait, tasks in after.members.items():
        if trait.dimension == dimension and (peers := before.members.get(trait)):
            own = _sample(before.values, peers)
            shares = Sample.of_hits(own.count, whole.count), Sample.of_hits(len(tasks), len(after.rows))
            growth = rate_difference(*shares, CONFIDENCE)
            if growth and growth.low > 0 and _differ(whole - own, own):
                effect = growth.value * (own.mean - (whole - own).mean)
                found.append(Suspect(trait, "mix", set(tasks), set(peers), effect=effect))
    return sorted(found, key=lambda suspect: -abs(suspect.effect))[:1]
