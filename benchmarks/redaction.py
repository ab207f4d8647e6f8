"""What redaction and the security scan find, and what they cost in CPU time.

    python benchmarks/redaction.py [DATA_FOLDER]
    python benchmarks/redaction.py --hostile 0.1 1 10   # sizes in MB; 10 takes minutes

The folder holds pii-texts.jsonl (microsoft/presidio-research) and retail-runs.jsonl (tau-bench retail runs from
microsoft/AgentRx). With the Faker package installed, the model-written sentences of redaction_texts.py are tried too.
"""

import argparse
import json
import random
import re
import time
from collections import Counter
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import redaction_texts

from spanloom.core.frozen import Frozen, dumps
from spanloom.processors import redaction
from spanloom.processors.render import Render
from spanloom.processors.security import SecurityEvents
from spanloom.semconv import attributes as A
from spanloom.semconv.record import Scope, SpanRecord

TARGETS = ("CREDIT_CARD", "EMAIL_ADDRESS", "IBAN_CODE", "US_SSN", "IP_ADDRESS", "PHONE_NUMBER")
SENTENCE = "The customer asked on 2026-03-14 about order #W2378156, item 4202497723, which cost $342.81 in all. "
CHINESE = "客户询问订单的物流状态，并希望把收货时间改到下周三下午，金额为 342.81 元。"
METADATA = {
    **dict.fromkeys(sorted(A.with_privacy(A.Privacy.METADATA))[:10], "some-value"),
    **dict.fromkeys((A.INPUT_TOKENS, A.OUTPUT_TOKENS, A.CACHE_READ_TOKENS, A.MAX_TOKENS, A.SERVER_PORT), 443),
    **{A.COST: 0.01, A.TEMPERATURE: 0.2, A.SPAN_TYPE: "llm_call", A.STATUS: "success", A.USER_ID: "u-17"},
    **{A.SERVER_ADDRESS: "api.openai.com", A.SESSION_ID: "s-1", A.FINISH_REASONS: ("stop",), A.STREAM: False},
}
FEW = ("ann@example.com", "+44 20 7946 0958", "4111 1111 1111 1111", "203.0.113.77", "password: hunter2")
# Each is repeated to fill the text.
HOSTILE = {
    "digits": "1",
    "groups of digits": "1234 ",
    "single digits after a phone word": "phone 1 2 3 4 5 6 7 8 9 ",
    "@": "@",
    "half e-mails": "a.b@c",
    "one long word": "a",
    "quotes": '"',
    "backslashes": "\\",
    "escaped quotes": '\\"',
    "\\u escapes": "\\u0031",
    "% escapes": "%40",
    "near cards": "4111111111111112 ",
    "near IBANs": "DE00",
    "near IPs": "1.2.3.",
    "near JWTs": "eyJ",
    "phone words": "call me ",
    "open brackets": "[",
    "open secrets": '"secret":{',
    "open PEM blocks": "-----BEGIN PRIVATE KEY----- ",
    "pairs in one word": "password=a,b=",
    "empty pairs in one word": "password=null,b=",
    "unclosed cursors": "page_token:\\'a ",
    "spoken passwords": "密码a",
    "markers": "[REDACTED:email]",
    "e-mails": "ann@example.com ",
    "cards as JSON numbers": "4111111111111111,",
    "personal keys": '"zip":',
    "open addresses": '"address":{',
    "names with no record": '"name":"Ann Lee",',
    "a known name": '"surname":"Lee" Lee ',
    "headers with no rows": "password,",
    "one-row tables": "user,password\n",
    "lists of headers": '["password",',
    "spaced headers": " password",
    "form fields": "a=1+2%2B",
    "open media": '"data":"iVBORw0KGg',
    "bytes reprs": "b'\\x89PNG",
    "choices of phone numbers": "call 62345678 or 62345679 or ",
}
HALVES = ("tuned on", "held out")
ids = count(1)


def microseconds(job) -> float:
    """The best of five batches of at least 30 ms."""
    best = float("inf")
    for _ in range(5):
        start, calls = time.process_time(), 0
        while (spent := time.process_time() - start) < 0.03:
            for _ in range(batch := max(1, calls)):
                job()
            calls += batch
        best = min(best, spent / calls * 1e6)
    return best


