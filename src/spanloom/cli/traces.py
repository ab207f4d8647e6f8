"""`spanloom traces`: finds tasks."""

import argparse

from spanloom.cli import options
from spanloom.workbench.listings import About, about
from spanloom.workbench.store.listing import COLUMNS, as_row
from spanloom.workbench.store.model import Summary, state_of
from spanloom.workbench.store.search import SORTS
from spanloom.workbench.store.times import format_time

_HEADINGS = ("trace", "started", "status", "about", "session", "version", "steps", "tokens", "cost", "seconds")


def configure(parser: argparse.ArgumentParser) -> None:
    meaning = f"default {options.PAGE}; 0 is all"
    parser.add_argument("--limit", type=options.whole_number, default=options.PAGE, metavar="N", help=meaning)
    parser.add_argument(
        "--sort", type=str.lower, choices=SORTS, default="time", help="newest, largest or lowest score first"
    )
    options.add_content(parser)
    options.add_db(parser)
    options.add_json(parser, csv=True)
    options.add_filters(parser)


def run(args: argparse.Namespace) -> None:
    with options.store(args) as store:
        found = store.find(options.wanted(args), args.sort, args.limit + 1 if args.limit else -1)
        tasks = found[: args.limit or None]
        options.audit_listing(store, args, tasks)
        abouts = about(store, tasks, args.content) if args.content or not (args.json or args.csv) else {}
    if args.json or args.csv:
        rows = [as_row(task) | ({"about": abouts[task.id].text} if abouts else {}) for task in tasks]
        options.print_rows(args, rows, [*COLUMNS, *["about"] * args.content])
    elif tasks:
        options.print_table(_HEADINGS, (_line(task, abouts[task.id]) for task in tasks), right=_HEADINGS[-4:])
    else:
        options.note("No task matches.")
    if len(found) > len(tasks):
        options.note(f"These are the first {len(tasks)}; --limit 0 lists all.")


def _line(task: Summary, subject: About) -> tuple[object, ...]:
    known_by = (task.trace_id, format_time(task.start_ns), state_of(task), subject.text, task.session)
    return (*known_by, task.prompt_version, task.steps, *options.spent(task), f"{task.seconds:.2f}")
