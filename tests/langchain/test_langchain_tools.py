import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from langchain_core.tools import InjectedToolArg, StructuredTool, ToolException, tool
from opentelemetry import trace
from pydantic import TypeAdapter, ValidationError

from spanloom.semconv import attributes as A
from support.runnables import ChatScripted, every_style, loaded, outline, statuses, sync_and_async

tracer = trace.get_tracer("application")


def refund(order: int) -> list:
    """Refund an order."""
    if order < 0:
        raise ToolException("marker-text")
    return [{"order": order}]


@every_style
def test_a_tool_call_and_its_result(spans, configure, run):
    configure(snapshot_rate=1)
    run(tool(refund), {"type": "tool_call", "id": "call_9", "name": "refund", "args": {"order": 7}})
    assert spans.tree() == outline("execute_tool refund", "  tool_result refund")
    call, result = spans.all()
    assert call.attributes[A.TOOL_CALL_ID] == "call_9"
    assert (loaded(call, A.TOOL_ARGUMENTS), loaded(call, A.TOOL_RESULT)) == ({"order": 7}, [{"order": 7}])
    assert result.attributes[A.RESULT_ITEMS] == 1


def test_calls_inside_a_tool_nest_under_it(spans):
    @tool
    def research(topic: str) -> str:
        """Look into a topic."""
        with tracer.start_as_current_span("query"), ThreadPoolExecutor() as pool:
            return pool.submit(ChatScripted().invoke, topic).result().content

    @tool("research")
    async def research_async(topic: str) -> str:
        """Look into a topic."""
        with tracer.start_as_current_span("query"):
            return (await asyncio.create_task(ChatScripted().ainvoke(topic))).content

    research.invoke("tea")
    asyncio.run(research_async.ainvoke("tea"))
    assert spans.tree() == outline(
        *["execute_tool research", "  query", "    chat scripted-1", "  tool_result research"] * 2
    )


@sync_and_async
@pytest.mark.parametrize(
    ("order", "error", "mode"), [(-1, "ToolException", "tool"), ("marker-text", "ValidationError", "argument")]
)
@pytest.mark.parametrize("handled", [True, False])
def test_a_tool_error_is_failed_whether_or_not_langchain_handles_it(spans, run, order, error, mode, handled):
    failing = StructuredTool.from_function(refund, handle_tool_error=handled, handle_validation_error=handled)
    if handled:
        assert isinstance(run(failing, {"order": order}), str)
    else:
        with pytest.raises((ToolException, ValidationError)):
            run(failing, {"order": order})
    assert statuses(spans) == {"execute_tool refund": "failed", "tool_result refund": "failed"}
    found = spans.of_type("tool_call")[0].attributes
    assert (found[A.ERROR_TYPE], found[A.FAILURE_MODE]) == (error, mode)
    assert "marker-text" not in repr(spans.all())


@sync_and_async
def test_a_validation_error_from_the_body_is_not_bad_arguments(spans, run):
    def stock(order: int) -> int:
        """Reads a service's faulty reply."""
        return TypeAdapter(int).validate_python("sold out")

    for order in (1, "one"):
        run(StructuredTool.from_function(stock, handle_validation_error=True), {"order": order})
    blamed = [(span.attributes[A.FAILURE_MODE], span.attributes[A.ERROR_PARTY]) for span in spans.of_type("tool_call")]
    assert blamed == [("tool", "service"), ("argument", "call")]


def test_the_version_is_declared_or_follows_the_definition(spans):
    for options in ({}, {}, {"description": "Changed."}, {"metadata": {"version": 2, "side_effect": True}}):
        StructuredTool.from_function(refund, **options).invoke({"order": 1})
    first, same, changed, declared = (span.attributes for span in spans.of_type("tool_call"))
    assert first[A.TOOL_VERSION] == same[A.TOOL_VERSION] != changed[A.TOOL_VERSION]
    assert A.TOOL_SIDE_EFFECT not in first
    assert (declared[A.TOOL_VERSION], declared[A.TOOL_SIDE_EFFECT]) == ("2", True)


def test_injected_arguments_are_not_recorded(spans, configure):
    configure(snapshot_rate=1)

    @tool
    def balance(account: str, session: Annotated[object, InjectedToolArg]) -> int:
        """An account's balance."""
        return 3

    for session in ("first-session", "second-session"):
        balance.invoke({"account": "a1", "session": session})
    first, second = spans.of_type("tool_call")
    assert loaded(first, A.TOOL_ARGUMENTS) == {"account": "a1"}
    assert first.attributes[A.FINGERPRINT] == second.attributes[A.FINGERPRINT]


def test_an_iterator_that_a_tool_returns_is_not_consumed(spans, configure):
    configure(snapshot_rate=1)

    @tool
    def rows(table: str) -> object:
        """Rows of a table."""
        return iter([1, 2])

    assert list(rows.invoke("t")) == [1, 2]
