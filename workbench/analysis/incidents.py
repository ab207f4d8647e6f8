"""What time does to a metric apart from any version: incidents, and the ordinary swings from hour to hour."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spanloom.workbench.analysis.strata import (
    CANDIDATE,
    CONTROL,
    Codes,
    Floats,
    Mask,
    Observations,
    covariance_of_bins,
    crossed,
    means,
    totals,
)
from spanloom.workbench.analysis.timeline import DAY, HOUR

_MOST = 4
# All of these are squares of standard errors. Thousands of stretches are tried, so the bar is high.
_CLEAR = 15.0
_IN_ONE_SEGMENT, _FOR_THE_BETTER = 5.0, 6.0  # less is expected of such incidents, so more is asked
_AS_GOOD = 3.0
_STEP = 6.6  # beside a drift
_LEAST = 0.2  # of a size. To set an ordinary busy afternoon apart would leave its side looking better than it is
# A provider's speed, and what users ask, differ from day to day by about this much, though a few days may not show it.
_BY_THE_DAY = {"seconds": 0.04, "count": 0.015, "usd": 0.015}
# How long a swing lasts, and how large it is beside the spread of tasks, with the chance of each size beforehand.
_MEMORIES = (2 * HOUR, 12 * HOUR, 72 * HOUR)
_SIZES = {0.0: 0.4, 0.03: 0.25, 0.06: 0.2, 0.12: 0.12, 0.25: 0.025, 0.5: 0.004, 1.0: 0.001, 3.0: 0.00001}


@dataclass(frozen=True)
class Stretch:
    scope: int  # among those that were given
    inside: Mask
    edges: Mask  # the bins on either side, in which it may have begun or ended
    excess: float  # for each task inside


class _Deviations:
    """How far each task is from its stratum's mean."""

    def __init__(self, data: Observations, strata: Codes) -> None:
        self.strata, self.bins, self.count = strata, data.bins, int(data.bins.max()) + 1
        self.scale, self.least = data.scale(strata), _LEAST * data.is_size
        self.own = (data.values - means(data.values, strata)) / self.scale
        sizes = np.bincount(strata)[strata]
        unbiased = self.own * np.sqrt(sizes / np.maximum(sizes - 1, 1))
        # A task's share of the variance of a sum, given that the tasks of a conversation move together.
        noise = unbiased * totals(unbiased, data.conversation)[data.conversation]
        self.variance = max(float(noise[sizes > 1].mean()) if sizes.max() > 1 else 0.0, 1e-12)
        usual = np.maximum(means(noise, strata, self.variance, 10), self.variance / 2)
        # Bernstein's variance: what was seen counts for a third, so a few huge tasks are no incident.
        self.variances = (2 * usual + np.maximum(noise, 0)) / 3

    def tests(self, scope: Mask) -> Floats:
        """For the bins from each row up to each column: by how many standard errors they are off their level."""
        running = np.append(0, totals(self.own[scope], self.bins[scope], self.count).cumsum())
        sums, variance = running - running[:, None], self._variances(scope, self.variances[scope])
        counts = variance > self.variance / 4
        if self.least:
            counts &= np.abs(sums) >= self.least * self._variances(scope, None)
        return np.asarray(sums / np.sqrt(np.where(counts, variance, np.inf)))

    def _variances(self, scope: Mask, of_tasks: Floats | None) -> Floats:
        """Of each stretch's sum."""
        grid = np.zeros((self.count + 1, self.count + 1))
        grid[1:, 1:] = (
            covariance_of_bins(self.strata[scope], self.bins[scope], self.count, of_tasks).cumsum(0).cumsum(1)
        )
        return np.triu(grid.diagonal() + grid.diagonal()[:, None] - 2 * grid)

    def excess(self, tasks: Mask) -> float:
        centred = tasks - means(tasks, self.strata)
        return float(centred @ (self.own * self.scale) / max(float(centred @ centred), 1e-9))


