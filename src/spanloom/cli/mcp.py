"""`spanloom mcp`: a read-only MCP server over the store, on standard input and output."""

import argparse
import os
from contextlib import closing

from spanloom.cli import options
from spanloom.workbench.coding_agents.server import AnswerServer, Reader
from spanloom.workbench.store.database import Database


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tenant", help="read only this tenant; a token in SPANLOOM_TOKEN reads only its own")
    parser.add_argument("--no-content", action="store_true", help="refuse every request for captured text")
    options.add_db(parser)


def run(args: argparse.Namespace) -> None:
    with closing(Database(options.address(args), progress=options.note)) as database:
        secret = os.environ.get("SPANLOOM_TOKEN")
        reader = Reader(database, options.actor("mcp"), secret, args.tenant, not args.no_content)
        with reader.open():  # a wrong address or token is said now, and not at the first question
            pass
        AnswerServer(reader).run()
