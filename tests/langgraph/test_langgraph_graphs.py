import asyncio
import gc
import logging
import operator
import threading
import weakref
from typing import Annotated, TypedDict

import pytest
from langchain_core.callbacks import CallbackManager
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import InjectedToolCallId, tool
from langchain_openai import ChatOpenAI
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import Command, Send
from opentelemetry import context, trace

from spanloom.instrumentation.graphs.runs import open_runs
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from support import provider
from support.runnables import ChatScripted, agent_of, asks, every_style, gathered, loaded, outline, statuses

tracer = trace.get_tracer("application")
QUESTION = {"messages": [("user", "Where is order 7?")]}


class State(TypedDict):
    log: Annotated[list, operator.add]


def chain_of(*nodes, name="flow", state=State):
    graph = StateGraph(state).add_sequence(nodes)
    return graph.add_edge(START, next(iter(graph.nodes))).compile(name=name)


@tool
def look_up(order: int) -> str:
    """Find an order."""
    with tracer.start_as_current_span("SELECT"):
        return "In Oslo"


@every_style
def test_an_agent_is_one_tree_under_the_active_span(spans, run, caplog):
    agent, model = agent_of(ChatScripted(replies=[asks("look_up", order=7), "In Oslo."]), [look_up], name="orders")
    with tracer.start_as_current_span("request"):
        before = context.get_current()
        run(agent, QUESTION, {"configurable": {"thread_id": "t1"}, "metadata": {"user_id": "u1"}})
        assert context.get_current() is before
    assert spans.tree() == outline(
        "request",
        "  invoke_agent orders",
        f"    {model}",
        "      chat scripted-1",
        "    tools",
        "      execute_tool look_up",
        "        SELECT",
        "        tool_result look_up",
        f"    {model}",
        "      chat scripted-1",
        "    answer",
    )
    inside = spans.all()[1:]
    assert {(span.attributes[A.SESSION_ID], span.attributes[A.USER_ID]) for span in inside} == {("t1", "u1")}
    assert (inside[0].attributes[A.TASK], inside[0].attributes[A.TASK_STEPS]) == (True, 2)
    assert [span.name for span in inside if A.INPUT_TOKENS in span.attributes] == ["chat scripted-1"] * 2
    assert "Oslo" not in repr(inside) and "order 7" not in repr(inside)
    assert not open_runs
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_an_agent_on_the_openai_sdk_counts_each_call_once(spans, configure):
    configure(snapshot_rate=1)
    replies = provider.chat(tool_calls=[provider.ToolCall("look_up", {"order": 7})]), provider.chat("In Oslo.")
    with provider.Provider(*replies) as server:
        agent_of(ChatOpenAI(model="gpt-4o-mini", api_key="test", base_url=server.url), [look_up])[0].invoke(QUESTION)
    assert [len(spans.of_type(kind)) for kind in ("llm_call", "tool_call", "tool_result")] == [2, 1, 1]
    task = spans.named("invoke_agent")[0].attributes
    assert (task[A.INPUT], task[A.OUTPUT]) == ("Where is order 7?", "In Oslo.")


@every_style
def test_a_node_is_current_while_its_body_runs(spans, run):
    def first(state):
        with tracer.start_as_current_span("work"):
            return {"log": ["a"]}

    def second(state, config):
        thread = threading.Thread(target=ChatScripted().invoke, args=("Hi", config))
        thread.start()
        thread.join()

    run(chain_of(first, second, ("third", RunnableLambda(first, name="third"))), {"log": []})
    assert spans.tree() == outline(
        "invoke_workflow flow",
        "  first",
        "    work",
        "  second",
        "    chat scripted-1",
        "  answer",
        "  third",
        "    work",
    )


