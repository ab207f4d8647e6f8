"""Finds what failing conversations have in common, allowing for the number of traits that were tried.

The strongest of all the traits is found again on shuffled results. A trait is reported only if it beats that nearly
every time (Westfall and Young's maximum statistic), which holds however many traits there are and however alike.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spanloom.workbench.analysis.intervals import Interval, rate_interval
from spanloom.workbench.analysis.strata import on_one_thread
from spanloom.workbench.analysis.traits import lengths_of, traits_of
from spanloom.workbench.store.core import NotFound, Store
from spanloom.workbench.store.queries import profiles
from spanloom.workbench.store.queries.profiles import Profile
from spanloom.workbench.store.search import Filter

CHANCE = 0.025
"""How often it may report anything where the results have nothing to do with the conversations."""
FEWEST = 5
"""Conversations on each side of a trait."""
_SHUFFLES = 999
_MAX_TRAITS, _MAX_PATTERNS, _EXAMPLES = 600, 20, 3
_ADDS = 2.6  # standard errors by which a pattern must still show among those alike in a stronger one
_NOT = "do not "
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class FailureShare:
    conversations: int
    failed: int
    rate: Interval


@dataclass(frozen=True)
class JudgedConversation:
    session: str | None
    tenant: str | None
    ref: str
    """Of its first task."""
    start_ns: int
    result: str | None


@dataclass(frozen=True)
class FailurePattern:
    sentence: str
    trait: str
    those: FailureShare
    others: FailureShare
    p_value: float
    """How often some trait is as strong on shuffled results."""
    examples: list[JudgedConversation]


@dataclass(frozen=True)
class PatternSearch:
    patterns: list[FailurePattern]
    judged: int
    failed: int
    tried: int
    is_newest: bool
    """Whether older conversations were left out."""

    @property
    def scope(self) -> str:
        among = f"{'the newest ' * self.is_newest}{self.judged:,} judged conversation{'s' * (self.judged != 1)}"
        return f"{self.tried:,} traits were tried on {among}, of which {self.failed:,} failed."


def find_patterns(store: Store, wanted: Filter, limit: int = -1) -> PatternSearch:
    """The strongest first. One that only repeats a stronger one is left out."""
    heads, is_newest = profiles.judged(store, wanted)
    sample = profiles.read(store, heads)
    traits, has = tabulate(sample)
    failed = np.array([profile.has_failed for profile in sample], dtype=bool)
    patterns = []
    for at, p_value in standing_out(has, failed)[: None if limit < 0 else limit]:
        is_worse = failed[has[at]].mean() > failed.mean()
        trait, those = (traits[at], has[at]) if is_worse else (_NOT + traits[at], ~has[at])
        ours, others = _side(failed[those]), _side(failed[~those])
        sentence = f"Those that {trait} fail {ours.rate.value:.0%} of the time, the others {others.rate.value:.0%}."
        examples = [_case(sample[index]) for index in np.flatnonzero(those & failed)[:_EXAMPLES]]
        patterns.append(FailurePattern(sentence, trait, ours, others, p_value, examples))
    return PatternSearch(patterns, len(sample), int(failed.sum()), len(traits), is_newest)


def cases_of(store: Store, wanted: Filter, trait: str, others: bool, only_failed: bool) -> list[JudgedConversation]:
    """The conversations that a count of `find_patterns` counts, newest first."""
    sample = profiles.read(store, profiles.judged(store, wanted)[0])
    traits, has = tabulate(sample)
    if trait.removeprefix(_NOT) not in traits:
        raise NotFound("that trait is not among those of these conversations")
    chosen = has[traits.index(trait.removeprefix(_NOT))] ^ (others != trait.startswith(_NOT))
    return [_case(each) for each, is_in in zip(sample, chosen, strict=True) if is_in and each.has_failed >= only_failed]


def tabulate(sample: Sequence[Profile]) -> tuple[list[str], Flags]:
    """The traits worth trying, chosen without a look at the results, and for each the conversations that have it."""
    size, each_has = len(sample), [traits_of(profile) for profile in sample]
    lengths = [lengths_of(profile) for profile in sample]
    for words in lengths[0] if lengths else ():
        amounts = [each[words] for each in lengths]
        for edge in {int(float(f"{edge:.2g}")) for edge in np.quantile(amounts, (0.25, 0.5, 0.75))}:
            trait = words.format(f"more than {edge:,}")
            for traits, amount in zip(each_has, amounts, strict=True):
                if amount > edge:
                    traits.add(trait)
    counts = Counter(trait for traits in each_has for trait in traits)
    usable = [trait for trait, count in counts.items() if FEWEST <= count <= size - FEWEST]
    usable = sorted(usable, key=lambda trait: (-min(counts[trait], size - counts[trait]), trait))[:_MAX_TRAITS]
    usable.sort(key=lambda trait: (len(trait), trait))  # of two that are as strong, the simpler is told
    row_of = {trait: row for row, trait in enumerate(usable)}
    has = np.zeros((len(usable), size), dtype=bool)
    for column, traits in enumerate(each_has):
        has[[row_of[trait] for trait in traits if trait in row_of], column] = True
    return usable, has


@on_one_thread()
def standing_out(has: Flags, failed: Flags) -> list[tuple[int, float]]:
    """The rows that go with failure or success more than chance explains, each with its p-value."""
    if not len(has) or failed.all() or not failed.any():
        return []
    results = np.tile(failed.astype(np.float32), (_SHUFFLES + 1, 1))
    np.random.default_rng(0).permuted(results[1:], axis=1, out=results[1:])  # the same store gives the same answer
    strength = _strength(results @ has.T.astype(np.float32), has.sum(axis=1), int(failed.sum()), len(failed))
    p_values = (strength.max(axis=1)[:, None] >= strength[0] - 1e-9).mean(axis=0)
    found: list[tuple[int, float]] = []
    is_better = (has & failed).sum(axis=1) < has.sum(axis=1) * failed.mean()
    for at in np.lexsort((is_better, -strength[0].round(6))):  # of two as strong, that which needs no "do not"
        if p_values[at] > CHANCE or len(found) == _MAX_PATTERNS:
            break
        if all(_shows_within(has[at], failed, has[stronger]) for stronger, _ in found):
            found.append((int(at), float(p_values[at])))
    return found


def _strength(hits: NDArray[np.floating], having: NDArray[np.int_], failures: int, size: int) -> NDArray[np.float64]:
    """Minus the logarithm of each table's probability by chance, less that of the likeliest table."""
    log_factorial = np.concatenate(([0.0], np.cumsum(np.log(np.arange(1, size + 1)))))

    def improbability(both: NDArray[np.int_]) -> NDArray[np.float64]:
        cells = (both, having - both, failures - both, size - having - failures + both)
        return sum((log_factorial[cell] for cell in cells), np.zeros(1))

    return improbability(hits.astype(int)) - improbability((having + 1) * (failures + 1) // (size + 2))


def _shows_within(has: Flags, failed: Flags, stronger: Flags) -> bool:
    """Mantel and Haenszel's test, in the direction that the trait has overall."""
    excess = variance = 0.0
    for alike in (stronger, ~stronger):
        size, share, rate = alike.sum(), has[alike].mean(), failed[alike].mean()
        excess += (has & failed)[alike].sum() - size * share * rate
        variance += size * share * (1 - share) * rate * (1 - rate)
    return bool(variance and excess * np.sign(failed[has].mean() - failed.mean()) > _ADDS * variance**0.5)


def _side(failed: Flags) -> FailureShare:
    return FailureShare(len(failed), int(failed.sum()), rate_interval(int(failed.sum()), len(failed)))


def _case(profile: Profile) -> JudgedConversation:
    (start_ns, key, result, _), first = profile.head, profile.turns[0]
    return JudgedConversation(key.session, key.tenant or None, f"{first.trace_id}.{first.id}", start_ns, result)
