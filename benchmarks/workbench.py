"""Measures a real `spanloom serve`: start-up, memory, durable intake, and pages at a million spans.

    python -m benchmarks.workbench                      # start-up, memory and intake; under a minute
    python -m benchmarks.workbench --spans 1000000      # and pages; two minutes and 1 GB of disk

It needs Linux, for the server's memory and CPU time.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from spanloom.backends.encoding import encode_request
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation, encode
from spanloom.semconv.record import ERROR, UNSET, Scope, SpanRecord
from spanloom.workbench.evaluation import feedback_file
from spanloom.workbench.store.database import open_store
from spanloom.workbench.store.queries import conversations
from spanloom.workbench.store.search import Filter

SPANS_IN_A_TASK = 10
OWN_SPANS = "SELECT coalesce(sum(spans), 0) FROM tasks"  # without the evaluations that the server adds
BATCH = 512  # the SDK's default
WEEK_NS = 7 * 86400 * 10**9
RESOURCE = {"service.name": "support", "telemetry.sdk.language": "python", "telemetry.distro.name": "spanloom"}
WORDS = ["order", "refund", "parcel", "late", "address", "invoice", "policy", "return", "exchange", "warranty"]


def task(rng: random.Random, start_ns: int, content: bool) -> list[SpanRecord]:
    """Three model calls, two tools with their results, a retrieval and an answer under one root, as they would end."""
    trace_id, root_id, clock = rng.getrandbits(128), rng.getrandbits(64), start_ns
    ids = {
        A.SESSION_ID: (session := f"session-{rng.randrange(30_000)}"),
        A.CONVERSATION_ID: session,
        A.USER_ID: f"user-{rng.randrange(5000)}",
        A.WORKFLOW_ID: rng.choice(("refunds", "orders", "returns")),
        A.TENANT_ID: f"shop-{rng.randrange(20)}",
        A.PROMPT_VERSION: rng.choice(("v6", "v7")),
    }
    spans: list[SpanRecord] = []

    def add(seconds: float, parent_id: int = root_id, **fields: Any) -> int:
        nonlocal clock
        metadata, private = encode(op := Operation(extra=ids, **fields))
        span_id, began = (rng.getrandbits(64), clock) if parent_id else (root_id, start_ns)
        clock += int(seconds * rng.uniform(0.5, 2) * 1e9)
        attributes = metadata | private if content else metadata
        record = SpanRecord(
            trace_id, span_id, parent_id, op.name, began, clock, attributes, RESOURCE, Scope("spanloom")
        )
        record.status_code = ERROR if op.status == "failed" else UNSET
        spans.append(record)
        return span_id

    def said(role: str, words: int) -> dict[str, Any]:
        return {"role": role, "parts": [{"type": "text", "content": " ".join(rng.choices(WORDS, k=words))}]}

    history = [said("system", 60), said("user", 30)]
    for tool in ("search_knowledge_base", "get_order", None):
        reply, tokens = said("assistant", 30), rng.randrange(300, 3000)
        model = {"operation": "chat", "provider": "openai", "request_model": "gpt-4o-mini"}
        answer = {"response_model": "gpt-4o-mini-2024-07-18", "response_id": f"chatcmpl-{rng.getrandbits(96):x}"}
        usage = {"input_tokens": tokens, "output_tokens": 60, "cost": tokens * 1.5e-7, "finish_reasons": ("stop",)}
        text = {"input_messages": json.dumps(history), "output_messages": json.dumps([reply])}
        add(
            1,
            type="llm_call",
            name="chat gpt-4o-mini",
            server_address="api.openai.com",
            **model | answer | usage | text,
        )
        history.append(reply)
        if tool:
            call = {"tool_call_id": f"call_{rng.getrandbits(64):x}", "fingerprint": f"{rng.getrandbits(64):016x}"}
            text = {"tool_arguments": '{"id":"A-1042"}', "tool_result": json.dumps(said("tool", 40))}
            named = {"name": f"execute_tool {tool}", "operation": "execute_tool", "tool_name": tool}
            parent = add(0.2, type="tool_call", tool_version="1", **named | call | text)
            add(0, parent, type="tool_result", name=f"tool_result {tool}", result_size=rng.randrange(2000))
    documents = [{"id": f"doc-{rng.randrange(900)}", "rank": n, "score": 0.8, "in_prompt": True} for n in (1, 2, 3)]
    found = {"documents": json.dumps(documents), "result_items": 3, "documents_in_prompt": 3, "documents_cited": 1}
    add(0.05, type="rag_query", name="retrieval kb", operation="retrieval", data_source="kb", **found)
    add(0, type="agent_step", name="answer", step_kind="answer")
    status = "failed" if rng.random() < 0.05 else "success"
    add(0, 0, type="agent_step", name="invoke_agent support", operation="invoke_agent", task=True, status=status)
    return spans


def batches(spans: int, content: bool = False, seed: int = 0) -> Iterator[list[SpanRecord]]:
    """A week of tasks. Batches end in the middle of tasks, as an exporter's do."""
    rng, tasks, first_ns = random.Random(seed), spans // SPANS_IN_A_TASK, time.time_ns() - WEEK_NS
    waiting: list[SpanRecord] = []
    for number in range(tasks):
        waiting += task(rng, first_ns + WEEK_NS * number // tasks, content)
        if len(waiting) >= BATCH:
            yield waiting[:BATCH]
            del waiting[:BATCH]
    yield waiting


class Server:
    def __init__(self, process: subprocess.Popen[str], address: str, token: str = "") -> None:
        self.process, self._address, self._token = process, address, token
        self._http = HTTPConnection(address)
        self.request("/healthz")

    def client(self, token: str) -> "Server":
        """With a connection of its own."""
        return Server(self.process, self._address, token)

    def request(self, path: str, body: bytes | None = None) -> None:
        headers = {"content-type": "application/x-protobuf", "authorization": f"Bearer {self._token}"}
        self._http.request("POST" if body else "GET", path, body, headers)
        reply = self._http.getresponse()
        assert (reply.read(), reply.status)[1] in (200, 303), f"{path}: HTTP {reply.status}"

    @property
    def peak_mb(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    @property
    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def serving(db: Path | str) -> Iterator[Server]:
    """It ends with SIGKILL, so what is in the file afterwards was durable without a clean shutdown."""
    command = [sys.executable, "-m", "spanloom.cli", "serve", "--port", "0", "--db", str(db)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://([\d.]+:\d+)", process.stderr.readline() if process.stderr else "")
            assert address, "the server did not start"
            yield Server(process, address[1])
        finally:
            process.kill()


def measure_start(folder: Path) -> None:
    runs = []
    for number in range(5):
        started = time.perf_counter()
        with serving(folder / f"start-{number}.db") as server:
            runs.append((time.perf_counter() - started, server.cpu_seconds, server.peak_mb))
    print("ready in {:.2f} s ({:.2f} s of CPU) and {:.0f} MB".format(*map(statistics.median, zip(*runs, strict=True))))


def measure_intake(db: Path, spans: int, content: bool) -> None:
    bodies = [encode_request(batch) for batch in batches(spans, content, seed=time.time_ns())]
    with open_store(db, create=True) as store:
        before = store.connection.value(OWN_SPANS)
    with serving(db) as server:
        started, cpu = time.perf_counter(), server.cpu_seconds
        for body in bodies:
            server.request("/v1/traces", body)
        seconds, cpu, peak = time.perf_counter() - started, server.cpu_seconds - cpu, server.peak_mb
    with open_store(db) as store:
        kept = store.connection.value(OWN_SPANS) - before
    size = f"{sum(map(len, bodies)) / spans:,.0f} bytes a span"
    print(
        f"intake {'with' if content else 'without'} content ({size}), onto {before:,} spans: {spans / seconds:,.0f} "
        f"spans/s ({spans / cpu:,.0f} a CPU second), peak {peak:.0f} MB; {kept:,} of {spans:,} kept after kill -9"
    )


def measure_long_task(db: Path, spans: int) -> None:
    """A sender with no batching, which is the worst case."""
    *steps, root = task(random.Random(0), time.time_ns(), content=False)
    records = [*(replace(steps[number % len(steps)], span_id=number + 1) for number in range(spans - 1)), root]
    bodies = [encode_request([record]) for record in records]
    with serving(db) as server:
        started, cpu = time.perf_counter(), server.cpu_seconds
        for body in bodies:
            server.request("/v1/traces", body)
        seconds, cpu = time.perf_counter() - started, server.cpu_seconds - cpu
    print(f"a task of {spans:,} spans, one to a request: {seconds:.1f} s ({cpu:.1f} s of CPU)")


def measure_pages(db: Path, spans: int) -> None:
    with open_store(db, create=True) as store:
        if (missing := spans - store.count() * SPANS_IN_A_TASK) > 0:
            print(f"adding {missing:,} spans to {db}", file=sys.stderr)
            for batch in batches(missing, seed=time.time_ns()):
                store.add(batch)
            sessions = conversations.find(store, Filter(), limit=-1)[::3]
            rows = (f"{each.session},{each.tenant or ''},{at % 2}" for at, each in enumerate(sessions))
            feedback_file.load(store, "\n".join(["session_id,tenant_id,score", *rows]).encode())
        (middle,) = store.find(limit=1, offset=store.count() // 2)
        print(f"{store.count():,} tasks, {db.stat().st_size / 2**20:,.0f} MB; median and slowest of 7 requests:")
    paths = ["/", "/tasks", "/tasks?sort=cost", "/tasks?status=failed", f"/tasks?user={middle.user}"]
    paths += ["/tasks?text=nowhere", f"/tasks/{middle.ref}", f"/tasks/{middle.ref}/session"]
    paths += ["/sessions", "/sessions?result=failure&sort=tasks", "/sessions?tool=get_order", "/sessions?text=nowhere"]
    paths += [f"/sessions?user={middle.user}", "/find?q=1"]
    with serving(db) as server:  # which meanwhile works through its backlog of evaluations
        for path in [*paths, "/findings", "/stats", "/explain", "/compare"]:
            times = []
            for _ in range(7):
                started = time.perf_counter()
                server.request(path)
                times.append((time.perf_counter() - started) * 1000)
            print(f"  {statistics.median(times):5.0f} ms {max(times):5.0f} ms  {path}")
        print(f"  peak {server.peak_mb:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--spans", type=int, default=0, help="also time pages and intake on a store this large")
    parser.add_argument("--db", type=Path, help="keep that store here, to fill it only once")
    args = parser.parse_args()
    Path("build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir="build") as name:  # not /tmp, which may be memory
        folder = Path(name)
        measure_start(folder)
        measure_intake(folder / "metadata.db", 50_000, content=False)
        measure_intake(folder / "content.db", 30_000, content=True)
        for spans in (1000, 3000):
            measure_long_task(folder / f"long-{spans}.db", spans)
        if args.spans:
            measure_pages(large := args.db or folder / "large.db", args.spans)
            measure_intake(large, 20_000, content=False)


if __name__ == "__main__":
    main()
