"""Peak resident memory of a traced process as its work goes on. The model provider is an in-process transport.

Run it from a checkout: python benchmarks/memory.py [WORKLOAD...]
"""

import argparse
import json
import os
import resource
import subprocess
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

CONTENT = {"off": {}, "on": {"SPANLOOM_SNAPSHOT_RATE": "1"}, "on failure": {"SPANLOOM_SNAPSHOT_ON_FAILURE": "true"}}
EVERY = [(content, backend) for content in CONTENT for backend in ("up", "down")]
SOME = [("off", "up"), ("on", "down"), ("on failure", "up")]
# Workload, characters in each prompt, repeats, and the settings to try.
RUNS = [
    ("call", 200, 100_000, EVERY),
    ("abandoned_stream", 2_000, 20_000, SOME),
    ("abandoned_task", 2_000, 20_000, SOME),
    ("abandoned_graph", 2_000, 4_000, SOME),
    ("web_request", 60_000, 1_500, SOME),
    ("web_request", 600_000, 300, SOME),
]


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def work(name, size, repeats):
    """Print the peak after the first call, and its growth after each quarter of the rest."""
    from field.workloads import WORKLOADS, prompt

    step = WORKLOADS[name]()
    step(prompt(0, 10))
    peaks = [start := peak_megabytes()]
    for number in range(1, repeats + 1):
        step(prompt(number, size))
        if number % (repeats // 4) == 0:
            peaks.append(peak_megabytes() - start)
    print(json.dumps(peaks))


def measure(run):
    from support.launch import command
    from support.receiver import Receiver

    name, size, repeats, content, backend = run
    with Receiver(listening=backend == "up") as receiver:
        receiver.requests = deque(maxlen=1)
        env = {**os.environ, **receiver.env, **CONTENT[content], "SPANLOOM_HASH_KEY": "benchmark"}
        done = subprocess.run(command(__file__, "--work", name, size, repeats), env=env, capture_output=True, text=True)
    if done.returncode or "contained its own" in done.stderr or (backend == "up" and not receiver.requests):
        sys.exit(f"{run} failed:\n{done.stderr}")
    start, *growth = json.loads(done.stdout)
    cells = name, f"{size:,}", f"{repeats:,}", content, backend, f"{start:.0f}", *(f"+{each:.1f}" for each in growth)
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(dict.fromkeys(run[0] for run in RUNS)))
    parser.add_argument("--work", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        work(options.work[0], *map(int, options.work[1:]))
        return
    if unknown := set(options.workloads) - {run[0] for run in RUNS}:
        parser.error(f"no such workload: {', '.join(unknown)}")
    runs = [(*run, *each) for *run, cases in RUNS for each in cases if run[0] in (options.workloads or run[:1])]
    print("| Workload | Prompt | Repeats | Content | Backend | At start, MiB | 25% | 50% | 75% | 100% |")
    print("|---" * 10 + "|", flush=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for row in pool.map(measure, runs):
            print(row, flush=True)


if __name__ == "__main__":
    main()
