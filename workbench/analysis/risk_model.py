"""What judged conversations have taught, and the risk that it gives another. It needs no library."""

import math
from dataclasses import dataclass, field

from spanloom.workbench.analysis.traits import lengths_of, of_one, traits_of
from spanloom.workbench.store.queries.profiles import Profile

FEWEST = 8
"""Failures, and as many successes, before anything is learned."""
_REASONS = 3
_LEAST_REASON = 0.05  # in log-odds


@dataclass(frozen=True)
class RiskModel:
    judged: int
    failed: int
    auc: float | None = None
    """Cross-validated: how often a failure that it has not seen ranks above a success."""
    needed: float | None = None
    """The AUC that is better than chance, for so many conversations."""
    intercept: float = 0.0
    weights: dict[str, float] = field(default_factory=dict)
    """In log-odds; empty where it is no better than chance."""
    means: dict[str, float] = field(default_factory=dict)

    @property
    def note(self) -> str:
        among = f"{self.judged:,} judged conversation{'s' * (self.judged != 1)}, of which {self.failed:,} failed"
        if self.auc is None:
            return f"No risk is given: it needs {FEWEST} failures and {FEWEST} successes, and has {among}."
        figure = f"cross-validated AUC is {self.auc:.2f}"
        if not self.weights:
            return f"No risk is given: on {among}, its {figure}, and chance can reach {self.needed:.2f}."
        return f"Risk is learned from {among}. Its {figure}, where 0.5 is chance and 1 is perfect."

    def rate(self, profile: Profile) -> tuple[float, list[str]]:
        """The chance that it failed, and what raises that most above the usual."""
        values, lengths = features_of(profile), lengths_of(profile)
        pushes = {name: self.weights[name] * value for name, value in values.items() if name in self.weights}
        risk = 1 / (1 + math.exp(-max(-30.0, self.intercept + sum(pushes.values()))))
        unusual = sorted((self.weights[name] * self.means[name] - push, name) for name, push in pushes.items())
        reasons = [
            of_one(name.format(f"{'only ' * (self.weights[name] < 0)}{lengths[name]:,}") if name in lengths else name)
            for lowered, name in unusual[:_REASONS]
            if -lowered >= _LEAST_REASON
        ]
        return round(risk, 4), reasons


def features_of(profile: Profile) -> dict[str, float]:
    lengths = {words: math.log1p(amount) for words, amount in lengths_of(profile).items()}
    return dict.fromkeys(traits_of(profile), 1.0) | lengths
