"""`spanloom traces`: finds tasks."""

import argparse

from spanloom.cli import options
from spanloom.workbench.analysis.metrics import show
from spanloom.workbench.store.listing import COLUMNS, as_row
from spanloom.workbench.store.model import Summary, state_of
from spanloom.workbench.store.search import SORTS
from spanloom.workbench.store.times import format_time

_HEADINGS = ("trace", "started", "status", "name", "version", "steps", "tokens", "cost", "seconds")


def configure(parser: argparse.ArgumentParser) -> None:
    meaning = f"default {options.PAGE}; 0 is all"
    parser.add_argument("--limit", type=options.whole_number, default=options.PAGE, metavar="N", help=meaning)
    parser.add_argument("--sort", choices=SORTS, default="time", help="newest, largest or lowest score first")
    options.add_db(parser)
    options.add_json(parser, csv=True)
    options.add_filters(parser)


def run(args: argparse.Namespace) -> None:
    with options.store(args) as store:
        found = store.find(options.wanted(args), args.sort, args.limit + 1 if args.limit else -1)
        tasks = found[: args.limit or None]
        options.audit_listing(store, args, tasks)
    if args.json or args.csv:
        options.print_rows(args, [as_row(task) for task in tasks], COLUMNS)
    elif tasks:
        options.print_table(_HEADINGS, map(_line, tasks), right=_HEADINGS[-4:])
    else:
        options.note("No task matches.")
    if len(found) > len(tasks):
        options.note(f"These are the first {len(tasks)}; --limit 0 lists all.")


def _line(task: Summary) -> tuple[object, ...]:
    # A + marks a sum that lacks a call.
    tokens = None if task.tokens is None else f"{task.tokens:,}{'+' * bool(task.unmetered_calls)}"
    cost = None if task.cost is None else f"{show(task.cost, 'usd')}{'+' * bool(task.unpriced_calls)}"
    known_by = (task.trace_id, format_time(task.start_ns), state_of(task), task.name, task.prompt_version)
    return (*known_by, task.steps, tokens, cost, f"{task.seconds:.2f}")
