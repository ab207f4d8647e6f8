"""`spanloom regress`: the release gate."""

import argparse
import os
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

from spanloom.cli import options
from spanloom.cli.dataset import exported
from spanloom.core.errors import UserError
from spanloom.workbench.datasets import collection
from spanloom.workbench.datasets.cases import Case, read_cases
from spanloom.workbench.regression import keeping
from spanloom.workbench.regression.comparison import TOLERANCES
from spanloom.workbench.regression.gate import REPLAYS, TIMEOUT, regress
from spanloom.workbench.regression.reports import CHANGE_HEADINGS, change_row
from spanloom.workbench.store.queries.cases import Dataset

_PASSED_ON = (
    *("baseline", "save_baseline", "repeats", "replay", "live", "any_arguments", "any_prompt", "network"),
    *("jobs", "timeout", "evaluators", "judge", "markdown", "junit"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", nargs="?", help="a JSON Lines file, or a dataset in the store (default: its only one)")
    add("--agent", metavar="MODULE:FUNCTION", help="or FILE.py:FUNCTION; it is called with each case's input")
    add("--repeats", type=options.whole_number, metavar="N", help="runs of each case (default 3; 1 with --replay all)")
    add("--jobs", type=options.whole_number, default=1, metavar="N", help="runs at the same time (default 1)")
    add("--timeout", type=float, default=TIMEOUT, metavar="SECONDS", help=f"for a run (default {TIMEOUT}; 0 is none)")
    add("--evaluator", dest="evaluators", action="append", default=[], metavar="MODULE:FUNCTION", help="one of yours")
    add("--judge", action="store_true", help="have the configured judge score every run")
    add("--tenant", help="whose dataset, where several tenants use its name")
    options.add_db(parser)
    add = parser.add_argument_group("replay").add_argument
    add("--replay", choices=REPLAYS, default="tools", help="what comes from the recording (default: tools)")
    add("--live", action="append", default=[], metavar="NAME", help="let this tool or retriever really run")
    add("--any-arguments", action="append", default=[], metavar="NAME", help="replay it whatever it is asked")
    add("--any-prompt", action="store_true", help="replay replies although the prompt has changed")
    add("--network", action="store_true", help="allow connections under --replay all")
    add = parser.add_argument_group("baseline and reports").add_argument
    add("--baseline", metavar="FILE", help="compare with this one")
    add("--save-baseline", metavar="FILE", help="write this run as one")
    defaults = ", ".join(f"{name}={value:g}" for name, value in TOLERANCES.items())
    add("--tolerance", type=_tolerance, action="append", default=[], metavar="NAME=PERCENT", help=f"default {defaults}")
    add("--markdown", metavar="FILE", help="write a Markdown report")
    add("--junit", metavar="FILE", help="write a JUnit report")
    add("--keep", action="store_true", help="keep this run in the store, for the dataset's page")
    options.add_json(parser)


def _tolerance(text: str) -> tuple[str, float]:
    name, _, percent = text.partition("=")
    try:
        return name.strip(), float(percent.strip().removesuffix("%"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and a percentage, such as latency=100") from None


def run(args: argparse.Namespace) -> int:
    cases, stored = _cases(args)
    if args.keep and stored is None:
        raise UserError("--keep needs a dataset in the store; `spanloom dataset import NAME FILE` makes one")
    if not args.agent:
        raise UserError("name the function that runs your agent: --agent module:function or --agent file.py:function")
    os.environ.pop("OTEL_TRACES_SAMPLER", None)  # every run needs its spans
    with redirect_stdout(sys.stderr):  # what the agent prints is not the result
        given = {name: getattr(args, name) for name in _PASSED_ON}
        report = regress(
            cases, args.agent, tolerance=dict(args.tolerance), db=options.address(args), progress=_Progress(), **given
        )
    if args.keep and stored is not None:
        with options.store(args) as store:
            key = keeping.keep(store, stored, report, args.agent)
        report.notes.append(f"The run is kept at /datasets/{stored.name}/runs?run={key} in the workbench.")
    if args.json:
        options.print_json(report.as_json())
    else:
        print(*report.case_lines(), "", sep="\n")
        if report.changes:
            options.print_table(CHANGE_HEADINGS, map(change_row, report.changes), right=CHANGE_HEADINGS[1:4])
            print()
        print(*report.notes, report.headline, sep="\n")
    return 2 if any(outcome.error for outcome in report.outcomes) else 0 if report.passed else 1


class _Progress:
    """A line every few seconds, which suits a CI log too."""

    def __init__(self) -> None:
        self._shown = time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() - self._shown > 3:
            self._shown = time.monotonic()
            options.note(f"{done:,} of {total:,} runs done")


def _cases(args: argparse.Namespace) -> tuple[list[Case], Dataset | None]:
    if (name := args.dataset) and Path(name).exists() and not Path(name).is_dir():
        return read_cases(Path(name)), None
    if name and (name.endswith(".jsonl") or os.sep in name or not options.may_have_store(args)):
        raise UserError(f"there is no file {name}")
    with options.store(args) as store:
        if not name:
            names = sorted({each.name for each in collection.listing(store)})
            if len(names) != 1:
                raise UserError(f"name a dataset: a file, or {', '.join(names) or 'one made with `dataset add`'}")
            name = names[0]
        if not (lines := exported(store, name, args.tenant)):
            raise UserError(f"{name} has no cases left")
        return [Case.parse(line) for line in lines], collection.find(store, name, args.tenant)
