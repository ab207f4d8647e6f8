"""`spanloom erase`: removes a user or a session from the store for good."""

import argparse

from spanloom.cli import options
from spanloom.workbench.access.erasure import erase
from spanloom.workbench.store.times import counted


def configure(parser: argparse.ArgumentParser) -> None:
    whose = parser.add_mutually_exclusive_group(required=True)
    whose.add_argument("--user", metavar="ID", help="as the application knows it, or its stored pseudonym")
    whose.add_argument("--session", metavar="ID")
    parser.add_argument("--tenant", help="needed where several tenants have that id")
    parser.add_argument("--mentions", action="store_true", help="also erase other tasks in which the id stands")
    options.add_db(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    kind = "session" if args.user is None else "user"
    with options.store(args) as store:
        erased = erase(store, kind, getattr(args, kind), args.tenant, args.mentions)
    if args.json:
        options.print_json(erased.as_json())
    else:
        print(f"Erased {counted(erased.tasks, 'task')} and {counted(erased.spans, 'span')}.")
    if erased.mentions:
        others = counted(erased.mentions, "other task")
        options.note(f"The id also stands in the text or attributes of {others}; --mentions erases those too.")
    elif not erased.spans:
        options.note(f"No span has that {kind} id. If it is stored as a pseudonym, set the sender's SPANLOOM_HASH_KEY.")
    return 0 if erased.spans else 1
