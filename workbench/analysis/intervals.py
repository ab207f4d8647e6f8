"""Confidence intervals for means, rates and their differences."""

import math
from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from statistics import NormalDist


@dataclass(frozen=True, slots=True)
class Interval:
    value: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


@dataclass(frozen=True, slots=True)
class Sample:
    """What a mean and its error need. SQL can compute it, and samples add up."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, values: Iterable[float]) -> "Sample":
        listed = list(values)
        return cls(len(listed), sum(listed), sum(map(mul, listed, listed)))

    @classmethod
    def of_hits(cls, hits: int, count: int) -> "Sample":
        return cls(count, hits, hits)

    def __add__(self, other: "Sample") -> "Sample":
        return Sample(self.count + other.count, self.total + other.total, self.squares + other.squares)

    def __sub__(self, other: "Sample") -> "Sample":
        return Sample(self.count - other.count, self.total - other.total, self.squares - other.squares)

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else 0.0

    @property
    def variance(self) -> float:
        if self.count < 2:
            return 0.0
        # The floor is the rounding error of the subtraction, so that equal values never differ significantly.
        return max(self.squares - self.total * self.mean, self.squares * 1e-12) / (self.count - 1)


def t_quantile(confidence: float, freedom: float) -> float:
    """Student's two-sided critical value: exact below 3 degrees of freedom (rounded down), then Fisher's series."""
    if freedom < 2:
        return math.tan(math.pi * confidence / 2)
    if freedom < 3:
        return confidence * math.sqrt(2 / (1 - confidence**2))
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / freedom**power for power, term in enumerate(terms, 1))


def mean_interval(sample: Sample, confidence: float = 0.95) -> Interval | None:
    """Student's interval; None for fewer than two values. On paired differences it is the paired test."""
    if sample.count < 2:
        return None
    margin = t_quantile(confidence, sample.count - 1) * math.sqrt(sample.variance / sample.count)
    return Interval(sample.mean, sample.mean - margin, sample.mean + margin)


def mean_difference(before: Sample, after: Sample, confidence: float = 0.95) -> Interval | None:
    """Welch's interval for `after` minus `before`; None if either has fewer than two values."""
    if min(before.count, after.count) < 2:
        return None
    first, second = before.variance / before.count, after.variance / after.count
    spread = first**2 / (before.count - 1) + second**2 / (after.count - 1)
    margin = t_quantile(confidence, (first + second) ** 2 / spread) * math.sqrt(first + second) if spread else 0.0
    change = after.mean - before.mean
    return Interval(change, change - margin, change + margin)


def rate_interval(hits: float, count: int, confidence: float = 0.95) -> Interval:
    """Wilson's interval, which stays right at 0% and 100%. `count` must be positive."""
    z, rate = NormalDist().inv_cdf((1 + confidence) / 2), hits / count
    centre = (hits + z * z / 2) / (count + z * z)
    margin = z * math.sqrt(count * rate * (1 - rate) + z * z / 4) / (count + z * z)
    return Interval(rate, max(0.0, centre - margin), min(1.0, centre + margin))


def rate_difference(before: Sample, after: Sample, confidence: float = 0.95) -> Interval | None:
    """Newcombe's interval for samples of zeros and ones; None if either is empty."""
    if not (before.count and after.count):
        return None
    old, new = (rate_interval(sample.total, sample.count, confidence) for sample in (before, after))
    change = new.value - old.value
    down, up = (
        math.hypot(new.value - new.low, old.high - old.value),
        math.hypot(new.high - new.value, old.value - old.low),
    )
    return Interval(change, change - down, change + up)


def percentile(ordered: Sequence[float], share: float) -> float:
    """The nearest rank, so always a value that occurred."""
    return ordered[_rank(share, len(ordered))]


def percentiles(counts: Mapping[int, int], shares: Iterable[float]) -> list[int]:
    """The same, given how often each value occurred."""
    values = sorted(counts)
    reached = list(accumulate(map(counts.__getitem__, values)))
    return [values[bisect(reached, _rank(share, reached[-1]))] for share in shares]


def _rank(share: float, count: int) -> int:
    return max(0, math.ceil(share * count - 1e-9) - 1)
