"""The one rule by which outcomes, feedback, labels and scores give a task or a conversation its result."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple
from unicodedata import normalize

ResultName = Literal["success", "failure"]
LOW_SCORE = 0.5
SUCCESSES = ("success", "succeeded", "successful", "pass", "passed", "resolved", "solved", "correct", "good")
FAILURES = ("failure", "failed", "unsuccessful", "fail", "error", "unresolved", "unsolved", "incorrect", "bad")
_WORDS: dict[str, ResultName] = {
    **dict.fromkeys((*SUCCESSES, "thumbs_up", "👍"), "success"),
    **dict.fromkeys((*FAILURES, "thumbs_down", "👎"), "failure"),
}
# As a label, `yes` may answer "is it toxic?".
_OUTCOMES: dict[str, ResultName] = {
    **_WORDS,
    **dict.fromkeys(("yes", "true", "1", "1.0"), "success"),
    **dict.fromkeys(("no", "false", "0", "0.0"), "failure"),
}
_TRUST = {"human": 3, "application": 2, "model": 1}


class Judgement(NamedTuple):
    result: ResultName
    source: str
    is_of_whole: bool = False  # of a conversation itself, as opposed to one of its tasks


@dataclass(frozen=True)
class Judged:
    succeeded: int = 0
    judged: int = 0


@dataclass(frozen=True)
class Success:
    """Each conversation counts once, and so does each task that is in none."""

    conversations: Judged = Judged()
    lone_tasks: Judged = Judged()

    @property
    def succeeded(self) -> int:
        return self.conversations.succeeded + self.lone_tasks.succeeded

    @property
    def judged(self) -> int:
        return self.conversations.judged + self.lone_tasks.judged

    @property
    def rate(self) -> float | None:
        return self.succeeded / self.judged if self.judged else None


def result_of(score: float | None, label: str | None, outcome: str | None) -> ResultName | None:
    """None for a word that could mean either, such as `refunded`, with no score beside it."""
    if said := _OUTCOMES.get(_spelled(outcome)) or _WORDS.get(_spelled(label)):
        return said
    if score is None or not 0 <= score <= 1:
        return None
    return "success" if score >= LOW_SCORE else "failure"


def _spelled(word: str | None) -> str:
    return normalize("NFKC", word or "").strip().rstrip(".!").lower().replace(" ", "_").replace("-", "_")


def prevailing(judgements: Iterable[Judgement]) -> tuple[ResultName | None, str | None]:
    """The result and its source: a person's before the application's before a model's; among equals, a failure.

    A check that is code tells how a task went about its work, and not whether the work got done.
    """
    best = max(
        (each for each in judgements if each.source != "code"),
        key=lambda each: (_TRUST.get(each.source, 0), each.is_of_whole, each.result == "failure", each.source),
        default=None,
    )
    return (best.result, best.source) if best else (None, None)
