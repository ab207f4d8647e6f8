"""One metric's values on two sides of a comparison, and the sums over like tasks that the estimates are made of."""

from collections.abc import Iterable
from contextlib import ContextDecorator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from spanloom.workbench.analysis.metrics import SIZES, Unit

Floats = NDArray[np.floating[Any]]
Codes = NDArray[np.integer[Any]]
"""For each task, the number of its group."""
Mask = NDArray[np.bool_]
BASELINE, CANDIDATE, CONTROL = 0, 1, 2
"""The sides. A control is on neither, and shows only what the passing of time did."""
_Value = TypeVar("_Value", bound=np.generic)
_BINS = 64
_IN_A_BIN = 4  # conversations, at least
_OUTLIERS = 8  # fewer tasks than this make no verdict, however large they are


def on_one_thread() -> ContextDecorator:
    """The matrices are small. With BLAS's own threads, a comparison took seven times the CPU on a busy machine."""
    limit: ContextDecorator = ThreadpoolController().wrap(limits=1, user_api="blas")
    return limit


@dataclass(frozen=True)
class Observations:
    """Oldest first."""

    values: Floats
    side: Codes
    conversation: Codes
    workflow: Codes
    time_ns: Codes
    unit: Unit

    @property
    def is_size(self) -> bool:
        return self.unit in SIZES

    def tamed(self) -> "Observations":
        """With each workflow's few largest sizes cut down, equally on all sides. A tail that a side has grown stays."""
        if not self.is_size:
            return self
        groups = crossed(self.workflow, self.side)
        order, counts = np.lexsort((self.values, groups)), np.bincount(groups)
        tops = order[np.cumsum(counts) - 1 - np.minimum(counts // 40, _OUTLIERS)]
        caps = np.zeros(self.workflow.max() + 1)
        np.maximum.at(caps, self.workflow[tops], self.values[tops])
        return replace(self, values=np.minimum(self.values, caps[self.workflow]))

    def strata(self, held: Iterable[Codes]) -> Codes:
        return crossed(np.zeros(len(self.values), int), *held)

    @cached_property
    def bins(self) -> Codes:
        """Stretches of time with about as many tasks each. One starts wherever a side starts or ends."""
        count = len(self.values)
        stretches = max(1, min(_BINS, int(np.count_nonzero(np.bincount(self.conversation))) // _IN_A_BIN))
        sides = [np.flatnonzero(self.side == side) for side in (BASELINE, CANDIDATE)]
        edges = [*(count * np.arange(1, stretches) // stretches), *(at for s in sides for at in (s[0], s[-1] + 1))]
        return crossed(np.searchsorted(np.sort(edges), np.arange(count), side="right"))

    def scale(self, strata: Codes) -> Floats:
        """What a task's deviation is measured in: for sizes, about its stratum's mean."""
        if not self.is_size:
            return np.ones(len(self.values))
        usual = means(self.values, self.workflow)
        return np.maximum(means(self.values, strata, usual, 5), 1e-3 * self.values.mean() or 1)


def crossed(*factors: Codes | Mask) -> Codes:
    """The groups of tasks that agree in every factor, numbered from 0 with no gaps."""
    codes = np.zeros(len(factors[0]), np.int64)
    for factor in factors:
        codes = codes * (int(factor.max()) + 1) + factor
        codes = (
            (np.cumsum(np.bincount(codes) > 0) - 1)[codes] if codes.max() < 2**17 else np.unique(codes, False, True)[1]
        )
    return codes


def among(rows: Mask, values: NDArray[_Value]) -> NDArray[_Value]:
    """The values of the rows that were picked from a cohort, with zeros for its other tasks."""
    whole = np.zeros(len(rows), values.dtype)
    whole[rows] = values
    return whole


def is_first(groups: Codes) -> Mask:
    first = np.zeros(len(groups), bool)
    first[np.unique(groups, return_index=True)[1]] = True
    return first


def totals(values: Floats | Mask, groups: Codes, least: int = 0) -> Floats:
    return np.asarray(np.bincount(groups, values, least), np.float64)


def means(values: Floats | Mask, groups: Codes, prior: Floats | float = 0.0, weight: float = 0.0) -> Floats:
    """For each task, its group's mean; as if the group had `weight` more tasks, with the value `prior`."""
    return np.asarray((totals(values, groups)[groups] + weight * prior) / (np.bincount(groups)[groups] + weight))


def covariance_of_bins(strata: Codes, bins: Codes, count: int, variances: Floats | None = None) -> Floats:
    """Of each bin's sum of deviations from the strata's means, given each task's variance, or else a variance of 1."""
    cells, size = strata * count + bins, (strata.max() + 1) * count
    tasks = np.bincount(cells, minlength=size).reshape(-1, count)
    filled = tasks.sum(1) > 1
    table = (tasks if variances is None else totals(variances, cells, size).reshape(-1, count))[filled].astype(float)
    shares = tasks[filled] / tasks[filled].sum(1, keepdims=True)
    shared = shares.T @ (table - shares * table.sum(1, keepdims=True) / 2)
    return np.asarray(np.diag(table.sum(0)) - shared - shared.T)
