import asyncio
import json
from types import SimpleNamespace

import agents
import openai
import pytest
from agents import Agent, GuardrailFunctionOutput, RunConfig, Runner, function_tool
from opentelemetry import trace

import spanloom
from spanloom.semconv import attributes as A
from support.provider import Provider, ToolCall, error, response, response_stream

SECRET = "zebra-marker"


@pytest.fixture(autouse=True)
def no_uploader():
    """The SDK's default processor would send its traces to OpenAI."""
    agents.set_trace_processors([])


class Harness:
    def __init__(self, provider, style):
        self.provider, self.style = provider, style

    def says(self, text=None, *calls):
        self.provider.queue((response_stream if self.style == "streamed" else response)(text, tool_calls=calls))

    def run(self, agent, given=SECRET, **config):
        client = openai.AsyncOpenAI(base_url=self.provider.url + "/v1", api_key="test", max_retries=0)
        options = {"max_turns": config.pop("max_turns", 10), "context": config.pop("context", None)}
        options["run_config"] = RunConfig("gpt-4o-mini", agents.OpenAIProvider(openai_client=client), **config)
        if self.style == "sync":
            return Runner.run_sync(agent, given, **options)
        if self.style == "async":
            return asyncio.run(Runner.run(agent, given, **options))

        async def read():
            result = Runner.run_streamed(agent, given, **options)
            async for _ in result.stream_events():
                pass
            return result

        return asyncio.run(read())


@pytest.fixture(params=["async", "sync", "streamed"])
def sdk(request, spans):
    with Provider() as provider:
        yield Harness(provider, request.param)


@function_tool
def look_up(order: str) -> str:
    """Find an order."""
    with trace.get_tracer("app").start_as_current_span("SELECT orders"):
        return f"{order} has shipped"


def outline(spans):
    """Each span's name and its parent's."""
    names = {span.span_id: span.name for span in spans.all()}
    return sorted((names.get(span.parent_id, ""), span.name) for span in spans.all())


def only(found):
    (span,) = found
    return span.attributes


@pytest.mark.parametrize("disabled", [False, True])
def test_an_agent_with_a_tool_is_one_task(sdk, spans, disabled):
    sdk.says(None, ToolCall("look_up", {"order": SECRET}, "call_1"))
    sdk.says(f"It shipped, {SECRET}.")
    agent = Agent("orders", instructions=SECRET, tools=[look_up])
    result = sdk.run(agent, tracing_disabled=disabled, group_id="s-1", trace_metadata={"user_id": "u-1"})
    assert result.final_output == f"It shipped, {SECRET}."
    assert outline(spans) == [
        ("", "invoke_agent orders"),
        ("execute_tool look_up", "SELECT orders"),
        ("execute_tool look_up", "tool_result look_up"),
        ("invoke_agent orders", "answer"),
        ("invoke_agent orders", "chat gpt-4o-mini"),
        ("invoke_agent orders", "chat gpt-4o-mini"),
        ("invoke_agent orders", "execute_tool look_up"),
    ]
    task, tool = only(spans.named("invoke_agent orders")), only(spans.of_type("tool_call"))
    assert (task[A.TASK], task[A.TASK_STEPS], task[A.STATUS]) == (True, 2, "success")
    assert tool[A.TOOL_CALL_ID] == "call_1" and A.INFERRED not in tool
    assert {(each.attributes[A.SESSION_ID], each.attributes[A.USER_ID]) for each in spans.all()} == {("s-1", "u-1")}
    assert SECRET not in repr(spans.all())


def test_a_snapshot_holds_input_arguments_result_and_output(sdk, spans, configure):
    configure(snapshot_rate=1)
    sdk.says(None, ToolCall("look_up", {"order": "A7"}))
    sdk.says("Shipped.")
    sdk.run(Agent("orders", tools=[look_up]), "Where is A7?")
    task, tool = only(spans.named("invoke_agent orders")), only(spans.of_type("tool_call"))
    assert "Where is A7?" in task[A.INPUT] and "Shipped." in task[A.OUTPUT]
    assert json.loads(tool[A.TOOL_ARGUMENTS]) == {"order": "A7"} and "A7 has shipped" in tool[A.TOOL_RESULT]