def test_concurrent_async_runs_keep_their_own_traces(spans):
    async def work(state):
        await asyncio.sleep(0.001)
        with tracer.start_as_current_span(f"work {state['log'][0]}"):
            await ChatScripted().ainvoke("Hi")

    async def main():
        graph = StateGraph(State).add_node(work).add_conditional_edges(START, lambda state: [Send("work", state)] * 2)
        await graph.compile().abatch([{"log": [n]} for n in range(4)], [{"metadata": {"user_id": n}} for n in range(4)])

    asyncio.run(main())
    for n in range(4):
        own = [span for span in spans.all() if span.attributes[A.USER_ID] == str(n)]
        assert len({span.trace_id for span in own}) == 1
        names = ["answer", *["chat scripted-1", "work", f"work {n}"] * 2, "invoke_workflow LangGraph"]
        assert sorted(span.name for span in own) == sorted(names)


def test_graphs_in_a_batched_chain_keep_their_own_parents(spans):
    (RunnableLambda(lambda n: {"log": [n]}) | chain_of(("a", lambda _: None))).with_config(run_name="outer").batch(
        [1, 2]
    )
    assert spans.tree() == outline(*["invoke_workflow outer", "  invoke_workflow flow", "    a"] * 2)


@every_style
def test_state_is_readable(spans, configure, run):
    configure(snapshot_rate=1)
    run(chain_of(("draft", lambda _: {"log": ["退款"]})), {"log": ["你好"]})
    task, node = (span.attributes for span in spans.all())
    assert (task[A.INPUT], task[A.OUTPUT], node[A.OUTPUT]) == (
        '{"log":["你好"]}',
        '{"log":["你好","退款"]}',
        '{"log":["退款"]}',
    )


@every_style
def test_a_failed_node_fails_the_task(spans, run):
    def broken(state):
        raise KeyError("marker-text")

    with pytest.raises(KeyError):
        run(chain_of(broken), {"log": []})
    assert statuses(spans) == dict.fromkeys(["invoke_workflow flow", "broken", "error KeyError"], "failed")
    assert "marker-text" not in repr(spans.all())


@every_style
def test_a_handled_tool_error_fails_the_tool_and_not_the_task(spans, run):
    @tool
    def flaky(order: int) -> str:
        """Fails."""
        raise TimeoutError

    model = ChatScripted(replies=[asks("flaky", order=1) + asks("missing")]).bind_tools([flaky])

    def think(state):
        return {"messages": [model.invoke(state["messages"])]}

    nodes = think, ("tools", ToolNode([flaky], handle_tool_errors=True)), ("again", think)
    run(chain_of(*nodes, state=MessagesState), QUESTION)
    found = statuses(spans)
    assert (found["execute_tool flaky"], found["execute_tool missing"]) == ("failed", "failed")
    assert (found["invoke_workflow flow"], found["tools"]) == ("success", "success")
    assert len(spans.of_type("tool_call")) == 2


