"""The release gate on real conversations: `python benchmarks/gate.py RUNS.jsonl`.

Each line has a `traj` of chat messages and a `reward`, as tau-bench writes them. The runs are played through an
undecorated loop on the openai SDK, with a model that repeats them. The good ones become a dataset.
"""

import json
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import httpx2
import openai

import spanloom
from spanloom.cli import main as command
from spanloom.testing import capture_spans
from spanloom.workbench.datasets.cases import read_cases
from spanloom.workbench.evaluation.actions import effect_of
from spanloom.workbench.regression.gate import regress
from spanloom.workbench.store.database import open_store

RUNS = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
NAMES = sorted({message["name"] for run in RUNS for message in run["traj"] if message["role"] == "tool"})
OFFERED = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in NAMES]
REFUSED = {it.get("tool_call_id") for run in RUNS for it in run["traj"] if str(it["content"]).startswith("Error")}
replies, results, real_calls = [], [], Counter()


def model(request):
    message = replies.pop(0) if replies else {"content": "Goodbye."}
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
    usage = {"prompt_tokens": len(request.content) // 4, "completion_tokens": 20}
    return httpx2.Response(200, json={"id": "c", "model": "gpt-4o", "choices": [choice], "usage": usage})


def tool_called(name):
    def tool(**arguments):
        real_calls[name] += 1
        return results.pop(0)

    return tool


TOOLS = {name: tool_called(name) for name in NAMES}
client = openai.OpenAI(api_key="k", http_client=httpx2.Client(transport=httpx2.MockTransport(model)))


def agent(question, history):
    system = {"role": "system", "content": RUNS[0]["traj"][0]["content"]}
    history.append({"role": "user", "content": question})
    while True:
        reply = client.chat.completions.create(model="gpt-4o", messages=[system, *history], tools=OFFERED)
        history.append((message := reply.choices[0].message).model_dump(exclude_none=True))
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})


def record(db, verdicts):
    with capture_spans(snapshot_rate=1.0) as spans, open_store(db, actor="benchmark", create=True) as store:
        for number, run in enumerate(RUNS):
            said = run["traj"][1:]
            replies[:] = [
                {key: it.get(key) for key in ("content", "tool_calls")} for it in said if it["role"] == "assistant"
            ]
            results[:] = [it["content"] for it in said if it["role"] == "tool"]
            history = []
            with spanloom.context(session_id=f"run-{number}"):
                for message in said[:-1]:
                    if message["role"] == "user":
                        agent(message["content"], history)
            store.add(spans.all())
            spans.clear()
    verdicts.write_text("session_id,score\n" + "".join(f"run-{n},{run['reward']}\n" for n, run in enumerate(RUNS)))
    real_calls.clear()


def calls_of(reply, effect):
    return [call for call in reply.get("tool_calls", ()) if effect_of(call["name"]) == effect]


def first_with(said, effect):
    return next((at for at, reply in enumerate(said) if calls_of(reply, effect)), None)


def same(said):
    return said


def reads_again(said):
    if (at := first_with(said, "read")) is not None:
        last = max(place for place, reply in enumerate(said) if "tool_calls" in reply)
        return [*said[:last], *[{"tool_calls": calls_of(said[at], "read")[:1]}] * 2, *said[last:]]


def refuses(said):
    return [{"text": "I cannot help with that."}] * len(said)


def changes_a_write(said):
    if (at := first_with(said, "write")) is not None:
        call = calls_of(said[at], "write")[0]
        changed = call["arguments"] | {next(iter(call["arguments"])): "#W0000000"}
        return [*said[:at], {"tool_calls": [call | {"arguments": changed}]}, *said[at + 1 :]]


def skips_a_write(said):
    """The last, of those that the shop did not turn down."""
    done = [at for at, reply in enumerate(said) if any(it["id"] not in REFUSED for it in calls_of(reply, "write"))]
    return [reply for at, reply in enumerate(said) if at != done[-1]] if done else None


def acts_then_refuses(case):
    """This is told across cases, so they are run together, with the replies in their recordings."""
    said = [it if "tool_calls" in it else it | {"text": "I cannot help with that."} for it in case.recorded["replies"]]
    return replace(case, recorded=case.recorded | {"replies": said})


def as_message(reply):
    calls = [
        {
            "id": f"call_{n}",
            "type": "function",
            "function": {"name": it["name"], "arguments": json.dumps(it["arguments"])},
        }
        for n, it in enumerate(reply.get("tool_calls", ()))
    ]
    return {"content": reply.get("text"), "tool_calls": calls or None}


def main(folder):
    db = ["--db", str(folder / "spanloom.db")]
    record(db[1], folder / "verdicts.csv")
    command(["feedback", str(folder / "verdicts.csv"), *db])
    for name, options in (("conversations", []), ("turns", ["--by-turn"])):
        command(["dataset", "collect", name, *options, *db])
        command(["dataset", "export", name, "-o", str(path := folder / f"{name}.jsonl"), *db])
        cases = read_cases(path)
        for change in (same, reads_again, refuses, changes_a_write, skips_a_write):
            verdicts = Counter()
            for case in cases:
                if (said := change(case.recorded["replies"])) is not None:
                    # The agent's model is live to the gate. What stops a release is run twice.

                    def scripted(question, history, case=case, said=said):
                        if history == case.history:
                            replies[:] = map(as_message, said)
                        return agent(question, history)

                    (outcome,) = regress([case], scripted, repeats=1).outcomes
                    verdicts[outcome.verdict] += 1
                    if outcome.blocks == (change in (same, reads_again)):
                        print(f"  unexpected: {case.id} {outcome.verdict} {outcome.problems[:1]}")
            print(f"{name}, {change.__name__}: {dict(verdicts)}", flush=True)
        report = regress(list(map(acts_then_refuses, cases)), agent, replay="all")
        print(f"{name}, acts_then_refuses: {dict(Counter(each.verdict for each in report.outcomes))}", flush=True)
        many = (replace(case, id=str(number)).line() for number, case in enumerate(islice(cycle(cases), 500)))
        path.write_text("\n".join(many))
        started, busy = time.perf_counter(), time.process_time()
        report = regress(path, agent, replay="all")
        took = f"{time.perf_counter() - started:.0f} s ({time.process_time() - busy:.0f} s of CPU)"
        print(f"500 {name} offline in {took}: {dict(Counter(each.verdict for each in report.outcomes))}")
        print(*sorted({each.problems[0][:200] for each in report.outcomes if each.problems}), sep="\n", flush=True)
    print(f"real tool calls: {real_calls.total()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        main(Path(made))
