"""`spanloom tokens`: where input tokens go, and what caching would save."""

import argparse

from spanloom.cli import options
from spanloom.workbench.analysis.metrics import show
from spanloom.workbench.analysis.tokens import InputUse, TokenReport, token_report
from spanloom.workbench.store.times import counted


def configure(parser: argparse.ArgumentParser) -> None:
    meaning = f"models to list; default {options.PAGE}; 0 is all"
    parser.add_argument("--limit", type=options.whole_number, default=options.PAGE, metavar="N", help=meaning)
    options.add_db(parser)
    options.add_json(parser)
    options.add_filters(parser)


def run(args: argparse.Namespace) -> None:
    wanted = options.wanted(args)
    with options.store(args) as store:
        report, matches = token_report(store, wanted, args.limit or -1), store.find(wanted, limit=1)
    if args.json:
        options.print_json(report)
    elif report.total.input_tokens:
        _print(report)
    else:
        options.note("No model call of these tasks reports its input." if matches else "No task matches.")


def _print(report: TokenReport) -> None:
    total = report.total
    print(f"{_input(total)} input tokens in {counted(total.calls, 'model call')}. A ~ marks an estimate.\n")
    parts = [
        (name.replace("_", " "), f"~{tokens:,}", f"{tokens / total.input_tokens:.0%}")
        for name, tokens in total.parts.items()
        if tokens or name != "unknown"
    ]
    options.print_table(("part", "tokens", "share"), parts, right=("tokens", "share"))
    print()
    headings = ("model", "calls", "input", "repeats the request before", "of that, cached", "caching would save")
    options.print_table(headings, map(_line, report.models), right=headings[1:])
    if report.breaks:
        print("\nWhat broke the prefix:")
    for each in report.breaks:
        worth = f", up to ~{show(each.saving_usd, 'usd')}" if each.saving_usd else ""
        extent = f"{counted(each.calls, 'call')} of {counted(each.tasks, 'task')}"
        print(f"  {each.title} in {extent}: ~{each.lost_tokens:,} tokens{worth} (--prefix-break {each.cause})")
        print(f"    Next: {each.next_step}")


def _input(use: InputUse) -> str:
    return f"{'~' * ('input_tokens' in use.estimated)}{use.input_tokens:,}"


def _line(use: InputUse) -> tuple[object, ...]:
    is_split = use.parts["unknown"] < use.input_tokens
    repeated = f"~{use.repeated_tokens:,} ({use.repeated_tokens / use.input_tokens:.0%})" if is_split else None
    share = f" ({use.cached_tokens / use.repeated_tokens:.0%})" if is_split and use.repeated_tokens else ""
    saving = None if use.saving_usd is None else f"~{show(use.saving_usd, 'usd')}{'+' * bool(use.unpriced_calls)}"
    return use.model, f"{use.calls:,}", _input(use), repeated, f"{use.cached_tokens:,}{share}", saving
