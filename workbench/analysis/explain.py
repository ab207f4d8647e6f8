"""Says why a metric moved between two periods."""

from dataclasses import dataclass, replace

from spanloom.core.errors import UserError
from spanloom.workbench.analysis import cohort
from spanloom.workbench.analysis.attribution import EVERYTHING, How, Suspect, attribute
from spanloom.workbench.analysis.cohort import Cohort, Trait
from spanloom.workbench.analysis.evidence import Evidence, evidence_for
from spanloom.workbench.analysis.intervals import Sample
from spanloom.workbench.analysis.metrics import (
    ADDS_UP,
    FEW_TASKS,
    Delta,
    Metric,
    Unit,
    delta,
    metric_named,
    show,
    show_change,
)
from spanloom.workbench.analysis.periods import Period, latest_periods, period_before, period_of
from spanloom.workbench.analysis.timeline import HOUR
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.detection.kinds import KINDS
from spanloom.workbench.store.queries import samples
from spanloom.workbench.store.queries.timeline import extent
from spanloom.workbench.store.search import Filter

_NEGLIGIBLE = 0.03  # of the earlier mean
_EXAMPLES = 3


@dataclass(frozen=True)
class Factor:
    """The factors multiply to the metric: to its total for tokens and cost, and to its mean for latency."""

    name: str  # `volume`, `steps` or `size`
    label: str
    unit: Unit
    before: float
    after: float

    @property
    def change(self) -> str:
        return show_change(self.before, self.after, self.unit)


@dataclass(frozen=True)
class Cause:
    dimension: str  # prompt_version, agent_version, model, tool, retrieval, tenant, workflow, service or all
    name: str
    version: str
    how: How
    workflow: str | None
    message: str
    effect: float  # on the mean per task; for volume, on the total as if spread over the earlier tasks
    change: str  # that effect, as in "+27%"
    share_of_tasks: float
    certain: bool  # False if there are too few tasks to rule out chance
    evidence: list[Evidence]
    examples: list[str]  # refs of tasks
    next_step: str


@dataclass(frozen=True)
class Explanation:
    headline: str
    before: Period
    after: Period
    mean: Delta
    factors: list[Factor]
    causes: list[Cause]  # the largest first
    notes: list[str]


def explain(store: Store, wanted: Filter, name: str = "tokens", baseline: Filter | None = None) -> Explanation:
    """`wanted.since` starts the later period, and the times of `baseline` bound the earlier. Both have defaults."""
    metric = metric_named(store, name)
    before, after = _periods(store, wanted, metric, baseline)
    (old, old_steps, old_gaps), (new, new_steps, new_gaps) = (
        _sums(store, p.of(wanted), metric) for p in (before, after)
    )
    if not (mean := delta(metric, old, new)):
        raise UserError(f"no task from {after if old.count else before} has a value for {metric.label}")
    notes = []
    # Steady traffic is compared by the hour; batches of runs as they are.
    batches = min(before.length, after.length) < HOUR
    scale = 1.0 if batches or abs(after.length / before.length - 1) < 0.02 else after.length / before.length
    if scale != 1 and name in ADDS_UP:
        notes.append("The periods differ in length, so the earlier volume is scaled to the later period.")
    if name in ADDS_UP and abs(new_gaps - old_gaps) > 0.02:
        lacking = "usage" if name == "tokens" else "usage or a price"
        notes.append(
            f"Model calls without {lacking}, which are not counted, went from {old_gaps:.0%} to {new_gaps:.0%}."
        )
    factors = []
    if name in ADDS_UP:
        label = "tasks" if (old.count, new.count) == (before.tasks, after.tasks) else "metered tasks"
        factors.append(Factor("volume", label, "count", old.count * scale, new.count))
    if name in (*ADDS_UP, "latency") and old_steps and new_steps:
        factors.append(Factor("steps", "steps per task", "count", old_steps / old.count, new_steps / new.count))
        factors.append(Factor("size", f"{name} per step", metric.unit, old.total / old_steps, new.total / new_steps))
    earlier, later = (cohort.load(store, wanted, period, metric) for period in (before, after))
    suspects = attribute(earlier, later, metric) if earlier.rows and later.rows else []
    if name in ADDS_UP and later.rows:
        suspects += _volume(earlier, later, old, new, scale)
    suspects = [each for each in suspects if abs(each.effect) > _NEGLIGIBLE * abs(old.mean)]
    _rank(suspects, mean, batches)
    causes = [_cause(suspect, earlier, later, metric, old.mean) for suspect in suspects]
    return Explanation(
        _headline(metric, mean, old.total * scale, new.total), before, after, mean, factors, causes, notes
    )


