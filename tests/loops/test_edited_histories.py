"""A loop stays one task when it edits its history in ordinary ways."""

import itertools
import uuid

import pytest

from spanloom.core.recorder import Sweep
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from support.clients import MODEL, function_tools, openai_client
from support.provider import ToolCall, chat

ticks = itertools.count()


def user(text):
    return {"role": "user", "content": text}


def with_other_ids(history):
    def renamed(key):
        return uuid.uuid5(uuid.NAMESPACE_OID, key).hex[:9]

    return [
        {**each, "tool_calls": [{**call, "id": renamed(call["id"])} for call in each["tool_calls"]]}
        if "tool_calls" in each
        else {**each, "tool_call_id": renamed(each["tool_call_id"])}
        if "tool_call_id" in each
        else each
        for each in history
    ]


def as_text(history):
    told = {"assistant": lambda it: {"role": "assistant", "content": f"Calling tools: {it['tool_calls']}"}}
    told["tool"] = lambda it: user(f"Observation: {it['content']}")
    return [told.get(each["role"], dict)(each) for each in history]


def with_results_from(role):
    return lambda history: [
        {"role": role, "content": each["content"]} if each["role"] == "tool" else each for each in history
    ]


EDITS = {
    "a reminder": lambda history: [*history, user(f"{9 - len(history)} steps left")] if history[2:] else history,
    "two reminders": lambda history: [*history, user("Be brief"), user("Hurry")] if history[2:] else history,
    "a clock": lambda history: [history[0], user(f"Find it. Time: {next(ticks)}"), *history[2:]],
    "a summary": lambda history: (
        [history[0], user(f"So far: {len(history)}"), *history[-2:]] if history[4:] else history
    ),
    "other ids": with_other_ids,
    "text": as_text,
    **{f"results from the {role}": with_results_from(role) for role in ("user", "system", "assistant")},
}


@pytest.mark.parametrize("call_id", [lambda: f"call_{uuid.uuid4().hex}", lambda: "call_0"], ids=["random", "repeated"])
@pytest.mark.parametrize("edit", EDITS)
def test_one_task_with_all_its_tools(provider, spans, edit, call_id):
    client, history = openai_client(provider), [{"role": "system", "content": "Help."}, user("Find it.")]
    for page in (1, 2, 3, None):
        reply = chat(tool_calls=[ToolCall("search", {"page": page})]) if page else chat("Found")
        message = reply["choices"][0]["message"]
        for call in message.get("tool_calls") or ():
            call["id"] = call_id()
        provider.queue(reply)
        client.chat.completions.create(model=MODEL, messages=EDITS[edit](history), tools=function_tools("search"))
        if page:
            history.append({"role": "assistant", "tool_calls": message["tool_calls"]})
            history.append({"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "More"})
    runtime.sweep(Sweep.EXIT)
    assert [span.attributes[A.STATUS] for span in spans.all() if A.TASK in span.attributes] == ["success"]
    assert len(spans.of_type("tool_call")) == 3 and len({span.trace_id for span in spans.all()}) == 1


def test_a_new_question_in_place_of_the_results_is_a_new_task(provider, spans):
    provider.queue(chat(tool_calls=[ToolCall("search")]), chat("Goodbye"))
    history = [{"role": "system", "content": "Help."}, user("Find it.")]
    for messages in (history, [*history, user("Never mind")]):
        openai_client(provider).chat.completions.create(model=MODEL, messages=messages, tools=function_tools("search"))
    runtime.sweep(Sweep.EXIT)
    assert len([span for span in spans.all() if A.TASK in span.attributes]) == 2


@pytest.mark.parametrize("measured", [False, True])
@pytest.mark.parametrize("join", [list, lambda texts: ["; ".join(texts)]], ids=["a message each", "one message"])
def test_parallel_results_as_text_and_the_next_turn(provider, spans, measured, join):
    provider.queue(chat(tool_calls=[ToolCall("turn_to", {"page": page}) for page in range(5)]), chat("Found"), chat())
    history, tools = [user("Find it.")], {"turn_to": lambda page: "Blank"} if measured else {}
    for _ in range(3):
        ask = openai_client(provider).chat.completions.create
        message = ask(model=MODEL, messages=history, tools=function_tools("turn_to")).choices[0].message
        texts = []
        for page, call in enumerate(message.tool_calls or ()):
            texts.append(tools[call.function.name](page) if tools else "Blank")
        history += [message, *map(user, join(texts) if texts else ["Thanks"])]
    runtime.sweep(Sweep.EXIT)
    first, second = sorted((span for span in spans.all() if A.TASK in span.attributes), key=lambda span: span.start_ns)
    assert (first.attributes[A.STATUS], first.attributes[A.TASK_STEPS]) == ("success", 2)
    assert [link.span_id for link in second.links] == [first.span_id]
    assert [A.INFERRED not in span.attributes for span in spans.of_type("tool_call")] == [measured] * 5


def test_a_users_word_in_place_of_a_tool_that_never_ran_is_no_result(provider, spans):
    provider.queue(chat(tool_calls=[ToolCall("turn_to")]), chat("Goodbye"))
    history, tools = [user("Find it.")], {"turn_to": lambda: "Blank"}
    for _ in range(2):
        ask = openai_client(provider).chat.completions.create
        history += [ask(model=MODEL, messages=history, tools=function_tools(*tools)).choices[0].message, user("Stop")]
    runtime.sweep(Sweep.EXIT)
    assert len([span for span in spans.all() if A.TASK in span.attributes]) == 2 and not spans.of_type("tool_call")
