"""`spanloom compare`: one version against another."""

import argparse

from spanloom.cli import options
from spanloom.core.terminal import printable
from spanloom.workbench.analysis.compare import compare
from spanloom.workbench.analysis.dimensions import VERSIONED
from spanloom.workbench.analysis.metrics import show
from spanloom.workbench.store.times import counted, format_time


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With one version, it is compared with the one before it; with none, the newest is."
    parser.add_argument("baseline", nargs="?", help="a prompt or agent version, a model, or TOOL@VERSION")
    parser.add_argument("candidate", nargs="?", help="another of the same kind")
    parser.add_argument("--by", metavar="KIND", help=f"{', '.join(VERSIONED)} (default: the first that fits)")
    options.add_db(parser)
    options.add_json(parser)
    options.add_filters(parser, without=("trace",))


def run(args: argparse.Namespace) -> None:
    with options.store(args) as store:
        found = compare(store, options.wanted(args), args.baseline, args.candidate, args.by)
    if args.json:
        options.print_json(found)
        return
    print(printable(found.verdict))
    for side in (found.baseline, found.candidate):
        period = f"{format_time(side.since)} to {format_time(side.until)}"
        print(printable(f"  {side.name}: {counted(side.tasks, 'task')}, {period}"))
    print()
    headings = (found.by.replace("_", " "), found.baseline.name, found.candidate.name, "change", "interval", "")
    rows = [
        (d.label, show(d.before, d.unit), show(d.after, d.unit), d.change, d.margin, d.reading) for d in found.deltas
    ]
    options.print_table(headings, rows, right=headings[1:4])
    print("".join(f"\n{printable(note)}" for note in found.notes), end="\n" * bool(found.notes))
