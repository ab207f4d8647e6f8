"""`spanloom evaluate`: scores stored tasks, as the server does while it runs."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from spanloom.cli import options
from spanloom.core.errors import UserError
from spanloom.workbench.evaluation import conversation_judge, forwarding, online
from spanloom.workbench.evaluation.evaluators import Evaluators
from spanloom.workbench.evaluation.judge_agreement import Agreement, agreements
from spanloom.workbench.evaluation.judge_endpoint import JudgeEndpoint
from spanloom.workbench.evaluation.scores import FAIL, Result
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import Summary
from spanloom.workbench.store.queries import conversations, evaluations
from spanloom.workbench.store.times import counted

_HEADINGS = ("evaluator", "by", "scored", "failed", "mean", "not evaluated", "mostly because")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--evaluator", action="append", default=[], metavar="MODULE:FUNCTION", help="one of yours")
    parser.add_argument("--again", action="store_true", help="also ask the judge about tasks that it has scored")
    parser.add_argument("--sessions", action="store_true", help="have the judge grade whole conversations instead")
    parser.add_argument("--agreement", action="store_true", help="only show how often the judge agrees with reviewers")
    options.add_db(parser)
    options.add_json(parser)
    options.add_filters(parser)


def run(args: argparse.Namespace) -> None:
    if args.agreement:
        with options.store(args) as store:
            rows = [each._asdict() for each in agreements(store, options.wanted(args))]
        options.print_rows(args, rows, Agreement._fields)
        if not rows:
            options.note("No task has both a review and a score from the judge.")
        return
    evaluators, endpoint = Evaluators(args.evaluator), JudgeEndpoint.from_env()
    if args.sessions:
        _judge_conversations(args, endpoint)
        return
    with options.store(args) as store:
        tasks = store.find(options.wanted(args), limit=-1)
        found = list(_evaluate(store, tasks, evaluators, endpoint, args.again))
    if args.json:
        options.print_json([{"trace_id": task.trace_id, "ref": task.ref} | _row(result) for task, result in found])
    elif found:
        options.print_table(_HEADINGS, _totals([result for _, result in found]), right=_HEADINGS[2:6])
        options.note(f"Evaluated {counted(len({task.id for task, _ in found}), 'task')}; see `spanloom review list`.")
    else:
        options.note("No task matches.")
    if not forwarding.flush():
        raise UserError("the results are in the store, but SPANLOOM_EVALUATION_EXPORTER did not take them all")


def _judge_conversations(args: argparse.Namespace, endpoint: JudgeEndpoint | None) -> None:
    if not endpoint:
        raise UserError("--sessions needs a judge; set SPANLOOM_JUDGE_URL and SPANLOOM_JUDGE_MODEL")
    with options.store(args) as store:
        wanted = options.wanted(args)
        due = conversations.unscored(store, wanted, conversation_judge.NAME, tried=True)
        due = conversations.find(store, wanted, limit=-1) if args.again else due
        found = list(conversation_judge.judge_all(endpoint, store, due))
    if args.json:
        options.print_json([{"session": each.session} | _row(result) for each, result in found])
    elif found:
        options.print_table(_HEADINGS, _totals([result for _, result in found]), right=_HEADINGS[2:6])
    else:
        options.note("No matching conversation in the judge's share is without its score.")


def _evaluate(
    store: Store, tasks: list[Summary], evaluators: Evaluators, endpoint: JudgeEndpoint | None, again: bool
) -> Iterator[tuple[Summary, Result]]:
    by_code, by_judge = online.by_code(evaluators), endpoint and online.by_judge(endpoint, store)
    for start in range(0, len(tasks), online.BATCH):
        for task, results, _ in by_code.run(store, tasks[start : start + online.BATCH]):
            summary = task.summary
            if by_judge:
                judged = [result for result in online.standing(task) if result.source == "model"]
                if again or not judged or evaluations.due(store, [summary], "model"):
                    judged = [result for done in by_judge.run(store, [summary]) for result in done.results]
                results = results + judged
            yield from ((summary, result) for result in results)


def _row(result: Result) -> dict[str, Any]:
    # A score's explanation is content, which `spanloom show` prints and audits.
    reason = result.explanation if result.score is None else None
    known_by = {"name": result.name, "source": result.source}
    return known_by | {"score": result.score, "label": result.label, "reason": reason}


def _totals(results: list[Result]) -> Iterator[tuple[object, ...]]:
    groups: defaultdict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        groups[result.name, result.source].append(result)
    for (name, source), group in groups.items():
        scores = [result.score for result in group if result.score is not None]
        reasons = Counter(result.explanation for result in group if result.score is None)
        failed, mean = sum(result.label == FAIL for result in group), f"{fmean(scores):.2f}" if scores else None
        yield (
            name,
            source,
            len(scores),
            failed,
            mean,
            reasons.total(),
            max(reasons, key=reasons.__getitem__, default=""),
        )
