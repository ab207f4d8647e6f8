"""Puts two markers wherever text can enter: personal data everywhere, and plain private words where content goes."""

import contextlib
import json
import logging
import sys

import anthropic
import openai
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from opentelemetry import metrics, trace
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

import spanloom

MAIL, TEXT = sys.argv[2:4]
trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
gpt = openai.OpenAI(base_url=sys.argv[1], api_key="k", max_retries=0)
claude = anthropic.Anthropic(base_url=sys.argv[1], api_key="k", max_retries=0)
user = [{"role": "user", "content": TEXT}]
schema = {"type": "object", "properties": {"q": {"type": "string", "description": TEXT, "enum": [TEXT]}}}


class Shelf(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(TEXT, id=MAIL, metadata={"source": MAIL, "note": TEXT})]


@tool
def look(q: str) -> str:
    """Fails after a search."""
    raise ValueError(Shelf().invoke(q)[0].page_content)


def models():
    tools = [{"type": "function", "function": {"name": "look", "description": TEXT, "parameters": schema}}]
    messages = [{"role": "system", "content": TEXT}, *user]
    request = {"model": "m", "user": MAIL, "stop": MAIL, "metadata": {"session_id": MAIL, "note": TEXT}}
    reply = gpt.chat.completions.create(messages=messages, tools=tools, **request).choices[0].message
    with contextlib.suppress(ValueError):
        look.invoke(json.loads(reply.tool_calls[0].function.arguments), {"metadata": {"note": TEXT}, "tags": [TEXT]})
    messages += [reply, *({"role": "tool", "tool_call_id": call.id, "content": TEXT} for call in reply.tool_calls)]
    wanted = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    list(gpt.chat.completions.create(messages=messages, stream=True, response_format=wanted, **request))
    list(gpt.responses.create(model="m", instructions=TEXT, input=TEXT, stream=True))
    list(claude.messages.create(model="m", system=TEXT, messages=user, max_tokens=5, stream=True))
    gpt.embeddings.create(model="m", input=TEXT)


@spanloom.agent(version=MAIL)
def by_hand(question):
    with spanloom.get_tracer().span(
        MAIL, input_snapshot={TEXT: TEXT}, metadata={MAIL: {"to": [MAIL]}, "error": TEXT}
    ) as span:
        span.output_snapshot = TEXT
    spanloom.approval(MAIL, "approved", approver=MAIL, detail=TEXT)
    spanloom.evaluation("tone", 1, label=MAIL, explanation=TEXT)
    spanloom.memory_write(MAIL, MAIL, TEXT, reason=MAIL)
    spanloom.memory_read(MAIL, {MAIL: TEXT}, query=TEXT)
    spanloom.stage_transition(MAIL, MAIL)
    spanloom.task_outcome(MAIL)
    gpt.chat.completions.create(model=MAIL, messages=user)  # the provider's 400 quotes the prompt


models()
tracer = trace.get_tracer(MAIL)
with spanloom.context(tenant_id=MAIL, workflow_id=MAIL), contextlib.suppress(openai.BadRequestError):
    link = trace.Link(trace.SpanContext(1, 1, True), {"to": MAIL})
    with tracer.start_as_current_span(f"GET /{MAIL}", attributes={"nested": {"to": [MAIL]}}, links=[link]) as web:
        web.add_event(MAIL, {"to": MAIL})
        tracer.start_span("chat", attributes={"gen_ai.operation.name": "chat", "gen_ai.prompt": TEXT}).end()
        logging.warning("writing to %s", MAIL, extra={"to": MAIL})
        metrics.get_meter("app").create_counter("mails").add(1, {"to": MAIL})
        try:
            by_hand(TEXT)
        except openai.BadRequestError:
            logging.exception("the agent failed")
            raise