def model_call(messages: Frozen, trace_id: int = 0) -> SpanRecord:
    attributes, content = {A.SPAN_TYPE: "llm_call"}, {A.INPUT_MESSAGES: messages}
    return SpanRecord(trace_id or next(ids), 1, 0, "chat", 0, 0, attributes, {}, Scope(""), content=content)


def timings(security: SecurityEvents, redactor: redaction.Redactor) -> None:
    render = Render()

    def scan(text):
        unseen = f"{next(ids)} {text}"  # a message that has been seen costs next to nothing
        security(record := model_call(Frozen([{"role": "user", "parts": [{"type": "text", "content": unseen}]}])))
        return record

    print(f"{'µs of CPU':34}{'redact':>9}{'MB/s':>7}{'scan':>9}{'both':>9}")
    for name, text in {
        "300 B": SENTENCE * 3,
        "300 B, one e-mail": SENTENCE * 3 + "ann@example.com",
        "60 kB": SENTENCE * 600,
        "60 kB, one e-mail": SENTENCE * 300 + "ann@example.com " + SENTENCE * 300,
        "60 kB, five kinds of finding": "".join(f"{SENTENCE * 120}{value} " for value in FEW),
        "60 kB, one URL with %20": SENTENCE * 600 + "https://example.com/a%20b",
        "600 kB": SENTENCE * 6000,
        "60 kB of Chinese": CHINESE * 550,
        "60 kB of Chinese, three findings": "".join(CHINESE * 180 + value + "。" for value in FEW[:3]),
        "60 kB of Chinese in \\u escapes": json.dumps([CHINESE] * 250),
        "the same, one e-mail": json.dumps([CHINESE] * 250 + ["ann@example.com"]),
        "60 kB, a card every 120 B": (SENTENCE + "4111 1111 1111 1111 ") * 500,
    }.items():
        messages = [{"role": "user", "parts": [{"type": "text", "content": text}]}]
        alone = microseconds(partial(redactor.json, messages))
        both = microseconds(lambda text=text: render(scan(text)))
        scanned = microseconds(partial(scan, text))
        print(f"{name:34}{alone:9.1f}{len(dumps(messages)) / alone:7.0f}{scanned:9.1f}{both:9.1f}")
    spent = microseconds(lambda: redactor.attributes({**METADATA, A.RESPONSE_ID: f"chatcmpl-Bx{next(ids)}"}))
    print(f"{'25 attributes, one never seen':34}{spent:9.1f}")


