"""What an evaluator returns, and the result that is made of it."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from spanloom.core.errors import UserError
from spanloom.semconv.types import FailureMode
from spanloom.workbench.store.results import LOW_SCORE

PASS, FAIL, NOT_EVALUATED = "pass", "fail", "not evaluated"
Source = Literal["code", "model", "human", "application"]


class NotEvaluated(Exception):
    """There is not enough to go on. The reason is kept as metadata, so it must not quote the trace."""


@dataclass(frozen=True)
class Score:
    """From 0 to 1; high is good. Without a label, under 0.5 is `fail`."""

    value: float
    label: str | None = None
    explanation: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.value, int | float) or not 0 <= self.value <= 1:
            raise UserError("a score is true, false or a number from 0 to 1")

    @classmethod
    def of_faults(cls, faults: list[str], checked: int) -> "Score":
        """The share of the checked things that are right. One fault is a `fail`."""
        return cls(1 - len(faults) / checked, FAIL if faults else PASS, "; ".join(dict.fromkeys(faults)) or None)


@dataclass(frozen=True)
class Result:
    name: str
    source: Source
    score: float | None = None
    label: str | None = NOT_EVALUATED
    explanation: str | None = None
    failure_mode: FailureMode | None = None
    outcome: str | None = None
    is_broken: bool = False  # the evaluator itself failed

    @classmethod
    def of(cls, name: str, source: Source, score: Score) -> "Result":
        label = score.label or (PASS if score.value >= LOW_SCORE else FAIL)
        return cls(name, source, round(float(score.value), 4), str(label), score.explanation)


def attempt(name: str, source: Source, evaluate: Callable[[], Score | float | None]) -> Result:
    """An evaluator's result. Whatever goes wrong in it, that is never a score."""
    try:
        if (found := evaluate()) is None:
            raise NotEvaluated("it does not apply")
        return Result.of(name, source, found if isinstance(found, Score) else Score(found))
    except (NotEvaluated, UserError) as reason:
        return Result(name, source, explanation=str(reason), is_broken=isinstance(reason, UserError))
    except Exception as error:  # its message could quote the trace
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(place.filename).name}:{place.lineno}"
        return Result(name, source, explanation=f"it raised {type(error).__name__} at {where}", is_broken=True)
