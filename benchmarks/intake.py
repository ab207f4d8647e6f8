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
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from itertools import product
from pathlib import Path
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


class _Contender:
    """A server, with a token for each round. It is stopped between its rounds, so that its jobs slow no other."""

    def __init__(self, python: str, db: str, rounds: int, stack: ExitStack) -> None:
        command = [python, "-m", "spanloom.cli"]
        create = [*command, "token", "create", "--role=ingest", "--db", db, "--tenant"]
        self._tokens = [check_output([*create, f"round-{n}"], stderr=DEVNULL, text=True).strip() for n in range(rounds)]
        self._server = stack.enter_context(Popen([*command, "serve", "--port=0", "--db", db], stderr=PIPE, text=True))
        stack.callback(self._server.kill)
        address = re.search(r"http://([\d.]+:\d+)", self._server.stderr.readline() if self._server.stderr else "")
        assert address, "the server did not start"
        self._address = address[1]
        self.rounds: list[tuple[float, float]] = []  # seconds, by the clock and of CPU

    def take(self, bodies: list[bytes]) -> None:
        self._server.send_signal(signal.SIGCONT)
        headers = {"content-type": "application/x-protobuf", "authorization": f"Bearer {self._tokens.pop()}"}
        started, cpu = time.perf_counter(), self._cpu_seconds()
        with closing(HTTPConnection(self._address)) as http:
            for body in bodies:
                http.request("POST", "/v1/traces", body, headers)
                reply = http.getresponse()
                assert (reply.status, reply.read()) == (200, b""), "spans were refused"
        self.rounds.append((time.perf_counter() - started, self._cpu_seconds() - cpu))
        self._server.send_signal(signal.SIGSTOP)

    def _cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self._server.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_mb(self) -> float:
        return int(Path(f"/proc/{self._server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def measure(servers: dict[str, tuple[str, str]], spans: list[SpanRecord], rounds: int) -> None:
    """`servers` has each one's Python and store. They take turns, so that a change in the machine's speed hits all."""
    bodies = requests_of(spans)
    print(f"{len(spans):,} spans of {sum(map(len, bodies)) / len(spans):,.0f} bytes; the median of {rounds} rounds:")
    with ExitStack() as stack:
        contenders = {name: _Contender(*server, rounds + 1, stack) for name, server in servers.items()}
        for _, contender in product(range(rounds + 1), contenders.values()):
            contender.take(bodies)
        for name, contender in contenders.items():
            counted = zip(*contender.rounds[1:], strict=True)  # the first round loads code and prices
            by_clock, by_cpu = (len(spans) / statistics.median(seconds) for seconds in counted)
            print(f"{name}: {by_clock:,.0f} spans/s, {by_cpu:,.0f} a CPU second, peak {contender.peak_mb():.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--db", help="also measure on this PostgreSQL database")
    parser.add_argument("--against", metavar="PYTHON", help="also measure this one's Spanloom, on SQLite")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    Path("build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir="build") as folder:  # not /tmp, which may be memory
        servers = {"SQLite": (sys.executable, f"{folder}/ours.db")}
        if args.against:
            servers["the other, on SQLite"] = args.against, f"{folder}/other.db"
        if args.db:
            servers["PostgreSQL"] = sys.executable, args.db
        measure(servers, retail_spans(args.runs), args.rounds)


if __name__ == "__main__":
    main()
