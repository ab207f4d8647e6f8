"""Measures the store on real conversations with their content: its size, and its answers at ten million spans.

    python -m benchmarks.store size retail-runs.jsonl
    python -m benchmarks.store servers retail-runs.jsonl --db postgresql://... # the intake of two servers together
    python -m benchmarks.store scale retail-runs.jsonl --db postgresql://...   # an empty database is filled first

benchmarks/intake.py describes the file, and measures the intake of one server. `scale` needs Linux.
"""

import argparse
import itertools
import os
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import quote

from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from benchmarks.intake import BATCH, requests_of, retail_spans
from benchmarks.store_fill import TENANT, fill, with_ids
from benchmarks.workbench import Server, serving
from spanloom.core.frozen import as_bytes
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.access import tokens
from spanloom.workbench.analysis.intervals import percentile
from spanloom.workbench.store.database import open_store
from spanloom.workbench.store.model import Summary
from spanloom.workbench.store.rows import without_content

_PARTS = {
    "content": ("pieces", "pieces_by_hash"),
    "which task holds what": ("uses", "uses_of_piece", "spans_with_content"),
    "the index of words": ("words_data", "words_idx"),
}
_STAMP = b"chatcmpl"  # in each trace, session and response id, to be replaced without encoding the request again


def measure_size(spans: list[SpanRecord], python: str, folder: Path) -> None:
    bodies, db = requests_of(spans), folder / "size.db"
    lines = "\n".join(MessageToJson(TracesData.FromString(body), indent=None) for body in bodies)
    subprocess.run([python, "-m", "spanloom.cli", "import", "-", "--db", db], input=lines, text=True, check=True)
    content = sum(len(as_bytes(value)) for span in spans for value in without_content(span)[1].values())
    print(f"sent: {sum(map(len, bodies)) / 1e6:.2f} MB, of which {content / 1e6:.2f} MB is content")
    print(f"the file: {db.stat().st_size / 1e6:.2f} MB")
    with closing(sqlite3.connect(db)) as file:
        pages = dict(file.execute("SELECT name, sum(pgsize) FROM dbstat GROUP BY 1"))
        if "pieces" in pages:  # format 1 has none
            (pages["lists"],) = file.execute("SELECT sum(length(content)) FROM spans").fetchone()
            for part, names in _PARTS.items():
                size = sum(map(pages.__getitem__, names)) + pages["lists"] * (part == "content")
                print(f"  {part}: {size / 1e6:.2f} MB, 1/{content / size:.0f} of the content sent")


def measure_servers(spans: list[SpanRecord], db: str, count: int, rounds: int = 5) -> None:
    """Each server has a sender, which is a new tenant in each round, so that all of its content is new."""
    bodies, rates = requests_of(spans), []

    def send(server: Server) -> None:
        for body in bodies:
            server.request("/v1/traces", body)

    with open_store(db, create=True) as store, ExitStack() as stack, ThreadPoolExecutor(count) as pool:
        servers = [stack.enter_context(serving(db)) for _ in range(count)]
        for _ in range(rounds + 1):
            senders = [server.client(tokens.create(store, "ingest", os.urandom(4).hex())[1]) for server in servers]
            started = time.perf_counter()
            list(pool.map(send, senders))
            rates.append(count * len(spans) / (time.perf_counter() - started))
    median = statistics.median(rates[1:])  # the first round loads code and prices
    print(f"{count} servers: {median:,.0f} spans/s, the median of {rounds} rounds")


def _pages(tasks: list[Summary]) -> dict[str, Callable[[], str]]:
    """Where a page is about one task, user or word, each request asks for another."""
    some = itertools.cycle(tasks).__next__
    paths = ["/", "/?since=24h", "/?since=7d", "/tasks", "/tasks?page=20", "/tasks?sort=cost", "/tasks?sort=duration"]
    paths += ["/tasks?only=tool_failures", "/tasks?status=failed", "/tasks?workflow=returns&since=7d"]
    paths += ["/tasks?tool=cancel_pending_order", "/tasks?model=gpt-4o", "/tasks?version=v7"]
    paths += ["/tasks?user=nobody", "/tasks?version=v99", "/find?q=nowhere", "/sessions"]
    texts = ["nowhere", "order", "thermostat exchange", "skateboard bamboo refund", "退款"]
    paths += [f"/tasks?text={quote(text)}" for text in texts]
    return {path: lambda path=path: path for path in paths} | {
        "/tasks?text=RARE": lambda: f"/tasks?text=ref{some().id}",
        "/tasks?user=USER": lambda: f"/tasks?user={some().user}",
        "/tasks?session=SESSION": lambda: f"/tasks?session={some().session}",
        "/tasks/TASK": lambda: f"/tasks/{some().ref}",
        "/tasks/TASK/session": lambda: f"/tasks/{some().ref}/session",
    }


