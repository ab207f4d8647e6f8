"""What the Claude Agent SDK's subprocess reports of subagents. tests/stacks runs the real one."""

from spanloom.instrumentation.adapters.claude_agent_sdk.calls import Ledger
from spanloom.instrumentation.adapters.claude_agent_sdk.session import Session
from spanloom.semconv import attributes as A
from support.provider import ToolCall, message


def said(reply, parent=None):
    """Without a stream's events, the output count is that of its first."""
    begun = {**reply, "stop_reason": None, "usage": {**reply["usage"], "output_tokens": 1}}
    return {"type": "assistant", "message": begun, "parent_tool_use_id": parent}


def streamed(reply):
    ending = {"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}, "usage": reply["usage"]}
    events = {"type": "message_start", "message": said(reply)["message"]}, ending, {"type": "message_stop"}
    start, *rest = [{"type": "stream_event", "event": event} for event in events]
    return start, said(reply), *rest


def result(calls):
    totals = {"claude-sonnet-4-5": {"inputTokens": 12 * calls, "outputTokens": 5 * calls}}
    return {"type": "result", "subtype": "success", "result": "Done.", "modelUsage": totals}


def test_a_background_subagent_holds_its_task_open_and_its_tokens_count_once(spans):
    session, init = Session(Ledger(None, "anthropic", False, False)), {"type": "system", "subtype": "init"}
    about = {"type": "system", "tool_use_id": "t1"}
    launched = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "Launched."}]}
    session.ask({"role": "user", "content": "Where is it?"})
    for frame in (
        *(init, *streamed(message(tool_calls=[ToolCall("Agent", id="t1")]))),
        about | {"subtype": "task_started", "subagent_type": "clerk"},
        *({"type": "user", "message": launched}, *streamed(message()), result(2)),
        *(
            said(message(), "t1"),
            said(message(), "t1"),
            about | {"subtype": "task_notification", "status": "completed"},
        ),
        *(init, *streamed(message()), result(5)),
        *(init, *streamed(message()), result(6)),
    ):
        session.read(frame)
    first, second = [span for span in spans.all() if A.TASK in span.attributes]
    calls = [span.attributes for span in spans.of_type("llm_call") if span.trace_id == first.trace_id]
    assert [sum(call.get(name, 0) for call in calls) for name in (A.INPUT_TOKENS, A.OUTPUT_TOKENS)] == [60, 25]
    assert [call[A.OUTPUT_TOKENS] for call in calls if A.INFERRED in call] == [10]
    assert sum(span.trace_id == second.trace_id for span in spans.of_type("llm_call")) == 1
