"""`spanloom sessions`: lists conversations."""

import argparse
from typing import Any

from spanloom.cli import options, risks
from spanloom.core.terminal import printable
from spanloom.workbench.analysis.metrics import show
from spanloom.workbench.listings import SESSION_COLUMNS, Listed, listed_conversations
from spanloom.workbench.store.queries import conversations
from spanloom.workbench.store.times import counted, format_time

_HEADINGS = ("session", "started", "result", "user", "about", "risk", "tasks", "failed", "tokens", "cost")


def configure(parser: argparse.ArgumentParser) -> None:
    meaning = f"default: {options.PAGE}, and all with --json or --csv; 0 is all"
    parser.add_argument("--limit", type=options.whole_number, metavar="N", help=meaning)
    meaning = "newest, riskiest or longest first"
    parser.add_argument("--sort", type=str.lower, choices=conversations.SORTS, default="time", help=meaning)
    options.add_content(parser)
    options.add_db(parser)
    options.add_json(parser, csv=True)
    options.add_filters(parser)


def run(args: argparse.Namespace) -> None:
    wanted, is_table = options.wanted(args), not (args.json or args.csv)
    limit = options.PAGE * is_table if args.limit is None else args.limit
    with options.store(args) as store:
        notes = risks.refreshed(store)
        found = conversations.find(store, wanted, args.sort, limit or -1)
        rows = listed_conversations(store, found, described=is_table or args.content, content=args.content)
        total = conversations.count(store, wanted) if 0 < limit == len(found) else len(found)
        has_tasks = bool(found or store.find(wanted, limit=1))
        if args.csv or (args.json and len(found) > options.PAGE):
            store.audit_export(found, "CSV" if args.csv else "JSON", "conversation")
    if not is_table:
        cells = [row.as_row() | ({"reasons": "; ".join(row.conversation.reasons)} if args.csv else {}) for row in rows]
        options.print_rows(args, cells, [*SESSION_COLUMNS, *["about"] * args.content])
    elif rows:
        headings = (*_HEADINGS, "reasons") if any(each.reasons for each in found) else _HEADINGS
        options.print_table(headings, (_line(row)[: len(headings)] for row in rows), right=_HEADINGS[5:], limit=120)
    else:
        options.note("No matching task has a session id." if has_tasks else "No task matches.")
    for note in notes if rows else ():
        (print if is_table else options.note)(printable(note))
    if total > len(found):
        options.note(f"These are the first {len(found)} of {counted(total, 'conversation')}; --limit 0 lists all.")


def _line(row: Listed) -> tuple[Any, ...]:
    it, figures = row.conversation, row.figures
    user = it.user and it.user + (f" +{figures.users - 1}" if figures.users > 1 else "")
    reasons = "; ".join(it.reasons) or None
    known_by = (it.session, format_time(it.start_ns), it.result, user, row.about and row.about.text)
    return (*known_by, show(it.risk, "score"), it.tasks, figures.failed, *options.spent(figures), reasons)
