"""`spanloom audit`: lists who saw, took or deleted what."""

import argparse
from typing import get_args

from spanloom.cli import options
from spanloom.workbench.access.audit import entries
from spanloom.workbench.store.core import Action
from spanloom.workbench.store.times import parse_time


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--action", choices=get_args(Action))
    parser.add_argument("--tenant", help="a token tenant")
    parser.add_argument("--since", metavar="TIME", help="such as 7d or 2027-01-31")
    parser.add_argument("--limit", type=options.whole_number, default=100, metavar="N", help="default 100; 0 is all")
    options.add_db(parser)
    options.add_json(parser, csv=True)


def run(args: argparse.Namespace) -> None:
    with options.store(args) as store:
        found = entries(store, args.action, args.tenant, parse_time(args.since) if args.since else 0, args.limit or -1)
    options.print_rows(args, found, ("time", "tenant", "actor", "action", "subject"))
