"""`spanloom stats`: success, quality, cost and latency."""

import argparse
from dataclasses import asdict, replace

from spanloom.cli import options
from spanloom.core.terminal import printable
from spanloom.workbench.analysis.anomalies import Anomaly, anomalies_in
from spanloom.workbench.analysis.dimensions import DIMENSIONS
from spanloom.workbench.analysis.metrics import Unit, show
from spanloom.workbench.analysis.stats import SORTS, VERSIONS, Group, Stats, stats
from spanloom.workbench.analysis.timeline import timeline
from spanloom.workbench.store.measures import NONE, OF_CALLS
from spanloom.workbench.store.times import counted, format_time

_SHOWN = 100


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", metavar="GROUP", help=", ".join(DIMENSIONS))
    parser.add_argument("--sort", default="tasks", metavar="FIGURE", help=f"largest or worst first: {', '.join(SORTS)}")
    meaning = f"groups; default: {_SHOWN}, and all with --json; 0 is all"
    parser.add_argument("--limit", type=options.whole_number, metavar="N", help=meaning)
    options.add_db(parser)
    options.add_json(parser)
    options.add_filters(parser)


def run(args: argparse.Namespace) -> None:
    wanted = options.wanted(args)
    with options.store(args) as store:
        found, line = stats(store, wanted, args.by, args.sort), timeline(store, wanted)
    unusual = anomalies_in(line)
    limit = (0 if args.json else _SHOWN) if args.limit is None else args.limit
    if found and 0 < limit < (groups := len(found.groups)):
        found = replace(found, groups=found.groups[:limit])
        options.note(f"These are the first {limit} of {groups:,} groups by {args.sort}; see --sort and --limit.")
    if args.json:
        figures = asdict(found) if found else {"total": None, "groups": []}
        options.print_json(figures | {"anomalies": unusual, "silent_since": line.silent_since})
    elif not found:
        options.note("No task matches.")
    else:
        _print_groups(found) if found.by else _print_total(found)
        if line.silent_since:
            print(f"\nNo task has started since {format_time(line.silent_since)}.")
        _print_anomalies(unusual)


def _rate(value: float | None) -> str:
    return show(value, "rate")


def _scores(group: Group) -> str:
    return ", ".join(f"{name} {score.mean:.2f} ({score.count:,})" for name, score in group.scores.items())


def _modes(group: Group) -> str:
    return ", ".join(f"{mode} {count:,}" for mode, count in group.failure_modes.items())


def _regression(group: Group) -> str:
    clear = ", ".join(f"{each.metric} {each.change}" for each in group.deltas if each.verdict != "unclear")
    return (clear or "no clear change") if group.deltas else "-"


def _success(group: Group) -> str:
    return f"{_rate(group.success_rate)} ({group.succeeded:,} of {group.judged:,})" if group.judged else "-"


def _judged(group: Group) -> str:
    if not group.judged:
        return "unknown: nothing has been judged; `spanloom feedback` loads outcomes"
    kinds = {"conversation": group.success.conversations, "task": group.success.lone_tasks}
    counts = [f"{it.succeeded:,} of {counted(it.judged, kind)}" for kind, it in kinds.items() if it.judged]
    return f"{_rate(group.success_rate)} of what was judged: {' and '.join(counts)}"


def _spent(whole: float | None, per_task: float | None, unit: Unit, lacking: int) -> str:
    known = f"{show(whole, unit)}, {show(per_task, unit)} per task" if whole is not None else ""
    return "; ".join(filter(None, (known, f"unknown for {counted(lacking, 'call')}" if lacking else "")))


def _print_total(found: Stats) -> None:
    total = found.total
    completed = "" if total.completion_rate is None else f"{_rate(total.completion_rate)} completed, "
    completed += f"{total.failed:,} failed, " if total.failed else ""
    calls = counted(total.tool_calls, "call")
    left_out = {"pending": total.pending, "with an unknown end": total.unknown}
    tasks = f"{total.tasks:,}" + "".join(f" ({count:,} {state})" for state, count in left_out.items() if count)
    documents = (
        f"{_rate(total.documents_used_rate)} of documents used, {_rate(total.citation_rate)} of answers cite one"
    )
    lines = {
        "Tasks": f"{tasks}, {completed}{total.steps_per_task:.1f} steps each",
        "Success": _judged(total),
        "Failure modes": _modes(total),
        "Tools": total.tool_calls and f"{calls}, {_rate(total.tool_accuracy)} accurate, {total.tool_failures:,} failed",
        "Retrievals": total.retrievals and f"{total.retrievals:,}, {_rate(total.retrieval_hit_rate)} hit; {documents}",
        "Scores": ", ".join(filter(None, (f"trajectory {show(total.trajectory_score, 'score')}", _scores(total)))),
        "Security events": total.security_events and f"{total.security_events:,}",
        "Tokens": _spent(total.tokens, total.tokens_per_task, "count", total.unmetered_calls),
        "Cost": _spent(total.cost, total.cost_per_task, "usd", total.unpriced_calls),
        "Regression delta": found.after and f"{_regression(total)} since {format_time(found.after.since)}",
    }
    for label, text in lines.items():
        if text:
            print(f"{label:<18}{printable(text)}")
    print()
    headings = ("latency per task", "tasks", "mean", "p50", "p95", "p99")
    rows = [
        (part.replace("_", " "), f"{t.count:,}", *(show(value, "seconds") for value in (t.mean, t.p50, t.p95, t.p99)))
        for part, t in total.latency.items()
    ]
    options.print_table(headings, rows, right=headings[1:])


def _print_groups(found: Stats) -> None:
    by, groups = found.by or "", found.groups
    rates = ("completed", "tool accuracy", "hit", "cited")
    headings: tuple[str, ...] = (by, "tasks", "success", *rates, "trajectory", "scores", "failure modes")
    rows: list[tuple[object, ...]] = [
        (
            *(g.name or NONE, f"{g.tasks:,}", _success(g)),
            *map(_rate, (g.completion_rate, g.tool_accuracy, g.retrieval_hit_rate, g.citation_rate)),
            *(show(g.trajectory_score, "score"), _scores(g) or None, _modes(g) or None),
        )
        for g in groups
    ]
    options.print_table(headings, rows, right=headings[1:8])
    print()
    part = "call" if by in OF_CALLS else "task"
    headings = (by, "tokens", "per task", "cost", "per task", f"{part} p50", "p95", "p99", "regression delta")
    rows = [
        (
            *(g.name or NONE, show(g.tokens, "count"), show(g.tokens_per_task, "count")),
            show(g.cost, "usd") + "+" * bool(g.cost is not None and g.unpriced_calls),
            show(g.cost_per_task, "usd"),
            *(show(getattr(g.latency[part], rank), "seconds") for rank in ("p50", "p95", "p99")),
            _regression(g),
        )
        for g in groups
    ]
    options.print_table(headings, rows, right=headings[1:8], limit=90)
    if by in VERSIONS:
        print(f"\n`spanloom compare --by {by}` says what a version changed, with everything else held equal.")
    elif found.after:
        print(f"\nThe delta is since {format_time(found.after.since)}, against the period before.")


def _print_anomalies(found: list[Anomaly]) -> None:
    print("\nAnomalies" if found else "\nNo anomalies against earlier tasks.")
    for anomaly in found[:10]:
        until = "on" if anomaly.ongoing else f"to {format_time(anomaly.until)}"
        print(f"- {anomaly.message}, from {format_time(anomaly.since)} {until}\n  {anomaly.command}")
