"""`spanloom mcp`: a read-only MCP server over the store, on standard input and output."""

import argparse
import os
from contextlib import closing
from importlib.metadata import distributions

from spanloom.cli import options
from spanloom.core.errors import UserError
from spanloom.workbench.store.database import Database


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tenant", help="read only this tenant; a token in SPANLOOM_TOKEN reads only its own")
    parser.add_argument("--no-content", action="store_true", help="refuse every request for captured text")
    options.add_db(parser)


def run(args: argparse.Namespace) -> None:
    release = next((each.version for each in distributions(name="mcp")), None)
    if not release or int(release.partition(".")[0]) < 2:
        raise UserError(
            f"this needs the package mcp 2 or later, and {release or 'none'} is installed: pip install 'mcp>=2'. "
            "If the application uses an older one, give the workbench an environment of its own"
        )
    from spanloom.workbench.coding_agents.server import AnswerServer, Audience

    with closing(Database(options.address(args), progress=options.note)) as database:
        secret = os.environ.get("SPANLOOM_TOKEN")
        reader = Audience(database, options.actor("mcp"), secret, args.tenant, not args.no_content)
        with reader.open():  # a wrong address or token is said now, and not at the first question
            pass
        AnswerServer(reader).run()
