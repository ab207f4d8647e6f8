"""What a task takes in and gives out: earlier retrievals, the runtime context and the answer."""

from dataclasses import dataclass
from typing import TypedDict

import pytest
from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from opentelemetry import trace

import spanloom
from spanloom.semconv import attributes as A
from support.runnables import ChatScripted, agent_of, asks, every_style, loaded, outline

POLICY = "A damaged item gets a full refund."


class Manuals(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document(POLICY, id="kb-1")] if "refund" in query else []


class Rag(TypedDict, total=False):
    context: list
    generation: str


def answering_chain():
    chain = ChatPromptTemplate.from_template("{question} {context}") | ChatScripted(replies=["Yes [kb-1]."])
    return chain.with_config(run_name="rag")


def graded_graph():
    model = ChatScripted(replies=["Yes [kb-1].", "grounded"])

    def generate(state):
        return {"generation": model.invoke(state["context"][0].page_content).content}

    def grade(state):
        model.invoke("Is that grounded?")

    return StateGraph(Rag).add_sequence([generate, grade]).add_edge(START, "generate").compile(name="rag")


@every_style
@pytest.mark.parametrize("build", [answering_chain, graded_graph])
def test_a_retrieval_just_before_joins_the_task_and_is_cited_by_its_answer(spans, run, build):
    documents = Manuals().invoke("refund?")
    run(build(), {"question": "refund?", "context": documents}, {"metadata": {"user_id": "u1"}})
    (task,), (retrieval,) = spans.named("invoke_workflow rag"), spans.of_type("rag_query")
    assert task.attributes[A.TASK] and retrieval.parent_id == task.span_id
    assert {(span.trace_id, span.attributes[A.USER_ID]) for span in spans.all()} == {(task.trace_id, "u1")}
    assert loaded(retrieval, A.DOCUMENTS) == [{"id": "kb-1", "rank": 1, "in_prompt": True, "cited": True}]


@pytest.mark.parametrize(
    ("around", "own", "expected"), [("block", "run", "block"), (None, "run", "run"), (None, None, "environment")]
)
def test_a_task_that_adopts_a_retrieval_keeps_the_order_of_ids(spans, configure, around, own, expected):
    configure(ids={A.WORKFLOW_ID: "environment"})
    with spanloom.context(workflow_id=around):
        given = {"question": "refund?", "context": Manuals().invoke("refund?")}
        answering_chain().invoke(given, {"metadata": {"workflow_id": own}})
    (task,) = spans.named("invoke_workflow rag")
    assert {(span.trace_id, span.attributes[A.WORKFLOW_ID]) for span in spans.all()} == {(task.trace_id, expected)}


def test_a_retrieval_that_found_nothing_joins_by_its_query(spans):
    with trace.get_tracer("app").start_as_current_span("request"):
        answering_chain().invoke({"question": "warranty?", "context": Manuals().invoke("warranty?")})
    assert spans.tree() == outline(
        "request", "  invoke_workflow rag", "    retrieval Manuals", "    chat scripted-1", "    answer"
    )


@pytest.mark.parametrize(("user", "context"), [("alice", "something else"), ("bob", POLICY)])
def test_an_unrelated_retrieval_or_another_users_stays_apart(spans, user, context):
    with spanloom.context(user_id="alice"):
        Manuals().invoke("refund?")
    answering_chain().invoke({"question": "Hi", "context": context}, {"metadata": {"user_id": user}})
    (retrieval,) = spans.of_type("rag_query")
    assert retrieval.trace_id != spans.named("invoke_workflow rag")[0].trace_id
    assert loaded(retrieval, A.DOCUMENTS) == [{"id": "kb-1", "rank": 1}]


def test_a_tool_that_returns_directly_gives_the_answer(spans, configure):
    @tool(return_direct=True)
    def balance() -> str:
        """The balance."""
        return "12 euros"

    configure(snapshot_rate=1)
    agent_of(ChatScripted(replies=[asks("balance")]), [balance])[0].invoke({"messages": [("user", "Balance?")]})
    assert spans.named("answer")[0].attributes[A.OUTPUT] == "12 euros"


@dataclass
class Customer:
    user_id: str
    session_id: str
    notes: str = "zebra-marker"


def test_ids_come_from_the_runtime_context_and_nothing_else_does(spans):
    pytest.importorskip("langgraph.runtime", reason="a run has a context since LangGraph 0.6")
    agent, _ = agent_of(ChatScripted(), [], context_schema=Customer)
    agent.invoke({"messages": [("user", "Hi")]}, {"metadata": {"session_id": "s1"}}, context=Customer("u1", "other"))
    assert {(span.attributes[A.USER_ID], span.attributes[A.SESSION_ID]) for span in spans.all()} == {("u1", "s1")}
    assert "zebra-marker" not in repr(spans.all())