def test_a_handoff_is_a_transition_and_no_tool_call(sdk, spans):
    sdk.says(None, ToolCall("transfer_to_refunds"))
    sdk.says("Refunded.")
    sdk.run(Agent("triage", handoffs=[Agent("refunds")]), workflow_name="support")
    assert outline(spans) == [
        ("", "invoke_workflow support"),
        ("invoke_agent refunds", "chat gpt-4o-mini"),
        ("invoke_agent triage", "chat gpt-4o-mini"),
        ("invoke_workflow support", "answer"),
        ("invoke_workflow support", "handoff triage -> refunds"),
        ("invoke_workflow support", "invoke_agent refunds"),
        ("invoke_workflow support", "invoke_agent triage"),
    ]
    assert only(spans.of_type("stage_transition"))[A.WORKFLOW_ID] == "support"


def test_an_agent_as_a_tool_nests_in_the_same_task(sdk, spans):
    sdk.says(None, ToolCall("translate", {"input": "Hello"}))
    sdk.provider.queue(response("Hola"))
    sdk.says("Hola")
    sdk.run(Agent("desk", tools=[Agent("spanish").as_tool("translate", "Translate.")]))
    assert {("execute_tool translate", "invoke_agent spanish"), ("invoke_agent spanish", "chat gpt-4o-mini")} < set(
        outline(spans)
    )
    assert [span.name for span in spans.all() if A.TASK in span.attributes] == ["invoke_agent desk"]


def test_handled_errors_and_timeouts_fail_the_tool_but_not_the_task(sdk, spans):
    @function_tool
    def broken() -> str:
        raise KeyError(SECRET)

    @function_tool(timeout=0.01)
    async def slow() -> str:
        await asyncio.sleep(30)

    sdk.says(None, ToolCall("broken"), ToolCall("slow"))
    sdk.says("Sorry.")
    sdk.run(Agent("orders", tools=[broken, slow]))
    found = {
        each.name: (each.attributes[A.STATUS], each.attributes[A.ERROR_TYPE]) for each in spans.of_type("tool_call")
    }
    assert found == {"execute_tool broken": ("failed", "KeyError"), "execute_tool slow": ("failed", "ToolTimeoutError")}
    assert only(spans.named("invoke_agent orders"))[A.STATUS] == "success"
    assert SECRET not in repr(spans.all())


def test_a_provider_error_fails_the_task(sdk, spans):
    sdk.provider.queue(error(400, SECRET))
    with pytest.raises(openai.BadRequestError):
        sdk.run(Agent("orders"))
    assert only(spans.named("invoke_agent orders"))[A.ERROR_TYPE] == "BadRequestError"
    assert len(spans.of_type("error")) == 1 and SECRET not in repr(spans.all())


def test_the_turn_limit_fails_the_task(sdk, spans):
    sdk.says(None, ToolCall("look_up", {"order": "A7"}))
    with pytest.raises(agents.MaxTurnsExceeded):
        sdk.run(Agent("orders", tools=[look_up]), max_turns=1)
    assert only(spans.named("invoke_agent orders"))[A.ERROR_TYPE] == "MaxTurnsExceeded"


@pytest.mark.parametrize("side", ["input", "output"])
def test_a_tripped_guardrail_blocks_the_task(sdk, spans, side):
    @getattr(agents, f"{side}_guardrail")
    def no_homework(context, agent, text):
        return GuardrailFunctionOutput(SECRET, tripwire_triggered=True)

    sdk.says("Four.")
    with pytest.raises((agents.InputGuardrailTripwireTriggered, agents.OutputGuardrailTripwireTriggered)):
        sdk.run(Agent("tutor", **{f"{side}_guardrails": [no_homework]}))
    event = only(spans.of_type("security_event"))
    assert (event[A.SECURITY_KIND], event[A.SECURITY_RULE], event[A.STATUS]) == ("guardrail", "no_homework", "blocked")
    assert only(spans.named("invoke_agent tutor"))[A.STATUS] == "blocked"
    assert not spans.of_type("error") and not spans.named("answer")
    assert len({span.trace_id for span in spans.all()}) == 1 and SECRET not in repr(spans.all())


