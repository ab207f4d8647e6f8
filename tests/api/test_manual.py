import asyncio
import contextvars
import gc
import inspect
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import baggage, context, trace

import spanloom
from spanloom.core import guard
from spanloom.runtime import runtime
from support.clients import HI, MODEL, openai_client
from support.provider import chat

tracer = spanloom.get_tracer()


def test_spans_nest_and_take_snapshots(spans, configure):
    configure(snapshot_rate=1)
    with tracer.span("处理用户请求", span_type="agent_step", input_snapshot="hello") as outer:
        with tracer.span("lookup", span_type="rag_query", input_snapshot="refunds") as span:
            span.output_snapshot = "write to a@example.com"
        outer.metadata["channel"] = "web"
    assert spans.tree() == "处理用户请求\n  lookup"
    task, lookup = spans.all()
    assert (task.attributes["spanloom.input"], task.attributes["spanloom.metadata.channel"]) == ("hello", "web")
    assert lookup.attributes["gen_ai.retrieval.query.text"] == "refunds"
    assert lookup.attributes["spanloom.output"] == "write to [REDACTED:email]"
    assert outer.trace_id == f"{task.trace_id:032x}"


def test_start_and_end_by_hand_keeps_error_text_private(spans):
    span = tracer.start_span("charge", span_type="tool_call", input_snapshot="private")
    tracer.end_span(span, status="failed", output_snapshot="private", metadata={"error": "private", "attempt": 2})
    tracer.end_span(span)
    (tool,) = spans.of_type("tool_call")
    assert (tool.status_code, tool.attributes["spanloom.metadata.attempt"]) == (2, 2)
    assert "private" not in repr(spans.all())


@pytest.mark.parametrize("status", ["success", "blocked", "pending", "cancelled"])
def test_only_failed_is_an_error(spans, status):
    tracer.end_span(tracer.start_span("x"), status=status)
    assert (spans.all()[0].attributes["spanloom.status"], spans.all()[0].status_code) == (status, 0)


def test_a_wrong_word_names_the_right_ones(spans):
    with pytest.raises(ValueError, match=r"span_type must be one of llm_call, .*; not 'llm'"):
        tracer.span("x", span_type="llm")
    with pytest.raises(ValueError, match="status must be one of"):
        tracer.end_span(tracer.start_span("kept"), status="ok")
    assert spans.tree() == "kept"


def test_new_trace(spans):
    def work():
        ids = []
        for user in ("a", None):
            ids.append(tracer.new_trace(user_id=user))
            for name in ("first", "second"):
                with tracer.span(name):
                    pass
        return ids

    first, second = contextvars.copy_context().run(work)
    assert [f"{span.trace_id:032x}" for span in spans.all()] == [first, first, second, second]
    assert [span.attributes.get("user.id") for span in spans.all()] == ["a", "a", None, None]


def test_a_new_trace_takes_its_id_from_the_providers_generator(spans, monkeypatch):
    monkeypatch.setattr(trace.get_tracer_provider().id_generator, "generate_trace_id", lambda: 0xABC)
    assert int(contextvars.copy_context().run(tracer.new_trace), 16) == 0xABC


def test_a_span_that_is_never_ended_is_counted_and_sent(spans):
    before = guard.losses["span end", "never ended"]
    forgotten = tracer.start_span("forgotten", "agent_step")
    tracer.start_span("child", parent=forgotten).end()
    del forgotten
    assert spans.tree() == "forgotten\n  child"
    assert spans.named("forgotten")[0].attributes["spanloom.status"] == "cancelled"
    assert guard.losses["span end", "never ended"] == before + 1


def test_an_exception_that_escapes_a_task_is_an_error_span(spans):
    error = KeyError("private")

    @spanloom.agent
    def outer():
        spanloom.agent("inner")(fail)()

    def fail():
        raise error

    with pytest.raises(KeyError) as raised:
        outer()
    assert raised.value is error
    assert spans.tree() == "invoke_agent outer\n  invoke_agent inner\n  error KeyError"
    assert "in fail" in spans.of_type("error")[0].events[0].attributes["exception.stacktrace"]
    assert "private" not in repr(spans.all())


def test_decorators_keep_the_kind_of_function(spans, configure):
    configure(snapshot_rate=1)

    @spanloom.tool(version="2", side_effect=False)
    def plain(order: int) -> str:
        return f"order {order}"

    @spanloom.tool
    async def coroutine():
        return plain(1)

    @spanloom.agent(version="7", intent="orders")
    def generator(question):
        yield plain(2)
        yield "."

    @spanloom.agent
    async def async_generator():
        yield await coroutine()

    async def main():
        async for _ in async_generator():
            assert not trace.get_current_span().is_recording()

    assert inspect.iscoroutinefunction(coroutine) and inspect.isasyncgenfunction(async_generator)
    assert str(inspect.signature(plain)) == "(order: int) -> str"
    assert list(generator("Where?")) == ["order 2", "."]
    asyncio.run(main())
    assert [line for line in spans.tree().splitlines() if "result" not in line] == [
        "invoke_agent generator",
        "  execute_tool plain",
        "invoke_agent async_generator",
        "  execute_tool coroutine",
        "    execute_tool plain",
    ]
    task, tool = (span.attributes for span in spans.all()[:2])
    assert (task["spanloom.input"], task["spanloom.output"], task["spanloom.intent"]) == (
        "Where?",
        "order 2.",
        "orders",
    )
    assert (tool["spanloom.tool.version"], tool["gen_ai.agent.version"]) == ("2", "7")
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"order": 2}