def stretches(data: Observations, strata: Codes, scopes: Sequence[Mask], higher_is_better: bool) -> list[Stretch]:
    """Where the metric left its level among tasks that are alike and on one side: a scan statistic, repeated."""
    found: list[Stretch] = []
    while len(found) < _MOST and (stretch := _clearest(data, strata, scopes, higher_is_better)):
        found.append(stretch)
        strata = crossed(strata, stretch.inside + 2 * stretch.edges)
    return found


def _clearest(data: Observations, strata: Codes, scopes: Sequence[Mask], higher_is_better: bool) -> Stretch | None:
    deviations = _Deviations(data, crossed(strata, data.side))
    tests = [deviations.tests(scope) for scope in scopes]
    peaks = [(test**2).max() - _IN_ONE_SEGMENT * (not scope.all()) for test, scope in zip(tests, scopes, strict=True)]
    at = int(np.argmax(peaks))
    if peaks[at] < _CLEAR:
        return None
    scope, test = scopes[at], tests[at] ** 2 - _FOR_THE_BETTER * ((tests[at] > 0) == higher_is_better)
    # A bad first day and a good rest of the week fit alike. Take the reading that leaves least for the version to do.
    without_version = _Deviations(data, strata).tests(scope) ** 2
    best = np.where(test >= test.max() - _AS_GOOD, test + without_version, -np.inf).argmax()
    first, end = divmod(int(best), len(test))
    inside = scope & (data.bins >= first) & (data.bins < end)
    edges = scope & ((data.bins == first - 1) | (data.bins == end))
    return Stretch(at, inside, edges, deviations.excess(inside))


def is_drift(data: Observations, strata: Codes) -> bool:
    """Whether a straight line over time fits the two sides better than a step does, and leaves no clear step."""
    strata, sides = crossed(strata, data.side == CONTROL), data.side != CONTROL
    deviations = _Deviations(data, strata)
    shapes = (data.side == CANDIDATE, (data.time_ns - data.time_ns[0]) / DAY)
    step, line = ((shape - means(shape, strata)) * sides for shape in shapes)
    if not line.any():
        return False
    step, line = (shape / np.linalg.norm(shape) for shape in (step, line))
    of_step, of_line = (shape @ deviations.own / np.sqrt(deviations.variance) for shape in (step, line))
    alike = step @ line
    return bool(abs(of_line) > abs(of_step) and (of_step - alike * of_line) ** 2 < _STEP * (1 - alike**2))


def swings(data: Observations, strata: Codes) -> Floats:
    """The covariance of the bins' levels, over the variance of a task.

    The level is taken for a Gaussian process: one that wanders and returns, a daily rhythm, or a trend. Its kind and
    size are averaged over their posterior, since a few days leave both in doubt.
    """
    deviations = _Deviations(data, crossed(strata, data.side))
    information = covariance_of_bins(deviations.strata, data.bins, deviations.count)
    sums = totals(deviations.own, data.bins) / np.sqrt(deviations.variance)
    times = totals((data.time_ns - data.time_ns[0]).astype(float), data.bins) / np.bincount(data.bins)
    apart = np.abs(times - times[:, None])
    daily, trend = np.exp(-apart / DAY), (times - times.mean()) / max(float(times.std()), HOUR)
    rhythm = (daily + 3 * np.cos(2 * np.pi * apart / DAY)) / 4
    kernels = np.array([*(np.exp(-apart / memory) for memory in _MEMORIES), rhythm, np.outer(trend, trend)])
    roots = np.linalg.cholesky(kernels + 1e-9 * np.eye(len(times)))
    strengths, directions = np.linalg.eigh(roots.swapaxes(1, 2) @ information @ roots)
    seen = np.einsum("mbd,mb->md", directions, sums @ roots) ** 2
    variances = np.array(list(_SIZES))[:, None, None] ** 2
    spread = 1 + variances * np.maximum(strengths, 0)
    likelihood = (variances * seen / spread - np.log(spread)).sum(2) / 2
    posterior = np.exp(likelihood - likelihood.max()) * np.array(list(_SIZES.values()))[:, None]
    unseen = min(_BY_THE_DAY.get(data.unit, 0) ** 2 / deviations.variance, 1)
    return np.asarray(np.einsum("sm,mab->ab", posterior * variances[:, 0] / posterior.sum(), kernels) + unseen * daily)