def test_a_tool_guardrail_blocks_only_the_tool(sdk, spans):
    @agents.tool_input_guardrail
    def too_much(data):
        return agents.ToolGuardrailFunctionOutput.reject_content("No.")

    @function_tool(tool_input_guardrails=[too_much])
    def refund() -> str:
        raise AssertionError("must not run")

    sdk.says(None, ToolCall("refund"))
    sdk.says("I cannot.")
    sdk.run(Agent("refunds", tools=[refund]))
    assert only(spans.of_type("tool_call"))[A.STATUS] == "blocked"
    assert only(spans.of_type("security_event"))[A.SECURITY_RULE] == "too_much"
    assert only(spans.named("invoke_agent refunds"))[A.STATUS] == "success"


@pytest.mark.parametrize("decision", ["approved", "rejected"])
def test_an_approval_pauses_and_resumes(sdk, spans, decision):
    @function_tool(needs_approval=True)
    def refund(order: str) -> str:
        return "refunded"

    agent = Agent("refunds", tools=[refund])
    sdk.says(None, ToolCall("refund", {"order": SECRET}))
    sdk.says("Done.")
    state = asyncio.run(agents.RunState.from_string(agent, sdk.run(agent).to_state().to_string()))
    assert only(spans.named("invoke_agent refunds"))[A.STATUS] == "pending" and not spans.of_type("tool_call")
    (state.approve if decision == "approved" else state.reject)(state.get_interruptions()[0])
    assert sdk.run(agent, state).final_output == "Done."
    pause, resume = spans.of_type("approval")
    assert pause.attributes[A.STATUS] == "pending" and resume.attributes[A.APPROVAL_DECISION] == decision
    assert [link.span_id for link in resume.links] == [pause.span_id]
    ran = [span.attributes[A.TOOL_APPROVAL] for span in spans.of_type("tool_call")]
    assert ran == (["approved"] if decision == "approved" else [])
    assert SECRET not in repr(spans.all())


@pytest.mark.skipif(not hasattr(agents, "CustomTool"), reason="this version has no custom tools")
def test_a_custom_tool_is_a_tool_call(spans):
    async def evaluate(context, code):
        return "4"

    asking = response(tool_calls=[ToolCall("calculate")])
    asking["output"] = [{"type": "custom_tool_call", "call_id": "call_1", "name": "calculate", "input": "2+2"}]
    with Provider(asking, response("Four.")) as provider:
        Harness(provider, "async").run(Agent("maths", tools=[agents.CustomTool("calculate", "Adds.", evaluate)]))
    tool = only(spans.of_type("tool_call"))
    assert (tool[A.TOOL_NAME], tool[A.STATUS]) == ("calculate", "success") and A.INFERRED not in tool


def test_a_cancelled_stream_ends_its_spans(spans):
    async def main(provider):
        started = asyncio.Event()

        @function_tool
        async def wait() -> str:
            started.set()
            await asyncio.sleep(30)

        client = openai.AsyncOpenAI(base_url=provider.url + "/v1", api_key="test")
        agent = Agent("orders", tools=[wait], model=agents.OpenAIResponsesModel("gpt-4o-mini", client))
        result = Runner.run_streamed(agent, "Hello")
        await started.wait()
        result.cancel()
        async for _ in result.stream_events():
            pass

    with Provider(response_stream(tool_calls=[ToolCall("wait")])) as provider:
        asyncio.run(main(provider))
    assert only(spans.named("invoke_agent orders"))[A.STATUS] == "cancelled"
    assert only(spans.of_type("tool_call"))[A.STATUS] == "cancelled"


