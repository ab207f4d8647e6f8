"""Conversations of real SDKs and frameworks, read in a real Chromium."""

import re
from dataclasses import replace
from typing import TypedDict

import pytest
from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph

import spanloom
from support.browser import browser, page  # noqa: F401
from support.clients import MODEL, function_tools, openai_client
from support.provider import ToolCall, chat
from support.workbench import refund_task, send, span

pytestmark = pytest.mark.end_to_end

# ruff: noqa: F811


@pytest.fixture
def stored(configure, spans, client, store):
    """Sends what has been traced, with its content, to the workbench. It gives the tasks, oldest first."""
    configure(snapshot_rate=1)

    def deliver():
        assert send(client, [replace(record) for record in spans.all()]).is_success
        return store.find()[::-1]

    return deliver


def turns(within):
    return [" ".join(each.split()) for each in within.locator(".turns > li").all_inner_texts()]


class Policies(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document("Returns are free for 30 days.", id="kb-1")]


class State(TypedDict):
    question: str
    generation: str
    grade: str


def test_a_rag_chain_and_a_guarded_graph_show_their_own_question_and_answer(page, provider, stored):
    model = ChatOpenAI(model=MODEL, base_url=provider.url + "/v1", api_key="k")
    prompt = ChatPromptTemplate.from_template("Use this context: {context}\nQuestion: {question}")
    chain = {"context": Policies(), "question": RunnablePassthrough()} | prompt | model | StrOutputParser()
    graph = StateGraph(State)
    graph.add_sequence(
        [
            ("screen", lambda state: {"grade": model.invoke(f"Is this safe? {state['question']}").content}),
            ("write", lambda state: {"generation": model.invoke(state["question"]).content}),
            ("score", lambda state: {"grade": model.invoke(f"Is this grounded? {state['generation']}").content}),
        ]
    )
    reply = "**30 days**, see ![chart](http://elsewhere.invalid/c.png)\n\n- free\n- by post"
    provider.queue(chat(reply), chat("yes"), chat("At the post office."), chat("yes"))
    with spanloom.context(session_id="s1", user_id="1042"):
        chain.invoke("Can I return it?")
        graph.add_edge(START, "screen").compile().invoke({"question": "Where?"})
    _, guarded = stored()

    page.goto("/tasks")
    assert page.locator("[data-row] > bdi").all_inner_texts() == ["Where?", "Can I return it?"]
    page.get_by_role("link", name="s1").first.click()
    assert turns(page) == [
        "user Can I return it?",
        "assistant 30 days, see [image: chart http://elsewhere.invalid/c.png] free by post",
        "user Where?",
        "assistant At the post office.",
    ]
    assert page.locator(".markdown strong").inner_text() == "30 days" and page.locator(".markdown li").count() == 2
    page.get_by_label("No", exact=True).check()
    page.get_by_role("button", name="Save").click()
    assert "failure by a person" in " ".join(page.locator(".facts").inner_text().split())
    page.goto(f"/tasks/{guarded.ref}")
    assert turns(page.get_by_role("region", name="Question and answer")) == [
        "user Where?",
        "assistant At the post office.",
    ]
    assert page.locator(".turns > li.check").count() == 4


def test_a_window_of_three_messages_keeps_each_yes(page, provider, stored):
    sdk, history = openai_client(provider), []
    script = ["Cancel both orders", "Cancel this one?", "yes", "Cancel this one?", "yes", "Both are cancelled."]
    provider.queue(*map(chat, script[1::2]))

    @spanloom.agent
    def support():
        for line in script[::2]:
            history.append({"role": "user", "content": line})
            reply = sdk.chat.completions.create(model=MODEL, messages=history[-3:])
            history.append({"role": "assistant", "content": reply.choices[0].message.content})

    with spanloom.context(session_id="s1"):
        support()
    (task,) = stored()
    expected = [f"{each['role']} {each['content']}" for each in history]
    page.goto(f"/tasks/{task.ref}")
    assert turns(page.get_by_role("region", name="Conversation")) == expected
    page.get_by_role("link", name="Session").click()
    assert turns(page) == expected


def test_prompts_over_128_kb_show_each_message_once_and_whole(page, provider, stored):
    question = "Audit these. " + "All of them. " * 400 + "THE END"
    sdk, history = openai_client(provider), [{"role": "user", "content": question}]
    provider.queue(*(chat(tool_calls=[ToolCall("read", {"page": step})]) for step in range(16)), chat("All is well."))
    with spanloom.context(session_id="s1"):
        for step in range(17):
            reply = sdk.chat.completions.create(model=MODEL, messages=history, tools=function_tools("read"))
            history.append(reply.choices[0].message.model_dump(exclude_none=True))
            for call in reply.choices[0].message.tool_calls or ():
                history.append({"role": "tool", "tool_call_id": call.id, "content": f"page {step}. " * 1500 + "LAST"})
    assert len(provider.requests[-1].body) > 2**17
    (task,) = stored()
    page.goto(f"/tasks/{task.ref}")
    shown = turns(page.get_by_role("region", name="Conversation"))
    assert [each.split()[0] for each in shown] == [each["role"] for each in history]
    assert all(each.endswith("LAST") for each in shown if each.startswith("tool"))
    page.goto(f"/tasks/{task.ref}/session")
    assert "THE END" not in turns(page)[0]
    page.get_by_text(re.compile("more characters")).click()
    assert turns(page)[0].endswith("THE END")


def test_after_back_the_boxes_say_what_the_list_shows(page, store):
    store.add(refund_task())
    page.goto("/tasks?workflow=refunds")
    page.get_by_label("Workflow").fill("other")
    page.get_by_label("Status").select_option("failed")
    page.get_by_text("More filters").click()
    page.get_by_label("Since").fill("2020-01-01")
    page.get_by_role("button", name="Apply").click()
    page.get_by_text("No task matches").wait_for()
    page.go_back()
    page.locator("[data-row]").wait_for()
    assert [page.locator(f"[name={name}]").input_value() for name in ("workflow", "status", "since")] == [
        "refunds",
        "",
        "",
    ]


def test_on_a_phone_a_rows_details_open_beside_it(page, store):
    root = span("agent_step", "invoke_agent crawl", end=200, task=True)
    store.add([root, *(span("tool_call", f"execute_tool t{n}", root, n, n + 1) for n in range(190))])
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(f"/tasks/{root.trace_id:032x}")
    (row := page.locator("a.row").nth(21)).click()
    (heading := page.locator("#details h3", has_text="execute_tool t20")).wait_for()
    place = row.bounding_box()
    assert 0 <= place["y"] < place["y"] + place["height"] <= heading.bounding_box()["y"] < 600
