from typing import TypedDict

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from spanloom.instrumentation.adapters.langgraph import pauses
from spanloom.instrumentation.graphs import runs
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from support.runnables import ChatScripted, agent_of, asks, every_style, outline, statuses, sync_and_async

THREAD = {"configurable": {"thread_id": "t1"}}
QUESTION = {"messages": [("user", "Refund it")]}


class State(TypedDict, total=False):
    note: object


@tool
def refund(order: int) -> str:
    """Refund an order."""
    return "Refunded"


def review(state):
    return {"note": interrupt({"question": "marker-text"})}


def pay(state):
    refund.invoke({"order": 1})


def flow(first=review, saver=True, **options):
    graph = StateGraph(State).add_sequence([("review", first), pay]).add_edge(START, "review")
    return graph.compile(InMemorySaver() if saver else None, name="refunds", **options)


def restart():
    for memory in (runtime.pauses, pauses._breakpoints, runs.askers):
        memory.clear()


def decided(spans):
    return [span for span in spans.of_type("approval") if A.APPROVAL_DECISION in span.attributes]


@every_style
def test_an_interrupt_is_an_approval_and_a_checkpoint(spans, run):
    graph = flow()
    run(graph, {"note": 0}, THREAD)
    assert spans.tree() == outline("invoke_workflow refunds", "  review", "  approval review", "  checkpoint review")
    assert [span.attributes[A.STATUS] for span in spans.all()] == ["pending", "pending", "pending", "success"]
    assert not any(span.status_code or span.events for span in spans.all())
    saved = graph.get_state(THREAD).config["configurable"]["checkpoint_id"]
    assert spans.of_type("checkpoint")[0].attributes[A.CHECKPOINT_ID] == saved

    run(graph, Command(resume={"approved": True, "approver": "lead-3", "why": "marker-text"}), THREAD)
    pause, resume = spans.of_type("approval")
    assert resume.name == "approval review"
    assert [(link.span_id, link.attributes[A.LINK_KIND]) for link in resume.links] == [(pause.span_id, "pause")]
    assert resume.attributes[A.APPROVAL_ID] == pause.attributes[A.APPROVAL_ID]
    assert (resume.attributes[A.APPROVAL_DECISION], resume.attributes[A.APPROVER]) == ("approved", "lead-3")
    assert resume.attributes[A.APPROVAL_WAIT] == pytest.approx((resume.start_ns - pause.start_ns) / 1e9)
    assert spans.of_type("tool_call")[0].attributes[A.TOOL_APPROVAL] == "approved"
    assert statuses(spans)["invoke_workflow refunds"] == "success"
    assert len(spans.of_type("checkpoint")) == 1
    assert "marker-text" not in repr(spans.all())


@pytest.mark.parametrize(
    ("answer", "decision", "status"),
    [(" Yes ", "approved", "success"), (False, "rejected", "blocked"), ("no idea, ask Bo", "answered", "success")],
)
def test_what_an_answer_means(spans, answer, decision, status):
    graph = flow()
    graph.invoke({"note": 0}, THREAD)
    key = spans.of_type("approval")[0].attributes[A.APPROVAL_ID]
    graph.invoke(Command(resume={key: answer}), {**THREAD, "metadata": {"approver": "lead-3"}})
    found = decided(spans)[0].attributes
    assert (found[A.APPROVAL_DECISION], found[A.STATUS], found[A.APPROVER]) == (decision, status, "lead-3")
    assert spans.of_type("tool_call")[0].attributes.get(A.TOOL_APPROVAL) == (
        decision if decision == "approved" else None
    )


@pytest.mark.parametrize("static", [False, True])
def test_the_wait_survives_a_restart(spans, static):
    graph = flow(lambda _: None, interrupt_before=["pay"]) if static else flow()
    graph.invoke({"note": 0}, THREAD)
    restart()
    graph.invoke(None if static else Command(resume="yes"), THREAD)
    pause, resume = spans.of_type("approval")
    assert (resume.name, resume.attributes[A.APPROVAL_ID]) == (pause.name, pause.attributes[A.APPROVAL_ID])
    longest = (resume.start_ns - spans.all()[0].start_ns) / 1e9
    assert (resume.start_ns - pause.start_ns) / 1e9 <= resume.attributes[A.APPROVAL_WAIT] <= longest


@sync_and_async
@pytest.mark.parametrize(("where", "node"), [("before", "pay"), ("after", "review"), ("after", "pay")])
@pytest.mark.parametrize("edit", [False, True])
def test_a_breakpoint(spans, run, where, node, edit):
    graph = flow(lambda _: {"note": 1}, **{f"interrupt_{where}": [node]})
    run(graph, {"note": 0}, THREAD)
    found = statuses(spans)
    assert (found["invoke_workflow refunds"], found[f"approval {node}"]) == ("pending", "pending")
    assert f"checkpoint {node}" in found
    if edit:
        graph.update_state(THREAD, {"note": 2})
    run(graph, None, THREAD)
    pause, resume = spans.of_type("approval")
    assert resume.attributes[A.APPROVAL_DECISION] == ("edited" if edit else "approved")
    assert resume.links[0].span_id == pause.span_id


