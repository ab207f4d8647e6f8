"""Measures how often `compare` gives the right verdict on a release with a second change beside it.

    python -m benchmarks.verdicts simulated             # 1.5 s a release
    python -m benchmarks.verdicts shop                  # 2 s a release
    python -m benchmarks.verdicts real --runs FILE      # tau-bench retail runs (JSON lines: reward, traj)

A comparison is right if it finds the true effect, and calls no other row better or worse. The estimate was developed
on the first two families with `--seed tune`.
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.diagnosis import filled, replayed, share
from benchmarks.verdicts import real, shop, simulated
from benchmarks.verdicts.truth import Case
from spanloom.workbench.analysis.compare import compare
from spanloom.workbench.analysis.explain import explain
from spanloom.workbench.store.search import Filter


def measure(make: Callable[[str], Case], seed: str, count: int) -> None:
    tried: Counter[str] = Counter()
    hits: Counter[str] = Counter()

    def note(question: str, hit: bool) -> None:
        tried[question] += 1
        hits[question] += hit

    for number in range(count):
        case = make(f"{seed} {number}")
        with tempfile.TemporaryDirectory() as folder, filled(Path(folder, "case.db"), [list(case.spans())]) as store:
            found = compare(store, Filter(), *case.versions)
            blamed = case.is_blamed(explain(store, Filter(since=case.start_ns), case.disturbed))
        if fault := case.fault(found):
            print(f"  {number} ({', '.join(case.traits)}): {fault}", flush=True)
        note("right in every row", not fault)
        if not case.metric:
            note("harmless, and called better or worse", any(row.verdict != "unclear" for row in found.deltas))
        elif not case.entangled:
            verdicts = {row.metric: row.verdict for row in found.deltas}
            note("a real effect, and given its verdict", verdicts.get(case.metric) == case.verdict)
        if case.start_ns and not case.entangled:
            note(f"{'a real effect' if case.metric else 'harmless'}, and named as a cause by `explain`", blamed)
    for question in sorted(tried, reverse=True):
        print(f"{question}: {share(hits[question], tried[question])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("family", choices=("simulated", "shop", "real"))
    parser.add_argument("--releases", type=int, default=100)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--runs", type=Path)
    args = parser.parse_args()
    make: Callable[[str], Case] = simulated.case if args.family == "simulated" else shop.case
    if args.family == "real":
        if not args.runs:
            parser.error("name the file of runs with --runs")
        runs = [json.loads(line) for line in args.runs.read_text("utf-8").splitlines()]
        make = partial(real.case, runs=real.conversations(replayed(runs), [run["reward"] == 1 for run in runs]))
    measure(make, args.seed, args.releases)


if __name__ == "__main__":
    main()
