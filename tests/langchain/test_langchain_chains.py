import asyncio
import gc
import logging
import threading
from unittest.mock import Mock

import pytest
from langchain_core.callbacks import BaseCallbackHandler, CallbackManager
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.exceptions import OutputParserException
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnableParallel, RunnablePassthrough
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_core.tracers import LangChainTracer
from opentelemetry import context, trace

from spanloom.instrumentation.graphs.runs import open_runs
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from support.runnables import STYLES, ChatScripted, every_style, gathered, outline, statuses

tracer = trace.get_tracer("application")
PROMPT = ChatPromptTemplate.from_template("Answer: {question}")


def prepare(question):
    with tracer.start_as_current_span("lookup"):
        return {"question": question}


def pipeline(*replies):
    return RunnableLambda(prepare) | PROMPT | ChatScripted(replies=replies or ["One two three."]) | StrOutputParser()


@every_style
def test_a_chain_is_one_tree_under_the_active_span(spans, run, caplog):
    with tracer.start_as_current_span("request"):
        before = context.get_current()
        run(pipeline().with_config(run_name="faq"), "Why?")
        assert context.get_current() is before
    assert spans.tree() == outline(
        "request", "  invoke_workflow faq", "    prepare", "      lookup", "    chat scripted-1", "    answer"
    )
    assert set(statuses(spans).values()) == {"success"}
    assert not open_runs
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@every_style
def test_the_task_has_the_input_and_output(spans, configure, run):
    configure(snapshot_rate=1)
    run(pipeline("Потому что 因为"), "Почему?")
    (task,) = spans.named("invoke_workflow prepare | ChatPromptTemplate | ChatScripted | StrOutputParser")
    assert (task.attributes[A.INPUT], task.attributes[A.OUTPUT]) == ("Почему?", "Потому что 因为")


@pytest.mark.parametrize("asynchronous", [False, True])
def test_each_input_of_a_batch_is_a_task_of_its_own(spans, asynchronous):
    chain, configs = pipeline(), [{"metadata": {"user_id": f"u{n}"}} for n in range(3)]
    asyncio.run(chain.abatch(["a"] * 3, configs)) if asynchronous else chain.batch(["a"] * 3, configs)
    traces = {}
    for span in spans.all():
        traces.setdefault(span.trace_id, []).append(span.attributes[A.USER_ID])
    assert sorted(traces.values()) == [[f"u{n}"] * 5 for n in range(3)]


def test_a_streaming_step_is_not_the_parent_of_the_step_it_reads_from(spans):
    def shout(words):
        for word in words:
            yield word.content.upper()

    assert "".join((ChatScripted() | shout).with_config(run_name="loud").stream("Hi")) == "IT IS DONE."
    assert spans.tree() == outline("invoke_workflow loud", "  chat scripted-1", "  shout", "  answer")


@every_style
def test_plumbing_is_not_a_span(spans, run):
    inner = RunnableParallel(question=RunnablePassthrough()) | RunnablePassthrough.assign(n=lambda _: 1) | PROMPT
    run((inner | ChatScripted().with_retry().with_fallbacks([ChatScripted()])).with_config(run_name="qa"), "Why?")
    assert spans.tree() == outline("invoke_workflow qa", "  chat scripted-1", "  answer")


def test_a_prompt_or_parser_alone_is_not_a_task(spans):
    StrOutputParser().invoke(PROMPT.invoke({"question": "Why?"}).to_string())
    assert spans.all() == []


def test_a_plain_thread_that_is_given_the_config_stays_in_the_trace(spans):
    def delegate(question, config):
        thread = threading.Thread(target=ChatScripted().invoke, args=(question, config))
        thread.start()
        thread.join()

    RunnableLambda(delegate).invoke("Why?")
    assert spans.tree() == outline("invoke_workflow delegate", "  chat scripted-1", "  answer")


@every_style
def test_ids_come_from_metadata_and_the_thread(spans, run):
    metadata = {"user_id": "u1", "tenant_id": "acme", "workflow_id": "faq", "note": "private"}
    run(pipeline(), "Why?", {"metadata": metadata, "configurable": {"thread_id": 7}})
    found = {
        tuple(s.attributes.get(k) for k in (A.SESSION_ID, A.USER_ID, A.TENANT_ID, A.WORKFLOW_ID)) for s in spans.all()
    }
    assert found == {("7", "u1", "acme", "faq")}
    assert "private" not in repr(spans.all())