class _Sender(threading.Thread):
    """Sends the runs again and again as new conversations, with a common word changed, at a steady rate."""

    def __init__(self, server: Server, spans: list[SpanRecord], rate: int) -> None:
        super().__init__(daemon=True)
        spans = with_ids(spans, _STAMP.decode())
        for span in spans:
            span.trace_id = span.trace_id >> 64 << 64 | int.from_bytes(_STAMP)
        self._server, self._rate, self._bodies = server, rate, requests_of(spans)
        self._sizes = [len(spans[at : at + BATCH]) for at in range(0, len(spans), BATCH)]
        self.sent, self.stop = 0, threading.Event()

    def run(self) -> None:
        started = time.perf_counter()
        while True:
            stamp = os.urandom(4).hex().encode()
            for body, size in zip(self._bodies, self._sizes, strict=True):
                if self.stop.wait(started + self.sent / self._rate - time.perf_counter()):
                    return
                self._server.request("/v1/traces", body.replace(_STAMP, stamp).replace(b" the ", b" %b " % stamp[:3]))
                self.sent += size


def measure_scale(spans: list[SpanRecord], db: str, wanted: int, rate: int, requests: int) -> None:
    with open_store(db, TENANT, create=True) as store:
        if not store.count():
            fill(store, spans, wanted)
        ((stored, last),) = store.connection.rows("SELECT last_span, last_task FROM state")
        size = store.connection.value("SELECT pg_database_size(current_database())")
        print(f"{stored:,} spans in {store.count():,} tasks take {size / 1e9:.1f} GB")
        drawn = map(store.summary, random.sample(range(1, last + 1), min(last, 10 * requests)))
        pages = _pages([task for task in drawn if task and task.session])
        _, token = tokens.create(store, "admin", TENANT)
    times: dict[str, list[float]] = {name: [] for name in pages}
    with serving(db) as anonymous:
        server = anonymous.client(token)
        sender, started = _Sender(anonymous.client(token), spans, rate), time.perf_counter()
        sender.start()
        for _, (name, path) in itertools.product(range(requests), pages.items()):
            asked = time.perf_counter()
            server.request(path())
            times[name].append((time.perf_counter() - asked) * 1000)
        assert sender.is_alive(), "spans were refused"
        sender.stop.set()
        sender.join()
        arrived = sender.sent / (time.perf_counter() - started)
        print(f"the median and p95 of {requests} requests, while {arrived:,.0f} spans arrived each second:")
        for name, took in times.items():
            print(f"  {statistics.median(took):5.0f} ms {percentile(sorted(took), 0.95):5.0f} ms  {name}")
        print(f"the server's peak: {server.peak_mb:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    measures = parser.add_subparsers(dest="measure", required=True)
    size, servers, scale = map(measures.add_parser, ("size", "servers", "scale"))
    for each in (size, servers, scale):
        each.add_argument("runs", type=Path)
    size.add_argument("--python", default=sys.executable, help="store with this one's Spanloom, to compare releases")
    servers.add_argument("--db", required=True, help="postgresql://...")
    servers.add_argument("--count", type=int, default=2)
    scale.add_argument("--db", required=True, help="postgresql://...; what an earlier run filled is used again")
    scale.add_argument("--spans", type=int, default=10_000_000)
    scale.add_argument("--rate", type=int, default=1000, help="spans that arrive each second")
    scale.add_argument("--requests", type=int, default=40, help="for each page")
    args = parser.parse_args()
    if args.measure == "scale":
        measure_scale(retail_spans(args.runs), args.db, args.spans, args.rate, args.requests)
    elif args.measure == "servers":
        measure_servers(retail_spans(args.runs), args.db, args.count)
    else:
        with tempfile.TemporaryDirectory() as folder:
            measure_size(retail_spans(args.runs), args.python, Path(folder))


if __name__ == "__main__":
    main()
