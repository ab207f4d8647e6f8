"""`regress`, for the command and for pytest alike."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from spanloom import settings
from spanloom.core.errors import UserError
from spanloom.workbench.datasets.cases import Case, read_cases
from spanloom.workbench.evaluation import judge as judging
from spanloom.workbench.evaluation.evaluators import Evaluator, Evaluators
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.evaluation.judge_endpoint import JudgeEndpoint
from spanloom.workbench.evaluation.loading import load
from spanloom.workbench.evaluation.scores import Result
from spanloom.workbench.regression import baseline as baselines
from spanloom.workbench.regression import comparison
from spanloom.workbench.regression.comparison import Runs
from spanloom.workbench.regression.replay import MissingRecording, Player, Rules, replaying
from spanloom.workbench.regression.reports import Outcome, Report
from spanloom.workbench.regression.running import CaseRun, Evaluate, runner
from spanloom.workbench.store.database import open_store
from spanloom.workbench.store.model import Task

File = str | os.PathLike[str]
REPLAYS = ("tools", "all", "models", "none")
MAX_REPEATS = 1000
TIMEOUT, MAX_TIMEOUT = 300, 86400  # seconds
_SUSPECT = ("failed", "regressed")


def regress(
    dataset: File | Sequence[Case],
    agent: Any,
    *,
    baseline: File | None = None,
    save_baseline: File | None = None,
    repeats: int = 3,
    timeout: float = TIMEOUT,
    replay: str = "tools",
    live: Iterable[str] = (),
    any_arguments: Iterable[str] = (),
    any_prompt: bool = False,
    network: bool = False,
    evaluators: Iterable[Evaluator | str] = (),
    judge: bool = False,
    tolerance: Mapping[str, float] | None = None,
    markdown: File | None = None,
    junit: File | None = None,
    db: File | None = None,
) -> Report:
    """Run `agent`, a function or its name, on every case. The options are those of `spanloom regress`."""
    if replay not in REPLAYS or not 1 <= repeats <= MAX_REPEATS:
        raise UserError(f"replay is one of {', '.join(REPLAYS)}, and repeats is from 1 to {MAX_REPEATS}")
    if not 0 <= timeout <= MAX_TIMEOUT:
        raise UserError(f"timeout is up to {MAX_TIMEOUT:,} seconds, or 0 for none")
    cases = read_cases(Path(dataset)) if isinstance(dataset, str | os.PathLike) else dataset
    before = baselines.read(Path(baseline), replay) if baseline else {}
    if baseline and not any(case.id in before for case in cases):
        raise UserError(f"{baseline} has none of this dataset's cases; make a baseline with --save-baseline")
    allowed = comparison.tolerances(tolerance or {})
    may_run = _names(live) | _names("*" if replay in ("models", "none") else ())
    rules = Rules(replay in ("all", "models"), may_run, _names(any_arguments), any_prompt, network)

    with ExitStack() as stack:
        evaluate = _evaluation(stack, Evaluators(evaluators), judge, db)
        running = stack.enter_context(runner(rules, evaluate, timeout))
        agent = _imported(agent, rules) if isinstance(agent, str) else agent
        now = _runs(cases, partial(running.run, agent), repeats, before, allowed)

    outcomes = [
        Outcome(case, now[case.id], comparison.case_verdict(now[case.id], before.get(case.id))) for case in cases
    ]
    report = Report(outcomes, comparison.changes(now, before, allowed), _notes(cases, before, replay, judge))
    for path, write in ((markdown, report.markdown), (junit, report.junit)):
        if path:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(write(), "utf-8")
    if save_baseline:
        # A baseline that slid with each regression would let the second attempt through.
        if any(run.refused for runs in now.values() for run in runs) or (baseline and not report.passed):
            report.notes.append("The baseline was not saved, since this run did not pass.")
        else:
            baselines.save(Path(save_baseline), replay, now)
    return report


def _runs(
    cases: Sequence[Case], run: Callable[[Case], CaseRun], repeats: int, before: Runs, allowed: Mapping[str, float]
) -> Runs:
    """What looks like a regression gets as many runs again before it may stop a release."""
    now: dict[str, list[CaseRun]] = {case.id: [] for case in cases}

    def fill(wanted: Sequence[Case], count: int) -> None:
        for _ in range(count):  # round by round, so that a slow spell does not fall on one case
            for case in wanted:
                if len(now[case.id]) < count and not any(each.refused for each in now[case.id]):
                    now[case.id].append(run(case))

    fill(cases, repeats)
    suspects = [case for case in cases if comparison.case_verdict(now[case.id], before.get(case.id)) in _SUSPECT]
    moved = any(change.verdict == "regressed" for change in comparison.changes(now, before, allowed))
    fill(cases if moved else suspects, 2 * repeats)
    return now


def _names(given: Iterable[str]) -> frozenset[str]:
    listed = [given] if isinstance(given, str) else given
    return frozenset(name.strip() for names in listed for name in names.split(",") if name.strip())


def _imported(name: str, rules: Rules) -> Any:
    """A script with no `__main__` check runs its agent as it is imported, and that must not be live either."""
    try:
        with replaying(Player({}, rules)):
            return load(name)
    except MissingRecording as refusal:
        raise UserError(f"importing {name} makes a call outside any case: {refusal}") from None


def _evaluation(stack: ExitStack, by_code: Evaluators, with_judge: bool, db: File | None) -> Evaluate:
    if not with_judge:
        return by_code
    if (endpoint := JudgeEndpoint.from_env()) is None:
        raise UserError("no judge is configured; set SPANLOOM_JUDGE_URL and SPANLOOM_JUDGE_MODEL")
    ledger = stack.enter_context(open_store(db or settings.current().db, actor="regress", create=True))

    def evaluate(task: Task, expected: Expected) -> list[Result]:
        return by_code(task, expected) + judging.judge(endpoint, ledger, task, expected)

    return evaluate


def _notes(cases: Sequence[Case], before: Runs, replay: str, judge: bool) -> list[str]:
    notes = []
    if not judge and (worded := sum(bool(case.expected.behaviour) for case in cases)):
        notes.append(
            f"Expected behaviour in words was not checked ({worded} of {len(cases)} cases); --judge does that."
        )
    if not before:
        notes.append("There is no baseline, so steps, tokens, cost and latency were not compared.")
    elif new := sum(case.id not in before for case in cases):
        notes.append(f"The baseline lacks {new} of the {len(cases)} cases; those must pass.")
    if replay in ("all", "models"):
        notes.append("Model replies were replayed: this tests the code around the model, and not the model.")
    return notes