@pytest.mark.parametrize("disabled", [False, True])
def test_the_runs_in_a_trace_block_are_one_trace_with_its_ids(sdk, spans, disabled):
    with agents.trace("jokes", group_id="thread-1", metadata={"user_id": "u1"}, disabled=disabled):
        for name in ("teller", "judge"):
            sdk.says("Ha.")
            sdk.run(Agent(name))
    tasks = [(parent, name) for parent, name in outline(spans) if name.startswith("invoke_agent")]
    assert tasks == [("trace jokes", "invoke_agent judge"), ("trace jokes", "invoke_agent teller")]
    assert sum(A.TASK in span.attributes for span in spans.all()) == 2
    names = A.SESSION_ID, A.USER_ID, A.WORKFLOW_ID
    assert {tuple(map(span.attributes.get, names)) for span in spans.all()} == {("thread-1", "u1", "jokes")}


def test_ids_come_from_the_runs_context_and_nothing_else_does(sdk, spans):
    sdk.says("Hello.")
    sdk.run(Agent("support"), context=SimpleNamespace(user_id=7, notes=SECRET))
    assert {span.attributes[A.USER_ID] for span in spans.all()} == {"7"}
    assert SECRET not in repr(spans.all())


def test_arguments_that_do_not_fit_are_an_argument_failure(sdk, spans):
    sdk.says(None, ToolCall("look_up", {"order": [1]}))
    sdk.says("Sorry.")
    sdk.run(Agent("support", tools=[look_up]))
    assert only(spans.of_type("tool_call"))[A.FAILURE_MODE] == "argument"


def test_a_retrieval_just_before_a_run_joins_it(sdk, spans):
    search = spanloom.retriever("manuals")(lambda query: [{"id": "kb-1", "text": "Refunds take five days."}])
    sdk.says("Five days [kb-1].")
    sdk.run(Agent("support"), f"How long? {search('refunds')}")
    assert ("invoke_agent support", "retrieval manuals") in outline(spans)
    assert only(spans.of_type("rag_query"))[A.DOCUMENTS_CITED] == 1


@pytest.mark.parametrize("capture", [{"snapshot_rate": 1}, {"snapshot_on_failure": True}])
@pytest.mark.parametrize("declined_by", ["configuration", "environment", None])
def test_a_run_that_excludes_sensitive_data_has_no_content(sdk, spans, configure, monkeypatch, capture, declined_by):
    @function_tool
    def diagnose(symptom: str) -> str:
        """Another instrumentation sees this one too."""
        trace.get_tracer("other").start_span("chat", attributes={A.OPERATION: "chat", A.INPUT_MESSAGES: symptom}).end()
        raise ValueError(symptom)

    configure(**capture)
    if declined_by == "environment":
        monkeypatch.setenv("OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA", "false")
    sdk.says(None, ToolCall("diagnose", {"symptom": SECRET}))
    sdk.says(SECRET)
    config = {"trace_include_sensitive_data": False} if declined_by == "configuration" else {}
    with spanloom.get_tracer().span("request", input_snapshot=SECRET):
        sdk.run(Agent("clinic", tools=[diagnose]), **config)
    assert (SECRET in repr(spans.all())) == (declined_by is None)
    (task,) = spans.named("invoke_agent clinic")
    assert (task.attributes[A.SNAPSHOT] == "declined") == (declined_by is not None)


@pytest.mark.parametrize("disabled", [False, True])
def test_a_custom_span_is_kept_with_the_work_in_it(sdk, spans, disabled):
    @function_tool
    def pack() -> str:
        with agents.custom_span("weigh", {"note": SECRET}) as weighing:
            trace.get_tracer("app").start_span("scales").end()
            weighing.set_error({"message": SECRET, "data": None})
        return "packed"

    sdk.says(None, ToolCall("pack"))
    sdk.says("Done.")
    with agents.trace("shop", disabled=disabled), pytest.raises(KeyError), agents.custom_span("order"):
        sdk.run(Agent("clerk", tools=[pack]))
        raise KeyError(SECRET)
    nested = (
        ("trace shop", "order"),
        ("order", "invoke_agent clerk"),
        ("execute_tool pack", "weigh"),
        ("weigh", "scales"),
    )
    assert set(nested) <= set(outline(spans))
    assert [only(spans.named(name))[A.ERROR_TYPE] for name in ("order", "weigh")] == ["KeyError", "SpanError"]
    assert SECRET not in repr(spans.all()) and not trace.get_current_span().get_span_context().is_valid
