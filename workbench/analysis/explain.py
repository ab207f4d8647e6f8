"""Says why a metric moved between two periods."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from spanloom.core.errors import UserError
from spanloom.workbench.analysis import cohort
from spanloom.workbench.analysis.attribution import CONFIDENCE, EVERYTHING, How, Suspect, attribute
from spanloom.workbench.analysis.cohort import Cohort, Trait
from spanloom.workbench.analysis.intervals import Sample, rate_difference
from spanloom.workbench.analysis.kinds import KINDS
from spanloom.workbench.analysis.metrics import Delta, Metric, Unit, delta, metric_named, show, show_change
from spanloom.workbench.analysis.periods import Period, counted, latest_periods, period_before
from spanloom.workbench.analysis.timeline import HOUR, extent
from spanloom.workbench.store.scope import Scope
from spanloom.workbench.store.search import Filter

_ADDS_UP = ("tokens", "cost")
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
class Evidence:
    kind: str  # a kind of finding; or `calls`, `size`, `seconds`, `failures` or `price`
    subject: str
    message: str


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


def explain(scope: Scope, wanted: Filter, name: str = "tokens", baseline: Filter | None = None) -> Explanation:
    """`wanted.since` starts the later period, and the times of `baseline` bound the earlier. Both have defaults."""
    metric = metric_named(scope, name)
    before, after = _periods(scope, wanted, metric, baseline)
    (old, old_steps, old_gaps), (new, new_steps, new_gaps) = (
        _sums(scope, p.of(wanted), metric) for p in (before, after)
    )
    if not (mean := delta(metric, old, new)):
        raise UserError(f"no task from {after if old.count else before} has a value for {metric.label}")
    notes = []
    # Steady traffic is compared by the hour; batches of runs as they are.
    steady = min(before.length, after.length) >= HOUR and abs(after.length / before.length - 1) > 0.02
    scale = after.length / before.length if steady else 1.0
    if steady and name in _ADDS_UP:
        notes.append("The periods differ in length, so the earlier volume is scaled to the later period.")
    if name in _ADDS_UP and abs(new_gaps - old_gaps) > 0.02:
        lacking = "usage" if name == "tokens" else "usage or a price"
        notes.append(
            f"Model calls without {lacking}, which are not counted, went from {old_gaps:.0%} to {new_gaps:.0%}."
        )
    factors = []
    if name in _ADDS_UP:
        factors.append(Factor("volume", "tasks", "count", old.count * scale, new.count))
    if name in (*_ADDS_UP, "latency") and old_steps and new_steps:
        factors.append(Factor("steps", "steps per task", "count", old_steps / old.count, new_steps / new.count))
        factors.append(Factor("size", f"{name} per step", metric.unit, old.total / old_steps, new.total / new_steps))
    earlier, later = (cohort.load(scope, wanted, period, metric) for period in (before, after))
    suspects = attribute(earlier, later, metric) if earlier.rows and later.rows else []
    if name in _ADDS_UP and later.rows:
        suspects += _volume(earlier, later, old, new, scale)
    suspects = [each for each in suspects if abs(each.effect) > _NEGLIGIBLE * abs(old.mean)]
    # What moved the mean comes before a volume that fell, and before whatever pulled the other way.
    direction = 1 if new.mean >= old.mean else -1
    if mean.verdict == "unclear" and name in _ADDS_UP and any(each.how == "volume" for each in suspects):
        direction = 1 if new.total >= old.total * scale else -1
    suspects.sort(key=lambda each: (each.effect * direction < 0, each.how == "everywhere", -abs(each.effect)))
    causes = [_cause(suspect, earlier, later, metric, old.mean) for suspect in suspects]
    return Explanation(
        _headline(metric, mean, old.total * scale, new.total), before, after, mean, factors, causes, notes
    )


def _periods(scope: Scope, wanted: Filter, metric: Metric, baseline: Filter | None) -> tuple[Period, Period]:
    given = baseline if baseline and (baseline.since is not None or baseline.until is not None) else None
    since = wanted.since if wanted.since is not None or not given else given.until
    if since is None and not given:
        if periods := latest_periods(scope, wanted, metric):
            return periods
        raise UserError("there are not two periods to compare: fewer than two tasks match")
    if since is None:
        raise UserError("say where the baseline ends, with --since or --baseline-until")
    if (wanted.until is not None and wanted.until <= since) or not (
        held := extent(scope, replace(wanted, since=since))
    ):
        raise UserError("no task matches in the later period")
    after = counted(scope, wanted, since, held[1])
    if not given:
        before = period_before(scope, wanted, after)
    elif (until := since if given.until is None else given.until) > (given.since or 0):
        held = extent(scope, replace(wanted, since=given.since, until=until))
        before = counted(scope, wanted, *held) if held else None
    else:
        raise UserError("the baseline must start before it ends")
    if not before:
        raise UserError("no task matches in the earlier period; choose a later --since, or leave it out")
    return before, after


def _sums(scope: Scope, wanted: Filter, metric: Metric) -> tuple[Sample, float, float]:
    """The metric, the steps of the tasks that have it, and the share of model calls that it leaves out."""
    where, values = wanted.where()
    gaps = "unpriced_calls" if metric.name == "cost" else "unmetered_calls"
    steps = f"total(tasks.steps) FILTER (WHERE ({metric.sql}) IS NOT NULL)"
    sql = f"SELECT {metric.sums}, {steps}, total(tasks.{gaps}) / max(1, total(tasks.steps)) FROM tasks WHERE {where}"
    row = scope.query(sql, values).fetchone()
    return Sample(*row[:3]), row[3], row[4]


def _headline(metric: Metric, mean: Delta, old_total: float, new_total: float) -> str:
    means = f"{show(mean.before, metric.unit)} to {show(mean.after, metric.unit)}"
    label = metric.label[0].upper() + metric.label[1:]
    few = min(mean.before_count, mean.after_count) < 30
    if mean.before == mean.after or (mean.verdict == "unclear" and not few):
        text = f"{label} did not clearly change ({means})."
    else:
        text = f"{label} {'rose' if mean.after > mean.before else 'fell'} {mean.change.lstrip('+-')}, from {means}."
    if metric.name in _ADDS_UP:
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
    evidence = list(_evidence(suspect, earlier, later, metric)) if suspect.how not in ("mix", "volume") else []
    finding = next((each for each in evidence if each.kind in KINDS), None)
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
    replaced = max(kin, key=lambda other: len(suspect.peers.intersection(earlier.members[other])), default=None)
    instead = f", in place of {replaced.version or replaced.name}" if replaced else ", which is new"
    where = f" in workflow {suspect.workflow}" if suspect.workflow else ""
    return f"{named}{where}{instead} ({share:.0%} of the tasks)"


def _next_step(suspect: Suspect) -> str:
    if suspect.how == "new":
        return f"Run `spanloom compare --by {suspect.trait.dimension}` before you keep it or roll it back."
    if suspect.how in ("mix", "volume"):
        return "The traffic changed, not the agent. Check that it is expected."
    return "Read the examples, and look for a change that the traces do not record."


def _evidence(suspect: Suspect, earlier: Cohort, later: Cohort, metric: Metric) -> Iterator[Evidence]:
    """What these tasks do differently: findings first, then the calls that changed most."""
    tasks = suspect.tasks
    workflows = {later.rows[task]["workflow"] for task in tasks}
    peers = {task for task in suspect.peers if earlier.rows[task]["workflow"] in workflows} or suspect.peers
    few = min(len(tasks), len(peers)) < 30
    worse = (suspect.effect > 0) != metric.higher_is_better
    ranked: list[tuple[float, Evidence]] = []
    for key in sorted({*earlier.findings, *later.findings}):
        was, now = len(peers & earlier.findings[key]), len(tasks & later.findings[key])
        rise = rate_difference(Sample(len(peers), was, was), Sample(len(tasks), now, now), CONFIDENCE)
        if rise and (rise.value > 0) == worse and (rise.excludes_zero or (few and abs(rise.value) >= 0.3)):
            shares = f"in {now / len(tasks):.0%} of these tasks, against {was / len(peers):.0%} before"
            ranked.append((abs(rise.value), Evidence(*key, f"{KINDS[key[0]].title} ({key[0]}): {key[1]}, {shares}")))
    yield from (evidence for _, evidence in sorted(ranked, key=lambda each: -each[0])[:2])
    ranked = []
    for trait in {trait.family: trait for trait in later.usage}.values():
        ranked += _call_changes(
            trait, earlier.used(trait, peers, True), later.used(trait, tasks, True), peers, tasks, metric
        )
    yield from (evidence for _, evidence in sorted(ranked, key=lambda each: -each[0])[:3])


def _call_changes(
    trait: Trait, old: cohort.Usage, new: cohort.Usage, peers: set[int], tasks: set[int], metric: Metric
) -> Iterator[tuple[float, Evidence]]:
    subject = trait.family[1] or "the model"
    measures: list[tuple[str, str, Unit, float, float]] = [
        ("calls", "calls per task", "count", old.calls / len(peers), new.calls / len(tasks))
    ]
    if old.calls and new.calls:
        if metric.name == "latency":
            measures.append(("seconds", "time per call", "seconds", old.seconds / old.calls, new.seconds / new.calls))
        elif metric.name in _ADDS_UP:
            label = "tokens per call" if trait.dimension == "model" else "bytes per result"
            measures.append(("size", label, "count", old.size / old.calls, new.size / new.calls))
        else:
            measures.append(("failures", "calls that fail", "rate", old.failures / old.calls, new.failures / new.calls))
        if metric.name == "cost" and old.size and new.size:
            measures.append(("price", "cost per million tokens", "usd", *(1e6 * u.cost / u.size for u in (old, new))))
    for kind, label, unit, was, now in measures:
        floor = {"calls": 0.25, "failures": 0.03}.get(kind, 0.0)
        if abs(now - was) > max(0.2 * min(was, now), floor):
            message = f"{subject}: {label} went from {show(was, unit)} to {show(now, unit)}"
            yield abs(now - was) / max(was, now), Evidence(kind, subject, message)