def _rank(suspects: list[Suspect], mean: Delta, batches: bool) -> None:
    """What pulled the other way comes last. Traffic swings from day to day, so volume leads only if it dominates."""
    others = max((abs(each.effect) for each in suspects if each.how != "volume"), default=0.0)
    rose = mean.after >= mean.before

    def order(suspect: Suspect) -> tuple[int, float]:
        if suspect.how == "volume":
            dominates = abs(suspect.effect) > max(2 * others, 0.4 * mean.before)
            leads = dominates and not batches and (suspect.effect > 0 or not rose)
            return (0 if leads else 3), 0.0
        return (4 if (suspect.effect > 0) != rose else 2 if suspect.how == "everywhere" else 1), -abs(suspect.effect)

    suspects.sort(key=order)


def _periods(store: Store, wanted: Filter, metric: Metric, baseline: Filter | None) -> tuple[Period, Period]:
    given = baseline if baseline and (baseline.since is not None or baseline.until is not None) else None
    since = wanted.since if wanted.since is not None or not given else given.until
    if since is None and not given:
        if periods := latest_periods(store, wanted, metric):
            return periods
        raise UserError("there are not two periods to compare: fewer than two tasks match")
    if since is None:
        raise UserError("say where the baseline ends, with --since or --baseline-until")
    if (wanted.until is not None and wanted.until <= since) or not (
        held := extent(store, replace(wanted, since=since))
    ):
        raise UserError("no task matches in the later period")
    after = period_of(store, wanted, since, held[1])
    if not given:
        before = period_before(store, wanted, after)
    elif (until := since if given.until is None else given.until) > (given.since or 0):
        held = extent(store, replace(wanted, since=given.since, until=until))
        before = period_of(store, wanted, *held) if held else None
    else:
        raise UserError("the baseline must start before it ends")
    if not before:
        raise UserError("no task matches in the earlier period; choose a later --since, or leave it out")
    return before, after


def _sums(store: Store, wanted: Filter, metric: Metric) -> tuple[Sample, float, float]:
    """The metric, the steps of the tasks that have it, and the share of model calls that it leaves out."""
    row = samples.summed(store, wanted, metric.measure)
    return Sample(*row[:3]), row[3], row[4]


def _headline(metric: Metric, mean: Delta, old_total: float, new_total: float) -> str:
    means = f"{show(mean.before, metric.unit)} to {show(mean.after, metric.unit)}"
    label = metric.label[0].upper() + metric.label[1:]
    few = min(mean.before_count, mean.after_count) < FEW_TASKS
    if mean.before == mean.after or (mean.verdict == "unclear" and not few):
        text = f"{label} did not clearly change ({means})."
    else:
        text = f"{label} {'rose' if mean.after > mean.before else 'fell'} {mean.change.lstrip('+-')}, from {means}."
    if metric.name in ADDS_UP:
        totals = f"{show(old_total, metric.unit)} to {show(new_total, metric.unit)}"
        text += f" The total went from {totals} ({show_change(old_total, new_total, metric.unit)})."
    return text


