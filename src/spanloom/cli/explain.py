"""`spanloom explain`: why a metric moved."""

import argparse

from spanloom.cli import options
from spanloom.core.terminal import printable
from spanloom.workbench.analysis.explain import Explanation, explain
from spanloom.workbench.analysis.metrics import METRICS, show
from spanloom.workbench.store.search import Filter
from spanloom.workbench.store.times import format_time


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "--since starts the later period. Without it, that starts at the metric's last clear shift, "
        "or else is the last week, day or batch of runs in the data."
    )
    meaning = f"{', '.join(METRICS)} or an evaluation's name (default: tokens; with --status failed, failures)"
    parser.add_argument("metric", nargs="?", help=meaning)
    parser.add_argument("--metric", dest="named", metavar="METRIC", help="the same, as an option")
    parser.add_argument("--baseline-since", metavar="TIME", help="start of the earlier period")
    parser.add_argument("--baseline-until", metavar="TIME", help="its end (default: the start of the later one)")
    options.add_db(parser)
    options.add_json(parser)
    options.add_filters(parser, without=("trace",))


def run(args: argparse.Namespace) -> None:
    baseline = Filter.parse({"since": args.baseline_since, "until": args.baseline_until})
    with options.store(args) as store:
        explanation = explain(store, options.wanted(args), args.named or args.metric, baseline)
    if args.json:
        options.print_json(explanation)
    else:
        print("\n".join(map(printable, _lines(explanation))))


def _lines(found: Explanation) -> list[str]:
    lines = [found.headline, f"  before  {found.before}", f"  after   {found.after}", ""]
    for factor in found.factors:
        values = f"{show(factor.before, factor.unit)} to {show(factor.after, factor.unit)}"
        lines.append(f"  {factor.label:<20}{factor.change:>6}  {values}")
    lines += [""] * bool(found.factors)
    for rank, cause in enumerate(found.causes, 1):
        doubt = "" if cause.certain else "; it may be chance"
        lines.append(f"{rank}. {cause.change}  {cause.message}{doubt}")
        lines += [f"   - {evidence.message}" for evidence in cause.evidence]
        if cause.arrived:
            lines.append(f"   First used: {format_time(cause.arrived)}")
        if cause.examples:
            lines.append(f"   Examples: {' '.join(ref.partition('.')[0] for ref in cause.examples)}")
        lines += [f"   Next: {cause.next_step}", *[f"   {cause.command}"] * bool(cause.command), ""]
    if not found.causes:
        lines += ["No version, model, tool or tenant stands out from chance.", ""]
    return lines + found.notes if found.notes else lines[:-1]
