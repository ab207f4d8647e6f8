"""Several users' loops, interleaved over threads and asyncio tasks: nothing of one reaches another's trace."""

import asyncio
import contextvars
import json
import random
import re
import threading
from collections import Counter, defaultdict
from contextlib import nullcontext
from dataclasses import dataclass
from queue import SimpleQueue

import openai
import pytest
from opentelemetry import trace

import spanloom
from spanloom.core.recorder import Sweep
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from support.clients import MODEL, function_tools, http
from support.provider import ToolCall, chat

USERS = ("ann", "bob", "cyd", "dee")
STRANGER = "eve"
SIZES = {user: 100 + number for number, user in enumerate((*USERS, STRANGER))}  # of results: it marks inferred spans
OWNER = "app.owner"
RUNS = ("execute_tool refund", "UPDATE")
served = contextvars.ContextVar("served")


@dataclass(frozen=True)
class Service:
    """How the application and its provider behave."""

    ids: str | None
    call_ids: str
    arguments: str
    same_prompts: bool
    same_documents: bool
    decorates: bool

    @classmethod
    def drawn(cls, rng):
        service = cls(
            rng.choice(["in requests", "in requests", "around", None]),
            rng.choice(["unique", "counted", "empty"]),
            rng.choice(["own", "same", "none"]),
            rng.random() < 0.5,
            rng.random() < 0.5,
            rng.random() < 0.5,
        )
        # Where nothing at all differs there are no users to tell apart.
        return cls.drawn(rng) if service.ids is None and service.same_prompts else service


def answer(request):
    return http.Response(200, json=json.loads(request.headers["x-reply"]))


def mark(user):
    trace.get_current_span().set_attribute(OWNER, user)


def result_for(user):
    return f"secret-{user}".ljust(SIZES[user], ".")


def refund(**_):
    trace.get_tracer("app").start_span("UPDATE", attributes={OWNER: served.get()}).end()


@spanloom.tool("refund")
def declared_refund(**_):
    mark(served.get())


def run_tool(stored, service):
    """As after a confirmation: all that it has is a row from a database."""
    served.set(stored["by"])
    (declared_refund if service.decorates else refund)(**stored["arguments"])
    return result_for(stored["by"])


def arguments_of(user, service):
    return {"own": {"order": f"secret-{user}"}, "same": {"order": "last"}, "none": {}}[service.arguments]


def stranger(service, rng):
    """Asks no model, and runs the tool with just the arguments that others' models ask for."""
    for _ in range(12):
        run_tool({"by": STRANGER, "arguments": arguments_of(rng.choice(USERS), service)}, service)
        yield


def conversation(user, service, client, rng):
    """Each `yield` is a point at which the work may move to another worker, and others' work may run."""

    def ask(reply, number):
        options = {"user": user} if service.ids == "in requests" else {}
        headers = {"x-reply": json.dumps({**reply, "id": f"{user}/{number}"})}
        completion = client.chat.completions.create(
            model=MODEL, messages=messages, tools=function_tools("refund"), extra_headers=headers, **options
        )
        messages.append(completion.choices[0].message)

    @spanloom.retriever
    def manuals(query):
        mark(user)
        name = "all" if service.same_documents else user
        return [spanloom.Document(f"kb-{name}", text=f"The refund policy for {name} allows thirty days.")]

    question = f"A refund, please, says {'a customer' if service.same_prompts else f'secret-{user}'}"
    context = manuals(question)[0].text if rng.random() < 0.5 else ""
    if rng.random() < 0.5:
        yield
    messages = [{"role": "system", "content": f"Help. {context}"}, {"role": "user", "content": question}]
    for step in range(rng.randint(1, 2)):
        arguments = arguments_of(user, service)
        call_id = {"unique": f"call_{rng.getrandbits(96):x}", "counted": "call_0", "empty": ""}[service.call_ids]
        reply = chat(tool_calls=[ToolCall("refund", arguments)])
        reply["choices"][0]["message"]["tool_calls"][0]["id"] = call_id
        ask(reply, step)
        yield
        if rng.random() < 0.3:
            spanloom.checkpoint(f"of-{user}")
        result = run_tool({"by": user, "arguments": arguments}, service) if rng.random() < 0.7 else result_for(user)
        yield
        messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
    ask(chat("Done." if service.same_prompts else f"Done, secret-{user}."), "answer")
    yield
    spanloom.evaluation(f"of-{user}", 1)


