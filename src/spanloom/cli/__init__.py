"""The `spanloom` command. Each subcommand is a module with `configure(parser)` and `run(args)`, loaded on use."""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from spanloom.core.errors import UserError
from spanloom.core.terminal import printable
from spanloom.version import __version__

COMMANDS = {
    "doctor": "say what is traced, what will be captured and whether each backend answers",
    "snapshot": "switch content capture on or off for an id in running processes",
    "serve": "run the workbench: an OTLP receiver and its pages",
    "traces": "find tasks",
    "sessions": "list conversations, with their results",
    "show": "read one task",
    "import": "load OTLP JSON files, or traces from Jaeger or Tempo",
    "stats": "measure success, quality, cost and latency",
    "diagnose": "list what went wrong in tasks, with the next step",
    "errors": "group failed calls by what they say",
    "patterns": "say what failing conversations have in common",
    "tokens": "say where input tokens go, and what caching would save",
    "explain": "say why a metric moved between two periods",
    "compare": "compare one version with another",
    "feedback": "load outcomes and scores from CSV or JSON Lines",
    "mcp": "give a coding agent these answers, read-only, over MCP",
    "evaluate": "score stored tasks",
    "review": "list and label the tasks that need a person",
    "dataset": "turn tasks into regression cases",
    "regress": "run an agent on a dataset and compare it with a baseline",
    "copy": "copy a store into a new one, such as a file into PostgreSQL",
    "token": "manage the workbench's access tokens",
    "retention": "set how long content and metadata are kept",
    "erase": "erase a user's or session's data",
    "audit": "list exports, shares, content views and erasures",
}
_WORKBENCH_PACKAGES = (
    "jinja2",
    "jsonschema",
    "markdown_it",
    "numpy",
    "starlette",
    "threadpoolctl",
    "uvicorn",
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """It quotes the words that it does not know, and a store's address may hold a password."""
        super().error(re.sub(r"(?<=://).*@|(?<=password=)\S+", "...", message))


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    words = list(sys.argv[1:] if argv is None else argv)
    parser = _Parser(prog="spanloom", description="Observability for AI agents.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    try:
        for name, job in COMMANDS.items():
            subparser = commands.add_parser(name, help=job, description=job.capitalize() + ".")
            if words[:1] == [name]:
                command = import_module(f"spanloom.cli.{'import_' if name == 'import' else name}")
                command.configure(subparser)
        args = parser.parse_args(words)
        status = command.run(args) or 0
        sys.stdout.flush()
        return status
    except ModuleNotFoundError as error:
        if error.name not in _WORKBENCH_PACKAGES:
            raise
        cause = f"{error.name} is missing; install the workbench extra: pip install '.[workbench]' in a checkout"
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (UserError, OSError) as error:
        cause = str(error)
    except KeyboardInterrupt:
        return 130
    print(f"spanloom: {printable(cause)}", file=sys.stderr)
    return 2