def test_an_async_generator_closed_from_another_task(spans, caplog):
    @spanloom.agent
    async def words():
        yield "a"
        yield "b"

    async def main():
        stream = words()
        await anext(stream)
        await asyncio.create_task(stream.aclose())

    asyncio.run(main())
    gc.collect()
    assert [span.attributes["spanloom.status"] for span in spans.all()] == ["cancelled"]
    assert not caplog.records


def test_ids_reach_every_span_and_other_threads_but_not_baggage(spans):
    def foreign():
        trace.get_tracer("db").start_span("SELECT").end()
        return baggage.get_all()

    with spanloom.context(session_id="s", user_id=7, tenant_id="t", workflow_id="w", prompt_version="v1"):
        with tracer.span("task", "agent_step"), ThreadPoolExecutor() as pool:
            assert pool.submit(foreign).result() == {}
        with spanloom.context(propagate=True):
            assert baggage.get_all()["user.id"] == "7"
    assert spans.tree() == "task\n  SELECT"
    names = "session.id", "gen_ai.conversation.id", "user.id", "spanloom.tenant.id", "spanloom.workflow.id"
    assert [[span.attributes[name] for name in names] for span in spans.all()] == [["s", "s", "7", "t", "w"]] * 2
    assert spans.all()[0].attributes["spanloom.queue_time"] > 0


def test_an_approval_is_linked_to_its_pause_and_shows_on_the_tool(spans):
    with tracer.span("ask", "agent_step"):
        ticket = spanloom.approval("refund")
        spanloom.checkpoint("before refund", "cp-1")
    with tracer.span("resume", "agent_step"):
        spanloom.approval("refund", True, approval_id=ticket, approver="lead-3", tool="refund")
        spanloom.tool("refund", side_effect=True)(lambda: "done")()
    pause, resume = spans.of_type("approval")
    assert (pause.attributes["spanloom.status"], resume.attributes["spanloom.approval.approver"]) == (
        "pending",
        "lead-3",
    )
    assert [link.span_id for link in resume.links] == [pause.span_id]
    assert resume.attributes["spanloom.approval.wait"] == pytest.approx((resume.start_ns - pause.start_ns) / 1e9)
    assert spans.of_type("tool_call")[0].attributes["spanloom.tool.approval"] == "approved"


def test_a_memory_read_links_to_the_write_that_it_saw(spans):
    for value in ("tea", "coffee"):
        with tracer.span(f"learn {len(value)}", "agent_step"):
            spanloom.memory_write("profile", "drink", value, reason="stated")
    spanloom.memory_read("profile", {"drink": "coffee"})
    (read,), write = spans.named("search_memory"), spans.named("upsert_memory")[1]
    assert [link[:3] for link in read.links] == [(write.trace_id, write.span_id, {"spanloom.link.kind": "write"})]
    assert (write.attributes["spanloom.memory.source"], write.attributes["spanloom.memory.reason"]) == (
        "learn 6",
        "stated",
    )
    assert "coffee" not in repr(spans.all())


def test_outcome_and_scores_reach_an_inferred_task_after_its_answer(spans, provider):
    provider.queue(chat())
    openai_client(provider).chat.completions.create(model=MODEL, messages=HI, tools=[{"type": "function"}])
    spanloom.evaluation("helpful", 0.2, label="fail")
    spanloom.task_outcome("wrong_answer", failure_mode="hallucination")
    (task,), (score,) = spans.named("invoke_agent"), spans.of_type("evaluation")
    assert (task.status_code, task.attributes["spanloom.failure.mode"]) == (2, "hallucination")
    assert (score.parent_id, score.attributes["gen_ai.evaluation.score.value"]) == (task.span_id, 0.2)


def test_a_model_span_by_hand_is_priced_and_counted_once(spans, provider):
    provider.queue(chat())
    for traced_inside in (False, True):
        with tracer.span("generate", "llm_call") as span:
            if traced_inside:
                openai_client(provider).chat.completions.create(model=MODEL, messages=HI)
            span.set_usage(MODEL, 1_000_000, 0, provider="openai")
    assert [span.name for span in spans.of_type("llm_call")] == ["generate", f"chat {MODEL}"]
    assert [span.attributes.get("spanloom.cost.usd") for span in spans.named("generate")] == [0.15, None]


def test_the_current_span_takes_what_the_application_adds(spans):
    with tracer.span("work"):
        tags = ["a"]
        trace.get_current_span().set_attribute("app.tags", tags)
        trace.get_current_span().record_exception(ValueError("private"))
        tags.append("b")
    (span,) = spans.all()
    assert (span.attributes["app.tags"], span.events[0].attributes["exception.type"]) == (("a",), "ValueError")
    assert "private" not in repr(span)


def test_everything_is_harmless_while_inactive(monkeypatch):
    monkeypatch.setattr(runtime, "recorder", None)
    before = context.get_current()
    assert len(tracer.new_trace()) == 32
    with spanloom.context(user_id="u"), tracer.span("x", "agent_step", input_snapshot="y") as span:
        span.output_snapshot = spanloom.tool(lambda: "z")()
        assert spanloom.approval("refund")
        spanloom.evaluation("score", 1)
        spanloom.memory_write("s", "k", "v")
        spanloom.task_outcome("done")
        assert context.get_current() == before
    assert (span.output_snapshot, span.trace_id) == ("z", "")


def test_a_plan(spans):
    with tracer.span("task", "agent_step"), tracer.span("plan refunds", plan=True):
        pass
    got = spans.named("plan refunds")[0].attributes
    assert (got["spanloom.span.type"], got["spanloom.step.kind"], got["gen_ai.operation.name"]) == (
        "agent_step",
        "plan",
        "plan",
    )
