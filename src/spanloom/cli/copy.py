"""`spanloom copy`: copies a whole store into a new one, and checks the copy."""

import argparse

from spanloom.cli import options
from spanloom.workbench.store.copying import copy, spared
from spanloom.workbench.store.times import counted


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="FROM", help="a file, or postgresql://...")
    parser.add_argument("target", metavar="TO", help="likewise; it must hold nothing yet")
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    with (
        spared(args.source) as address,
        options.store(args, at=address) as source,
        options.store(args, create=True, at=args.target) as target,
    ):
        rows = copy(source, target, options.note)
    if args.json:
        options.print_json(rows)
    else:
        copied = f"{counted(rows['tasks'], 'task')} and {counted(rows['spans'], 'span')}"
        print(f"Copied {copied}. All {sum(rows.values()):,} rows were read back, and equal the originals.")
