"""`spanloom errors`: failed calls, grouped by what they say."""

import argparse

from spanloom.cli import options
from spanloom.workbench.analysis.errors import ErrorGroup, error_groups
from spanloom.workbench.store.times import counted, format_time

_HEADINGS = (
    "count",
    "tasks",
    "name",
    "at fault",
    "pattern",
    "trend",
    "first seen",
    "last seen",
    "fingerprint",
    "example",
)


def configure(parser: argparse.ArgumentParser) -> None:
    meaning = f"default {options.PAGE}; 0 is all"
    parser.add_argument("--limit", type=options.whole_number, default=options.PAGE, metavar="N", help=meaning)
    parser.add_argument("--no-content", action="store_true", help="show each error's type, code and hash, not its text")
    options.add_db(parser)
    options.add_json(parser)
    options.add_filters(parser)


def run(args: argparse.Namespace) -> None:
    wanted = options.wanted(args)
    with options.store(args) as store:
        found = error_groups(store, wanted, args.limit + 1 if args.limit else -1, content=not args.no_content)
        tasks = 0 if found else store.count(wanted)
    groups = found[: args.limit or None]
    if args.json:
        options.print_json(groups)
    elif groups:
        options.print_table(_HEADINGS, map(_line, groups), right=_HEADINGS[:2], limit=100)
    else:
        options.note(f"No call failed in {counted(tasks, 'task')}." if tasks else "No task matches.")
    if len(found) > len(groups):
        options.note(f"These are the first {len(groups)}; --limit 0 lists all.")


def _line(group: ErrorGroup) -> tuple[object, ...]:
    seen = map(format_time, (group.first_seen_ns, group.last_seen_ns))
    example = next((each.trace_id for each in group.examples), None)
    what = group.name, group.party, group.pattern, group.trend
    return group.count, group.tasks, *what, *seen, group.fingerprint, example