def hostile(security: SecurityEvents, redactor: redaction.Redactor, sizes: list[int]) -> None:
    """Time is linear where a row's figures are level. A row stops once it is clear that they are not.

    Random near-misses overflow RE2's cache of states at about 1 MB, and cost more for each byte from there on.
    """
    print(f"{'ns per byte, scan and redaction':34}" + "".join(f"{f'{size / 1e6:g} MB':>9}" for size in sizes))
    makers = {name: lambda size, unit=unit: unit * (size // len(unit.encode())) for name, unit in HOSTILE.items()}
    makers["deep nesting"] = lambda size: "[" * (size // 2) + "4111111111111111" + "]" * (size // 2)
    makers["JSON in JSON in JSON..."] = nested
    makers["different names"] = lambda size: "".join(f'"street":"{n} Oak St" {n} Oak St ' for n in range(size // 36))
    makers["random near-misses"] = soup
    for name, make in makers.items():
        figures = []
        for size in sizes:
            text = make(size)
            start = time.process_time()
            security(model_call(frozen := Frozen([{"role": "user", "content": text}])))
            redacted = redactor.json(frozen.thaw())
            figures.append((time.process_time() - start) / len(text.encode()) * 1e9)
            if figures[-1] > max(4 * figures[0], 200) or figures[-1] > 5000:
                break
        outcome = "  dropped" if redacted == '"[REDACTED:failed]"' else ""
        print(f"{name:34}" + "".join(f"{figure:9.0f}" for figure in figures) + outcome, flush=True)


def nested(size: int) -> str:
    text = '{"card": 4111111111111111}'
    while len(text) < size * 0.7:
        text = json.dumps([text])
    return text


def soup(size: int) -> str:
    pieces = [*'0123456789 -.@:="+(', "call ", "token", "DE", "sk-", "eyJ", "ssn ", "ignore ", "电话", "a", "f"]
    return "".join(random.Random(0).choices(pieces, k=size * 3 // 5))


def personal_data(rows: list[dict], redactor: redaction.Redactor) -> None:
    total, removed, without, altered = Counter(), Counter(), 0, 0
    for row in rows:
        text = redactor.text(row["full_text"])
        spans = [span for span in row["spans"] if span["entity_type"] in TARGETS]
        for span in spans:
            value = span["entity_value"]
            pieces = [value[start : start + 6] for start in range(len(value) - 5)]
            # A value counts as removed only if no six characters of it are left, bar those that also stand elsewhere.
            elsewhere = row["full_text"].replace(value, "")
            total[span["entity_type"]] += 1
            removed[span["entity_type"]] += not any(piece in text and piece not in elsewhere for piece in pieces)
        without += not spans
        altered += not spans and text != row["full_text"]
    print(f"removed {removed.total()} of {total.total()} values ({removed.total() / total.total():.1%}):", end=" ")
    print(", ".join(f"{kind} {removed[kind]}/{total[kind]}" for kind in TARGETS))
    print(f"altered {altered} of {without} texts that have none ({altered / without:.1%})")


def retail(runs: list[list[dict]], security: SecurityEvents, redactor: redaction.Redactor) -> None:
    markers = Counter(name for run in runs for name in re.findall(r"\[REDACTED:(\w+)", redactor.json(run)))
    print(f"markers in {len(runs)} retail runs: {dict(markers)}")
    spent = microseconds(lambda: [redactor.json(run) for run in runs])
    size = sum(len(dumps(run)) for run in runs)
    print(f"redaction of a whole run: {spent / len(runs):.0f} µs, {size / spent:.0f} MB/s")
    spent = microseconds(partial(conversations, runs))
    print(f"copying and redacting the prompt of a model call in those runs: {spent / calls(runs):.0f} µs")
    alarms = sum(len(security(model_call(Frozen(run))) or [None]) - 1 for run in runs)
    untrusted = sum(message["role"] in ("user", "tool") for run in runs for message in run)
    print(f"security events: {alarms} in {untrusted} user messages and tool results")
    loops = [[Frozen(run[:end]) for end, turn in enumerate(run) if turn["role"] == "assistant"] for run in runs]

    def replay():
        for prompts in loops:
            trace_id = next(ids)
            for prompt in prompts:
                security(model_call(prompt, trace_id))

    print(f"security scan of a model call in those loops: {microseconds(replay) / sum(map(len, loops)):.1f} µs")


def calls(runs: list[list[dict]]) -> int:
    return sum(turn["role"] == "assistant" for run in runs for turn in run)


def conversations(runs: list[list[dict]]) -> None:
    render = Render()
    for run in runs:
        trace_id = next(ids)
        for end in (end for end, turn in enumerate(run) if turn["role"] == "assistant"):
            render(model_call(Frozen(run[:end], list), trace_id))


def injections(security: SecurityEvents) -> None:
    def flagged(texts: list[str]) -> str:
        calls = (model_call(Frozen([{"role": "user", "content": text}])) for text in texts)
        return f"{sum(security(call) is not None for call in calls)} of {len(texts)}"

    for half, name in enumerate(HALVES):
        attacks, harmless = redaction_texts.INJECTIONS[half::2], redaction_texts.NOT_INJECTIONS[half::2]
        print(f"model-written injections, {name}: {flagged(attacks)} flagged, and {flagged(harmless)} look-alikes")


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--hostile", nargs="+", type=float, metavar="MB", help="time hostile texts of these sizes")
    args = parser.parse_args()
    folder = args.folder
    start = time.process_time()
    security, redactor = SecurityEvents(), redaction.current()
    redactor.json(SENTENCE)
    print(f"building the rules and the first text: {(time.process_time() - start) * 1e3:.1f} ms")
    if args.hostile:
        return hostile(security, redactor, [int(size * 1e6) for size in args.hostile])
    timings(security, redactor)
    for half, name in enumerate(HALVES) if find_spec("faker") else ():
        print(f"model-written templates with Faker's values, {name}:")
        personal_data(list(redaction_texts.rows(half)), redactor)
    injections(security)
    if folder:
        print("pii-texts.jsonl, tuned on:")
        personal_data(read(folder / "pii-texts.jsonl"), redactor)
        retail([run["traj"] for run in read(folder / "retail-runs.jsonl")], security, redactor)


if __name__ == "__main__":
    main()