def test_a_retry_after_a_failure_is_no_approval(spans):
    outcomes = iter([0, 1])
    graph = flow(lambda _: {"note": 1 / next(outcomes)}, interrupt_after=["pay"])
    with pytest.raises(ZeroDivisionError):
        graph.invoke({"note": 0}, THREAD)
    graph.invoke(None, THREAD)
    assert decided(spans) == []


def test_a_reader_may_stop_at_the_interrupt(spans):
    for update in flow().stream({"note": 0}, THREAD):
        if "__interrupt__" in update:
            break
    assert statuses(spans)["invoke_workflow refunds"] == "pending"
    assert len(spans.of_type("approval")) == len(spans.of_type("checkpoint")) == 1


def test_without_a_checkpointer_nothing_is_saved(spans):
    flow(saver=False).invoke({"note": 0})
    assert (len(spans.of_type("approval")), spans.of_type("checkpoint")) == (1, [])


def test_parallel_interrupts_are_answered_one_by_one(spans):
    graph = StateGraph(State)
    for name in ("legal", "finance"):
        graph.add_node(name, lambda _: interrupt("Ok?") and None).add_edge(START, name)
    graph = graph.compile(InMemorySaver())
    graph.invoke({"note": 0}, THREAD)
    keys = {span.name: span.attributes[A.APPROVAL_ID] for span in spans.of_type("approval")}
    first = spans.named("approval finance")[0]
    graph.invoke(Command(resume={keys["approval legal"]: "yes"}), THREAD)
    graph.invoke(Command(resume={keys["approval finance"]: "no"}), THREAD)
    found = [(span.name, span.attributes[A.APPROVAL_DECISION]) for span in decided(spans)]
    assert found == [("approval legal", "approved"), ("approval finance", "rejected")]
    assert decided(spans)[1].links[0].span_id == first.span_id


@sync_and_async
def test_an_interrupt_in_a_tool_of_a_subgraph_is_recorded_once(spans, run):
    @tool
    def wire(amount: int) -> str:
        """Send money."""
        return interrupt("Send it?")

    agent, _ = agent_of(ChatScripted(replies=[asks("wire", amount=5), "Sent."]), [wire], name="payments")
    graph = StateGraph(MessagesState).add_node(agent).add_edge(START, "payments").compile(InMemorySaver())
    run(graph, QUESTION, THREAD)
    found = statuses(spans)
    assert [found[name] for name in ("invoke_agent payments", "tools", "execute_tool wire")] == ["pending"] * 3
    assert spans.of_type("tool_result") == []
    run(graph, Command(resume="approve"), THREAD)
    assert [span.name for span in spans.of_type("approval")] == ["approval wire"] * 2
    assert spans.of_type("tool_call")[1].attributes[A.TOOL_APPROVAL] == "approved"
    assert "failed" not in statuses(spans).values()


@sync_and_async
@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_the_middlewares_decisions_reach_the_right_calls(spans, configure, run, mode):
    middleware = pytest.importorskip("langchain.agents.middleware", reason="needs LangChain 1").HumanInTheLoopMiddleware
    configure(snapshot_rate=1)
    calls = asks("refund", order=1) + asks("refund", order=2) + asks("refund", order=3)
    gate = middleware({"refund": True}, interrupt_mode=mode)
    agent, _ = agent_of(
        ChatScripted(replies=[calls, "Done."]), [refund], middleware=[gate], checkpointer=InMemorySaver()
    )
    raised = run(agent, QUESTION, THREAD)["__interrupt__"]
    assert [span.name for span in spans.of_type("approval")] == ["approval refund"] * 3
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"order": 9}}}
    answers = [{"type": "approve"}, edit, {"type": "reject", "message": "Too old"}]
    by_id = {each.id: answers[each.value.get("args", {}).get("order", 1) - 1] for each in raised}
    run(agent, Command(resume={"decisions": answers} if mode == "batched" else by_id), THREAD)
    assert sorted(span.attributes[A.APPROVAL_DECISION] for span in decided(spans)) == ["approved", "edited", "rejected"]
    assert len({span.links[0].span_id for span in decided(spans)}) == 3
    ran = {span.attributes[A.TOOL_ARGUMENTS]: span.attributes[A.TOOL_APPROVAL] for span in spans.of_type("tool_call")}
    assert ran == {'{"order":1}': "approved", '{"order":9}': "edited"}
    assert not any(span.status_code for span in spans.all())
