"""`spanloom diagnose`: what went wrong in tasks."""

import argparse
from dataclasses import replace

from spanloom.cli import options
from spanloom.core.terminal import printable
from spanloom.workbench.analysis.errors import quoting
from spanloom.workbench.analysis.findings import TaskFinding, findings, patterns
from spanloom.workbench.analysis.metrics import show
from spanloom.workbench.store.core import NotFound, Store
from spanloom.workbench.store.detection.kinds import KINDS
from spanloom.workbench.store.model import Summary, state_of
from spanloom.workbench.store.search import Filter
from spanloom.workbench.store.times import counted

_PATTERNS = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ref", nargs="?", metavar="TRACE_ID", help="one task, with the reasons for its score")
    parser.add_argument("--kind", metavar="KIND", help=", ".join(KINDS))
    meaning = f"default: the {_PATTERNS} gravest patterns, and every finding with --json; 0 is all"
    parser.add_argument("--limit", type=options.whole_number, metavar="N", help=meaning)
    options.add_db(parser)
    options.add_json(parser)
    options.add_filters(parser)


def run(args: argparse.Namespace) -> None:
    wanted, tasks = options.wanted(args), []
    with options.store(args) as store:
        if ref := args.ref or wanted.trace:
            if not (tasks := store.matching(ref, wanted.tenant)):
                raise NotFound(f"no task has the trace id {ref}")
            wanted = replace(wanted, trace=ref.strip().partition(".")[0])
        if args.json or tasks:
            refs = {task.ref for task in tasks}
            found = [
                each for each in findings(store, wanted, args.kind, args.limit or -1) if not refs or each.ref in refs
            ]
        if args.json:
            options.print_json(found)
            return
        found = quoting(store, found) if tasks else []
        lines = [line for task in tasks for line in _of_task(task, found)]
        lines = lines or _of_many(store, wanted, args.kind, _PATTERNS if args.limit is None else args.limit)
    print("\n".join(map(printable, lines)))


def _of_task(task: Summary, found: list[TaskFinding]) -> list[str]:
    score = show(task.trajectory_score, "score")
    lines = [f"{task.trace_id}  {task.name}  {state_of(task)}  trajectory score {score}"]
    for finding in found:
        if finding.ref == task.ref:
            cost = f", score x{1 - finding.penalty:.2f}" if finding.penalty else ""
            lines += ["", f"{'Root cause: ' * finding.root_cause}{finding.title} ({finding.kind}{cost})"]
            lines += [
                f"   {finding.message}",
                f"   Spans: {' '.join(finding.span_ids)}",
                f"   Next: {finding.next_step}",
            ]
    return lines if lines[1:] else [*lines, "No findings."]


def _of_many(store: Store, wanted: Filter, kind: str | None, limit: int) -> list[str]:
    found, tasks = patterns(store, wanted, kind, limit + 1 if limit else -1), store.count(wanted)
    if not found:
        return [f"No findings in {counted(tasks, 'task')}." if tasks else "No task matches."]
    lines = []
    shown = found[: limit or None]
    for rank, (pattern, latest) in enumerate(zip(shown, quoting(store, [it.example for it in shown]), strict=True), 1):
        roots = f", root cause of {pattern.root_cause_of:,}" if pattern.root_cause_of else ""
        extent = f"in {pattern.tasks:,} of {counted(tasks, 'task')}{roots}"
        lines += [
            f"{rank}. {pattern.title} ({pattern.kind}): {pattern.subject}, {extent}",
            f"   Latest: {latest.trace_id}  {latest.message}",
            f"   Next: {pattern.next_step}",
            "",
        ]
    more = "--limit 0 lists the rest. " if limit and len(found) > limit else ""
    return [*lines, f"{more}`spanloom diagnose TRACE_ID` names the spans."]