def _volume(earlier: Cohort, later: Cohort, old: Sample, new: Sample, scale: float) -> list[Suspect]:
    """More or fewer tasks than chance gives, and the segment that brought most of them."""
    expected = old.count * scale
    added = new.count - expected
    if abs(added) < max(0.1 * expected, 3 * (new.count + expected * scale) ** 0.5):
        return []
    suspect = Suspect(EVERYTHING, "volume", set(), set(), effect=added / expected * old.mean)
    best = 0.3
    for trait in sorted({*earlier.members, *later.members}):
        if trait.dimension in ("tenant", "workflow"):
            tasks = later.members.get(trait, [])
            was = len(earlier.members.get(trait, ())) / max(1, len(earlier.rows))
            beyond_its_share = (len(tasks) / len(later.rows) * new.count - was * expected) / added - was
            if beyond_its_share > best:
                best, suspect.trait, suspect.tasks = beyond_its_share, trait, set(tasks)
    return [suspect]


def _cause(suspect: Suspect, earlier: Cohort, later: Cohort, metric: Metric, usual: float) -> Cause:
    trait, share = suspect.trait, len(suspect.tasks) / len(later.rows)
    evidence = list(evidence_for(suspect, earlier, later, metric)) if suspect.how not in ("mix", "volume") else []
    worse = (suspect.effect > 0) != metric.higher_is_better  # a finding that got rarer needs no next step
    finding = next((each for each in evidence if each.kind in KINDS and worse), None)
    typical = suspect.tasks & later.findings[finding.kind, finding.subject] if finding else suspect.tasks
    worst = sorted(typical or suspect.tasks, key=later.values.__getitem__, reverse=suspect.effect > 0)[:_EXAMPLES]
    return Cause(
        *trait,
        how=suspect.how,
        workflow=suspect.workflow,
        message=_describe(suspect, earlier, share),
        effect=suspect.effect,
        change=show_change(usual, usual + suspect.effect, metric.unit),
        share_of_tasks=share,
        certain=suspect.certain,
        evidence=evidence,
        examples=[f"{later.rows[task]['trace_id']}.{later.rows[task]['id']}" for task in worst],
        next_step=KINDS[finding.kind].next_step if finding else _next_step(suspect),
    )


def _named(trait: Trait) -> str:
    version = f" version {trait.version}" if trait.version and trait.version != trait.name else ""
    return f"{trait.dimension.replace('_', ' ')} {trait.name}{version}"


def _describe(suspect: Suspect, earlier: Cohort, share: float) -> str:
    trait, named = suspect.trait, _named(suspect.trait)
    if suspect.how == "volume":
        return (
            f"{'more' if suspect.effect > 0 else 'fewer'} tasks{'' if trait == EVERYTHING else f', mostly of {named}'}"
        )
    if suspect.how == "everywhere":
        return "a change across all tasks, which no version, model, tool or tenant accounts for"
    if suspect.how == "mix":
        return f"{named} went from {len(suspect.peers) / len(earlier.rows):.0%} to {share:.0%} of the tasks"
    if suspect.how == "changed":
        return f"{named} ({share:.0%} of the tasks)"
    kin = (other for other in earlier.members if other.family == trait.family and other != trait)
    counts = {other: len(suspect.peers.intersection(earlier.members[other])) for other in kin}
    replaced = max(filter(counts.get, counts), key=counts.__getitem__, default=None)
    instead = f", in place of {replaced.version or replaced.name}" if replaced else ", which is new"
    where = f" in workflow {suspect.workflow}" if suspect.workflow else ""
    return f"{named}{where}{instead} ({share:.0%} of the tasks)"


def _next_step(suspect: Suspect) -> str:
    if suspect.how == "new":
        return f"Run `spanloom compare --by {suspect.trait.dimension}` before you keep it or roll it back."
    if suspect.how in ("mix", "volume"):
        return "The traffic changed, not the agent. Check that it is expected."
    return "Read the examples, and look for a change that the traces do not record."
