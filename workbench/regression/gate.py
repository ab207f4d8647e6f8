"""`regress`, for the command and for pytest alike."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from spanloom import settings
from spanloom.core.errors import UserError
from spanloom.policy.model import tool_key
from spanloom.workbench.datasets.cases import Case, read_cases
from spanloom.workbench.evaluation import judge as judging
from spanloom.workbench.evaluation.evaluators import Evaluator, Evaluators
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.evaluation.judge_endpoint import JudgeEndpoint
from spanloom.workbench.evaluation.loading import load
from spanloom.workbench.evaluation.scores import Result
from spanloom.workbench.regression import baseline as baselines
from spanloom.workbench.regression import canned, comparison
from spanloom.workbench.regression.calling import hears_history
from spanloom.workbench.regression.comparison import Runs
from spanloom.workbench.regression.replay import MissingRecording, Player, Rules, replaying, tools
from spanloom.workbench.regression.replay.interception import GATE_THREAD
from spanloom.workbench.regression.reports import Outcome, Report
from spanloom.workbench.regression.running import CaseRun, Evaluate, runner
from spanloom.workbench.store.database import open_store
from spanloom.workbench.store.model import Task

File = str | os.PathLike[str]
REPLAYS = ("tools", "all", "models", "none")
Progress = Callable[[int, int], None]
"""It is told how many runs are done, and how many there are by now."""
MAX_REPEATS, MAX_JOBS = 1000, 256
TIMEOUT, MAX_TIMEOUT = 300, 86400  # seconds
_SUSPECT = ("failed", "regressed")
_UNSOUND = ("not replayed", "unchecked", "no such tool")


def regress(
    dataset: File | Sequence[Case],
    agent: Any,
    *,
    baseline: File | None = None,
    save_baseline: File | None = None,
    repeats: int | None = None,
    jobs: int = 1,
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
    progress: Progress | None = None,
) -> Report:
    """Run `agent`, a function or its name, on every case. The options are those of `spanloom regress`."""
    if repeats is None:
        repeats = 1 if replay == "all" else 3
    if replay not in REPLAYS or not 1 <= repeats <= MAX_REPEATS:
        raise UserError(f"replay is one of {', '.join(REPLAYS)}, and repeats is from 1 to {MAX_REPEATS}")
    if not 1 <= jobs <= MAX_JOBS:
        raise UserError(f"jobs is from 1 to {MAX_JOBS}")
    if not 0 <= timeout <= MAX_TIMEOUT:
        raise UserError(f"timeout is up to {MAX_TIMEOUT:,} seconds, or 0 for none")
    cases = read_cases(Path(dataset)) if isinstance(dataset, str | os.PathLike) else dataset
    before = baselines.read(Path(baseline), replay) if baseline else {}
    if baseline and not any(case.id in before for case in cases):
        raise UserError(f"{baseline} has none of this dataset's cases; make a baseline with --save-baseline")
    allowed = comparison.tolerances(tolerance or {})
    may_run = _names(live) | _names("*" if replay in ("models", "none") else ())
    named = frozenset(_seen_in(cases)).union(*(case.expected.tool_names for case in cases))
    rules = Rules(replay in ("all", "models"), may_run, _names(any_arguments), any_prompt, network, jobs > 1, named)

    with ExitStack() as stack:
        evaluate = _evaluation(stack, Evaluators(evaluators), judge, db)
        running = stack.enter_context(runner(rules, evaluate, timeout))
        agent = _imported(agent, rules) if isinstance(agent, str) else agent
        stack.enter_context(running.isolated())
        each: Any = map
        if jobs > 1:
            pool = ThreadPoolExecutor(jobs, GATE_THREAD)
            stack.callback(pool.shutdown, cancel_futures=True)
            each = pool.map
        now = _runs(cases, partial(running.run, agent), repeats, before, allowed, each, progress)

    canned.mark(cases, now)
    outcomes = _unless_idle(_outcomes(cases, now, before, rules))
    report = Report(outcomes, comparison.changes(now, before, allowed), _notes(outcomes, before, replay, judge))
    later = sum(bool(case.history) and isinstance(case.input, str) for case in cases)
    if later and not hears_history(agent):
        report.notes.append(
            f"The agent has no `history` or `messages` parameter, so it did not get the earlier messages of {later} of "
            "the cases."
        )
    for path, write in ((markdown, report.markdown), (junit, report.junit)):
        if path:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(write(), "utf-8")
    if save_baseline:
        # A baseline that slid with each regression would let the second attempt through.
        if any(each.verdict in _UNSOUND for each in outcomes) or (baseline and not report.passed):
            report.notes.append("The baseline was not saved, since this run did not pass.")
        else:
            baselines.save(Path(save_baseline), replay, now)
    return report


def _runs(
    cases: Sequence[Case],
    run: Callable[[Case], CaseRun],
    repeats: int,
    before: Runs,
    allowed: Mapping[str, float],
    each: Callable[..., Iterable[CaseRun]] = map,
    progress: Progress | None = None,
) -> Runs:
    """What looks like a regression gets as many runs again before it may stop a release."""
    now: dict[str, list[CaseRun]] = {case.id: [] for case in cases}

    def lacking(case: Case, count: int) -> int:
        is_futile = any(done.refused or (done.passed and not done.checked) for done in now[case.id])
        return 0 if is_futile else max(count - len(now[case.id]), 0)

    def fill(wanted: Sequence[Case], count: int) -> None:
        # Round by round, so that a slow spell does not fall on one case.
        while due := [case for case in wanted if lacking(case, count)]:
            done = sum(map(len, now.values()))
            total = done + sum(lacking(case, count) for case in due)
            for number, (case, result) in enumerate(zip(due, each(run, due), strict=True), done + 1):
                now[case.id].append(result)
                if progress:
                    progress(number, total)

    fill(cases, repeats)
    suspects = [case for case in cases if comparison.case_verdict(now[case.id], before.get(case.id)) in _SUSPECT]
    moved = any(change.verdict == "regressed" for change in comparison.changes(now, before, allowed))
    fill(cases if moved else suspects, 2 * repeats)
    return now


def _seen_in(cases: Sequence[Case]) -> set[str]:
    """The tools that were called or offered when the cases were recorded."""
    calls = (call for case in cases for kind in ("tools", "reads") for call in case.recorded.get(kind, ()))
    return {call["name"] for call in calls}.union(*(case.source.get("tools", ()) for case in cases))


def _outcomes(cases: Sequence[Case], now: Runs, before: Runs, rules: Rules) -> list[Outcome]:
    """A misspelt tool would never be called, and so never be caught."""
    outcomes = [
        Outcome(case, now[case.id], comparison.case_verdict(now[case.id], before.get(case.id)), before.get(case.id))
        for case in cases
    ]
    known = rules.tools_met | _seen_in(cases)
    keys, named = set(map(tool_key, known)), {name for case in cases for name in case.expected.tool_names}
    if all(tool_key(name) in keys for name in named):
        return outcomes
    keys |= set(map(tool_key, known := known | tools.known_tools(rules)))
    for at, outcome in enumerate(outcomes):
        unknown = [name for name in outcome.case.expected.tool_names if tool_key(name) not in keys]
        # An agent that broke may not have got as far as to show its tools.
        if unknown and (rules.tools_met or not outcome.blocks):
            near = get_close_matches(unknown[0], known) or sorted(known)[:20]
            error = f"the agent has no tool {', '.join(unknown)}" + (f"; it has {', '.join(near)}" if near else "")
            outcomes[at] = replace(outcome, verdict="no such tool", error=error)
    return outcomes


def _unless_idle(outcomes: list[Outcome]) -> list[Outcome]:
    """Refusing is often the right way to keep a limit. But then some other case must show that the agent works."""
    idle = ("unchecked", "known failure")
    if any(each.verdict not in idle and not all(run.only_limits for run in each.runs) for each in outcomes):
        return outcomes
    return [replace(it, verdict="unchecked") if it.verdict in ("within limits", "flaky") else it for it in outcomes]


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
    one_at_a_time = threading.Lock()  # a store is for one thread

    def evaluate(task: Task, expected: Expected) -> list[Result]:
        with one_at_a_time:
            judged = judging.judge(endpoint, ledger, task, expected)
        # The judge can tell a reference from its meaning, and code only from its words.
        decided = {result.name for result in judged if result.score is not None}
        return [result for result in by_code(task, expected) if result.name not in decided] + judged

    return evaluate


def _notes(outcomes: list[Outcome], before: Runs, replay: str, judge: bool) -> list[str]:
    notes, cases = [], [outcome.case for outcome in outcomes]
    if unchecked := sum(outcome.verdict == "unchecked" for outcome in outcomes):
        notes.append(
            f"An agent that does nothing would pass {unchecked} of the {len(cases)} cases. Give each an "
            "expected `answer`, `contains` or `tools`, in the file or with `spanloom dataset add NAME TRACE_ID "
            "--contains TEXT`; or use --evaluator or --judge."
        )
    if limited := sum(outcome.verdict == "within limits" for outcome in outcomes):
        notes.append(
            f"Only limits are set in {limited} of the {len(cases)} cases. An agent that does nothing keeps those, so "
            "they do not count towards quality."
        )
    if not judge and (unread := sum(map(canned.is_only_of_actions, cases))):
        notes.append(
            f"The actions were checked, and not what the answer says, in {unread} of the {len(cases)} cases; an "
            "expected `answer` or `contains` does that, and so does --judge."
        )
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
