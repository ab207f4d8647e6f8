"""Measures how fast a real `spanloom serve` takes in real conversations, with their content.

    python -m benchmarks.intake retail-runs.jsonl                         # on SQLite
    python -m benchmarks.intake retail-runs.jsonl --db postgresql://...   # and on an empty database
    python -m benchmarks.intake retail-runs.jsonl --against OTHER/python  # and with another release

The file holds a conversation on each line, as OpenAI messages under `traj`: microsoft/AgentRx's runs on tau-bench
retail (MIT). They are replayed through the OpenAI SDK and Spanloom's, and sent in the SDK's batches. Each round sends
them as a new tenant, so that nothing remembered or stored in one round helps the next. It needs Linux.
"""

import argparse
import json
import os
import re
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from random import Random
from subprocess import DEVNULL, PIPE, Popen, check_output
from typing import Any

import httpx2
import openai

from spanloom.backends.encoding import encode_request
from spanloom.core.recorder import Sweep
from spanloom.runtime import runtime
from spanloom.semconv.record import SpanRecord
from spanloom.testing import capture_spans

BATCH = 512
_KEYS = ("role", "content", "tool_calls", "tool_call_id", "name")


def retail_spans(file: Path, snapshot_rate: float = 1) -> list[SpanRecord]:
    """What the SDK exports for the conversations, in the order in which the spans end."""
    runs = [json.loads(line)["traj"] for line in file.read_text("utf-8").splitlines()]
    runs = [[{key: each[key] for key in _KEYS if each.get(key) is not None} for each in run] for run in runs]
    names = sorted({message["name"] for run in runs for message in run if message["role"] == "tool"})
    tools = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in names]
    replies: list[dict[str, Any]] = []
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=replies.pop()))
    with capture_spans(snapshot_rate=snapshot_rate) as spans:
        client = openai.OpenAI(api_key="unused", http_client=httpx2.Client(transport=transport))
        for number, run in enumerate(runs):
            for at in (at for at, message in enumerate(run) if message["role"] == "assistant"):
                replies.append(_completion(f"chatcmpl-{number}x{at}", run[:at], run[at]))
                body = {"messages": run[:at], "tools": tools}
                client.chat.completions.create(model="gpt-4o", messages=[], extra_body=body)
            spans.all()  # so that the gate's queue never fills
        runtime.sweep(Sweep.EXIT)
        return sorted(spans.all(), key=lambda record: record.end_ns)


def _completion(name: str, history: list[Any], message: dict[str, Any]) -> dict[str, Any]:
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    usage = {"prompt_tokens": len(str(history)) // 4, "completion_tokens": len(str(message)) // 4}
    return {"id": name, "object": "chat.completion", "model": "gpt-4o", "choices": [choice], "usage": usage}


def requests_of(spans: list[SpanRecord]) -> list[bytes]:
    return [encode_request(spans[start : start + BATCH]) for start in range(0, len(spans), BATCH)]


def _with_other_traces(spans: list[SpanRecord], number: int) -> list[SpanRecord]:
    """Trace ids that no other round has, as real ones never repeat."""
    mask = Random(number).getrandbits(128)

    def moved(span: SpanRecord) -> SpanRecord:
        links = tuple(link._replace(trace_id=link.trace_id ^ mask) for link in span.links)
        return replace(span, trace_id=span.trace_id ^ mask, links=links)

    return list(map(moved, spans))


class _Server:
    def __init__(self, command: list[str], stack: ExitStack) -> None:
        self.process = stack.enter_context(Popen(command, stderr=PIPE, text=True))
        stack.callback(self.process.kill)
        address = re.search(r"http://([\d.]+:\d+)", self.process.stderr.readline() if self.process.stderr else "")
        assert address, "the server did not start"
        self._address = address[1]

    def send(self, bodies: Iterator[bytes], token: str) -> None:
        headers = {"content-type": "application/x-protobuf", "authorization": f"Bearer {token}"}
        with closing(HTTPConnection(self._address)) as http:
            for body in bodies:
                http.request("POST", "/v1/traces", body, headers)
                reply = http.getresponse()
                answer = reply.status, reply.read()
                assert answer == (200, b""), f"spans were refused: {answer}"

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_mb(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


class _Contender:
    """A store's servers, with a token for each round. They stop between their rounds, so their jobs slow no other."""

    def __init__(self, python: str, db: str, servers: int, rounds: int, stack: ExitStack) -> None:
        command = [python, "-m", "spanloom.cli"]
        create = [*command, "token", "create", "--role=ingest", "--db", db, "--tenant"]
        self._tokens = [check_output([*create, f"round-{n}"], stderr=DEVNULL, text=True).strip() for n in range(rounds)]
        self.servers = [_Server([*command, "serve", "--port=0", "--db", db], stack) for _ in range(servers)]
        self.rounds: list[tuple[float, float]] = []  # seconds, by the clock and of the servers' CPU

    def take(self, bodies: list[bytes], senders: int) -> None:
        self._signal(signal.SIGCONT)
        waiting, token = iter(bodies), self._tokens.pop()
        started, cpu = time.perf_counter(), self._cpu_seconds()
        with ThreadPoolExecutor(senders * len(self.servers)) as pool:
            list(pool.map(lambda server: server.send(waiting, token), self.servers * senders))
        self.rounds.append((time.perf_counter() - started, self._cpu_seconds() - cpu))
        self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        for server in self.servers:
            server.process.send_signal(number)

    def _cpu_seconds(self) -> float:
        return sum(server.cpu_seconds() for server in self.servers)


def measure(stores: dict[str, tuple[str, str, int]], spans: list[SpanRecord], rounds: int, senders: int) -> None:
    """Each store has a Python, an address and a number of servers. They take turns, so a slow moment hits all."""
    size = sum(map(len, requests_of(spans))) / len(spans)
    print(f"{len(spans):,} spans of {size:,.0f} bytes; senders to a server: {senders}; the median of {rounds} rounds:")
    with ExitStack() as stack:
        contenders = {name: _Contender(*store, rounds + 1, stack) for name, store in stores.items()}
        for number in range(rounds + 1):
            bodies = requests_of(_with_other_traces(spans, number))
            for contender in contenders.values():
                contender.take(bodies, senders)
        for name, contender in contenders.items():
            counted = zip(*contender.rounds[1:], strict=True)  # the first round loads code and prices
            by_clock, by_cpu = (len(spans) / statistics.median(seconds) for seconds in counted)
            peak = max(server.peak_mb() for server in contender.servers)
            print(f"{name}: {by_clock:,.0f} spans/s, {by_cpu:,.0f} a CPU second, peak {peak:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--db", help="also measure on this PostgreSQL database")
    parser.add_argument("--against", metavar="PYTHON", help="also measure this one's Spanloom, on SQLite")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--senders", type=int, default=1, help="requests at once to each server; a Collector sends 10")
    parser.add_argument("--servers", type=int, default=1, help="how many share the PostgreSQL database")
    args = parser.parse_args()
    Path("build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir="build") as folder:  # not /tmp, which may be memory
        stores = {"SQLite": (sys.executable, f"{folder}/ours.db", 1)}
        if args.against:
            stores["the other, on SQLite"] = args.against, f"{folder}/other.db", 1
        if args.db:
            stores["PostgreSQL"] = sys.executable, args.db, args.servers
        measure(stores, retail_spans(args.runs), args.rounds, args.senders)


if __name__ == "__main__":
    main()
