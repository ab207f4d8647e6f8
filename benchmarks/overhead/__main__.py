"""The command line of the overhead benchmark."""

import argparse
import json
import os
import platform
import pstats
import sys
import time
from itertools import product
from pathlib import Path

from benchmarks import overhead
from benchmarks.overhead import report
from benchmarks.overhead.contenders import BUILD, CONTENDERS, SPANLOOM, STOCK, Contender, install
from benchmarks.overhead.measure import QUEUE_SIZE, Bench, Figures, plan, warm_up_steps
from benchmarks.overhead.workloads import WORKLOADS


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.overhead", description=overhead.__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    option = parser.add_argument
    option("-w", "--workloads", nargs="*", choices=WORKLOADS, metavar="NAME", help=f"of: {' '.join(WORKLOADS)}")
    option("-c", "--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    option("--content", nargs="+", choices=("on", "off"), default=["on", "off"])
    option("-r", "--rounds", type=int, default=300, help="default: 300; slow workloads take a share of them")
    option("--start-ups", type=int, metavar="N", help="runs of the empty script; default: 5, or 0 if -w names any")
    option("--protocol", choices=("http/protobuf", "grpc"), default="http/protobuf")
    option("--profile", choices=WORKLOADS, metavar="WORKLOAD", help="profile the first contender and content mode")
    option("-o", "--out", type=Path, default=BUILD, help="the folder for overhead.md and overhead.json")
    return parser.parse_args()


def profile(bench: Bench, contender: Contender, options: argparse.Namespace) -> None:
    workload, path = WORKLOADS[options.profile], options.out.absolute() / f"{options.profile}.prof"
    # The profiler sees one thread, so the export is left to the flush.
    worker = bench.add(
        contender, options.content[0], OTEL_BSP_SCHEDULE_DELAY="3600000", OTEL_BSP_MAX_EXPORT_BATCH_SIZE=QUEUE_SIZE
    )
    rounds, steps = plan(workload, options.rounds)
    worker.call("warm_up", options.profile, warm_up_steps(workload))
    worker.call("profile", rounds * steps, str(path))
    tracing = r"spanloom/(?!lib/)|opentelemetry|openinference/(?!lib/)|orjson|re2|wrapt|genai_prices|protobuf"
    pstats.Stats(str(path)).sort_stats("tottime").print_stats(tracing, 40)
    print(f"{rounds * steps // workload.steps_per_operation} operations. The whole profile is in {path}")


def measure(stack: str, keys: list[str], contenders: list[Contender], options: argparse.Namespace) -> Figures:
    figures = {}
    with Bench(options.protocol, stack) as bench:
        bench.add_untraced()
        for contender, content in product(contenders, dict.fromkeys(options.content)):
            bench.add(contender.on(stack), content)
        for key in keys:
            print(WORKLOADS[key].title, file=sys.stderr)
            figures[key] = bench.measure(key, options.rounds)
    return figures


def compare(contenders: list[Contender], options: argparse.Namespace) -> Figures:
    keys = list(WORKLOADS) if options.workloads is None else options.workloads
    runs = options.start_ups if options.start_ups is not None else 0 if options.workloads else 5
    stacks = dict.fromkeys([STOCK.stack] * bool(runs) + [WORKLOADS[key].stack for key in keys])
    versions = {stack: install([each.on(stack) for each in contenders]) for stack in stacks}
    started, start_up, workloads = time.monotonic(), {}, {}
    if runs:
        with Bench(options.protocol, STOCK.stack) as bench:
            start_up = bench.start_up(contenders, runs)
    for stack in stacks:
        if own := [key for key in keys if WORKLOADS[key].stack == stack]:
            workloads |= measure(stack, own, contenders, options)
    return {
        "machine": f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores",
        "protocol": options.protocol,
        "seconds": time.monotonic() - started,
        "contenders": [contender.name for contender in contenders],
        "workloads": workloads,
        "standings": {content: report.standings(workloads, content) for content in options.content if keys},
        "start_up": start_up,
        "versions": versions,
    }


def main() -> int:
    options = parse()
    contenders = [CONTENDERS[name] for name in dict.fromkeys(options.contenders)]
    options.out.mkdir(parents=True, exist_ok=True)
    if options.profile:
        install([contender := contenders[0].on(WORKLOADS[options.profile].stack)])
        with Bench(options.protocol, contender.stack) as bench:
            profile(bench, contender, options)
        return 0
    run = compare(contenders, options)
    text = report.markdown(run)
    (options.out / "overhead.json").write_text(json.dumps(run, indent=1), encoding="utf-8")
    (options.out / "overhead.md").write_text(text, encoding="utf-8")
    print(text)
    # What a peer loses is in the report. It only makes that peer look cheaper, so the comparison stands.
    return int(any(problem.startswith(SPANLOOM.name) for problem in report.problems(run["workloads"])))


if __name__ == "__main__":
    sys.exit(main())
