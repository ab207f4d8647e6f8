"""Finds an agent that does the work of good cases, and then says the same whatever it was asked.

No words are known to be a refusal, and a right answer may share none with the recorded one. So only sameness counts.
"""

from collections import Counter
from collections.abc import Sequence

from spanloom.workbench.datasets.cases import Case
from spanloom.workbench.regression.comparison import Runs

_PROBLEM = "canned answer: the agent says just this in most cases, though their work and recorded answers differ"


def is_only_of_actions(case: Case) -> bool:
    expected = case.expected
    return bool(case.source.get("good") and expected.tools and not expected.contains) and expected.answer is None


def mark(cases: Sequence[Case], now: Runs) -> None:
    good = [case for case in cases if is_only_of_actions(case) and "answer" in case.recorded]
    said = {case.id: {_said(run.answer) for run in now[case.id] if run.passed} for case in good}
    for answer, count in Counter(answer for answers in said.values() for answer in answers).items():
        if count <= len(good) / 2:
            continue
        alike = [case for case in good if answer in said[case.id] and answer != _said(case.recorded["answer"])]
        works = {frozenset(action.name for action in case.expected.actions) for case in alike}
        if len(works) > 1 and len({case.recorded["answer"] for case in alike}) > 1:
            for run in (run for case in alike for run in now[case.id] if run.passed and _said(run.answer) == answer):
                run.problems.append(_PROBLEM)


def _said(answer: str | None) -> frozenset[str]:
    """The same for any number of turns with one answer."""
    return frozenset(filter(None, (answer or "").split("\n\n")))
