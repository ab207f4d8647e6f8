"""A release with its right verdict."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from spanloom.semconv.record import SpanRecord
from spanloom.workbench.analysis.compare import Comparison
from spanloom.workbench.analysis.explain import Explanation


@dataclass(frozen=True)
class Case:
    traits: tuple[str, ...]  # what kind of release it is, for the report
    versions: tuple[str, str]
    start_ns: int | None  # None if both versions ran from the start, which leaves `explain` nothing to find
    spans: Callable[[], Iterable[SpanRecord]]
    metric: str | None = None  # the one that it changes; None if it is harmless
    verdict: str = "worse"
    also: tuple[str, ...] = ()  # rows that follow from that metric
    disturbed: str = "tokens"  # the metric that the second change moves
    entangled: str | None = None  # part of the name of a change that reached the same tasks at the same moment

    def fault(self, found: Comparison) -> str | None:
        """What is wrong with the comparison, in any of its rows."""
        verdicts = {row.metric: row.verdict for row in found.deltas if row.verdict != "unclear"}
        if false := [f"{verdicts[name]} in {name}" for name in verdicts if name not in (self.metric, *self.also)]:
            return f"called {', '.join(false)}"
        if self.entangled:
            is_open = self.metric not in verdicts and self.entangled in found.verdict
            return None if is_open else f"did not leave it open and name {self.entangled}"
        if self.metric and verdicts.get(self.metric) != self.verdict:
            return f"{verdicts.get(self.metric, 'no verdict')} in {self.metric}, which is {self.verdict}"
        return None

    def is_blamed(self, found: Explanation) -> bool:
        pairs = [
            (c.comparison["baseline"], c.comparison["candidate"]) for c in found.causes if c.comparison and c.certain
        ]
        return self.versions in pairs
