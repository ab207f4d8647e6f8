"""Time series, their running totals, and the cap on how many there are."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from spanloom.core.guard import warn_once
from spanloom.processors.metrics.table import OVERFLOW, TOKEN_TYPE, Metric
from spanloom.semconv import attributes as A
from spanloom.semconv.types import FAILURE_MODES, STATUSES

MAX_SERIES = 2000
MAX_LABEL_LENGTH = 200
OTHER = "_OTHER"
# A system prompt that holds the date has a new version on each call. It must not crowd out the other labels.
MAX_VALUES = {A.PROMPT_VERSION: 100, A.WORKFLOW_ID: 250, A.TENANT_ID: 250}
_KEPT_IN_OVERFLOW: dict[str, tuple[str, ...]] = {
    A.STATUS: STATUSES,
    A.FAILURE_MODE: FAILURE_MODES,
    TOKEN_TYPE: ("input", "output"),
}

Origin = tuple[int, int, int]
"""The time, span id and trace id of an exemplar."""


class Totals:
    """What some measurements add up to. A counter has one bucket."""

    __slots__ = ("counts", "exemplars", "max", "min", "sum")

    def __init__(self, buckets: int) -> None:
        self.counts = [0] * buckets
        self.sum: float = 0
        self.min = math.inf
        self.max = -math.inf
        self.exemplars: dict[int, tuple[float, Origin]] = {}

    def absorb(self, other: "Totals") -> None:
        self.counts = [mine + theirs for mine, theirs in zip(self.counts, other.counts, strict=True)]
        self.sum += other.sum
        self.min = min(self.min, other.min)
        self.max = max(self.max, other.max)
        self.exemplars.update(other.exemplars)


class Series:
    __slots__ = ("bounds", "fresh", "labels", "metric")

    def __init__(self, metric: Metric, labels: dict[str, Any]) -> None:
        self.metric = metric
        self.labels = labels
        self.bounds = metric.buckets
        self.fresh = self.zero()
        """What no reader has been handed yet."""

    def zero(self) -> Totals:
        return Totals(len(self.bounds) + 1)


class Catalogue:
    """Every series of this process."""

    def __init__(self) -> None:
        self.series: dict[tuple[object, ...], Series] = {}
        self._sizes: Counter[Metric] = Counter()
        self._values: dict[str, set[object]] = {label: set() for label in MAX_VALUES}

    def admit(self, label: str, value: Any) -> Any:
        """The value as a label: a short scalar, and one of a bounded number."""
        if isinstance(value, str):
            value = value[:MAX_LABEL_LENGTH].encode("utf-8", "replace").decode()
        elif not isinstance(value, int) or value.bit_length() > 63:
            return OTHER
        seen = self._values.get(label)
        if seen is not None and value not in seen:
            if len(seen) >= MAX_VALUES[label]:
                warn_once(label, "%s has over %d values; metrics label the rest %s", label, len(seen), OTHER)
                return OTHER
            seen.add(value)
        return value

    def find(self, metric: Metric, known: Mapping[str, Any]) -> Series:
        labels = {label: known[label] for label in metric.all_labels if label in known}
        key = (metric, *labels.items())
        if key not in self.series and self._sizes[metric] >= MAX_SERIES:
            warn_once(OVERFLOW, "%s has over %d series; the rest are summed as %s", metric.name, MAX_SERIES, OVERFLOW)
            labels = {label: value for label, value in labels.items() if value in _KEPT_IN_OVERFLOW.get(label, ())}
            labels[OVERFLOW] = True
            key = (metric, *labels.items())
        if key not in self.series:
            self._sizes[metric] += 1
            self.series[key] = Series(metric, labels)
        return self.series[key]