@every_style
def test_a_handoff_tool_is_a_transition_and_no_error(spans, configure, run):
    configure(snapshot_rate=1)

    @tool
    def transfer(state: Annotated[dict, InjectedState], call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Hand over to billing."""
        told = {"role": "tool", "tool_call_id": call_id, "content": "Transferred"}
        return Command(goto="billing", graph=Command.PARENT, update={"messages": [*state["messages"], told]})

    triage, model = agent_of(ChatScripted(replies=[asks("transfer")]), [transfer], name="triage")
    billing, _ = agent_of(ChatScripted(), [], name="billing")
    graph = StateGraph(MessagesState).add_node(triage).add_node(billing).add_edge(START, "triage")
    run(graph.compile(name="desk"), QUESTION)
    assert spans.tree() == outline(
        "invoke_workflow desk",
        "  invoke_agent triage",
        f"    {model}",
        "      chat scripted-1",
        "    tools",
        "      execute_tool transfer",
        "        tool_result transfer",
        "  handoff triage -> billing",
        "  invoke_agent billing",
        f"    {model}",
        "      chat scripted-1",
        "  answer",
    )
    assert set(statuses(spans).values()) == {"success"}
    handoff, call = spans.of_type("stage_transition")[0].attributes, spans.of_type("tool_call")[0]
    assert (handoff[A.STAGE_FROM], handoff[A.STAGE_TO]) == ("triage", "billing")
    assert (loaded(call, A.TOOL_ARGUMENTS), call.attributes[A.TOOL_RESULT]) == ({}, "Transferred")


@every_style
@pytest.mark.parametrize("goto", ["refunds", [Send("refunds", {"log": []})] * 2])
def test_a_command_is_a_transition_and_an_edge_is_not(spans, run, goto):
    graph = StateGraph(State).add_node("triage", lambda _: Command(goto=goto)).add_edge(START, "triage")
    graph.add_sequence([("refunds", lambda _: None), ("close", lambda _: Command(goto="__end__"))])
    run(graph.compile(), {"log": []})
    assert [span.name for span in spans.of_type("stage_transition")] == ["handoff triage -> refunds"]


def test_an_edge_between_agents_is_a_transition(spans):
    agents = [(name, agent_of(ChatScripted(), [])[0]) for name in ("writer", "editor")]
    chain_of(*agents, state=MessagesState).invoke(QUESTION)
    top = [line.strip() for line in spans.tree().splitlines() if not line.startswith("   ")]
    assert top[1:4] == ["invoke_agent writer", "handoff writer -> editor", "invoke_agent editor"]


def test_the_functional_api(spans):
    @task
    def double(n):
        with tracer.start_as_current_span("work"):
            return n * 2

    @entrypoint()
    def sums(n):
        return double(n).result()

    assert sums.invoke(2) == 4
    assert spans.tree() == outline("invoke_workflow sums", "  sums", "    double", "      work")


@pytest.mark.parametrize("how", ["dropped", "async break", "cancelled"])
def test_an_abandoned_run_ends_and_keeps_nothing(spans, caplog, how):
    class Big:
        pass

    async def slow(state):
        await asyncio.sleep(60)

    async def leave(value):
        async for _ in chain_of(("a", lambda _: {"log": [1]}), slow).astream(value):
            if how == "async break":
                break
            asyncio.current_task().cancel()

    async def main(value):
        await asyncio.wait([asyncio.create_task(leave(value))])
        await asyncio.sleep(0.05)

    big = Big()
    alive = weakref.ref(big)
    if how == "dropped":
        next(chain_of(("a", lambda _: {"log": [1]}), ("b", lambda _: None)).stream({"log": [big]}))
    else:
        asyncio.run(main({"log": [big]}))
    del big
    gc.collect()
    assert statuses(spans)["invoke_workflow flow"] == "cancelled"
    assert alive() is None and not open_runs
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_the_application_sees_the_same_stream(spans, monkeypatch):
    def observe():
        agent, _ = agent_of(
            ChatScripted(replies=[[{"name": "look_up", "args": {"order": 7}, "id": "c"}], "Ok."]), [look_up]
        )
        events = asyncio.run(gathered(agent.astream_events(QUESTION, version="v2")))
        tokens = [(chunk.content, sorted(details)) for chunk, details in agent.stream(QUESTION, stream_mode="messages")]
        return [(each["event"], each["name"], each["tags"], sorted(each["metadata"])) for each in events], tokens

    traced = observe()
    monkeypatch.setattr(runtime, "recorder", None)
    assert traced == observe()


def test_another_tracers_wrapper_does_not_double_the_nodes(spans, monkeypatch):
    module = {"__name__": "opentelemetry.instrumentation.other", "original": CallbackManager.on_chain_start}
    monkeypatch.setattr(CallbackManager, "on_chain_start", eval("lambda *a, **k: original(*a, **k)", module))
    chain_of(("a", lambda _: None)).invoke({"log": []})
    assert spans.tree() == outline("invoke_workflow flow", "  a")
