"""Measures errors, patterns, risk and tokens on real conversations.

    python -m benchmarks.insights retail-runs.jsonl                     # how right they are
    python -m benchmarks.insights retail-runs.jsonl --db build/big.db   # how fast their pages are

The file is as for `benchmarks.intake`, with a `reward` of 0 or 1 on each line. Content is off. With `--db`, an empty
store is filled with copies of the runs up to a million spans, and half of the conversations are judged.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # for the server

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.intake import retail_spans
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.analysis import risk
from spanloom.workbench.analysis.errors import error_groups
from spanloom.workbench.analysis.patterns import standing_out, tabulate
from spanloom.workbench.analysis.risk_learning import learn
from spanloom.workbench.store.core import EVERYTHING, Store
from spanloom.workbench.store.database import open_store
from spanloom.workbench.store.queries import conversations, profiles
from spanloom.workbench.store.queries.conversations import Remark
from spanloom.workbench.store.queries.profiles import Profile
from support.workbench import serving

SPANS = 1_000_000
_COPY_NS = 2 * 3600 * 10**9
_PAGES = ("/errors", "/patterns", "/tokens", "/review")


def store_copy(store: Store, spans: list[SpanRecord], rewards: list[float], copy: int, judged: bool) -> None:
    runs = {span.trace_id: int(id[9:].split("x")[0]) for span in spans if (id := span.attributes.get(A.RESPONSE_ID))}
    store.add(
        replace(
            span,
            trace_id=span.trace_id ^ copy,
            start_ns=span.start_ns - copy * _COPY_NS,
            end_ns=span.end_ns - copy * _COPY_NS,
            attributes=span.attributes | {A.SESSION_ID: f"{copy}-{runs[span.trace_id]}", A.WORKFLOW_ID: "shop"},
        )
        for span in spans
    )
    said = [((f"{copy}-{run}", "", ""), Remark("reward", "application", each)) for run, each in enumerate(rewards)]
    conversations.add_remarks(store, said if judged else [])


def _shuffled(sample: list[Profile], chance: random.Random) -> list[Profile]:
    heads = chance.sample([profile.head for profile in sample], len(sample))
    return [replace(profile, head=head) for profile, head in zip(sample, heads, strict=True)]


def accuracy(store: Store) -> None:
    groups = error_groups(store, EVERYTHING)
    blamed = sum(group.count for group in groups if group.party == "call")
    print(f"{sum(group.count for group in groups)} errors in {len(groups)} groups; {blamed} are the call's fault")
    sample, chance = profiles.read(store, profiles.judged(store, EVERYTHING)[0]), random.Random(0)
    has = tabulate(sample)[1]
    shuffles = [np.array([each.has_failed for each in _shuffled(sample, chance)]) for _ in range(1000)]
    print(f"On shuffled results, a pattern in {statistics.mean(bool(standing_out(has, y)) for y in shuffles):.1%}")
    print(learn(sample).note)
    given = statistics.mean(bool(learn(_shuffled(sample, chance)).weights) for _ in range(200))
    print(f"On shuffled results, risks in {given:.1%}")
    for share in (0.5, 0.8):
        scores = []
        for _ in range(50):
            mixed, cut = chance.sample(sample, len(sample)), int(len(sample) * share)
            if (model := learn(mixed[:cut])).weights:
                scores.append(
                    roc_auc_score(*zip(*[(p.has_failed, model.rate(p)[0]) for p in mixed[cut:]], strict=True))
                )
        print(f"From {share:.0%} of the results: risks in {len(scores)} of 50, AUC {np.mean(scores):.2f} on the rest")


def speed(db: str) -> None:
    with open_store(db) as store:
        started = time.process_time()
        risk.refresh(store)
        print(
            f"{store.count():,} tasks; bringing the risks up to date took {time.process_time() - started:.1f} s of CPU"
        )
    with serving(db) as client:
        for page in (f"{path}{query}" for path in _PAGES for query in ("", "?since=7d", "?workflow=shop")):
            times = []
            for _ in range(3):
                started, cpu = time.perf_counter(), time.process_time()
                client.get(page).raise_for_status()
                times.append((time.perf_counter() - started, time.process_time() - cpu))
            print("{}: {:.2f} s, {:.2f} s of CPU".format(page, *sorted(times)[1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--db")
    args = parser.parse_args()
    rewards = [float(json.loads(line)["reward"]) for line in args.runs.read_text("utf-8").splitlines()]
    with tempfile.TemporaryDirectory() as folder, open_store(args.db or f"{folder}/runs.db", create=True) as store:
        if not store.count():
            spans = retail_spans(args.runs, snapshot_rate=0)
            for copy in range(-(-SPANS // len(spans)) if args.db else 1):
                store_copy(store, spans, rewards, copy, judged=copy % 2 == 0)
        if not args.db:
            accuracy(store)
    if args.db:
        speed(args.db)


if __name__ == "__main__":
    main()
