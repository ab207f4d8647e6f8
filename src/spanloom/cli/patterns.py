"""`spanloom patterns`: what failing conversations have in common."""

import argparse

from spanloom.cli import options
from spanloom.core.terminal import printable
from spanloom.workbench.analysis.patterns import FailureShare, find_patterns


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--limit", type=options.whole_number, metavar="N", help="default: all")
    options.add_db(parser)
    options.add_json(parser)
    options.add_filters(parser)


def run(args: argparse.Namespace) -> None:
    wanted = options.wanted(args)
    with options.store(args) as store:
        found, matches = find_patterns(store, wanted, args.limit or -1), store.find(wanted, limit=1)
    if args.json:
        options.print_json(found.patterns)
    elif not found.judged:
        advice = "No conversation has a result yet. `spanloom feedback FILE` loads outcomes."
        options.note(advice if matches else "No task matches.")
    else:
        for rank, pattern in enumerate(found.patterns, 1):
            examples = ", ".join(each.session or each.ref for each in pattern.examples)
            print(printable(f"{rank}. {pattern.sentence}"))
            print(f"   {_share(pattern.those)}, against {_share(pattern.others)}; p = {pattern.p_value:.3f}")
            print(printable(f"   Examples: {examples}"), end="\n\n")
        verdict = "A pattern is not a cause." if found.patterns else "No pattern stands out from chance."
        print(f"{found.scope} {verdict}")


def _share(side: FailureShare) -> str:
    return f"{side.failed:,} of {side.conversations:,} (95% interval {side.rate.low:.0%} to {side.rate.high:.0%})"