@every_style
def test_an_exception_passes_unchanged_and_its_text_is_content(spans, run):
    error = ValueError("marker-text")
    with pytest.raises(ValueError) as raised:
        run(pipeline(error).with_config(run_name="faq"), "marker-text")
    assert raised.value is error
    found = statuses(spans)
    assert (found["invoke_workflow faq"], found["chat scripted-1"], found["error ValueError"]) == ("failed",) * 3
    assert "marker-text" not in repr(spans.all())


def test_a_reply_that_cannot_be_parsed_is_a_format_failure(spans):
    with pytest.raises(OutputParserException):
        (ChatScripted() | JsonOutputParser()).with_config(run_name="extract").invoke("Hi")
    assert spans.named("invoke_workflow extract")[0].attributes[A.FAILURE_MODE] == "format"


def test_a_cancelled_chain_ends_its_spans(spans):
    async def main():
        started = asyncio.Event()

        async def wait(_):
            started.set()
            await asyncio.sleep(60)

        task = asyncio.create_task((RunnableLambda(wait) | PROMPT).with_config(run_name="slow").ainvoke("Hi"))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert statuses(spans) == {"invoke_workflow slow": "cancelled", "wait": "cancelled"}
    assert not open_runs


def test_a_dropped_stream_releases_its_runs(spans):
    stream = (PROMPT | ChatScripted()).with_config(run_name="faq").stream({"question": "Why?"})
    next(stream)
    assert not trace.get_current_span().get_span_context().is_valid
    del stream
    gc.collect()
    assert statuses(spans)["chat scripted-1"] == "cancelled"
    assert spans.named("invoke_workflow faq")
    assert not open_runs


def test_a_run_that_is_never_ended_is_released(spans):
    manager = CallbackManager.configure().on_chain_start(None, {}, name="forgotten")
    assert open_runs
    del manager
    assert not open_runs
    assert statuses(spans) == {"invoke_workflow forgotten": "cancelled"}


def test_the_application_sees_the_same_events_and_handlers(spans, monkeypatch, capsys):
    def observe():
        seen = []

        class Handler(BaseCallbackHandler):
            def on_chain_start(self, serialized, inputs, **details):
                seen.append((details["name"], details["tags"], details["metadata"]))

        def handlers(text, config):
            return [text, *[type(each).__name__ for each in config["callbacks"].handlers]]

        chain = pipeline() | handlers
        events = asyncio.run(gathered(chain.astream_events("Why?", version="v2")))
        result = STYLES["invoke"](chain, "Why?", {"callbacks": [Handler()]})
        ChatScripted(verbose=True).invoke("Hi")
        return [(each["event"], each["name"], each["metadata"]) for each in events], seen, result, capsys.readouterr()

    traced = observe()
    monkeypatch.setattr(runtime, "recorder", None)
    assert traced == observe()


def test_a_classic_chain_is_current_while_it_runs(spans):
    try:
        from langchain_classic.chains.base import Chain
    except ImportError:
        Chain = pytest.importorskip("langchain.chains.base", reason="needs LangChain 0.3 or langchain-classic").Chain

    class Lookup(Chain):
        input_keys = output_keys = property(lambda _: ["question"])

        def _call(self, inputs, run_manager=None):
            found = prepare(inputs["question"])
            ChatScripted().invoke("Hi", {"callbacks": run_manager.get_child()})
            return found

    Lookup().invoke({"question": "Why?"})
    assert spans.tree() == outline("invoke_workflow Lookup", "  lookup", "  chat scripted-1", "  answer")


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_chain_with_history_takes_its_session(spans):
    chain = RunnableWithMessageHistory(ChatScripted(), lambda _: InMemoryChatMessageHistory())
    chain.invoke("Hi", {"configurable": {"session_id": "s9"}})
    assert spans.tree() == outline("invoke_workflow RunnableWithMessageHistory", "  chat scripted-1", "  answer")
    assert {span.attributes[A.SESSION_ID] for span in spans.all()} == {"s9"}


@every_style
def test_langsmith_gets_the_same_runs(spans, monkeypatch, run):
    def observe():
        client = Mock()
        run(pipeline(), "Why?", {"callbacks": [LangChainTracer(client=client)]})
        started = [call.kwargs for call in client.create_run.call_args_list]
        return sorted((each["name"], each["dotted_order"].count(".")) for each in started)

    traced = observe()
    assert len(spans.of_type("llm_call")) == 1 and len({span.trace_id for span in spans.all()}) == 1
    monkeypatch.setattr(runtime, "recorder", None)
    assert traced == observe() != []