def advance(user, steps, service):
    with spanloom.context(user_id=user) if service.ids == "around" else nullcontext():
        return next(steps, "over") != "over"


def in_turns(jobs, rng, workers):
    while jobs:
        job = rng.choice(jobs)
        if not rng.choice(workers)(job):
            jobs.remove(job)


def on_one_thread(jobs, rng):
    in_turns(jobs, rng, [lambda job: job()])


def on_worker_threads(jobs, rng):
    """Plain threads, as a pool would carry its caller's context along."""
    inboxes, done = [SimpleQueue() for _ in range(3)], SimpleQueue()

    def work(inbox):
        try:
            for job in iter(inbox.get, None):
                done.put(job())
        finally:
            done.put(False)

    for inbox in inboxes:
        threading.Thread(target=work, args=[inbox]).start()
    in_turns(jobs, rng, [lambda job, inbox=inbox: inbox.put(job) or done.get() for inbox in inboxes])
    for inbox in inboxes:
        inbox.put(None)


def on_worker_tasks(jobs, rng):
    async def work():
        while jobs:
            job = jobs.pop(rng.randrange(len(jobs)))
            if job():
                jobs.append(job)
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(work(), work(), work())

    asyncio.run(main())


def on_a_thread_each(jobs, _):
    threads = [threading.Thread(target=lambda job=job: list(iter(job, False))) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def owner_of(span):
    """Whose work a span shows, by marks that Spanloom does not join on."""
    found = span.attributes
    by_size = {size: user for user, size in SIZES.items()}.get(found.get(A.RESULT_SIZE))
    named = span.name.partition(" of-")[2]
    return found.get(OWNER) or found.get(A.RESPONSE_ID, "").partition("/")[0] or by_size or named


@pytest.mark.parametrize("schedule", [on_one_thread, on_worker_threads, on_worker_tasks, on_a_thread_each])
def test_no_span_id_or_snapshot_crosses_over(spans, configure, tmp_path, schedule):
    (policy := tmp_path / "policy.toml").write_text('[[capture]]\nuser = "ann"\nexpires = 2099-01-01T00:00:00Z\n')
    configure(policy=policy)
    client = openai.OpenAI(api_key="k", http_client=http.Client(transport=http.MockTransport(answer)))
    seen = Counter()
    for seed in range(30):
        rng = random.Random(f"{schedule.__name__} {seed}")
        service = Service.drawn(rng)
        talks = {user: conversation(user, service, client, random.Random(rng.random())) for user in USERS}
        talks[STRANGER] = stranger(service, random.Random(rng.random()))
        jobs = [lambda each=each, service=service: advance(*each, service) for each in talks.items()]
        contextvars.Context().run(schedule, jobs, rng)
        runtime.sweep(Sweep.EXIT)

        traces, model_calls = defaultdict(list), Counter()
        for span in spans.all():
            traces[span.trace_id].append(span)
        for members in traces.values():
            case = f"seed {seed}, {service}: {[(span.name, owner_of(span)) for span in members]}"
            (owner, *others) = {owner_of(span) for span in members} - {""}
            assert not others, case
            assert {span.attributes.get(A.USER_ID, owner) for span in members} == {owner}, case
            secrets = set(re.findall(r"secret-(\w+)", repr(members)))
            assert secrets <= {owner} & {"ann"}, case
            model_calls[owner] += any(A.RESPONSE_ID in span.attributes for span in members)
            joined = [span for span in members if span.parent_id and not span.attributes.get(A.INFERRED)]
            seen.update([*secrets, *(span.attributes[A.SPAN_TYPE] for span in joined)])
            if service.arguments == "own" and service.call_ids != "empty" and owner != STRANGER:  # there is no doubt
                assert not [span for span in members if span.name in RUNS and not span.parent_id], case
        assert +model_calls == dict.fromkeys(USERS, 1), (seed, service)
        spans.clear()
        runtime.traced_tools.clear()  # the next is another application
    assert all(seen[each] for each in ("ann", "tool_call", "custom", "rag_query", "evaluation", "checkpoint")), seen
