"""What an inferred task is called, which conversation it is in, and what is said when its end is unknown."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import spanloom
from spanloom.core.recorder import Sweep
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from support.clients import MODEL, function_tools, openai_client
from support.provider import ToolCall, chat

pytestmark = pytest.mark.named_tasks
TOOLS = function_tools("search")


def user(text):
    return {"role": "user", "content": text}


def ask(client, messages, tools=TOOLS):
    for _ in range(3):  # a retry loop is not the agent's
        options = {"tools": tools} if tools else {}
        messages.append(client.chat.completions.create(model=MODEL, messages=messages, **options).choices[0].message)
        return messages[-1]


def result(call):
    return {"role": "tool", "tool_call_id": call.id, "content": "ok"}


def looping(client, messages):
    while calls := ask(client, messages).tool_calls:
        messages += map(result, calls)


def in_two_calls(client, messages):
    messages += map(result, ask(client, messages).tool_calls)
    ask(client, messages)


class Clerk:
    async def serve(self, client, messages):
        await asyncio.sleep(0)
        for _ in range(5):
            if not (calls := ask(client, messages).tool_calls):
                break
            messages += map(result, calls)


def one_turn(provider, call_id="call_1", answer="Here."):
    provider.queue(chat(tool_calls=[ToolCall("search", {"query": "kettle"}, call_id)]), chat(answer))


def tasks(spans):
    return [span for span in spans.all() if span.attributes.get(A.TASK)]


@pytest.mark.parametrize("function", [looping, in_two_calls, Clerk().serve])
def test_a_task_is_named_after_the_function_that_runs_the_loop(spans, provider, function):
    one_turn(provider)
    for question in ["Where is my order?"]:
        if run := function(openai_client(provider), [user(question)]):
            asyncio.run(run)
    [task] = tasks(spans)
    assert task.name == f"invoke_agent {function.__name__}"
    assert [task.attributes[name] for name in (A.CODE_FUNCTION, A.CODE_FILE, A.CODE_LINE)] == [
        f"{__name__}.{function.__qualname__}",
        __file__,
        function.__code__.co_firstlineno,
    ]


def test_a_script_gives_its_own_name(spans, provider):
    one_turn(provider)
    script = "while calls := ask(client, messages).tool_calls: messages += map(result, calls)"
    variables = {"client": openai_client(provider), "messages": [user("Hi")], "__name__": "__main__"}
    exec(compile(script, "/srv/shop_bot.py", "exec"), globals() | variables)
    assert [task.name for task in tasks(spans)] == ["invoke_agent shop_bot"]


def test_a_workflow_id_wins(spans, provider):
    one_turn(provider)
    with spanloom.context(workflow_id="refunds"):
        looping(openai_client(provider), [user("Hi")])
    [task] = tasks(spans)
    assert (task.name, task.attributes[A.CODE_FUNCTION]) == ("invoke_agent refunds", f"{__name__}.looping")


def test_the_turns_of_a_conversation_share_a_session_and_no_other_does(spans, provider):
    client, histories, sessions = openai_client(provider), {"ann": [], "bob": []}, {"ann": set(), "bob": set()}
    for turn, uses_tools in enumerate([False, True, False, True]):
        for name, messages in histories.items():
            messages.append(user(f"Question {turn} from {name}"))
            if uses_tools:
                one_turn(provider, f"call_{name}{turn}", f"Answer {turn}")
                looping(client, messages)
            else:
                provider.queue(chat(f"Answer {turn}"))
                ask(client, messages, tools=None)
            assert all(span.attributes[A.SESSION_INFERRED] for span in spans.all())
            assert not any(A.CONVERSATION_ID in span.attributes for span in spans.all())
            sessions[name] |= {span.attributes[A.SESSION_ID] for span in spans.all()}
            spans.clear()
    assert len(sessions["ann"]) == len(sessions["bob"]) == 1
    assert sessions["ann"] != sessions["bob"]


def test_the_applications_session_wins(spans, provider):
    one_turn(provider)
    with spanloom.context(session_id="s-1"):
        looping(openai_client(provider), [user("Hi")])
    assert {(span.attributes[A.SESSION_ID], A.SESSION_INFERRED in span.attributes) for span in spans.all()} == {
        ("s-1", False)
    }


@pytest.mark.parametrize("goes_on", ["never", "in its thread", "elsewhere"])
def test_a_task_that_may_have_gone_on_unseen_has_no_status(spans, provider, goes_on):
    client = openai_client(provider)
    one_turn(provider)
    ask(client, [user("Where is my order?")])
    if goes_on == "in its thread":
        ask(client, [user("All so far, in other words")])
    elif goes_on == "elsewhere":
        rewritten = [user("In short"), {"role": "assistant", "content": "I looked."}, user("Found it")]
        with ThreadPoolExecutor() as pool:
            pool.submit(ask, client, rewritten).result()
    runtime.sweep(Sweep.EXIT)
    first = min(tasks(spans), key=lambda task: task.start_ns)
    [step] = spans.named("step 1: search")
    said = first.attributes.get(A.STATUS), first.attributes.get(A.TASK_OUTCOME), step.attributes.get(A.STATUS)
    assert said == (("cancelled", "abandoned", "cancelled") if goes_on == "never" else (None, None, None))
