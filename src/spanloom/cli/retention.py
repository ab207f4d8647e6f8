"""`spanloom retention`: shows or sets how long content and metadata are kept, and deletes what is older."""

import argparse

from spanloom.cli import options
from spanloom.core.errors import UserError
from spanloom.workbench.access import retention
from spanloom.workbench.store.times import parse_period


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--content", metavar="PERIOD", help="for prompts, replies and results: 7d, 12h or forever")
    parser.add_argument("--metadata", metavar="PERIOD", help="for everything else about a task")
    parser.add_argument("--tenant", help="set the periods of one token tenant (default: of every tenant)")
    parser.add_argument("--apply", action="store_true", help="delete what is due now; a server does so by itself")
    options.add_db(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    typed = {name: text for name in retention.RetentionPeriods._fields if (text := getattr(args, name)) is not None}
    changes = {name: _period(text.strip()) for name, text in typed.items()}
    with options.store(args, create=bool(changes)) as store:
        if changes:
            retention.set_periods(store, args.tenant or retention.EVERY_TENANT, changes)
        known = {retention.EVERY_TENANT: retention.RetentionPeriods()} | retention.periods(store)
        rows = [{"tenant": tenant or "*", **periods.words()} for tenant, periods in known.items()]
        options.print_rows(args, rows, ("tenant", *retention.RetentionPeriods._fields))
        if args.apply:
            options.note(f"Deleted {retention.described(retention.apply(store)) or 'nothing'}.")
        elif changes:
            options.note("A running server deletes what is due within ten minutes. Without one, use --apply.")


def _period(text: str) -> float | None:
    if text.endswith("m"):  # read wrongly, it would delete half a year of data
        raise UserError(f"{text!r} could be minutes or months; write minutes as min, and months in days")
    return None if text == "forever" else parse_period(text)
