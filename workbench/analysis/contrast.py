"""The difference between two sides among like tasks, with conversations as the sample.

It is a regression with a fixed effect for each stratum and a random one for time. Such an estimate is a weighted sum of
the values, so all that follows works on those weights.
"""

import math
from dataclasses import dataclass

import numpy as np

from spanloom.workbench.analysis.intervals import Interval, t_quantile
from spanloom.workbench.analysis.strata import (
    BASELINE,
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

_MOST_LIFT = 2.5  # of a workflow's weight, towards its share of the candidate's tasks


@dataclass(frozen=True)
class Contrast:
    before: float
    change: float
    error: float
    freedom: float  # 0 if a side has only one conversation
    balance: Floats  # weights that give both sides the same strata; the baseline's are negative
    weights: Floats  # of the values, in the change

    @property
    def compared(self) -> Mask:
        """The tasks whose stratum has both sides."""
        return np.asarray(self.balance != 0)

    def interval(self, confidence: float) -> Interval | None:
        if not self.freedom:
            return None
        margin = t_quantile(confidence, self.freedom) * self.error
        return Interval(self.change, self.change - margin, self.change + margin)

    def is_clear(self, confidence: float) -> bool:
        return (interval := self.interval(confidence)) is not None and interval.excludes_zero


def _centred(data: Observations, strata: Codes) -> Floats:
    """Whether each task is the candidate's, less the share of its stratum that is."""
    return np.asarray((data.side == CANDIDATE) - means(data.side == CANDIDATE, crossed(strata, data.side == CONTROL)))


def information(data: Observations, strata: Codes) -> float:
    """How much these strata leave to compare. For two sides of n tasks in one stratum, it is n / 2."""
    return float((_centred(data, strata) ** 2).sum())


def contrast(data: Observations, strata: Codes, swings: Floats | None = None) -> Contrast | None:
    """None if no stratum has both sides."""
    centred, candidate = _centred(data, strata), data.side == CANDIDATE
    if not (compared := centred != 0).any():
        return None
    strata = crossed(strata, data.side == CONTROL)
    plain = weights = _by_workflow(data, strata, centred)
    exposure = 0.0
    if swings is not None:
        weights, exposure = _against_time(data, strata, plain, swings)
    deviations = data.values - means(data.values, strata)
    change = float(weights @ deviations)
    before = float(plain[candidate] @ data.values[candidate]) - change
    leverage = 1 / np.bincount(strata)[strata]
    if data.unit != "rate":  # a rate's variance follows from its mean, so it is taken as if nothing had changed
        deviations = deviations - float(plain @ deviations) * centred
        leverage = leverage + centred**2 / (centred @ centred)
    variance, freedom = _variance(data, strata, weights, deviations, leverage, exposure)
    if any(np.ptp(data.conversation[compared & (data.side == side)]) == 0 for side in (BASELINE, CANDIDATE)):
        freedom = 0
    # The floor is above rounding errors, so that equal values never differ.
    error = max(math.sqrt(variance), 1e-7 * abs(before), 1e-12)
    return Contrast(before, change, error, freedom, plain, weights)


def _by_workflow(data: Observations, strata: Codes, centred: Floats) -> Floats:
    """Mantel and Haenszel's weights, with each workflow brought towards its share of the candidate's tasks."""
    known, share = totals(centred**2, data.workflow), totals(data.side == CANDIDATE, data.workflow)
    lift = np.minimum(share / share.sum() / np.maximum(known / known.sum(), 1e-12), _MOST_LIFT)
    weights = centred * means(lift[data.workflow], strata)
    return np.asarray(weights / (weights @ centred))


def _against_time(data: Observations, strata: Codes, weights: Floats, swings: Floats) -> tuple[Floats, float]:
    """Generalised least squares: weight moves to where the sides ran together, or close in time.

    It moves only within a stratum's side, so an effect that differs from one stratum to the next is not taken for time.
    The second result is the variance that the swings still add, over that of a task.
    """
    groups = crossed(strata, data.side)
    scale = data.scale(groups)
    system = np.eye(len(swings)) + swings @ covariance_of_bins(groups, data.bins, len(swings))
    levels = np.linalg.solve(system, swings @ totals(weights * scale, data.bins))[data.bins]
    weights = weights - (levels - means(levels, groups)) / scale
    exposed = totals(weights * scale, data.bins)
    return weights, float(exposed @ swings @ exposed)


def _variance(
    data: Observations,
    strata: Codes,
    weights: Floats,
    residuals: Floats,
    leverage: Floats,
    exposure: float,
) -> tuple[float, float]:
    """With its degrees of freedom.

    The cluster-robust variance (Bell and McCaffrey's CR2) is too small for a side that has not yet met the tail of the
    distribution. So it is never taken to be less than if all conversations varied alike.
    """
    conversation, visits = data.conversation, crossed(strata, data.conversation)
    # Controls may vary far less: a task that does not call a tool never sees it fail.
    freed = np.maximum(1 - totals(leverage, visits)[visits], 0) * (data.side != CONTROL)
    residuals = np.divide(residuals, np.sqrt(freed), out=np.zeros(len(freed)), where=freed > 1e-6)
    robust = float((totals(weights * residuals, conversation) ** 2).sum())

    scale = data.scale(strata)
    relative, counts = residuals / scale, totals(freed > 1e-6, conversation)
    alone = float(relative @ relative) / max(counts.sum(), 1)
    pairs = float(counts @ (counts - 1))
    products = float((totals(relative, conversation) ** 2).sum() - relative @ relative)
    shared = min(max(products / pairs, 0.0), alone) if pairs else 0.0
    correlation = shared / alone if alone else 1.0
    scaled = weights * scale
    own, common = totals(scaled**2, conversation), totals(scaled, conversation) ** 2
    shares = (1 - correlation) * own + correlation * common
    pooled = alone * float(shares.sum())
    if data.unit == "rate":  # as if one conversation had gone the other way, where none has
        least = float((totals(weights, conversation) ** 2).sum()) / np.count_nonzero(counts) if counts.any() else 1.0
        pooled, robust = max(pooled, least * (not alone)), (robust + pooled) / 2
    of_time = exposure * (alone + shared * pairs / max(counts.sum(), 1))
    freedom = float(shares.sum() ** 2 / max(shares @ shares, 1e-300)) - 2
    return max(robust, pooled) + of_time, max(freedom, 1.0)
