"""Measures how fast a real `spanloom serve` takes in real conversations, with their content.

    python -m benchmarks.intake retail-runs.jsonl                         # on SQLite
    python -m benchmarks.intake retail-runs.jsonl --db postgresql://...   # on an empty database

The file holds a conversation on each line, as OpenAI messages under `traj`: microsoft/AgentRx's runs on tau-bench
retail (MIT). They are replayed through the OpenAI SDK and Spanloom's, and sent in the SDK's batches. Each round sends
them as a new tenant, so that nothing remembered or stored in one round helps the next. It needs Linux.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path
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


def retail_spans(file: Path) -> list[SpanRecord]:
    """What the SDK exports for the conversations, in the order in which the spans end."""
    runs = [json.loads(line)["traj"] for line in file.read_text("utf-8").splitlines()]
    runs = [[{key: each[key] for key in _KEYS if each.get(key) is not None} for each in run] for run in runs]
    names = sorted({message["name"] for run in runs for message in run if message["role"] == "tool"})
    tools = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in names]
    replies: list[dict[str, Any]] = []
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=replies.pop()))
    with capture_spans(snapshot_rate=1) as spans:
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


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(python: str, db: str, spans: list[SpanRecord], rounds: int) -> None:
    def command(*words: str) -> list[str]:
        return [python, "-m", "spanloom.cli", *words, "--db", db]

    creations = [command("token", "create", "--role=ingest", f"--tenant=round-{n}") for n in range(rounds + 1)]
    tokens = [subprocess.check_output(each, stderr=subprocess.DEVNULL, text=True).strip() for each in creations]
    bodies, rates = requests_of(spans), []
    with subprocess.Popen(command("serve", "--port=0"), stderr=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://([\d.]+:\d+)", server.stderr.readline() if server.stderr else "")
            assert address, "the server did not start"
            http = HTTPConnection(address[1])
            for token in tokens:
                headers = {"content-type": "application/x-protobuf", "authorization": f"Bearer {token}"}
                started, cpu = time.perf_counter(), _cpu_seconds(server.pid)
                for body in bodies:
                    http.request("POST", "/v1/traces", body, headers)
                    reply = http.getresponse()
                    assert (reply.status, reply.read()) == (200, b""), "spans were refused"
                took = time.perf_counter() - started, _cpu_seconds(server.pid) - cpu
                rates.append([len(spans) / seconds for seconds in took])
            peak = int(Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
        finally:
            server.kill()
    by_clock, by_cpu = map(statistics.median, zip(*rates[1:], strict=True))  # the first round loads code and prices
    print(f"{len(spans):,} spans of {sum(map(len, bodies)) / len(spans):,.0f} bytes; the median of {rounds} rounds:")
    print(f"{by_clock:,.0f} spans/s, {by_cpu:,.0f} for each second of the server's CPU, peak {peak:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--db", help="default: a temporary SQLite file")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--python", default=sys.executable, help="serve with this one's Spanloom, to compare releases")
    args = parser.parse_args()
    Path("build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir="build") as folder:  # not /tmp, which may be memory
        measure(args.python, args.db or f"{folder}/intake.db", retail_spans(args.runs), args.rounds)


if __name__ == "__main__":
    main()
