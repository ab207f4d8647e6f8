"""Decides what is a regression. A change counts only if its whole interval lies beyond the tolerance."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean

from spanloom.core.errors import UserError
from spanloom.workbench.analysis.intervals import Interval, Sample, mean_interval, rate_difference, t_quantile
from spanloom.workbench.regression.breaches import breaches_in
from spanloom.workbench.regression.running import CaseRun

Runs = Mapping[str, list[CaseRun]]
"""By case id."""
TOLERANCES = {"quality": 5.0, "steps": 10.0, "tokens": 10.0, "cost": 10.0, "latency": 50.0}
"""Percentage points for quality and scores; for the others, per cent of the baseline."""
BLOCKING = ("failed", "regressed", "not replayed", "unchecked", "no such tool")
_EXPECTATIONS = ("expected_tools", "expected_answer")  # each scores the share of its checks that hold
_LATENCY_FLOOR = 0.25  # seconds; a busy machine adds this much to every run alike, which no interval shows


@dataclass(frozen=True)
class MeanChange:
    name: str
    value: float
    baseline: float | None = None
    interval: Interval | None = None  # of the difference
    verdict: str = ""  # "regressed", "improved", "within tolerance" or "too few runs"


def tolerances(given: Mapping[str, float]) -> dict[str, float]:
    for name, value in given.items():
        if name not in TOLERANCES or not value >= 0:
            raise UserError(f"a tolerance is one of {', '.join(TOLERANCES)} with a percentage, such as latency=100")
    return TOLERANCES | dict(given)


def case_verdict(runs: list[CaseRun], before: list[CaseRun] | None) -> str:
    """`passed`, `fixed`, `within limits`, `flaky` or `known failure`; or one of those that stop a release."""
    if any(run.refused for run in runs):
        return "not replayed"
    verdict = _by_passes(runs, before := [run for run in before or () if run.checked])
    # Only a breach that the baseline made in every run is known, and accepted.
    known = [breaches_in(run.problems) for run in before]
    made = {kind for run in runs for kind in run.breaches} - (set.intersection(*known) if known else set())
    if made and verdict not in BLOCKING:
        return "regressed" if known and made.difference(*known) else "failed"
    if verdict in BLOCKING or any(run.checked for run in runs):
        return "within limits" if verdict in ("passed", "fixed") and all(run.only_limits for run in runs) else verdict
    return "unchecked"


def _by_passes(runs: list[CaseRun], before: list[CaseRun]) -> str:
    now, then = _passes(runs), _passes(before)
    if now.mean == 1:
        return "fixed" if then.count and then.mean < 0.5 else "passed"
    if not then.count:
        return "flaky" if now.mean > 0.5 else "failed"
    change = rate_difference(then, now)
    if (change is not None and change.high < 0) or (now.mean == 0 and then.mean > 0.5):
        return "regressed"
    if not now.total and not then.total:
        # Failing in a further way is a regression too.
        always = set.intersection(*(_kinds(run) for run in runs))
        is_worse = always.difference(*map(_kinds, before)) or any(_fell(name, runs, before) for name in _EXPECTATIONS)
        return "regressed" if is_worse else "known failure"
    return "flaky"


def _passes(runs: list[CaseRun]) -> Sample:
    return Sample.of(run.passed for run in runs)


def _kinds(run: CaseRun) -> set[str]:
    """What found fault with it, and each thing that it should not have done."""
    return breaches_in(run.problems) | {problem.partition(":")[0] for problem in run.problems}


def _fell(score: str, runs: list[CaseRun], before: list[CaseRun]) -> bool:
    return max(run.scores.get(score, 1) for run in runs) < min(run.scores.get(score, 0) for run in before)


def changes(now: Runs, before: Runs, allowed: Mapping[str, float]) -> list[MeanChange]:
    readers: dict[str, Callable[[CaseRun], float | None]] = {
        "quality": lambda run: None if run.only_limits else run.passed
    }
    for name in ("steps", "tokens", "cost", "latency"):
        readers[name] = lambda run, name=name: run.measures.get(name)  # type: ignore[misc]
    for name in sorted({name for runs in now.values() for run in runs for name in run.scores}):
        readers[f"score: {name}"] = lambda run, name=name: run.scores.get(name)  # type: ignore[misc]
    found = []
    for name, read in readers.items():
        new, old = _samples(now, read), _samples(before, read)
        if pairs := [(old[key], new[key]) for key in new if key in old]:
            found.append(_change(name, pairs, allowed))
        elif new:
            found.append(MeanChange(name, fmean(sample.mean for sample in new.values())))
    return found


def _samples(cases: Runs, read: Callable[[CaseRun], float | None]) -> dict[str, Sample]:
    values = {key: [read(run) for run in runs if run.checked and not run.refused] for key, runs in cases.items()}
    samples = {key: Sample.of(value for value in found if value is not None) for key, found in values.items()}
    return {key: sample for key, sample in samples.items() if sample.count}


def _change(name: str, pairs: list[tuple[Sample, Sample]], allowed: Mapping[str, float]) -> MeanChange:
    baseline, value = (fmean(pair[side].mean for pair in pairs) for side in (0, 1))
    if (interval := _difference(pairs, name == "quality")) is None:
        return MeanChange(name, value, baseline, None, "too few runs")
    if name == "quality" or name not in allowed:
        margin, worse, better = allowed["quality"] / 100, -interval.high, interval.low
    else:
        margin, worse, better = baseline * allowed[name] / 100, interval.low, -interval.high
        margin = max(margin, _LATENCY_FLOOR) if name == "latency" else margin
    verdict = "regressed" if worse > margin else "improved" if better > margin else "within tolerance"
    return MeanChange(name, value, baseline, interval, verdict)


def _difference(pairs: list[tuple[Sample, Sample]], is_rate: bool) -> Interval | None:
    """The 95% interval of the mean change over the cases, each compared with itself."""
    differences = Sample.of(new.mean - old.mean for old, new in pairs)
    samples = [sample for pair in pairs for sample in pair]
    if any(sample.count < 2 for sample in samples):
        return mean_interval(differences)
    # The cases are the same on both sides, so the only noise is that between repeats (Welch and Satterthwaite).
    if is_rate:  # three passes of three do not show that a case never fails: add a pass and a failure (Agresti, Caffo)
        samples = [sample + Sample.of((0, 1)) for sample in samples]
    errors = [sample.variance / sample.count for sample in samples]
    spread = sum(error**2 / (sample.count - 1) for error, sample in zip(errors, samples, strict=True))
    margin = t_quantile(0.95, sum(errors) ** 2 / spread) * math.sqrt(sum(errors)) / len(pairs) if spread else 0.0
    low, high = differences.mean - margin, differences.mean + margin
    return Interval(differences.mean, max(low, -1), min(high, 1)) if is_rate else Interval(differences.mean, low, high)
